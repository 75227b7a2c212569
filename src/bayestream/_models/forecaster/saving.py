"""A panel in a model file."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayestream._core.container import Arrays
from bayestream._core.schema import SUM, Array, read_arrays, require
from bayestream._jit.vectors import LANES
from bayestream._models.forecaster import clocks as clock
from bayestream._models.forecaster import hyperparameters, saved_times
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.kernels.layout import Plan
from bayestream._models.forecaster.panel import Panel
from bayestream._models.forecaster.plan import copies_in, input_records, pool_size

_ARRAYS = {
    "series": Array("series", "copies", "numbers", of=SUM),
    "records": Array("series", "recorded", of=SUM, optional=True),
    "borrowed": Array("pooled", of=SUM, optional=True),
}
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


def state_of(panel: Panel) -> tuple[dict[str, Any], Arrays]:
    if panel.calendar is None:
        return {}, {}
    state, arrays = saved_times.state_of(panel)
    arrays |= {"series": panel.states, "records": panel.records}
    if panel.borrowed is not None:
        arrays["borrowed"] = panel.borrowed
    return state | {"hyperparameters": hyperparameters.state_of(panel.bank)}, arrays


def restore(panel: Panel, state: Mapping[str, Any], arrays: Arrays, is_dated: bool) -> None:
    """Fill a blank panel, whose inputs are already the file's."""
    if not state:
        return
    if is_format_2 := "candidates" in state:
        panel.saved_banks = hyperparameters.banks(format_2=True)
    else:
        bank = hyperparameters.restored(state["hyperparameters"])
        panel.saved_banks = {bank.name: bank}
    saved_times.restore(panel, state, arrays, is_dated)
    require(panel.bank.name in panel.saved_banks, "its hyperparameters are for another step")
    plan = panel.plan
    lengths = {"series": panel.count, "copies": copies_in(plan), "numbers": int(plan.starts[-1])}
    if "records" in arrays:
        arrays = arrays | {"records": _with_every_section(arrays["records"], plan)}
    found = read_arrays(
        _ARRAYS, arrays, "", recorded=plan.sections.end, pooled=pool_size(plan), **lengths
    )
    states, batch = found["series"], _CHECKED_NUMBERS // int(plan.starts[-1]) + 1
    for start in range(0, panel.count, batch):
        _check(panel, states[start : start + batch], panel.clocks[start : start + batch])
    records = _records_for(states[:, 0], plan) if is_format_2 else found["records"]
    _check_records(records, plan)
    panel.hold(states, records)
    panel.borrowed = found.get("borrowed")
    if is_format_2:
        panel.note_effects()


def _records_for(states: np.ndarray, plan: Plan) -> np.ndarray:
    """Format 2 kept none. These say what its states show, and the rest is learned from now on."""
    records = np.zeros((len(states), plan.sections.end))
    records[:, at.NEGATIVES] = states[:, at.NEGATIVE] * states[:, at.ROWS]
    records[:, at.HAS_FALLEN] = 1
    sales = states[:, at.LASTING_SIZE] / states[:, at.LASTING]
    records[:, at.SMOOTHED] = sales
    centres = states[:, at.FACTS + at.CENTRE :: at.PER_INPUT][:, : plan.inputs]
    input_records(records, plan)[..., [at.INPUT_MEAN, at.LEAST, at.MOST, at.SMOOTHED_INPUT]] = (
        centres[..., None]
    )
    return records


def _with_every_section(records: np.ndarray, plan: Plan) -> np.ndarray:
    """The first files of format 3 had no seasonal indices and no smoothed inputs; and of the dates,
    only the days of the year, and if daily of the month."""
    entries = at.MOVING_FEASTS if plan.date_span == 1 else at.YEAR_DAYS * (plan.date_span > 1)
    start, is_kept = plan.sections.dates + at.PER_DATE * entries, np.ones(plan.sections.end, bool)
    is_kept[at.SCALARS : plan.sections.surprises] = is_kept[start : plan.sections.cycles] = False
    is_kept[plan.sections.inputs + at.SMOOTHED_INPUT :: at.PER_RECORDED_INPUT] = False
    if records.shape[1:] != (is_kept.sum(),) or is_kept.all():
        return records
    saved, records = records, np.zeros((len(records), plan.sections.end), records.dtype)
    records[:, is_kept] = saved
    inputs = input_records(records, plan)
    inputs[..., at.SMOOTHED_INPUT] = inputs[..., at.INPUT_MEAN]
    if plan.date_span > 1:
        weeks = slice(plan.sections.cycles - at.NAMED_WEEKS, plan.sections.cycles - at.MONTH_DAYS)
        records[:, weeks] = records[:, plan.sections.dates + at.ROOT : start : at.PER_DATE]
    return records


def _check_records(records: np.ndarray, plan: Plan) -> None:
    sections = plan.sections
    entries_end = sections.cycles - at.NAMED_WEEKS * (plan.date_span > 1)
    first_part = at.SCALARS + at.PER_VISIT * len(plan.indices)
    visits = records[:, at.SCALARS : first_part].reshape(
        len(records), len(plan.indices), at.PER_VISIT
    )
    count = int(plan.indices[:, 1].sum())
    parts = records[:, first_part : sections.surprises].reshape(len(records), count, at.PER_PART)
    sizes = [
        records[:, _SIZES],
        np.delete(visits, at.PART_SUM, axis=2),
        np.delete(parts, at.PART_SUM, axis=2),
        records[:, sections.misses : sections.dates],
        records[:, sections.dates + at.VISITS : entries_end : at.PER_DATE],
        records[:, sections.cycles : sections.evidence + 1],
        input_records(records, plan)[..., _INPUT_SIZES],
    ]
    require(all((part >= 0).all() for part in sizes), "a count is impossible")
    require(visits[..., at.VISITED_PART] < count, "a season's part is impossible")


def _check(panel: Panel, states: np.ndarray, clocks: np.ndarray) -> None:
    facts, plan, calendar = states[:, 0, : at.FACTS], panel.plan, panel.calendar
    assert calendar is not None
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
