"""Everything that the adaptive filter remembers, and room for it to work in."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from bayestream._jit.vectors import LANES, aligned_zeros

# One element of a structured array, whose fields kernels reach as attributes.
Record: TypeAlias = Any

# The probabilities at which the errors' quantiles are tracked.
_LOWER_LEVELS = np.array([0.001, 0.005, 0.025, 0.05, 0.125, 0.25])
LEVELS = np.concatenate([_LOWER_LEVELS, [0.5], 1 - _LOWER_LEVELS[::-1]])
LOGITS = np.log(LEVELS / (1 - LEVELS))
KNOTS = len(LEVELS)

# The last three errors, and a moving average of them all.
ERROR_REGRESSORS = 4
STACKING_REGRESSORS = LANES + ERROR_REGRESSORS
# The volatility model has these, and then two for each column.
VOLATILITY_REGRESSORS = 8
# Rows kept at the start, until there are enough of them to tell which were outliers.
OPENING_ROWS = 20
# A stored row is the design's columns, then these.
TARGET, WEIGHT, TIME = -3, -2, -1


def _record(*scalars: str, **vectors: int) -> np.dtype:
    fields: list[Any] = [(name, "f8") for name in scalars]
    return np.dtype(fields + [(name, "f8", (size,)) for name, size in vectors.items()], align=True)


COLUMN = _record(
    "centre",  # A recent mean, about which the column's slope pivots.
    "inverse_scale",  # 0 until the column first moves.
    "last",
    "moves",
    "far_run",  # Consecutive rows on which it has been far outside its scale.
)
RUNNING = _record(
    "learned",
    "scored",  # Rows learned whose forecast had an earlier row to go by.
    "errors",  # Of those, the ones that the noise was learned from.
    "log_weight",
    "clock",
    "gap",
    "gaps",
    "last_target",
    "repeats",  # Consecutive rows with the same target.
    "surprises",  # Consecutive rows with an outlying error.
    "fast_size",  # Mean absolute errors, from the shortest memory to the longest.
    "medium_size",
    "base_size",
    "usual_size",
    "mean_forecast",
    "forecast_spread",
    "mean_log_disagreement",
    "mean_log_leverage",
    recent_errors=ERROR_REGRESSORS,
    line_errors=LANES,
    line_memories=LANES,
    knots=KNOTS,
)
# The forecast that was issued for a row, kept until its target is known.
FORECAST = _record(
    "informed",  # 1 if any row had been learned.
    "unit",  # The larger of `usual_size` and `base_size` at the time; 0 before any error.
    "line",
    "centre",
    "mean",
    "leverage",
    "novelty",  # Columns that had never moved, and did in this row.
    "log_disagreement",
    "log_noise",
    "noise",
    "widening",
    lines=LANES,
    corrections=LANES,
    log_noises=LANES,
    stacking_regressors=STACKING_REGRESSORS,
    volatility_regressors=VOLATILITY_REGRESSORS,
    knots=KNOTS,
)


class Bank(NamedTuple):
    """Eight Kalman filters on the same inputs, one to a lane of the last axis.

    Attributes:
        mean: The coefficients.
        covariance: In units of the noise variance: the lower triangle row by row, or for a
            diagonal bank only the diagonal.
        probability: Of each filter being the right one now.
        inputs: Scratch: the row at hand.
        gain: Scratch: the covariance times the inputs.
    """

    mean: np.ndarray
    covariance: np.ndarray
    probability: np.ndarray
    inputs: np.ndarray
    gain: np.ndarray


class State(NamedTuple):
    """The filter, which has learned every row but the last `delay`.

    The filters of many keys are one such state, in which every array has an axis in front.

    Attributes:
        intercept: Whether column 0 is the intercept.
        columns: A COLUMN for each of the design's.
        running: One RUNNING.
        opening: The first rows learned, until they have been screened.
        waiting: A ring of `delay` + 1 rows. One of weight 0 teaches nothing.
        forecasts: A FORECAST for each place in the ring, and one more as scratch.
        cursor: The ring's free place, as an array of one. The oldest row follows it.
    """

    intercept: bool
    dlm: Bank
    stacking: Bank
    volatility: Bank
    columns: np.ndarray
    running: np.ndarray
    opening: np.ndarray
    waiting: np.ndarray
    forecasts: np.ndarray
    cursor: np.ndarray

    @property
    def delay(self) -> int:
        return int(self.waiting.shape[-2]) - 1

    @property
    def size(self) -> int:
        return int(self.columns.shape[-1])

    def queue(self, count: int) -> np.ndarray:
        """The places in the ring of the next rows to be learned, oldest first."""
        return (self.cursor + np.arange(1, count + 1)) % (self.delay + 1)

    def arrays(self) -> list[np.ndarray]:
        return [*self.dlm, *self.stacking, *self.volatility, *self[4:]]

    def take(self, keys: Any) -> "State":
        """Of many filters, one or several: views for a number or a slice, and else copies."""
        banks = [Bank(*(array[keys] for array in bank)) for bank in self[1:4]]
        return State._make([self.intercept, *banks, *(array[keys] for array in self[4:])])


def triangle(size: Any) -> Any:
    """The entries in a lower triangle of this size, which is also where its next row starts."""
    return size * (size + 1) // 2


def diagonal_of(size: int) -> np.ndarray:
    """Where the variances are in a lower triangle."""
    return np.asarray(triangle(np.arange(1, size + 1)) - 1)


def new_bank(size: int, entries: int, *count: int) -> Bank:
    """A bank of `size` coefficients and `entries` covariances, all zero; or `count` of them."""
    mean, covariance, gain = (aligned_zeros(*count, rows, LANES) for rows in (size, entries, size))
    return Bank(
        mean, covariance, np.full((*count, LANES), 1 / LANES), np.zeros((*count, size)), gain
    )


def numbers(records: np.ndarray) -> np.ndarray:
    """A view of records as rows of plain numbers, which NumPy copies far more quickly."""
    return records.view(np.float64).reshape(*records.shape, records.itemsize // 8)
