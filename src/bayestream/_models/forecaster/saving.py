"""A panel in a model file, as docs/model-format.md lists it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayestream._core.container import Arrays
from bayestream._core.schema import (
    COUNT,
    SUM,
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
from bayestream._jit.vectors import LANES
from bayestream._models.forecaster import hyperparameters
from bayestream._models.forecaster.buffering import BUFFERS, BufferedPanel
from bayestream._models.forecaster.frequency import DAY, Step, checked_every
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.kernels.layout import Plan
from bayestream._models.forecaster.observations import Observations, is_dated
from bayestream._models.forecaster.partial_steps import ARRIVALS
from bayestream._models.forecaster.plan import (
    copies_in,
    covariances_at,
    input_records,
    pool_size,
    tables_at,
)
from bayestream._models.forecaster.time_index import (
    BLANK,
    LAST_INPUTS,
    SMALL_COUNTS,
    ZEROS,
    Calendar,
    TimeIndex,
)
from bayestream._models.migrations.forecaster import records_for, with_every_section

# The parts of a record that cannot be negative, besides the hurdle's tables.
_SIZES = [
    *(at.NEGATIVES, at.COLLAPSED_TO, at.POSITIVES, at.LOG_VARIANCE, at.BASE_RATE, at.BASE_RATE + 1),
    *range(at.DRIFTS + 1, at.SMOOTHED, 2),
    *range(at.SMOOTHED_ROWS, at.DISPLACEMENT),
]
_INPUT_SIZES = [at.INPUT_ROWS, at.INPUT_VARIANCE, at.LENT_WEIGHT, at.LENT_VARIANCE]
_INPUT_SIZES += [at.FLAG_RATES + place for place in (0, 1, 3, 4)]
# Rounding can leave a variance that should be zero this far under it.
_ROUNDING = 1e-3
# An update would lose every digit of a larger variance. Rows cannot make one.
_LARGEST_VARIANCE = 1e15
_CHECKED_NUMBERS = 2**20


def state_of(panel: BufferedPanel) -> tuple[dict[str, Any], Arrays]:
    if not panel.count:
        return {}, {}
    step, _, zone = panel.calendar
    state = {"step": step.every, "knows_step": panel.knows_step, "zone": zone}
    parts = np.split(panel.clocks, [SMALL_COUNTS, len(BLANK)], axis=1)
    arrays = dict(zip(("clocks", "tallies", "last_inputs"), parts, strict=True))
    arrays |= {"left_out": panel.left_out, "arrivals": panel.arrivals}
    for name in BUFFERS:
        if (rows := getattr(panel, name)) is not None:
            columns = rows.owners, rows.ticks, rows.values, rows.weights, rows.inputs
            arrays[name] = np.column_stack(columns)
    arrays |= {"series": panel.states, "records": panel.records}
    if panel.borrowed is not None:
        arrays["borrowed"] = panel.borrowed
    # A file without `opening` says that the step is settled.
    names = [name for name, array in arrays.items() if array.size or name == "opening"]
    arrays = {name: np.ascontiguousarray(arrays[name]) for name in names}
    return state | {"hyperparameters": hyperparameters.state_of(panel.bank)}, arrays


def _schema(panel: BufferedPanel, count: int) -> dict[str, Array]:
    plan, time = panel.plan, Range(-(2**62), 2**62) if panel.calendar.step.is_dated else VALUE
    row = [Range(0, count - 1, whole=True), time, VALUE, WEIGHT, *[VALUE] * panel.inputs]
    clock = [time, time, Range(1, 31), Range(0, 127), Range(0, DAY), Range(0, DAY)]
    return {
        "clocks": Array(count, of=clock),
        "tallies": Array(count, len(BLANK) - SMALL_COUNTS, of=COUNT, optional=True),
        "last_inputs": Array(count, panel.inputs, optional=True),
        "left_out": Array("left_out", of=time, optional=True),
        "arrivals": Array(*ARRIVALS, of=COUNT, optional=True),
        **{name: Array(name, of=row, optional=True) for name in BUFFERS},
        "series": Array(count, copies_in(plan), int(plan.starts[-1]), of=SUM),
        "records": Array(count, plan.sections.end, of=SUM, optional=True),
        "borrowed": Array(pool_size(plan), of=SUM, optional=True),
    }


def restore(panel: BufferedPanel, state: Mapping[str, Any], arrays: Arrays) -> None:
    """Fill a blank panel, whose design is already the file's."""
    if not state:
        return
    if is_format_2 := "candidates" in state:
        panel.saved_banks = hyperparameters.banks(format_2=True)
    else:
        bank = hyperparameters.restored(state["hyperparameters"])
        panel.saved_banks = {bank.name: bank}
    read_json({"knows_step": bool, "zone": Maybe(str)}, state, "state")
    panel.start_on(_calendar_of(panel, state))
    require(panel.bank.name in panel.saved_banks, "its hyperparameters are for another step")
    plan, count = panel.plan, len(arrays["clocks"])
    if "records" in arrays:
        arrays = arrays | {"records": with_every_section(arrays["records"], plan)}
    found = read_arrays(_schema(panel, count), arrays)
    states, clocks = found["series"], _clocks_of(panel, found)
    _check_facts(states, TimeIndex(panel.calendar, clocks, states[:, 0, at.ROWS]))
    batch = _CHECKED_NUMBERS // int(plan.starts[-1]) + 1
    for start in range(0, count, batch):
        _check_filters(states[start : start + batch], plan)
    records = records_for(states, plan) if is_format_2 else found["records"]
    _check_records(records, plan)
    panel.hold(states, records, clocks)
    panel.knows_step, panel.borrowed = state["knows_step"], found.get("borrowed")
    _restore_buffers(panel, found)
    if is_format_2:
        panel.note_effects()


def _calendar_of(panel: BufferedPanel, state: Mapping[str, Any]) -> Calendar:
    dated, given, zone = is_dated(panel.design), panel.settings.every, state["zone"]
    step = Step.of(checked_every(state["step"]) or 0, dated)
    require(step.length > 0 and (given is None or step == Step.of(given, dated)), "a bad step")
    if zone is not None:
        calendars.zone(zone)
    return Calendar(step, panel.settings.zone or zone, zone)


def _clocks_of(panel: BufferedPanel, found: Arrays) -> np.ndarray:
    clocks = np.zeros((len(found["clocks"]), panel.clocks.shape[1]))
    clocks[:, :SMALL_COUNTS] = found["clocks"]
    if "tallies" in found:
        clocks[:, SMALL_COUNTS : len(BLANK)] = found["tallies"]
    else:
        # Format 2 kept none, so nothing shows that its zeros were left out.
        clocks[:, ZEROS] = 1
    if panel.settings.fills_zeros:
        clocks[:, LAST_INPUTS] = found.get("last_inputs", 0.0)
    return clocks


def _restore_buffers(panel: BufferedPanel, found: Arrays) -> None:
    panel.opening, panel.left_out = None, found.get("left_out", panel.left_out)
    if panel.settings.combine == "sum":
        panel.arrivals = found.get("arrivals", panel.arrivals)
    for name in found.keys() & BUFFERS:
        (owners, ticks, values, weights), inputs = found[name].T[:4].copy(), found[name][:, 4:]
        places, slots = np.full(len(ticks), -1), owners.astype(np.intp)
        setattr(panel, name, Observations(places, slots, ticks, inputs.copy(), values, weights))
    held = panel.held
    is_later = held.ticks > panel.index.latest[held.owners]
    is_lone = len(np.unique(held.owners)) == len(held.owners)
    require(is_later & (held.weights > 0) & is_lone, "a held row is impossible")


def _check_records(records: np.ndarray, plan: Plan) -> None:
    sections = plan.sections
    entries_end = sections.cycles - at.NAMED_WEEKS * (plan.date_span > 1)
    first_part = at.SCALARS + at.PER_VISIT * len(plan.indices)
    visits = records[:, at.SCALARS : first_part].reshape(
        len(records), len(plan.indices), at.PER_VISIT
    )
    count = int(plan.indices[:, at.ENTRIES].sum())
    parts = records[:, first_part : sections.surprises].reshape(len(records), count, at.PER_PART)
    sizes = [
        records[:, _SIZES],
        np.delete(visits, at.PART_SUM, axis=2),
        np.delete(parts, at.PART_SUM, axis=2),
        records[:, sections.holdout : sections.dates],
        records[:, sections.dates + at.VISITS : entries_end : at.PER_DATE],
        records[:, sections.cycles : sections.evidence + 1],
        input_records(records, plan)[..., _INPUT_SIZES],
    ]
    require(all((part >= 0).all() for part in sizes), "a count is impossible")
    require(visits[..., at.VISITED_PART] < count, "a season's part is impossible")


def _check_facts(states: np.ndarray, index: TimeIndex) -> None:
    are_counted = (states[:, 0, [at.ROWS, at.SEEN, at.LASTING_ROWS]] >= 1).all()
    require(are_counted and (states[..., : at.EXTREMES] >= 0).all(), "a count is impossible")
    latest = index.calendar.positions(index.latest, index.origins)
    is_in_order = (states[:, -1, at.POSITION] <= latest) & (states[:, 0, at.POSITION] == latest)
    require(is_in_order & (latest < 2**53), "a series' clock and its state disagree")


def _check_filters(states: np.ndarray, plan: Plan) -> None:
    for size, start, end in zip(plan.sizes, plan.starts, plan.starts[1:], strict=False):
        block = states[..., start:end].reshape(*states.shape[:2], -1, LANES)
        require(block[:, :, at.SQUARES : at.SQUARES + at.SCALES] >= 0, "a noise is negative")
        entries = block[:, :, tables_at(size) + at.SCALES :: at.PER_ENTRY]
        matrices = np.take(
            block.swapaxes(2, 3), covariances_at(size, *np.indices((size, size))), -1
        )
        is_sound = (entries >= -_ROUNDING).all() and _are_covariances(matrices)
        require(is_sound, "a variance is impossible")


def _are_covariances(matrices: np.ndarray) -> bool:
    """Any other matrix would make a filter diverge."""
    diagonals = np.einsum("...ii->...i", matrices)
    diagonals += _ROUNDING * (1 + np.abs(diagonals))
    try:
        np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return False
    return bool((diagonals < _LARGEST_VARIANCE).all())
