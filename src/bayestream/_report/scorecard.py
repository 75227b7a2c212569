"""One model's scores on a stream, as the command line gives them: totals, tables and JSON."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayestream._core.errors import DataError
from bayestream._evaluation.breakdown import Breakdown, Reliability
from bayestream._evaluation.leads import Leads
from bayestream._evaluation.scores import Scores
from bayestream._evaluation.tally import Autocorrelation, Tally
from bayestream._formula.table import Table
from bayestream._models import interface
from bayestream._models.base import Model, strict_json
from bayestream._models.description import Description, Outcome
from bayestream._models.per_key.keys import RowKeys
from bayestream._report.words import percent, share

MAX_LABELS = 100_000
_LEVELS = (0.5, 0.8, 0.9, 0.95, 0.99)
# A table for people has no more rows than this. The JSON has them all.
_MOST_SHOWN = 30
_TITLES = {
    "interval_score": "Interval score",
    "crps": "CRPS",
    "rmse": "RMSE",
    "log_loss": "Log loss",
    "baseline_crps": "Seasonal naive's CRPS",
}
_SHARES = ("coverage", "predicted", "observed")

TextTable = list[list[str]]
"""Rows of cells, under a row of titles."""


@dataclass(frozen=True)
class Plan:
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
        by_label: The scores for each label of the column to split by, if there is one.
        by_lead: In a back-test, those for each lead.
        reliability: For yes or no, how the risks bore out.
    """

    def __init__(self, model: Model, plan: Plan, delay: int) -> None:
        self.model, self.plan, self.delay = model, plan, delay
        self.tally = Tally([*_LEVELS, plan.level])
        # Nearer errors were not yet known when a row was predicted, so no model could use them.
        self.errors = Autocorrelation(delay + 1)
        self.by_label = None if plan.split is None else Breakdown(plan.level)
        self.by_lead: Breakdown | None = None
        is_yes_or_no = self.description.outcome is Outcome.YES_OR_NO
        self.reliability = Reliability() if is_yes_or_no else None

    @property
    def description(self) -> Description:
        return interface.describe(self.model)

    @property
    def trials(self) -> float:
        """How many independent rows the scores are worth. One origin's forecasts err together."""
        return self.tally.trials / (self.plan.horizon or 1)

    def add(self, scores: Scores, table: Table, leads: Leads | None = None) -> None:
        """Count in the scores of a table's rows; with `leads`, of a whole back-test."""
        self.tally.add(scores)
        if leads is None:
            keys = self.description.keys
            self.errors.add(scores, RowKeys.of(table, keys) if keys else None)
        else:
            self.by_lead, table = leads.breakdown(scores, self.plan.level), table.take(leads.rows)
        if self.reliability:
            self.reliability.add(scores)
        if self.by_label is not None and self.plan.split is not None:
            self.by_label.add_column(scores, table.column(self.plan.split))
            if len(self.by_label) > MAX_LABELS:
                cause = f"--split takes {MAX_LABELS:,} labels at most. Choose a coarser column."
                raise DataError(cause, self.plan.split)

    def figures(self) -> dict[str, Any]:
        """Every figure, as strict JSON."""
        tally, overall = self.tally, self.tally.overall()
        found: dict[str, Any] = {"formula": self.description.formula, "delay": self.delay}
        found |= {"rows": tally.rows, "scored": tally.scored, "unscored": tally.rows - tally.scored}
        found |= overall | tally.by_level() | {"autocorrelation": self.errors.value}
        if self.reliability:
            found |= {"log_loss": -overall["log_score"], "brier": overall["crps"]}
            found["reliability"] = _records(self.reliability.columns())
        if self.by_lead:
            found |= {"horizon": self.plan.horizon, "by_lead": _by_label(self.by_lead)}
        if self.by_label:
            found |= {"split": self.plan.split, "by": _by_label(self.by_label)}
        figures: dict[str, Any] = strict_json(found)
        return figures

    def counts(self) -> str:
        """What was scored, in words."""
        tally, delay = self.tally, self.delay
        if horizon := self.plan.horizon:
            return f"{tally.scored:,} forecasts scored, up to {horizon:,} steps ahead"
        late = f", with each target {delay:,} row{'s' * (delay != 1)} late" if delay else ""
        return f"{tally.scored:,} of {tally.rows:,} rows scored{late}"

    def scores(self) -> list[tuple[str, str, str]]:
        """The name, the figure and the meaning of each overall score."""
        overall, rate = self.tally.overall(), self.tally.mean_target
        if self.reliability:
            entropy = -sum(one * math.log(one) for one in (rate, 1 - rate) if one > 0)
            meaning = f"lower is better; {share(rate)} for every row would score {{:.6g}}".format
            return [
                ("Log loss", f"{-overall['log_score']:.6g}", meaning(entropy)),
                ("Brier score", f"{overall['crps']:.6g}", meaning(rate * (1 - rate))),
            ]
        return [
            ("RMSE", f"{overall['rmse']:.6g}", "error of the mean; lower is better"),
            ("CRPS", f"{overall['crps']:.6g}", "error of the whole distribution; lower is better"),
            ("Log score", f"{overall['log_score']:.6g}", "mean log density; higher is better"),
        ]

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
        coverage, width, score = self.tally.by_level().values()
        rows = [
            [percent(level), f"{coverage[level]:.1%}", f"{width[level]:.6g}", f"{score[level]:.6g}"]
            for level in self.tally.levels
        ]
        return [["Level", "Coverage", "Mean width", "Interval score"], *rows]

    def leads(self) -> tuple[TextTable, str]:
        """The scores by lead, and a remark on any that are left out."""
        assert self.by_lead is not None
        count = len(self.by_lead)
        shown = np.unique(np.linspace(0, count - 1, _MOST_SHOWN).round().astype(np.intp))
        remark = f"Shown are {len(shown)} of {count:,} leads." if count > len(shown) else ""
        return self._table("Lead", self.by_lead, shown), remark

    def labels(self) -> tuple[TextTable, str]:
        """The scores by label, likewise."""
        assert self.by_label is not None
        promised, held = self.promised_and_held(self.by_label)
        # In standard errors, so that a label with a row or two does not come first.
        strays = np.abs(held - promised) * np.sqrt(self.by_label.trials())
        shown = np.sort(np.argsort(-strays, kind="stable")[:_MOST_SHOWN])
        remark = f"Shown are the {len(shown)} of {len(strays):,} labels that stray most."
        table = self._table(str(self.plan.split), self.by_label, shown)
        return table, remark * (len(strays) > len(shown))

    def promised_and_held(self, breakdown: Breakdown) -> tuple[np.ndarray, np.ndarray]:
        """For each label, the level and the coverage; or the mean risk and the share of yeses."""
        columns = breakdown.columns()
        if self.reliability:
            return columns["predicted"], columns["observed"]
        return np.full(len(breakdown), self.plan.level), columns["coverage"]

    def _table(self, title: str, breakdown: Breakdown, shown: np.ndarray) -> TextTable:
        columns, labels = breakdown.columns(), breakdown.labels
        titles = _TITLES | {"coverage": f"{percent(self.plan.level)} coverage"}
        names = list(columns)
        if self.reliability:
            names, titles["crps"] = ["rows", "predicted", "observed", "log_loss", "crps"], "Brier"
        rows = [[str(labels[at]), *(_cell(one, columns[one][at]) for one in names)] for at in shown]
        return [[title, *(titles.get(name, name.capitalize()) for name in names)], *rows]


def _cell(name: str, value: float) -> str:
    return f"{value:,}" if name == "rows" else share(value) if name in _SHARES else f"{value:.6g}"


def _records(columns: Mapping[str, np.ndarray]) -> Sequence[dict[str, float]]:
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _by_label(breakdown: Breakdown) -> dict[str, dict[str, float]]:
    return dict(zip(map(str, breakdown.labels), _records(breakdown.columns()), strict=True))
