"""A model in words and as a table of coefficients."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from bayestream._cli.messages import print_json, print_lines, printable, say
from bayestream._cli.models import note_scale
from bayestream._core.errors import SettingError
from bayestream._core.words import counted, figure, listed, percent
from bayestream._models import interface, registry
from bayestream._models.interface import describe
from bayestream._report.advice import Finding

# How a value that is not finite, and so None in the summary, is shabout.
_UNBOUNDED = {"std": "inf", "lower": "-inf", "upper": "inf"}
# What the heading says in words of its about.
_IN_HEADING = ("formula", "rows", "skipped", "effective_rows", "key", "keys", "positive_label")
# Settings that a model gives again among what it has found.
_FOUND_AGAIN = ("every", "seasons")
_DIGITS, _WIDTH = 6, 88
_TITLES = {"edf": "effective degrees of freedom"}


def print_model(model: Any, level: float, as_json: bool, anytime: bool = False) -> None:
    """Write what the model has learned to standard output."""
    found = interface.summary(model, level, anytime=anytime)
    if anytime and not found["anytime"]:
        raise SettingError("--anytime needs a Regression or a GLM that does not forget.")
    if (label := describe(model).design.positive_label) is not None:
        found["positive_label"] = label
    if as_json:
        print_json(found)
    else:
        lines = [*_heading(model, found), *_tables(found, level), *_footing(model)]
        print_lines(lines)
    if any(one.get("lower", 0) is None for one in found.get("coefficients", {}).values()):
        say("An infinite interval means too few rows so far, or columns that only move together.")
    if anytime:
        tables = listed([name.replace("_", " ") for name in found["anytime"]])
        say(f"The intervals of the {tables} hold however often you look.")
    note_scale(model)


def _heading(model: Any, found: Mapping[str, Any]) -> list[str]:
    facts = [f"{counted(found['rows'], 'row')} learned"]
    if found["skipped"]:
        facts.append(f"{found['skipped']:,} skipped")
    facts += [
        f"{name.replace('_', ' ')} {value if isinstance(value, str) else figure(value, _DIGITS)}"
        for name, value in found.items()
        if name not in _IN_HEADING and isinstance(value, str | int | float)
    ]
    if found.get("effective_rows") is not None:
        facts.append(f"about {found['effective_rows']:,.0f} in memory")
    lines, about = [found["formula"]] if found["formula"] else [], describe(model)
    if about.details or about.kind != registry.DEFAULT:
        details = [one for one in about.details if one.partition("=")[0] not in _FOUND_AGAIN]
        lines.append(", ".join([registry.KEYED if about.keys else about.kind, *details]))
    lines.append(", ".join(facts))
    if "positive_label" in found:
        lines.append(f"{found['positive_label']!r} in {about.target} counts as 1.")
    if about.keys:
        below = "Below is the pooled model of all keys. " * ("coefficients" in found)
        lines.append(f"{below}For one key's model, use show --key VALUE.")
    return lines


def _footing(model: Any) -> list[str]:
    """With no reference level, a coefficient is easily taken for the gap between two levels."""
    about = describe(model)
    if about.settings.get("prior") != "auto" or not about.design.categories:
        return []
    return [
        "",
        "Levels' coefficients are from their average. To compare any two, use show --difference.",
    ]


def _tables(found: Mapping[str, Any], level: float) -> list[str]:
    """A table for each estimate that has figures by name, whatever the model calls it."""
    lines = []
    for name, rows in found.items():
        if name == "groups" and rows:
            spreads = {
                f"{term} | {group}": {"std between groups": std}
                for group, terms in rows.items()
                for term, std in terms.items()
            }
            lines += ["", *table("group", spreads, level)]
        elif rows and isinstance(rows, dict):
            lines += ["", *table(name.removesuffix("s").replace("_", " "), rows, level)]
    return lines


def table(title: str, rows: Mapping[str, Mapping[str, Any]], level: float) -> list[str]:
    """The lines of a table with a column for each field that its rows have."""
    fields = list(dict.fromkeys(field for row in rows.values() for field in row))
    titles = _TITLES | {end: f"{end} {percent(level)}" for end in ("lower", "upper")}
    cells = [
        [one_line(name), *(_cell(row, field) for field in fields)] for name, row in rows.items()
    ]
    return aligned([[title, *(titles.get(field, field) for field in fields)], *cells])


def _cell(row: Mapping[str, Any], field: str) -> str:
    if field not in row:
        return ""
    return _UNBOUNDED.get(field, "nan") if row[field] is None else figure(row[field], _DIGITS)


def finding_lines(finding: Finding) -> list[str]:
    """Options are not wrapped, so that they can be pasted."""
    text = " ".join([finding.headline, finding.evidence, finding.advice])
    lines = textwrap.wrap(text, _WIDTH, break_on_hyphens=False, break_long_words=False)
    return [*lines, *(f"    {option}" for option in finding.options)]


def one_line(name: str) -> str:
    return printable(name).replace("\n", " ")


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """The lines of a table: the first column to the left, and the figures to the right."""
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]).rstrip() for row in rows
    ]
