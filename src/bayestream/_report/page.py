"""The report as one HTML page, with no script and nothing to fetch."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from bayestream._core.words import figure, percent
from bayestream._models import registry
from bayestream._report.charts import Charts
from bayestream._report.comparison import Comparison
from bayestream._report.findings import findings
from bayestream._report.trace import Trace

_MOST_PATHS = 18


def render(comparison: Comparison, sources: Sequence[str]) -> str:
    """The page. The template escapes everything but the pictures."""
    template = jinja2.Template(
        files("bayestream._report").joinpath("page.html").read_text("utf-8"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    first, numbers = comparison.cards[0], itertools.count()
    model = first.description
    return template.render(
        sections=[_section(trace, numbers) for trace in comparison.traces],
        ranking=comparison.ranking() if len(comparison.cards) > 1 else None,
        plan=comparison.plan,
        level=percent(comparison.plan.level),
        sources=sources,
        counts=first.counts(),
        kind=registry.KEYED if model.keys else model.kind,
        settings=", ".join(model.details),
    )


def _section(trace: Trace, numbers: Iterator[int]) -> dict[str, Any]:
    """What the page shows of one model. What it leaves out is None."""
    card, charts = trace.scorecard, Charts(trace, numbers)
    model = card.description
    section: dict[str, Any] = {
        "card": card,
        "formula": model.formula,
        "target": model.target if card.plan.original_scale else model.design.target_label,
        "findings": sorted(findings(card), key=lambda finding: not finding.advice),
        "calibration": Markup(charts.calibration()),
        "leads": [Markup(one) for one in charts.leads()] if card.by_lead else None,
        "time_column": charts.time_column,
        "band": None,
        "paths": None,
    }
    if card.by_lead:
        return section
    final = trace.snapshots[card.rows]
    # A category with many levels must not crowd out the slopes.
    names = sorted(final, key=lambda name: name.endswith("]"))[:_MOST_PATHS]
    section |= {
        "paths": [(name, _shown(final[name]["mean"]), Markup(charts.path(name))) for name in names],
        "paths_have_bands": any("lower" in one for one in final.values()),
        "coefficients": len(final),
    }
    if card.reliability:
        return section
    is_crowded = len(trace.latest) < card.scored / 2
    return section | {
        "sampled": len(trace.sample) if len(trace.sample) < card.scored else None,
        "band": _both(charts.band, trace.sample, True),
        "latest_rows": len(trace.latest),
        "latest": _both(charts.band, trace.latest, False) if is_crowded else None,
        "window": f"{charts.window:,}",
        "rolling": _both(charts.rolling_coverage),
    }


def _both(draw: Callable[..., str], *arguments: Any) -> list[Markup]:
    """A picture for a desk and one for a phone, on which the first would be too small to read."""
    return [Markup(draw(*arguments, narrow)) for narrow in (False, True)]


def _shown(value: float | None) -> str:
    return "" if value is None else figure(value)
