"""The one accumulator of scores: weighted sums for each label, added a chunk at a time."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from bayestream._formula import values
from bayestream._formula.inputs import MISSING

# Even steps in the log of the odds, which tell rare risks apart as finely as common ones.
_EDGES = special.expit(np.linspace(-12, 12, 481))
_RISK_GROUPS, _FEWEST_IN_GROUP = 10, 20

Metrics = Mapping[Any, np.ndarray]
"""By name, a number for each row."""


class Totals:
    """Weighted means of rows' metrics, over all rows and for each label.

    `totals.mean(name)` is the mean over all rows. `totals[name]`, like every other array here, has
    an entry for each of `labels`.
    """

    def __init__(self) -> None:
        self._places: dict[Hashable, int] = {}
        self._sums: dict[Hashable, np.ndarray] = {}
        self._order: list[int] = []

    def add(
        self,
        weights: np.ndarray,
        metrics: Metrics,
        codes: np.ndarray | None = None,
        labels: Sequence[Hashable] = (MISSING,),
    ) -> "Totals":
        """Add rows, each with its position in `labels`. Without `codes` all have the first."""
        used = np.zeros(1, int)
        if codes is not None:
            used, codes = np.unique(codes, return_inverse=True)
        known = [self._places.setdefault(labels[code], len(self._places)) for code in used.tolist()]
        places = None if codes is None else np.array(known, dtype=np.intp)[codes]
        addends = {"rows": np.ones(len(weights)), "weight": weights, "squared_weight": weights**2}
        for name, addend in (addends | {n: weights * one for n, one in metrics.items()}).items():
            total = np.zeros(len(self._places))
            if places is None:
                total[known] = addend.sum()
            else:
                total += np.bincount(places, addend, len(total))
            earlier = self._sums.get(name, np.zeros(0))
            total[: len(earlier)] += earlier
            self._sums[name] = total
        return self

    def __len__(self) -> int:
        return len(self._places)

    def sum(self, name: Hashable) -> float:
        """Over all rows: a metric's weighted sum, or the `"rows"` or their `"weight"`."""
        return float(np.sum(self._sums.get(name, 0.0)))

    def mean(self, name: Hashable) -> float:
        """NaN if there are no rows."""
        return self.sum(name) / (self.sum("weight") or math.nan)

    @property
    def effective_rows(self) -> float:
        """Kish's effective sample size: the rows of equal weight that would measure as closely."""
        return self.sum("weight") ** 2 / (self.sum("squared_weight") or math.inf)

    @property
    def labels(self) -> list[Hashable]:
        """Sorted as a category's levels are."""
        labels = list(self._places)
        return [labels[place] for place in self._sorted()]

    def sums(self, name: Hashable) -> np.ndarray:
        return self._sums.get(name, np.zeros(0))[self._sorted()]

    def __getitem__(self, name: Hashable) -> np.ndarray:
        if name == "rows":
            return self.sums("rows").astype(np.int64)
        if name == "effective_rows":
            return self.sums("weight") ** 2 / self.sums("squared_weight")
        return self.sums(name) / self.sums("weight")

    def _sorted(self) -> list[int]:
        if len(self._order) < len(self):
            ranks = [(one == MISSING, values.level_order(str(one))) for one in self._places]
            self._order = sorted(range(len(ranks)), key=ranks.__getitem__)
        return self._order


class Reliability:
    """How often the answer was yes, among rows of like predicted risk."""

    def __init__(self) -> None:
        self._bins = Totals()

    def add(self, risks: np.ndarray, outcomes: np.ndarray, weights: np.ndarray) -> "Reliability":
        metrics = {"predicted": risks, "observed": outcomes}
        self._bins.add(weights, metrics, np.searchsorted(_EDGES, risks), range(len(_EDGES) + 1))
        return self

    def columns(self, level: float = 0.95) -> dict[str, np.ndarray]:
        """Up to ten groups, with Jeffreys's interval on what was observed."""
        sums = np.array([*map(self._bins.sums, ("rows", "weight", "predicted", "observed"))])
        total = sums[1].sum()
        count = np.clip(total // _FEWEST_IN_GROUP, 1, _RISK_GROUPS)
        # Cut by weight alone, nearly all of a rare event's yeses would fall in one group.
        variances = sums[2] * (1 - sums[2] / sums[1])
        shares = (sums[1] / total + variances / (variances.sum() or 1.0)) / 2
        groups = np.floor(count * (np.cumsum(shares) - shares / 2))
        starts = np.unique(groups, return_index=True)[1]
        rows, weight, risks, yeses = np.add.reduceat(sums, starts, axis=1)
        lower, upper = (
            special.betaincinv(yeses + 0.5, weight - yeses + 0.5, (1 + side * level) / 2)
            for side in (-1, 1)
        )
        observed = yeses / weight
        return {
            "rows": rows.astype(np.int64),
            "predicted": risks / weight,
            "observed": observed,
            "lower": np.minimum(lower, observed),
            "upper": np.maximum(upper, observed),
        }
