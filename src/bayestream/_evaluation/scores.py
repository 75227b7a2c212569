"""Predictions beside their outcomes, and each row's scores."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayestream._distributions.predictive import Predictive, check_level, crps
from bayestream._distributions.scales import SCALES
from bayestream._evaluation.totals import Metrics, Totals
from bayestream._formula.inputs import MISSING
from bayestream._models.description import Description, Outcome

# The levels at which a picture of calibration shows the coverage.
CALIBRATION_LEVELS = [*(step / 20 for step in range(1, 20)), 0.99]
# Errors are counted in predictive standard deviations up to this many, so that one wild target
# cannot hide what the other errors show.
_LARGEST_ERROR = 10.0


class Intervals(NamedTuple):
    """The scored rows' intervals at one level.

    Attributes:
        covered: How far each outcome counts as inside, from 0 to 1.
        score: The width, plus 2 / (1 − level) times any miss.
    """

    lower: np.ndarray
    upper: np.ndarray
    covered: np.ndarray
    score: np.ndarray


class Scores:
    """Some rows' predictions and outcomes. Arrays cover the scored rows only, unless they say so.

    Attributes:
        predictions: The `Predictive` of every row.
        all_targets: The outcome of every row, with NaN where a value is missing.
        scored: For every row, whether it counts: it is past the warm-up, and has an outcome, a
            weight and a finite `std`.
        scale: The name in `SCALES` of the function that the targets are of the raw ones, if any.
    """

    # With no description, the outcome is any number.
    outcome, _has_atoms = Outcome.NUMBER, False
    scale: str | None = None

    def __init__(
        self,
        predictions: Predictive,
        targets: np.ndarray,
        weights: np.ndarray,
        description: Description | None,
        warm_up: int = 0,
        original_scale: bool = False,
    ) -> None:
        if description is not None:
            self.outcome, self._has_atoms = description.outcome, _may_have_atoms(description)
            if description.design.target_function in SCALES:
                self.scale = description.design.target_function
        if original_scale and self.scale:
            predictions = predictions.on_original_scale()
            targets, self.scale = SCALES[self.scale].inverse(targets), None
        self.predictions, self.all_targets = predictions, targets
        std = predictions.std
        self.scored = np.isfinite(std) & ~np.isnan(targets) & (weights > 0)
        self.scored[:warm_up] = False
        self.targets, self.weights = targets[self.scored], weights[self.scored]
        self.means, self.stds = predictions.mean[self.scored], std[self.scored]

    def __setstate__(self, saved: dict[str, Any]) -> None:
        # Release 0.2 had another name for it.
        if "_is_lumpy" in saved:
            saved["_has_atoms"] = saved.pop("_is_lumpy")
        vars(self).update(saved)

    def __len__(self) -> int:
        return len(self.weights)

    def keep(self, chosen: np.ndarray) -> None:
        """Score only the chosen ones of all the rows. Call it before asking for any score."""
        kept = chosen[self.scored]
        self.scored = self.scored & chosen
        self.targets, self.weights = self.targets[kept], self.weights[kept]
        self.means, self.stds = self.means[kept], self.stds[kept]

    def average(self, values: np.ndarray) -> float:
        """The mean by weight; NaN if no row is scored."""
        return Totals().add(self.weights, {"values": values}).mean("values")

    def add_to(
        self, totals: Totals, metrics: Metrics, codes: np.ndarray, labels: Iterable[Any] = ()
    ) -> Totals:
        """Add the scored rows' metrics by label, given every row's code.

        By default the codes are the labels. The code -1 and the label None are `MISSING`.
        """
        labels = labels or range(codes.max(initial=0) + 1)
        named = [MISSING if one is None else one for one in [*labels, None]]
        return totals.add(self.weights, metrics, codes[self.scored], named)

    def metrics(self, level: float) -> Metrics:
        """What is averaged for a label. `label_columns` turns the totals into its scores."""
        _, _, covered, score = self.intervals(level)
        metrics = {"coverage": covered, "interval_score": score}
        metrics |= {"crps": self.crps, "squared_error": self.errors**2}
        if self.outcome is Outcome.YES_OR_NO:
            metrics |= {"log_loss": -self.log_densities}
            metrics |= {"predicted": self.means, "observed": self.targets}
        return metrics

    @property
    def errors(self) -> np.ndarray:
        return self.targets - self.means

    @cached_property
    def standardised_errors(self) -> np.ndarray:
        """Each error over its predicted `std`, capped."""
        with np.errstate(all="ignore"):
            return np.nan_to_num(self.errors / self.stds).clip(-_LARGEST_ERROR, _LARGEST_ERROR)

    @property
    def raw_targets_and_errors(self) -> tuple[np.ndarray, np.ndarray]:
        """With the log or the root of the target undone, for errors that are shares of it."""
        if self.scale is None:
            return self.targets, self.errors
        targets = SCALES[self.scale].inverse(self.targets)
        return targets, targets - self.predictions.on_original_scale().mean[self.scored]

    @cached_property
    def crps(self) -> np.ndarray:
        """The continuous ranked probability score. For yes or no, it is the Brier score."""
        if self.outcome is Outcome.YES_OR_NO:
            return self._over_trials((1 - self.means) ** 2, self.means**2)
        with np.errstate(invalid="ignore"):
            return crps(self.predictions, self.all_targets)[self.scored]

    @cached_property
    def log_densities(self) -> np.ndarray:
        logpdf = self.predictions.logpdf
        if self.outcome is Outcome.YES_OR_NO:
            return self._over_trials(logpdf(1)[self.scored], logpdf(0)[self.scored])
        return logpdf(self.all_targets)[self.scored]

    def intervals(self, level: float) -> Intervals:
        tail = check_level(level)
        lower, upper = (end[self.scored] for end in self.predictions.interval(level))
        miss = np.maximum(np.maximum(lower - self.targets, self.targets - upper), 0)
        covered = self.covered(level) if self._has_atoms else 1.0 * (miss == 0)
        return Intervals(lower, upper, covered, upper - lower + miss / tail)

    def covered(self, level: float) -> np.ndarray:
        """How far each outcome counts as inside the central interval of this level.

        A whole number at an interval's end is an atom of probability, of which the level needs only
        part. It counts by that part, so that a sound model's coverage is its level. This is the
        non-randomised probability integral transform of Czado, Gneiting and Held (2009).
        """
        tail = check_level(level)
        if self.outcome is Outcome.YES_OR_NO:
            no = 1 - self.means
            return self._over_trials(_overlap(no, 1.0, tail), _overlap(0.0, no, tail))
        return _overlap(*self._pit_ends, tail)

    @cached_property
    def _pit_ends(self) -> tuple[np.ndarray, np.ndarray]:
        """The probability integral transform: the chance of less, and of no more, than each."""
        at_most = self.predictions.cdf(self.all_targets)[self.scored]
        if not self._has_atoms:
            return at_most, at_most
        return _chance_below(self.predictions, self.all_targets)[self.scored], at_most

    def _over_trials(self, if_yes: np.ndarray, if_no: np.ndarray) -> np.ndarray:
        """A target between 0 and 1 is the share of a row's trials that were a yes."""
        yes = self.targets
        return yes * np.where(yes > 0, if_yes, 0) + (1 - yes) * np.where(yes < 1, if_no, 0)


def label_columns(totals: Totals, outcome: Outcome) -> dict[str, np.ndarray]:
    """From totals of `Scores.metrics`, the columns of `Evaluation.by`."""
    names = ["rows", "coverage", "interval_score", "crps"]
    risks = ["log_loss", "predicted", "observed"] * (outcome is Outcome.YES_OR_NO)
    rmse = {"rmse": np.sqrt(totals["squared_error"])}
    return {name: totals[name] for name in names} | rmse | {name: totals[name] for name in risks}


def _may_have_atoms(description: Description) -> bool:
    """Whether a value may have a probability of its own, and not only a density.

    A forecast may be of counts, or rest on its floor, series by series.
    """
    return description.outcome is not Outcome.NUMBER or description.forecasts


def ends_covered(
    predictions: Predictive, fields: Metrics, description: Description, level: float
) -> dict[str, np.ndarray]:
    """What `Scores.covered` would give an outcome at the `lower` or the `upper` of the fields.

    With these, a host can score a late outcome though it has not kept the whole prediction.
    """
    if not _may_have_atoms(description) or description.outcome is Outcome.YES_OR_NO:
        return {}
    tail, ends = check_level(level), {f"{end}_covered": fields[end] for end in ("lower", "upper")}
    return {
        name: _overlap(_chance_below(predictions, end), predictions.cdf(end), tail)
        for name, end in ends.items()
    }


def _chance_below(predictions: Predictive, values: np.ndarray) -> np.ndarray:
    return np.asarray(predictions.cdf(np.nextafter(values, -np.inf)))


def _overlap(below: np.ndarray | float, at_most: np.ndarray | float, tail: float) -> np.ndarray:
    """The share of each span of probability that lies between the two tails."""
    span = np.subtract(at_most, below)
    inside = np.clip(at_most, tail, 1 - tail) - np.clip(below, tail, 1 - tail)
    is_central = np.asarray((tail <= at_most) & (below <= 1 - tail), dtype=np.float64)
    return np.divide(inside, span, out=is_central, where=span > 0)
