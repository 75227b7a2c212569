"""Matplotlib for the commands that draw. It is an extra, so it is imported only for them."""

from importlib import import_module
from pathlib import Path
from typing import Any

from bayestream._core.errors import SettingError
from bayestream._core.files import atomic_write


def check_picture(path: Path) -> None:
    """Refuse, before any work is done, a picture that could not be drawn."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise SettingError(f"{path}: a picture's name ends in .png, .svg or .pdf.")
    plotting()


def save_picture(figure: Any, path: Path, dpi: int) -> None:
    from matplotlib import pyplot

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


def view_arguments(view: dict[str, Any]) -> dict[str, Any]:
    """The options that were given, as the functions of `bayestream.plot` take them."""
    given = {name: value for name, value in view.items() if value not in (None, ())}
    return given | ({"at": dict(given["at"])} if "at" in given else {})
