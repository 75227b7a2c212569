"""A prior on the fixed effects and the noise, as the engine takes it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayestream._formula.design import Design
from bayestream._jit.vectors import aligned_zeros, padded
from bayestream._linear.columns import fixed_size
from bayestream._linear.kernels import layout
from bayestream._linear.kernels.layout import Parameters

_CODES = {
    "auto": layout.AUTO,
    "ridge": layout.RIDGE,
    "flat": layout.FLAT,
    "normal": layout.NORMAL,
    "conjugate": layout.CONJUGATE,
}


@dataclass(frozen=True)
class LinearPrior:
    """`kernels.solve` has the equations of each.

    Attributes:
        name: "auto", "ridge" or "flat"; or for a user's prior, "normal" or "conjugate".
        variance: The noise's, if it is known.
        pseudo_observations: For a user's prior, gives the raw rows [X y] that would teach it.
        degrees: 2a₀, of an inverse gamma prior on the noise.
        squares: 2b₀.
        effect_variance: For a GLM, how much a typical input is thought to add to the variance of
            the predictor, in the target's units. Otherwise the target's own variance serves.
        mean_weight: That of the rows as the user gave them. Large weights may overstate the
            sample's size, so the score test for a smooth's detail then also needs an F test.
    """

    name: str
    variance: float | None = None
    pseudo_observations: Callable[[Design], np.ndarray] | None = None
    degrees: float = 0.0
    squares: float = 0.0
    effect_variance: float = 0.0
    mean_weight: float = 1.0

    def parameters(
        self, design: Design, fade: float = 1.0, half_life: float = 0.0, window: int = 0
    ) -> Parameters:
        """The kernels' form of it, with how the rows age."""
        size = fixed_size(design)
        rows = aligned_zeros(size if self.pseudo_observations else 0, padded(size + 1))
        if self.pseudo_observations:
            given = self.pseudo_observations(design)[:size]
            rows[:, :size], rows[:, size] = given[:, :size], given[:, -1]
        noise = float(self.variance or 0.0), float(self.degrees), float(self.squares)
        ageing = fade, half_life, window
        return Parameters(_CODES[self.name], rows, *noise, float(self.effect_variance), *ageing)
