"""A batch as the named arrays of a model file, which docs/model-format.md describes."""

import numpy as np

from bayestream._core.container import Arrays, require, shaped
from bayestream._formula.expansion import LARGEST_VALUE
from bayestream._formula.rows import LARGEST_WEIGHT
from bayestream._models.regression.batch import Batch
from bayestream._models.regression.kernels import state
from bayestream._models.regression.kernels.state import FIRST, TOTALS
from bayestream._models.regression.kernels.steps import is_stale

_LARGEST = 1e300
_MOST_ROWS = 2**60
_VECTORS = {
    "pivots": state.PIVOTS,
    # The name that format 1 gave them.
    "anchors": state.CENTRES,
    "means": state.MEANS,
    "squares": state.SQUARES,
}
# With the summary, these rebuild the posterior factor as it stood in the middle of a replay.
_REPLAY_VECTORS = [state.CENTRES, state.SCALES, state.THRESHOLDS, state.PEAKS]
_REPLAY_PENALTIES = [state.PENALTIES, state.NEW_PENALTIES]
_REPLAY_COUNTERS = (
    "since",
    "planned",
    "gap",
    "posterior_unit",
    "penalty",
    "weight",
    "floor",
    "baseline",
    "extra_degrees",
    "extra_squares",
)


def _window_places(batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """The model, and the place in its ring, of every row in a window: oldest first, by model."""
    held, rows = batch.counters["held"], batch.counters["rows"]
    models = np.repeat(np.arange(batch.count), held)
    numbers = np.arange(len(models)) + (rows - np.cumsum(held))[models]
    return models, numbers % batch.settings.forgetting.window


def arrays_of(batch: Batch) -> Arrays:
    size, factors, counters = batch.design.size + 1, batch.summaries(), batch.counters
    rows, columns = np.triu_indices(size, 1)
    arrays = {name: factors[:, row, :size] for name, row in _VECTORS.items()}
    arrays |= {"factor": factors[:, FIRST + rows, columns], "weights": factors[:, TOTALS, :2]}
    arrays |= {"rows": counters["rows"], "clock": counters["clock"]}
    # A posterior factor that is fresh or due would be solved anew anyway. Leaving it out means that
    # a prediction, which may rebuild it, does not change the model's bytes.
    stale = is_stale.py_func(counters.view(np.recarray), counters["posterior_unit"])  # type: ignore[attr-defined]
    live = (counters["since"] > 0) & ~stale
    if live.any():
        table = np.column_stack([counters[name] for name in _REPLAY_COUNTERS])
        vectors = np.where(
            live[:, None, None], batch.states.posterior[: batch.count, :FIRST, :size], 0.0
        )
        arrays["replay_counters"] = np.where(live[:, None], table, 0.0)
        arrays["replay_vectors"] = vectors[:, _REPLAY_VECTORS]
        if batch.settings.prior == "auto":
            arrays["replay_penalties"] = vectors[:, _REPLAY_PENALTIES]
    if batch.settings.forgetting.window:
        models, places = _window_places(batch)
        arrays["window_rows"] = batch.states.held[models, places, :size]
        arrays["window_weights"] = batch.states.held_weights[models, 0, places]
    return arrays


def _checked(
    arrays: Arrays, name: str, *shape: int, lowest: float = -_LARGEST, highest: float = _LARGEST
) -> np.ndarray:
    array = shaped(arrays, name, *shape)
    require((lowest <= array) & (array <= highest), f"{name!r} holds an impossible number")
    return array


def restore(batch: Batch, count: int, arrays: Arrays) -> None:
    """Fill an empty batch, which has the saved design, from `arrays_of`."""
    size, window = batch.design.size + 1, batch.settings.forgetting.window
    counts = _checked(arrays, "rows", count, lowest=0, highest=_MOST_ROWS).astype(np.int64)
    # Shapes come first, so that a small file cannot claim a great deal of memory.
    upper = _checked(arrays, "factor", count, size * (size - 1) // 2)
    held = np.minimum(counts, window)
    if window:
        shaped(arrays, "window_rows", int(held.sum()), size)
    longest = int(counts.max(initial=0))
    batch.check_room(batch.design, count, longest)
    batch.reserve(count, longest)
    summaries, counters = batch.states.summaries[:count], batch.counters
    for name, row in _VECTORS.items():
        lowest = 0.0 if name in ("pivots", "squares") else -2 * LARGEST_VALUE
        highest = _LARGEST if name in ("pivots", "squares") else 2 * LARGEST_VALUE
        summaries[:, row, :size] = _checked(
            arrays, name, count, size, lowest=lowest, highest=highest
        )
    rows, columns = np.triu_indices(size, 1)
    summaries[:, FIRST + rows, columns] = upper
    summaries[:, FIRST + np.arange(size), np.arange(size)] = arrays["pivots"] != 0
    summaries[:, TOTALS, :2] = weights = _checked(arrays, "weights", count, 2, lowest=0.0)
    require(weights[:, 0] <= weights[:, 1] * (1 + 1e-6), "its weight has grown by fading")
    counters["rows"], counters["held"] = counts, held
    counters["clock"] = _checked(arrays, "clock", count, lowest=-np.inf)
    # A replay saved under the default prior of format 1 has no penalties, and is tuned afresh.
    if "replay_counters" in arrays and (batch.settings.prior == "auto") == (
        "replay_penalties" in arrays
    ):
        _restore_replay(batch, arrays)
    if window:
        models, places = _window_places(batch)
        bounds = {"lowest": -LARGEST_VALUE, "highest": LARGEST_VALUE}
        batch.states.held[models, places, :size] = _checked(
            arrays, "window_rows", len(models), size, **bounds
        )
        weights = _checked(
            arrays, "window_weights", len(models), lowest=0.0, highest=LARGEST_WEIGHT
        )
        batch.states.held_weights[models, :, places] = weights[:, None]


def _restore_replay(batch: Batch, arrays: Arrays) -> None:
    count, size, counters = batch.count, batch.design.size + 1, batch.counters
    table = _checked(arrays, "replay_counters", count, len(_REPLAY_COUNTERS))
    for name, column in zip(_REPLAY_COUNTERS, table.T, strict=True):
        highest = {"since": counters["rows"], "posterior_unit": 1.0, "floor": 1.0}.get(
            name, _LARGEST
        )
        highest = _MOST_ROWS if name in ("planned", "gap") else highest
        is_sound = (
            name.startswith("extra") or name == "weight" or (column >= 0) & (column <= highest)
        )
        require(is_sound, f"its replay has an impossible {name!r}")
        counters[name] = column
    vectors = _checked(arrays, "replay_vectors", count, len(_REPLAY_VECTORS), size)
    require(np.abs(vectors[:, 0]) <= 2 * LARGEST_VALUE, "its replay has an impossible centre")
    require(vectors[:, 1:] >= 0, "its replay has a negative scale")
    batch.states.posterior[:count, _REPLAY_VECTORS, :size] = vectors
    if "replay_penalties" in arrays:
        penalties = _checked(arrays, "replay_penalties", count, 2, size, lowest=0.0)
        batch.states.posterior[:count, _REPLAY_PENALTIES, :size] = penalties
