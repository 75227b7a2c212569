"""The Normal posterior of a sketch, by penalised iteratively reweighted least squares.

Each round takes every row's score and information at its predictors, and solves the working model
under the prior, with the variance components estimated afresh:

    (η, Var η) → sites → z, w → the linear engine → (η, Var η)

Sites are averaged over Var η, so the fixed point is the Normal that is nearest to the posterior
(Opper and Archambeau 2009, "The variational Gaussian approximation revisited"). With no variance
they are Newton's, and give the mode. The log noise follows the mean in each round, and then a
family's shape takes a Newton step. The start and the rule for stopping are fixed, so a fit depends
on its sketch alone.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from bayestream._core.errors import DataError
from bayestream._distributions.families.base import SHAPE_STEPS
from bayestream._distributions.families.sockets import (
    CENTRE,
    INFORMATION,
    LOG_NOISE,
    NOISE_VARIANCE,
    SCORE,
    VARIANCE,
    Nuisance,
)
from bayestream._formula.rows import Rows
from bayestream._linear.sizes import threads_for_rows
from bayestream._linear.summary import Summary
from bayestream._models.glm.conditional import Strata, incidental_category
from bayestream._models.glm.controls import Coefficients, Control, shape_totals
from bayestream._models.glm.default_prior import (
    CauchyPrior,
    half_event_shares,
    noise_floors,
    prior_of,
)
from bayestream._models.glm.expanded import expanded
from bayestream._models.glm.kernels.working import sites_of
from bayestream._models.glm.sketch import Sketch
from bayestream._models.glm.small_groups import has_small_groups, match_levels, scale_error
from bayestream._models.glm.steps import Anderson, bounded, damp, variance_scales
from bayestream._models.glm.working import SamplingError, WorkingFit

# A fit ends once a round moves it by less than this, in standard deviations. The rough one is for
# where more rows will soon move it by more.
EXACT, ROUGH = 1e-4, 0.5
# It stops after this many rounds in any case, and is then unsettled unless it moves this little.
MOST_ROUNDS, _HARMLESS = 150, 0.02
# Rounds that start from a log or a log odds with this variance swing wildly.
VAGUE = 100.0
# With no prior, a predictor that is this unsure is on its way to infinity.
_RUNAWAY_SPREAD = 30.0
# Sampling errors, as shares of the posterior's variance: one that is not worth a better control,
# and one at which the rows' own quadratics are given up.
_SMALL_ERROR, _LARGE_ERROR = 0.05, 0.5
# Under this sum over all directions, no interval would widen by more than 1%.
_NEGLIGIBLE_ERROR = 0.02
# The sampling variance is itself estimated, from long-tailed residuals, so it is raised by this.
_CAUTION = 1.5
# Quadratics that are trusted less than this are dropped.
_LEAST_TRUST = 0.05
LEAST_WEIGHT = 0.1
# How many numbers `Fit.common` has.
COMMON = 3


@dataclass(frozen=True, eq=False)
class Fit:
    """A posterior.

    Attributes:
        posteriors: That of each predictor.
        predictors: Their means and variances at the sketch's rows, with no sampling error.
        log_noise_variance: The variance of the log of the noise, as a mean over the rows.
        has_settled: Whether the rounds came to an end by themselves.
        is_separated: Whether no finite coefficients were likeliest, so that Firth's were taken.
        controls: Each predictor's, if the sketch is a sample.
        error: The sampling variance, as a share of the posterior's in the average direction.
    """

    posteriors: tuple[WorkingFit, ...]
    nuisance: Nuisance
    predictors: np.ndarray
    log_noise_variance: float = math.inf
    has_settled: bool = True
    is_separated: bool = False
    controls: Sequence[Control] = ()
    error: float = 0.0

    def at(self, rows: Rows, robust: bool = False) -> np.ndarray:
        """The predictors at any rows. If `robust`, the first allows for any clusters."""
        curve, *noise = self.posteriors
        posteriors = curve.robust if robust else curve, *noise
        return np.vstack(list(map(WorkingFit.moments, posteriors, expanded(rows))))

    @property
    def common(self) -> tuple[float, float, float]:
        """What predictions take from it besides each row's predictors."""
        return self.nuisance.shape, self.log_noise_variance, self.nuisance.reference

    def compress(self, sketch: Sketch, predictors: np.ndarray | None = None) -> Sketch:
        """Its own sketch, or one with more rows and the predictors at all, cut to its capacity."""
        if any(useless := [control.coefficients.trust < _LEAST_TRUST for control in self.controls]):
            sketch = sketch.without_quadratics(useless)
        predictors = self.predictors if predictors is None else predictors
        return sketch.compressed(predictors, self.nuisance, sketch.capacity)


def fit(sketch: Sketch, tolerance: float = EXACT) -> Fit:
    settings, sketch = sketch.settings, sketch.normalised()
    if not len(sketch.rows) or is_weightless(sketch):
        priors = (prior_of(sketch, at, 1.0) for at in range(settings.predictors))
        nothing = map(Summary.empty, settings.designs(sketch.design))
        unknown = np.resize([0.0, math.inf], sketch.predictors.shape[::-1]).T
        return Fit(tuple(map(WorkingFit, nothing, priors)), Nuisance(sketch.shape), unknown)
    may_separate = settings.prior.name == "flat" and settings.family.may_separate
    try:
        with np.errstate(all="ignore"), threads_for_rows(sketch.design):
            if not may_separate or tolerance == EXACT:
                found = _IRLS(sketch, stops_runaway=may_separate).fit(tolerance)
                if not found.is_separated:
                    return found
            return _IRLS(sketch, is_firth=True).fit(tolerance)
    except (np.linalg.LinAlgError, OverflowError):
        raise DataError(
            "The model cannot be fitted, since its sums have lost too many digits. Look for a row "
            "whose weight, input or target is vastly larger than the rest."
        ) from None


def is_weightless(sketch: Sketch) -> bool:
    """Whether the rows count for so little that a default prior would be all that is left."""
    is_light = sketch.weight < LEAST_WEIGHT and not sketch.design.is_clustered
    return is_light and sketch.settings.prior.name in ("auto", "ridge")


class _IRLS:
    def __init__(self, sketch: Sketch, is_firth: bool = False, stops_runaway: bool = False) -> None:
        self._sketch, self._settings, self._family = sketch, sketch.settings, sketch.settings.family
        self._is_firth, self._stops_runaway = is_firth, stops_runaway
        self._y, self._weights = sketch.sample.y, sketch.sample.weights
        reference = sketch.amount / sketch.weight if self._family.outcome == "amount" else 1.0
        self._nuisance = Nuisance(0.0, self._family.floor(sketch.sample), reference)
        self._shapes = self._family.shapes[0], self._family.largest_shape(sketch.sample)
        category = incidental_category(sketch)
        self._strata = None if category is None else Strata(sketch, category)
        self._has_small_groups = has_small_groups(sketch)
        self._priors = {
            at: CauchyPrior(rows, self._weights, category)
            for at, rows in enumerate(sketch.expanded)
            if (at or not self._settings.is_linear) and prior_of(sketch, at, 1.0).name == "auto"
        }
        self._posteriors: list[WorkingFit] = []

    def fit(self, tolerance: float) -> Fit:
        if not self._sketch.holds_all_rows:
            return self._with_errors(self._of_sample(tolerance))
        # While every row is held, how they came must make no difference to the exact fit.
        warm = (
            None
            if tolerance == EXACT
            else self._run_or_none(*self._warm_start(), (), tolerance, 0.0)
        )
        return self._with_errors(warm or self._run(*self._cold_start(), (), tolerance))

    def _of_sample(self, tolerance: float) -> Fit:
        """Under the rows' own quadratics if those serve, and otherwise the best controls."""
        sketch = self._sketch
        none = [Control(sketch, at) for at in range(self._settings.predictors)]
        trusting = [replace(control, coefficients=Coefficients(trust=1.0)) for control in none]
        best = self._run_or_none(*self._warm_start(), trusting, tolerance, _LARGE_ERROR)
        if best is not None and best.error < _SMALL_ERROR:
            return best
        # The sample alone always has a fit. Each one suggests the controls for the next.
        best = best or self._run(*self._cold_start(), none, ROUGH)
        for last in (False, True):
            sites = self._sites(self._y, best.predictors, best.nuisance)
            controls = [control.refitted(best.predictors, sites) for control in none]
            choices = controls, [control.scaled(0.5) for control in controls], best.controls
            start, goal = (best.predictors, best.nuisance.shape), tolerance if last else ROUGH
            limit = 2 * best.error + _SMALL_ERROR
            tries = (self._run_or_none(*start, choice, goal, limit) for choice in choices)
            best = next(filter(None, tries), best)
        return best

    def _run_or_none(
        self,
        point: np.ndarray,
        shape: float,
        controls: Sequence[Control],
        goal: float,
        limit: float,
    ) -> Fit | None:
        """A poor start may lead nowhere, and a poor control can leave no peak to lead to."""
        with suppress(DataError, np.linalg.LinAlgError):
            found = self._run(point, shape, controls, goal, limit)
            if found.error <= limit and (found.has_settled or found.is_separated):
                return found
        return None

    def _with_errors(self, found: Fit) -> Fit:
        """With the errors that the working models leave out. Sums by cluster show them all."""
        sketch, point, posteriors = self._sketch, _finite(found.predictors), list(found.posteriors)
        if sketch.design.is_clustered:
            self._posteriors = posteriors
            self._round(point, found.nuisance, found.controls, by_cluster=True)
            return replace(found, posteriors=tuple(self._posteriors))
        if not (found.controls or self._has_small_groups):
            return found
        sites = self._sites(self._y, point, found.nuisance)
        if self._has_small_groups:
            match_levels(sketch, self._y, self._weights, point, sites)
            of_scale = scale_error(sketch, posteriors[0], point, sites[SCORE])
            posteriors[0] = posteriors[0].but(errors=of_scale)
        for at, control in enumerate(found.controls):
            variances = _CAUTION * control.variances(point[2 * at], sites[2 * at])
            if variances @ point[2 * at + 1] > _NEGLIGIBLE_ERROR:
                errors = SamplingError(sketch.expanded[at].rows, variances)
                posteriors[at] = posteriors[at].but(errors=errors)
        return replace(found, posteriors=tuple(posteriors))

    def _cold_start(self) -> tuple[np.ndarray, float]:
        shape = min(self._family.shapes[1], self._shapes[1])
        return self._family.initial_predictors(self._sketch.sample), shape

    def _warm_start(self) -> tuple[np.ndarray, float]:
        """From the sketch's predictors, at the rows where they say anything."""
        last, shape = self._sketch.predictors, min(self._sketch.shape, self._shapes[1])
        if (known := last[VARIANCE] < (math.inf if self._settings.is_linear else VAGUE)).all():
            return last, shape
        cold = self._cold_start()[0]
        if self._family.has_noise and known.any():
            cold[LOG_NOISE] = last[LOG_NOISE, known].mean()
        return np.where(known, last, cold), shape

    def _run(
        self,
        point: np.ndarray,
        shape: float,
        controls: Sequence[Control],
        tolerance: float,
        limit: float = math.inf,
    ) -> Fit:
        """Rounds from this point, until they settle or the sampling error passes the limit."""
        point, anderson, self._posteriors = _finite(point), Anderson(), []
        for _ in range(MOST_ROUNDS):
            nuisance = self._nuisance._replace(shape=shape)
            found, step, scales = self._round(point, nuisance, controls)
            error = self._error(found, nuisance, controls)
            shape_move, shape_scale = self._shape_step(step, nuisance) if error <= limit else (0, 0)
            moves, scales = np.append(step - point, shape_move), np.append(scales, shape_scale)
            size = float(np.linalg.norm(moves * scales))
            is_runaway = self._stops_runaway and bool(
                (np.sqrt(found[VARIANCE]) > np.maximum(abs(found[CENTRE]), _RUNAWAY_SPREAD)).any()
            )
            if not size >= tolerance or is_runaway or not error <= limit:
                break
            here = np.append(point, math.log(shape or 1.0))
            [ahead] = anderson.after(here[None], moves[None], scales[None])
            point = bounded(self._family, self._y, point, step, ahead[:-1].reshape(point.shape))
            shape = self._moved(shape, ahead[-1] - here[-1])
        if math.isnan(size):
            raise np.linalg.LinAlgError
        return Fit(
            tuple(self._posteriors),
            self._nuisance._replace(shape=self._moved(shape, shape_move)),
            found,
            self._sketch.mean_of(found[NOISE_VARIANCE]) if self._family.has_noise else math.inf,
            size < max(tolerance, _HARMLESS),
            is_runaway or self._is_firth,
            controls,
            error,
        )

    def _sites(self, y: np.ndarray, point: np.ndarray, nuisance: Nuisance) -> np.ndarray:
        return sites_of(
            self._family, y, self._settings.for_sites(self._sketch.design, point), nuisance
        )

    def _round(
        self,
        point: np.ndarray,
        nuisance: Nuisance,
        controls: Sequence[Control],
        by_cluster: bool = False,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The working models' predictors; the next point; and what each move counts."""
        y, weights = self._observed(point, nuisance)
        found, step, scales = np.empty_like(point), point.copy(), np.zeros_like(point)
        posteriors = []
        for at, rows in enumerate(self._sketch.expanded):
            pair, sites = slice(2 * at, 2 * at + 2), self._sites(y, step, nuisance)
            if at and rows.design.size > 1:
                sites[pair] += noise_floors(self._sketch, *point[pair])
            if self._has_small_groups:
                match_levels(self._sketch, y, weights, point, sites)
            score, information = sites[pair]
            precisions, steps = weights * information, score / information
            if self._strata:
                precisions, steps, of_levels = self._strata.working(point, weights, sites)
            responses = point[2 * at] - rows.rows.offsets + steps
            summary = rows.summary(precisions, responses, by_cluster)
            if self._strata:
                summary = self._strata.with_precisions(summary, of_levels)
            if at in self._priors:
                summary = self._priors[at].added_to(summary, *point[pair])
            summary = controls[at].added_to(summary, by_cluster) if controls else summary
            posteriors.append(self._solved(at, summary, point))
            found[pair] = posteriors[at].moments(rows)
            # Only a row that no longer counts for anything can be left unknown.
            step[pair] = np.where(np.isinf(found[pair]), point[pair], found[pair])
            scales[2 * at] = np.sqrt(precisions)
            if not at:
                scales[VARIANCE] = self._damp_step(point, step, sites) * np.sqrt(weights)
        self._posteriors = posteriors
        return found, step, scales

    def _solved(self, at: int, summary: Summary, point: np.ndarray) -> WorkingFit:
        # The engine measures variances against the noise's, so that must be of their size.
        has_units = self._settings.is_linear and not at
        unit = math.exp(2 * self._sketch.mean_of(point[LOG_NOISE])) if has_units else 1.0
        prior, rows = prior_of(self._sketch, at, unit), self._sketch.unweighted[at]
        # The engine centres by the unweighted rows, whose targets are not the working responses.
        centres = np.append(rows.centres[:-2], summary.centres[-2:])
        # With an effect variance, it would shrink weak levels, and so compare rows across them.
        prior = replace(prior, effect_variance=0.0) if self._strata else prior
        start = self._posteriors[at].estimate if self._posteriors else None
        rows = replace(rows, centres=centres)
        return WorkingFit(summary.scaled(unit), prior, start=start, unweighted=rows)

    def _damp_step(self, point: np.ndarray, step: np.ndarray, sites: np.ndarray) -> np.ndarray:
        """`damp` the mean's step, if it has to be. Returns what each variance's move counts."""
        family, information = self._family, sites[INFORMATION]
        counts = information * (family.has_noise or self._is_firth)
        if self._settings.is_linear or not self._settings.is_variational(self._sketch.design):
            return counts
        damp(point, step, sites[-1])
        if family.has_noise:
            # The noise is fitted next, to the residuals from here.
            family.limit_step(self._y, point, step)
        return counts + variance_scales(information)

    def _observed(self, point: np.ndarray, nuisance: Nuisance) -> tuple[np.ndarray, np.ndarray]:
        """The targets and the weights, with a prior's pseudo-observations among them.

        The default prior has one, shared by all rows: half an event, and half a non-event. Firth's
        (1993, "Bias reduction of maximum likelihood estimates") has one for each coefficient.
        """
        family, y, weights = self._family, self._y, self._weights
        if self._is_firth:
            per_weight = self._sites(y, point, nuisance)[INFORMATION] * point[VARIANCE]
            shares = np.minimum(family.leverages(per_weight, weights), np.maximum(weights, 1))
        elif family.may_separate and self._settings.prior.name in ("auto", "ridge"):
            shares = half_event_shares(point[CENTRE] - math.log(nuisance.reference or 1.0), weights)
        else:
            return y, weights
        return family.with_half_events(y, weights, shares)

    def _error(self, found: np.ndarray, nuisance: Nuisance, controls: Sequence[Control]) -> float:
        """The greatest sampling error of any predictor, as in `Fit`."""
        errors = [0.0]
        sites = self._sites(self._y, found, nuisance) if controls else ()
        for at, control in enumerate(controls):
            variances, (score, information) = _finite(found[2 * at + 1]), sites[2 * at : 2 * at + 2]
            if any(control.coefficients) and np.isinf(found[2 * at + 1]).any():
                return math.inf
            directions = max(self._weights @ (information * variances), 1.0)
            errors.append(control.variances(found[2 * at], score) @ variances / directions)
        return float(np.max(errors))

    def _shape_step(self, point: np.ndarray, nuisance: Nuisance) -> tuple[float, float]:
        """A Newton step in the log of the shape, and the root of the information there."""
        if not (shape := nuisance.shape):
            return 0.0, 0.0
        for_sites = self._settings.for_sites(self._sketch.design, point)
        logs = self._family.shape_log_likelihoods(self._y, for_sites, nuisance)
        shapes = shape * np.exp(SHAPE_STEPS)
        totals = shape_totals(self._sketch, shapes, logs - logs[1])
        totals += self._family.shape_log_prior(shapes)
        score = (totals[2] - totals[0]) / (2 * SHAPE_STEPS[2])
        observed = (2 * totals[1] - totals[0] - totals[2]) / SHAPE_STEPS[2] ** 2
        information = max(observed, abs(score), 0.1)
        return math.log(self._moved(shape, score / information) / shape), math.sqrt(information)

    def _moved(self, shape: float, step: float) -> float:
        """After a step in its log, within its range."""
        least, most = self._shapes
        return min(max(shape * math.exp(min(max(step, -1.0), 1.0)), least), most)


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(values == math.inf, 0.0, values)
