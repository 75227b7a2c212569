"""What to read of a file for a model, and what a model remembers of how its files were read."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from bayestream._formula.data_warnings import clock_terms
from bayestream._formula.design import Design
from bayestream._formula.kinds import BOOLEANS, Kind
from bayestream._formula.tokens import Tokens
from bayestream._models import interface
from bayestream._models.interface import describe
from bayestream._tables.conventions import Spellings
from bayestream._tables.options import Known, ReadOptions, Request, Series


def request_for(model: Any, *, learning: bool, weight: str | None = None) -> Request:
    """The columns to read so that the model can learn, or only predict."""
    description = describe(model)
    needed = description.columns(learning)
    if isinstance(description.settings.get("every"), str):
        # A step such as 1w is for dates, so 20240131 is one.
        needed[str(description.time)] = Kind.DATE
    if weight is not None:
        needed[weight] = Kind.NUMBER
    if not description.takes_every_column:
        return Request(needed, False, learning)
    left_out = _subtracted(description.formula or "~ .", description.columns(learning=True))
    return Request(needed, True, learning, tuple(left_out - needed.keys()))


def _subtracted(formula: str, used: Collection[str]) -> set[str]:
    """The columns that a formula takes away from its dot, as in `y ~ . - id`."""
    tokens, names = Tokens(formula), set()
    while (token := tokens.take()).kind != "end":
        if token.kind in ("name", "quoted") and token.text not in used and not tokens.at("("):
            names.add(token.text)
    return names - Design(formula).with_dot(names).kinds.keys()


def recall(model: Any, flags: ReadOptions) -> ReadOptions:
    """How to read files for a model: by the flags, or else as its own files were read."""
    about = describe(model)
    saved = about.reading
    labels: dict[str, Collection[str]] = {**about.design.codes, **interface.key_labels(model)}
    # The NA of I(country == "NA") is a label before any row has it. "true" matches a boolean as is.
    for name, quoted in about.design.compared_labels.items():
        labels[name] = {
            *labels.get(name, ()),
            *(one for one in quoted if one.lower() not in BOOLEANS),
        }
    known = Known(
        labels=labels,
        time=about.time,
        decimal_marks=saved.get("decimal") or saved.get("decimal_marks", ()),
        date_orders=saved.get("date_orders", ()),
        date_format=next(iter(saved.get("date_format", ())), None),
        # Once a model has rows, it is too late to change its formula.
        clock_terms={} if model.rows else clock_terms(about.design.formula),
        series=Series(str(about.target), str(about.time), about.keys) if about.forecasts else None,
    )
    return replace(flags, na=flags.na or tuple(saved.get("na", ())), known=known)


def remember(model: Any, options: ReadOptions, spellings: Spellings) -> None:
    """Note in a model how rows that it learned were read, for `recall`.

    A flag replaces what was saved. What files show is added to it, so that after files which
    disagree, neither way is presumed.
    """
    note = dict(describe(model).reading)
    for key, flag, columns in (
        ("decimal_marks", options.decimal, spellings.decimal_marks),
        ("date_orders", options.date_format, spellings.date_orders),
    ):
        shown = {possible[0] for possible in columns.values() if len(possible) == 1}
        note[key] = sorted(shown.union(() if flag else note.get(key, ())))
    if options.na:
        note["na"] = list(options.na)
    for key, flag in (("decimal", options.decimal), ("date_format", options.date_format)):
        if flag:
            note[key] = [flag]
    interface.note_reading(model, {key: texts for key, texts in note.items() if texts})
