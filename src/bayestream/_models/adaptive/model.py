"""A regression that follows drift, and calibrates its own intervals."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from bayestream._core.arguments import checked_count
from bayestream._core.container import Arrays
from bayestream._core.errors import DataError, FormulaError, SettingError, setting
from bayestream._distributions.predictive import Predictive
from bayestream._formula.design import Design
from bayestream._formula.rows import Rows
from bayestream._formula.single_row import RowReader
from bayestream._models.adaptive import saving
from bayestream._models.adaptive.kernels import driver
from bayestream._models.adaptive.kernels.driver import Filter
from bayestream._models.adaptive.kernels.replay import RESULTS
from bayestream._models.adaptive.kernels.state import State
from bayestream._models.adaptive.predictive import OnePiecewiseLogistic, predictive_of
from bayestream._models.description import Description
from bayestream._models.row_model import RowModel

# Time and memory grow as the square of the columns: at the limit, the state takes 34 MB.
MAX_COLUMNS = 1_024
# Each row that waits is kept, with what was said of it.
MAX_DELAY = 100_000


class Adaptive(RowModel):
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
        self._delay: int = checked_count(setting("delay"), delay, most=MAX_DELAY)
        super().__init__(formula, time)
        self._design.require_plain(self._kind)
        if self._design.size > MAX_COLUMNS:
            raise FormulaError(f"The formula {_too_wide(self._design)}")

    @property
    def delay(self) -> int:
        """How many further rows arrive before a row's target is known."""
        return self._delay

    @property
    def coefficients(self) -> dict[str, float]:
        """The current value of each coefficient, by name."""
        values, names = driver.coefficients(self._filter.current()), self._design.names
        return {names[at]: float(values[at]) for at in self._design.display_order}

    @property
    def effective_rows(self) -> float:
        """The memory in use: about how many recent rows, by weight, the coefficients rest on."""
        return driver.effective_rows(self._filter.current())

    def _learn_quickly(self, row: Mapping[str, Any], y: Any, weight: Any) -> bool:
        block = driver.block_of(self._reader, row, y, weight)
        if block is not None:
            self._learn_block(block)
        return block is not None

    def _learn_block(self, block: tuple[np.ndarray, ...]) -> None:
        results = np.empty((1, RESULTS))
        # Counted first, since an interrupt is raised just as the kernel returns.
        self._rows += 1
        self._filter.learn(block, results)

    def _predict_row(self, row: Mapping[str, Any], noise: bool) -> Predictive:
        block = driver.block_of(self._reader, row) if noise else None
        if block is None:
            return super()._predict_row(row, noise)
        results = np.empty((1, RESULTS))
        self._filter.predict(block, results)
        return OnePiecewiseLogistic(predictive_of(results))

    # These two are made on first use, since loading a model would only throw them away.
    @cached_property
    def _filter(self) -> Filter:
        return Filter(self._new_state(self._design))

    @cached_property
    def _reader(self) -> RowReader:
        return RowReader(self._design)

    def _new_state(self, design: Design) -> State:
        return driver.new_state(design.size, design.has_intercept, self._delay)

    def _filter_under(self, design: Design) -> Filter:
        if design is self._design:
            return self._filter
        return Filter(driver.widened(self._filter.state, self._design, design))

    def _widen(self, design: Design) -> None:
        if design.size > MAX_COLUMNS:
            widest = max(design.levels, key=lambda name: len(design.levels[name]), default=None)
            raise DataError(f"the formula {_too_wide(design)}", widest)
        if "_filter" in vars(self):
            self._filter = self._filter_under(design)
        vars(self).pop("_reader", None)

    def _learn(self, rows: Rows) -> None:
        self._filter.keep(len(rows))
        for _, *block in rows.blocks():
            self._filter.learn(block, np.empty((len(block[0]), RESULTS)))

    def _replay(self, rows: Rows) -> Predictive:
        self._filter.keep(len(rows))
        results = np.empty((len(rows), RESULTS))
        for span, *block in rows.blocks():
            self._filter.learn(block, results[span])
        return predictive_of(results)

    def _predict(self, rows: Rows, noise: bool) -> Predictive:
        wider, results = self._filter_under(rows.design), np.empty((len(rows), RESULTS))
        for span, *block in rows.blocks():
            wider.predict(block, results[span])
        return predictive_of(results, noise)

    def _description(self) -> Description:
        return replace(super()._description(), delay=self._delay)

    def _why_not_mergeable(self) -> str:
        return (
            "An Adaptive model depends on the order of its rows, so it cannot merge. For drift "
            "across shards, use a Regression with a half-life in event time."
        )

    def _settings(self) -> dict[str, Any]:
        return {"formula": self._design.text, "time": self._design.time, "delay": self._delay}

    def _state(self) -> tuple[dict[str, Any], Arrays]:
        return {}, saving.arrays_of(self._filter.state)

    def _set_state(self, state: Mapping[str, Any], arrays: Arrays) -> None:
        self._filter = Filter(saving.restored(self._new_state(self._design), arrays))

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
        f"makes {design.size:,} columns, and an Adaptive model takes at most "
        f"{MAX_COLUMNS:,}. For a category with many levels, keep a model for each value with "
        "PerKey (--by)."
    )
