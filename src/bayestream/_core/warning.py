"""Warnings that point at the user's own line, however deep in the package they arise."""

import sys
import warnings
from types import FrameType

from bayestream._core.errors import DataWarning

_INTERNAL = ("bayestream", "contextlib", "functools")


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    frame: FrameType | None = sys._getframe()  # noqa: SLF001
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _INTERNAL:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
