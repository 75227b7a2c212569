"""How the folded rows' pull on the curve changes with the noise and its tails, and back.

The summaries hold a parabola in each of those alone. That is enough if the model is true, since the
mixed second derivatives then average to zero. Real errors are skewed, more so in some rows than in
others, and without these terms pieces would end up to a standard deviation from the batch.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from bayestream._distributions.families.base import Family
from bayestream._distributions.families.sockets import (
    CENTRE,
    LOG_NOISE,
    NOISE_SCORE,
    SCORE,
    Nuisance,
)
from bayestream._formula.design import Design
from bayestream._linear.centring import centring_of
from bayestream._models.glm.estimates import Expanded
from bayestream._models.glm.kernels.sites import sites_of

# The step of the differences, in the log of the noise and in the shape.
_STEP = 1e-5
# The terms fade out as the fit moves this far from where rows were folded, in units of the noise
# and in its log. They are only the start of a series, and further out could feed on each other.
_REACH = 0.75


@dataclass(frozen=True, eq=False)
class Coupling:
    """Sums of minus the mixed second derivatives, times the columns on each side.

    Attributes:
        designs: The curve's and the noise's.
        centres: For each, those of its columns, as in a `Summary`.
        products: Symmetric. Each design has its columns, the predictor at which a row was folded,
            and ones. Last come ones and the shape at which a row was folded.
    """

    designs: tuple[Design, ...]
    centres: tuple[np.ndarray, ...]
    products: np.ndarray

    @classmethod
    def empty(cls, designs: tuple[Design, ...], centres: tuple[np.ndarray, ...]) -> "Coupling":
        size = sum(map(len, centres)) + 2
        return cls(designs, centres, np.zeros((size, size)))

    @property
    def _blocks(self) -> list[slice]:
        edges = accumulate([*map(len, self.centres), 2], initial=0)
        return [slice(*pair) for pair in pairwise(edges)]

    def columns(self, predictor: int, rows: Expanded, values: np.ndarray) -> np.ndarray:
        """Centred, with these values of the predictor."""
        design = self.designs[predictor]
        columns = np.ones((len(values), design.size + 2))
        columns[:, :-2], columns[:, -2] = rows.matrix[:, : design.size], values - rows.rows.offsets
        centring_of(design).centre(columns, self.centres[predictor])
        return columns

    def added(
        self,
        likelihood: Family,
        rows: Sequence[Expanded],
        y: np.ndarray,
        weights: np.ndarray,
        point: np.ndarray,
        shape: Nuisance,
    ) -> "Coupling":
        """With more rows, which are folded at this point and this shape."""
        sites, louder = sites_of(likelihood, y, point, shape), point.copy()
        louder[LOG_NOISE] += _STEP
        heavier = shape._replace(shape=shape.shape and shape.shape + _STEP)
        by_noise, by_shape = (
            (sites - sites_of(likelihood, y, *moved)) * (weights / _STEP)
            for moved in ((louder, shape), (point, heavier))
        )
        curve, noise = (self.columns(at, own, point[2 * at]) for at, own in enumerate(rows))
        upper, (first, second, third) = np.zeros_like(self.products), self._blocks
        upper[first, second] = curve.T @ (noise * by_noise[SCORE, :, None])
        upper[first, third] = np.outer(by_shape[SCORE] @ curve, [1, shape.shape])
        upper[second, third] = np.outer(by_shape[NOISE_SCORE] @ noise, [1, shape.shape])
        return replace(self, products=self.products + upper + upper.T)

    def scaled(self, factor: float) -> "Coupling":
        return replace(self, products=factor * self.products)

    def __add__(self, other: "Coupling") -> "Coupling":
        products = other.products.copy()
        for at, design in enumerate(self.designs):
            for side in (products, products.T):
                step = self.centres[at] - other.centres[at]
                centring_of(design).shift(side[self._blocks[at]], step)
        return replace(self, products=self.products + products)

    def widened(self, designs: tuple[Design, ...]) -> "Coupling":
        conversions = [
            old.conversion_to(new) for old, new in zip(self.designs, designs, strict=True)
        ]

        def converted(array: np.ndarray) -> np.ndarray:
            *own, last = (array[..., block] for block in self._blocks)
            return np.concatenate([*map(wider, own, (c.apply for c in conversions)), last], axis=-1)

        def wider(block: np.ndarray, apply: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
            return np.concatenate([apply(block[..., :-2]), block[..., -2:]], axis=-1)

        centres = tuple(map(wider, self.centres, (own.apply for own in conversions)))
        return Coupling(designs, centres, converted(converted(self.products).T))


class Pulls:
    """A coupling's gradients, as extra slopes of the rows that a memory keeps.

    A fit works with predictors at those rows, and not with coefficients. The rows of most leverage
    span the others, so least squares takes the one to the other, and its transpose takes back.

    Args:
        coupling: That of the folded rows.
        rows: The memory's, of which the first are a sample of the folded ones.
        weights: 0 for those.
        folded_at: The predictors at which those were folded.
    """

    def __init__(
        self,
        coupling: Coupling,
        rows: Sequence[Expanded],
        weights: np.ndarray,
        folded_at: np.ndarray,
    ) -> None:
        self._coupling, self._folded_at = coupling, folded_at
        self._solvers, self._origins = [], []
        for at, own in enumerate(rows):
            columns = coupling.columns(at, own, np.zeros(len(weights)))
            self._solvers.append(_least_squares(columns[:, :-2], weights))
            self._origins.append(columns[:, -2])

    def at(self, point: np.ndarray, shape: float) -> tuple[list[np.ndarray], float]:
        """The rows' slopes along each predictor, and the slope along the shape."""
        pairs = zip(self._solvers, point[::2] + self._origins, strict=True)
        coefficients = [np.append(solver @ values, [-1, 0]) for solver, values in pairs]
        gradient = (
            -self._trust(point) * self._coupling.products @ np.hstack([*coefficients, shape, -1])
        )
        *own, of_shape = np.split(gradient, np.cumsum(list(map(len, coefficients))))
        slopes = [part[:-2] @ solver for part, solver in zip(own, self._solvers, strict=True)]
        return slopes, float(of_shape[0])

    def _trust(self, point: np.ndarray) -> float:
        then = self._folded_at
        moves = point[::2, : then.shape[1]] - then[::2]
        moves[CENTRE] *= np.exp(-then[LOG_NOISE])
        distance = float(np.sum(moves**2)) / max(then.shape[1], 1) / _REACH**2
        return math.exp(-(min(distance, 30.0) ** 2))


def _least_squares(columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The matrix that takes the rows' targets to the coefficients."""
    weighted = columns.T * weights
    products = weighted @ columns
    scales = np.sqrt(products.diagonal())
    scales = np.outer(*[np.where(scales > 0, scales, np.inf)] * 2)
    return np.linalg.pinv(products / scales, 1e-10, hermitian=True) / scales @ weighted
