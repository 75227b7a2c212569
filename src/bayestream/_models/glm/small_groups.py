"""Sites for the levels of a random intercept that have few yes/no rows, by quadrature.

Matching moments row by row still understates a large spread between levels, by an eighth at 3.5.
So expectation propagation takes each level as one factor. In standard scores z, with row i at
ηᵢ + z √vᵢ, Newton's method finds the cavity exp(az - bz²/2) whose product with the likelihood of
all the level's rows has a mean of 0 and a variance of 1. Each row's score is its mean under that
product, and the rows' information is scaled so that Σ w h v = 1 - b. The fixed point has the
estimates of adaptive Gaussian quadrature.
"""

import math

import numpy as np
from scipy import special

from bayestream._distributions.families.sockets import INFORMATION, LEAST_SHARE, SCORE
from bayestream._models.glm.sketch import Sketch
from bayestream._models.glm.working import ScaleError, WorkingFit

_SCORES = np.linspace(-7, 7, 36)
_POWERS = _SCORES[:, None] ** np.arange(1, 5)
# With this many levels, a row's variance is mostly its level's own.
_MANY_LEVELS = 50
# From this variance to twice it, a level's sites pass from its rows' own to these.
_WIDE = 0.5
# Where the curve is nearly flat, its scale is unknown and also hardly matters.
_LARGEST_SCALE_ERROR = 0.3
_LAST_STEP, _MOST_STEPS, _LEAST_CAVITY = 1e-7, 30, 0.02


def has_small_groups(sketch: Sketch) -> bool:
    groups = sketch.unweighted[0].groups
    is_suited = sketch.settings.family.support.highest == 1 and sketch.holds_all_rows
    is_intercept = len(groups) == 1 and not sketch.design.groups[0].inputs
    return is_suited and is_intercept and groups[0].levels >= _MANY_LEVELS


def match_levels(
    sketch: Sketch, y: np.ndarray, weights: np.ndarray, point: np.ndarray, sites: np.ndarray
) -> None:
    """Change the rows' own sites at these predictors, in place."""
    codes = sketch.rows.group_labels(0).codes
    variances = np.bincount(codes, weights * point[1])[codes] / np.bincount(codes, weights)[codes]
    if not len(rows := np.flatnonzero(variances > _WIDE)):
        return
    codes = np.unique(codes[rows], return_inverse=True)[1]
    y, weights, centres, spreads = y[rows], weights[rows], point[0, rows], np.sqrt(point[1, rows])

    def by_level(values: np.ndarray) -> np.ndarray:
        return np.bincount(codes, weights * values)

    etas = (centres + z * spreads for z in _SCORES)
    logs = np.array([by_level(y * eta - np.logaddexp(0, eta)) for eta in etas])
    start = (
        -by_level(sites[SCORE, rows] * spreads),
        1 - by_level(sites[INFORMATION, rows] * spreads**2),
    )
    masses, b = _tilted(logs, start[0], np.maximum(start[1], 0.25))
    yes, information = np.zeros((2, len(rows)))
    for z, mass in zip(_SCORES, masses, strict=True):
        chances = special.expit(centres + z * spreads)
        yes += (share := mass[codes] * chances)
        information += share * (1 - chances)
    information *= ((1 - b) / by_level(information * spreads**2))[codes]
    found = np.array([y - yes, np.maximum(information, LEAST_SHARE * (abs(y - yes) + LEAST_SHARE))])
    blend = np.minimum(variances[rows] / _WIDE - 1, 1) * np.isfinite(found).all(axis=0)
    sites[:2, rows] += blend * (np.nan_to_num(found) - sites[:2, rows])


def scale_error(
    sketch: Sketch, fit: WorkingFit, point: np.ndarray, scores: np.ndarray
) -> ScaleError:
    """What it adds to the coefficients' error that the spread between levels is estimated.

    With few rows to a level, a larger spread calls for a steeper curve. The information about the
    two is the outer product of the levels' scores (Berndt, Hall, Hall and Hausman 1974).
    """
    assert fit.fit is not None
    codes, weights = sketch.rows.group_labels(0).codes, sketch.sample.weights
    effects, variance = fit.group_parts(sketch.rows)[0], fit.fit.raw_roots()[0].item() ** 2
    _, firsts = np.unique(codes, return_index=True)
    variances = np.square(fit.loadings(sketch.rows.take(firsts)).local[0].values[:, 0])
    of_spread = (effects[firsts] ** 2 + variances) / (variance or math.inf) - 1
    fixed = point[0] - effects - sketch.rows.offsets
    of_scale = np.bincount(codes, weights * scores * fixed)[codes[firsts]]
    spread, cross, scale = of_spread @ of_spread, of_spread @ of_scale, of_scale @ of_scale
    added = cross**2 / (scale * (spread * scale - cross**2))
    return ScaleError(math.sqrt(min(added, _LARGEST_SCALE_ERROR**2)) if added > 0 else 0.0)


def _tilted(logs: np.ndarray, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each level's product as masses at the scores, and its b. `logs` has its likelihood there."""
    for _ in range(_MOST_STEPS):
        masses = special.softmax(logs + _POWERS[:, :2] @ np.array([a, -b / 2]), axis=0)
        mean, second, third, fourth = _POWERS.T @ masses
        variance, cross, other = second - mean**2, third - mean * second, fourth - second**2
        step_b = 2 * (variance * (second - 1) - cross * mean) / (variance * other - cross**2)
        step_b = np.clip(step_b, _LEAST_CAVITY - b, 0.5)
        step_a = np.clip((cross * step_b / 2 - mean) / variance, -1, 1)
        if not (np.abs(step_a) + np.abs(step_b) > _LAST_STEP).any():
            break
        a, b = a + step_a, b + step_b
    return masses, b
