"""A forecaster's arguments, checked."""

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any, NamedTuple

from bayestream._core.errors import SettingError, setting
from bayestream._formula import calendars
from bayestream._models.forecaster.frequency import Step, checked_every

MOST_SEASONS, LONGEST_SEASON = 4, 10**8
# With `every` given, a time within this share of a step of one is taken for it.
_JITTER = 1 / 3


class Settings(NamedTuple):
    """The arguments of `Forecaster`, each in one spelling."""

    time: str
    every: str | float | None
    seasons: tuple[float, ...] | None
    zone: str | None
    floor: float | str | None
    absent: str = "auto"
    combine: str | None = None
    ceiling: float | None = None

    @classmethod
    def checked(
        cls,
        time: Any,
        every: Any,
        seasons: Any,
        zone: Any,
        floor: Any,
        ceiling: Any,
        absent: Any,
        combine: Any,
    ) -> "Settings":
        if not isinstance(time, str):
            raise SettingError(f"time must name a column of dates or numbers; got {time!r:.80}.")
        if zone is not None:
            try:
                calendars.zone(zone := str(zone))
            except ValueError as error:
                raise SettingError(str(error)) from None
        if _is_number(floor) and abs(floor) < 1e100:
            floor = float(floor)
        elif not (floor is None or (isinstance(floor, str) and floor == "auto")):
            raise SettingError(
                f'{setting("floor")} must be a number, None or "auto"; got {floor!r:.80}.'
            )
        if ceiling is not None:
            least = floor if isinstance(floor, float) else -1e100
            if not (_is_number(ceiling) and least < ceiling < 1e100):
                raise SettingError(
                    f"{setting('ceiling')} must be a number above the floor, or None; got "
                    f"{ceiling!r:.80}."
                )
            ceiling = float(ceiling)
        _check_word("absent", absent, ("auto", "zero", "unknown"))
        if combine is not None:
            _check_word("combine", combine, ("sum", "mean", "last"))
        every, seasons = checked_every(every), _checked_seasons(seasons)
        return cls(time, every, seasons, zone, floor, absent, combine, ceiling)

    @property
    def fills_zeros(self) -> bool:
        """Whether a step with no row had nothing."""
        return self.absent == "zero" or (self.absent == "auto" and self.combine == "sum")

    @property
    def base(self) -> float:
        """What the series is measured from."""
        return self.floor if isinstance(self.floor, float) else 0.0

    @property
    def highest(self) -> float:
        """The ceiling, measured from `base`."""
        return math.inf if self.ceiling is None else self.ceiling - self.base

    @property
    def jitter(self) -> float:
        """How far a time may be from a whole step, as a share of one."""
        return _JITTER if self.every else 0.0

    def seasons_at(self, step: Step) -> tuple[float, ...]:
        return step.usual_seasons if self.seasons is None else self.seasons


def _check_word(name: str, value: Any, words: tuple[str, ...]) -> None:
    if not (isinstance(value, str) and value in words):
        listed = f"{', '.join(words[:-1])} or {words[-1]}"
        raise SettingError(f"{setting(name)} must be {listed}; got {value!r:.80}.")


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _checked_seasons(seasons: Any) -> tuple[float, ...] | None:
    if seasons is None:
        return None
    lengths = list(seasons) if isinstance(seasons, Iterable) else [seasons]
    are_lengths = all(_is_number(one) and 2 <= one <= LONGEST_SEASON for one in lengths)
    if not are_lengths or len(lengths) > MOST_SEASONS:
        raise SettingError(
            f"{setting('seasons')} must be up to {MOST_SEASONS} lengths in steps, each 2 or more, "
            f"as in {setting('seasons', (24, 168))}; or {setting('seasons', ())}. "
            f"Got {seasons!r:.80}."
        )
    return tuple(sorted(set(map(float, lengths))))
