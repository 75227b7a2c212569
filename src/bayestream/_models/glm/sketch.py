"""All that a GLM keeps of its rows, in a size that does not grow with them.

Up to its capacity, a sketch holds every row. Past that it holds a sample, in which row i has the
known *inclusion probability* πᵢ, in proportion to how much it could matter. So whatever the order
of the rows, Σ ℓᵢ / πᵢ over the sample is an unbiased estimate of the whole log-likelihood (Horvitz
and Thompson 1952).

When a row's π first falls under 1, its quadratic approximation at the fit of the time is added to
a sum, and the row keeps a copy for as long as it stays. `controls` uses those to take most of the
sampling error out. No prior is in any of it.
"""

import math
import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayestream._core.schema import Range
from bayestream._distributions.families.base import SHAPE_STEPS, Family, Sample
from bayestream._distributions.families.sockets import INFORMATION, SCORE, VARIANCE, Nuisance
from bayestream._formula import held
from bayestream._formula.columns import Column
from bayestream._formula.design import Design
from bayestream._formula.inputs import CLUSTER
from bayestream._formula.rows import Rows
from bayestream._linear.columns import fixed_size
from bayestream._linear.prior import LinearPrior
from bayestream._linear.summary import Summary
from bayestream._models.forgetting import Forgetting
from bayestream._models.glm.expanded import Expanded, expanded
from bayestream._models.glm.kernels.working import sites_of

# Rows that a compression leaves: this many, or so many for each column and each level of a group.
CAPACITY, ROWS_PER_EFFECT = 12_288, 16
# A sketch holds this many times its capacity before it is compressed, since that takes a fit.
SLACK = 4 / 3
# A row that has faded to this share of its weight is forgotten, as is a whole sketch this light.
_FORGOTTEN, _LIGHTEST = 1e-12, 1e-100
# A row whose score is this many of its standard deviations counts as if it had that leverage.
_SURPRISE = 10.0
# No quadratic is taken with more variance than this in a log rate or log odds.
_WIDEST = 4.0
# No row is more than this many times as likely to be kept as another of its weight.
_LARGEST_SIZE = 1e12
_MOST_STEPS = 50
# What a file may hold of a row's predictors and quadratics.
MOMENT = Range(-1e250, 1e250)


@dataclass(frozen=True)
class Settings:
    family: Family
    prior: LinearPrior
    forgetting: Forgetting

    @property
    def predictors(self) -> int:
        return 1 + self.family.has_noise

    @property
    def is_linear(self) -> bool:
        """Whether the link is the identity, so that the predictor has the target's units."""
        return self.family.support.lowest == -math.inf

    def designs(self, design: Design) -> tuple[Design, ...]:
        """That of each predictor."""
        return (design,) if design.noise is None else (design, design.noise)

    def is_variational(self, design: Design) -> bool:
        """Whether sites are averaged over the predictors. If not, the fit is the likeliest."""
        return bool(self.prior.name != "flat" or design.groups or design.smooths or design.noise)

    def for_sites(self, design: Design, predictors: np.ndarray) -> np.ndarray:
        """The predictors as sites take them."""
        known = np.where(predictors == math.inf, 0.0, predictors)
        return known if self.is_variational(design) else known * [[1.0], [0.0]]


@dataclass(frozen=True, eq=False)
class Sketch:
    """A weighted sample of the rows, with sums over all. Each operation makes another.

    Attributes:
        rows: The sample.
        weights: Theirs, as faded by the `clock`.
        inclusions: Their π.
        own_quadratics: Theirs, for a weight of 1, and 0 while π is 1. For each predictor they are
            the working response and the information; then for a shape k, a and b in ak - bk²/2.
        predictors: At each row, where the next fit may start, or NaN.
        quadratics: For each predictor, the sum over all rows whose π has fallen under 1.
        shape_quadratic: The same for the shape.
        unweighted: For each predictor, all the rows under their own weights, which never fade. The
            first has their `plain_targets`.
        shape: The value from which the next fit starts.
        weight: That of all the rows, as faded.
        amount: For amounts, the sum of the targets under those weights.
        count: How many rows it has had.
        clock: The latest of their times.
        has_targets: False if `unweighted` is from a release that left the targets out.
    """

    settings: Settings
    rows: Rows
    weights: np.ndarray
    inclusions: np.ndarray
    own_quadratics: np.ndarray
    predictors: np.ndarray
    quadratics: tuple[Summary, ...]
    shape_quadratic: np.ndarray
    unweighted: tuple[Summary, ...]
    shape: float
    weight: float = 0.0
    amount: float = 0.0
    count: int = 0
    clock: float = -math.inf
    has_targets: bool = True

    @classmethod
    def empty(cls, settings: Settings, design: Design) -> "Sketch":
        columns = [Column("", np.empty(0), None)] * (len(design.inputs) + 2)
        return cls.of(settings, Rows(design, columns, 0))

    @classmethod
    def of(cls, settings: Settings, rows: Rows) -> "Sketch":
        """Complete rows, all held and not yet copied. They still need `with_unweighted_sums`."""
        forgetting, family, count = settings.forgetting, settings.family, len(rows)
        weights, clock = rows.weights, float(rows.times.max(initial=-math.inf))
        if not forgetting.keeps_everything:
            fades = forgetting.of_rows(rows, clock)
            weights = weights * np.where(fades > _FORGOTTEN, fades, 0.0)
        width, nothing = (
            2 * settings.predictors,
            tuple(map(Summary.empty, settings.designs(rows.design))),
        )
        return cls(
            settings,
            rows,
            weights,
            np.broadcast_to(1.0, count),
            np.broadcast_to(0.0, (width + 2 * bool(family.shapes[1]), count)),
            np.broadcast_to(np.nan, (width, count)),
            nothing,
            np.zeros(2),
            nothing,
            family.shapes[1],
            float(weights.sum()),
            float(weights @ rows.checked_targets())
            if count and family.outcome == "amount"
            else 0.0,
            count,
            clock,
        )

    @property
    def design(self) -> Design:
        return self.rows.design

    @property
    def capacity(self) -> int:
        levels = sum(sums.levels for summary in self.unweighted for sums in summary.groups) or sum(
            len(self.rows.group_labels(at).labels) for at in range(len(self.design.groups))
        )
        columns = sum(int(summary.used.sum()) for summary in self.unweighted) or self.design.size
        return max(CAPACITY, ROWS_PER_EFFECT * (columns + levels))

    @property
    def weight_unit(self) -> float:
        return self.unweighted[0].weight_unit

    def normalised(self) -> "Sketch":
        """With its weights in their unit, as a fit takes them."""
        if (multiple := 1 / self.weight_unit) == 1:
            return self
        return self._scaled(multiple).but(
            unweighted=tuple(sums.scaled(multiple) for sums in self.unweighted)
        )

    def after(self, earlier: "Sketch") -> "Sketch":
        """For merging: under `robust`, with its rows numbered after the other's."""
        clusters = self.unweighted[0].clusters
        if not self.design.robust or (clusters and clusters.is_hashed):
            return self
        # Skipped rows have used up numbers too.
        first = max(earlier.count, int(earlier.rows.clusters.max(initial=-1)) + 1)
        rows = self.rows.with_input(
            self.design.inputs.positions[CLUSTER], self.rows.clusters + first
        )
        unweighted = tuple(sums.renumbered(first) for sums in self.unweighted)
        return replace(self, rows=rows, unweighted=unweighted)

    @property
    def is_full(self) -> bool:
        return len(self.rows) > SLACK * CAPACITY and len(self.rows) > SLACK * self.capacity

    @cached_property
    def holds_all_rows(self) -> bool:
        """Whether it holds every row that it has not forgotten."""
        return bool((self.inclusions == 1).all())

    @cached_property
    def expanded(self) -> tuple[Expanded, ...]:
        return expanded(self.rows)

    @cached_property
    def sample(self) -> Sample:
        """Each row has the weight of all that it stands for."""
        y = np.array(self.rows.checked_targets())
        # Levels that only later rows of a replay will have must make no difference.
        spare = self.count - int(self.unweighted[0].used[: fixed_size(self.design)].sum())
        return Sample(y, self.rows.offsets, self.weights / self.inclusions, spare)

    @property
    def plain_targets(self) -> tuple[np.ndarray, ...]:
        """For each predictor, something that the rows' scores rise with, and no fit affects."""
        y, offsets = self.sample[:2]
        return (y - offsets if self.settings.is_linear else y, 0 * y)[: self.settings.predictors]

    def mean_of(self, values: np.ndarray) -> float:
        """Over all the rows, as the sample shows it; infinite for none."""
        return float(np.average(values, weights=self.sample.weights)) if len(values) else math.inf

    def with_unweighted_sums(self) -> "Sketch":
        """With `unweighted` made from its rows."""
        pairs = zip(self.expanded, self.plain_targets, strict=True)
        return self.but(unweighted=tuple(rows.summary(self.rows.weights, y) for rows, y in pairs))

    def but(self, **changes: Any) -> "Sketch":
        """With other attributes and the same rows, which need not be expanded again."""
        sketch = replace(self, **changes)
        if "expanded" in vars(self):
            vars(sketch).update(expanded=self.expanded)
        return sketch

    def take(self, at: np.ndarray | slice) -> "Sketch":
        """With only some of its rows, and the same totals."""
        return replace(
            self,
            rows=self.rows.take(at),
            weights=self.weights[at],
            inclusions=self.inclusions[at],
            own_quadratics=self.own_quadratics[:, at],
            predictors=self.predictors[:, at],
        )

    def widened(self, design: Design) -> "Sketch":
        if design is self.design:
            return self
        if not self.count:
            return Sketch.empty(self.settings, design)
        quadratics, unweighted = (
            tuple(map(Summary.widened, summaries, self.settings.designs(design)))
            for summaries in (self.quadratics, self.unweighted)
        )
        rows = self.rows.under(design)
        return replace(self, rows=rows, quadratics=quadratics, unweighted=unweighted)

    def faded(self, factor: float) -> "Sketch":
        if factor == 1:
            return self
        # Sums that faded any further would lose their digits, and then their meaning.
        faded = self._scaled(factor * (factor * self.weight > _LIGHTEST * self.weight_unit))
        counts = (faded.weights > _FORGOTTEN * self.rows.weights) | (self.inclusions < 1)
        return faded.but(weights=faded.weights * counts)

    def _scaled(self, factor: float) -> "Sketch":
        return self.but(
            weights=factor * self.weights,
            quadratics=tuple(
                sums.scaled(factor) if factor else Summary.empty(sums.design)
                for sums in self.quadratics
            ),
            shape_quadratic=factor * self.shape_quadratic,
            weight=factor * self.weight,
            amount=factor * self.amount,
        )

    def with_rows(self, rows: Rows) -> "Sketch":
        """With more rows, which are complete."""
        return self.plus(Sketch.of(self.settings, rows).with_unweighted_sums())

    def plus(self, later: "Sketch") -> "Sketch":
        """The sketch of the rows of both, which have one design. It has its own copy of them."""
        return self.joined(later)[0]

    def joined(self, later: "Sketch") -> tuple["Sketch", np.ndarray]:
        """As `plus`, and whether it has each of the rows of the two laid end to end."""
        forgetting, clock = self.settings.forgetting, max(self.clock, later.clock)
        first = self.faded(forgetting.between(self.clock, clock, later.count))
        second = later.faded(forgetting.between(later.clock, clock))
        parts = [part.rows for part in (first, second) if len(part.rows)] or [self.rows]
        both = Sketch(
            self.settings,
            held.joined(parts, self.design),
            np.concatenate([first.weights, second.weights]),
            np.concatenate([first.inclusions, second.inclusions]),
            np.hstack([first.own_quadratics, second.own_quadratics]),
            np.hstack([first.predictors, second.predictors]),
            tuple(map(Summary.__add__, first.quadratics, second.quadratics)),
            first.shape_quadratic + second.shape_quadratic,
            tuple(map(Summary.__add__, first.unweighted, second.unweighted)),
            (first if first.weight >= second.weight or second.holds_all_rows else second).shape,
            first.weight + second.weight,
            first.amount + second.amount,
            first.count + second.count,
            clock,
            first.has_targets and second.has_targets,
        )
        counts = both.weights > 0
        return both if counts.all() else both.take(np.flatnonzero(counts)), counts

    def starting_from(self, predictors: np.ndarray, shape: float) -> "Sketch":
        starts = np.where(np.isfinite(predictors).all(axis=0), predictors, np.nan)
        return self.but(predictors=starts, shape=shape)

    def without_quadratics(self, which: list[bool]) -> "Sketch":
        """With those of these predictors dropped, so that they do not spoil later rows'."""
        of_rows, pairs = self.own_quadratics.copy(), zip(self.quadratics, which, strict=True)
        of_rows[: 2 * len(which)][np.repeat(which, 2)] = 0.0
        quadratics = tuple(Summary.empty(sums.design) if drop else sums for sums, drop in pairs)
        return self.but(own_quadratics=of_rows, quadratics=quadratics)

    def compressed(self, predictors: np.ndarray, nuisance: Nuisance, rows: float) -> "Sketch":
        """With about this many rows, and any new quadratics taken at these predictors."""
        family, y = self.settings.family, self.sample.y
        point = self.settings.for_sites(self.design, predictors)
        if not self.settings.is_linear:
            np.minimum(point[VARIANCE], _WIDEST, out=point[VARIANCE])
        sites = sites_of(family, y, point, nuisance)[:-1]
        chances = _chances(self.sample.weights * self._sizes(sites, predictors), rows)
        weights = self.weights * ((self.inclusions == 1) & (chances < 1))
        fresh = np.empty(self.own_quadratics.shape)
        quadratics = []
        for at, sample in enumerate(self.expanded):
            score, information = sites[2 * at : 2 * at + 2]
            responses = point[2 * at] - sample.rows.offsets + score / information
            fresh[2 * at], fresh[2 * at + 1] = responses, information
            quadratics.append(
                self.quadratics[at] + sample.summary(weights * information, responses)
            )
        of_shape = self.shape_quadratic
        if nuisance.shape:
            fresh[-2:] = shape_quadratics(family, y, point, nuisance)
            of_shape = of_shape + fresh[-2:] @ weights
        kept = self._drawn(chances)
        left = self.take(kept).starting_from(predictors[:, kept], nuisance.shape)
        return left.but(
            inclusions=left.inclusions * chances[kept],
            own_quadratics=np.where(weights[kept] > 0, fresh[:, kept], left.own_quadratics),
            quadratics=tuple(quadratics),
            shape_quadratic=of_shape,
        )

    def _sizes(self, sites: np.ndarray, predictors: np.ndarray) -> np.ndarray:
        """How much each row could matter, for its weight. Any choice would be unbiased.

        Leverage is best if the fit stays as it is. Later rows may overturn it, so a row also counts
        for being unusual in its inputs, its target or its level of a group.
        """
        weights, y = self.sample.weights / self.sample.weights.sum(), self.plain_targets[0]

        def relative(values: np.ndarray) -> np.ndarray:
            return values / (weights @ np.where(values < math.inf, values, 0.0) or 1.0)

        variances = np.nan_to_num(predictors[VARIANCE::2], nan=math.inf, posinf=math.inf)
        information = np.maximum(sites[INFORMATION::2], np.square(sites[SCORE::2] / _SURPRISE))
        np.maximum(information, self.own_quadratics[1 : len(sites) : 2], out=information)
        sizes = np.maximum(relative(np.einsum("ij,ij->j", information, variances)), 1.0)
        np.maximum(sizes, np.sqrt(relative(variances[0])), out=sizes)
        np.maximum(sizes, relative(np.abs(y - weights @ y)), out=sizes)
        for codes in self._levels:
            np.maximum(
                sizes, np.sqrt(relative(1 / np.bincount(codes, weights + 1e-300)[codes])), out=sizes
            )
        return np.minimum(sizes, _LARGEST_SIZE)

    @property
    def _levels(self) -> list[np.ndarray]:
        return [self.rows.group_labels(at).codes for at in range(len(self.design.groups))]

    def _drawn(self, chances: np.ndarray) -> np.ndarray:
        """The positions of a sample with these chances.

        With groups it is systematic (Madow 1949), so that each level keeps its share of the rows.
        """
        draws = draws_for(self.rows, self.count)
        if not (levels := self._levels):
            return np.flatnonzero(draws <= chances)
        finest = max(levels, key=lambda codes: len(np.unique(codes)))
        # Codes depend on how the rows were joined, and the first row of a level does not.
        firsts = np.unique(finest, return_index=True, return_inverse=True)
        order = np.lexsort([draws, self.sample.y, firsts[1][firsts[2]]])
        marks = np.floor(
            draws[0] + np.cumsum(np.append(0.0, chances[order] * (chances[order] < 1)))
        )
        return np.sort(order[(np.diff(marks) > 0) | (chances[order] == 1)])


def _chances(sizes: np.ndarray, total: float) -> np.ndarray:
    """In proportion to the sizes but at most 1, and adding up to the total."""
    chances, certain = sizes * (total / sizes.sum()), 0
    for _ in range(_MOST_STEPS):
        is_certain = chances >= 1
        if certain == (certain := int(is_certain.sum())) or not (rest := sizes @ ~is_certain):
            break
        chances = sizes * ((total - certain) / rest)
    return np.minimum(chances, 1.0)


def shape_quadratics(
    family: Family, y: np.ndarray, predictors: np.ndarray, nuisance: Nuisance
) -> np.ndarray:
    """Each row's a and b. Near 0, where a shape makes no difference, the likelihood is such."""
    logs, steps = family.shape_log_likelihoods(y, predictors, nuisance), np.expm1(SHAPE_STEPS)
    below, above = (logs[::2] - logs[1]) / steps[::2, None] / nuisance.shape
    bend = 2 * (below - above) / (steps[2] - steps[0]) / nuisance.shape
    return np.array([above + bend * nuisance.shape * (1 + steps[2] / 2), bend])


def draws_for(rows: Rows, count: int) -> np.ndarray:
    """A uniform draw for each row. They differ between chunks, and are alike in every run."""
    given = *rows.inputs[: rows.design.inputs.raw], rows.inputs[-2]
    numbers = [column.array[-256:] for column in given if column.distinct is None]
    seed = zlib.crc32(np.array(numbers).tobytes())
    return 1 - np.random.default_rng([seed, count, len(rows)]).random(len(rows))
