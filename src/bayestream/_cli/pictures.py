"""What `plot` and `animate` share: their options, and a whole table from files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import click

from bayestream._cli.messages import progress_bar
from bayestream._cli.options import OUTPUT_FILE
from bayestream._errors import DataError, SettingError
from bayestream._tables.options import ReadOptions, Request
from bayestream._tables.problems import FileError


def _held(_context: click.Context, _option: click.Parameter, given: Sequence[str]) -> Any:
    for pair in given:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} is not COLUMN=VALUE.")
    pairs = (pair.split("=", 1) for pair in given)
    return {name.strip(): value for name, value in pairs} or None


_VIEW_OPTIONS = [
    click.option(
        "-x",
        metavar="COLUMN",
        help="The input that varies.  [default: the first that is not a category]",
    ),
    click.option(
        "--at",
        multiple=True,
        metavar="COLUMN=VALUE",
        callback=_held,
        help="Hold another input here, not at its typical value. Repeatable.",
    ),
    click.option(
        "--span", nargs=2, metavar="LOWER UPPER", help="The range of -x.  [default: the data's]"
    ),
    click.option(
        "--parameter",
        "parameters",
        multiple=True,
        metavar="NAME",
        callback=lambda _context, _option, names: names or None,
        help="A coefficient or a grid's axis to draw. Repeatable.",
    ),
]


def output_option(description: str) -> Any:
    """A picture is no text for standard output, so its file must be named."""
    return click.option(
        "-o", "--output", type=OUTPUT_FILE, required=True, metavar="FILE", help=description
    )


def view_options(command: Any) -> Any:
    """Options named as the arguments of `bayestream.plot` are. What is not given is None."""
    for option in reversed(_VIEW_OPTIONS):
        command = option(command)
    return command


def plotting() -> Any:
    """`bayestream.plot`, set to draw with no display."""
    try:
        module = import_module("bayestream.plot")
    except ImportError as error:
        raise SettingError(str(error)) from None
    import_module("matplotlib").use("agg")
    return module


@contextmanager
def whole_table(
    paths: Sequence[str], request: Request, reading: ReadOptions
) -> Iterator[dict[str, Any]]:
    """The columns asked for, from every file. An error about a row names its file and place."""
    from bayestream._design.columns import read_column
    from bayestream._tables.reader import read_batches

    parts: dict[str, list[Any]] = {}
    origins = []
    with progress_bar("Reading") as progress:
        for batch in filter(len, read_batches(paths, request, reading, progress)):
            origins.append((batch.block.source, batch.block.rows))
            for name, values in batch.data.items():
                parts.setdefault(name, []).append(read_column(name, values))
    if not origins:
        names = ", ".join("standard input" if path == "-" else path for path in paths)
        raise DataError(f"{names}: there are no rows to draw.")
    try:
        yield {name: _joined(parts.pop(name)) for name in list(parts)}
    except DataError as error:
        if (row := error.row) is None:
            raise
        for source, numbers in origins:
            if row < len(numbers):
                raise FileError(error.cause, source, int(numbers[row]), error.column) from error
            row -= len(numbers)
        raise


def _joined(parts: list[Any]) -> Any:
    """One column from its stretches, of which those with no values may have no kind yet."""
    import numpy as np

    from bayestream._design.columns import Column
    from bayestream._design.kinds import Kind

    if all(part.distinct is None for part in parts):
        kind = Kind.DATE if any(part.declared is Kind.DATE for part in parts) else Kind.NUMBER
        return Column(parts[0].name, np.concatenate([part.array for part in parts]), kind)
    index: dict[str | None, int] = {}
    codes = []
    for part in parts:
        own, labels = part.levels()
        codes.append(np.array([*(index.setdefault(text, len(index)) for text in labels), -1])[own])
    return Column(parts[0].name, np.concatenate(codes), Kind.CATEGORY, list(index))
