"""Summaries: fold rows in, merge two, age one. No prior comes near them."""

import math
from typing import Any

import numpy as np

from bayestream._kernels.compiler import inlined, kernel, routine, shared
from bayestream._kernels.expansion import COMPLETE
from bayestream._kernels.linear.cross_products import factor_by_cross_products
from bayestream._kernels.linear.factor import (
    TINY,
    absorb,
    anchor,
    clear,
    copy_row,
    copy_rows,
    move_anchors,
)
from bayestream._kernels.linear.state import (
    ANCHORS,
    CENTRE,
    CENTRED,
    FADED,
    FIRST,
    GIVEN_WEIGHTS,
    GROUP,
    LEVELLED,
    MEANS,
    MOVE,
    NORMS,
    PIVOTS,
    PRODUCT,
    ROLE,
    SPARE,
    SQUARES,
    STORED_WEIGHTS,
    SUMMARY,
    SUMS,
    TOTALS,
    UNFADED,
    Columns,
    Rule,
    Scratch,
    Slots,
)
from bayestream._kernels.vectors import LANES, load, store

# Less weight than this is forgotten outright, well before its squares could underflow.
_FORGOTTEN = 1e-100


@routine
def _add_moments(
    summary: np.ndarray, means: np.ndarray, squares: np.ndarray, weight: float
) -> None:
    """Chan's rule for the moments of two sets of rows."""
    before = summary[TOTALS, UNFADED]
    share = weight / (before + weight)
    for column in range(summary.shape[0] - FIRST):
        step = means[column] - summary[MEANS, column]
        summary[MEANS, column] += share * step
        summary[SQUARES, column] += squares[column] + step * step * share * before
    summary[TOTALS, UNFADED] += weight


@shared
def _measure(
    summary: np.ndarray, rows: np.ndarray, given: np.ndarray, stored: np.ndarray, scratch: Scratch
) -> float:
    """Add the rows to the summary's moments, and leave their faded means in the CENTRE vector.

    Returns:
        Their faded weight.
    """
    vectors = scratch.vectors
    # Deviations from the heaviest row are exactly zero in a constant column, and never far larger
    # than those from the mean, so one pass is enough.
    heaviest, most, unfaded, faded = 0, 0.0, 0.0, 0.0
    for row in range(rows.shape[0]):
        unfaded += given[row]
        faded += stored[row]
        if given[row] > most:
            heaviest, most = row, given[row]
    if unfaded == 0.0:
        return 0.0
    clear(vectors[CENTRE : NORMS + 1])
    for start in range(0, rows.shape[0], GROUP):
        for column in range(0, rows.shape[1], LANES):
            origin, centre = load(rows, (heaviest, column)), load(vectors, (CENTRE, column))
            sums, squares = load(vectors, (SUMS, column)), load(vectors, (NORMS, column))
            for row in range(start, min(start + GROUP, rows.shape[0])):
                deviation = load(rows, (row, column)) - origin
                weighted = given[np.uintp(row)] * deviation
                sums, squares = sums + weighted, squares + weighted * deviation
                centre += stored[np.uintp(row)] * deviation
            store(vectors, (CENTRE, column), centre)
            store(vectors, (SUMS, column), sums)
            store(vectors, (NORMS, column), squares)
    for column in range(rows.shape[1]):
        mean = vectors[SUMS, column] / unfaded
        vectors[NORMS, column] = max(vectors[NORMS, column] - mean * vectors[SUMS, column], 0.0)
        vectors[SUMS, column] = rows[heaviest, column] + mean
        vectors[CENTRE, column] = rows[heaviest, column] + vectors[CENTRE, column] / max(
            faded, TINY
        )
    _add_moments(summary, vectors[SUMS], vectors[NORMS], unfaded)
    return faded


@shared
def _make_way(summary: np.ndarray, columns: Columns, weight: float, scratch: Scratch) -> None:
    """Anchor the summary at the means it will have once `weight` comes in at the CENTRE vector."""
    anchors, centre = scratch.vectors[MOVE], scratch.vectors[CENTRE]
    share = weight / (summary[TOTALS, FADED] + weight)
    for column in range(summary.shape[0] - FIRST):
        mean = summary[ANCHORS, column] + summary[FIRST, column]
        moved = centre[column] if share == 1.0 else mean + share * (centre[column] - mean)
        anchors[column] = moved if columns.traits[column, ROLE] == CENTRED else 0.0
    move_anchors(summary, columns, anchors)
    summary[TOTALS, FADED] += weight


@inlined
def _are_many(rows: np.ndarray, size: int) -> bool:
    """With fewer rows, factoring and checking their cross-products costs more than it saves."""
    return bool(rows.shape[0] >= 2 * size + 16)


@shared
def fold(
    summary: np.ndarray,
    columns: Columns,
    rows: np.ndarray,
    given: np.ndarray,
    stored: np.ndarray,
    scratch: Scratch,
) -> None:
    """Add raw rows to a summary, using up the rows and their stored weights."""
    size = summary.shape[0] - FIRST
    weight = _measure(summary, rows, given, stored, scratch)
    if weight < TINY:
        return
    _make_way(summary, columns, weight, scratch)
    for row in range(rows.shape[0]):
        anchor(summary, columns, rows, row, rows, row)
    if _are_many(rows, size):
        centre, traits = scratch.vectors[CENTRE], columns.traits
        for column in range(size):
            dense = traits[column, ROLE] != PRODUCT and not traits[column, LEVELLED]
            movable = columns.intercept and column > 0 and dense
            centre[column] = centre[column] - summary[ANCHORS, column] if movable else 0.0
        block = scratch.sheets[SPARE]
        if factor_by_cross_products(block, columns, rows, stored, scratch):
            for column in range(size):
                block[FIRST, column] += centre[column]
            absorb(summary, block[FIRST : FIRST + size], block[PIVOTS])
            return
    absorb(summary, rows, stored)


@routine
def _fold_plain(
    summary: np.ndarray, columns: Columns, rows: np.ndarray, weights: np.ndarray, scratch: Scratch
) -> bool:
    """`fold` in one pass, for a design with an intercept and no products, if that is accurate.

    Such rows need no anchoring first, and their moments can be read off their cross-products.
    """
    size, vectors, block = summary.shape[0] - FIRST, scratch.vectors, scratch.sheets[SPARE]
    first = 0
    while first < rows.shape[0] - 1 and weights[first] == 0.0:
        first += 1
    clear(vectors[CENTRE : CENTRE + 1])
    for column in range(1, size):
        vectors[CENTRE, column] = 0.0 if columns.traits[column, LEVELLED] else rows[first, column]
    if weights[first] < TINY or not factor_by_cross_products(block, columns, rows, weights, scratch):
        return False
    weight = block[PIVOTS, 0]
    for column in range(size):
        origin, step = vectors[CENTRE, column], block[FIRST, column]
        vectors[NORMS, column] = max(vectors[NORMS, column] - weight * step * step, 0.0)
        vectors[SUMS, column], vectors[CENTRE, column] = origin, origin + step
    _add_moments(summary, vectors[CENTRE], vectors[NORMS], weight)
    _make_way(summary, columns, weight, scratch)
    for column in range(size):
        block[FIRST, column] += vectors[SUMS, column] - summary[ANCHORS, column]
    absorb(summary, block[FIRST : FIRST + size], block[PIVOTS])
    return True


@routine
def age(summary: np.ndarray, factor: float) -> None:
    """Multiply every weight in the factor. The moments do not fade."""
    if summary[TOTALS, FADED] * factor < _FORGOTTEN and factor < 1.0:
        factor = 0.0
    summary[TOTALS, FADED] *= factor
    for column in range(summary.shape[0] - FIRST):
        summary[PIVOTS, column] *= factor
        if summary[PIVOTS, column] < TINY:
            summary[PIVOTS, column] = 0.0
            clear(summary[FIRST + column : FIRST + column + 1])


@shared
def summarise(
    slots: Slots, slot: int, columns: Columns, window: int, into: np.ndarray, scratch: Scratch
) -> None:
    """Write the summary of all a model's rows, held ones too, in true weights."""
    counters, held, weights = slots.counters[slot], slots.held[slot], slots.held_weights[slot]
    if window:
        clear(into)
    else:
        copy_rows(slots.summaries[slot], into)
    oldest = counters.rows - counters.held if window else 0
    room = scratch.rows.shape[0] - GROUP
    given, stored = scratch.vectors[GIVEN_WEIGHTS], scratch.vectors[STORED_WEIGHTS]
    for start in range(0, counters.held, room):
        rows = scratch.rows[GROUP : GROUP + min(room, counters.held - start)]
        for row in range(rows.shape[0]):
            place = (oldest + start + row) % window if window else start + row
            copy_row(held, place, rows, row)
            given[row], stored[row] = weights[0, place], weights[1, place]
        fold(into, columns, rows, given, stored, scratch)
    if counters.summary_unit != 1.0:
        age(into, counters.summary_unit)


@shared
def settle(slots: Slots, slot: int, columns: Columns, window: int, scratch: Scratch) -> None:
    """Bring a model's own summary up to date."""
    summarise(slots, slot, columns, window, slots.summaries[slot], scratch)
    slots.counters[slot].summary_unit = 1.0
    if not window:
        slots.counters[slot].held = 0


@inlined
def fading_until(counters: Any, rule: Rule, time: float) -> float:
    """What a model's weights would be multiplied by at a time; 1 if that time is not later."""
    later = rule.half_life > 0.0 and time > counters.clock > -math.inf
    return math.exp2((counters.clock - time) / rule.half_life) if later else 1.0


@inlined
def advance_clock(counters: Any, rule: Rule, time: float) -> float:
    """Age a model to a row's time, and return what the row's weight fades by if it is late."""
    if time < counters.clock:
        return math.exp2((time - counters.clock) / rule.half_life)
    factor = fading_until(counters, rule, time)
    counters.summary_unit *= factor
    counters.working_unit *= factor
    counters.clock = time
    return 1.0


@inlined
def hold(
    slots: Slots,
    slot: int,
    columns: Columns,
    rule: Rule,
    matrix: np.ndarray,
    row: int,
    weight: float,
    lateness: float,
    scratch: Scratch,
) -> None:
    """Keep a raw row until there are enough to fold together, or until it leaves the window."""
    counters = slots.counters[slot]
    counters.summary_unit *= rule.fade
    if rule.window:
        place = counters.rows % rule.window
        counters.held = min(counters.held + 1, rule.window)
    else:
        # Stored weights grow as the unit shrinks, so the unit is reset long before they overflow.
        if counters.held == slots.held.shape[1] or counters.summary_unit < 1e-20:
            settle(slots, slot, columns, rule.window, scratch)
        place = counters.held
        counters.held += 1
    copy_row(matrix, row, slots.held[slot], place)
    slots.held_weights[slot, 0, place] = weight
    slots.held_weights[slot, 1, place] = weight * lateness / counters.summary_unit
    counters.rows += 1


@kernel
def fold_block(
    summary: np.ndarray,
    columns: Columns,
    matrix: np.ndarray,
    status: np.ndarray,
    weights: np.ndarray,
    scratch: Scratch,
) -> None:
    """Add a block's complete rows to a summary that never fades, using up the block."""
    for row in range(matrix.shape[0]):
        weights[row] = weights[row] if status[row] == COMPLETE else 0.0
    plain = columns.intercept and not columns.products.shape[0]
    quick = plain and _are_many(matrix, summary.shape[0] - FIRST)
    if not (quick and _fold_plain(summary, columns, matrix, weights, scratch)):
        fold(summary, columns, matrix, weights, weights, scratch)


@kernel
def collect(
    slots: Slots,
    columns: Columns,
    rule: Rule,
    owners: np.ndarray,
    matrix: np.ndarray,
    status: np.ndarray,
    weights: np.ndarray,
    times: np.ndarray,
    scratch: Scratch,
) -> None:
    """Add each complete row to the model that owns it, leaving its working sheet to be rebuilt."""
    for row in range(matrix.shape[0]):
        slot = owners[row]
        if status[row] == COMPLETE and slot >= 0:
            counters = slots.counters[slot]
            lateness = advance_clock(counters, rule, times[row]) if rule.half_life else 1.0
            hold(slots, slot, columns, rule, matrix, row, weights[row], lateness, scratch)
            counters.planned = 0


@kernel
def summarise_each(
    slots: Slots, columns: Columns, window: int, into: np.ndarray, scratch: Scratch
) -> None:
    """Write the whole summary of each of the first models, changing none."""
    for slot in range(into.shape[0]):
        summarise(slots, slot, columns, window, into[slot], scratch)


@kernel
def merge_each(
    summaries: np.ndarray,
    places: np.ndarray,
    others: np.ndarray,
    factors: np.ndarray,
    columns: Columns,
    scratch: Scratch,
) -> None:
    """Merge each of the others into the summary at its place, after ageing the two by factors."""
    size = summaries.shape[1] - FIRST
    other = scratch.sheets[SUMMARY][: FIRST + size]
    for index in range(places.shape[0]):
        summary = summaries[places[index]]
        copy_rows(others[index], other)
        age(summary, factors[index, 0])
        age(other, factors[index, 1])
        if summary[TOTALS, UNFADED] == 0.0:
            copy_rows(other, summary)
            continue
        _add_moments(summary, other[MEANS], other[SQUARES], other[TOTALS, UNFADED])
        if other[TOTALS, FADED] > 0.0:
            for column in range(size):
                scratch.vectors[CENTRE, column] = other[ANCHORS, column] + other[FIRST, column]
            _make_way(summary, columns, other[TOTALS, FADED], scratch)
            copy_row(summary, ANCHORS, scratch.vectors, MOVE)
            move_anchors(other, columns, scratch.vectors[MOVE])
            absorb(summary, other[FIRST:], other[PIVOTS])
