"""The latest outcomes, beside what was predicted of them."""

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from bayestream._evaluation.totals import Reliability, Totals
from bayestream._hosts.live.runs import keys_of
from bayestream._hosts.service.batches import WATCHED, ScoredRows
from bayestream._models.description import Description

# How many of the latest rows count as recent, and how many rows and alerts the page shows.
RECENT, _DRAWN, _ALERTS_LISTED = 1000, 200, 10
_ROW = np.dtype(
    [(name, float) for name in ("target", "mean", "lower", "upper", "time", "weight", "covered")]
    + [("key", object)]
)


class Recent:
    """Attributes are replaced whole and never changed, so another thread may read them.

    Attributes:
        alerts: The latest alerts, with the newest first.
    """

    def __init__(self) -> None:
        self._rows = np.empty(0, _ROW)
        self.alerts: list[dict[str, Any]] = []

    def add(self, scored_rows: ScoredRows, about: Description, alerts: np.ndarray) -> None:
        """Note a batch, of which the rows at these places were alerts."""
        answers, targets, weights = scored_rows
        is_scored = (
            np.isfinite(answers.fields[WATCHED + "std"]) & ~np.isnan(targets) & (weights > 0)
        )
        if len(scored := np.flatnonzero(is_scored)[-RECENT:]):
            self._rows = np.append(self._rows, _rows_of(scored_rows, about, scored))[-RECENT:]
        if answers.tails is not None and len(alerts := alerts[::-1][:_ALERTS_LISTED]):
            new = [
                {name: row[name] for name in ("target", "mean", "key")}
                | {"at": time.time(), "id": answers.ids[at] if answers.ids else None}
                | {"tail": answers.tails[at], "learned": not answers.is_left_out[at]}
                for at, row in zip(alerts, _rows_of(scored_rows, about, alerts), strict=True)
            ]
            self.alerts = [*new, *self.alerts][:_ALERTS_LISTED]

    def scores(self) -> dict[str, float]:
        rows = self._rows
        figures = {"square": (rows["target"] - rows["mean"]) ** 2, "covered": rows["covered"]}
        mean = Totals().add(rows["weight"], figures).mean
        return {"rows": len(rows), "rmse": math.sqrt(mean("square")), "coverage": mean("covered")}

    def latest(self, key: Sequence[str]) -> list[tuple[float, ...]]:
        """The target, mean, interval and time of the latest rows: the key's, if one is given."""
        latest: list[tuple[float, ...]]
        latest = self._of(key)[["target", "mean", "lower", "upper", "time"]][-_DRAWN:].tolist()
        return latest

    def reliability(self, key: Sequence[str]) -> list[list[float]]:
        """Likewise, each group of like risks, with the columns of `Evaluation.reliability`."""
        if not len(rows := self._of(key)):
            return []
        columns = Reliability().add(rows["mean"], rows["target"], rows["weight"]).columns()
        groups: list[list[float]] = np.column_stack(list(columns.values())).tolist()
        return groups

    def _of(self, key: Sequence[str]) -> np.ndarray:
        rows = self._rows
        return rows[np.array([one == tuple(key) for one in rows["key"]], bool)] if key else rows


def _rows_of(scored_rows: ScoredRows, about: Description, places: np.ndarray) -> np.ndarray:
    fields = scored_rows.answers.fields
    rows, table = np.empty(len(places), _ROW), scored_rows.answers.table.take(places)
    rows["target"], rows["weight"] = scored_rows.targets[places], scored_rows.weights[places]
    for name in ("mean", "lower", "upper"):
        rows[name] = fields[WATCHED + name][places]
    covered = 1.0 * (rows["lower"] <= rows["target"]) * (rows["target"] <= rows["upper"])
    for end in ("lower", "upper"):
        if (shares := fields.get(f"{WATCHED}{end}_covered")) is not None:
            is_at_end = (rows["target"] == rows[end]) & ~np.isnan(shares[places])
            covered = np.where(is_at_end, shares[places], covered)
    rows["covered"], rows["time"] = covered, np.nan
    if about.forecasts and about.time:
        rows["time"] = table.column(about.time).quantities(about.design.kinds[about.time])
    codes, keys = keys_of(table, about.keys)
    rows["key"] = np.fromiter(keys, dtype=object)[codes]
    return rows
