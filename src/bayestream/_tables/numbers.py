"""Numbers as people write them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayestream._tables.arrays import characters, to_numpy, try_cast
from bayestream._tables.conventions import DECIMAL_MARKS

BOOLEANS = {"true": 1.0, "false": 0.0}
# Powers of ten. A small m or b, or a letter after a space, is more often a unit.
_SCALES = {
    **{"k": 3, "K": 3, "M": 6, "mn": 6, "B": 9, "bn": 9, "T": 12},
    **{" thousand": 3, " million": 6, " billion": 9, " trillion": 12},
}
_WORDS = BOOLEANS | {"inf": np.inf, "+inf": np.inf, "-inf": -np.inf}
_LONGEST_NUMBER = 400
_SAME_SIGNS = str.maketrans(
    "−–\u00a0\u202f\u2009’０１２３４５６７８９．，－＋", "--   '0123456789.,-+"
)
_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹]|USD|EUR|GBP|CHF|JPY)"
_DRESSED = re.compile(
    rf"(?P<opening>\()?(?P<sign>[-+])?\s*(?:(?P<before>{_CURRENCY})\s*(?P<inner>[-+(])?)?"
    rf"(?P<digits>[0-9.,][0-9.,' ]*?)"
    rf"(?:(?P<exponent>[eE][-+]?[0-9]+|[dD][-+][0-9]{{2,3}})|(?<! )(?P<scale>{'|'.join(_SCALES)}))?"
    rf"\s*(?P<after>{_CURRENCY})?(?P<closing>[-)])?"
)


def _digits_pattern(mark: str, other: str) -> re.Pattern[str]:
    # Groups of three; or, as in India, groups of two before the last three.
    grouped = (
        rf"[1-9]\d{{0,2}}(?P<gap>[{other}' ])\d{{3}}(?:(?P=gap)\d{{3}})*|[1-9]\d?(?:,\d\d)+,\d{{3}}"
    )
    return re.compile(rf"(?P<whole>{grouped}|\d*)(?:[{mark}](?P<fraction>\d*))?")


_DIGITS = {".": _digits_pattern(".", ","), ",": _digits_pattern(",", ".")}
_NO_GROUPING = str.maketrans("", "", ".,' ")


class Amount(NamedTuple):
    """A number, and any currency sign or scale (the M of 1.15M) that it was written with."""

    value: float
    currency: str | None = None
    scale: str | None = None


def read_amount(cell: str, mark: str) -> Amount | None:
    """A trimmed cell as a number with this decimal mark, or None if it is not one.

    Thousands may be grouped, and a negative may be written `−5`, `5-` or `(5)`.
    """
    if (word := _WORDS.get(cell.lower())) is not None:
        return Amount(word)
    parts = _DRESSED.fullmatch(cell.translate(_SAME_SIGNS)) if len(cell) < _LONGEST_NUMBER else None
    digits = _DIGITS[mark].fullmatch(parts["digits"]) if parts else None
    if not parts or not digits or not (digits["whole"] or digits["fraction"]):
        return None
    signs = "".join(filter(None, parts.group("opening", "sign", "inner", "closing")))
    if signs not in ("", "+", "-", "()") or mark in digits["whole"]:
        return None
    whole = digits["whole"].translate(_NO_GROUPING)
    # Fortran writes its exponents with a D.
    power = parts["exponent"][1:] if parts["exponent"] else _SCALES.get(parts["scale"], 0)
    value = float(f"{whole}.{digits['fraction'] or 0}e{power}")
    currency = parts["before"] or parts["after"]
    return Amount(value if signs in ("", "+") else -value, currency, parts["scale"])


def read_plain_numbers(text: pa.Array, marks: list[str]) -> np.ndarray | None:
    """A whole column at Arrow's speed; None unless every cell is bare and can mean one thing."""
    if marks != ["."]:
        if b"." in characters(text):
            return None
        if marks == [","]:
            text = pc.replace_substring(text, ",", ".")
    values = try_cast(text, pa.float64())
    return None if values is None else to_numpy(values, np.float64, np.nan)


def is_amount(cell: str) -> bool:
    """Whether the cell is a number under either decimal mark."""
    return any(read_amount(cell, mark) for mark in DECIMAL_MARKS)


def without_numeric_markers(values: np.ndarray, markers: Sequence[str], mark: str) -> np.ndarray:
    """The values with NaN for any that equals a marker, since -999 is often saved as -999.0."""
    numbers = [amount.value for marker in markers if (amount := read_amount(marker, mark))]
    return np.where(np.isin(values, numbers), np.nan, values) if numbers else values
