"""The posterior of the fixed effects and the noise, from a factor and a prior.

With A = UᵀDU the posterior precision in units of the noise, and m the posterior mean:

    β       ~ Student-t(ν, m, s² A⁻¹)
    y at x  ~ Student-t(ν, xᵀm, s² (1 + xᵀA⁻¹x))        without the 1 for the curve itself

`kernels.solve` says what A, s² and ν are under each prior.
"""

import math
from functools import cached_property, partial

import numpy as np

from bayestream._formula.design import Design
from bayestream._formula.rows import Rows
from bayestream._jit import threads
from bayestream._jit.vectors import aligned_zeros, padded
from bayestream._linear.columns import fixed_columns_of
from bayestream._linear.factor import Factor
from bayestream._linear.kernels import predict
from bayestream._linear.kernels.layout import CENTRES, CHUNK, FIRST, PIVOTS, SCALES, THRESHOLDS
from bayestream._linear.loadings import Loadings
from bayestream._linear.prior import LinearPrior
from bayestream._linear.workspace import new_scratch

# How many times more of a row may be rounding, if the factor comes from cross-products.
_ROUNDING_OF_PRODUCTS = 1e5
_SHORTEST_SHARE = 4_096


class FixedEffects:
    """Everything is in the factor's centred columns.

    Attributes:
        variance: s², which is infinite if too few rows are known.
        degrees: ν.
        pivots: D, and last the penalised sum of squares. A pivot is 0 where nothing is known.
        upper: U, with the target's column last.
    """

    def __init__(self, factor: Factor, prior: LinearPrior) -> None:
        self.factor, self.prior, design = factor, prior, factor.design
        self._columns, self._parameters = fixed_columns_of(design), prior.parameters(design)
        self._posterior, scratch = aligned_zeros(*factor.array.shape), new_scratch(design)
        self._counters = scratch.counters
        given = factor.array, self._columns, self._parameters
        noise = predict.solve_factor(*given, self._posterior, self._counters, scratch)
        self.variance, self.degrees = map(float, noise)
        self.pivots = self._posterior[PIVOTS, : factor.size + 1]
        self.upper = self._posterior[FIRST:, : factor.size + 1]
        if not factor.is_exact:
            self._posterior[THRESHOLDS] *= _ROUNDING_OF_PRODUCTS

    @property
    def knows_only_the_curve(self) -> bool:
        """With no rows the noise may be unknown, while a NormalPrior still says what β is."""
        return self.prior.name == "normal" and not (self.prior.variance or self.factor.weight)

    @cached_property
    def mean(self) -> np.ndarray:
        """m, with the target still measured from its centre."""
        from scipy.linalg import blas

        upper = self.upper[:-1]
        if not len(upper):
            return np.empty(0)
        # `solve_triangular` would wake BLAS's threads, which then spin while the next rows come.
        return np.asarray(blas.dtrsv(upper[:, :-1], upper[:, -1], diag=1))

    def loadings(self, centred: np.ndarray, adjustments: np.ndarray | None = None) -> Loadings:
        """Those of rows x times β. With adjustments [a b] to each row, of (x + a)ᵀβ − b."""
        size, known = self.factor.size, np.flatnonzero(self.pivots[:-1])
        rows, raw = aligned_zeros(2, len(centred), self._posterior.shape[1])
        rows[:, :size], leverages = centred, np.empty(len(centred))
        np.add(rows, self._posterior[CENTRES], out=raw)
        target_centres = rows[:, 0] * self._posterior[CENTRES, size]
        if adjustments is not None:
            rows[:, : size + 1] += adjustments
        predict.whiten(self._posterior, rows, raw, leverages)
        mean, shared = target_centres - rows[:, size], rows[:, known] / np.sqrt(self.pivots[known])
        return Loadings(mean, shared, {}, np.isinf(leverages), np.zeros((len(rows), 0)))

    def predict(self, rows: Rows, noise: bool) -> np.ndarray:
        """The means, scales and degrees of freedom of rows that have no random effects."""
        results = np.empty((3, len(rows)))
        fixed = self._posterior, self._counters, self._columns, self._parameters

        def work(span: range) -> None:
            spare = aligned_zeros(CHUNK, self._posterior.shape[1])
            for block in rows.blocks(span=span):
                parts = block.matrix, block.status, noise, results, block.rows.start, spare
                predict.predict_solved(*fixed, *parts)

        count = threads.thread_count(rows.numbers)
        spans = threads.spans(len(rows), count, shortest=_SHORTEST_SHARE)
        threads.run_all([partial(work, span) for span in spans], count)
        return results

    def log_evidence(self) -> float:
        """The log density of the targets. What is flat counts as a density of 1."""
        prior, weight, squares = self.prior, self.factor.weight, float(self.pivots[-1])
        if not weight:
            return 0.0
        penalty = float(self._counters["penalty"][0])
        flat, occam = self._occam_factor(penalty)
        half_rows = (weight - flat) / 2
        if prior.variance or prior.name == "normal":
            variance = prior.variance or penalty
            return occam - half_rows * math.log(math.tau * variance) - squares / variance / 2
        shape, scale = prior.degrees / 2, prior.squares / 2
        if shape + half_rows <= 0:
            return math.nan
        if prior.name == "auto":
            squares = self.variance * self.degrees
        with np.errstate(divide="ignore"):
            fit = math.lgamma(shape + half_rows) - (shape + half_rows) * np.log(scale + squares / 2)
        constant = shape * math.log(scale) - math.lgamma(shape) if shape else 0.0
        return float(occam - half_rows * math.log(math.tau) + fit + constant)

    def _occam_factor(self, penalty: float) -> tuple[int, float]:
        """How many coefficients are flat, and ½ log(det P / det A) over those that are known."""
        first, pivots = int(self._columns.intercept), self.pivots[:-1][self.pivots[:-1] > 0]
        if self.prior.name == "auto":
            # A flat prior has no evidence, so Zellner's g-prior stands in for it, centred on the
            # estimate and as wide as the weak prior: g = n v / σ².
            effective = -float(self._counters["extra_degrees"][0]) - first
            g = max(self.factor.target_variance / self.variance, 1.0) * self.factor.weight
            return first, -float(np.log(pivots[:first]).sum() + effective * math.log1p(g)) / 2
        if self.prior.name == "ridge":
            roots = self._posterior[SCALES, first : self.factor.size]
        else:
            roots = np.diagonal(self._parameters.pseudo_observations)
        log_prior = 2 * np.log(roots).sum() + len(roots) * math.log(penalty)
        return len(pivots) - len(roots), float(log_prior - np.log(pivots).sum()) / 2


def solve_stack(
    design: Design, factors: np.ndarray, prior: LinearPrior
) -> tuple[np.ndarray, np.ndarray]:
    """For each narrow factor: m, and a root of A⁻¹ that is not finite if A is singular."""
    count, size = len(factors), design.size
    means, roots = np.empty((count, size)), np.zeros((count, size, padded(size)))
    given = fixed_columns_of(design), prior.parameters(design)
    predict.solve_each(factors, *given, means, roots, new_scratch(design))
    return means, roots
