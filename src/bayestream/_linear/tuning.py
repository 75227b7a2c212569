"""The prior that a summary asks for: variances by REML, and a penalty for each plain column.

The start and the rule for stopping are fixed, so the result depends on the summary alone.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np
from scipy import linalg, sparse

from bayestream._core.errors import DataError
from bayestream._formula.design import Design
from bayestream._linear import newton
from bayestream._linear.basis import Aliases, Basis
from bayestream._linear.default_prior import column_scales, penalties_for, terms_of
from bayestream._linear.equations import Equations, Noise, Reduction
from bayestream._linear.fit import Fit
from bayestream._linear.largest import Largest
from bayestream._linear.summary import Summary
from bayestream._linear.variances import Variances

# Sums of this many pairs of effects, or fewer, are quicker as a dense array.
_FEW_PAIRS = 2**15
# Added to each fixed column's squares, as a share of them. It is no more than their rounding, and
# keeps the equations solvable where rows fit exactly and the variances grow without end.
_ROUNDING = 1e-14


@dataclass(frozen=True, eq=False)
class Stated:
    """A prior that the user gave, for the plain columns.

    Attributes:
        rows: The pseudo-observations [X y] that would teach it, in the design's raw columns.
        is_absolute: Whether they have a noise of 1, rather than the rows' own.
        degrees: The degrees of freedom of an inverse gamma prior on the noise.
        squares: That prior's sum of squares.
    """

    rows: np.ndarray
    is_absolute: bool = True
    degrees: float = 0.0
    squares: float = 0.0


# "auto", "flat", or a stated prior under whichever design it is asked for.
Prior: TypeAlias = str | Callable[[Design], Stated]


class Problem:
    """A summary under a prior whose variances are yet to be chosen."""

    def __init__(
        self, summary: Summary, prior: Prior, variance: float | None, shape: Summary | None
    ) -> None:
        self.summary, self.prior = summary, prior
        self.basis = Basis(shape or summary, self.is_flat)
        self.stated = None if isinstance(prior, str) else prior(summary.design)
        self.noise = Noise(variance)
        if self.stated is not None:
            self.noise = Noise(variance, self.stated.degrees, self.stated.squares)
        elif variance is None and not self.is_flat:
            self.noise = Noise(squares=_least_squares(summary))

    @property
    def is_flat(self) -> bool:
        return self.prior == "flat"

    @cached_property
    def _terms(self) -> np.ndarray:
        return terms_of(self.basis.design)[self.basis.plain]

    @cached_property
    def _is_free(self) -> np.ndarray:
        """Whether each fixed column has no prior."""
        free = self.basis.owners < 0
        if not self.is_flat:
            free[: len(self.basis.plain)] = False if self.stated else self._terms < 0
        return free

    @cached_property
    def tunes_plain_columns(self) -> bool:
        return self.prior == "auto" and bool((self._terms >= 0).any())

    @cached_property
    def _shape_products(self) -> np.ndarray:
        return self.basis.dense(self.basis.dense(self.basis.shape.products).T)

    @cached_property
    def aliases(self) -> Aliases:
        return Aliases(self.basis, self._shape_products[1:, 1:], self._is_free)

    @cached_property
    def variances(self) -> Variances:
        basis, start = self.basis, None
        if self.stated and self.stated.is_absolute and self.noise.variance is None:
            squares, weight = self.summary.products[-2, -2], self.summary.weight
            start = math.log(squares / weight or 1.0) if weight > 0 else None
        return Variances(basis.owners, basis.priors, basis.covariances, self.is_flat, start)

    @cached_property
    def equations(self) -> Equations:
        return self.equations_of(self.summary)

    def equations_of(self, summary: Summary) -> Equations:
        """Those of any summary of the design, with no penalties yet on the plain columns."""
        basis, kept = self.basis, self.aliases.kept
        mask = np.append(True, kept)
        if summary is basis.shape:
            products = self._shape_products * np.outer(mask, mask)
        else:
            own = [factor.centres for factor in basis.shape.factors]
            summary = summary.recentred(basis.shape.centres, own)
            products = basis.dense(basis.dense(summary.products).T) * np.outer(mask, mask)
        products[np.diag_indices(len(products))] *= 1 + _ROUNDING
        stated = None
        if self.stated is not None:
            rows = self.stated.rows.copy()
            basis.centring.shift(rows.T, basis.shape.centres, filled=True)
            rows = basis.dense(rows)
            if self.variances.noise_start is not None:
                stated = rows.T @ rows
            else:
                products += (
                    ((self.stated.is_absolute and self.noise.variance) or 1.0) * rows.T @ rows
                )
        products, largest, others = _with_factors(summary, basis, mask, products)
        # A column that is left out is all zeros, and any prior keeps its coefficient at 0.
        penalties, flat = np.where(kept, 0.0, 1.0), int((self._is_free & kept).sum())
        variances, weight = self.variances, summary.weight
        return Equations(
            products, largest, others, penalties, stated, variances, self.noise, weight, flat
        )

    def penalties_at(self, parameters: np.ndarray) -> np.ndarray:
        """The fixed columns' penalties. The default prior sees the plain columns' cross-products
        with the smooths and the groups integrated out."""
        basis, penalties = self.basis, self.equations.penalties.copy()
        if not self.tunes_plain_columns:
            return penalties
        system, plain = Reduction(self.equations, parameters).with_priors(), len(basis.plain)
        products = system[: plain + 1, : plain + 1]
        if len(system) > plain + 1:
            lower = np.linalg.cholesky(system[plain + 1 :, plain + 1 :])
            taken = linalg.solve_triangular(lower, system[plain + 1 :, : plain + 1], lower=True)
            products = products - taken.T @ taken
        found = penalties_for(
            np.roll(products, -1, axis=(0, 1)),
            self._terms,
            self._scales,
            basis.shape.used[basis.plain],
            self.summary.weight,
            self.noise.variance,
            tolerance=0,
        )
        penalties[:plain] += found.penalties
        return penalties

    @cached_property
    def _scales(self) -> np.ndarray:
        shape = self.basis.shape
        squares = np.diagonal(shape.products) / (shape.weight or 1.0)
        spreads = np.sqrt(np.maximum(squares - shape.averages**2, 0))[:-2]
        means = (shape.centres + shape.averages)[:-2]
        return column_scales(shape.design, means, spreads)[self.basis.plain]


def _least_squares(summary: Summary) -> float:
    """Noise to believe in whatever the rows say: a few may fit exactly by chance, but many cannot.

    It is gone by a dozen rows.
    """
    weight = max(summary.weight, 1.0)
    spread = summary.products[-2, -2] / weight or summary.centres[-2] ** 2 or 1.0
    return float(0.1 * spread * math.exp(-(min(weight - 1, 100.0) ** 2) / 8))


def _with_factors(
    summary: Summary, basis: Basis, mask: np.ndarray, products: np.ndarray
) -> tuple[np.ndarray, Largest | None, tuple[tuple[int, slice], ...]]:
    """The dense cross-products with the smaller factors in them; the largest; and those others."""
    factors = summary.factors
    if not factors:
        return products, None, ()

    def pair(first: int, second: int) -> sparse.csr_array:
        return summary.pairs[first, second] if first < second else summary.pairs[second, first].T

    crosses = [np.array([basis.dense(term.T) * mask for term in own.cross]) for own in factors]
    place, fixed = int(np.argmax([factor.effects for factor in factors])), len(products)
    others, width = {}, fixed
    for other, factor in enumerate(factors):
        if other != place:
            others[other], width = slice(width, width + factor.effects), width + factor.effects
    products = np.pad(products, (0, width - fixed)) if others else products
    for other, columns in others.items():
        products[columns, :fixed] = crosses[other].swapaxes(0, 1).reshape(-1, fixed)
        products[:fixed, columns] = products[columns, :fixed].T
        effects = np.arange(columns.start, columns.stop).reshape(-1, factors[other].terms).T
        products[effects[:, None], effects] = factors[other].own
        for second in others.keys() - {other}:
            products[columns, others[second]] = pair(other, second).toarray()
    full, terms = crosses[place], factors[place].terms
    scattered: tuple[Any, ...] = ()
    if width > fixed:
        pairs = sparse.hstack([pair(place, other) for other in others], format="csr")
        scattered = tuple(sparse.csr_array(pairs[term::terms]) for term in range(terms))
        if factors[place].effects * (width - fixed) <= _FEW_PAIRS:
            full, scattered = np.dstack([full, [part.toarray() for part in scattered]]), ()
    largest = Largest(place, factors[place].own, full.swapaxes(1, 2).copy(), scattered)
    return products, largest, tuple(others.items())


@dataclass(frozen=True, eq=False)
class Tuning:
    """A prior with nothing left to choose. It serves any summary of its design.

    Attributes:
        parameters: Those of `problem.variances`. They keep their meaning under a wider design.
    """

    problem: Problem
    parameters: np.ndarray

    @cached_property
    def penalties(self) -> np.ndarray:
        return self.problem.penalties_at(self.parameters)

    def equations_of(self, summary: Summary) -> Equations:
        problem = self.problem
        own = problem.equations if summary is problem.summary else problem.equations_of(summary)
        return replace(own, penalties=self.penalties)

    def widened(self, design: Design) -> "Tuning":
        old = self.problem
        summary = old.summary.widened(design)
        shape = None if old.basis.shape is old.summary else old.basis.shape.widened(design)
        return held(summary, old.prior, old.noise.variance, self.parameters, shape)


def held(
    summary: Summary,
    prior: Prior,
    variance: float | None,
    parameters: np.ndarray,
    shape: Summary | None = None,
) -> Tuning:
    """The prior for a summary, with variances that were tuned earlier if they fit its design."""
    problem = Problem(summary, prior, variance, shape)
    if len(parameters) != len(problem.variances.start):
        return tune(summary, prior, variance, shape=shape)
    return Tuning(problem, parameters)


def tune(
    summary: Summary,
    prior: Prior,
    variance: float | None = None,
    *,
    start: Tuning | None = None,
    shape: Summary | None = None,
) -> Tuning:
    """The prior that the summary asks for.

    Args:
        summary: The rows.
        prior: That of the plain columns.
        variance: The noise's, if it is known.
        start: An earlier tuning to search from, which is quicker than the fixed start.
        shape: The summary that centres and scales the columns, if this one's weights should not.
    """
    problem = Problem(summary, prior, variance, shape)
    tuning = Tuning(problem, problem.variances.start)
    is_warm = start is not None and len(start.parameters) == len(tuning.parameters)
    if start is not None and is_warm:
        tuning = Tuning(problem, start.parameters)
    unknown_noise = variance is None and problem.equations.degrees <= 0
    if unknown_noise or summary.weight <= 0 or not len(tuning.parameters):
        return tuning
    # The plain columns' penalties and the variances each depend a little on the other.
    for _ in range(2 if problem.tunes_plain_columns and not is_warm else 1):
        try:
            evaluate = partial(Fit, tuning.equations_of(summary))
            tuning = Tuning(problem, newton.minimum(evaluate, evaluate(tuning.parameters)))
        except np.linalg.LinAlgError:
            raise DataError(
                "The smooths and groups cannot be solved, since their sums have lost too many "
                "digits. Look for a row whose weight or input is vastly larger than the rest."
            ) from None
    return tuning
