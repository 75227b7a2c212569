"""Whether the rows bear out what a model assumes of its target, its noise and its weights.

These faults spoil coefficients and means even where predictions are covered at their levels, so
`fit` looks for them as well as `evaluate`.
"""

import math
from collections import defaultdict

import numpy as np
from scipy import special

from bayestream._core.words import figure, share
from bayestream._distributions.scales import SCALES, Scale
from bayestream._evaluation.diagnostics import TargetShape
from bayestream._evaluation.scores import Scores
from bayestream._evaluation.totals import Totals
from bayestream._formula.expressions import quoted
from bayestream._formula.table import Table
from bayestream._models.description import Description, Outcome
from bayestream._report.advice import RARE, Finding, can_forget, likelihood_of, on_family

# An interval that should be this many times as wide covers 91% in place of 95%.
_MATERIAL_WIDTH = 1.15
_FEWEST_IN_LEVEL = 10
# A lift that is off by so many standard errors is outside its own interval.
_MATERIAL_BIAS = 2.0
# Whole weights are taken for counts of rows, unless there are many, and they are large and
# hardly ever 1.
_MANY_WEIGHTS, _LARGE_WEIGHT, _HARDLY_EVER = 200, 20, 0.01


class Assumptions:
    """Takes rows a chunk at a time, and keeps only totals."""

    def __init__(self, weight: str | None) -> None:
        self.target, self._weight, self._weights = TargetShape(), weight, Totals()
        self._noise = defaultdict[str, Totals](Totals)

    @staticmethod
    def need_errors(model: Description) -> bool:
        """Whether `add` could find more than `add_outcomes` does."""
        return bool(_categories_of_equal_noise(model)) or _needs_symmetry(model)

    def add(self, model: Description, table: Table, scores: Scores) -> None:
        self.add_outcomes(scores.targets, scores.weights)
        self.target.add_errors(errors := scores.standardised_errors)
        metrics = {"size": np.abs(errors), "square": errors**2}
        if (categories := _categories_of_equal_noise(model)) and scores.scale:
            metrics |= _raw_misses(SCALES[scores.scale], scores)
        for name in categories:
            scores.add_to(self._noise[name], metrics, *table.column(name).levels())

    def add_outcomes(self, targets: np.ndarray, weights: np.ndarray) -> None:
        self.target.add_targets(targets)
        if self._weight is not None:
            metrics = {"value": weights, "square": weights**2}
            metrics |= {"fractional": weights % 1 > 0, "one": weights == 1}
            self._weights.add(np.ones(len(weights)), metrics)

    def findings(self, model: Description) -> list[Finding]:
        found = [self._on_yes_or_no(model), self._on_mean(model), self._on_weights(model)]
        found += [_on_noise(model, name, totals) for name, totals in self._noise.items()]
        return [finding for finding in found if finding]

    def _on_yes_or_no(self, model: Description) -> Finding | None:
        if model.outcome is not Outcome.NUMBER or model.forecasts or not self.target.is_zero_or_one:
            return None
        return Finding(
            "yes_or_no_target",
            "The target is only ever 0 or 1.",
            "This model takes it for any number, so it can give a risk below 0 or above 1.",
            "Try --likelihood bernoulli, which fits a GLM.",
        )

    def _on_mean(self, model: Description) -> Finding | None:
        target = self.target
        if _needs_symmetry(model) and (target.skew or target.is_often_zero):
            sort = "is often 0" if target.is_often_zero else "has errors that are skewed"
            evidence = f"Student's likelihood follows the typical row, and the target {sort}."
            remedy = on_family(model, target) or "For the mean, leave out --likelihood student."
        elif model.transformed_target and target.is_often_zero and on_family(model, target):
            evidence = (
                f"{share(target.zeros)} of the targets are 0, so {model.transformed_target} is far "
                f"from Normal, and undoing it misses the mean of {model.target}."
            )
            remedy = on_family(model, target)
        else:
            return None
        return Finding("biased_mean", "Means and effects may be far off.", evidence, remedy)

    def _on_weights(self, model: Description) -> Finding | None:
        weights = self._weights
        # A rate's weight is its exposure, and a share's is its number of trials.
        is_rate = model.outcome in (Outcome.COUNT, Outcome.YES_OR_NO) and not self.target.is_whole
        if is_rate or likelihood_of(model) == "tweedie" or not _has_model_based_intervals(model):
            return None
        are_large = weights.mean("value") >= _LARGE_WEIGHT and weights.mean("one") < _HARDLY_EVER
        if weights.sum("fractional"):
            sign = "They are not whole numbers"
        elif are_large and weights.sum("rows") >= _MANY_WEIGHTS:
            sign = f"They average {figure(weights.mean('value'), 3)}"
        else:
            return None
        # The square root of the rows that they count for, over Kish's effective sample size.
        ratio = math.sqrt(weights.sum("square") / weights.sum("value"))
        if not _is_material(ratio):
            return None
        return Finding(
            "sampling_weights",
            f"The weights in {self._weight!r} look like sampling weights.",
            f"{sign}, but the model counts a weight of 2 as two rows. If they are not counts, "
            f"intervals of effects should be about {figure(ratio, 2)} times as wide.",
            "For sampling weights, add --robust.",
        )


def _on_noise(model: Description, category: str, totals: Totals) -> Finding | None:
    """Levene's test of each level against the rest, with Bonferroni's allowance for the others.

    A level's interval should widen by Welch's standard error over the pooled one. Under a log
    target the noise is also part of the raw mean, which no wider interval mends.
    """
    rows, weight = totals["effective_rows"], totals.sums("weight")
    other_rows, other_weight = rows.sum() - rows, weight.sum() - weight
    with np.errstate(all="ignore"):
        other_size, other_square = (_of_others(totals, name) for name in ("size", "square"))
        variance = (totals.mean("square") - totals.mean("size") ** 2) * (1 / rows + 1 / other_rows)
        levene = np.abs(totals["size"] - other_size) / np.sqrt(variance)
        welch = totals["square"] / weight + other_square / other_weight
        pooled = totals.mean("square") * (1 / weight + 1 / other_weight)
        noise, width = np.sqrt([totals["square"] / other_square, welch / pooled])
    is_significant = 2 * special.ndtr(-levene) * len(totals) < RARE
    is_significant &= np.minimum(rows, other_rows) >= _FEWEST_IN_LEVEL
    unequal = [at for at in np.flatnonzero(is_significant) if _is_material(width[at])]
    results, remedies = [], []
    if unequal and _has_model_based_intervals(model):
        # An interval that is too narrow matters most. Two levels share one interval.
        at = max(unequal, key=lambda at: (round(width[at], 6), noise[at]))
        times = figure(width[at], 2)
        results.append(f"the interval of its effect should be about {times} times as wide")
        remedies.append("Add --robust.")
    if totals.sum("raw") and (biased := is_significant & _has_biased_lift(totals)).any():
        at = at if results else np.argmax(np.where(biased, noise, 0))
        results.append(f"a lift in {model.target} from this model would be wrong")
        remedies.append(f"For a lift, use --robust with the target {quoted(str(model.target))}.")
    if not results:
        return None
    return Finding(
        "unequal_noise",
        f"The noise differs among the levels of {category!r}.",
        f"The errors of {totals.labels[at]!r:.80} are {figure(noise[at], 2)} times the size of the "
        f"others', so {', and '.join(results)}.",
        " ".join(remedies),
    )


def _of_others(totals: Totals, name: str) -> np.ndarray:
    """For each level, a metric's mean over all the other levels."""
    weights = totals.sums("weight")
    return (totals.sum(name) - totals.sums(name)) / (weights.sum() - weights)


def _has_biased_lift(totals: Totals) -> np.ndarray:
    """Whether a level's raw mean is missed by another share than the other levels' is."""
    rows = totals["effective_rows"]
    with np.errstate(all="ignore"):
        mean, others = totals["raw"], _of_others(totals, "raw")
        bias = totals["miss"] / mean - _of_others(totals, "miss") / others
        variance = totals["squared_miss"] / mean**2 / rows
        variance += _of_others(totals, "squared_miss") / others**2 / (rows.sum() - rows)
        return np.asarray(np.abs(bias) > _MATERIAL_BIAS * np.sqrt(variance))


def _raw_misses(scale: Scale, scores: Scores) -> dict[str, np.ndarray]:
    """Each raw target less its predicted raw mean, by two-point Gauss-Hermite quadrature.

    Every row gets the median `std`, since a replay's first predictions are so wide that their raw
    means would swamp all the rest.
    """
    std = np.median(scores.stds) if len(scores) else 0.0
    centres, raw = scores.targets - std * scores.standardised_errors, scale.inverse(scores.targets)
    with np.errstate(all="ignore"):
        misses = raw - (scale.inverse(centres - std) + scale.inverse(centres + std)) / 2
        return {"raw": raw, "miss": misses, "squared_miss": misses**2}


def _is_material(width_ratio: float) -> bool:
    return not 1 / _MATERIAL_WIDTH < width_ratio < _MATERIAL_WIDTH


def _has_model_based_intervals(model: Description) -> bool:
    """Whether `--robust` could be added."""
    return can_forget(model) and not (model.settings.get("robust") or model.settings.get("cluster"))


def _categories_of_equal_noise(model: Description) -> list[str]:
    """The categories whose effects rest on one size of Normal noise for all levels."""
    is_equal = likelihood_of(model) in (None, "normal") and not model.settings.get("noise")
    # A lift undoes the target's function with that one noise, even where intervals are robust.
    has_lift = model.design.target_function in SCALES and can_forget(model)
    if not (is_equal and (_has_model_based_intervals(model) or has_lift)):
        return []
    return [name for name in model.design.kinds if name in model.design.categories]


def _needs_symmetry(model: Description) -> bool:
    return likelihood_of(model) == "student" and can_forget(model)
