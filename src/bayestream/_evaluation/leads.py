"""A back-test's forecasts by lead and by series, beside seasonal naive's."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bayestream._distributions.predictive import fields_of, take
from bayestream._evaluation.scores import Scores, label_columns
from bayestream._evaluation.totals import Metrics, Totals
from bayestream._models.description import Outcome

if TYPE_CHECKING:
    import pandas as pd


class Leads(NamedTuple):
    """What sets each forecast of a back-test apart. A row has one for each origin that reaches it.

    Attributes:
        rows: The position in the table of the row that it is of.
        steps: How far ahead it was made, from 1.
        baseline_crps: The CRPS of the seasonal naive forecast from the same origin.
        series: Its position in `keys`.
        keys: A pandas index of the series.
        times: A pandas index of the time that it is for.
        origins: Likewise, the time of the last row that its series had learned.

    Pickles of release 0.2 have only the first three.
    """

    rows: np.ndarray
    steps: np.ndarray
    baseline_crps: np.ndarray
    series: Any = None
    keys: Any = None
    times: Any = None
    origins: Any = None

    @property
    def identities(self) -> "pd.MultiIndex":
        """What matches two models' forecasts. Absent steps share a row, so the time is in it."""
        import pandas as pd

        return pd.MultiIndex.from_arrays([self.rows, self.times, self.steps])

    def metrics(self, scores: Scores, level: float) -> Metrics:
        """The scored forecasts' metrics, with those that only a back-test has."""
        targets, errors = scores.raw_targets_and_errors
        return {
            **scores.metrics(level),
            "baseline_crps": self.baseline_crps[scores.scored],
            "raw_error": errors,
            "absolute_error": np.abs(errors),
            "absolute_target": np.abs(targets),
            "target": scores.targets,
            "squared_target": scores.targets**2,
        }

    def table(self, scores: Scores, level: float) -> "pd.DataFrame":
        """Every scored forecast, by series, origin and lead."""
        import pandas as pd

        order = np.argsort(self.series, kind="stable")
        order = order[scores.scored[order]]
        keys = self.keys[self.series[order]]
        given = {name: keys.get_level_values(name) for name in filter(None, keys.names)}
        ours = {"origin": self.origins[order], "lead": self.steps[order]}
        results = {"outcome": scores.all_targets[order]}
        results |= fields_of(take(scores.predictions, order), level, ())
        taken = {*given, self.times.name}

        def apart(columns: dict[str, Any]) -> dict[str, Any]:
            # The user's names come first: a flight's key may well be called origin.
            return {name + "_" * (name in taken): one for name, one in columns.items()}

        time = {self.times.name: self.times[order]}
        return pd.DataFrame(given | apart(ours) | time | apart(results))


def lead_columns(totals: Totals, outcome: Outcome) -> dict[str, np.ndarray]:
    """From totals of `Leads.metrics`, the columns of `Evaluation.by_lead`."""
    return label_columns(totals, outcome) | {"baseline_crps": totals["baseline_crps"]}


def series_columns(totals: Totals) -> dict[str, np.ndarray]:
    """From totals of `Leads.metrics`, the columns of `Evaluation.by_series`.

    The weighted absolute percentage error is Σ|outcome − mean| / Σ|outcome|, and the bias is
    Σ(mean − outcome) / Σ|outcome|. Both are NaN where every outcome is 0.
    """
    size = np.where(totals["absolute_target"] > 0, totals["absolute_target"], np.nan)
    shares = {"wape": totals["absolute_error"] / size, "bias": -totals["raw_error"] / size}
    others = {name: totals[name] for name in ("crps", "baseline_crps", "coverage")}
    return {"rows": totals["rows"], **shares, **others}


def worst_first(columns: dict[str, np.ndarray]) -> np.ndarray:
    """The order of `series_columns` by WAPE, with NaN last."""
    return np.argsort(-columns["wape"], kind="stable")
