"""The adaptive filter, or many, as the arrays of a model file, which docs/model-format.md lists.

The order of the fields in COLUMN, RUNNING and FORECAST is part of that layout.
"""

from collections.abc import Mapping

import numpy as np

from bayestream._core.container import Arrays
from bayestream._core.schema import COUNT, FINITE, VALUE, Array, Range, read_arrays, require
from bayestream._jit.vectors import LANES
from bayestream._models.adaptive.kernels.state import (
    COLUMN,
    FORECAST,
    OPENING_ROWS,
    RUNNING,
    WEIGHT,
    Bank,
    State,
    diagonal_of,
    numbers,
)

_SCALE = FINITE._replace(least=0.0)
_TALLY = COUNT._replace(whole=False)
# The fields of the records that are more than just finite.
_RANGES = {
    "learned": COUNT,
    **dict.fromkeys(("scored", "errors", "gaps", "repeats", "surprises"), _TALLY),
    **dict.fromkeys(("fast_size", "medium_size", "base_size", "usual_size"), _SCALE),
    **dict.fromkeys(("gap", "line_errors", "line_memories", "inverse_scale", "moves"), _SCALE),
    **dict.fromkeys(("centre", "last", "last_target", "clock"), VALUE),
    # The weight is its exponential.
    "log_weight": Range(-800.0, 120.0),
}


def _fields(record: np.dtype, ranges: Mapping[str, Range]) -> list[Range]:
    """The range of each number in a record."""
    widths = {name: record[name].itemsize // 8 for name in record.names or ()}
    return [ranges.get(name, FINITE) for name, width in widths.items() for _ in range(width)]


def _schema(state: State) -> dict[str, Array]:
    """The arrays of a filter of this size, or of as many filters as it has."""
    keys = state.cursor.shape[:-1]
    # The columns, the target, the weight, and the time, which is NaN if the model has none.
    row = [*[VALUE] * (state.size + 1), _SCALE, VALUE._replace(nan=True)]
    banks = {
        name: Array(*keys, 1 + bank.mean.shape[-2] + bank.covariance.shape[-2], LANES, of=FINITE)
        for name, bank in _banks(state).items()
    }
    return banks | {
        "columns": Array(*keys, state.size, of=_fields(COLUMN, _RANGES)),
        "running": Array(*keys, 1, of=_fields(RUNNING, _RANGES)),
        "opening": Array("opening rows", of=row),
        "waiting": Array(*keys, state.delay, of=row),
        "forecasts": Array(*keys, state.delay, of=_fields(FORECAST, {})),
    }


def _banks(state: State) -> dict[str, Bank]:
    """By their names in a file."""
    return {"line": state.dlm, "correction": state.stacking, "noise": state.volatility}


def _opening(state: State) -> tuple[np.ndarray, np.ndarray]:
    """The opening rows, and which of them are still to be screened."""
    learned = state.running["learned"]
    return state.opening, (np.arange(OPENING_ROWS) < learned) & (learned < OPENING_ROWS)


def arrays_of(state: State) -> Arrays:
    """Copies of all that the filter remembers."""
    queue = state.queue(state.delay)[..., None]
    waiting = np.take_along_axis(state.waiting, queue, axis=-2)
    forecasts = np.take_along_axis(numbers(state.forecasts), queue, axis=-2)
    # What is left in the place of a skipped row depends on what was there before.
    skipped = waiting[..., WEIGHT] == 0
    waiting[skipped], forecasts[skipped] = 0, 0
    banks = {
        name: np.concatenate([bank.probability[..., None, :], bank.mean, bank.covariance], axis=-2)
        for name, bank in _banks(state).items()
    }
    opening, unscreened = _opening(state)
    return banks | {
        "columns": numbers(state.columns).copy(),
        "running": numbers(state.running).copy(),
        "opening": opening[unscreened],
        "waiting": waiting,
        "forecasts": forecasts,
    }


def restored(state: State, arrays: Arrays) -> State:
    """Fill a new state from saved arrays, which must have its shapes, and return it."""
    saved = read_arrays(_schema(state), arrays)
    for name, bank in _banks(state).items():
        size = bank.mean.shape[-2]
        bank.probability[...] = chances = saved[name][..., 0, :]
        bank.mean[...], bank.covariance[...] = np.split(saved[name][..., 1:, :], [size], axis=-2)
        are_chances = (chances >= 0).all() and (abs(chances.sum(axis=-1) - 1) < 1e-6).all()
        require(are_chances, f"the probabilities of its {name} are impossible")
        diagonal = np.arange(size) if name == "noise" else diagonal_of(size)
        require(bank.covariance[..., diagonal, :] >= 0, f"a variance of its {name} is negative")
    numbers(state.columns)[...], numbers(state.running)[...] = saved["columns"], saved["running"]
    require(state.columns["centre"][..., : int(state.intercept)] == 0, "its intercept has a centre")
    require(np.diff(state.running["knots"]) >= 0, "its quantiles are out of order")
    opening, unscreened = _opening(state)
    require(len(saved["opening"]) == unscreened.sum(), "it lacks some of its opening rows")
    opening[unscreened] = saved["opening"]
    state.waiting[..., 1:, :] = saved["waiting"]
    numbers(state.forecasts)[..., 1:-1, :] = saved["forecasts"]
    return state
