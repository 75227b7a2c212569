"""A column of any library, read as numbers, days or levels."""

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bayestream._core.errors import DataError
from bayestream._core.warning import warn
from bayestream._formula import values, zones
from bayestream._formula.coding import (
    LARGEST_EXACT,
    Coded,
    arrow_numbers,
    as_objects,
    distinct_values,
    factorise,
    factorise_objects,
    looked_up,
)
from bayestream._formula.expressions import quoted
from bayestream._formula.kinds import Kind, resembles_date, resembles_number, resembles_period

_PLAIN_NUMBERS = frozenset([float, int, bool, type(None), np.float64])
_POLARS_ONLY = ("Int128", "UInt128", "Object")


@dataclass(frozen=True)
class Column:
    """One column: an array of numbers or days, or else codes into its distinct values.

    Attributes:
        name: What errors call it.
        array: Numbers or days, with NaN for missing ones; or codes, with -1.
        declared: The kind that its type implies, if it implies one.
        distinct: The Python values that the codes stand for.
        zone: For times, the name or the offset of their own zone, if they have one.
        written: For days that were converted from text or objects, the distinct ones of those.
    """

    name: str
    array: np.ndarray
    declared: Kind | None
    distinct: Sequence[Any] | None = None
    zone: str | None = None
    written: Sequence[Any] = ()

    def __len__(self) -> int:
        return len(self.array)

    def take(self, rows: np.ndarray | slice) -> "Column":
        return replace(self, array=self.array[rows])

    def kind(self, expected: Kind) -> Kind:
        """The kind that these rows settle the column to; `expected` if all are missing."""
        if self.distinct is None:
            blank = self.array.dtype.kind == "f" and _all_missing(self.array)
            return expected if blank else self.declared or expected
        present = [value for value in self.coded()[1] if not values.is_missing(value)]
        if not present:
            return expected
        if self.declared is Kind.CATEGORY and expected is Kind.UNKNOWN:
            return Kind.CATEGORY
        if any(map(values.is_date, present)):
            return Kind.DATE
        if not all(isinstance(value, str) for value in present):
            return Kind.NUMBER
        if self._mostly(lambda text: bool(values.ISO_DATE.fullmatch(text))):
            return Kind.DATE
        if expected is Kind.QUANTITY:
            # Only here is 2010-11 surely no label. Other spellings then get the advice for dates.
            is_dated = self._mostly(lambda text: resembles_date(text) or resembles_period(text))
            return Kind.DATE if is_dated else Kind.NUMBER
        self._refuse_disguised_quantities(present)
        return Kind.CATEGORY

    def _mostly(self, test: Callable[[str], bool]) -> bool:
        """Whether half or more of the rows that are not missing pass the test."""
        codes, distinct = self.coded()
        counts = np.bincount(codes + 1, minlength=len(distinct) + 1)[1:]
        counts[[values.is_missing(value) for value in distinct]] = 0
        passing = np.array([isinstance(value, str) and test(value) for value in distinct])
        return bool(2 * counts[passing].sum() >= counts.sum())

    def _refuse_disguised_quantities(self, texts: list[str]) -> None:
        advice = f"or write C({quoted(self.name)}) if they are labels."
        if self._mostly(resembles_date):
            example = next(filter(resembles_date, texts))
            cause = f"text such as {example!r} looks like dates. Give them as 2024-01-31, {advice}"
            raise DataError(cause, self.name)
        if not self._mostly(resembles_number):
            return
        example = next(filter(resembles_number, texts))
        cause = f"text such as {example!r} looks like numbers. Convert them, {advice}"
        if not all(text.strip().isdecimal() for text in texts):
            odd = next((text for text in texts if not resembles_number(text)), example)
            codes, distinct = self.coded()
            raise DataError(cause, self.name, int(np.argmax(codes == distinct.index(odd))))
        # Digits alone may well be codes, such as postcodes, which their owner kept as text.
        message = f"Column {self.name!r} is taken as a category, though {cause}"
        warn(message)

    def quantities(self, kind: Kind) -> np.ndarray:
        """The column as float64 numbers or days, with NaN where it is missing."""
        if self.distinct is not None:
            return looked_up(*self._converted(values.days if kind is Kind.DATE else values.number))
        if (self.declared is Kind.DATE) != (kind is Kind.DATE) and not _all_missing(self.array):
            wanted, found = ("dates", "numbers") if kind is Kind.DATE else ("numbers", "dates")
            row = int(np.argmax(self.array == self.array))
            raise DataError(f"expected {wanted}, but found {found}.", self.name, row)
        return np.require(self.array, np.float64, ["ALIGNED"])

    def category_levels(self, known: Container[str]) -> Coded:
        """`levels` for a formula's category, which has had these levels so far."""
        return self.levels(partial(values.level_among, known))

    def levels(self, convert: Callable[[Any], str | None] = values.level) -> Coded:
        """Codes, with -1 or a code for None where missing, and the labels that they stand for.

        Args:
            convert: Gives the label of a value that is not plain text or a whole number.
        """
        if self.distinct is None and self.declared is not Kind.DATE and _are_whole(self.array):
            is_float = self.array.dtype.kind == "f"
            codes, used = factorise(self.array.astype(np.int64) if is_float else self.array)
            return codes, list(map(repr, used))
        coded = self.coded()
        return coded if values.are_levels(coded[1]) else self._converted(convert, coded)

    def _converted(self, convert: Callable[[Any], Any], coded: Coded | None = None) -> Coded:
        """`coded`, with each value converted once. A ValueError is placed at its first row."""
        codes, distinct = coded or self.coded()
        converted: list[Any] = []
        causes: dict[int, str] = {}
        for code, value in enumerate(distinct):
            try:
                converted.append(convert(value))
            except ValueError as error:
                causes[code] = str(error)
        if causes:
            row = int(np.argmax(np.isin(codes, list(causes))))
            raise DataError(causes[codes[row]], self.name, row)
        return codes, converted

    def coded(self) -> Coded:
        """Codes into the distinct values that these rows really hold."""
        if self.distinct is not None:
            codes, held = distinct_values(self.array)
            if len(held) == len(self.distinct) and held.min(initial=0) >= 0:
                return codes, list(self.distinct)
            return codes, [self.distinct[code] if code >= 0 else None for code in held.tolist()]
        codes, used = factorise(self.array)
        if self.declared is Kind.DATE:
            return codes, [None if math.isnan(day) else values.moment(day) for day in used]
        return codes, used


def _are_whole(array: np.ndarray) -> bool:
    if array.dtype != float:
        return array.dtype.kind in "iu"
    return bool(((array == np.rint(array)) & (abs(array) < LARGEST_EXACT)).all())


def _may_be_rounded(floats: np.ndarray) -> bool:
    """Large whole numbers may be identifiers, which must not be rounded into each other."""
    return bool((abs(floats) >= LARGEST_EXACT).any())


def _all_missing(array: np.ndarray) -> bool:
    return not len(array) or (array[0] != array[0] and bool(np.isnan(array).all()))


def read_column(name: str, source: Any) -> Column:
    """Read a list, an array, or a pandas, Polars or Arrow series."""
    if isinstance(source, Column):
        return source
    library = type(source).__module__.partition(".")[0]
    if library == "pyarrow":
        return _from_arrow(name, source)
    if library == "polars" and hasattr(source, "dtype"):
        if str(source.dtype) in _POLARS_ONLY:
            return _from_objects(name, source.to_list())
        return _from_arrow(name, source.to_arrow())
    if library == "pandas" and not isinstance(getattr(source, "dtype", np.dtype(float)), np.dtype):
        import pyarrow as pa

        dtype = type(source.dtype).__name__
        if dtype == "PeriodDtype":
            return read_column(name, getattr(source, "array", source).to_timestamp().to_numpy())
        if dtype == "CategoricalDtype":
            coded = getattr(source, "array", source)
            labels = coded.categories
            distinct = (
                as_objects(labels.to_numpy()) if labels.dtype.kind == "f" else labels.tolist()
            )
            return Column(name, coded.codes.astype(np.intp), Kind.CATEGORY, distinct)
        if dtype in ("IntervalDtype", "SparseDtype"):
            return _from_objects(name, source.tolist())
        return _from_arrow(name, pa.array(source, from_pandas=True))
    if isinstance(source, list | tuple | range):
        return _from_objects(name, source)
    array = np.asarray(source)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise DataError(
            f"expected one value a row, but found {type(source).__name__} of shape {array.shape}. "
            "For a single row, use learn_one or predict_one.",
            name,
        )
    if isinstance(source, np.ma.MaskedArray):
        if array.dtype.kind not in "fMm":
            return _from_objects(name, source.ravel().tolist())
        array = source.filled(array.dtype.type("NaN" if array.dtype.kind == "f" else "NaT")).ravel()
    if array.dtype.kind in "fiub":
        return Column(name, array, Kind.NUMBER)
    if array.dtype.kind in "Mm":
        kind = Kind.DATE if array.dtype.kind == "M" else Kind.NUMBER
        return Column(name, values.days_of_array(array), kind)
    return _from_objects(name, array.tolist())


def _from_objects(name: str, objects: Sequence[Any]) -> Column:
    if _PLAIN_NUMBERS.issuperset(map(type, objects)):
        try:
            array = np.array(objects, dtype=np.float64)
        except OverflowError:
            array = np.array([math.inf])
        if not _may_be_rounded(array):
            return Column(name, array, Kind.NUMBER)
    try:
        codes, distinct = factorise_objects(objects)
    except TypeError:
        row = next(row for row, value in enumerate(objects) if not _is_single(value))
        cause = f"expected a single value, but found {objects[row]!r:.80}."
        raise DataError(cause, name, row) from None
    return _coded_column(name, codes, None, distinct)


def _is_single(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _coded_column(name: str, codes: np.ndarray, kind: Kind | None, distinct: list[Any]) -> Column:
    first = next((value for value in distinct if not values.is_missing(value)), None)
    return Column(name, codes, kind, distinct, zones.zone_of(first))


def _from_arrow(name: str, source: Any) -> Column:
    import pyarrow as pa

    kind, types = source.type, pa.types
    if isinstance(source, pa.ChunkedArray):
        source = source.chunk(0) if source.num_chunks == 1 else source.combine_chunks()
    if types.is_floating(kind) or types.is_integer(kind):
        numbers = arrow_numbers(source)
        is_widened = types.is_integer(kind) and source.null_count
        if not (is_widened and _may_be_rounded(numbers)):
            return Column(name, numbers, Kind.NUMBER)
    if types.is_timestamp(kind) or types.is_date(kind):
        ticks = source.cast(pa.timestamp("us", getattr(kind, "tz", None)), safe=False)
        day = arrow_numbers(ticks) / values.MICROSECONDS_A_DAY
        return Column(name, day, Kind.DATE, zone=getattr(kind, "tz", None))
    is_narrow_decimal = types.is_decimal(kind) and kind.bit_width < 128
    is_extension = isinstance(kind, pa.BaseExtensionType)
    # Arrow cannot find the distinct values of these.
    if types.is_nested(kind) or types.is_null(kind) or is_narrow_decimal or is_extension:
        return _from_objects(name, source.to_pylist())
    declared = Kind.CATEGORY if types.is_dictionary(kind) else None
    coded = source if declared else source.dictionary_encode()
    codes = arrow_numbers(coded.indices.cast(pa.int64()), -1)
    labels = coded.dictionary
    if types.is_floating(labels.type):
        return Column(name, codes, declared, as_objects(arrow_numbers(labels)))
    return _coded_column(name, codes, declared, labels.to_pylist())
