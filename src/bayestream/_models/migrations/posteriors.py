"""Posteriors that releases 0.1 and 0.2 pickled, made again from the sums that they hold.

Their parts arrive as relics (see `former_names`), with the attributes that they had then. As with a
model's file, 0.2's rows are solved under today's default prior. Only a plain regression's says
whether its rows faded, so the others give no interval that holds at every look.
"""

import math
from dataclasses import fields, replace
from types import SimpleNamespace
from typing import Any

from bayestream._formula.design import Design
from bayestream._formula.level_index import LevelIndex
from bayestream._formula.specification import Specification
from bayestream._linear.factor import Factor
from bayestream._linear.group_sums import GroupSums
from bayestream._linear.kernels.layout import CENTRES, FIRST, MEANS, PIVOTS, TOTALS
from bayestream._linear.posterior import LinearPosterior
from bayestream._linear.prior import LinearPrior
from bayestream._linear.solution import Solution
from bayestream._linear.summary import Summary
from bayestream._linear.workspace import new_factors
from bayestream._models.glm.default_prior import FOR_A_LOG
from bayestream._models.glm.irls import Fit
from bayestream._models.glm.posterior import GLMPosterior, PredictorPosterior
from bayestream._models.glm.working import WorkingFit
from bayestream._models.priors import linear_prior


class PosteriorOf01(LinearPosterior):
    """Release 0.1 kept only the factor with the prior in it, so the numbers stay as they were."""

    @property
    def log_evidence(self) -> float:
        raise AttributeError("A posterior that release 0.1 pickled has no log_evidence.")


def restore(posterior: Any, state: dict[str, Any]) -> None:
    # That of 0.1 has the name of a class of today, whose properties would hide its attributes.
    old = SimpleNamespace(**vars(state["_solution"]))
    if isinstance(posterior, GLMPosterior):
        _restore_glm(posterior, SimpleNamespace(**state))
    elif hasattr(old, "_sheet"):
        posterior.__class__ = PosteriorOf01
        vars(posterior).update(_solution=_frozen(old), _shown=state["_shown"], _rows=None)
        vars(posterior).update(_typical=old.typical, _used=old.typical > 0)
    elif hasattr(old, "_batch"):
        design, settings = _design(old.design), old._batch.settings
        array = new_factors(design, 1)[0]
        array[:] = old._batch.states.parts[1][0]
        solution = Solution(Factor(design, array), linear_prior(settings.prior, settings.noise_std))
        posterior.__init__(solution, forgets=not settings.forgetting.keeps_everything)
    else:
        solution = _mixed(old)
        if isinstance(posterior, PredictorPosterior):
            solution = _working_fit(_summary(old.summary), solution.prior)
        posterior.__init__(solution, forgets=True)


def _design(old: Any) -> Design:
    had: dict[str, Any] = {"spans": {}, "gaps": (), "yes": None, "is_noise": False} | vars(old)
    given = {one.name: had[one.name] for one in fields(Specification) if one.name in had}
    state = {
        "kinds": {name: str(kind) for name, kind in old.settled.items()},
        "levels": {name: list(labels) for name, labels in old.levels.items()},
        "spans": {name: list(span) for name, span in had["spans"].items()},
        "gaps": list(had["gaps"]),
        "yes": had["yes"],
    }
    given["is_noise"] = False
    return replace(Design(**given).restored(state), is_noise=had["is_noise"])


def _frozen(old: Any) -> Solution:
    design, sheet = _design(old.design), old._sheet
    array, size = new_factors(design, 1)[0], design.size
    array[[PIVOTS, CENTRES]], array[FIRST:] = sheet[:2], sheet[-size - 1 :]
    array[MEANS, :size], array[TOTALS, :2] = old.typical, old.weight
    prior = LinearPrior("flat", old.variance if math.isfinite(old.variance) else None)
    return Solution(Factor(design, array), prior).with_degrees(old.degrees)


def _summary(old: Any) -> Summary:
    groups = tuple(
        GroupSums(LevelIndex(sums.index.labels), sums.centres, sums.own, sums.cross)
        for sums in old.factors
    )
    return Summary(_design(old.design), old.centres, old.products, groups, old.pairs)


def _prior(given: Any, variance: float | None) -> LinearPrior:
    """A user's prior was the first argument of a partial function."""
    return replace(
        linear_prior(given if isinstance(given, str) else given.args[0]), variance=variance
    )


def _mixed(old: Any) -> Solution:
    problem = old.tuning.problem
    return Solution(_summary(old.summary), _prior(problem.prior, problem.noise.variance))


def _working_fit(summary: Summary, prior: LinearPrior, is_linear: bool = False) -> WorkingFit:
    effect_variance = 0.0 if is_linear else FOR_A_LOG.effect_variance
    return WorkingFit(summary, replace(prior, effect_variance=effect_variance))


def _restore_glm(posterior: GLMPosterior, old: Any) -> None:
    """From the last working model of each predictor."""
    family, fit = old._likelihood, old._fit
    fits = tuple(
        _working_fit(
            _summary(estimate.summary).scaled(estimate._unit),
            _prior(estimate._prior, estimate._unit),
            is_linear=family.has_noise and not at,
        )
        for at, estimate in enumerate(fit.estimates)
    )
    fit = Fit(fits, fit.shape, fit.predictors, fit.noise_doubt)
    GLMPosterior.__init__(posterior, family, fit, old._log_noise, forgets=True)
