"""How a model's rows age: by count, by event time, or by leaving a window."""

import datetime as dt
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayestream._core.arguments import checked_count, checked_number
from bayestream._core.errors import DataError, SettingError, setting
from bayestream._core.warning import warn
from bayestream._formula import values
from bayestream._formula.expansion import COMPLETE
from bayestream._formula.expressions import number_text
from bayestream._formula.kinds import Kind
from bayestream._formula.rows import Rows

MAX_WINDOW = 10_000_000
# Shorter, and each row would leave under a thousandth of all the earlier ones.
SHORTEST_HALF_LIFE_IN_ROWS = 0.1
# After this many half-lives, a thousandth of a weight is left.
ERASING_HALF_LIVES = 10

_SECONDS = {"w": 604_800, "d": 86_400, "h": 3_600, "min": 60, "s": 1, "ms": 1e-3}
_SPELLINGS = {"week": "w", "day": "d", "hour": "h", "hr": "h", "minute": "min", "second": "s"}
_DURATION = re.compile(r"\s*(\d*\.?\d+(?:e[-+]?\d+)?)\s*([a-z]+)\s*", re.IGNORECASE)

_noted_times: ContextVar[list[np.ndarray] | None] = ContextVar("noted_times", default=None)


@contextmanager
def jumps_judged_later() -> Iterator[list[np.ndarray]]:
    """Note the times of rows that are only part of a job, whose gaps other parts may fill."""
    noted: list[np.ndarray] = []
    token = _noted_times.set(noted)
    try:
        yield noted
    finally:
        _noted_times.reset(token)


@dataclass(frozen=True)
class Span:
    """A length of time or of rows.

    Attributes:
        length: In days if it has a unit, else in rows or in the units of the time column.
        setting: One spelling for each length: `"36h"`, or the bare number.
    """

    length: float
    setting: str | float

    @classmethod
    def of(cls, name: str, value: Any) -> "Span":
        if isinstance(value, dt.timedelta | np.timedelta64):
            seconds = round(values.number(value) * _SECONDS["d"], 6)
        elif isinstance(value, str):
            match = _DURATION.fullmatch(value)
            word = match[2].lower() if match else ""
            unit = _SPELLINGS.get(word.removesuffix("s"), word)
            if not match or unit not in _SECONDS:
                raise SettingError(
                    f"{setting(name)} must be a number, or a duration in one of "
                    f"{', '.join(_SECONDS)}, such as '7d' or '90min'; got {value!r:.80}."
                )
            seconds = float(match[1]) * _SECONDS[unit]
        else:
            length = checked_number(name, value)
            return cls(length, length)
        seconds = checked_number(name, seconds)
        unit = next((unit for unit in ("d", "h", "min") if seconds % _SECONDS[unit] == 0), "s")
        return cls(seconds / _SECONDS["d"], number_text(seconds / _SECONDS[unit]) + unit)


class Forgetting:
    """The settings `half_life`, `window`, `time` and `max_gap`, checked together."""

    def __init__(
        self, half_life: Any = None, window: Any = None, time: Any = None, max_gap: Any = None
    ) -> None:
        self.half_life = None if half_life is None else Span.of("half_life", half_life)
        self.max_gap = None if max_gap is None else Span.of("max_gap", max_gap)
        self.window = 0
        if window is not None:
            self.window = checked_count(setting("window"), window, least=1, most=MAX_WINDOW)
        self.time: str | None = time
        if not isinstance(time, str | None):
            raise SettingError(f"time must be the name of a column; got {time!r:.80}.")
        self._refuse_conflicts()

    def _refuse_conflicts(self) -> None:
        half_life, window, time, max_gap = map(setting, ("half_life", "window", "time", "max_gap"))
        needs_time = f"needs {time}, the column that says when each row happened."
        if self.window and (self.half_life or self.time):
            raise SettingError(f"{window} counts rows, and does not go with {half_life} or {time}.")
        if self.time is not None and not self.half_life:
            raise SettingError(f"{time} needs a {half_life}, such as '7d'.")
        if self.time is None and self.max_gap:
            raise SettingError(f"{max_gap} {needs_time}")
        if self.time is None and self.half_life:
            if isinstance(self.half_life.setting, str):
                raise SettingError(f"{half_life} as a duration {needs_time}")
            if self.half_life.length < SHORTEST_HALF_LIFE_IN_ROWS:
                raise SettingError(
                    f"{half_life} must be {SHORTEST_HALF_LIFE_IN_ROWS} rows or more."
                )

    @property
    def fade(self) -> float:
        """What each new row multiplies the earlier ones' weights by."""
        return 0.5 ** (1 / self.half_life.length) if self.half_life and self.time is None else 1.0

    @property
    def event_half_life(self) -> float:
        """The half-life in the time column's units, or 0 if rows do not age by time."""
        return self.half_life.length if self.half_life and self.time is not None else 0.0

    @property
    def keeps_everything(self) -> bool:
        return not (self.half_life or self.window)

    @property
    def ordinary_gap(self) -> float:
        """How far from the clock a row's time may lie without any remark."""
        limit = self.max_gap.length if self.max_gap else np.inf
        return min(ERASING_HALF_LIVES * self.event_half_life, limit)

    def outline(self, *groups: np.ndarray) -> np.ndarray:
        """The times, thinned to the first and last of each `ordinary_gap`. Long jumps all stay."""
        times = np.unique(np.concatenate([np.empty(0), *groups]))
        if not len(times):
            return times
        changes = np.diff(times // self.ordinary_gap) != 0
        return times[np.append(True, changes) | np.append(changes, True)]

    def factors(self, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        """What weights fade by from one time to the other; 1 unless both are known and in order."""
        with np.errstate(invalid="ignore", over="ignore"):
            moves = (later > earlier) & np.isfinite(earlier) & bool(self.event_half_life)
            return np.where(moves, np.exp2((earlier - later) / (self.event_half_life or 1)), 1.0)

    def between(self, earlier: float, later: float, rows: int = 0) -> float:
        """What weights fade by as the clock moves on, and so many rows are learned."""
        by_time = 1.0 if earlier == later else self.factors(np.array(earlier), np.array(later))
        return self.fade**rows * float(by_time)

    def of_rows(self, rows: Rows, clock: float) -> np.ndarray:
        """What each of some complete rows has faded by, once all are learned, at this clock."""
        if self.time is None:
            return self.fade ** np.arange(len(rows))[::-1]
        return self.factors(rows.times, np.array(clock))

    def why_not_mergeable(self) -> str | None:
        if self.keeps_everything or self.time is not None:
            return None
        return (
            f"A model with a {'window' if self.window else 'half-life in rows'} depends on the "
            "order of its rows, so it cannot merge. A half-life in event time can."
        )

    def settings(self) -> dict[str, Any]:
        return {
            "half_life": self.half_life and self.half_life.setting,
            "window": self.window or None,
            "time": self.time,
            "max_gap": self.max_gap and self.max_gap.setting,
        }

    def check_kind(self, kind: Kind) -> None:
        spans = [span.setting for span in (self.half_life, self.max_gap) if span]
        if kind is Kind.NUMBER and any(isinstance(setting, str) for setting in spans):
            raise DataError(
                "it holds numbers, whose unit of time is unknown. Give half_life and max_gap as "
                "plain numbers in the column's own units, or make the column dates.",
                self.time,
            )

    def check_times(
        self,
        rows: Rows,
        clock: float,
        in_order: bool,
        series: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        """Refuse or warn of jumps and of late rows, among checked rows that are to be learned.

        Args:
            rows: If their design has no time, there is nothing to say.
            clock: The latest time learned so far, or minus infinity.
            in_order: Whether the rows' order matters. If not, later rows may fill a gap.
            series: With keys, each row's slot and each slot's clock. A key may rest for long, so
                jumps are judged by `clock`. A file may be sorted by key, so lateness is by these.
        """
        if rows.design.time is None:
            return
        complete = np.flatnonzero(rows.status == COMPLETE)
        kind = rows.design.kinds[rows.design.time]
        times = rows.times[complete]
        self.check_kind(kind)
        self.check_jumps(clock, times, complete, kind, in_order)
        if series is None:
            clocks = np.maximum.accumulate(np.append(clock, times))[:-1]
        else:
            owners = series[0][complete]
            clocks = series[1][owners]
            if (np.diff(times) < 0).any():
                order = np.argsort(owners, kind="stable")
                # Complex numbers compare by their real part first, so it restarts at each key.
                latest = np.maximum.accumulate(owners[order] + 1j * times[order]).imag
                clocks[order] = np.maximum(clocks[order], latest)
        self._warn_of_late_rows(clocks, times, kind)

    def check_jumps(
        self, clock: float, times: np.ndarray, rows: np.ndarray, kind: Kind, in_order: bool
    ) -> None:
        """Refuse a jump past `max_gap`, and warn of one that erases the memory.

        Args:
            clock: The latest time learned so far, or minus infinity.
            times: Those of the rows about to be learned.
            rows: Their positions in the call.
            kind: The time column's.
            in_order: Whether the rows' order matters. If not, later rows may fill a gap.
        """
        if (noted := _noted_times.get()) is not None:
            noted[:] = [self.outline(*noted, times)]
            return
        before = np.maximum.accumulate(np.append(clock, times))[:-1]
        jumps = np.where(np.isfinite(before), times - before, 0.0)
        if not (jumps > self.ordinary_gap).any():
            return
        if not in_order:
            order = np.argsort(times, kind="stable")
            self.check_jumps(clock, times[order], rows[order], kind, in_order=True)
            return
        past_limit = jumps > (self.max_gap.length if self.max_gap else np.inf)
        at = int(np.argmax(past_limit if past_limit.any() else jumps))
        jump = f"the time jumps from {_shown(before[at], kind)} to {_shown(times[at], kind)}"
        if self.max_gap and past_limit.any():
            cause = f"{jump}, which is past max_gap ({self.max_gap.setting})."
            raise DataError(cause, self.time, int(rows[at]))
        message = (
            f"In column {self.time!r}, {jump}: {jumps[at] / self.event_half_life:,.0f} half-lives, "
            "which erases the model's memory. Set max_gap (--max-gap) to refuse such a jump."
        )
        warn(message)

    def warn_of_erasing_merge(
        self, earlier: tuple[float, float], later: tuple[float, float], kind: Kind
    ) -> None:
        """Given two models' clocks and weights, warn if a few far later rows replace a memory."""
        distant = later[0] - earlier[0] > ERASING_HALF_LIVES * self.event_half_life
        if distant and later[1] < earlier[1] / 2:
            message = (
                f"The merge erases the memory of one model: in column {self.time!r}, its rows end "
                f"at {_shown(earlier[0], kind)}, and the other's at {_shown(later[0], kind)}."
            )
            warn(message)

    def _warn_of_late_rows(self, clocks: np.ndarray, times: np.ndarray, kind: Kind) -> None:
        """Warn of rows that are too old to count, given the clock that each one finds."""
        late = clocks - times > ERASING_HALF_LIVES * self.event_half_life
        if late.any():
            at = int(np.argmax(late))
            message = (
                f"{int(late.sum()):,} of the rows arrived too old to count: in column "
                f"{self.time!r}, {_shown(times[at], kind)} is more than {ERASING_HALF_LIVES} "
                f"half-lives before {_shown(clocks[at], kind)}, the latest time learned."
            )
            warn(message)


def _shown(time: float, kind: Kind) -> str:
    if kind is not Kind.DATE:
        return number_text(time)
    try:
        return str(values.level(values.moment(time)))
    except OverflowError:
        # NumPy's dates reach further than Python's.
        return f"the year {1970 + time / 365.2425:.6g}"
