"""Sufficient statistics solved under a prior: the source of every exact answer."""

import copy
import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from bayestream._core.errors import DataError
from bayestream._distributions.predictive import checked_draws
from bayestream._distributions.student import StudentT, noise_draws
from bayestream._formula.design import Design
from bayestream._formula.expansion import NO_INPUT
from bayestream._formula.rows import RowBlock, Rows
from bayestream._linear.centring import centring_of
from bayestream._linear.factor import Factor
from bayestream._linear.fixed_effects import FixedEffects
from bayestream._linear.loadings import Loadings
from bayestream._linear.prior import LinearPrior
from bayestream._linear.queries import Membership, Query
from bayestream._linear.sizes import block_size, threads_for_equations

if TYPE_CHECKING:
    from bayestream._linear.cluster_sums import ClusterSums
    from bayestream._linear.mixed.model import MixedFit, MixedModel
    from bayestream._linear.mixed.selection import Estimate
    from bayestream._linear.sandwich import Sandwich
    from bayestream._linear.summary import Summary


class Solution:
    """Everything is worked out when it is first asked for. Rows may have a wider design.

    Args:
        statistics: The rows. A design with no random effects needs only their factor.
        prior: That of the fixed effects and the noise.
        components: The parameters θ of the variance components, if they are not to be estimated.
        start: The `estimate` for the same rows under other weights, to search on from.
        unweighted: The same rows under their own weights, if the statistics have a GLM's
            curvatures for theirs. They centre and scale the columns.
        left_out: Columns of X to take as zeros.

    Attributes:
        correct: If it is set, it is given the loadings of each query, and returns truer ones.
        given_degrees: The noise's degrees of freedom, if `with_degrees` has set them.
        is_robust: Whether the loadings allow for the clusters.
    """

    def __init__(
        self,
        statistics: "Summary | Factor",
        prior: LinearPrior,
        *,
        components: np.ndarray | None = None,
        start: "Estimate | None" = None,
        unweighted: "Summary | None" = None,
        left_out: np.ndarray | None = None,
    ) -> None:
        self.statistics, self.prior, self.design = statistics, prior, statistics.design
        self._given, self._start, self._unweighted = components, start, unweighted
        self._left_out = np.empty(0, dtype=np.intp) if left_out is None else left_out
        self._wider: Self | None = None
        self.given_degrees: float | None = None
        self.correct: Callable[[Loadings], Loadings] | None = None
        self.is_robust = False

    def _arguments(self) -> dict[str, Any]:
        """Those that would make this solution again, with no search for θ."""
        given = {"statistics": self.statistics, "prior": self.prior, "components": self.components}
        return given | {"unweighted": self._unweighted, "left_out": self._left_out}

    def but(self, **changes: Any) -> Self:
        """Another, with these arguments changed and the same variance components."""
        return self._reported_alike(type(self)(**self._arguments() | changes))

    def _reported_alike(self, other: Self) -> Self:
        """The other, with whatever `robust` and `with_degrees` have done to this one."""
        other = other.robust if self.is_robust else other
        return other if self.given_degrees is None else other.with_degrees(self.given_degrees)

    def under(self, design: Design) -> Self:
        """The same, with room for the design's unseen levels."""
        if design is self.design or design.state() == self.design.state():
            return self
        if self._wider is None or design.state() != self._wider.design.state():
            unweighted = self._unweighted and self._unweighted.widened(design)
            arguments, statistics = self._arguments(), self.statistics.widened(design)
            arguments.update(statistics=statistics, unweighted=unweighted, left_out=None)
            self._wider = type(self)(**arguments)
        return self._reported_alike(self._wider)

    @cached_property
    def robust(self) -> Self:
        """The same for reporting effects and curves: allowing for the clusters, if it has any."""
        if (
            isinstance(self.statistics, Factor)
            or not self.statistics.clusters
            or math.isinf(self.variance)
        ):
            return self
        other = copy.copy(self)
        other.is_robust = True
        return other

    @cached_property
    def _sandwich(self) -> "Sandwich":
        from bayestream._linear.sandwich import Sandwich

        summary = self.mixed.summary if self.mixed else cast("Summary", self.statistics)
        columns, fit = np.eye(self.design.size), self.fit
        loadings = self.fixed.loadings(columns) if fit is None else fit.loadings(Query(columns))
        means = self.fixed.mean if fit is None else fit.coefficients()
        sums = cast("ClusterSums", summary.clusters)
        variances = self.variance, self.prior.effect_variance or self.factor.target_variance
        return Sandwich(sums, replace(loadings, mean=means), *variances, fit, self.design.robust)

    def with_degrees(self, degrees: float) -> Self:
        """The same, but with a noise that was given as known measured on these degrees."""
        other = copy.copy(self)
        other.degrees = other.given_degrees = degrees
        return other

    @cached_property
    def fit(self) -> "MixedFit | None":
        """The random effects at the variance components, if there are any."""
        design, statistics = self.design, self.statistics
        has_smooths = design.smooths or (design.formula.has_smooths and design.dot)
        if isinstance(statistics, Factor) or not (has_smooths or design.groups):
            return None
        from bayestream._linear.mixed.selection import fitted

        given = statistics, self.prior, self._unweighted, self._left_out
        # The largest group is eliminated level by level.
        dense = design.size + sum(sorted(sums.effects for sums in statistics.groups)[:-1])
        with threads_for_equations(dense):
            return fitted(*given, self._given, self._start)

    @property
    def mixed(self) -> "MixedModel | None":
        return None if self.fit is None else self.fit.model

    @cached_property
    def components(self) -> np.ndarray:
        """θ, with the `selection` that it is of. It keeps its meaning under a wider design."""
        if self.fit is None:
            return np.empty(0)
        from bayestream._linear.mixed.selection import packed

        return packed(self.fit)

    @property
    def estimate(self) -> "Estimate | None":
        if (fit := self.fit) is None:
            return None
        from bayestream._linear.mixed.selection import Estimate

        return Estimate(fit.model.basis, fit.model.noise_ratio, fit.parameters)

    @cached_property
    def factor(self) -> Factor:
        """That of [X y], before any random effect is integrated out."""
        if isinstance(self.statistics, Factor):
            return self.statistics
        return self.mixed.factor if self.mixed else self.statistics.fixed_block(self._unweighted)

    @cached_property
    def fixed(self) -> FixedEffects:
        if self.fit is not None:
            return self.fit.fixed
        return FixedEffects(self.factor.without(self._left_out), self.prior)

    @property
    def variance(self) -> float:
        """The noise's; infinite if too few rows are known."""
        return self.fixed.variance

    @cached_property
    def degrees(self) -> float:
        """The degrees of freedom of the noise's variance."""
        return self.fixed.degrees

    @property
    def curve_noise(self) -> tuple[float, float]:
        """The variance in units of which the loadings are given, and its degrees of freedom."""
        return (1.0, math.inf) if self.fixed.knows_only_the_curve else (self.variance, self.degrees)

    @property
    def log_evidence(self) -> float:
        """The log density of the targets, at the variance components."""
        evidence = self.fixed.log_evidence()
        return evidence if self.fit is None else evidence - self.fit.log_determinant / 2

    @cached_property
    def centres(self) -> np.ndarray:
        """What each of the design's columns, and then the target, is measured from."""
        return np.insert(self.factor.centres, -1, np.zeros(self.design.size - self.factor.size))

    @cached_property
    def averages(self) -> np.ndarray:
        """The weighted mean of each centred column over the rows learned."""
        if isinstance(self.statistics, Factor):
            return self.statistics.averages
        rows = self._unweighted or self.statistics
        centres = np.append(self.centres, 0.0), [sums.centres for sums in rows.groups]
        return rows.recentred(*centres).averages[:-2]

    @cached_property
    def coefficients(self) -> np.ndarray:
        """The means of those of the centred columns, with the target's centre in the intercept."""
        mean = self.fixed.mean.copy() if self.fit is None else self.fit.coefficients()
        mean[:1] += self.centres[-1]
        return mean

    def centred(self, matrix: np.ndarray) -> np.ndarray:
        """The design's columns of a block's matrix, centred in place."""
        columns = matrix[:, : self.design.size]
        centring_of(self.design).centre(columns, self.centres)
        return columns

    def memberships(
        self, rows: Rows, places: Collection[int] | None = None
    ) -> dict[int, Membership]:
        """The rows' levels in these groups, or in all."""
        places = range(len(self.design.groups)) if places is None else places
        return {} if self.mixed is None else {at: self.mixed.membership(rows, at) for at in places}

    def hinges(self, centred: np.ndarray, terms: Collection[str] | None = None) -> dict[int, Any]:
        return {} if self.mixed is None else self.mixed.basis.hinges(centred, terms)

    def queries(self, rows: Rows) -> Iterator[tuple[RowBlock, Query]]:
        """The curve at rows of this very design, a block at a time."""
        members = self.memberships(rows)
        width = self.design.size if self.mixed is None else len(self.mixed.equations.products)
        for block in rows.blocks(block_size(width)):
            part = {
                at: Membership(*(a[block.rows] for a in whole)) for at, whole in members.items()
            }
            centred = self.centred(block.matrix)
            yield block, Query(centred, part, self.hinges(centred))

    def loadings_for(self, query: Query, *, total: bool = False) -> Loadings:
        """Those of each row of a query, or of the total of a `weighted_sum`."""
        if self.fit is None:
            loadings = self.fixed.loadings(query.centred)
        else:
            loadings = self.fit.satterthwaite.loadings(query, total)
        if self.is_robust:
            degrees = self.distribution(loadings).degrees_of_freedom
            loadings = self._sandwich.applied_to(loadings, degrees)
        return loadings if self.correct is None else self.correct(loadings)

    def loadings(self, rows: Rows) -> Loadings:
        """Those of the curve at some rows, offsets aside. A row with a missing input has any."""
        wider = self.under(rows.design)
        return Loadings.joined([wider.loadings_for(query) for _, query in wider.queries(rows)])

    def distribution(
        self, loadings: Loadings, noise: bool = False, squares: Any = 0.0, weight: Any = 0.0
    ) -> StudentT:
        """`squares` and `weight` are what rows outside the statistics say of the noise."""
        variance, degrees = (self.variance, self.degrees) if noise else self.curve_noise
        variances = np.where(loadings.is_unknown, math.inf, loadings.variances + noise)
        if math.isinf(variance):
            # A combination of nothing is zero, however little is known.
            scale = np.where(variances > 0, math.inf, 0.0)
            return StudentT(loadings.mean, scale, np.zeros(len(scale)))
        if math.isfinite(degrees):
            variance = (variance * degrees + squares) / (degrees + weight)
            degrees = degrees + weight
        each = np.full(len(loadings), degrees)
        if loadings.degrees is not None:
            each = loadings.degrees
        elif self.fit is not None:
            each = self.fit.satterthwaite.degrees(loadings, noise, each)
        return StudentT(loadings.mean, np.sqrt(variance * variances), each)

    def group_parts(self, rows: Rows) -> dict[int, np.ndarray]:
        """By each group's place, what its effects add to the mean of each row."""
        effects = {} if self.fit is None else self.fit.level_effects
        return {
            place: np.einsum("rt,rt->r", effects[place][codes], values)
            for place, (codes, _, values) in self.memberships(rows).items()
        }

    def means(self, rows: Rows) -> np.ndarray:
        """The curve's means alone, offsets included."""
        wider = self.under(rows.design)
        means = rows.offsets + sum(wider.group_parts(rows).values())
        for block in rows.blocks():
            means[block.rows] += wider.centred(block.matrix) @ wider.coefficients
        return np.where(rows.status == NO_INPUT, np.nan, means)

    def predict(self, rows: Rows, noise: bool) -> StudentT:
        wider = self.under(rows.design)
        if wider.fit is None and wider.correct is None and not wider.is_robust:
            return with_offsets(wider.fixed.predict(rows, noise), rows)
        results = np.empty((3, len(rows)))
        for block, query in wider.queries(rows):
            part = wider.distribution(wider.loadings_for(query), noise)
            results[:, block.rows] = part.mean, part.scale, part.degrees_of_freedom
        return with_offsets(results, rows)

    def curves(self, rows: Rows, n: int, seed: Any) -> np.ndarray:
        """Whole functions, of shape (n, rows)."""
        n = checked_draws(n, len(rows))
        if not len(rows):
            return np.empty((n, 0))
        loadings, generator = self.loadings(rows), np.random.default_rng(seed)
        band, given = self.distribution(loadings), rows.status != NO_INPUT
        if (unknown := np.isinf(band.scale) & given).any():
            raise DataError(
                "The model has seen too few rows to draw curves from: its band is infinite. Only "
                "a NormalPrior or a NormalInverseGammaPrior has curves before any rows.",
                row=int(np.argmax(unknown)),
            )
        # One spread serves a whole curve, so that it keeps its shape.
        spreads = noise_draws(np.median(band.degrees_of_freedom), (n, 1), generator)
        draws = math.sqrt(self.curve_noise[0]) * spreads * loadings.draws(n, generator)
        return np.where(given, draws + band.mean + rows.offsets, np.nan)


def with_offsets(results: np.ndarray, rows: Rows) -> StudentT:
    """Means, scales and degrees of freedom, of the target less its offset, as the predictive."""
    if rows.status.any():
        results[:2, rows.status == NO_INPUT] = np.nan
    if rows.design.has_offset:
        results[0] += rows.offsets
    return StudentT(*results)
