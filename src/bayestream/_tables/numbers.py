"""Numbers as people write them, and a column as floats, with one decimal mark and currency."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayestream._formula.coding import arrow_numbers
from bayestream._formula.kinds import BOOLEANS, CURRENCY, resembles_number
from bayestream._formula.values import MICROSECONDS_A_DAY
from bayestream._tables import dates
from bayestream._tables.arrays import characters, distinct, is_text, matches, try_cast
from bayestream._tables.column import FileColumn
from bayestream._tables.conventions import DECIMAL_MARKS, STOPWATCH, first_ambiguous, narrowed
from bayestream._tables.problems import AmbiguityError, excerpt

# Powers of ten. A small m or b, or a letter after a space, is more often a unit.
_SCALES = {
    **{"k": 3, "K": 3, "M": 6, "mn": 6, "B": 9, "bn": 9, "T": 12},
    **{" thousand": 3, " million": 6, " billion": 9, " trillion": 12},
}
_WORDS = BOOLEANS | {word: word for word in ("inf", "+inf", "-inf")}
_LONGEST_NUMBER = 400
_SAME_SIGNS = str.maketrans(
    "−–\u00a0\u202f\u2009’０１２３４５６７８９．，－＋", "--   '0123456789.,-+"
)
_AMOUNT = re.compile(
    rf"(?P<opening>\()?(?P<sign>[-+])?\s*(?:(?P<before>{CURRENCY})\s*(?P<inner>[-+(])?)?"
    rf"(?P<digits>[0-9.,][0-9.,' ]*?)"
    rf"(?:(?P<exponent>[eE][-+]?[0-9]+|[dD][-+][0-9]{{2,3}})|(?<! )(?P<scale>{'|'.join(_SCALES)}))?"
    rf"\s*(?P<after>{CURRENCY})?(?P<closing>[-)])?"
)
_PLAIN_DIGITS = re.compile(r"-?\d*[.,]?\d*")
_TWO_FIELDS = re.compile(r"\d+:[0-5]\d")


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
    if word := _WORDS.get(cell.lower()):
        return Amount(float(word))
    parts = _AMOUNT.fullmatch(cell.translate(_SAME_SIGNS)) if len(cell) < _LONGEST_NUMBER else None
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


def is_amount(cell: str) -> bool:
    """Whether the cell is a number under either decimal mark."""
    return any(read_amount(cell, mark) for mark in DECIMAL_MARKS)


def read_numbers(column: FileColumn) -> np.ndarray:
    """The cells as floats, NaN where missing. Durations and times of day are in days."""
    if not is_text(column.cells):
        values, mark = _typed_numbers(column.cells), "."
    elif _holds_durations(column):
        if matches(text := column.quantities(), f"^{dates.STOPWATCH_TIME}$").any():
            column.spellings.clock_styles[column.name] = STOPWATCH
        return column.each(text, _duration, _why_no_duration) / MICROSECONDS_A_DAY
    else:
        values, mark = _written_numbers(column), _marks(column)[0]
    # Markers are compared as numbers too, since -999 is often saved as -999.0.
    codes = [amount.value for one in column.options.na if (amount := read_amount(one, mark))]
    return np.where(np.isin(values, codes), np.nan, values) if codes else values


def _typed_numbers(cells: pa.Array) -> np.ndarray:
    if pa.types.is_time(cells.type):
        cells = cells.cast(pa.time64("ns")).view(pa.duration("ns"))
    if pa.types.is_duration(cells.type):
        ticks = arrow_numbers(cells, dates.NO_TIME).view(f"timedelta64[{cells.type.unit}]")
        return ticks / np.timedelta64(1, "D")
    # Arrow rounds a decimal correctly only by way of its digits.
    exact = cells.cast(pa.string()) if pa.types.is_decimal(cells.type) else cells
    return arrow_numbers(exact.cast(pa.float64(), safe=False))


def _written_numbers(column: FileColumn) -> np.ndarray:
    if (values := _bare_numbers(column.cells, _marks(column))) is not None:
        return values
    if (values := _bare_numbers(text := column.quantities(), _marks(column))) is not None:
        return values
    cells, codes = distinct(text)
    if (doubtful := first_ambiguous(cells, _narrow_marks(column, cells), read_amount)) is not None:
        mark = _mark_of_file(column, cells, cells[doubtful], codes == doubtful)
        column.spellings.decimal_marks[column.name] = [mark]
    return column.each(text, _amount, _why_no_number)


def _bare_numbers(text: pa.Array, marks: list[str]) -> np.ndarray | None:
    """A whole column at Arrow's speed; None unless every cell is bare and can mean one thing."""
    if marks != ["."] and b"." in characters(text):
        return None
    text = pc.replace_substring(text, ",", ".") if marks == [","] else text
    values = try_cast(text, pa.float64())
    return None if values is None else arrow_numbers(values)


def shown_marks(column: FileColumn, ambiguous: str) -> list[str]:
    """The decimal marks that these cells, and those beside them, leave for an earlier cell."""
    marks = _narrow_marks(column, distinct(column.quantities())[0])
    if len(marks) > 1 and len(shown := _marks_in_block(column)) == 1:
        marks = column.spellings.decimal_marks[column.name] = shown
        remark_on_grouping(column, ambiguous, shown[0], "the other columns")
    return marks


def _marks(column: FileColumn) -> list[str]:
    given = [column.options.decimal] if column.options.decimal else list(DECIMAL_MARKS)
    return column.spellings.decimal_marks.get(column.name, given)


def _narrow_marks(column: FileColumn, cells: Sequence[str]) -> list[str]:
    marks = narrowed(cells, _marks(column), read_amount)
    column.spellings.decimal_marks[column.name] = marks
    return marks


def _marks_in_block(column: FileColumn) -> list[str]:
    """The decimal marks that any column of numbers shows beyond doubt."""
    shown = {marks[0] for marks in column.spellings.decimal_marks.values() if len(marks) == 1}
    for other in filter(is_text, column.block.columns):
        sample = replace(column, cells=other).sample()
        marks = narrowed(sample, DECIMAL_MARKS, read_amount)
        if len(marks) == 1 and all(read_amount(cell, marks[0]) for cell in sample):
            shown.add(marks[0])
    return sorted(shown)


def _mark_of_file(column: FileColumn, cells: list[str], cell: str, where: np.ndarray) -> str:
    """The decimal mark for a cell like `1,200`, when its column does not show it."""
    shown = _marks_in_block(column)
    # Semicolons are the separator where the decimal mark is a comma.
    expects_comma = column.block.delimiter == ";" or "," in column.options.known.decimal_marks
    if not shown and not expects_comma and _suggests_a_point(cells, cell):
        return "."
    if len(shown) == 1:
        remark_on_grouping(column, cell, shown[0], "the other columns")
        return shown[0]
    readings = (read_amount(cell, mark) for mark in DECIMAL_MARKS)
    values = " or ".join(f"{one.value:.15g}" for one in readings if one)
    advice = "Give --decimal . for the first, or --decimal , for the second."
    raise column.error(cell, f"could be {values}. {advice}", where, AmbiguityError)


def _suggests_a_point(cells: list[str], doubtful: str) -> bool:
    """Whether a decimal point is much the likelier, in a column that fits either mark."""
    if "." not in doubtful:
        return doubtful.lstrip("-(").startswith(("$", "£"))
    # A program that pads 1.2 to 1.200 would pad 950 too.
    is_padded = any(re.search(r"\.\d\d0\b", cell) for cell in cells)
    has_whole = any(re.fullmatch(r"\D*[1-9]\d\d?\D*", cell) for cell in cells)
    return not (is_padded and has_whole) and "€" not in doubtful


def remark_on_grouping(column: FileColumn, cell: str, mark: str, evidence: str) -> None:
    """Warn if a decimal mark that was borrowed makes an ambiguous cell a thousand times larger."""
    if mark not in cell:
        advice = f"as {evidence} suggest. If that is wrong, give --decimal."
        column.warn("grouped", f"{excerpt(cell)} is read as grouped thousands, {advice}")


def _amount(column: FileColumn, cell: str) -> float | None:
    if (amount := read_amount(cell, _marks(column)[0])) is None:
        return None
    value, currency, scale = amount
    if currency and currency != column.spellings.currencies.setdefault(column.name, currency):
        return None
    if scale:
        column.warn("scale", f"{excerpt(cell)} is read as {value:,.15g}.{column.label_advice}")
    return value


def _why_no_number(column: FileColumn, cell: str) -> str:
    if read_amount(cell, _marks(column)[0]):
        currency = column.spellings.currencies[column.name]
        return f"is in another currency than the {currency} above it."
    if is_amount(cell):
        mark = "point" if _marks(column) == ["."] else "comma"
        return (
            f"is not a number with a decimal {mark}, which this column is read with. "
            "Write its cells one way, or check --decimal."
        )
    if resembles_number(cell):
        return f"is not a plain number. Remove its unit or sign.{column.label_advice}"
    return f"is not a number. If it means missing, give --na.{column.label_advice}"


def _holds_durations(column: FileColumn) -> bool:
    """A column's first values decide that, or else begin to narrow its decimal marks."""
    name, spellings = column.name, column.spellings
    is_new = name not in spellings.decimal_marks and name not in spellings.durations
    if is_new and (cells := column.sample()):
        if are_durations(column, cells):
            spellings.durations.append(name)
        else:
            _narrow_marks(column, cells)
    return name in spellings.durations


def are_durations(column: FileColumn, cells: Sequence[str]) -> bool:
    """Whether most of the cells are times of day or durations, or look like them."""
    timed = [cell for cell in cells if not _PLAIN_DIGITS.fullmatch(cell)]
    found = [
        one for one in timed if _TWO_FIELDS.fullmatch(one) or _duration(column, one) is not None
    ]
    return 2 * len(found) > len(cells)


def _duration(column: FileColumn, cell: str) -> int | None:
    date_format = column.options.format_of_dates
    time = dates.read_formatted(cell, date_format) if dates.is_time_only(date_format) else None
    if column.clock_style == STOPWATCH and _TWO_FIELDS.fullmatch(cell):
        cell += ".0"
    return dates.read_duration(dates.plain_moment(cell)) if time is None else time


def _why_no_duration(_: FileColumn, cell: str) -> str:
    if _TWO_FIELDS.fullmatch(cell):
        return "could be hours or minutes. Write it as h:mm:ss, or give --date-format %M:%S."
    return "is not a time of day or a duration, as the column's other cells are."
