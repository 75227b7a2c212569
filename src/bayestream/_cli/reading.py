"""The flags that say how to read files, and what a model remembers of them."""

import codecs
import csv
import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import click

from bayestream._cli.options import grouped, parsed_by
from bayestream._tables.conventions import Spellings
from bayestream._tables.options import Known, ReadOptions, Series

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def _delimiter(text: str) -> str:
    delimiter = _DELIMITER_NAMES.get(text.lower(), text)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise ValueError(f"{text!r} is not one ASCII character, or the word tab or space.")
    return delimiter


def _encoding(text: str) -> str | None:
    "".encode(text)  # Raises for a codec that is unknown, or not for text.
    return None if codecs.lookup(text).name in ("utf-8", "utf-8-sig") else text


def _date_format(text: str) -> str:
    from bayestream._tables.date_formats import checked

    return checked(text)


def _names(text: str) -> tuple[str, ...]:
    names = tuple(name.strip() for name in next(csv.reader(text.splitlines()), []))
    if not any(names):
        raise ValueError("give a name for each column, with commas between: year,month,sales.")
    return names


def _rows(text: str) -> range:
    found = re.fullmatch(r"(\d{0,18}):(\d{0,18})", text.strip())
    rows = found and range(int(found[1] or 1), int(found[2] or 10**18) + 1)
    if not rows:
        raise ValueError(
            f"{text!r:.80} is not the first row and the last, as in 17:40, 17: or :40."
        )
    return rows


wide_option = click.option(
    "--wide",
    is_flag=True,
    help="DATA has a column for each date, or for each series. -f names its values, and whichever "
    "of --time and --by it lacks names its columns.",
)
reading_options = grouped(
    "reading",
    ReadOptions,
    click.option(
        "--na", multiple=True, metavar="TEXT", help="Text that means missing. Repeatable."
    ),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option(
        "--delimiter",
        metavar="CHARACTER",
        callback=parsed_by(_delimiter),
        help="The separator: a character, tab or space.",
    ),
    click.option(
        "--skip-rows", type=click.IntRange(min=0), metavar="N", help="The rows above the header."
    ),
    click.option(
        "--keep-rows",
        metavar="FIRST:LAST",
        callback=parsed_by(_rows),
        help="Read only these rows below the header, numbered as in a spreadsheet.",
    ),
    click.option(
        "--names",
        metavar="A,B,C",
        callback=parsed_by(_names),
        help="The columns' names, for a file with no header.",
    ),
    click.option(
        "--date-format",
        metavar="FORMAT",
        callback=parsed_by(_date_format),
        help='How dates are written, as in "%d/%m/%Y"; %s for Unix times, or excel.',
    ),
    click.option(
        "--encoding",
        metavar="NAME",
        callback=parsed_by(_encoding),
        help="The text's encoding, such as cp1252.  [default: utf-8]",
    ),
    click.option("--sheet", metavar="NAME", help="A workbook's sheet, by name or number from 1."),
    click.option("--keep-totals", is_flag=True, help="Learn rows that look like totals."),
)


def recall(model: Any, flags: ReadOptions) -> ReadOptions:
    """How to read files for a model: by the flags, or else as its own files were read."""
    from bayestream._formula.clock_warnings import clock_terms
    from bayestream._models import interface
    from bayestream._tables.numbers import BOOLEANS

    saved, about = _saved(model), interface.describe(model)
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
    from bayestream._models import interface

    note = _saved(model)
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


def _saved(model: Any) -> dict[str, list[str]]:
    from bayestream._models import interface

    return dict(interface.describe(model).reading)
