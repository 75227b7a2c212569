"""What the service has done and how it has lately scored, for Prometheus and the live page."""

import math
import time
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from bayestream._evaluation.totals import Reliability, Totals
from bayestream._hosts.live.runs import keys_of
from bayestream._hosts.service.batches import MONITORED, ScoredRows, ServerOptions
from bayestream._hosts.service.durable_model import DurableModel
from bayestream._models import interface
from bayestream._models.description import Description

# How many of the latest rows count as recent, and how many rows and alerts the page shows.
_RECENT, _DRAWN, _ALERTS_LISTED = 1000, 200, 10
_ROW = np.dtype(
    [(name, float) for name in ("target", "mean", "lower", "upper", "time", "weight", "covered")]
    + [("key", object)]
)
_BUCKETS = [float(f"{step}e{power}") for power in range(-4, 1) for step in (1, 2.5, 5)]


class _Recent:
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
            np.isfinite(answers.fields[MONITORED + "std"]) & ~np.isnan(targets) & (weights > 0)
        )
        if len(scored := np.flatnonzero(is_scored)[-_RECENT:]):
            self._rows = np.append(self._rows, _rows_of(scored_rows, about, scored))[-_RECENT:]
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
        rows[name] = fields[MONITORED + name][places]
    covered = 1.0 * (rows["lower"] <= rows["target"]) * (rows["target"] <= rows["upper"])
    for end in ("lower", "upper"):
        if (shares := fields.get(f"{MONITORED}{end}_covered")) is not None:
            is_at_end = (rows["target"] == rows[end]) & ~np.isnan(shares[places])
            covered = np.where(is_at_end, shares[places], covered)
    rows["covered"], rows["time"] = covered, np.nan
    if about.forecasts and about.time:
        rows["time"] = table.column(about.time).quantities(about.design.kinds[about.time])
    codes, keys = keys_of(table, about.keys)
    rows["key"] = np.fromiter(keys, dtype=object)[codes]
    return rows


class Monitor:
    """Keeps its own copy of every figure, so that reading them never waits for the model.

    Attributes:
        predicted: The rows that `/predict` has answered.
        failing: Whether the last attempt to write to disk failed.
    """

    def __init__(self, options: ServerOptions) -> None:
        self._rules, self._level = options.rules, options.outputs.level
        self.predicted, self.failing = 0, False
        self._rows = self._skipped = self._journal_bytes = self._alerts = self._left_out = 0
        self._held = {"now": 0, "joined": 0, "dropped": 0}
        self._started_at, self._saved_at, self._recent = time.time(), math.nan, _Recent()
        self._durations = {route: deque[float](maxlen=_RECENT) for route in ("/learn", "/predict")}
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        latency = Histogram(
            "bayestream_request_duration_seconds",
            "The time from a request's headers to the end of its answer.",
            ["route", "status"],
            buckets=_BUCKETS,
            registry=self._registry,
        )
        self._latency = cache(latency.labels)

    def note_request(self, route: str, status: int, seconds: float) -> None:
        self._latency(route, status).observe(seconds)
        if route in self._durations:
            self._durations[route].append(seconds)

    def note_state(self, durable: DurableModel) -> None:
        self._rows, self._skipped = durable.model.rows, durable.model.skipped
        self._journal_bytes, self._saved_at = durable.pending_bytes, durable.saved_at
        held = durable.held
        self._held = {"now": len(held), "joined": held.joined, "dropped": held.dropped}

    def note_scored(self, scored_rows: ScoredRows, durable: DurableModel) -> None:
        alerts = scored_rows.answers.alerts(self._rules)
        self._alerts += len(alerts)
        self._left_out += int(scored_rows.answers.is_left_out.sum())
        self._recent.add(scored_rows, interface.describe(durable.model), alerts)

    def collect(self) -> Iterator[Metric]:
        recent, held = self._recent.scores(), self._held
        counters = [
            ("rows_learned", "Rows that the model has ever learned.", self._rows),
            ("rows_skipped", "Rows that it has passed over for a missing value.", self._skipped),
            ("rows_predicted", "Rows that /predict has answered since the start.", self.predicted),
        ]
        gauges = [
            ("recent_rows", "Rows that the recent scores rest on.", recent["rows"]),
            ("recent_rmse", "Root mean square error, predicted before learning.", recent["rmse"]),
            ("recent_coverage", "Share of outcomes inside their interval.", recent["coverage"]),
            ("interval_level", "The share that should be inside.", self._level),
            ("journal_bytes", "Size of the batches since the last snapshot.", self._journal_bytes),
            ("snapshot_timestamp_seconds", "When the model's file was written.", self._saved_at),
            ("storage_failing", "1 if the last write to disk failed.", self.failing),
        ]
        if self._rules.id is not None:
            gauges.append(("rows_held", "Rows that wait for their actuals.", held["now"]))
            counters += [
                ("rows_joined", "Held rows that have ever met their actuals.", held["joined"]),
                ("rows_dropped", "Held rows that have ever gone to make room.", held["dropped"]),
            ]
        if self._rules.alert is not None:
            counters += [
                ("alerts", "Outcomes with a tail under --alert, since the start.", self._alerts),
                ("alerts_skipped", "Those of them that were not learned.", self._left_out),
            ]
        for family, figures in ((CounterMetricFamily, counters), (GaugeMetricFamily, gauges)):
            for name, meaning, value in figures:
                yield family(f"bayestream_{name}", meaning, float(value))

    def exposition(self) -> bytes:
        """Every figure, in Prometheus's text format."""
        return generate_latest(self._registry)

    def status(self, key: Sequence[str], is_yes_or_no: bool) -> dict[str, Any]:
        """What the live page shows, besides the model. The rows drawn are the key's, if any."""
        rules, recent = self._rules, self._recent
        alerts = {"count": self._alerts, "left_out": self._left_out, "latest": recent.alerts}
        latency = {
            route: np.quantile(seconds, [0.5, 0.99]).tolist() if seconds else None
            for route, seconds in self._durations.items()
        }
        return {
            "level": self._level,
            "started_at": self._started_at,
            "predicted": self.predicted,
            "failing": self.failing,
            "recent": recent.scores(),
            "latency": latency,
            "latest": recent.latest(key),
            "reliability": recent.reliability(key) if is_yes_or_no else None,
            "held": None if rules.id is None else self._held | {"most": rules.hold},
            "alerts": rules.alert and alerts | {"under": rules.alert, "id": rules.id},
        }
