"""Folding a large table in one pass, for a design with an intercept and no products or gaps.

Such rows need no centring first, and their moments can be read off their cross-products. So a few
at a time can go from the user's columns to the sums without leaving the nearest cache.
"""

from typing import Any, NamedTuple

import numpy as np

from bayestream._formula.expansion import COMPLETE, GREATEST, LARGEST_VALUE, LEAST, Program, expand
from bayestream._jit.compiler import inlined, kernel, routine
from bayestream._jit.elementary import larger, smaller
from bayestream._jit.vectors import (
    LANES,
    broadcast,
    gather,
    load,
    load_from,
    numbers_at,
    prefetch,
    store,
    total,
)
from bayestream._linear.kernels.cholesky import (
    STRIP,
    TILE_WIDTH,
    add_cross_products,
    add_tile,
    factor_cross_products,
)
from bayestream._linear.kernels.folding import add_moments, recentre_for
from bayestream._linear.kernels.givens import absorb
from bayestream._linear.kernels.layout import (
    CENTRES,
    CHUNK,
    CHUNK_WEIGHTS,
    FIRST,
    LEVELLED,
    NORMS,
    ORIGIN,
    PIVOTS,
    SPARE,
    SUMS,
    Columns,
    Scratch,
)
from bayestream._linear.kernels.rows import clear

_NUMBER_BYTES = 8


class Sources(NamedTuple):
    """Where the matrix lies in the user's memory, as rows of an address and a step.

    Attributes:
        columns: One for each column, up to a whole vector; none if the matrix must be worked out.
        lines: One for each cache line of the first CHUNK of rows, in the order of their addresses.
            None if they are so few that the processor foresees them.
    """

    columns: np.ndarray
    lines: np.ndarray


@inlined
def _eight(sources: np.ndarray) -> Any:
    def at(lane: int) -> tuple[int, int]:
        return sources[lane, 0], sources[lane, 1]

    return at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)


@inlined
def _are_adjacent(sources: np.ndarray) -> bool:
    """Whether eight columns lie side by side in each row, as in most arrays."""
    adjacent = True
    for lane in range(1, LANES):
        gap = sources[lane, 0] - sources[0, 0]
        adjacent &= gap == lane * _NUMBER_BYTES and sources[lane, 1] == sources[0, 1]
    return adjacent


@routine
def _add_directly(
    size: int, sources: Sources, start: int, spoilt: np.ndarray, scratch: Scratch
) -> bool:
    """Add a CHUNK of rows from where they lie, unless one has a missing or outsize value."""
    staged, sizes = scratch.rows[:CHUNK], broadcast(0.0)
    for column in range(0, staged.shape[1], LANES):
        eight, origin = _eight(sources.columns[column:]), load(scratch.vectors, (ORIGIN, column))
        least, greatest = load(spoilt, (LEAST, column)), load(spoilt, (GREATEST, column))
        sums, are_adjacent = broadcast(0.0), _are_adjacent(sources.columns[column:])
        for row in range(staged.shape[0]):
            lanes = load_from(eight[0], start + row) if are_adjacent else gather(eight, start + row)
            store(staged, (row, column), lanes - origin)
            least, greatest, sums = smaller(lanes, least), larger(greatest, lanes), sums + lanes
        store(spoilt, (LEAST, column), least)
        store(spoilt, (GREATEST, column), greatest)
        sizes += least * least + greatest * greatest + 0.0 * sums
    if not total(sizes) <= LARGEST_VALUE**2:
        return False
    products, lines, vectors = (
        scratch.factors[SPARE][FIRST:],
        sources.lines,
        len(sources.columns) // LANES,
    )
    # The next rows arrive while these are multiplied, a few lines with each tile.
    tiles = max((vectors * LANES) ** 2 // (2 * STRIP * TILE_WIDTH), 1)
    fetched, share = 0, lines.shape[0] // tiles + 1
    for top in range(0, size, STRIP):
        for left in range(top & -LANES, staged.shape[1], TILE_WIDTH):
            for line in range(np.uintp(fetched), np.uintp(min(fetched + share, lines.shape[0]))):
                prefetch((lines[line, 0], lines[line, 1]), start + CHUNK)
            fetched += share
            add_tile(products, staged, top, left)
    return True


@routine
def _weigh(weights: np.ndarray, status: np.ndarray, register: tuple[int, int]) -> int:
    """Read the weights of the complete rows. Returns the first row that has one, or -1."""
    given, step = numbers_at(register[0]), register[1]
    # A weight that is the same for all is read once, so that the loop is vectorised.
    same = given[0]
    for row in range(status.shape[0]):
        weight = given[row * step] if step else same
        weights[row] = weight if status[row] == COMPLETE else 0.0
    for row in range(status.shape[0]):
        if weights[row] > 0.0:
            return row
    return -1


@routine
def _add_block(summary: np.ndarray, columns: Columns, scratch: Scratch) -> None:
    """Add the factor in the SPARE factor, of rows less the ORIGIN vector, and their moments."""
    size, vectors, block = summary.shape[0] - FIRST, scratch.vectors, scratch.factors[SPARE]
    weight = block[PIVOTS, 0]
    for column in range(size):
        origin, step = vectors[ORIGIN, column], block[FIRST, column]
        vectors[NORMS, column] = max(vectors[NORMS, column] - weight * step * step, 0.0)
        vectors[SUMS, column], vectors[ORIGIN, column] = origin, origin + step
    add_moments(summary, vectors[ORIGIN], vectors[NORMS], weight)
    recentre_for(summary, columns, weight, scratch)
    for column in range(size):
        block[FIRST, column] += vectors[SUMS, column] - summary[CENTRES, column]
    absorb(summary, block[FIRST : FIRST + size], block[PIVOTS])


@kernel
def fold_plain(
    summary: np.ndarray,
    columns: Columns,
    cursor: tuple[Program, np.ndarray, np.ndarray],
    sources: Sources,
    status: np.ndarray,
    block_rows: int,
    scratch: Scratch,
) -> int:
    """Expand and fold rows, a block at a time.

    Args:
        summary: The factor to add them to.
        columns: The design's.
        cursor: The first arguments of `expand`.
        sources: A shorter way to the same rows, if there is one.
        status: That of each row, which starts as COMPLETE.
        block_rows: How many rows are factored together.
        scratch: Room to work in.

    Returns:
        How many are done. It stops short at a block that is invalid, or not accurate this way.
    """
    (program, registers, spoilt), size = cursor, summary.shape[0] - FIRST
    block, vectors = scratch.factors[SPARE], scratch.vectors
    weights = vectors[CHUNK_WEIGHTS]
    for first in range(0, status.shape[0], block_rows):
        stop, has_origin, is_direct = min(first + block_rows, status.shape[0]), False, False
        clear(block)
        for start in range(first, stop, CHUNK):
            count = min(CHUNK, stop - start)
            if is_direct and count == CHUNK:
                # Where one value is missing more will be, so the block goes on the other way.
                is_direct = _add_directly(size, sources, start, spoilt, scratch)
                if is_direct:
                    for register in range(program.inputs):
                        registers[register, 0] += CHUNK * registers[register, 1] * vectors.itemsize
                    continue
            rows, state = scratch.rows[:count], status[start : start + count]
            given = registers[program.inputs - 1, 0], registers[program.inputs - 1, 1]
            if expand(program, registers, spoilt, rows, state) >= 0:
                return first
            row = _weigh(weights, state, given)
            if row >= 0 and not has_origin:
                has_origin, is_direct = True, sources.columns.shape[0] > 0
                # Deviations from one of the rows are exactly zero in a constant column.
                for column in range(size):
                    moves = column > 0 and not columns.traits[column, LEVELLED]
                    vectors[ORIGIN, column] = rows[row, column] if moves else 0.0
            if has_origin:
                add_cross_products(block, columns, rows, weights, scratch)
        if not (has_origin and factor_cross_products(block, columns, scratch)):
            return first
        _add_block(summary, columns, scratch)
    return int(status.shape[0])
