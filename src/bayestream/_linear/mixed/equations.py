"""Henderson's mixed-model equations, and their blocked Cholesky factor at given θ.

    ⎡ ΛᵀZᵀWZΛ + I   ΛᵀZᵀWX   ΛᵀZᵀWy ⎤
    ⎢               XᵀWX     XᵀWy   ⎥ = RᵀR
    ⎣                        yᵀWy   ⎦

This is the factor of Bates, Mächler, Bolker and Walker (2015), "Fitting linear mixed-effects models
using lme4". The largest group's block is diagonal by level, so it is eliminated first. The *dense*
columns that are left come in this order: the other groups' effects, the smooths, X, and y.

X is orthonormalised by its own triangular factor, and y is its residual from X. So forming these
cross-products loses none of a plain fit's digits. Every variance is in units of the noise's.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack

from bayestream._linear.fixed_effects import FixedEffects
from bayestream._linear.kernels.scales import EPSILON
from bayestream._linear.mixed import stacks
from bayestream._linear.mixed.basis import Basis
from bayestream._linear.mixed.eliminated import EliminatedGroup
from bayestream._linear.mixed.variance_components import VarianceComponents
from bayestream._linear.summary import Summary

# Sums of this many pairs of effects, or fewer, are quicker as a dense array.
_FEW_PAIRS = 2**15
# Added to each dense column's squares, as a share of them. It is no more than their rounding, and
# keeps the equations solvable where rows fit exactly and the variances grow without end.
_ROUNDING = 1e-14


@dataclass(frozen=True, eq=False)
class Equations:
    """What every trial of θ starts from.

    Attributes:
        products: The dense columns' cross-products.
        eliminated: The largest group's sums, if there is a group.
        others: For each other group, its place among the groups and its dense columns.
        smooth: The dense columns of the basis.
        known: The columns of [X y] that have an orthonormal one.
        unwhitening: Takes the orthonormal columns back to [X y].
    """

    products: np.ndarray
    eliminated: EliminatedGroup | None
    others: dict[int, slice]
    smooth: slice
    known: np.ndarray
    unwhitening: np.ndarray
    components: VarianceComponents

    @property
    def fixed(self) -> slice:
        """The dense columns of X."""
        return slice(self.smooth.stop, len(self.products) - 1)


def equations_of(
    summary: Summary, basis: Basis, components: VarianceComponents, plain: FixedEffects
) -> Equations:
    """`plain` is the fit of X alone. Its factor stands for [X y], with any prior that is in it."""
    size = plain.factor.size
    known, places = np.append(np.flatnonzero(plain.pivots[:-1]), size), np.arange(size + 1)
    roots, places[-1] = np.append(np.sqrt(plain.pivots[known[:-1]]), 1.0), summary.design.size
    upper = plain.upper.copy()
    np.fill_diagonal(upper, 1.0)

    def dense(sums: np.ndarray) -> np.ndarray:
        """Rows of sums with the summary's columns, as those with the basis and [X y]."""
        whitened = linalg.solve_triangular(upper, sums[:, places].T, "T", check_finite=False)
        return np.hstack([basis.transformed(sums), whitened[known].T / roots])

    transformed = dense(basis.transformed(summary.products).T)
    corner = np.diag(np.append(np.ones(len(known) - 1), plain.pivots[-1]))
    products = np.vstack([transformed, np.hstack([transformed[:, len(transformed) :].T, corner])])
    products[np.diag_indices(len(products) - 1)] *= 1 + _ROUNDING
    crosses = [np.array([dense(term.T) for term in sums.cross]) for sums in summary.groups]
    products, eliminated, others = _with_groups(summary, products, crosses)
    stop = len(products) - len(known)
    smooth, unwhitening = slice(stop - len(transformed), stop), roots[:, None] * upper[known]
    return Equations(products, eliminated, others, smooth, known, unwhitening, components)


def _with_groups(
    summary: Summary, products: np.ndarray, crosses: list[np.ndarray]
) -> tuple[np.ndarray, EliminatedGroup | None, dict[int, slice]]:
    """The dense cross-products with the smaller groups in them; the largest; and those others."""
    groups = summary.groups
    if not groups:
        return products, None, {}

    def pair(first: int, second: int) -> sparse.csr_array:
        return summary.pairs[first, second] if first < second else summary.pairs[second, first].T

    largest, others, width = int(np.argmax([sums.effects for sums in groups])), {}, 0
    for place, sums in enumerate(groups):
        if place != largest:
            others[place], width = slice(width, width + sums.effects), width + sums.effects
    products = np.pad(products, (width, 0)) if width else products
    for place, columns in others.items():
        products[columns, width:] = crosses[place].swapaxes(0, 1).reshape(-1, len(products) - width)
        products[width:, columns] = products[columns, width:].T
        effects = np.arange(columns.start, columns.stop).reshape(-1, groups[place].terms).T
        products[effects[:, None], effects] = groups[place].within
        for second in others.keys() - {place}:
            products[columns, others[second]] = pair(place, second).toarray()
    full, terms = crosses[largest], groups[largest].terms
    scattered: tuple[Any, ...] = ()
    if width:
        pairs = sparse.hstack([pair(largest, place) for place in others], format="csr")
        scattered = tuple(sparse.csr_array(pairs[term::terms]) for term in range(terms))
        if groups[largest].effects * width <= _FEW_PAIRS:
            full, scattered = np.dstack([[part.toarray() for part in scattered], full]), ()
    full = full.swapaxes(1, 2).copy()
    return products, EliminatedGroup(largest, groups[largest].within, full, scattered), others


class Cholesky:
    """Raises `LinAlgError` if the variances are too extreme to compute with.

    Attributes:
        roots: For each group, its block of Λ.
        level_roots: For each level of the largest group, L such that LᵀL is the covariance of its
            effects, given the dense ones.
        reduced: The Schur complement: what that group leaves of the dense cross-products.
        precisions: The prior precision of each column of the basis.
        upper: R over the dense columns, with that of the identity in the place of y's.
        projection: y's column of R, above the diagonal.
        squares: The penalised sum of squares, which is the square of R's last entry.
    """

    def __init__(self, equations: Equations, parameters: np.ndarray) -> None:
        self.equations, self.parameters = equations, parameters
        components, eliminated = equations.components, equations.eliminated
        self.roots, self.precisions = (
            components.roots(parameters),
            components.precisions(parameters),
        )
        self.reduced, self._log_determinant = equations.products, 0.0
        if eliminated is not None:
            found = stacks.conditioned(self.roots[eliminated.place], eliminated.within)
            self.level_roots, self._log_determinant = found
            self.reduced = self.reduced - eliminated.products(self.level_covariances)
        system = self.times_roots(self.times_roots(self.reduced).T)
        prior = np.append(np.ones(equations.smooth.start), self.precisions)
        system[np.diag_indices(len(prior))] += prior
        target, system[-1], system[:, -1] = system[-1].copy(), 0.0, 0.0
        system[-1, -1] = 1.0
        self.upper = checked(lapack.dpotrf(system, clean=True, overwrite_a=True))
        self.projection = checked(lapack.dtrtrs(self.upper, target, trans=1))[:-1]
        # Less than this is left only by rounding, and the criterion needs its logarithm.
        self.squares_floor = 16 * EPSILON * equations.products[-1, -1] + 1e-280
        left = target[-1] - self.projection @ self.projection
        self.squares = float(max(left, 0.0) + self.squares_floor)

    @cached_property
    def level_covariances(self) -> np.ndarray:
        return stacks.product(stacks.transposed(self.level_roots), self.level_roots)

    def log_determinant(self, columns: int) -> float:
        """That of the equations as far as this many dense columns, less that of the prior."""
        proper = self.precisions[self.equations.components.owners >= 0]
        dense = 2 * np.log(np.diagonal(self.upper)[:columns]).sum()
        return float(self._log_determinant + dense - np.log(proper).sum())

    def times_roots(self, matrix: np.ndarray, transpose: bool = False) -> np.ndarray:
        """A copy with the columns of each level of the other groups multiplied by Λ, or by Λᵀ."""
        scales, wider = np.ones(matrix.shape[1]), []
        for place, columns in self.equations.others.items():
            root = self.roots[place]
            if len(root) == 1:
                scales[columns] = root[0, 0]
            else:
                wider.append((columns, root.T if transpose else root))
        scaled: np.ndarray = matrix * scales
        for columns, root in wider:
            part = matrix[:, columns]
            scaled[:, columns] = (part.reshape(-1, len(root)) @ root).reshape(part.shape)
        return scaled


def checked(result: tuple[np.ndarray, int]) -> np.ndarray:
    """What a routine of LAPACK's gives, unless it failed."""
    if result[1]:
        raise np.linalg.LinAlgError("The equations are not positive definite.")
    return result[0]
