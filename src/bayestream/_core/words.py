"""Numbers as people read them."""

import math

# Between these sizes a number is written out, and beyond them with an exponent.
_SMALLEST_PLAIN, _LARGEST_PLAIN = 1e-4, 1e15


def figure(value: float, digits: int = 4) -> str:
    """So many significant digits, but every whole one: 0.01235, 12.35, 37,250,312."""
    if not _SMALLEST_PLAIN <= abs(value) < _LARGEST_PLAIN:
        return f"{value:.{digits}g}"
    decimals = max(digits - 1 - math.floor(math.log10(abs(value))), 0)
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def percent(level: float) -> str:
    return f"{100 * level:.10g}%"


def share(value: float) -> str:
    """A measured share, with two figures of it however rare it is."""
    if math.isnan(value):
        return "–"
    return f"{100 * value:.2g}%" if 0 < value < 0.01 else f"{value:,.1%}"


def counted(number: int, noun: str, plural: str = "") -> str:
    """A count in words, as in `1 row` and `2,500 rows`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listed(names: list[str], most: int = 5, conjunction: str = "and") -> str:
    """As in `a, b and c`, or `a, b and 7 more`."""
    shown = names if len(names) <= most else [*names[:most], f"{len(names) - most:,} more"]
    return f" {conjunction} ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
