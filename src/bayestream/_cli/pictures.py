"""What `plot` and `animate` share: their options, and Matplotlib."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from bayestream._cli.options import OUTPUT_FILE, together
from bayestream._core.errors import SettingError


def _held(_context: click.Context, _option: click.Parameter, given: Sequence[str]) -> Any:
    for pair in given:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} is not COLUMN=VALUE.")
    pairs = (pair.split("=", 1) for pair in given)
    return {name.strip(): value for name, value in pairs} or None


# Named as the arguments of `bayestream.plot` are. What is not given is None.
view_options = together(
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
)


def output_option(description: str) -> Any:
    """A picture is no text for standard output, so its file must be named."""
    return click.option(
        "-o", "--output", type=OUTPUT_FILE, required=True, metavar="FILE", help=description
    )


def check_picture(path: Path) -> None:
    """Refuse, before any work is done, a picture that could not be drawn."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise SettingError(f"{path}: a picture's name ends in .png, .svg or .pdf.")
    plotting()


def save_picture(figure: Any, path: Path, dpi: int) -> None:
    from matplotlib import pyplot

    from bayestream._core.files import atomic_write

    try:
        with atomic_write(path) as file:
            figure.savefig(file, format=path.suffix.lower().removeprefix("."), dpi=dpi)
    finally:
        pyplot.close(figure)


def plotting() -> Any:
    """`bayestream.plot`, set to draw with no display."""
    try:
        module = import_module("bayestream.plot")
    except ImportError as error:
        raise SettingError(str(error)) from None
    import_module("matplotlib").use("agg")
    return module
