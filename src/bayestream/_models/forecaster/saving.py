"""A panel in a model file."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayestream._core.container import Arrays, require, shaped
from bayestream._jit.vectors import LANES
from bayestream._models.forecaster import clocks as clock
from bayestream._models.forecaster.candidates import EDITION
from bayestream._models.forecaster.clocks import Calendar
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.panel import Panel
from bayestream._models.forecaster.plan import copies_in

# Rounding can leave a variance that should be zero this far under it.
_ROUNDING = 1e-3
# An update would lose every digit of a larger variance. Rows cannot make one.
_LARGEST_VARIANCE = 1e15
_CHECKED_NUMBERS = 2**20


def state_of(panel: Panel) -> tuple[dict[str, Any], Arrays]:
    if panel.calendar is None:
        return {}, {}
    state, arrays = panel.saved_times()
    return state | {"candidates": EDITION}, arrays | {"series": panel.states}


def restore(panel: Panel, state: Mapping[str, Any], arrays: Arrays, is_dated: bool) -> None:
    """Fill a blank panel, whose inputs are already the file's."""
    if not state:
        return
    require(state["candidates"] == EDITION, "its candidates are not this release's")
    panel.restore_times(state, arrays, is_dated)
    count, clocks, calendar = panel.count, panel.clocks, panel.calendar
    assert calendar is not None
    states = shaped(arrays, "series", count, copies_in(panel.plan), int(panel.plan.starts[-1]))
    require(states.dtype == np.float64, "a series is not held as doubles")
    batch = _CHECKED_NUMBERS // int(panel.plan.starts[-1]) + 1
    for start in range(0, count, batch):
        _check(panel, states[start : start + batch], clocks[start : start + batch], calendar)
    panel.hold(np.require(states, requirements=["C", "A", "W"]))


def _check(panel: Panel, states: np.ndarray, clocks: np.ndarray, calendar: Calendar) -> None:
    require(np.isfinite(states).all(), "a series is not finite")
    facts, plan = states[:, 0, : at.FACTS], panel.plan
    are_counted = (facts[:, [at.ROWS, at.SEEN, at.LASTING]] >= 1).all()
    require(are_counted and (states[..., : at.EXTREMES] >= 0).all(), "a count is impossible")
    latest = calendar.positions(clocks[:, clock.LATEST], clocks[:, clock.ORIGIN])
    is_in_order = (states[:, -1, at.POSITION] <= latest) & (facts[:, at.POSITION] == latest)
    require(is_in_order & (latest < 2**53), "a series' clock and its state disagree")
    for start, end, size in zip(plan.starts, plan.starts[1:], plan.sizes, strict=False):
        block = states[..., start:end].reshape(*states.shape[:2], -1, LANES)
        first = at.MEANS + at.SCALES * size
        tables = first + size * (size + 1) // 2
        require(block[:, :, at.SQUARES : at.SQUARES + at.SCALES] >= 0, "a noise is negative")
        entries = block[:, :, tables + at.SCALES :: at.PER_ENTRY]
        is_sound = (entries >= -_ROUNDING).all() and _are_covariances(
            block[:, :, first:tables], size
        )
        require(is_sound, "a variance is impossible")


def _are_covariances(triangles: np.ndarray, size: int) -> bool:
    """Any other matrix would make a filter diverge."""
    rows, columns = np.indices((size, size))
    # Only the lower triangle is read, so the upper may hold anything.
    matrices = np.take(triangles.swapaxes(2, 3), rows * (rows + 1) // 2 + columns, -1, mode="clip")
    diagonals = np.einsum("...ii->...i", matrices)
    diagonals += _ROUNDING * (1 + np.abs(diagonals))
    try:
        np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return False
    return bool((diagonals < _LARGEST_VARIANCE).all())
