"""A ridge regression with a penalty for each column, from a triangular root of its rows.

The root R is upper triangular, with R'R = [X y]'W[X y]. The penalties are taken in by orthogonal
reflections, so nearly dependent columns lose no more digits than they must.
"""

import math
from typing import Any

import numpy as np

from bayestream._jit.compiler import inlined, routine, shared
from bayestream._jit.lapack import lapack
from bayestream._jit.vectors import LANES, broadcast, load, store, total

# The squares of a workspace: the root, its factor with the penalties, and room for the rest.
ROOT, FACTOR, FILL = range(3)
# Its vectors, with an entry for each column. A variance is in units of the noise.
PENALTY, MEAN, VARIANCE = range(3)

# From here on LAPACK's blocks repay the cost of its calls and threads.
_WIDE = 256
_BLOCK = 64
_triangular_qr, _triangular_inverse = lapack("dtpqrt"), lapack("dtrtri")


@inlined
def _mixed(multiples: np.ndarray, rows: np.ndarray, start: int, stop: int, column: int) -> Any:
    """The sum of multiples of some rows' lanes, in two parts that do not wait for each other."""
    even, odd = broadcast(0.0), broadcast(0.0)
    for row in range(stop - 1, start, -2):
        even += multiples[np.uintp(row)] * load(rows, (row, column))
        odd += multiples[np.uintp(row - 1)] * load(rows, (row - 1, column))
    if (stop - start) & 1:
        even += multiples[np.uintp(start)] * load(rows, (start, column))
    return even + odd


@routine
def _add_penalties(squares: np.ndarray, vectors: np.ndarray, size: int) -> None:
    """Householder's QR of the root above a diagonal of the penalties' roots."""
    root, factor, fill = squares[ROOT], squares[FACTOR], squares[FILL]
    householder = vectors[VARIANCE]
    for at in range(size):
        span = range(at & -LANES, size + 1, LANES)
        for column in span:
            store(fill, (at, column), broadcast(0.0))
        below = vectors[PENALTY, at]
        fill[at, at] = householder[at] = math.sqrt(below)
        for row in range(at):
            householder[row] = fill[row, at]
            below += householder[row] * householder[row]
        norm = math.sqrt(root[at, at] * root[at, at] + below)
        lead = root[at, at] + norm
        weight = 1.0 / (norm * lead)
        for column in span:
            top = load(root, (at, column))
            mixed = weight * (lead * top + _mixed(householder, fill, 0, at + 1, column))
            store(factor, (at, column), lead * mixed - top)
            for row in range(at + 1):
                rest = load(fill, (row, column)) - householder[np.uintp(row)] * mixed
                store(fill, (row, column), rest)


@routine
def _invert(squares: np.ndarray, vectors: np.ndarray, size: int) -> None:
    """The means and variances from the factor, whose inverse goes in the place of the fill."""
    factor, inverse = squares[FACTOR], squares[FILL]
    for at in range(size - 1, -1, -1):
        row, reciprocal, mean = factor[at], 1.0 / factor[at, at], factor[at, size]
        for later in range(size - 1, at, -1):
            mean -= row[np.uintp(later)] * vectors[MEAN, np.uintp(later)]
        lengths = broadcast(0.0)
        for column in range(at & -LANES, size, LANES):
            entries = -reciprocal * _mixed(row, inverse, at + 1, min(column + LANES, size), column)
            store(inverse, (at, column), entries)
            lengths += entries * entries
        inverse[at, at] = reciprocal
        vectors[MEAN, at] = mean * reciprocal
        vectors[VARIANCE, at] = total(lengths) + reciprocal * reciprocal


@routine
def _fit_by_lapack(squares: np.ndarray, vectors: np.ndarray, size: int) -> None:
    root, factor, fill = squares[ROOT], squares[FACTOR], squares[FILL]
    order, width = size + 1, squares.shape[2]
    for start in range(0, order, _BLOCK):
        for column in range(start, order):
            for row in range(start, min(start + _BLOCK, column + 1)):
                factor[column, row], fill[column, row] = root[row, column], 0.0
    for column in range(size):
        fill[column, column] = math.sqrt(vectors[PENALTY, column])
    blocks, work = fill[order:], factor[order:]
    _triangular_qr(order, order, order, _BLOCK, factor, width, fill, width, blocks, _BLOCK, work)
    # With a 1 in its corner, the last column of the inverse is minus the means.
    factor[size, size] = 1.0
    _triangular_inverse(ord("U"), ord("N"), order, factor, width)
    for column in range(size):
        vectors[MEAN, column], vectors[VARIANCE, column] = -factor[size, column], 0.0
        for row in range(column + 1):
            vectors[VARIANCE, row] += factor[column, row] * factor[column, row]


def square_height(size: int) -> int:
    """The rows that each square of a workspace needs for this many columns."""
    return size + 1 + _BLOCK * (size >= _WIDE)


@shared
def fit(squares: np.ndarray, vectors: np.ndarray, size: int) -> float:
    """Fill in each column's MEAN and VARIANCE, and return the residual sum of squares."""
    if size < _WIDE:
        _add_penalties(squares, vectors, size)
        _invert(squares, vectors, size)
    else:
        _fit_by_lapack(squares, vectors, size)
    root, residual = squares[ROOT], 0.0
    for row in range(size + 1):
        error = root[row, size]
        for column in range(row, size):
            error -= root[np.uintp(row), np.uintp(column)] * vectors[MEAN, np.uintp(column)]
        residual += error * error
    return residual
