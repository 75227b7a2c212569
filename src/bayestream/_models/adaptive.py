"""A regression that follows drift, and calibrates its own intervals."""

import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from bayestream._design.design import Design
from bayestream._design.rows import Rows
from bayestream._errors import DataError, FormatError, FormulaError, SettingError
from bayestream._format import Arrays, shaped
from bayestream._kernels.adaptive import driver
from bayestream._kernels.adaptive.replay import CURVE_SHARE, MEAN, RESULTS, SCALE, replay
from bayestream._kernels.adaptive.state import KNOTS, WEIGHT, State
from bayestream._models.base import Model
from bayestream._piecewise import PiecewiseLogistic
from bayestream._predictive import Predictive
from bayestream._student import StudentT

# Time and memory grow as the square of the columns: at the limit, the state takes 34 MB.
MAX_COLUMNS = 1_024
# Each row that waits is kept, with what was said of it.
MAX_DELAY = 100_000


class Adaptive(Model):
    """Linear regression that follows drift and keeps its intervals calibrated, with no tuning.

    It follows slow drift, sudden breaks, autocorrelated errors, changing noise, skew and heavy
    tails. Its intervals hold their level in the long run, for the next row. It depends on the
    order of its rows, so it does not merge. Weights count relative to each other: a row of
    weight 2 has twice the say of a row of weight 1, but is still one step of the stream.

    Args:
        formula: Such as `"y ~ a + b"`. Without one: an intercept and every column.
        time: A column of dates or numbers. Coefficients then drift with elapsed time rather than
            with each row, so the band widens across a gap and into the future.
        delay: How many further rows arrive before a row's target is known. The model is tuned and
            calibrated for that lead. `predict_then_learn` predicts row t from the rows up to
            t − 1 − `delay`; `predict` uses every row given so far.
    """

    _kind = "Adaptive"

    def __init__(
        self, formula: str | None = None, *, time: str | None = None, delay: int = 0
    ) -> None:
        if not isinstance(time, str | None):
            raise SettingError(f"time is the name of a column; got {time!r:.80}.")
        if (
            isinstance(delay, bool)
            or not isinstance(delay, Integral)
            or not 0 <= delay <= MAX_DELAY
        ):
            raise SettingError(
                f"delay is a whole number of rows from 0 to {MAX_DELAY:,}; got {delay!r:.80}."
            )
        super().__init__(formula, time)
        if self._design.size > MAX_COLUMNS:
            raise FormulaError(_too_wide(self._design))
        self._delay = int(delay)
        self._filter = self._new_filter(self._design)
        self._caught_up: State | None = None

    @property
    def delay(self) -> int:
        """How many further rows arrive before a row's target is known."""
        return self._delay

    @property
    def coefficients(self) -> dict[str, float]:
        """The current value of each coefficient, by name."""
        values, names = driver.coefficients(self._current()), self._design.names
        return {names[at]: float(values[at]) for at in self._design.display_order}

    @property
    def effective_rows(self) -> float:
        """The memory in use: about how many recent rows, by weight, the coefficients rest on."""
        return driver.effective_rows(self._current())

    def _new_filter(self, design: Design) -> State:
        return driver.new_state(design.size, design.has_intercept, self._delay)

    def _current(self) -> State:
        """The filter with every row learned, including those that `delay` still holds back."""
        if self._caught_up is None:
            self._caught_up = driver.caught_up(self._filter)
        return self._caught_up

    def _fitted_to(self, state: State, design: Design) -> State:
        if design is self._design:
            return state
        places = self._design.positions_in(design)
        if (places < 0).any():
            # A column vanishes only when its kind is settled, which is before any row is learned.
            return self._new_filter(design)
        return driver.widened(state, design.size, places)

    def _widen(self, design: Design) -> None:
        if design.size > MAX_COLUMNS:
            widest = max(design.levels, key=lambda name: len(design.levels[name]), default=None)
            raise DataError(_too_wide(design), widest)
        self._filter, self._caught_up = self._fitted_to(self._filter, design), None

    def _learn(self, rows: Rows) -> None:
        self._advance(rows, None)

    def _replay(self, rows: Rows) -> Predictive:
        results = np.empty((len(rows), RESULTS))
        self._advance(rows, results)
        return _predictive(results)

    def _advance(self, rows: Rows, results: np.ndarray | None) -> None:
        self._caught_up = None
        for span, *block in rows.blocks():
            out = np.empty((len(block[0]), RESULTS)) if results is None else results[span]
            self._filter = driver.advance(self._filter, *block, results=out)

    def _predict(self, rows: Rows, noise: bool) -> Predictive:
        state = self._fitted_to(self._current(), rows.design)
        results = np.empty((len(rows), RESULTS))
        for span, *block in rows.blocks():
            replay(state, *block, results[span], False)
        predictive = _predictive(results)
        if noise:
            return predictive
        std = predictive.std
        np.multiply(std, np.sqrt(results[:, CURVE_SHARE]), out=std, where=np.isfinite(std))
        return StudentT(predictive.mean, std, np.full(len(rows), math.inf))

    def _why_not_mergeable(self) -> str:
        return (
            "An Adaptive model depends on the order of its rows, so it cannot merge. For drift "
            "across shards, use a Regression with a half-life in event time."
        )

    def _settings(self) -> dict[str, Any]:
        return {"formula": self._design.text, "time": self._design.time, "delay": self._delay}

    def _state(self) -> tuple[dict[str, Any], Arrays]:
        state = self._filter
        waiting, forecasts = state.waiting[state.queue], state.forecasts[state.queue]
        # What is left in the place of a skipped row depends on what was there before.
        skipped = waiting[:, WEIGHT] == 0
        waiting[skipped], forecasts[skipped] = 0, 0
        arrays = _named_arrays(state, waiting, forecasts)
        return {}, {name: array.copy() for name, array in arrays.items()}

    def _set_state(self, state: Mapping[str, Any], arrays: Arrays) -> None:
        fresh = self._new_filter(self._design)
        for name, array in _named_arrays(fresh, fresh.waiting[1:], fresh.forecasts[1:]).items():
            array[...] = shaped(arrays, name, *array.shape)
        # The kernel uses this count as an index.
        if not fresh.running["learned"][0] >= 0:
            raise FormatError("The model file is malformed: its count of rows is negative.")
        self._filter, self._caught_up = fresh, None

    def _estimates(self, level: float) -> dict[str, Any]:
        return {
            "effective_rows": self.effective_rows,
            "coefficients": {name: {"mean": value} for name, value in self.coefficients.items()},
        }

    def _repr_parts(self) -> list[str]:
        given = {"time": self._design.time, "delay": self._delay}
        return [f"{name}={value!r}" for name, value in given.items() if value]


def _too_wide(design: Design) -> str:
    return (
        f"the formula makes {design.size:,} columns, and an Adaptive model takes at most "
        f"{MAX_COLUMNS:,}. For a category with many levels, keep a model for each value with "
        "PerKey (--by)."
    )


def _predictive(results: np.ndarray) -> PiecewiseLogistic:
    return PiecewiseLogistic(results[:, MEAN].copy(), results[:, SCALE], results[:, :KNOTS])


def _named_arrays(state: State, waiting: np.ndarray, forecasts: np.ndarray) -> Arrays:
    """Views of all that is saved, under the names that docs/adaptive.md lists."""
    arrays = {"opening": state.opening, "waiting": waiting}
    for name in ("line", "correction", "noise"):
        for part in ("mean", "covariance", "probability"):
            arrays[f"{name}.{part}"] = getattr(getattr(state, name), part)
    tables = {"columns": state.columns, "running": state.running, "forecasts": forecasts}
    for name, table in tables.items():
        arrays |= {f"{name}.{field}": table[field] for field in table.dtype.names or ()}
    return arrays
