"""Scores apart for each label, or each size of risk, added up a chunk at a time."""

from collections.abc import Hashable, Sequence

import numpy as np
from scipy import special

from bayestream._evaluation.scores import Scores
from bayestream._formula import values
from bayestream._formula.columns import Column
from bayestream._models.description import Outcome

MISSING = "(missing)"
# Even steps in the log of the odds, which tell rare risks apart as finely as common ones.
_EDGES = special.expit(np.linspace(-12, 12, 481))
_RISK_GROUPS, _FEWEST_IN_GROUP = 10, 20


class Breakdown:
    """For each label, its scored rows and their mean scores at one level."""

    def __init__(self, level: float) -> None:
        self.level = level
        self._places: dict[Hashable, int] = {}
        self._sums: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self._places)

    def add_column(self, scores: Scores, column: Column) -> None:
        """Add rows by their labels in a column. Those with none are a group too."""
        codes, labels = column.levels()
        self.add(scores, codes, [MISSING if one is None else one for one in [*labels, None]])

    def add(
        self, scores: Scores, codes: np.ndarray, labels: Sequence[Hashable], **extra: np.ndarray
    ) -> None:
        """Add rows, each with its position in `labels`, and any further figures to average."""
        used, codes = np.unique(codes[scores.scored], return_inverse=True)
        known = [self._places.setdefault(labels[code], len(self)) for code in used.tolist()]
        places, weights = np.array(known, dtype=np.intp)[codes], scores.weights
        figures = self._figures(scores) | {name: one[scores.scored] for name, one in extra.items()}
        addends = {"rows": None, "weight": weights, "squared_weight": weights**2}
        addends |= {name: weights * figure for name, figure in figures.items()}
        for name, addend in addends.items():
            total = np.bincount(places, addend, len(self)).astype(np.float64)
            earlier = self._sums.get(name, np.zeros(0))
            total[: len(earlier)] += earlier
            self._sums[name] = total

    def _figures(self, scores: Scores) -> dict[str, np.ndarray]:
        _, _, covered, score = scores.intervals(self.level)
        figures = {"coverage": covered, "interval_score": score}
        figures |= {"crps": scores.crps, "rmse": scores.errors**2}
        if scores.outcome is Outcome.YES_OR_NO:
            figures |= {"log_loss": -scores.log_densities}
            figures |= {"predicted": scores.means, "observed": scores.targets}
        return figures

    @property
    def labels(self) -> list[Hashable]:
        """Sorted as a category's levels are."""
        return sorted(self._places, key=lambda one: (one == MISSING, values.level_order(str(one))))

    def columns(self) -> dict[str, np.ndarray]:
        """`rows` and each score, in the order of `labels`."""
        sums = self._in_order()
        rows, weight, _ = (sums.pop(name) for name in ("rows", "weight", "squared_weight"))
        means = {name: total / weight for name, total in sums.items()}
        return {"rows": rows.astype(np.int64), **means, "rmse": np.sqrt(means["rmse"])}

    def trials(self) -> np.ndarray:
        """For each label, how many rows of equal weight would measure a share as closely."""
        sums = self._in_order()
        return sums["weight"] ** 2 / sums["squared_weight"]

    def _in_order(self) -> dict[str, np.ndarray]:
        order = [self._places[label] for label in self.labels]
        return {name: total[order] for name, total in self._sums.items()}


class Reliability:
    """How often the answer was yes, among rows of like predicted risk."""

    def __init__(self) -> None:
        # For each narrow range of risk: its rows, their weight, and by weight the risks and yeses.
        self._sums = np.zeros((4, len(_EDGES) + 1))

    def add(self, scores: Scores) -> None:
        places, weights = np.searchsorted(_EDGES, scores.means), scores.weights
        addends = None, weights, weights * scores.means, weights * scores.targets
        self._sums += [np.bincount(places, addend, len(_EDGES) + 1) for addend in addends]

    def columns(self, level: float = 0.95) -> dict[str, np.ndarray]:
        """Up to ten groups, with Jeffreys's interval on what was observed."""
        sums = self._sums[:, self._sums[0] > 0]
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
