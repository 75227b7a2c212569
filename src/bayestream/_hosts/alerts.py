"""How far out an outcome is, by its own prediction: its two-sided tail probability.

An outcome may come hours after its prediction, which is kept meanwhile as a sketch. A Student-t is
kept whole. Any other distribution is kept as points on its cdf, among them the two at which alerts
begin. So `alert` is exactly what the prediction itself would say, and `tail` is interpolated.
"""

from typing import Any

import numpy as np

from bayestream._distributions.predictive import Predictive
from bayestream._distributions.student import StudentT
from bayestream._hosts.live.arrays import Columns
from bayestream._models.description import Outcome

# The chance below each point of the lower half. These include the levels at which a distribution
# that is calibrated on its own errors bends.
_LOWER_LEVELS = np.array([1e-9, 1e-6, 1e-4, 0.001, 0.005, 0.025, 0.05, 0.125, 0.25])
_LEVELS = np.concatenate([_LOWER_LEVELS, [0.5], 1 - _LOWER_LEVELS[::-1]])
# The least chance that is told from none, about as far as 1 - chance can be.
_LEAST = 1e-15
# Beyond this many interquartile ranges, values are spread out as a heavy tail would have them.
_BODY = 1.5
# Each alert's edge adds two points.
SKETCH_WIDTHS = {"student": 3, "values": len(_LEVELS) + 4, "scores": len(_LEVELS) + 4}


def tail(prediction: Any, targets: np.ndarray, outcome: Outcome) -> np.ndarray:
    """Twice the chance of an outcome as high as each target, or as low, whichever is less.

    The target's own chance counts on both sides, so among whole numbers a tail under P comes no
    more often than P. It is NaN for a row with no target or no prediction, and for a share of
    several yes/no trials, since what is predicted is one trial.

    Args:
        prediction: Of the outcomes themselves, as `predict` gives it. Only its `cdf` is used.
        targets: On the formula's scale, as `interface.outcomes` gives them.
        outcome: What the model predicts.
    """
    is_known = np.isin(targets, (0, 1)) if outcome is Outcome.YES_OR_NO else ~np.isnan(targets)
    targets = np.where(is_known, targets, 0.0)
    below = _value_below(targets, outcome in (Outcome.COUNT, Outcome.YES_OR_NO))
    smaller = np.minimum(prediction.cdf(targets), 1 - prediction.cdf(below))
    return np.where(is_known, np.clip(2 * smaller, 0, 1), np.nan)


def _value_below(values: np.ndarray, is_whole: Any) -> np.ndarray:
    """The next outcome down, whose cdf leaves out any lump of chance on the value itself."""
    return np.where(is_whole, np.ceil(values) - 1, np.nextafter(values, -np.inf))


def sketch(prediction: Predictive, alert: float) -> Columns:
    """A row of numbers for each row predicted, under a name that says their meaning."""
    from scipy import special

    if isinstance(prediction, StudentT):
        parts = prediction.mean, prediction.scale, prediction.degrees_of_freedom
        return {"student": np.column_stack(np.broadcast_arrays(*parts))}
    levels = _LEVELS.copy()
    levels[[0, -1]] = min(levels[0], alert / 20), max(levels[-1], 1 - alert / 20)
    values = prediction.quantile(np.append(levels, [alert / 2, 1 - alert / 2])[:, None])
    values = np.where(np.isinf(values), values[len(_LEVELS) // 2], values)
    is_whole = (values == np.rint(values)).all(axis=0)
    values = np.sort(np.vstack([values, _value_below(values[-2:], is_whole)]), axis=0)
    chances = np.maximum.accumulate(prediction.cdf(values), axis=0)
    scores = special.ndtri(np.clip(chances, _LEAST, 1 - _LEAST)).astype(np.float32)
    return {"values": values.T, "scores": scores.T}


def sketched_tails(sketches: Columns, targets: np.ndarray, outcome: Outcome) -> np.ndarray:
    """Each target's tail, by whichever sketch its row has; NaN if it has none."""
    found = np.full(len(targets), np.nan)
    if "student" in sketches:
        found = tail(StudentT(*sketches["student"].T), targets, outcome)
    if "values" in sketches:
        points = _Points(sketches["values"], sketches["scores"].astype(np.float64))
        found = np.fmin(found, tail(points, targets, outcome))
    return found


class _Points:
    """A cdf through points, straight in normal scores between them, and level past the ends."""

    def __init__(self, values: np.ndarray, scores: np.ndarray) -> None:
        self._values, self._scores = values, scores

    def cdf(self, y: np.ndarray) -> np.ndarray:
        from scipy import special

        values, rows, count = self._values, np.arange(len(y)), self._values.shape[1]
        y = np.where((values == np.rint(values)).all(axis=1), np.floor(y), y)
        y = np.clip(y, values[:, 0], values[:, -1])
        left = np.clip((values <= y[:, None]).sum(axis=1) - 1, 0, count - 1)
        ends = rows, np.array([left, np.minimum(left + 1, count - 1)])
        centre = values[:, count // 2]
        with np.errstate(all="ignore"):
            unit = _BODY * (values[:, count // 2 + 1] - values[:, count // 2 - 1])
            unit = np.where(unit > 0, unit, 1.0)
            at, start, end = np.arcsinh((np.vstack([y, values[ends]]) - centre) / unit)
            along = (at - start) / (end - start)
        first, last = self._scores[ends]
        chances: np.ndarray = special.ndtr(first + np.where(along > 0, along, 0) * (last - first))
        return chances
