"""The Normal posterior that a memory gives.

Each round turns every kept row into a parabola at its present predictors, and solves the sum of
the parabolas under a freshly tuned prior, as in iteratively reweighted least squares. Rounds are
sped up by Anderson's mixing (Walker and Ni 2011, "Anderson acceleration for fixed-point
iterations"). The start and the rule for stopping are fixed, so a fit depends on its memory alone.
"""

import math
from dataclasses import dataclass

import numpy as np

from bayestream._distributions.families.base import SHAPE_STEPS, Sample
from bayestream._distributions.families.sockets import (
    CENTRE,
    INFORMATION,
    LOG_NOISE,
    NOISE_VARIANCE,
    VARIANCE,
    Nuisance,
)
from bayestream._formula.rows import Rows
from bayestream._linear.summary import Summary
from bayestream._models.glm.estimates import Estimate, added, estimate_of
from bayestream._models.glm.kernels.sites import sites_of
from bayestream._models.glm.memory import Memory, expanded, working_rows

# A fit ends once a round moves it by less than this, in standard deviations. The rough one is for
# a replay, whose next rows will move it by more.
EXACT, ROUGH = 1e-4, 0.5
# It stops after this many rounds in any case, and is then unsettled unless it moves this little.
_MOST_ROUNDS, _HARMLESS = 150, 0.02
# Rounds that Anderson's mixing looks back on.
_HISTORY = 4
# Rounds without a smaller move, after which the prior is held.
_PATIENCE = 6
# With no prior, a predictor that is this unsure is on its way to infinity.
_RUNAWAY_SPREAD = 30.0
# The pseudo-observation's pull on a row falls off past this predictor, so that it cannot bend a
# curve that the rows show to be steep.
_PSEUDO_REACH = 15.0


@dataclass(frozen=True, eq=False)
class Fit:
    """A posterior.

    Attributes:
        estimates: That of each predictor.
        predictors: Their means and variances at the memory's rows.
        noise_doubt: The variance of the log of the noise, as a mean over the rows.
        has_settled: Whether the rounds came to an end by themselves.
        is_separated: Whether no finite coefficients were likeliest, so that Firth's were taken.
    """

    estimates: tuple[Estimate, ...]
    shape: Nuisance
    predictors: np.ndarray
    noise_doubt: float = math.inf
    has_settled: bool = True
    is_separated: bool = False

    def at(self, rows: Rows) -> np.ndarray:
        """The predictors at any rows."""
        pairs = zip(self.estimates, expanded(rows), strict=True)
        return np.vstack([estimate.moments(own) for estimate, own in pairs])

    @property
    def common(self) -> tuple[float, float, float]:
        """What predictions take from it besides each row's predictors."""
        return self.shape.shape, self.noise_doubt, self.shape.reference


def fit(memory: Memory, tolerance: float = EXACT) -> Fit:
    settings = memory.settings
    if not memory.kept:
        pairs = enumerate(zip(memory.folded, memory.spreads, strict=True))
        estimates = tuple(
            estimate_of(own, own, settings.prior_of(at), 1.0) for at, (own, _) in pairs
        )
        return Fit(estimates, Nuisance(memory.shape), memory.predictors)
    may_separate = settings.prior.name == "flat" and settings.likelihood.may_separate
    if not may_separate or tolerance == EXACT:
        found = _Rounds(memory, tolerance, is_firth=False).run(stop_runaway=may_separate)
        if not found.is_separated:
            return found
    return _Rounds(memory, tolerance, is_firth=True).run(stop_runaway=False)


class _Rounds:
    def __init__(self, memory: Memory, tolerance: float, is_firth: bool) -> None:
        self._memory, self._tolerance, self._is_firth = memory, tolerance, is_firth
        self._likelihood, self._weights = memory.settings.likelihood, memory.kept_weights
        self._averages = memory.settings.averages(memory.design)
        self._kept = kept = slice(len(memory.audit), None)
        own = memory.targets[kept], memory.rows.offsets[kept], self._weights[kept]
        sample = Sample(*own, memory.count - memory.design.size)
        self._floor = (
            self._likelihood.floor(sample),
            max(memory.mean_of(memory.targets), 0.0),
        )
        self._largest = self._likelihood.largest_shape(sample)
        self._estimates: list[Estimate | None] = [None] * (1 + self._likelihood.has_noise)
        self._is_prior_held = False

    def _start(self) -> tuple[np.ndarray, float]:
        """While every row is kept, how they came must make no difference to the exact fit."""
        memory, likelihood = self._memory, self._likelihood
        is_warm = memory.folded_weight > 0 or self._tolerance != EXACT
        known = ~np.isnan(memory.predictors[CENTRE]) & is_warm
        shape = memory.shape if is_warm else likelihood.shapes[1]
        if known.all():
            return memory.predictors, shape
        cold = likelihood.initial_predictors(
            Sample(
                memory.targets,
                memory.rows.offsets,
                self._weights,
                memory.count - memory.design.size,
            )
        )
        if likelihood.has_noise and known.any():
            cold[LOG_NOISE] = memory.predictors[LOG_NOISE, known].mean()
        return np.where(known, memory.predictors, cold), shape

    def run(self, stop_runaway: bool) -> Fit:
        point, shape = self._start()
        mixing, size, is_runaway = _Mixing(), math.inf, False
        best, stalled = (size, point, shape, self._estimates), 0
        for _ in range(_MOST_ROUNDS):
            found, step, scales = self._round(point, shape)
            new_shape, shape_scale = self._next_shape(step, shape)
            shape_move = math.log(new_shape / shape) if shape else 0.0
            moves = np.append((step - point) * scales, shape_move * shape_scale)
            size = math.sqrt(moves @ moves)
            spreads = np.sqrt(found[VARIANCE, self._kept])
            limits = np.maximum(np.abs(found[CENTRE, self._kept]), _RUNAWAY_SPREAD)
            is_runaway = stop_runaway and bool((spreads > limits).any())
            if size < self._tolerance or is_runaway:
                break
            stalled += 1
            if size < 0.9 * best[0]:
                best, stalled = (size, point, shape, self._estimates.copy()), 0
            if stalled == _PATIENCE and not self._is_prior_held:
                # Near separation the parabolas understate the evidence for a steep curve, and the
                # prior can swing for ever. The round that came nearest to settling then sets it.
                (_, point, shape, self._estimates), self._is_prior_held = best, True
                mixing = _Mixing()
                continue
            self._hold_back(point, step)
            mixed = mixing.after(point, step, scales, shape_move, new_shape, shape_scale)
            if mixed is not None:
                least, most = self._likelihood.shapes[0], self._largest
                new_shape = min(max(mixed[1], least, shape / 3), most, shape * 3)
                mixed[0][VARIANCE::2] = np.maximum(mixed[0][VARIANCE::2], step[VARIANCE::2] / 2)
                step = mixed[0]
                self._hold_back(point, step)
            point, shape = step, new_shape
        estimates = tuple(estimate for estimate in self._estimates if estimate is not None)
        doubt = self._memory.mean_of(found[NOISE_VARIANCE]) if len(found) > 2 else math.inf
        outcome = size < max(self._tolerance, _HARMLESS), is_runaway or self._is_firth
        return Fit(estimates, Nuisance(new_shape, *self._floor), found, doubt, *outcome)

    def _hold_back(self, point: np.ndarray, step: np.ndarray) -> None:
        self._likelihood.limit_step(self._memory.targets, point, step)

    def _observed(self, point: np.ndarray, shape: Nuisance) -> tuple[np.ndarray, np.ndarray]:
        """The targets and the weights, with a prior's pseudo-observations among them.

        The default prior has one, shared by all rows: half an event, and half a non-event. Firth's
        (1993, "Bias reduction of maximum likelihood estimates") has one for each coefficient.
        """
        memory, weights = self._memory, self._weights
        if not self._likelihood.may_separate or not (
            self._is_firth or memory.settings.prior.name == "auto"
        ):
            return memory.targets, weights
        if self._is_firth:
            sites = sites_of(self._likelihood, memory.targets, self._counted(point), shape)
            leverages = self._likelihood.leverages(sites[INFORMATION] * point[VARIANCE], weights)
            shares = np.minimum(leverages, np.maximum(weights, 1))
        else:
            shares = (
                weights
                / weights.sum()
                / (
                    1
                    + np.abs(
                        point[CENTRE]
                        - math.log(shape.reference or 1.0) * self._likelihood.has_noise
                    )
                    / _PSEUDO_REACH
                )
            )
        y, weights, kept = memory.targets.copy(), weights.copy(), self._kept
        y[kept], weights[kept] = self._likelihood.with_half_events(
            y[kept], weights[kept], shares[kept]
        )
        return y, weights

    def _counted(self, point: np.ndarray) -> np.ndarray:
        """The predictors as the likelihood is to take them."""
        return point if self._averages else point * [[1.0], [0.0]]

    def _round(self, point: np.ndarray, value: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The predictors that the parabolas give; the next point; and how much each move counts."""
        memory, shape = self._memory, Nuisance(value, *self._floor)
        y, weights = self._observed(point, shape)
        found, step, scales = np.empty_like(point), point.copy(), np.zeros_like(point)
        for at, rows in enumerate(memory.expanded):
            own = slice(2 * at, 2 * at + 2)
            sites = sites_of(self._likelihood, y, self._counted(step), shape)
            if memory.pulls is not None:
                slopes = memory.pulls.at(step, value)[0][at]
                sites[2 * at] += slopes / np.where(weights > 0, weights, math.inf)
            precisions, targets = working_rows(rows, weights, point[2 * at], sites[own])
            summary = added(memory.folded[at], rows, precisions, targets)
            estimate = self._estimate(at, summary, point)
            self._estimates[at], found[own] = estimate, estimate.moments(rows)
            # Only a row that no longer counts for anything can be left open.
            step[own] = np.where(np.isinf(found[own]), point[own], found[own])
            scales[2 * at] = np.sqrt(precisions)
            if at == 0 and self._likelihood.outcome != "number":
                self._steady(point, step, sites[-1])
                scales[VARIANCE] = scales[CENTRE] / 2 if self._averages else 0.0
            if at == 0 and (len(point) > 2 or self._is_firth):
                scales[VARIANCE] = np.sqrt(weights) * sites[INFORMATION]
        return found, step, scales

    def _estimate(self, predictor: int, summary: Summary, point: np.ndarray) -> Estimate:
        memory, earlier = self._memory, self._estimates[predictor]
        if self._is_prior_held and earlier is not None:
            return earlier.applied_to(summary)
        prior, unit = memory.settings.prior_of(predictor), 1.0 if predictor else self._unit(point)
        return estimate_of(summary, memory.spreads[predictor], prior, unit, earlier)

    def _steady(self, point: np.ndarray, step: np.ndarray, skews: np.ndarray) -> None:
        """Let a row's variance grow only so fast, and move its centre so that its curvature stays.

        Otherwise the two would drive each other into ever wider swings.
        """
        if self._averages:
            np.minimum(step[VARIANCE], 2 * point[VARIANCE] + 2, out=step[VARIANCE])
            step[CENTRE] -= skews * (step[VARIANCE] - point[VARIANCE]) / 2

    def _unit(self, point: np.ndarray) -> float:
        """The noise's typical variance, or 1 on the scale of a link."""
        if self._likelihood.outcome != "number":
            return 1.0
        return math.exp(2 * (self._weights @ point[LOG_NOISE]) / self._weights.sum())

    def _next_shape(self, point: np.ndarray, value: float) -> tuple[float, float]:
        """A Newton step in the log of the shape, and the root of the curvature there."""
        if not value:
            return 0.0, 0.0
        memory, likelihood, kept = self._memory, self._likelihood, self._kept
        trials, shape = value * np.exp(SHAPE_STEPS), Nuisance(value, *self._floor)
        logs = likelihood.shape_log_likelihoods(
            memory.targets[kept], self._counted(point)[:, kept], shape
        )
        totals = (logs - logs[1]) @ self._weights[kept] + likelihood.shape_log_prior(trials)
        pull = 0.0 if memory.pulls is None else memory.pulls.at(point, value)[1]
        totals += (memory.profile[0] + pull) * trials - memory.profile[1] * trials**2 / 2
        slope = (totals[2] - totals[0]) / (2 * SHAPE_STEPS[2])
        curvature = max(
            (2 * totals[1] - totals[0] - totals[2]) / SHAPE_STEPS[2] ** 2, abs(slope), 0.1
        )
        least, most = likelihood.shapes[0], self._largest
        return min(max(value * math.exp(slope / curvature), least), most), math.sqrt(curvature)


class _Mixing:
    """Finds the mix of the latest rounds whose moves most nearly cancel."""

    def __init__(self) -> None:
        self._moves: list[np.ndarray] = []
        self._ends: list[np.ndarray] = []

    def after(
        self,
        point: np.ndarray,
        step: np.ndarray,
        scales: np.ndarray,
        shape_move: float,
        shape: float,
        shape_scale: float,
    ) -> tuple[np.ndarray, float] | None:
        """Predictors and a shape that should be better than this round's, if there are any."""
        self._moves = [*self._moves[-_HISTORY:], np.append(step - point, shape_move)]
        self._ends = [*self._ends[-_HISTORY:], np.append(step, math.log(shape or 1.0))]
        moves = np.array(self._moves) * np.append(scales, shape_scale)
        products = moves @ moves.T
        sizes = products.diagonal()
        if len(moves) > 1 and sizes[-1] > 4 * sizes[-2]:
            self._moves, self._ends = self._moves[-1:], self._ends[-1:]
        # Newton's method needs no help where it is quick, and far from the end nothing is linear.
        if len(self._moves) < 3 or not 0.02 * sizes[-2] < sizes[-1] > 0:
            return None
        shares = np.linalg.solve(products + 1e-7 * np.diag(sizes), np.ones(len(moves)))
        mixed = shares / shares.sum() @ np.array(self._ends)
        return mixed[:-1].reshape(point.shape), shape and math.exp(min(mixed[-1], 100))
