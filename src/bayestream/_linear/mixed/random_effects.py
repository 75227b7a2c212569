"""The random effects given the fixed ones, and what is left of the rows without them.

The last block of R is the factor of [X y] with the random effects integrated out, so the fixed
effects are solved from it as a plain model's are. Given β the random effects are Normal, with a
mean that is linear in β. So a query of them is an adjustment to its row of X, plus Normals of its
own.
"""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from bayestream._linear.factor import Factor
from bayestream._linear.fixed_effects import FixedEffects
from bayestream._linear.group_sums import effects_matrix
from bayestream._linear.loadings import Loadings, Local
from bayestream._linear.mixed import stacks
from bayestream._linear.mixed.basis import Basis
from bayestream._linear.mixed.equations import Cholesky, checked
from bayestream._linear.queries import Membership, Query

# A query is not estimable if the stand-in for a flat prior gives it this share of its variance.
_FLAT_SHARE = 1e-3


def marginal_factor(cholesky: Cholesky, plain: Factor, squares: float, weight: float) -> Factor:
    """The factor of [X y] with the random effects integrated out, and `squares` added to S."""
    equations, random = cholesky.equations, cholesky.equations.smooth.stop
    block = cholesky.upper[random:, random:].copy()
    block[:, -1] = np.append(cholesky.projection[random:], np.sqrt(cholesky.squares + squares))
    return plain.with_rows(equations.known, block @ equations.unwhitening, weight)


class ConditionalPosterior:
    """The posterior of all effects at given θ."""

    def __init__(self, cholesky: Cholesky, basis: Basis, fixed: FixedEffects) -> None:
        self.cholesky, self.fixed, self.parameters = cholesky, fixed, cholesky.parameters
        self._equations, self._basis = cholesky.equations, basis
        self._random = cholesky.equations.smooth.stop

    @cached_property
    def _elimination(self) -> np.ndarray:
        """Takes a row of the dense columns to its own loadings, then its adjustment to [X y]."""
        cholesky, random = self.cholesky, self._random
        upper = cholesky.upper.copy()
        upper[:-1, -1] = cholesky.projection
        upper[random:, random:] = np.eye(len(upper) - random)
        inverse = checked(lapack.dtrtri(upper))
        whole = np.hstack([inverse[:, :random], inverse[:, random:] @ self._equations.unwhitening])
        return np.ascontiguousarray(cholesky.times_roots(whole.T, transpose=True).T)

    @cached_property
    def _residual(self) -> np.ndarray:
        """y less its fit, as a combination of the dense columns."""
        return np.asarray(self._elimination[:, self._random :] @ np.append(-self.fixed.mean, 1.0))

    def coefficients(self) -> np.ndarray:
        """The means of those of the design's centred columns."""
        mean = self._basis.untransformed(-self._residual[self._equations.smooth])
        mean[: self.fixed.factor.size] += self.fixed.mean
        return mean

    @cached_property
    def level_effects(self) -> dict[int, np.ndarray]:
        """By each group's place, its mean effects as (levels, terms), and last 0 for the unseen."""
        cholesky, equations = self.cholesky, self._equations
        effects = {
            place: -self._residual[columns].reshape(-1, len(cholesky.roots[place]))
            for place, columns in equations.others.items()
        }
        if (group := equations.eliminated) is not None:
            left = group.times(self._residual)[:, None]
            effects[group.place] = stacks.product(cholesky.level_covariances, left)[:, 0].T
        return {at: np.vstack([found, np.zeros(found.shape[1])]) for at, found in effects.items()}

    @cached_property
    def basis_loadings(self) -> np.ndarray:
        """Those of the coefficient of each column of the basis."""
        rows = self._elimination[self._equations.smooth]
        return self._joined(np.zeros((len(rows), self.fixed.factor.size)), rows).shared

    def loadings(self, query: Query) -> Loadings:
        eliminated, local = self._eliminated(self._basis.transformed(query.centred), query.members)
        for place, hinges in query.hinges.items():
            spread = self._basis.pieces[place].hinge_spreads(self.parameters)
            local["bends", place] = Local(np.zeros(len(hinges), dtype=np.int8), spread * hinges)
        fixed = query.centred[:, : self.fixed.factor.size].copy()
        fixed[:, self._basis.pooled] = 0.0
        found = self._joined(fixed, eliminated)
        is_unknown = found.is_unknown
        if (flat := self._basis.owners < 0).any():
            covariances = found.shared @ self.basis_loadings[flat].T
            from_flat_prior = np.square(covariances) @ self.cholesky.precisions[flat]
            is_unknown = is_unknown | (from_flat_prior > _FLAT_SHARE * found.variances)
        return Loadings(found.mean, found.shared, local, is_unknown, found.variance_slopes)

    def _joined(self, fixed: np.ndarray, eliminated: np.ndarray) -> Loadings:
        found = self.fixed.loadings(fixed, eliminated[:, self._random :])
        shared = np.hstack([found.shared, eliminated[:, : self._random]])
        return Loadings(found.mean, shared, {}, found.is_unknown, found.variance_slopes)

    def _eliminated(
        self, transformed: np.ndarray, members: Mapping[int, Membership]
    ) -> tuple[np.ndarray, dict[object, Local]]:
        """The rows' random effects times `_elimination`, and the loadings local to their levels.

        Given the dense coefficients, a level of the largest group is independent of the rest. So
        its effects are a combination of those, and a local remainder.
        """
        cholesky, equations, group = self.cholesky, self._equations, self._equations.eliminated
        first = equations.smooth.start if group is not None and group.scattered else 0
        full, scattered = np.zeros((len(transformed), len(equations.products) - first)), []
        full[:, equations.smooth.start - first : self._random - first] = transformed
        local: dict[object, Local] = {}
        for place, (codes, keys, values) in members.items():
            seen, remainder = np.flatnonzero(codes >= 0), values @ cholesky.roots[place]
            local[place] = Local(keys, remainder)
            if not len(seen):
                continue
            levels, values = codes[seen], values[seen]
            if group is not None and place == group.place:
                roots = cholesky.level_roots[:, :, levels]
                turned = np.einsum("abr,rb->ar", roots, values)
                remainder[seen] = turned.T
                sparse_part, full_part = group.rows(levels, np.einsum("abr,ar->br", roots, turned))
                full[seen] -= full_part
                scattered += [] if sparse_part is None else [(seen, 0, -sparse_part)]
                continue
            remainder[seen], columns, terms = 0.0, equations.others[place], values.shape[1]
            if first:
                matrix = effects_matrix(levels, values, (columns.stop - columns.start) // terms)
                scattered.append((seen, columns.start, sparse.csr_array(matrix)))
            else:
                effects = columns.start + levels[:, None] * terms + np.arange(terms)
                full[seen[:, None], effects] += values
        eliminated = full @ self._elimination[first:]
        for seen, start, part in scattered:
            eliminated[seen] += part @ self._elimination[start : start + part.shape[1]]
        return eliminated, local
