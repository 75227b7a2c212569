"""Checks of the numbers that users give as settings."""

import math
from numbers import Integral
from typing import Any

from bayestream._core.errors import SettingError, setting

# Settings within these bounds can be squared and multiplied with any data without overflow.
_SMALLEST, _LARGEST = 1e-50, 1e50


def checked_number(name: str, value: Any, positive: bool = True) -> float:
    """A setting as a float, if it is a number in range."""
    try:
        number = math.nan if isinstance(value, str | bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not (_SMALLEST if positive else -_LARGEST) <= number <= _LARGEST:
        wanted = f"positive number from {_SMALLEST:g}" if positive else "number, in size up"
        raise SettingError(
            f"{setting(name)} must be a {wanted} to {_LARGEST:g}; got {value!r:.80}."
        )
    return number


def checked_count(
    name: str, value: Any, unit: str = "rows", least: int = 0, most: float = math.inf
) -> int:
    """A setting as an int, if it is a whole number in range. The name is as the user wrote it."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        span = f"{least} or more" if most == math.inf else f"from {least} to {most:,}"
        raise SettingError(f"{name} is a whole number of {unit}, {span}; got {value!r:.80}.")
    return int(value)
