"""One regression, solved exactly: the source of its predictions, curves and posterior."""

import math
from functools import cached_property, partial
from typing import Any

import numpy as np

from bayestream._core.errors import DataError
from bayestream._distributions.student import StudentT, noise_draws
from bayestream._formula.design import Design
from bayestream._formula.rows import Rows
from bayestream._jit import threads
from bayestream._jit.vectors import aligned_zeros
from bayestream._linear.centring import centring_of
from bayestream._linear.columns import columns_of
from bayestream._linear.curve import Curve
from bayestream._models.regression.batch import Batch, with_offsets
from bayestream._models.regression.kernels import predict
from bayestream._models.regression.kernels.state import (
    AUTO,
    CENTRES,
    FADED,
    FIRST,
    FLAT,
    GROUP,
    MEANS,
    NORMAL,
    PENALTIES,
    PIVOTS,
    RIDGE,
    SCALES,
    SQUARES,
    TOTALS,
    UNFADED,
)


class Solution(Curve):
    """The only model of a batch, as it stands now. Later rows do not change it.

    Attributes:
        weight: The weight still in memory.
        variance: The noise's; infinite if too few rows are known.
        degrees: Its degrees of freedom.
        typical: Each raw column's root mean square.
        pivots: Of the posterior's precision, in units of the noise; 0 where nothing is known.
    """

    def __init__(self, batch: Batch) -> None:
        """Take a batch that is `summarised`, or a wider copy of one, for good."""
        self._batch, size = batch, batch.design.size
        self.design, self.parameters = batch.design, batch.parameters
        self.variance, self.degrees = batch.solve()
        self._columns, self._counters = columns_of(self.design), batch.counters
        self._factor, summary = batch.states.posterior[0], batch.states.summaries[0]
        self.weight = float(summary[TOTALS, FADED])
        spread = np.sqrt(summary[SQUARES, :size] / (summary[TOTALS, UNFADED] or 1))
        self.typical = np.hypot(summary[MEANS, :size], spread)
        self.averages = summary[FIRST if self._columns.intercept else MEANS, :size]
        self.pivots = self._factor[PIVOTS, :size]

    def widened(self, design: Design) -> "Solution":
        """With columns for levels that have no rows, which need no new tuning."""
        return Solution(self._batch.copy(design, slice(None), many=False))

    def without(self, columns: np.ndarray) -> "Solution":
        """The solution for the same rows with zeros in these columns."""
        reduced = self._batch.summarised()
        predict.leave_out(reduced.states.summaries[0], columns, reduced.new_scratch())
        return Solution(reduced)

    @property
    def curve_noise(self) -> tuple[float, float]:
        """The variance that scales the coefficients' uncertainty, and its degrees of freedom."""
        if self.parameters.prior == NORMAL and not self.weight:
            # With no rows the noise may be unknown, but the coefficients are just the prior's.
            return float(self._counters["penalty"][0]), math.inf
        return self.variance, self.degrees

    def predict(self, rows: Rows, noise: bool) -> np.ndarray:
        """The rows' means, scales and degrees of freedom."""
        results = np.empty((3, len(rows)))
        fixed = self._factor, self._counters, self._columns, self.parameters

        def work(span: range) -> None:
            spare = aligned_zeros(GROUP, self._factor.shape[1])
            for block in rows.blocks(span=span):
                parts = block.matrix, block.status, noise, results, block.rows.start, spare
                predict.predict_solved(*fixed, *parts)

        count = threads.thread_count(rows.numbers)
        spans = threads.spans(len(rows), count, shortest=4_096)
        threads.run_all([partial(work, span) for span in spans], count)
        return with_offsets(results, rows)

    def centred(self, matrix: np.ndarray) -> np.ndarray:
        rows = self._padded(matrix[:, : self.design.size])
        predict.centre_all(self._factor, self._columns, rows)
        return rows[:, : self.design.size]

    def linear(self, matrix: np.ndarray) -> StudentT:
        # With no centres and no products, the kernel takes the rows as they are.
        factor, width = aligned_zeros(*self._factor.shape), self._factor.shape[1]
        factor[:], factor[CENTRES] = self._factor, 0.0
        columns = self._columns._replace(products=self._columns.products[:0], has_gaps=False)
        results, status = np.empty((3, len(matrix))), np.zeros(len(matrix), dtype=np.int8)
        parts = self._padded(matrix), status, False, results, 0, aligned_zeros(GROUP, width)
        predict.predict_solved(factor, self._counters, columns, self.parameters, *parts)
        # A combination of nothing is zero, however little is known.
        scales = np.where(matrix.any(axis=1), results[1], 0.0)
        return StudentT(matrix @ self.centred_mean, scales, results[2])

    def _padded(self, matrix: np.ndarray) -> np.ndarray:
        rows = aligned_zeros(len(matrix), self._factor.shape[1])
        rows[:, : self.design.size] = matrix
        return rows

    def solve_factor(self, right: np.ndarray) -> np.ndarray:
        """U⁻¹ times a vector or a matrix."""
        from scipy.linalg import solve_triangular

        size = self.design.size
        upper = self._factor[FIRST : FIRST + size, :size]
        solved: np.ndarray = solve_triangular(upper, right, unit_diagonal=True) if size else right
        return solved

    @cached_property
    def centred_mean(self) -> np.ndarray:  # type: ignore[override]
        size = self.design.size
        mean = self.solve_factor(self._factor[FIRST : FIRST + size, size].copy())
        mean[:1] += self._factor[CENTRES, size]
        return mean

    def uncentred(self, coefficients: np.ndarray) -> np.ndarray:
        """Coefficients of the centred columns, along the first axis, as those of the raw ones.

        An indicator's is measured from the mean of its input, unless the user stated its prior.
        """
        is_filled = self.parameters.prior in (AUTO, RIDGE, FLAT)
        return centring_of(self.design).uncentred(coefficients, self._factor[CENTRES], is_filled)

    def deviations(self, n: int, generator: np.random.Generator) -> np.ndarray:
        """Draws of the known centred coefficients less their mean, one a column."""
        variance, degrees = self.curve_noise
        spread = np.sqrt(variance / np.where(self.pivots > 0, self.pivots, np.inf))
        draws = generator.standard_normal((n, len(spread))) * spread
        return self.solve_factor((draws * noise_draws(degrees, (n, 1), generator)).T)

    def curves(self, rows: Rows, n: int, seed: Any) -> np.ndarray:
        mean, scale, _ = self.predict(rows, noise=False)
        if np.isinf(scale).any():
            raise DataError(
                "The model has seen too few rows to draw curves from: its band is infinite. Only "
                "a NormalPrior or a NormalInverseGammaPrior has curves before any rows.",
                row=int(np.argmax(np.isinf(scale))),
            )
        deviations, curves = (
            self.deviations(n, np.random.default_rng(seed)),
            np.empty((n, len(rows))),
        )
        for block in rows.blocks():
            curves[:, block.rows] = (self.centred(block.matrix) @ deviations).T
        return np.add(curves, mean, out=curves)

    def log_evidence(self) -> float:
        """The log density of the targets. An improper prior counts as a density of 1."""
        parameters, size, known = self.parameters, self.design.size, self.pivots > 0
        penalty, squares = float(self._counters["penalty"][0]), self._factor[PIVOTS, size]
        if not self.weight:
            return 0.0
        if parameters.prior == FLAT:
            roots = np.empty(0)
        elif parameters.prior in (AUTO, RIDGE):
            scales, penalties = self._factor[
                [SCALES, PENALTIES], int(self._columns.intercept) : size
            ]
            roots = scales * np.sqrt(np.where(penalties > 0, penalties, 1.0))
        else:
            roots = np.diagonal(parameters.pseudo_observations)
        prior = 2 * np.log(roots).sum() + len(roots) * math.log(penalty)
        occam = (prior - np.log(self.pivots[known]).sum()) / 2
        half_rows = (self.weight - (known.sum() - len(roots))) / 2
        if parameters.variance or parameters.prior == NORMAL:
            variance = parameters.variance or penalty
            return float(occam - half_rows * math.log(math.tau * variance) - squares / variance / 2)
        shape, scale = parameters.prior_degrees / 2, parameters.prior_squares / 2
        if shape + half_rows <= 0:
            return math.nan
        with np.errstate(divide="ignore"):
            fit = math.lgamma(shape + half_rows) - (shape + half_rows) * np.log(scale + squares / 2)
        constant = shape * math.log(scale) - math.lgamma(shape) if shape else 0.0
        return float(occam - half_rows * math.log(math.tau) + fit + constant)
