"""The report as one HTML page, with no script and nothing to fetch."""

import itertools
from collections.abc import Sequence
from importlib.resources import files

import jinja2

from bayestream._core.words import figure, percent
from bayestream._models import registry
from bayestream._report.charts import Charts
from bayestream._report.comparison import Comparison
from bayestream._report.findings import findings


def render(comparison: Comparison, sources: Sequence[str]) -> str:
    """The page. The template escapes everything but the pictures."""
    template = jinja2.Template(
        files("bayestream._report").joinpath("page.html").read_text("utf-8"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    model, numbers = comparison.cards[0].description, itertools.count()
    return template.render(
        comparison=comparison,
        sections=[(trace, Charts(trace, numbers)) for trace in comparison.traces],
        sources=sources,
        kind=registry.KEYED if model.keys else model.kind,
        faults_first=lambda card: sorted(findings(card), key=lambda finding: not finding.advice),
        figure=figure,
        percent=percent,
    )
