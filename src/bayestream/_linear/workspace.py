"""The arrays that the kernels work in, since they allocate nothing themselves."""

import math
import mmap

import numpy as np

from bayestream._formula.design import Design
from bayestream._jit.vectors import aligned_zeros, padded
from bayestream._linear.columns import fixed_size
from bayestream._linear.kernels.layout import (
    CHUNK,
    COUNTERS,
    FACTORS,
    FIRST,
    VECTORS,
    Scratch,
    States,
)

# Numbers in the rows that are folded together: 128 MiB.
_MOST_FOLDED = 2**24
_MAPPED_BYTES = 2**20


def fold_size(design: Design, rows_per_column: int = 64, least: int = 2048) -> int:
    """Enough rows to fold together that the cubic cost of each fold is lost among them."""
    size = design.size + 1
    return min(max(rows_per_column * size, least), _MOST_FOLDED // padded(size))


def _seldom_filled(*shape: int) -> np.ndarray:
    """Aligned zeros, of which only the pages that are used cost any time.

    NumPy would clear them all, and a model gets new arrays for each new level.
    """
    size = 8 * math.prod(shape)
    if size < _MAPPED_BYTES:
        return aligned_zeros(*shape)
    return np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY)).reshape(shape)


def new_factors(design: Design, count: int) -> np.ndarray:
    size = fixed_size(design) + 1
    return aligned_zeros(count, FIRST + size, padded(size))


def new_states(design: Design, count: int, held: int) -> States:
    """Room for models that have seen nothing. Pages that are never used take no memory."""
    counters = np.zeros(count, dtype=COUNTERS)
    counters["clock"] = -math.inf
    counters["summary_unit"] = counters["posterior_unit"] = 1.0
    rows = _seldom_filled(count, held, padded(design.size + 1))
    factors = new_factors(design, count), new_factors(design, count)
    return States(counters, *factors, rows, np.zeros((count, 2, held)))


def state_bytes(design: Design, held: int) -> int:
    rows = 2 * (FIRST + design.size + 1) + held
    return 8 * (rows * padded(design.size + 1) + 2 * held) + COUNTERS.itemsize


def new_scratch(design: Design, folded: int = 0) -> Scratch:
    """Room to work in, and to fold this many held rows at a time."""
    width = padded(fixed_size(design) + 1)
    return Scratch(
        _seldom_filled(FACTORS, FIRST + width, width),
        _seldom_filled(CHUNK + folded, width),
        _seldom_filled(VECTORS, padded(max(width, folded, CHUNK))),
        np.zeros(1, dtype=COUNTERS),
    )
