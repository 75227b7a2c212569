"""The kinds of column, and how one value becomes a level or is told from a quantity."""

import re
import unicodedata
from collections.abc import Collection, Mapping
from enum import StrEnum
from functools import lru_cache

from bayestream._core.warning import warn


class Kind(StrEnum):
    """What a column holds. The first three are settled; the first rows settle the others."""

    NUMBER = "number"
    DATE = "date"
    CATEGORY = "category"
    QUANTITY = "quantity"
    """A number or a date, as the argument of `poly` must be."""
    UNKNOWN = "unknown"


SETTLED = (Kind.NUMBER, Kind.DATE, Kind.CATEGORY)

# Booleans are the levels 0 and 1, and files have them as words.
BOOLEANS = {"true": "1", "false": "0"}
MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹]|USD|EUR|GBP|CHF|JPY)"

_WHOLE_WITH_POINT = re.compile(r"(-?(?:0|[1-9]\d*))\.0+")
_AMOUNT = r"(?:\d[\d,.'’ \u00a0\u202f]*|[.,]\d+)(?:[eE][-+]?\d+)?"
_UNIT = r"(?:[%‰°$€£¥₹]\w?|\s[^\W\d]{1,4}(?:/\w{1,3})?[²³]?|\s[%‰°$€£¥₹]\w?|[kmc]?[gml]|km|lbs?)"
_NUMBER_LIKE = re.compile(rf"[(<>~≈]?\s?[-+−–]?(?:{CURRENCY}\s?)?[-+−–]?{_AMOUNT}{_UNIT}?[-)]?")
_MONTH = rf"(?:{'|'.join(name[:3] for name in MONTH_NAMES)})[a-z]*\.?"
_DATE_LIKE = re.compile(
    rf"(?:[a-z]+day,?\s|[a-z]{{3}},\s)?(?:\d{{1,4}}[-/.]\d{{1,2}}[-/.]\d{{1,4}}"
    rf"|\d{{4}}[-/]\d{{1,2}}|\d{{1,2}}/\d{{4}}|\d{{1,2}}:\d\d(?::\d\d)?"
    rf"|\d{{1,4}}(?:st|nd|rd|th|\.)?[-/ ]{_MONTH}[-/, ]+\d{{1,4}}"
    rf"|{_MONTH}[-/ ]\d{{1,2}}(?:st|nd|rd|th)?[-/, ]+\d{{2,4}}|{_MONTH}[- ]\d{{4}})(?:[T, ].*)?",
    re.IGNORECASE,
)
_PERIOD_LIKE = re.compile(r"\d{4}[- ]?[QWMH]\d\d?|[QW]\d\d?[- ]\d{4}", re.IGNORECASE)
# Longer than any number or date, and short enough that the patterns cannot backtrack for long.
_LONGEST_QUANTITY = 64


def text_label(text: str) -> str:
    """The one spelling of a level: trimmed, in Unicode's composed form, and `3.0` as `3`."""
    label = unicodedata.normalize("NFC", text).strip()
    whole = _WHOLE_WITH_POINT.fullmatch(label)
    return whole[1] if whole else label


@lru_cache(maxsize=2**13)
def folded(label: str) -> str:
    """What labels share if a person probably meant the same by them."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")


def case_twins(labels: Collection[str], old: Mapping[str, int]) -> tuple[str, ...]:
    """The first two labels, not both old, of which one all but repeats the other; or none."""
    if len(set(map(folded, labels))) == len(labels):
        return ()
    first: dict[str, str] = {}
    for text in labels:
        twin = first.setdefault(folded(text), text)
        if twin != text and not (twin in old and text in old):
            return twin, text
    return ()


def warn_of_case_twins(column: str, labels: Collection[str], old: Mapping[str, int]) -> None:
    if twins := case_twins(labels, old):
        message = (
            f"Column {column!r} has both {twins[0]!r} and {twins[1]!r}, which differ only in case, "
            "spacing or a full stop. The model takes them for two labels, to learn and to predict."
        )
        warn(message)


def resembles_number(text: str) -> bool:
    """Whether a person would read the text as a number: `3.5`, `$5`, `1,200`, `3.5 kg`."""
    return len(text) <= _LONGEST_QUANTITY and bool(_NUMBER_LIKE.fullmatch(text.strip()))


def resembles_date(text: str) -> bool:
    """Whether a person would read the text as a date or a time, in any common spelling."""
    return len(text) <= _LONGEST_QUANTITY and bool(_DATE_LIKE.fullmatch(text.strip()))


def resembles_period(text: str) -> bool:
    """Whether the text may be a week or a quarter of some year, as `2024-Q1` is."""
    return bool(_PERIOD_LIKE.fullmatch(text.strip()))
