"""A regression's settings, and the arrays that they call for under a given design."""

import math
import mmap
from dataclasses import dataclass

import numpy as np

from bayestream._formula.design import Design
from bayestream._jit.vectors import aligned_zeros, padded
from bayestream._linear.ridge_fit import square_height
from bayestream._models.forgetting import Forgetting
from bayestream._models.priors import NormalInverseGammaPrior, Prior, pseudo_observations
from bayestream._models.regression.kernels import state
from bayestream._models.regression.kernels.state import (
    COUNTERS,
    FIRST,
    GROUP,
    VECTORS,
    Parameters,
    Scratch,
    States,
)

# Numbers in the rows that are folded together: 128 MiB at most, however wide the design.
_MOST_FOLDED = 2**24
_MAPPED_BYTES = 2**20
_CODES = {"auto": state.AUTO, "ridge": state.RIDGE, "flat": state.FLAT}


@dataclass(frozen=True)
class Settings:
    """Everything that the models of a batch share, apart from their design."""

    prior: Prior
    noise_std: float | None
    forgetting: Forgetting

    def parameters(self, design: Design) -> Parameters:
        prior, forgetting = self.prior, self.forgetting
        rows = aligned_zeros(0 if isinstance(prior, str) else design.size, padded(design.size + 1))
        degrees = squares = 0.0
        if isinstance(prior, str):
            code = _CODES[prior]
        else:
            code = state.NORMAL
            rows[:, : design.size + 1] = pseudo_observations(prior, design)
        if isinstance(prior, NormalInverseGammaPrior):
            code, degrees, squares = state.CONJUGATE, 2 * prior.shape, 2 * prior.scale
        variance = (self.noise_std or 0.0) ** 2
        ageing = forgetting.fade, forgetting.event_half_life, forgetting.window
        return Parameters(code, rows, variance, degrees, squares, *ageing)


def fold_size(design: Design, rows_per_column: int, least: int) -> int:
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
    return aligned_zeros(count, FIRST + design.size + 1, padded(design.size + 1))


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


def new_scratch(design: Design, folded: int) -> Scratch:
    """Room to work in, and to fold this many held rows at a time."""
    width = padded(design.size + 1)
    return Scratch(
        _seldom_filled(state.FACTORS, FIRST + square_height(width), width),
        _seldom_filled(GROUP + folded, width),
        _seldom_filled(VECTORS, padded(max(width, folded, GROUP))),
        np.zeros(1, dtype=COUNTERS),
    )
