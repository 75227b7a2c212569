"""One model's scores on a stream, as the command line gives them: totals, tables and JSON."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayestream._core.errors import DataError
from bayestream._core.words import counted, figure, listed, percent, share
from bayestream._distributions.scales import SCALES
from bayestream._evaluation.diagnostics import Autocorrelation
from bayestream._evaluation.leads import Leads, lead_columns, series_columns, worst_first
from bayestream._evaluation.scores import Scores, label_columns
from bayestream._evaluation.totals import Metrics, Reliability, Totals
from bayestream._formula.table import Table
from bayestream._models import interface
from bayestream._models.base import Model, strict_json
from bayestream._models.description import Description, Outcome
from bayestream._models.per_key.keys import RowKeys
from bayestream._report.assumptions import Assumptions

MAX_LABELS = 100_000
_LEVELS = (0.5, 0.8, 0.9, 0.95, 0.99)
_AT_EACH_LEVEL = ("coverage", "width", "interval_score")
# A table for people has no more rows than this. The JSON has them all.
_MOST_SHOWN = 30
_TITLES = {
    "interval_score": "Interval score",
    "crps": "CRPS",
    "rmse": "RMSE",
    "wape": "WAPE",
    "log_loss": "Log loss",
    "baseline_crps": "Seasonal naive's CRPS",
}
_SHARES = ("coverage", "predicted", "observed", "wape", "bias")

Columns = Mapping[str, np.ndarray]
TextTable = list[list[str]]
"""Rows of cells, under a row of titles."""


@dataclass(frozen=True)
class EvaluationPlan:
    """How to evaluate. Each field is the option of its name."""

    level: float = 0.95
    delay: int | None = None
    warm_up: int = 0
    weight: str | None = None
    split: str | None = None
    horizon: int | None = None
    original_scale: bool = False


class Scorecard:
    """The totals of a model's scores.

    Attributes:
        delay: The delay in force.
        rows: All the rows so far, scored or not.
        by_label: The totals for each label of the column to split by, if there is one.
        by_lead: In a back-test, those for each lead.
        by_series: In a back-test with keys, those for each series.
        series: The key of each of those, in words.
        largest_error: The row, from 1, with the largest weighted squared error; and that.
        reliability: For yes or no, how the risks bore out.
    """

    def __init__(self, model: Model, plan: EvaluationPlan, delay: int) -> None:
        self.model, self.plan, self.delay, self.rows = model, plan, delay, 0
        self.levels = sorted({*_LEVELS, plan.level})
        self.totals, self.by_label, self.by_lead, self.by_series = (Totals() for _ in range(4))
        self.series: list[str] = []
        # Nearer errors were not yet known when a row was predicted, so no model could use them.
        self.autocorrelation = Autocorrelation(delay + 1)
        self.largest_error, self.assumptions = (0, 0.0), Assumptions(plan.weight)
        is_yes_or_no = self.description.outcome is Outcome.YES_OR_NO
        self.reliability = Reliability() if is_yes_or_no else None

    @property
    def description(self) -> Description:
        return interface.describe(self.model)

    @property
    def scored(self) -> int:
        return int(self.totals.sum("rows"))

    @property
    def effective_rows(self) -> float:
        """How many independent rows the scores are worth. One origin's forecasts err together."""
        return self.totals.effective_rows / (self.plan.horizon or 1)

    @property
    def coverage(self) -> dict[float, float]:
        return {level: self.totals.mean(("coverage", level)) for level in self.levels}

    def add(self, scores: Scores, table: Table) -> None:
        """Count in the scores of a table's rows."""
        self.autocorrelation.add(scores, RowKeys.of(table, self.description.keys))
        squares = scores.weights * scores.errors**2
        if (largest := float(squares.max(initial=0))) > self.largest_error[1]:
            row = int(np.flatnonzero(scores.scored)[squares.argmax()])
            self.largest_error = self.rows + row + 1, largest
        self.assumptions.add(self.description, table, scores)
        if self.reliability:
            self.reliability.add(scores.means, scores.targets, scores.weights)
        self._add_totals(scores, table, scores.metrics(self.plan.level) if self.plan.split else {})

    def add_back_test(self, scores: Scores, table: Table, leads: Leads) -> None:
        metrics = leads.metrics(scores, self.plan.level)
        scores.add_to(self.by_lead, metrics, leads.steps)
        if self.description.keys:
            scores.add_to(self.by_series, metrics, leads.series)
            keys = leads.keys[self.by_series.labels].to_frame().itertuples(index=False)
            self.series = [" / ".join(map(str, key)) for key in keys]
        self._add_totals(scores, table.take(leads.rows), metrics)

    def _add_totals(self, scores: Scores, table: Table, by_label: Metrics) -> None:
        self.rows += len(scores.scored)
        metrics: dict[Any, np.ndarray] = {"target": scores.targets, "crps": scores.crps}
        metrics |= {"squared_error": scores.errors**2, "log_score": scores.log_densities}
        for level in self.levels:
            lower, upper, covered, score = scores.intervals(level)
            each = zip(_AT_EACH_LEVEL, (covered, upper - lower, score), strict=True)
            metrics |= {(name, level): one for name, one in each}
        self.totals.add(scores.weights, metrics)
        if self.plan.split is not None:
            scores.add_to(self.by_label, by_label, *table.column(self.plan.split).levels())
            if len(self.by_label) > MAX_LABELS:
                cause = f"--split takes {MAX_LABELS:,} labels at most. Choose a coarser column."
                raise DataError(cause, self.plan.split)

    def as_json(self) -> dict[str, Any]:
        """Every figure."""
        mean, outcome = self.totals.mean, self.description.outcome
        found: dict[str, Any] = {"formula": self.description.formula, "delay": self.delay}
        found |= {"rows": self.rows, "scored": self.scored, "unscored": self.rows - self.scored}
        found |= {"rmse": math.sqrt(mean("squared_error"))}
        found |= {name: mean(name) for name in ("crps", "log_score")}
        found |= {name: {one: mean((name, one)) for one in self.levels} for name in _AT_EACH_LEVEL}
        found |= {"autocorrelation": self.autocorrelation.value, "notes": self.notes()}
        if self.reliability:
            found |= {"log_loss": -mean("log_score"), "brier": mean("crps")}
            found["reliability"] = _records(self.reliability.columns())
        if self.by_lead:
            by_lead = _by_label(self.by_lead.labels, lead_columns(self.by_lead, outcome))
            found |= {"horizon": self.plan.horizon, "by_lead": by_lead}
        if self.by_series:
            columns = series_columns(self.by_series)
            records = _records(columns)
            found["by_series"] = {self.series[at]: records[at] for at in worst_first(columns)}
        if self.by_label:
            by_label = _by_label(self.by_label.labels, label_columns(self.by_label, outcome))
            found |= {"split": self.plan.split, "by": by_label}
        answer: dict[str, Any] = strict_json(found)
        return answer

    def counts(self) -> str:
        """What was scored, in words."""
        if not (horizon := self.plan.horizon):
            late = f", with each target {counted(self.delay, 'row')} late" if self.delay else ""
            return f"{self.scored:,} of {self.rows:,} rows scored{late}"
        whose = f" of {len(self.series):,} series" if self.series else ""
        ahead = f"up to {horizon:,} steps" if horizon > 1 else "1 step"
        return f"{counted(self.scored, 'forecast')}{whose} scored, {ahead} ahead"

    def notes(self) -> list[str]:
        """What a reader must know to take the scores rightly."""
        model, plan, notes = self.description, self.plan, []
        inputs = [name for name in model.design.kinds if name not in (model.time, *model.keys)]
        if plan.horizon and inputs:
            notes.append(
                f"Each forecast was given the true values of {listed(inputs)}. If those must "
                "themselves be forecast, as the weather must, real errors will be larger."
            )
        if model.transformed_target and not (plan.original_scale or self.reliability):
            is_undone = bool(self.by_series) and model.design.target_function in SCALES
            but = ", but for WAPE and bias" * is_undone
            notes.append(
                f"The scores are of {model.transformed_target}, not of {model.target} itself{but}."
            )
        if plan.weight:
            notes.append(f"Each row counts by its {plan.weight}, in learning and in every score.")
        if plan.warm_up:
            first = counted(plan.warm_up, "row") + " of each series" * bool(self.by_series)
            notes.append(f"A warm-up of {first} was learned and not scored.")
        return notes

    @property
    def constant_log_loss(self) -> float:
        """For yes or no, the log loss of giving every row the share of yeses."""
        rate = self.totals.mean("target")
        return -sum(one * math.log(one) for one in (rate, 1 - rate) if one > 0)

    def scores(self) -> list[tuple[str, str, str]]:
        """The name, the figure and the meaning of each overall score."""
        mean, rate = self.totals.mean, self.totals.mean("target")
        if self.reliability:
            meaning = f"lower is better; {share(rate)} for every row would score {{}}".format
            scores = [
                ("Log loss", -mean("log_score"), meaning(figure(self.constant_log_loss))),
                ("Brier score", mean("crps"), meaning(figure(rate * (1 - rate)))),
            ]
        else:
            scores = [
                ("RMSE", math.sqrt(mean("squared_error")), "error of the mean; lower is better"),
                ("CRPS", mean("crps"), "error of the whole distribution; lower is better"),
                ("Log score", mean("log_score"), "mean log density; higher is better"),
            ]
        return [(name, figure(value), meaning) for name, value, meaning in scores]

    def calibration(self) -> TextTable:
        """What was promised beside what happened: by level, or for yes or no, by risk."""
        if self.reliability:
            columns = self.reliability.columns()
            return [
                ["Predicted risk", "Observed", "Its 95% interval", "Rows"],
                *(
                    [share(risk), share(observed), f"{share(low)} to {share(high)}", f"{rows:,}"]
                    for rows, risk, observed, low, high in zip(*columns.values(), strict=True)
                ),
            ]
        rows = [
            [percent(one), *(_cell(name, self.totals.mean((name, one))) for name in _AT_EACH_LEVEL)]
            for one in self.levels
        ]
        return [["Level", "Coverage", "Mean width", "Interval score"], *rows]

    def lead_table(self) -> tuple[TextTable, str]:
        """The scores by lead, and a remark on any that are left out."""
        count, columns = len(self.by_lead), lead_columns(self.by_lead, self.description.outcome)
        shown = np.unique(np.linspace(0, count - 1, _MOST_SHOWN).round().astype(np.intp))
        remark = f"Shown are {len(shown)} of {count:,} leads." if count > len(shown) else ""
        return self._table("Lead", self.by_lead.labels, columns, shown), remark

    def series_table(self) -> tuple[TextTable, str]:
        """The scores by series, likewise."""
        return self._by_wape(" / ".join(self.description.keys), self.series, self.by_series)

    @property
    def has_label_table(self) -> bool:
        """A split by the one key would only repeat the table of series."""
        repeats = bool(self.by_series) and self.description.keys == (self.plan.split,)
        return bool(self.by_label) and not repeats

    def label_table(self) -> tuple[TextTable, str]:
        """The scores by label, likewise."""
        title, labels = str(self.plan.split), self.by_label.labels
        if self.by_lead:
            return self._by_wape(title, labels, self.by_label)
        columns = label_columns(self.by_label, self.description.outcome)
        if self.reliability:
            columns = {one: columns[one] for one in ("rows", "predicted", "observed", "log_loss")}
            columns["brier"] = self.by_label["crps"]
        if len(labels) <= _MOST_SHOWN:
            return self._table(title, labels, columns, np.arange(len(labels))), ""
        nominal, observed = self.nominal_and_observed(self.by_label)
        # In standard errors, so that a label with a row or two does not come first.
        gaps = np.abs(observed - nominal) * np.sqrt(self.by_label["effective_rows"])
        shown = np.argsort(-gaps, kind="stable")[:_MOST_SHOWN]
        remark = f"Shown are the {len(shown)} of {len(labels):,} labels that stray most."
        return self._table(title, labels, columns, shown), remark

    def nominal_and_observed(self, totals: Totals) -> tuple[np.ndarray, np.ndarray]:
        """For each label, the level and the coverage; or the mean risk and the share of yeses."""
        if self.reliability:
            return totals["predicted"], totals["observed"]
        return np.full(len(totals), self.plan.level), totals["coverage"]

    def _by_wape(self, title: str, labels: Sequence[Any], totals: Totals) -> tuple[TextTable, str]:
        columns = series_columns(totals)
        shown = worst_first(columns)[:_MOST_SHOWN]
        remark = f"Shown are the {len(shown)} of {len(labels):,} with the largest WAPE."
        return self._table(title, labels, columns, shown), remark * (len(labels) > len(shown))

    def _table(
        self, title: str, labels: Sequence[Any], columns: Columns, shown: np.ndarray
    ) -> TextTable:
        titles = _TITLES | {"coverage": f"{percent(self.plan.level)} coverage"}
        rows = [
            [str(labels[at]), *(_cell(n, one[at]) for n, one in columns.items())] for at in shown
        ]
        return [[title, *(titles.get(name, name.capitalize()) for name in columns)], *rows]


def _cell(name: str, value: Any) -> str:
    if name == "bias" and not math.isnan(value):
        return f"{value:+z,.1%}"
    return share(value) if name in _SHARES else figure(value)


def _records(columns: Columns) -> Sequence[dict[str, float]]:
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _by_label(labels: Sequence[Any], columns: Columns) -> dict[str, dict[str, float]]:
    return dict(zip(map(str, labels), _records(columns), strict=True))
