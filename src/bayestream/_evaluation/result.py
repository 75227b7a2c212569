"""`evaluate`, and what it returns."""

import copy
import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bayestream._core.errors import DataError, SettingError
from bayestream._core.renumbering import renumbering_rows
from bayestream._distributions.predictive import check_level
from bayestream._evaluation.leads import Leads, lead_columns, series_columns, worst_first
from bayestream._evaluation.replay import Replay
from bayestream._evaluation.scores import Scores, label_columns
from bayestream._evaluation.totals import Reliability, Totals
from bayestream._formula.inputs import MISSING
from bayestream._formula.table import as_table
from bayestream._models.base import Model
from bayestream._models.description import Outcome

if TYPE_CHECKING:
    import pandas as pd


def evaluate(
    model: Model,
    data: Any,
    y: Any = None,
    *,
    delay: int | None = None,
    warm_up: int = 0,
    weight: Any = None,
    horizon: int | None = None,
) -> "Evaluation":
    """Replay rows through a copy of the model, predicting each before it is learned.

    Args:
        model: Any model, new or not. It is left as it is.
        data: The rows in the order they happened, as for `learn`.
        y: Values that stand for the raw target column.
        delay: How many further rows arrive before a row's target is known: row t is predicted
            from the rows up to t − 1 − `delay`. By default an `Adaptive`'s own, or else 0.
        warm_up: How many of the first rows are learned but not scored.
        weight: Values, or a column's name. A row of weight 2 counts twice in learning and in
            every score.
        horizon: For a `Forecaster`, back-test from rolling origins at each lead up to this many
            steps, each series on its own clock. See `Evaluation.by_lead`, `by_series` and `table`.

    Raises:
        DataError: As for `learn`.
        ValueError: `delay` is not the one that an `Adaptive` was made with.
    """
    if not isinstance(model, Model):
        raise SettingError(f"Expected a model to evaluate, but got {type(model).__name__}.")
    learner, table = copy.deepcopy(model), as_table(data)
    replay = Replay(learner, delay, warm_up)
    if horizon is not None:
        from bayestream._evaluation.backtest import backtest, check_horizon

        check_horizon(model, horizon, delay, weight)
        return Evaluation(*backtest(learner, table, y, int(horizon), warm_up), len(table))
    scores = replay.run(table, y, weight)
    with renumbering_rows(lambda row: len(table) + row):
        replay.finish(weight)
    return Evaluation(scores)


class Evaluation:
    """How well a model predicted rows that it had not yet learned.

    Every score is a mean over the scored rows, by weight, and is NaN if there are none. Scores are
    on the scale of the formula's target, so on the log scale for `log(y) ~ x`. In a back-test, each
    forecast counts as a row.

    Attributes:
        predictions: The `Predictive` of every row, scored or not.
        targets: The outcome of every row, with NaN where a value is missing.
        unscored: How many rows the scores leave out: those of the warm-up, and those with a
            missing value, an infinite `std` or a weight of 0.
    """

    def __init__(self, scores: Scores, leads: Leads | None = None, rows: int = 0) -> None:
        self._scores, self._leads = scores, leads
        self._rows = len(scores.scored) if leads is None else rows
        self.predictions, self.targets = scores.predictions, scores.all_targets
        self.unscored = len(self.targets) - len(scores)

    def __setstate__(self, saved: dict[str, Any]) -> None:
        if "_scores" not in saved:
            # Release 0.1 kept only the scored rows' weights, and nothing of the model.
            weights = np.zeros(len(saved["targets"]))
            weights[saved["_scored"]] = saved["_weights"]
            saved = vars(Evaluation(Scores(saved["predictions"], saved["targets"], weights, None)))
        vars(self).update(saved)

    @cached_property
    def rmse(self) -> float:
        """The root mean square error of the predicted means. Lower is better."""
        return math.sqrt(self._scores.average(self._scores.errors**2))

    @cached_property
    def crps(self) -> float:
        """The mean continuous ranked probability score, in the target's units. Lower is better."""
        return self._scores.average(self._scores.crps)

    @cached_property
    def log_score(self) -> float:
        """The mean log density of the outcomes. Higher is better."""
        return self._scores.average(self._scores.log_densities)

    @property
    def log_loss(self) -> float:
        """For yes or no, minus `log_score`; otherwise NaN. Lower is better."""
        return -self.log_score if self._scores.outcome is Outcome.YES_OR_NO else math.nan

    @property
    def brier(self) -> float:
        """For yes or no, the mean squared error of the risk; otherwise NaN. Lower is better."""
        return self.crps if self._scores.outcome is Outcome.YES_OR_NO else math.nan

    def coverage(self, level: float = 0.95) -> float:
        """The share of outcomes inside the central interval of this level.

        A count at an end of its interval counts in part, so that a sound model's coverage is the
        level, though an interval of whole numbers holds more.
        """
        return self._scores.average(self._scores.intervals(level).covered)

    def interval_score(self, level: float = 0.95) -> float:
        """The interval's mean width, plus 2 / (1 − level) times each miss. Lower is better."""
        return self._scores.average(self._scores.intervals(level).score)

    def by(self, labels: Any, level: float = 0.95) -> "pd.DataFrame":
        """A data frame of `rows`, `coverage`, `interval_score`, `crps` and `rmse` for each label.

        For yes or no it also has `log_loss`, the mean risk `predicted` and the share `observed`.

        Args:
            labels: One for each row of the data. Rows with none are under `"(missing)"`.
            level: Of the intervals.
        """
        import pandas as pd

        if isinstance(labels, str) or not np.iterable(labels) or getattr(labels, "ndim", 1) > 1:
            column = labels if isinstance(labels, str) else "shop"
            raise SettingError(f"by takes a label for each row, such as data[{column!r}].")
        given = pd.Series(labels if hasattr(labels, "dtype") else list(labels))
        if len(given) != self._rows:
            raise DataError(f"There are {len(given):,} labels for {self._rows:,} rows.")
        codes, distinct = pd.factorize(given, sort=True)
        codes = codes if self._leads is None else codes[self._leads.rows]
        scores = self._scores
        totals = scores.add_to(Totals(), scores.metrics(level), codes)
        index = [MISSING if code == MISSING else distinct[code] for code in totals.labels]
        return pd.DataFrame(label_columns(totals, scores.outcome), pd.Index(index, name=given.name))

    def by_lead(self, level: float = 0.95) -> "pd.DataFrame":
        """The frame of `by` for each lead of a back-test, with seasonal naive's `baseline_crps`."""
        import pandas as pd

        scores, leads = self._scores, self._back_test("by_lead")
        totals = scores.add_to(Totals(), leads.metrics(scores, level), leads.steps)
        index = pd.Index(totals.labels, name="lead")
        return pd.DataFrame(lead_columns(totals, scores.outcome), index)

    def by_series(self, level: float = 0.95) -> "pd.DataFrame":
        """A back-test's scores for each series, indexed by key, with the largest WAPE first.

        It has `rows`, `wape`, `bias`, `crps`, seasonal naive's `baseline_crps`, and `coverage`.
        `wape` is the sum of the absolute errors over that of the absolute outcomes. `bias` is the
        same for the signed errors, and is positive where forecasts ran high. Those two undo a
        column's log or root, as in `log(y)`, and are NaN for a series that was always 0.
        """
        import pandas as pd

        scores, leads = self._scores, self._back_test("by_series")
        totals = scores.add_to(Totals(), leads.metrics(scores, level), leads.series)
        columns = series_columns(totals)
        return pd.DataFrame(columns, leads.keys[totals.labels]).iloc[worst_first(columns)]

    def table(self, level: float = 0.95) -> "pd.DataFrame":
        """A data frame of every forecast of a back-test.

        It has the keys, the `origin`, which is the last time that the series had learned, the
        `lead`, the time, the `outcome`, and the forecast's `mean`, `std`, `lower` and `upper`.
        """
        return self._back_test("table").table(self._scores, level)

    def _back_test(self, method: str) -> Leads:
        if self._leads is None:
            raise SettingError(f"{method} needs a back-test: evaluate a Forecaster with a horizon.")
        if self._leads.keys is None and method != "by_lead":
            raise SettingError(f"Release 0.2 kept too little for {method}. Back-test again.")
        return self._leads

    def reliability(self, level: float = 0.95) -> "pd.DataFrame":
        """For yes or no, a data frame of up to ten groups of rows with like risks.

        It has their `rows`, the mean risk `predicted`, and the share of yeses `observed` with its
        interval from `lower` to `upper`.
        """
        import pandas as pd

        check_level(level)
        if self._scores.outcome is not Outcome.YES_OR_NO:
            raise SettingError("reliability is for yes/no outcomes. For others, see coverage.")
        scores = self._scores
        groups = Reliability().add(scores.means, scores.targets, scores.weights)
        return pd.DataFrame(groups.columns(level))

    def __repr__(self) -> str:
        return (
            f"Evaluation({len(self._scores):,} rows scored, {self.unscored:,} unscored, "
            f"rmse={self.rmse:.6g}, crps={self.crps:.6g}, log_score={self.log_score:.6g})"
        )
