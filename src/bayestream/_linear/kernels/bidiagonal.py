"""Householder's reduction of a square to two diagonals."""

import math

import numpy as np

from bayestream._jit.compiler import routine
from bayestream._jit.lapack import lapack
from bayestream._jit.vectors import LANES, broadcast, load, store, total
from bayestream._linear.kernels.givens import TINY
from bayestream._linear.kernels.rows import clear, subtract_row

_by_lapack = lapack("dgebrd")

# Up to here LAPACK does not work in blocks, and its calls and threads cost more than the sums.
_SMALL = 128
# Rows of `results`.
_DIAGONAL, _ABOVE, _HOUSEHOLDER, _MIXED = range(4)


@routine
def _make_householder(householder: np.ndarray, lead: int, size: int) -> tuple[float, float]:
    """Turn a vector into the v for which I − f·vv' takes it to its lead. Returns its norm and f."""
    squares = 0.0
    for at in range(lead, size):
        squares += householder[at] * householder[at]
    norm = math.sqrt(squares)
    if squares < TINY:
        return norm, 0.0
    householder[lead] += math.copysign(norm, householder[lead])
    return norm, 1.0 / (norm * abs(householder[lead]))


@routine
def _by_reflections(matrix: np.ndarray, size: int, results: np.ndarray) -> None:
    householder = results[_HOUSEHOLDER]
    for row in range(size):
        for column in range(size, -(-size // LANES) * LANES):
            matrix[row, column] = 0.0
    for step in range(size):
        span = range(step & -LANES, size, LANES)
        clear(results[_HOUSEHOLDER : _MIXED + 1])
        for column in range(step, size):
            householder[column] = matrix[step, column]
        results[_DIAGONAL, step], multiple = _make_householder(householder, step, size)
        for row in range(step + 1, size):
            products = broadcast(0.0)
            for column in span:
                products += load(matrix, (row, column)) * load(householder, column)
            subtract_row(results, _HOUSEHOLDER, multiple * total(products), matrix, row, span)
        for row in range(step + 1, size):
            householder[row] = matrix[row, step]
        results[_ABOVE, step], multiple = _make_householder(householder, step + 1, size)
        for row in range(step + 1, size):
            for column in span:
                mixed = load(results, (_MIXED, column)) + householder[row] * load(
                    matrix, (row, column)
                )
                store(results, (_MIXED, column), mixed)
        for row in range(step + 1, size):
            subtract_row(results, _MIXED, multiple * householder[row], matrix, row, span)


@routine
def bidiagonalise(matrix: np.ndarray, size: int, results: np.ndarray, work: np.ndarray) -> None:
    """Reduce the square whose columns are the matrix's first `size` rows, destroying it.

    The first two rows of `results` get the diagonal and the one above it, up to their signs; two
    more are spoilt.
    """
    if size <= _SMALL:
        _by_reflections(matrix, size, results)
    else:
        outputs = results[0], results[1], results[2], results[3]
        _by_lapack(size, size, matrix, matrix.shape[1], *outputs, work, work.size)
