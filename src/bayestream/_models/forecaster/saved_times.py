"""A panel's calendar, clocks and waiting rows in a model file."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayestream._core.container import Arrays
from bayestream._core.schema import (
    COUNT,
    VALUE,
    WEIGHT,
    Array,
    Maybe,
    Range,
    read_arrays,
    read_json,
    require,
)
from bayestream._formula import calendars
from bayestream._models.forecaster import clocks as clock
from bayestream._models.forecaster.arrivals import ARRIVALS
from bayestream._models.forecaster.clocks import Calendar
from bayestream._models.forecaster.schedule import Readings
from bayestream._models.forecaster.steps import DAY, Step, checked_every
from bayestream._models.forecaster.timeline import KEPT_ROWS, Timeline


def state_of(panel: Timeline) -> tuple[dict[str, Any], Arrays]:
    assert panel.calendar is not None
    step, _, zone = panel.calendar
    state = {"step": step.every, "knows_step": panel.knows_step, "zone": zone}
    clocks, tallies, inputs = np.split(panel.clocks, [clock.SMALL_COUNTS, len(clock.BLANK)], axis=1)
    arrays = {
        "tallies": tallies,
        "last_inputs": inputs,
        "left_out": panel.left_out,
        "arrivals": panel.arrivals,
    }
    arrays = {"clocks": clocks} | {name: one for name, one in arrays.items() if one.size}
    for name in KEPT_ROWS:
        if (rows := getattr(panel, name)) and (len(rows.ticks) or name == "opening"):
            arrays[name] = np.column_stack([rows.owners, rows.ticks, *rows[4:], rows.inputs])
    return state, {name: np.ascontiguousarray(array) for name, array in arrays.items()}


def restore(panel: Timeline, state: Mapping[str, Any], arrays: Arrays, is_dated: bool) -> None:
    """Fill a blank panel from `state_of`. Its filters are laid out, but hold no series."""
    read_json({"knows_step": bool, "zone": Maybe(str)}, state, "state")
    step, zone = Step.of(checked_every(state["step"]) or 0, is_dated), state["zone"]
    given = panel.settings.every
    is_given = given is None or step == Step.of(given, is_dated)
    require(step.length > 0 and is_given, "a bad step")
    if zone is not None:
        calendars.zone(zone)
    count, time = len(arrays["clocks"]), Range(-(2**62), 2**62) if is_dated else VALUE
    row = [Range(0, count - 1, whole=True), time, VALUE, WEIGHT, *[VALUE] * panel.inputs]
    habits = [Range(1, 31), Range(0, 127), Range(0, DAY), Range(0, DAY)]
    declared = {
        "clocks": Array(count, of=[time, time, *habits]),
        "tallies": Array(count, len(clock.BLANK) - clock.SMALL_COUNTS, of=COUNT, optional=True),
        "last_inputs": Array(count, panel.inputs, optional=True),
        "left_out": Array("left_out", of=time, optional=True),
        "arrivals": Array(*ARRIVALS, of=COUNT, optional=True),
    } | {name: Array(name, of=row, optional=True) for name in KEPT_ROWS}
    found = read_arrays(declared, arrays)
    panel.resume(
        Calendar(step, panel.settings.zone or zone, zone), np.tile(panel.blank_clock, (count, 1))
    )
    panel.clocks[:, : clock.SMALL_COUNTS] = found["clocks"]
    if "tallies" in found:
        panel.clocks[:, clock.SMALL_COUNTS : len(clock.BLANK)] = found["tallies"]
    else:
        # Format 2 kept none, so nothing shows that its zeros were left out.
        panel.clocks[:, clock.ZEROS] = 1
    if panel.settings.fills_zeros:
        panel.clocks[:, clock.LAST_INPUTS] = found.get("last_inputs", 0.0)
    panel.left_out = found.get("left_out", panel.left_out)
    if panel.settings.combine == "sum":
        panel.arrivals = found.get("arrivals", panel.arrivals)
    panel.knows_step, panel.opening = state["knows_step"], None
    for name in found.keys() & KEPT_ROWS:
        owners, ticks, values, weights = found[name].T[:4].copy()
        places, inputs = np.full(len(ticks), -1), found[name][:, 4:].copy()
        setattr(
            panel, name, Readings(places, owners.astype(np.intp), ticks, inputs, values, weights)
        )
    is_later = panel.held.ticks > panel.clocks[panel.held.owners, clock.LATEST]
    is_lone = len(np.unique(panel.held.owners)) == len(panel.held.owners)
    require(is_later & (panel.held.weights > 0) & is_lone, "a held row is impossible")
