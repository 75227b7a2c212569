"""A batch as the named arrays of a model file, which docs/model-format.md describes."""

import numpy as np

from bayestream._core.container import Arrays
from bayestream._core.schema import (
    CLOCK,
    COUNT,
    PROBABILITY,
    SIZE,
    SUM,
    VALUE,
    WEIGHT,
    Array,
    read_arrays,
    require,
)
from bayestream._linear import factor
from bayestream._linear.kernels import layout
from bayestream._linear.kernels.layout import BUILT, FIRST, PIVOTS
from bayestream._linear.kernels.rls import is_stale
from bayestream._models.regression.batch import Batch

# With the summary, these give the posterior factor as it stood in the middle of a replay.
_REPLAY_VECTORS = [layout.CENTRES, layout.SCALES, layout.THRESHOLDS, layout.PEAKS]
_REPLAY_PENALTIES = [layout.PENALTIES, layout.NEW_PENALTIES]
_REPLAY_COUNTERS = {
    "since_refit": COUNT,
    "refit_after": COUNT,
    "least_interval": COUNT,
    "posterior_unit": PROBABILITY,
    "penalty": SIZE,
    "weight": SUM,
    "floor": PROBABILITY,
    "baseline": SIZE,
    "extra_degrees": SUM,
    "extra_squares": SUM,
}
_COUNTS = {"rows": Array("count", of=COUNT, dtype=np.int64), "clock": Array("count", of=CLOCK)}
_WINDOW = {"window_rows": Array("held", "columns"), "window_weights": Array("held", of=WEIGHT)}
_REPLAY = {
    "replay_counters": Array("count", of=list(_REPLAY_COUNTERS.values())),
    "replay_vectors": Array("count", len(_REPLAY_VECTORS), "columns", of=SUM),
}
# The default prior depends on the rows as they were at the last refit, so its factor is saved
# whole.
_DEFAULT_PRIOR = {
    "replay_penalties": Array("count", len(_REPLAY_PENALTIES), "columns", of=SIZE),
    "replay_pivots": Array("count", "columns", of=SIZE),
    "replay_factor": Array("count", "entries", of=SUM),
}


def _window_places(batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """The model, and the place in its ring, of every row in a window: oldest first, by model."""
    held, rows = batch.counters["held"], batch.counters["rows"]
    models = np.repeat(np.arange(batch.count), held)
    numbers = np.arange(len(models)) + (rows - np.cumsum(held))[models]
    return models, numbers % batch.forgetting.window


def arrays_of(batch: Batch) -> Arrays:
    size, counters = batch.design.size + 1, batch.counters
    arrays = factor.arrays_of(batch.factors())
    arrays |= {"rows": counters["rows"], "clock": counters["clock"]} | _replay_arrays(batch)
    if batch.forgetting.window:
        models, places = _window_places(batch)
        arrays["window_rows"] = batch.states.held[models, places, :size]
        arrays["window_weights"] = batch.states.held_weights[models, 0, places]
    return arrays


def _replay_arrays(batch: Batch) -> Arrays:
    """A posterior factor that is fresh or due would be solved anew anyway.

    Leaving it out means that a prediction, which may refit it, does not change the model's bytes.
    """
    size, counters = batch.design.size + 1, batch.counters
    stale = is_stale.py_func(counters.view(np.recarray), counters["posterior_unit"])  # type: ignore[attr-defined]
    if not (live := (counters["since_refit"] > 0) & ~stale).any():
        return {}
    is_default = batch.prior.name == "auto"
    if is_default:
        batch.refresh(np.flatnonzero(live & (counters["built"] != BUILT)))
    posterior = batch.states.posterior[: batch.count, : None if is_default else FIRST, :size]
    posterior = np.where(live[:, None, None], posterior, 0.0)
    table = np.column_stack([counters[name] for name in _REPLAY_COUNTERS])
    arrays = {
        "replay_counters": np.where(live[:, None], table, 0.0),
        "replay_vectors": posterior[:, _REPLAY_VECTORS],
    }
    if is_default:
        arrays["replay_penalties"] = posterior[:, _REPLAY_PENALTIES]
        # Taking rows out of a window can leave the sum of squares a rounding below zero.
        arrays["replay_pivots"] = np.maximum(posterior[:, PIVOTS], 0.0)
        arrays["replay_factor"] = posterior[factor.upper_entries(posterior)]
    return arrays


def restore(batch: Batch, count: int, arrays: Arrays) -> None:
    """Fill an empty batch, which has the saved design, from `arrays_of`."""
    size, window = batch.design.size + 1, batch.forgetting.window
    # Shapes come first, so that a small file cannot claim a great deal of memory.
    rows, clocks = read_arrays(_COUNTS, arrays, count=count).values()
    factors, held = factor.read_factors(batch.design, arrays, count), np.minimum(rows, window)
    kept = read_arrays(_WINDOW if window else {}, arrays, held=int(held.sum()), columns=size)
    longest = int(rows.max(initial=0))
    batch.check_room(batch.design, count, longest)
    batch.reserve(count, longest)
    factor.fill(batch.states.summaries[:count], factors)
    batch.counters["rows"], batch.counters["held"], batch.counters["clock"] = rows, held, clocks
    # Formats 1 and 2 had other default priors, so their replays go on from a fresh fit.
    if ("replay_factor" if batch.prior.name == "auto" else "replay_counters") in arrays:
        _restore_replay(batch, arrays)
    if window:
        models, places = _window_places(batch)
        batch.states.held[models, places, :size] = kept["window_rows"]
        batch.states.held_weights[models, :, places] = kept["window_weights"][:, None]


def _restore_replay(batch: Batch, arrays: Arrays) -> None:
    count, size, counters = batch.count, batch.design.size + 1, batch.counters
    is_default, posterior = batch.prior.name == "auto", batch.states.posterior[:count]
    lengths = {"count": count, "columns": size, "entries": size * (size - 1) // 2}
    found = read_arrays(_REPLAY | (_DEFAULT_PRIOR if is_default else {}), arrays, "", **lengths)
    for name, column in zip(_REPLAY_COUNTERS, found["replay_counters"].T, strict=True):
        counters[name] = column
    require(counters["since_refit"] <= counters["rows"], "its replay is longer than its rows")
    posterior[:, _REPLAY_VECTORS, :size] = vectors = found["replay_vectors"]
    require(np.abs(vectors[:, 0]) <= VALUE.most, "its replay has an impossible centre")
    require(vectors[:, 1:] >= 0, "its replay has a negative scale")
    if is_default:
        factor.check_triangles(found["replay_pivots"], found["replay_factor"])
        factor.set_triangles(posterior, found["replay_pivots"], found["replay_factor"])
        posterior[:, _REPLAY_PENALTIES, :size], counters["built"] = found["replay_penalties"], BUILT
