"""All that a GLM keeps of its rows, in a size that does not grow with them.

A row's log-likelihood is nearly a parabola wherever the coefficients can still take it, unless the
row has much leverage. So the rows of most leverage are kept as they are, and the others are folded
into quadratic summaries at the fit of the time. A small sample of the folded rows is kept too, to
audit those summaries when the fit has moved on. No prior is in any of it.
"""

import math
import operator
import zlib
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from bayestream._distributions.families.base import SHAPE_STEPS, Family
from bayestream._distributions.families.sockets import INFORMATION, SCORE, VARIANCE, Nuisance
from bayestream._formula import held
from bayestream._formula.columns import Column
from bayestream._formula.design import Design
from bayestream._formula.inputs import name_of
from bayestream._formula.rows import Rows
from bayestream._linear.prior import LinearPrior
from bayestream._linear.summary import Summary
from bayestream._models.forgetting import Forgetting
from bayestream._models.glm.coupling import Coupling, Pulls
from bayestream._models.glm.estimates import Expanded, added
from bayestream._models.glm.kernels.sites import sites_of

# Rows kept exactly: this many, or more if the design is wide. See benchmarks/glm_gaps.py.
KEPT, _KEPT_PER_COLUMN = 2_048, 8
AUDITED = 1_024
# A row that has faded to this share of its weight is forgotten.
_FORGOTTEN = 1e-12
# A row whose slope is this many of its standard deviations is kept, as if it had that leverage.
SURPRISE = 10.0
# A row is folded with no more doubt than this about a log rate or log odds.
_WIDEST_FOLD = 4.0
# Under the default prior, the variance of a typical input's effect on a logit or a logarithm.
_EFFECT_VARIANCE = 4.0


@dataclass(frozen=True)
class Settings:
    likelihood: Family
    prior: LinearPrior
    forgetting: Forgetting

    def designs(self, design: Design) -> tuple[Design, ...]:
        """That of each predictor."""
        return (design,) if design.noise is None else (design, design.noise)

    def prior_of(self, predictor: int) -> LinearPrior:
        """A user's prior is about the curve alone."""
        prior = self.prior if predictor == 0 or self.prior.name == "flat" else LinearPrior("auto")
        is_additive = predictor == 0 and self.likelihood.ratio is None
        return prior if is_additive else replace(prior, effect_variance=_EFFECT_VARIANCE)

    def averages(self, design: Design) -> bool:
        """Whether rows count with the doubt about them. Otherwise the fit is the likeliest one."""
        is_plain = not (design.groups or design.smooths)
        return not (self.prior.name == "flat" and is_plain and design.noise is None)

    def widest_fold(self, design: Design) -> float:
        return _WIDEST_FOLD * self.averages(design)


@dataclass(frozen=True, eq=False)
class Audit:
    """A priority sample of the folded rows (Duffield, Lund and Thorup 2007).

    Attributes:
        priorities: Each row's weight over a uniform draw.
        sites: The slopes and the curvatures with which they were folded.
        threshold: The highest priority of any row that is not in the sample.
    """

    priorities: np.ndarray
    sites: np.ndarray
    threshold: float = 0.0

    def __len__(self) -> int:
        return len(self.priorities)

    def with_more(self, other: "Audit") -> tuple["Audit", np.ndarray]:
        """The sample of both, and which rows it has of the two laid end to end."""
        priorities = np.concatenate([self.priorities, other.priorities])
        threshold = max(self.threshold, other.threshold)
        chosen = np.flatnonzero(priorities > threshold)
        if (spare := len(chosen) - AUDITED - 1) >= 0:
            threshold = float(np.partition(priorities[chosen], spare)[spare])
            chosen = chosen[priorities[chosen] > threshold]
        mine, theirs = np.split(chosen, [np.searchsorted(chosen, len(self))])
        sites = np.hstack([self.sites[:, mine], other.sites[:, theirs - len(self)]])
        return Audit(priorities[chosen], sites, threshold), chosen


@dataclass(frozen=True, eq=False)
class Memory:
    """It never changes: each operation makes another.

    Attributes:
        rows: The audit's rows, and then the kept ones.
        weights: Theirs, as faded by the `clock`.
        predictors: For the audit's rows, those at which they were folded. For the others, where the
            next fit may start, or NaN.
        folded: For each predictor, the folded rows' parabolas.
        spreads: For each predictor, all the rows under their own weights, which never fade.
        shape: The value from which the next fit starts.
        profile: The folded rows' log-likelihood along the shape s, as a and b in a·s - b·s²/2.
        folded_weight: That of the folded rows, as faded.
        count: How many rows it has had.
        clock: The latest of their times.
        coupling: The folded rows' mixed terms, if there is noise to learn and there are no groups.
    """

    settings: Settings
    rows: Rows
    weights: np.ndarray
    predictors: np.ndarray
    audit: Audit
    folded: tuple[Summary, ...]
    spreads: tuple[Summary, ...]
    shape: float
    profile: np.ndarray
    folded_weight: float = 0.0
    count: int = 0
    clock: float = -math.inf
    coupling: Coupling | None = None

    @classmethod
    def empty(cls, settings: Settings, design: Design) -> "Memory":
        columns = [Column("", np.empty(0), None)] * (len(design.inputs) + 2)
        none = np.empty((2 * (1 + settings.likelihood.has_noise), 0))
        summaries = tuple(map(Summary.empty, settings.designs(design)))
        parts = np.empty(0), none, Audit(np.empty(0), none), summaries, summaries
        return cls(
            settings, Rows(design, columns, 0), *parts, settings.likelihood.shapes[1], np.zeros(2)
        )

    @classmethod
    def of(cls, settings: Settings, rows: Rows) -> "Memory":
        """Complete rows, all kept and not yet copied. `measured` fills in their `spreads`."""
        forgetting, count, clock = settings.forgetting, len(rows), rows.times.max(initial=-math.inf)
        fades: np.ndarray = np.ones(())
        if forgetting.time is not None:
            fades = forgetting.factors(rows.times, clock)
        elif forgetting.fade != 1:
            fades = forgetting.fade ** np.arange(count - 1, -1, -1)
        empty = cls.empty(settings, rows.design)
        weights = rows.weights * np.where(fades > _FORGOTTEN, fades, 0.0)
        predictors = np.broadcast_to(np.nan, (len(empty.predictors), count))
        return replace(
            empty,
            rows=rows,
            weights=weights,
            predictors=predictors,
            count=count,
            clock=float(clock),
        )

    @property
    def design(self) -> Design:
        return self.rows.design

    @property
    def kept(self) -> int:
        return len(self.rows) - len(self.audit)

    @property
    def room(self) -> int:
        """How many rows a fold keeps."""
        return max(KEPT, _KEPT_PER_COLUMN * sum(own.design.size for own in self.folded))

    @cached_property
    def kept_weights(self) -> np.ndarray:
        """With 0 for the audit's rows, which are in the folded summaries already."""
        weights = self.weights.copy()
        weights[: len(self.audit)] = 0.0
        return weights

    @property
    def weight(self) -> float:
        return self.folded_weight + float(self.kept_weights.sum())

    def mean_of(self, values: np.ndarray) -> float:
        """Over all the rows, of which the audit's stand for the folded ones; infinite for none."""
        weights, sample = self.weights.copy(), slice(len(self.audit))
        weights[sample] = np.maximum(weights[sample], self.audit.threshold)
        counts = weights > 0
        return (
            float(np.average(values[counts], weights=weights[counts])) if counts.any() else math.inf
        )

    @cached_property
    def expanded(self) -> tuple[Expanded, ...]:
        """The rows under each predictor's design."""
        return expanded(self.rows)

    @cached_property
    def targets(self) -> np.ndarray:
        return self.expanded[0].matrix[:, self.design.size].copy()

    def measured(self, earlier: tuple[Summary, ...] | None = None) -> "Memory":
        """With its rows added to the `spreads`, or to earlier ones."""
        weights, zeros = np.array(self.rows.weights), np.zeros(len(self.rows))
        # The target's centre is only to keep digits, and only numbers can be far from zero.
        is_number = self.settings.likelihood.outcome == "number"
        targets = self.targets - self.rows.offsets if is_number else zeros
        parts = zip(earlier or self.spreads, self.expanded, (targets, zeros), strict=False)
        spreads = tuple(added(summary, rows, weights, y) for summary, rows, y in parts)
        return self.but(spreads=spreads)

    def but(self, **changes: Any) -> "Memory":
        """With other attributes and the same rows, which need not be expanded again."""
        memory = replace(self, **changes)
        if "expanded" in vars(self):
            vars(memory).update(expanded=self.expanded)
        return memory

    def take(self, rows: np.ndarray | slice) -> "Memory":
        """Some of its rows, if none is folded."""
        parts = self.rows.take(rows), self.weights[rows], self.predictors[:, rows]
        return replace(self, rows=parts[0], weights=parts[1], predictors=parts[2])

    def widened(self, design: Design) -> "Memory":
        if design is self.design:
            return self
        if not self.count:
            return Memory.empty(self.settings, design)
        designs = self.settings.designs(design)
        folded, spreads = (
            tuple(map(Summary.widened, summaries, designs))
            for summaries in (self.folded, self.spreads)
        )
        rows, coupling = (
            realigned(self.rows, design),
            self.coupling and self.coupling.widened(designs),
        )
        return replace(self, rows=rows, folded=folded, spreads=spreads, coupling=coupling)

    def faded(self, factor: float) -> "Memory":
        if factor == 1:
            return self
        weights = factor * self.weights
        audit = Audit(
            factor * self.audit.priorities, self.audit.sites, factor * self.audit.threshold
        )
        # Sums that fade any further would lose their digits, and then their meaning.
        factor *= factor * self.folded_weight > 1e-100
        return replace(
            self,
            weights=np.where(weights > _FORGOTTEN * self.rows.weights, weights, 0.0),
            audit=audit,
            folded=tuple(
                own.scaled(factor) if factor else Summary.empty(own.design) for own in self.folded
            ),
            profile=factor * self.profile,
            coupling=self.coupling and self.coupling.scaled(factor),
            folded_weight=factor * self.folded_weight,
        )

    def plus(self, later: "Memory") -> "Memory":
        """The memory of the rows of both, which have one design. It has its own copy of them."""
        return self.joined(later)[0]

    def with_rows(self, rows: Rows, ready: tuple[Expanded, ...] | None = None) -> "Memory":
        """With more rows kept, which are complete. They may be given expanded as well."""
        later = Memory.of(self.settings, rows)
        if ready is not None:
            vars(later).update(expanded=ready)
        both, order = self.joined(later)
        both = both.but(spreads=later.measured(self.spreads).spreads)
        matrix = np.vstack([part.expanded[0].matrix for part in (self, later)])
        both.expanded[0].matrix = matrix if len(order) == len(matrix) else matrix[order]
        return both

    def joined(self, later: "Memory") -> tuple["Memory", np.ndarray]:
        """As `plus`, and which rows it has of the two laid end to end."""
        forgetting, clock = self.settings.forgetting, max(self.clock, later.clock)
        first = self.faded(forgetting.fade**later.count * _fade(forgetting, self.clock, clock))
        second = later.faded(_fade(forgetting, later.clock, clock))
        weights = np.concatenate([first.weights, second.weights])
        is_audited = np.zeros(len(weights), dtype=bool)
        is_audited[: len(first.audit)] = True
        is_audited[len(first.rows) : len(first.rows) + len(second.audit)] = True
        audit, chosen = first.audit.with_more(second.audit)
        order = np.append(
            np.flatnonzero(is_audited)[chosen], np.flatnonzero(~is_audited & (weights > 0))
        )
        rows = held.joined(
            [part.rows for part in (first, second) if len(part.rows)] or [self.rows], self.design
        )
        predictors = np.hstack([first.predictors, second.predictors])
        if len(order) < len(rows) or len(second.audit):
            rows, weights, predictors = (
                rows.take(order),
                weights[order],
                predictors.take(order, axis=1),
            )
        couplings = [part.coupling for part in (first, second) if part.coupling]
        both = Memory(
            self.settings,
            rows,
            weights,
            predictors,
            audit,
            tuple(map(_sum, first.folded, second.folded)),
            tuple(map(_sum, first.spreads, second.spreads)),
            max(first, second, key=lambda part: (part.folded_weight, part is first)).shape,
            first.profile + second.profile,
            first.folded_weight + second.folded_weight,
            first.count + second.count,
            clock,
            reduce(operator.add, couplings) if couplings else None,
        )
        return both, order

    def starting_from(self, predictors: np.ndarray, shape: float) -> "Memory":
        """With the next fit to start from these, which are for all the rows."""
        predictors = np.where(np.isfinite(predictors).all(axis=0), predictors, np.nan)
        predictors[:, : len(self.audit)] = self.predictors[:, : len(self.audit)]
        return self.but(predictors=predictors, shape=shape)

    def _fold_points(self, predictors: np.ndarray) -> np.ndarray:
        """The predictors, with no more doubt than a parabola can stand for."""
        point = predictors.copy()
        if self.settings.likelihood.outcome != "number":
            np.minimum(point[VARIANCE], self.settings.widest_fold(self.design), out=point[VARIANCE])
        else:
            point[VARIANCE][np.isinf(point[VARIANCE])] = 0.0
        return point

    def _blank_coupling(self, folded: tuple[Summary, ...]) -> Coupling | None:
        designs = self.settings.designs(self.design)
        if len(designs) == 1 or any(own.groups for own in designs) or not folded[0].weight:
            return None
        return Coupling.empty(designs, tuple(own.centres for own in folded))

    @cached_property
    def pulls(self) -> Pulls | None:
        if self.coupling is None:
            return None
        folded_at = self.predictors[:, : len(self.audit)]
        return Pulls(self.coupling, self.expanded, self.kept_weights, folded_at)

    def leverages(self, predictors: np.ndarray, shape: Nuisance) -> np.ndarray:
        sites = sites_of(
            self.settings.likelihood, self.targets, self._fold_points(predictors), shape
        )
        return self.weights * _influence(sites[:-1], predictors)

    def folded_at(
        self,
        predictors: np.ndarray,
        shape: Nuisance,
        least: float = 0.0,
        draws: np.ndarray | None = None,
    ) -> "Memory":
        """With all but the rows of most leverage folded.

        Args:
            predictors: Where to fold.
            shape: At what shape.
            least: A row with less leverage is folded even if there is room for it.
            draws: For the audit, a uniform one for each kept row, if they are already made.
        """
        if self.kept <= self.room and not least:
            return self.starting_from(predictors, shape.shape)
        likelihood, first, y = self.settings.likelihood, len(self.audit), self.targets
        point = self._fold_points(predictors)
        sites = sites_of(likelihood, y, point, shape)[:-1]
        leverages = self.weights * _influence(sites, predictors)
        kept = first + np.flatnonzero(leverages[first:] >= least)
        if (spare := len(kept) - self.room) > 0:
            kept = np.sort(kept[np.argpartition(leverages[kept], spare)[spare:]])
        weights = self.kept_weights.copy()
        weights[kept] = 0.0
        folded = tuple(
            added(summary, rows, *working_rows(rows, weights, point[2 * at], sites[2 * at :]))
            for at, (summary, rows) in enumerate(zip(self.folded, self.expanded, strict=True))
        )
        draws = draws_for(y[first:], self.count) if draws is None else draws
        audit, audited = self.audit.with_more(Audit(weights[first:] / draws, sites[:, first:]))
        coupling = self._blank_coupling(folded) if self.coupling is None else self.coupling
        coupling = coupling and coupling.added(likelihood, self.expanded, y, weights, point, shape)
        point[:, :first] = self.predictors[:, :first]
        starts = np.where(np.isfinite(predictors[:, kept]).all(axis=0), predictors[:, kept], np.nan)
        order = np.append(audited, kept)
        return replace(
            self,
            rows=self.rows.take(order),
            weights=self.weights[order],
            predictors=np.hstack([point.take(audited, axis=1), starts]),
            audit=audit,
            folded=folded,
            coupling=coupling,
            shape=shape.shape,
            profile=self.profile + _profile(likelihood, y, weights, point, shape),
            folded_weight=self.folded_weight + float(weights.sum()),
        )


def _influence(sites: np.ndarray, predictors: np.ndarray) -> np.ndarray:
    """Each row's leverage, for a weight of 1."""
    firmness = np.maximum(sites[INFORMATION::2], np.square(sites[SCORE::2] / SURPRISE))
    return np.einsum("ij,ij->j", firmness, predictors[VARIANCE::2])


def expanded(rows: Rows) -> tuple[Expanded, ...]:
    return (
        (Expanded(rows),) if rows.design.noise is None else (Expanded(rows), Expanded(rows.noise))
    )


def working_rows(
    rows: Expanded, weights: np.ndarray, centres: np.ndarray, sites: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The weights and the targets of the least-squares problem that has these parabolas."""
    return weights * sites[INFORMATION], centres - rows.rows.offsets + sites[SCORE] / sites[
        INFORMATION
    ]


def draws_for(targets: np.ndarray, count: int) -> np.ndarray:
    """A uniform one for each. They differ from one lot to the next, and are alike in every run."""
    generator = np.random.default_rng([zlib.crc32(targets[-1_024:].tobytes()), count])
    return 1 - generator.random(len(targets))


def _profile(
    likelihood: Family, y: np.ndarray, weights: np.ndarray, predictors: np.ndarray, shape: Nuisance
) -> np.ndarray:
    """Near 0, where the shape makes no difference, the log-likelihood is a parabola in it."""
    if not shape.shape:
        return np.zeros(2)
    rows = np.flatnonzero(weights)
    totals = likelihood.shape_log_likelihoods(y[rows], predictors[:, rows], shape) @ weights[rows]
    bend, slope, _ = np.polyfit(np.expm1(SHAPE_STEPS), totals - totals[1], 2)
    curvature = 2 * abs(bend) / shape.shape**2
    return np.array([slope / shape.shape + curvature * shape.shape, curvature])


def _fade(forgetting: Forgetting, earlier: float, later: float) -> float:
    return (
        1.0 if earlier == later else float(forgetting.factors(np.array(earlier), np.array(later)))
    )


def _sum(first: Summary, second: Summary) -> Summary:
    if first.groups or not np.array_equal(first.centres, second.centres):
        return first + second
    return replace(first, products=first.products + second.products)


def realigned(rows: Rows, design: Design) -> Rows:
    """The rows under a wider design, whose inputs may be in another order. New ones are 0."""
    if rows.design.inputs.keys != design.inputs.keys:
        known = dict(zip(rows.design.inputs.keys, rows.inputs, strict=False))
        blank = np.zeros(len(rows))
        inputs = [known.get(key) or Column(name_of(key), blank, None) for key in design.inputs.keys]
        narrow = replace(design, levels=rows.design.levels, gaps=rows.design.gaps)
        rows = Rows(narrow, inputs + rows.inputs[-2:], len(rows))
    return rows.under(design)
