"""A panel in a model file."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayestream._core.container import Arrays, require, shaped
from bayestream._formula import calendars
from bayestream._jit.vectors import LANES
from bayestream._models.forecaster import clocks as clock
from bayestream._models.forecaster.candidates import EDITION
from bayestream._models.forecaster.clocks import Calendar
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.panel import Panel
from bayestream._models.forecaster.plan import copies_in
from bayestream._models.forecaster.schedule import Readings
from bayestream._models.forecaster.steps import DAY, Step, checked_every

# Rounding can leave a variance that should be zero this far under it.
_ROUNDING = 1e-3
# An update would lose every digit of a larger variance. Rows cannot make one.
_LARGEST_VARIANCE = 1e15
_CHECKED_NUMBERS = 2**20


def state_of(panel: Panel) -> tuple[dict[str, Any], Arrays]:
    if panel.calendar is None:
        return {}, {}
    step, _, zone = panel.calendar
    state = {
        "candidates": EDITION,
        "step": step.every,
        "knows_step": panel.knows_step,
        "zone": zone,
    }
    arrays = {"series": panel.states, "clocks": panel.clocks}
    if (rows := panel.opening) is not None:
        arrays["opening"] = np.column_stack([rows.owners, rows.ticks, *rows[4:], rows.inputs])
    return state, arrays


def restore(panel: Panel, state: Mapping[str, Any], arrays: Arrays, is_dated: bool) -> None:
    """Fill a blank panel, whose inputs are already the file's."""
    if not state:
        return
    require(state["candidates"] == EDITION, "its candidates are not this release's")
    step, zone = Step.of(checked_every(state["step"]) or 0, is_dated), state["zone"]
    given = panel.settings.every
    require(step.length > 0 and (given is None or step == Step.of(given, is_dated)), "a bad step")
    if zone is not None:
        calendars.zone(zone)
    calendar, count = Calendar(step, panel.settings.zone or zone, zone), len(arrays["clocks"])
    panel.lay_out(calendar)
    states = shaped(arrays, "series", count, copies_in(panel.plan), int(panel.plan.starts[-1]))
    clocks = shaped(arrays, "clocks", count, len(clock.BLANK))
    require(states.dtype == clocks.dtype == np.float64, "a series is not held as doubles")
    batch = _CHECKED_NUMBERS // int(panel.plan.starts[-1]) + 1
    for start in range(0, count, batch):
        _check(panel, states[start : start + batch], clocks[start : start + batch], calendar)
    panel.hold(*(np.require(array, requirements=["C", "A", "W"]) for array in (states, clocks)))
    panel.knows_step, panel.opening = state["knows_step"] is True, None
    if "opening" in arrays:
        rows = shaped(arrays, "opening", len(arrays["opening"]), 4 + panel.inputs).astype(float)
        owners, ticks, values, weights = rows.T[:4].copy()
        is_sound = np.isfinite(rows).all() and np.isin(owners, np.arange(count)).all()
        require(is_sound and (weights >= 0).all(), "one of the first rows is impossible")
        places, inputs = np.full(len(rows), -1), rows[:, 4:].copy()
        panel.opening = Readings(places, owners.astype(np.intp), ticks, inputs, values, weights)


def _check(panel: Panel, states: np.ndarray, clocks: np.ndarray, calendar: Calendar) -> None:
    require(np.isfinite(states).all() and np.isfinite(clocks).all(), "a series is not finite")
    facts, plan = states[:, 0, : at.FACTS], panel.plan
    are_counted = (facts[:, [at.ROWS, at.SEEN, at.LASTING]] >= 1).all()
    require(are_counted and (states[..., : at.EXTREMES] >= 0).all(), "a count is impossible")
    latest = calendar.positions(clocks[:, clock.LATEST], clocks[:, clock.ORIGIN])
    is_in_order = (states[:, -1, at.POSITION] <= latest) & (facts[:, at.POSITION] == latest)
    require(is_in_order & (latest < 2**53), "a series' clock and its state disagree")
    habits = clocks[:, clock.MONTH_DAY :]
    require((habits >= [1, 0, 0, 0]) & (habits <= [31, 127, DAY, DAY]), "a calendar is impossible")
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
