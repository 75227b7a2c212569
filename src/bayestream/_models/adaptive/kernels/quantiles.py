"""Quantile tracking: the standardised errors' quantiles at fixed levels, by stochastic gradient.

    q_τ ← q_τ + step × (τ − 1[e ≤ q_τ])

Between these knots, a quantile is linear in the logit of its level, so the density is made of
pieces of logistic densities. Beyond the outermost, the tails are generalised Pareto.
"""

import math

import numpy as np

from bayestream._jit.compiler import inlined
from bayestream._models.adaptive.kernels.state import KNOTS, LEVELS, LOGITS, Record

# The logistic distribution whose mean absolute value is 1.
FIRST_KNOTS = LOGITS / math.log(4)
# The knots remember about 1,000 rows, and the first ones count for 60.
RATE, PRIOR_ROWS = 0.001, 60.0
# Until then they take this many times the step of a plain running estimate, so that early misses
# are made up for, and a short stream's coverage is on the mark too.
EAGERNESS = 3.0
# The most that all the forecasts which await their targets may count for together.
LATE_RATE = 0.1
# Nor does late feedback push a knot that has since moved this many noise units past the error.
OVERSHOOT = 3.0
# A miss moves a knot by at most this many logits, which gives the outermost a longer memory.
LARGEST_STEP = 0.7
# The least slope of quantile on logit: for steps, so that knots which have met can part again,
LEAST_STEP_SLOPE = 0.05
# and for forecasts, so that the density is finite.
LEAST_SLOPE = 0.005
# The outermost pieces, which set the tails' scale, are at least this share as long as the next. A
# Normal's have 0.83; so few errors fall there that they could not be left to the data alone.
LEAST_TAIL = 0.7
# Knots stay within this many noise units, so that outliers cannot drag the mean far.
REACH = 100.0
# The shape of the generalised Pareto tails, which fall as Student's t with 5 degrees of freedom.
TAIL_SHAPE = 0.2
_MIDDLE = KNOTS // 2
WIDTHS = np.diff(LOGITS)


def _stretched(logits: np.ndarray) -> np.ndarray:
    """The axis on which quantiles are piecewise linear: the logit, drawn out in the tails."""
    inside = np.clip(logits, LOGITS[0], LOGITS[-1])
    return inside + np.copysign(np.expm1(TAIL_SHAPE * np.abs(logits - inside)) / TAIL_SHAPE, logits)


def unstretched(positions: np.ndarray) -> np.ndarray:
    """The inverse of `_stretched`."""
    inside = np.clip(positions, LOGITS[0], LOGITS[-1])
    beyond = np.log1p(TAIL_SHAPE * np.abs(positions - inside)) / TAIL_SHAPE
    return inside + np.copysign(beyond, positions)


def located(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The piece in which a level falls, and how far along it, from 0 to 1 unless in a tail."""
    positions = _stretched(logits)
    piece = np.searchsorted(LOGITS[1:-1], positions)
    return piece, (positions - LOGITS[piece]) / WIDTHS[piece]


def _moment_weights() -> tuple[np.ndarray, np.ndarray]:
    """The mean is linear in the knots and the mean square quadratic: these are the weights."""
    # Logits past 60 add under 1e-14 to either, and 48 nodes a piece are enough.
    edges = np.concatenate([[-60.0], LOGITS, [60.0]])
    nodes, weights = np.polynomial.legendre.leggauss(48)
    halves = np.diff(edges)[:, None] / 2
    logits = (edges[:-1, None] + halves * (nodes + 1)).ravel()
    masses = (halves * weights).ravel() / (2 + 2 * np.cosh(logits))
    piece, along = located(logits)
    basis = np.eye(KNOTS)[piece] * (1 - along[:, None]) + np.eye(KNOTS)[piece + 1] * along[:, None]
    return masses @ basis, basis.T @ (masses[:, None] * basis)


MEAN_WEIGHTS, SQUARE_WEIGHTS = _moment_weights()
_BELOW, _ABOVE = np.maximum(np.arange(KNOTS) - 1, 0), np.minimum(np.arange(KNOTS) + 1, KNOTS - 1)
_PER_LOGIT = 1 / (LOGITS[_ABOVE] - LOGITS[_BELOW])
_LOGITS_PER_LEVEL = 1 / (LEVELS * (1 - LEVELS))


@inlined
def forecast(knots: np.ndarray, errors: float, issued: np.ndarray) -> float:
    """Write strictly rising knots of mean zero to `issued`; returns the mean that was taken off."""
    # A noise level learned from few errors is itself uncertain: stretch the tails, as Student's t.
    stretch = 1 / max(errors, 1.0)
    issued[_MIDDLE] = knots[_MIDDLE]
    for outward in range(1, _MIDDLE + 1):
        upper, lower = _MIDDLE + outward, _MIDDLE - outward
        factor = 1 + stretch * LOGITS[upper]
        least = LEAST_SLOPE * (LOGITS[upper] - LOGITS[upper - 1])
        issued[upper] = issued[upper - 1] + max(factor * (knots[upper] - knots[upper - 1]), least)
        issued[lower] = issued[lower + 1] - max(factor * (knots[lower + 1] - knots[lower]), least)
    mean = 0.0
    for k in range(KNOTS):
        mean += MEAN_WEIGHTS[k] * issued[k]
    for k in range(KNOTS):
        issued[k] -= mean
    return mean


@inlined
def learn(
    running: Record, issued: np.ndarray, standardised: float, error: float, share: float, lead: int
) -> None:
    """A Newton step on each knot's pinball loss, with the density read from its neighbours.

    Args:
        running: Holds the knots.
        issued: The knots that the row was forecast with.
        standardised: The target on their scale, whose zero is the mean.
        error: The target on the scale of the knots held, whose zero is the corrected line.
        share: The row's weight over the typical one.
        lead: The delay, plus one.
    """
    knots = running.knots
    # Feedback that comes late must be gentle, or it would overshoot before it saw its own effect.
    count = running.errors / (1 + (EAGERNESS - 1) / lead) + PRIOR_ROWS
    rate = share * min(max(RATE, 1 / count), LATE_RATE / lead)
    for k in range(KNOTS):
        # The slope is the one issued: the present one would compound over a run of late misses.
        slope = (issued[_ABOVE[k]] - issued[_BELOW[k]]) * _PER_LOGIT[k] + LEAST_STEP_SLOPE
        step = slope * min(rate * _LOGITS_PER_LEVEL[k], LARGEST_STEP)
        step *= LEVELS[k] - (standardised <= issued[k])
        if (knots[k] - error) * math.copysign(1.0, step) < OVERSHOOT:
            knots[k] = min(max(knots[k] + step, -REACH), REACH)
    for k in range(1, KNOTS):
        at = k
        while at > 0 and knots[at] < knots[at - 1]:
            knots[at], knots[at - 1] = knots[at - 1], knots[at]
            at -= 1
    knots[0] = min(knots[0], knots[1] - LEAST_TAIL * (knots[2] - knots[1]))
    knots[-1] = max(knots[-1], knots[-2] + LEAST_TAIL * (knots[-2] - knots[-3]))
