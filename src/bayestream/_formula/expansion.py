"""Rows of a design matrix from raw columns, by running a formula's small register program.

A register is a column of numbers, found by its address and its step from row to row. The first
registers are the raw inputs, read where they lie; the rest are constants and scratch.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bayestream._jit.compiler import inlined, kernel, routine, shared
from bayestream._jit.elementary import larger, smaller
from bayestream._jit.objects import item_of, length_of, number_in
from bayestream._jit.pinning import pinned_at
from bayestream._jit.vectors import (
    LANES,
    broadcast,
    gather,
    load,
    numbers_at,
    prefetch,
    store,
    total,
)

ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER = range(5)
LOG, LOG1P, EXP, SQRT, ABS, SIN, COS, TURNS, SPLINE = range(5, 14)
LOG2, LOG10, MIN, MAX, LESS, AT_MOST, EQUAL, UNEQUAL, PIECE, MISSING, BLANKED = range(14, 25)
# What an instruction serves. It is unwatched if its operands are allowed to be missing.
UNWATCHED, INPUTS, TARGET = -1, 0, 1
# Rows that `spoilt` may have after those two: the least and the greatest value of each column.
LEAST, GREATEST = 2, 3
# What becomes of a row.
COMPLETE, NO_TARGET, NO_INPUT, INVALID = range(4)
# Sums of weighted squares of values up to this size cannot overflow.
LARGEST_VALUE = 1e100
# Rows expanded at a time: few enough that their registers stay in the first-level cache.
TILE = 64


class Program(NamedTuple):
    """A compiled formula.

    Attributes:
        instructions: Rows of operation, result, left and right registers, a spline's number, and
            what the instruction serves.
        vectors: Rows of a first column, and the registers of the vector that starts there.
        levelled: Rows of a first column, a value register, and a register that picks the level.
        watched: Input registers that no vector carries, whose missing values must still show.
        optional: For each input, 1 if a row may lack it.
        constants: The value of each register after the inputs; scratch ones hold 0.
        inputs: How many registers are inputs.
        needed: How many of the inputs a prediction needs; the rest serve only for learning.
        size: The columns of the design. The target is stored just after them.
    """

    instructions: np.ndarray
    vectors: np.ndarray
    levelled: np.ndarray
    watched: np.ndarray
    optional: np.ndarray
    constants: np.ndarray
    inputs: int
    needed: int
    size: int


@routine
def _spline(position: float, pieces: float, number: int) -> float:
    """One uniform cubic B-spline, at a position counted in pieces, and straight outside them."""
    inside = min(max(position, 0.0), pieces)
    offset = inside - (number - 1)
    distance = abs(offset)
    far, near = max(2.0 - distance, 0.0), max(1.0 - distance, 0.0)
    slope = math.copysign(far * far - 4.0 * near * near, -offset) / 2.0
    return (far * far * far - 4.0 * near * near * near) / 6.0 + slope * (position - inside)


@inlined
def _choose(operation: int, left: float, right: float) -> float:
    if operation == MIN:
        return left if left < right else right
    if operation == MAX:
        return left if left > right else right
    if operation == PIECE:
        return np.floor(min(max(left, 0.0), right - 1.0))
    if operation == LESS:
        return 1.0 * (left < right)
    if operation == AT_MOST:
        return 1.0 * (left <= right)
    return 1.0 * ((left == right) == (operation == EQUAL))


@inlined
def _apply(operation: int, left: float, right: float, number: int) -> float:
    if operation == MULTIPLY:
        return left * right
    if operation == ADD:
        return left + right
    if operation == SUBTRACT:
        return left - right
    if operation == DIVIDE:
        return left / right
    if operation == SIN:
        return math.sin(left)
    if operation == COS:
        return math.cos(left)
    if operation == TURNS:
        # The remainder is exact, so the phase keeps its digits however far the axis runs.
        return np.fmod(left, right) / right
    if operation == SPLINE:
        return _spline(left, right, number)
    if operation == LOG:
        return math.log(left)
    if operation == LOG1P:
        return math.log1p(left)
    if operation == EXP:
        return math.exp(left)
    if operation == SQRT:
        return math.sqrt(left)
    if operation == ABS:
        return abs(left)
    if operation == POWER:
        return left**right
    if operation == LOG2:
        return np.log2(left)
    if operation == LOG10:
        return math.log10(left)
    if operation == MISSING:
        return 1.0 if math.isnan(left) else 0.0 * left
    if operation == BLANKED:
        return 0.0 if right == 1.0 else left + right
    # A choice must not hide a NaN.
    return _choose(operation, left, right) + 0.0 * (left + right)


@routine
def _diagnose(program: Program, registers: np.ndarray, row: int, sound_inputs: bool) -> int:
    """Tell a row with a missing value from one whose arithmetic failed."""
    status = INVALID
    for register in range(program.inputs):
        value = numbers_at(registers[register, 0])[row * registers[register, 1]]
        if math.isinf(value):
            return INVALID
        if math.isnan(value) and not program.optional[register]:
            if register < program.needed:
                status = NO_INPUT
            elif status != NO_INPUT and sound_inputs:
                status = NO_TARGET
    return status


@inlined
def _sources(registers: np.ndarray, names: np.ndarray) -> Any:
    def source(lane: int) -> tuple[int, int]:
        name = np.uintp(names[lane])
        return registers[name, 0], registers[name, 1]

    return source(1), source(2), source(3), source(4), source(5), source(6), source(7), source(8)


@inlined
def _write_tile(
    program: Program, registers: np.ndarray, spoilt: np.ndarray, matrix: np.ndarray
) -> float:
    """Copy the registers to their columns. Returns their sum of squares; NaN if one is spoilt."""
    rows, width = matrix.shape
    if program.vectors.shape[0] * LANES < width:
        for row in range(rows):
            for column in range(0, width, LANES):
                store(matrix, (row, column), broadcast(0.0))
    squares = broadcast(0.0)
    for vector in range(program.vectors.shape[0]):
        column, sources = program.vectors[vector, 0], _sources(registers, program.vectors[vector])
        least, greatest = broadcast(math.inf), broadcast(-math.inf)
        for row in range(rows):
            lanes = gather(sources, row)
            # Not the first lane, which may be the intercept's constant.
            prefetch(sources[1], row + TILE)
            store(matrix, (row, column), lanes)
            squares += lanes * lanes
            least, greatest = smaller(lanes, least), larger(greatest, lanes)
        if spoilt.shape[0] > GREATEST:
            store(spoilt, (LEAST, column), smaller(least, load(spoilt, (LEAST, column))))
            store(spoilt, (GREATEST, column), larger(greatest, load(spoilt, (GREATEST, column))))
    for block in range(program.levelled.shape[0]):
        column, source = program.levelled[block, 0], program.levelled[block, 1]
        picker = program.levelled[block, 2]
        values, step = numbers_at(registers[source, 0]), registers[source, 1]
        codes, code_step = numbers_at(registers[picker, 0]), registers[picker, 1]
        for row in range(rows):
            level, value = codes[row * code_step], values[row * step]
            if level >= 0:
                matrix[row, column + int(level)] = value
                squares += value * value
            else:
                spoilt[0, row] = math.nan
    for index in range(program.watched.shape[0]):
        source = program.watched[index]
        values, step = numbers_at(registers[source, 0]), registers[source, 1]
        side = np.uintp(source >= program.needed)
        for row in range(rows):
            spoilt[side, row] += 0.0 * values[row * step]
    for row in range(0, TILE, LANES):
        squares += load(spoilt, (0, row)) + load(spoilt, (1, row))
    return total(squares)


@shared
def _expand_tile(
    program: Program, registers: np.ndarray, spoilt: np.ndarray, matrix: np.ndarray, status: Any
) -> bool:
    """Expand the rows at which the registers point, and say whether all are surely complete.

    `spoilt` has a row for the inputs and one for the target. Zero times each value is added to
    it, so that a NaN or an infinity shows even where later arithmetic hides it, as `exp` would.
    """
    rows = matrix.shape[0]
    for row in range(0, TILE, LANES):
        store(spoilt, (0, row), broadcast(0.0))
        store(spoilt, (1, row), broadcast(0.0))
    for step in range(program.instructions.shape[0]):
        code = program.instructions[step]
        operation, into, first, second, number, side = (
            code[0], code[1], code[2], code[3], code[4], code[5]
        )  # fmt: skip
        result = numbers_at(registers[into, 0])
        left, left_step = numbers_at(registers[first, 0]), registers[first, 1]
        right, right_step = numbers_at(registers[second, 0]), registers[second, 1]
        for row in range(rows):
            a, b = left[row * left_step], right[row * right_step]
            result[row] = _apply(operation, a, b, number)
            if side != UNWATCHED:
                spoilt[side, row] += 0.0 * (a + b + result[row])
    for row in range(rows):
        status[row] = COMPLETE
    if _write_tile(program, registers, spoilt, matrix) <= LARGEST_VALUE**2:
        return True
    _sort_out(program, registers, spoilt, matrix, status)
    return False


@routine
def _sort_out(
    program: Program, registers: np.ndarray, spoilt: np.ndarray, matrix: np.ndarray, status: Any
) -> None:
    """Find the tile's incomplete rows, and blank what cannot be used of them."""
    for row in range(matrix.shape[0]):
        sound_inputs = spoilt[0, row] == 0.0
        for column in range(program.size):
            sound_inputs &= abs(matrix[row, column]) <= LARGEST_VALUE
        if sound_inputs and abs(matrix[row, program.size]) + spoilt[1, row] <= LARGEST_VALUE:
            continue
        status[row] = _diagnose(program, registers, row, sound_inputs)
        for column in range(program.size if status[row] == NO_TARGET else 0, program.size + 1):
            matrix[row, column] = 0.0


@kernel(interpretable=True)
def expand(
    program: Program,
    registers: np.ndarray,
    spoilt: np.ndarray,
    matrix: np.ndarray,
    status: np.ndarray,
) -> int:
    """Fill the matrix from the rows at which the input registers point, and move them on.

    Returns:
        The first invalid row, or -1.
    """
    for start in range(0, matrix.shape[0], TILE):
        stop = min(start + TILE, matrix.shape[0])
        if not _expand_tile(program, registers, spoilt, matrix[start:stop], status[start:stop]):
            for row in range(start, stop):
                if status[row] == INVALID:
                    return row
        for register in range(program.inputs):
            registers[register, 0] += (stop - start) * registers[register, 1] * matrix.itemsize
    return -1


@routine
def expand_row(inputs: Any, y: Any, weight: float, expansion: Any) -> bool:
    """Expand one row of Python's objects, and say whether it is complete.

    Args:
        inputs: A tuple of the design's inputs.
        y, weight: Only a program for learning reads these.
        expansion: The arguments of `expand`, with room for one row.
    """
    program, registers, spoilt, matrix, status = expansion
    count = length_of(inputs)
    for register in range(program.inputs):
        value = weight
        if register <= count:
            value = number_in(item_of(inputs, register) if register < count else y)
        if math.isinf(value):
            return False
        numbers_at(registers[register, 0])[0] = value
    _expand_tile(program, registers, spoilt, matrix, status)
    return bool(status[0] == COMPLETE)


@kernel(nogil=False)
def expand_pinned(address: int, kind: Any, inputs: Any, y: Any, weight: float) -> bool:
    return expand_row(inputs, y, weight, pinned_at(address, kind))
