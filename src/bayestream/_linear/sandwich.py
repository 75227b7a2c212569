"""The cluster-robust covariance CR2, with its degrees of freedom.

Take the coefficients of the design's columns in coordinates ξ where their posterior is σ²I, with
the groups' effects projected out. Let bucket b have the cross-products H_b and the score
s_b = X_bᵀW e_b there, and let Π = I − ΣH_b be the priors' share. Then

    Var ξ = Σ ŝ_b ŝ_bᵀ + σ²Π,        ŝ_b = (I − H_b)^(−½) s_b

is unbiased if the model's own noise is right, and consistent whatever it is within the clusters.
This and the degrees of freedom are from Bell and McCaffrey (2002), "Bias reduction in standard
errors for linear regression with multi-stage samples".

Where one bucket alone fixes a direction, as with a single treated cluster, its residuals say
nothing of it. The direction then gets the variance that it would have if all the bucket's rows
moved as one, by as much as the target varies, on one degree of freedom.
"""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayestream._jit import threads
from bayestream._linear.cluster_sums import ClusterSums, summed_by
from bayestream._linear.kernels.scales import EPSILON
from bayestream._linear.loadings import Loadings
from bayestream._linear.mixed import stacks
from bayestream._linear.sizes import threads_for_equations

if TYPE_CHECKING:
    from bayestream._linear.mixed.model import MixedFit

# A bucket alone fixes a direction if the others have less than this share of its precision.
_ALONE = 1e-3
# Below this leverage, its reciprocal serves for the degrees of freedom. It is a lower bound on
# them, and widens a 95% interval by under 1.3%.
_SLIGHT_LEVERAGE = 0.01
# A direction whose cross-products may be this far off is lost. A query with this share in one is
# too.
_MOST_ROUNDING, _LOST_SHARE = 1e-2, 1e-6
# The effects of several groups may each seem to take the same residuals. This share is left at
# least.
_LEAST_LEFT = 0.1
_NUMBERS_AT_ONCE = 2**21


class Sandwich:
    """Gives loadings the robust covariance.

    Args:
        sums: The rows, by bucket.
        loadings: Those of the coefficient of each of the design's centred columns. Their means
            leave out the target's centre.
        variance: σ².
        target_variance: That of the target about its mean.
        fit: The random effects, if there are any.
        are_rows: Whether the clusters are single rows.
    """

    def __init__(
        self,
        sums: ClusterSums,
        loadings: Loadings,
        variance: float,
        target_variance: float,
        fit: "MixedFit | None",
        are_rows: bool,
    ) -> None:
        self._places = np.arange(loadings.shared.shape[1]) if fit is None else fit.design_normals
        size = len(self._places)
        # Takes the summary's columns to those of ξ, and then the residual.
        mapping = np.zeros((len(loadings) + 2, size + 1))
        mapping[:-2, :size], mapping[:-2, size] = loadings.shared[:, self._places], -loadings.mean
        mapping[-2, size] = 1.0
        lengths = np.sqrt(np.abs(np.einsum("bii->i", sums.products)))
        self._is_lost = EPSILON * np.square(lengths @ np.abs(mapping[:, :size])) > _MOST_ROUNDING
        products, inflation = mapping.T @ sums.products @ mapping, np.ones(len(sums.keys))
        if fit is not None and len(sums.cells):
            inflation = _partial_out_groups(products, sums, mapping, fit)
        products[:, :size][:, self._is_lost] = products[..., :size][..., self._is_lost] = 0.0

        leverages, self._vectors = _eigh_of_each(products[:, :size, :size])
        leverages = np.clip(leverages, 0.0, 1.0)
        total_leverages = (
            products[:, :size, :size].sum(axis=0) @ self._vectors * self._vectors
        ).sum(axis=1)
        is_alone = (leverages > 0.5) & (total_leverages - leverages < _ALONE) | (
            leverages > 1 - _ALONE
        )
        self._leverages = np.where(is_alone, 0.0, leverages)
        self._adjustments = np.where(is_alone, 0.0, 1 / np.sqrt(1 - self._leverages))
        # Rows that are clusters of their own cannot move as one, so the model's variance stands.
        self._replaced = leverages * is_alone * (not are_rows)
        self._alone = self._replaced * sums.totals[:, :1] * max(target_variance / variance, 1.0)
        rotated = np.einsum("bij,bi->bj", self._vectors, products[:, :size, size])
        scores = np.einsum("bij,bj->bi", self._vectors, rotated * self._adjustments)
        scores *= np.sqrt(inflation / variance)[:, None]
        # What stands in the place of each H_b, less H_b itself.
        changes = self._alone - self._replaced - self._leverages
        rest = np.tensordot(self._vectors * changes[:, None], self._vectors, ([0, 2], [0, 2]))
        values, directions = np.linalg.eigh(scores.T @ scores + np.eye(size) + rest)
        self._root = directions * np.sqrt(np.maximum(values, 0.0)) @ directions.T

    def applied_to(self, loadings: Loadings, degrees: np.ndarray) -> Loadings:
        """`degrees` are those that the model itself gives each row."""
        rows, variances, shared = (
            loadings.shared[:, self._places],
            loadings.variances,
            loadings.shared.copy(),
        )
        shared[:, self._places] = rows @ self._root
        is_lost = np.square(rows[:, self._is_lost]).sum(axis=1) > _LOST_SHARE * variances
        # Only the directions of the rows matter from here on.
        rows = rows / np.sqrt(np.where(variances > 0, variances, 1.0))[:, None]
        step = max(_NUMBERS_AT_ONCE // max(self._leverages.size, 1), 1)
        parts = (slice(start, start + step) for start in range(0, len(rows), step))
        found = np.concatenate([[], *(self._degrees(rows[part], degrees[part]) for part in parts)])
        return replace(
            loadings, shared=shared, is_unknown=loadings.is_unknown | is_lost, degrees=found
        )

    def _degrees(self, rows: np.ndarray, of_model: np.ndarray) -> np.ndarray:
        """Satterthwaite's rule for the sum of what the buckets measure and what they do not."""
        largest = self._leverages.max(initial=0.0)
        if largest < _SLIGHT_LEVERAGE and not self._alone.any():
            return np.minimum(1 / max(largest, EPSILON), of_model)
        rotated = rows @ self._vectors
        squares = np.square(rotated)
        measured, alone, fixed = (
            (squares @ weights[..., None])[..., 0]
            for weights in (self._leverages, self._alone, self._replaced)
        )
        # Two buckets' adjusted scores are correlated by the product of their pulls.
        pulls = (
            rotated * (self._leverages * self._adjustments)[:, None] @ self._vectors.swapaxes(1, 2)
        )
        pulls = pulls.transpose(1, 0, 2) if len(pulls) < rows.shape[1] else pulls.transpose(1, 2, 0)
        overlaps = np.square(pulls @ pulls.swapaxes(1, 2)).sum(axis=(1, 2))
        diagonal = np.square(squares @ np.square(self._leverages * self._adjustments)[..., None])[
            ..., 0
        ]
        rest = np.maximum(1 - measured.sum(axis=0) - fixed.sum(axis=0), 0.0)
        spread = overlaps + (measured**2 + alone**2 - diagonal).sum(axis=0) + rest**2 / of_model
        total = measured.sum(axis=0) + alone.sum(axis=0) + rest
        with np.errstate(divide="ignore"):
            return np.asarray(np.maximum(total**2 / spread, 1.0))


def _eigh_of_each(stack: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """LAPACK takes small matrices one at a time, on one core."""
    count = min(threads.thread_count(stack.size * stack.shape[1]), len(stack))
    jobs = [partial(np.linalg.eigh, part) for part in np.array_split(stack, count)]
    with threads_for_equations(stack.shape[1]):
        values, vectors = zip(*threads.run_all(jobs, count), strict=True)
    return np.concatenate(values), np.concatenate(vectors)


def _partial_out_groups(
    products: np.ndarray, sums: ClusterSums, mapping: np.ndarray, fit: "MixedFit"
) -> np.ndarray:
    """Make each bucket's cross-products those of its rows less their levels' effects, in place.

    A level that lies within one bucket gives that bucket its prior's pseudo-observations too, so
    that its effect counts among the bucket's errors. One that spans several takes up a share of
    their residuals. Returns what each bucket's squared score must be multiplied by to make up for
    that.
    """
    terms, count = sums.cell_sums.shape[1], len(sums.keys)
    buckets = np.searchsorted(sums.keys, sums.cells[:, 0])
    by_level = [fit.level_mapping(place) for place in range(sums.cells.shape[1] - 1)]
    effects = np.hstack(
        [found[codes] for found, codes in zip(by_level, sums.cells.T[1:], strict=True)]
    )
    cross = sums.cell_sums[..., terms:] @ mapping
    left = cross + sums.cell_sums[..., :terms] @ effects
    _add_products(products, buckets, np.hstack([effects, cross]), np.hstack([left, effects]))
    taken, start = np.zeros(count), 0
    for place, found in enumerate(by_level):
        columns, start = slice(start, start + found.shape[1]), start + found.shape[1]
        pairs, places = np.unique(sums.cells[:, 1 + place] * count + buckets, return_inverse=True)
        levels, homes = np.divmod(pairs, count)
        is_nested, root = np.bincount(levels)[levels] == 1, fit.cholesky.roots[place]
        prior = np.linalg.pinv(root) @ found[levels[is_nested]]
        _add_products(products, homes[is_nested], prior, prior)
        roots = stacks.conditioned(root, fit.within(place))[0].transpose(2, 0, 1)
        shares = np.square(roots[levels] @ summed_by(places, len(pairs), left[:, columns, :-1]))
        taken += np.bincount(homes, shares.sum(axis=(1, 2)) * ~is_nested, count)
    traces = np.einsum("bii->b", products[:, :-1, :-1])
    return np.asarray(1 / np.maximum(1 - taken / np.where(traces > 0, traces, np.inf), _LEAST_LEFT))


def _add_products(
    totals: np.ndarray, buckets: np.ndarray, left: np.ndarray, right: np.ndarray
) -> None:
    """To each bucket's total, add leftᵀ right for each of the pairs of matrices that it has."""
    order, size = np.argsort(buckets, kind="stable"), totals.shape[1]
    ends = np.searchsorted(buckets[order], np.arange(1, len(totals)))
    for total, chosen in zip(totals, np.split(order, ends), strict=True):
        total += left[chosen].reshape(-1, size).T @ right[chosen].reshape(-1, size)
