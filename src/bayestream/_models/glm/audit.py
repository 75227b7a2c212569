"""How far folding has taken a fit from the one that all the rows would give.

The audit's rows are a random sample of the folded ones. Where their parabolas no longer have the
slopes of the rows themselves, the whole fold is off in proportion.
"""

import numpy as np

from bayestream._distributions.families.base import Sample
from bayestream._distributions.families.sockets import INFORMATION, SCORE, VARIANCE
from bayestream._models.glm.fitting import Fit
from bayestream._models.glm.kernels.sites import sites_of
from bayestream._models.glm.memory import Memory

# Standard errors of the sample that are taken off its estimate, so that chance raises no alarm.
_MARGIN = 3.0
# The gap that is warned of. benchmarks/glm_gaps.py shows where it is met, and where not.
_WIDE_GAP = 0.4

UNSETTLED = (
    "The fit had not settled when it was stopped, so its numbers may be off. Look for wild values, "
    "or use fewer terms."
)


def faults_of(memory: Memory, fit: Fit) -> dict[str, str]:
    """What to warn of, by its kind."""
    faults = {} if fit.has_settled else {"unsettled": UNSETTLED}
    if memory.kept:
        own = memory.targets, memory.rows.offsets, memory.weights, memory.count - memory.design.size
        if misfit := memory.settings.likelihood.misfit(Sample(*own)):
            faults["misfit"] = misfit
    if fit.is_separated:
        faults["separated"] = (
            "The inputs separate the outcomes, or a level has no event, so no finite coefficients "
            "are likeliest under prior='flat'. These are Firth's estimates, which add half an "
            "event for each coefficient. The default prior needs no such help."
        )
    if (gap := proven_gap(memory, fit)) > _WIDE_GAP:
        # Rows that contradict the folded ones are also why a fit would not settle.
        faults.pop("unsettled", None)
        faults["gap"] = (
            f"The model is at least {gap:,.1f} standard deviations from the fit of all its rows at "
            "once, since later rows were unlike the earlier ones that it had summarised. Are they "
            "sorted by the outcome, or by an input? Shuffle them, or give them all at once: to one "
            "learn, to `fit` as files and not a pipe, or to Spark. Those are right in any order."
        )
    return faults


def proven_gap(memory: Memory, fit: Fit) -> float:
    """The least that some row's predictor is off by, in its posterior standard deviations."""
    audit, settings = memory.audit, memory.settings
    if not len(audit):
        return 0.0
    sample = slice(len(audit))
    now, then = fit.predictors[:, sample].copy(), memory.predictors[:, sample]
    now[VARIANCE] = np.nan_to_num(now[VARIANCE], posinf=0.0) * settings.averages(memory.design)
    slopes = sites_of(settings.likelihood, memory.targets[sample], now, fit.shape)[SCORE:-1:2]
    assumed = audit.sites[SCORE::2] - audit.sites[INFORMATION::2] * (now[::2] - then[::2])
    weights = memory.weights[sample]
    standing_for = np.maximum(weights, audit.threshold) * (weights > 0)
    # A row that was sure to be sampled stands only for itself, and adds no doubt.
    by_chance = np.sqrt(1 - weights / np.where(standing_for > 0, standing_for, 1.0))
    gap = 0.0
    # What the parabolas miss is partly made up by the coupling.
    made_up = np.zeros((len(slopes), len(memory.rows)))
    if memory.pulls is not None:
        made_up[:] = memory.pulls.at(fit.predictors, fit.shape.shape)[0]
    parts = fit.estimates, memory.expanded, slopes - assumed, made_up
    for estimate, rows, errors, extra in zip(*parts, strict=True):
        loadings = estimate.loadings(rows)
        pulls = loadings[sample] * (standing_for * errors)[:, None]
        noise = pulls * by_chance[:, None]
        directions = loadings / (np.linalg.norm(loadings, axis=1, keepdims=True) + 1e-300)
        variances = np.einsum("ij,ij->i", directions @ (noise.T @ noise), directions)
        missed = pulls.sum(axis=0) - extra @ loadings
        proven = np.abs(directions @ missed) - _MARGIN * np.sqrt(np.abs(variances))
        gap = max(gap, float(proven.max()))
    return gap
