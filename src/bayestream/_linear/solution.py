"""A summary solved under a tuned prior: the source of predictions, curves and the posterior."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from bayestream._core.errors import DataError
from bayestream._distributions.student import StudentT, noise_draws
from bayestream._formula.design import Design
from bayestream._formula.expansion import NO_INPUT
from bayestream._formula.rows import Block, Rows
from bayestream._linear.curve import Curve, group_term
from bayestream._linear.doubt import Doubt
from bayestream._linear.fit import Fit
from bayestream._linear.loadings import Loadings
from bayestream._linear.queries import Membership, Query, level_effects, loadings_of
from bayestream._linear.sizes import block_size
from bayestream._linear.summary import Summary
from bayestream._linear.tuning import Tuning


class Solution(Curve):
    """Everything is worked out when it is first asked for. Rows may have a wider design."""

    def __init__(self, summary: Summary, tuning: Tuning) -> None:
        self.summary, self.tuning, self.design = summary, tuning, summary.design
        self.basis, self._aliases = tuning.problem.basis, tuning.problem.aliases
        self._wider: Solution | None = None

    def under(self, design: Design) -> "Solution":
        """The same, with room for the design's unseen levels."""
        if design is self.design or design.state() == self.design.state():
            return self
        if self._wider is None or design.state() != self._wider.design.state():
            tuning = self.tuning.widened(design)
            is_own = self.summary is self.tuning.problem.summary
            summary = tuning.problem.summary if is_own else self.summary.widened(design)
            self._wider = Solution(summary, tuning)
        return self._wider

    @cached_property
    def fit(self) -> Fit:
        return Fit(self.tuning.equations_of(self.summary), self.tuning.parameters)

    @property
    def variance(self) -> float:
        """The noise's; infinite if too few rows are known."""
        return self.fit.variance

    @cached_property
    def degrees(self) -> float:
        """The degrees of freedom of the noise's variance."""
        fit, equations = self.fit, self.fit.equations
        if equations.noise.variance is not None:
            return math.inf
        if (stated := equations.stated) is None:
            return max(equations.degrees, 0.0)
        left = fit.variance * np.vdot(stated, fit.covariance[: len(stated), : len(stated)])
        return max(float(equations.degrees - len(self.basis.plain) + left), 1e-3)

    @cached_property
    def _doubt(self) -> Doubt:
        return Doubt(self.fit, widens=not self.tuning.problem.is_flat)

    @property
    def log_evidence(self) -> float:
        """The log density of the targets at the tuned variances. A flat prior counts as 1."""
        problem, noise = self.tuning.problem, self.tuning.problem.noise
        if not self.summary.weight:
            return 0.0
        if math.isinf(self.variance):
            return math.nan
        evidence = -self.fit.criterion / 2
        if problem.stated is not None:
            plain = self.basis.plain
            evidence += np.linalg.slogdet(problem.stated.rows[:, plain])[1]
            if problem.stated.is_absolute and noise.variance is not None:
                evidence += len(plain) * math.log(noise.variance) / 2
        if noise.variance is None and self.fit.equations.stated is None:
            # The criterion takes the noise at its best, and here it is integrated out.
            half = self.degrees / 2
            evidence += math.lgamma(half) + half - half * math.log(half)
            if shape := noise.degrees / 2:
                evidence += shape * math.log(math.pi * noise.squares) - math.lgamma(shape)
        return float(evidence)

    @cached_property
    def effects(self) -> dict[int, np.ndarray]:
        return level_effects(self.fit)

    @cached_property
    def averages(self) -> np.ndarray:  # type: ignore[override]
        return self.basis.shape.averages[:-2]

    @cached_property
    def centred_mean(self) -> np.ndarray:  # type: ignore[override]
        mean = self.basis.spread_out(-self.fit.residual[1 : 1 + self.basis.size])
        mean[:1] += self.basis.shape.centres[-2]
        return mean

    def centred(self, matrix: np.ndarray) -> np.ndarray:
        columns = matrix[:, : self.design.size]
        self.basis.centring.centre(columns, self.basis.shape.centres)
        return columns

    def _query(self, centred: np.ndarray, members: dict[int, Membership] | None = None) -> Query:
        known = centred[:, :1].sum(axis=1) * self.basis.shape.centres[-2]
        return Query(self.basis.fixed(centred), known, members or {})

    def _hinges(self, matrix: np.ndarray, terms: Collection[str] | None = None) -> dict[int, Any]:
        found = (
            (place, piece.bends, piece.hinges(matrix))
            for place, piece in enumerate(self.basis.pieces)
            if terms is None or piece.term in terms
        )
        return {place: (own, columns) for place, own, columns in found if columns is not None}

    def memberships(
        self, rows: Rows, terms: Collection[str] | None = None
    ) -> dict[int, Membership]:
        members = {}
        for place, group in enumerate(self.design.groups):
            if terms is None or group_term(group) in terms:
                labels, values = rows.group_labels(place), rows.group_values(place)
                keys = np.empty(len(labels.labels) + 1, dtype=object)
                keys[:-1] = labels.labels
                values = values - values[:, :1] * self.basis.shape.factors[place].centres
                codes = self.summary.factors[place].index.find(labels)
                members[place] = Membership(codes, keys[labels.codes], values)
        return members

    def queries(self, rows: Rows) -> Iterator[tuple[Block, Query]]:
        members = self.memberships(rows)
        for block in rows.blocks(block_size(len(self.fit.reduced))):
            own = {at: Membership(*(a[block.rows] for a in whole)) for at, whole in members.items()}
            query = self._query(self.centred(block.matrix), own)
            yield block, replace(query, hinges=self._hinges(block.matrix))

    def loadings_for(self, query: Query, *, as_named: bool = False, pair: bool = False) -> Loadings:
        """Those of each row of a query; or for a `pair`, of its first less its second."""

        def under(fit: Fit) -> Loadings:
            loadings = loadings_of(fit, query, self._aliases.kept)
            return loadings.difference() if pair else loadings

        fixed = query.fixed[:1] - query.fixed[1:] if pair else query.fixed
        is_open = self._aliases.are_open(fixed, as_named)
        return replace(self._doubt.loadings(under), is_open=is_open)

    def loadings(self, rows: Rows) -> Loadings:
        """Those of the curve at some rows, offsets aside. A row with a missing input has any."""
        own = self.under(rows.design)
        return Loadings.joined([own.loadings_for(query) for _, query in own.queries(rows)])

    def distribution(
        self, loadings: Loadings, noise: bool = False, squares: Any = 0.0, weight: Any = 0.0
    ) -> StudentT:
        """`squares` and `weight` are what rows outside the summary say of the noise."""
        variances, variance, degrees = loadings.variances + noise, self.variance, self.degrees
        if math.isinf(variance):
            return StudentT(loadings.mean, *np.full((2, len(loadings)), [[math.inf], [0.0]]))
        if math.isfinite(degrees):
            variance, degrees = (
                (variance * degrees + squares) / (degrees + weight),
                degrees + weight,
            )
        scale = np.where(loadings.is_open, math.inf, np.sqrt(variance * variances))
        return StudentT(loadings.mean, scale, self._doubt.degrees(loadings, noise, degrees))

    def curve(self, rows: Rows) -> np.ndarray:
        """The rows' means alone, offsets included."""
        own = self.under(rows.design)
        means = rows.offsets + sum(own.group_parts(rows).values())
        for block in rows.blocks():
            means[block.rows] += own.centred(block.matrix) @ own.centred_mean
        return np.where(rows.status == NO_INPUT, np.nan, means)

    def predict(self, rows: Rows, noise: bool) -> StudentT:
        own, results = self.under(rows.design), np.empty((3, len(rows)))
        for block, query in own.queries(rows):
            part = own.distribution(own.loadings_for(query), noise)
            results[:, block.rows] = part.mean, part.scale, part.degrees_of_freedom
        return finished(results, rows)

    def curves(self, rows: Rows, n: int, seed: Any) -> np.ndarray:
        """Whole functions, of shape (n, rows)."""
        if not len(rows):
            return np.empty((n, 0))
        loadings, generator = self.loadings(rows), np.random.default_rng(seed)
        band, given = self.distribution(loadings), rows.status != NO_INPUT
        if (unknown := np.isinf(band.scale) & given).any():
            raise DataError(
                "The model has seen too few rows to draw curves from: its band is infinite.",
                row=int(np.argmax(unknown)),
            )
        # One spread serves a whole curve, so that it keeps its shape.
        spreads = noise_draws(np.median(band.degrees_of_freedom), (n, 1), generator)
        draws = math.sqrt(self.variance) * spreads * loadings.draws(n, generator)
        return np.where(given, draws + band.mean + rows.offsets, np.nan)

    def linear(self, matrix: np.ndarray) -> StudentT:
        return self.distribution(self.loadings_for(self._query(matrix)))

    def named(self, matrix: np.ndarray) -> Loadings:
        """For combinations of centred columns that are the coefficients of a posterior."""
        return self.loadings_for(self._query(matrix), as_named=True)

    def _of_terms(self, matrix: np.ndarray, rows: Rows, terms: Collection[str]) -> Query:
        deviations = (self.centred(matrix) - self.averages) * self._columns_of(terms)
        query = self._query(deviations, self.memberships(rows, terms))
        return replace(query, hinges=self._hinges(matrix, terms))

    def contrast(self, matrix: np.ndarray, rows: Rows, terms: Collection[str]) -> StudentT:
        return self.distribution(self.loadings_for(self._of_terms(matrix, rows, terms), pair=True))

    def band(self, matrix: np.ndarray, rows: Rows, terms: Collection[str]) -> StudentT:
        return self.distribution(self.loadings_for(self._of_terms(matrix, rows, terms)))

    def group_parts(self, rows: Rows) -> dict[str, np.ndarray]:
        return {
            group_term(self.design.groups[at]): np.einsum("rt,rt->r", self.effects[at][codes], own)
            for at, (codes, _, own) in self.memberships(rows).items()
        }

    def parts(self, rows: Rows) -> dict[str, np.ndarray]:
        return super().parts(rows) | self.group_parts(rows)


def finished(results: np.ndarray, rows: Rows) -> StudentT:
    """Means, scales and degrees of freedom as the rows' predictive, with their offsets."""
    results[0] += rows.offsets
    results[:2, rows.status == NO_INPUT] = np.nan
    return StudentT(*results)
