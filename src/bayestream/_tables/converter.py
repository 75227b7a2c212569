"""Blocks of cells to the typed columns that a model reads."""

import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from bayestream._design.factors import MAX_COLUMNS
from bayestream._design.kinds import Kind
from bayestream._tables.arrays import from_numpy, is_text, to_numpy, with_plain_strings
from bayestream._tables.blocks import Batch, Block
from bayestream._tables.date_column import DateColumn
from bayestream._tables.dates import NO_TIME
from bayestream._tables.guessing import guess_kind
from bayestream._tables.header import absent_column, match_columns
from bayestream._tables.label_column import LabelColumn
from bayestream._tables.notes import without_notes
from bayestream._tables.number_column import NumberColumn
from bayestream._tables.numbers import without_numeric_markers
from bayestream._tables.options import ReadOptions, Request
from bayestream._tables.problems import AmbiguityError, FileError, Remarks, place
from bayestream._tables.text_column import SAMPLE, Spellings, TextColumn
from bayestream._tables.totals import Tally, find_totals, without_labelled_quantities

_OPEN_KINDS = (Kind.UNKNOWN, Kind.QUANTITY)


@dataclass
class Decisions:
    """All that a `Converter` has concluded about a file. It can be saved as JSON and resumed.

    Attributes:
        kinds: The columns to read and what each holds; empty before the first block.
        spellings: Decimal marks, orders of day and month, and currencies.
        tally: The running sums by which a totals row is known.
        rows: How many rows have been converted.
    """

    kinds: dict[str, Kind] = field(default_factory=dict)
    spellings: Spellings = field(default_factory=Spellings)
    tally: Tally = field(default_factory=Tally)
    rows: int = 0

    def __post_init__(self) -> None:
        self.kinds = {name: Kind(kind) for name, kind in self.kinds.items()}
        if isinstance(self.spellings, dict):
            self.spellings = Spellings(**self.spellings)
        if isinstance(self.tally, dict):
            self.tally = Tally(**self.tally)


class Converter:
    """Converts the blocks of one file, in order. A block that raises changes no decision."""

    def __init__(
        self, request: Request, options: ReadOptions, decisions: Decisions | None = None
    ) -> None:
        self.decisions = decisions or Decisions()
        self._request, self._options = request, options
        self._remarks = Remarks()
        self._matched: tuple[list[str], dict[str, int]] | None = None

    def convert(self, block: Block, *, goes_on: bool = False) -> Batch:
        """The rows of data in the block, typed. Notes and totals are left out.

        With `goes_on`, the table has no known end, and no row's fate depends on those below it.

        Raises:
            AmbiguityError: A cell can be read in two ways, on the evidence so far.
            FileError: A column is absent, or a cell is not of its column's kind.
        """
        decisions = copy.deepcopy(self.decisions)
        decisions.kinds = decisions.kinds or self._columns_to_read(block)
        positions = self._positions(block, decisions)
        quantities = {
            position
            for name, position in positions.items()
            if decisions.kinds[name] != Kind.CATEGORY
        }
        if block.from_sheet:
            block = without_notes(
                block,
                positions.values(),
                quantities,
                is_start=not decisions.rows,
                is_end=not goes_on,
                learning=self._request.learning,
                remarks=self._remarks,
            )
        try:
            data = self._read_columns(block, positions, decisions)
        except FileError:
            # Searching numbers and dates for the word "Total" is worth it only once one fails.
            rest = without_labelled_quantities(block, quantities, self._remarks)
            if rest is block:
                raise
            return self.convert(rest, goes_on=goes_on)
        batch = Batch(data, block)
        if self._request.learning and not self._options.keep_totals:
            batch = self._without_totals(batch, positions, decisions, goes_on)
        if block.uneven_row in batch.block.rows:
            message = "it has more or fewer cells than the header. Those it lacks are missing."
            self._remarks.warn("uneven", place(block.source, block.uneven_row), message)
        decisions.rows += len(batch)
        self.decisions = decisions
        return batch

    def look_ahead(self, block: Block, doubt: AmbiguityError) -> bool:
        """Search a later block for a cell that settles the doubt; true once there has been one."""
        name = str(doubt.column)
        position = match_columns(block.names, [name], block.source).get(name)
        if position is None or not is_text(text := _decoded(block.columns[position])):
            return False
        cells = name, text, block, self._options, self.decisions.spellings, self._remarks
        return (DateColumn(*cells) if doubt.kind == Kind.DATE else NumberColumn(*cells)).settles()

    def plain_numbers(self) -> frozenset[int]:
        """The positions of columns that have shown a decimal point, and will not be copied."""
        marks = self.decisions.spellings.decimal_marks
        positions = self._matched[1] if self._matched and self._request.learning else {}
        return frozenset(
            position
            for name, position in positions.items()
            if self.decisions.kinds.get(name) == Kind.NUMBER and marks.get(name) == ["."]
        )

    def _columns_to_read(self, block: Block) -> dict[str, Kind]:
        kinds = dict(self._request.kinds)
        if not self._request.every_column:
            return kinds
        but = self._request.left_out
        matched = match_columns(block.names, [*kinds, *but], block.source)
        # A misspelt name would otherwise leave its column in the model.
        if absent := [name for name in but if name not in matched]:
            raise absent_column(absent[0], block.names, block.source)
        taken = {position: name for name, position in matched.items()}
        names = (taken.get(position, name.strip()) for position, name in enumerate(block.names))
        kinds = {name: Kind.UNKNOWN for name in names if name and name not in but} | kinds
        if len(kinds) > MAX_COLUMNS:
            cause = f"it has {len(kinds):,} columns, and a model's limit is {MAX_COLUMNS:,}."
            raise FileError(f"{cause} Name those that you want in the formula.", block.source)
        return kinds

    def _positions(self, block: Block, decisions: Decisions) -> dict[str, int]:
        if self._matched is None or self._matched[0] != block.names:
            self._matched = block.names, match_columns(block.names, decisions.kinds, block.source)
        positions = self._matched[1]
        # Further down JSON Lines, a key that a whole block lacks is a run of missing values.
        if block.from_sheet or not decisions.rows:
            for name in decisions.kinds:
                if name not in positions:
                    raise absent_column(name, block.names, block.source)
        return positions

    def _read_columns(
        self, block: Block, positions: dict[str, int], decisions: Decisions
    ) -> dict[str, Any]:
        data = {}
        for name in decisions.kinds:
            column = block.columns[positions[name]] if name in positions else pa.nulls(len(block))
            if name in positions and block.names[positions[name]] in block.nested:
                cause = "it holds lists or objects, which a model cannot use."
                raise FileError(cause, block.source, column=name)
            # A dictionary of text is how pandas and Polars save a column declared categorical.
            is_declared = pa.types.is_dictionary(column.type)
            column = _decoded(column)
            if is_declared and decisions.kinds[name] == Kind.UNKNOWN:
                decisions.kinds[name] = Kind.CATEGORY
            if column.null_count == len(column):
                column = pa.nulls(len(column), pa.string())
            read = self._read_text if is_text(column) else self._read_typed
            data[name] = read(name, column, block, decisions)
        return data

    def _read_text(self, name: str, text: pa.Array, block: Block, decisions: Decisions) -> Any:
        is_open = self._request.kinds.get(name, Kind.UNKNOWN) == Kind.UNKNOWN
        cells = name, text, block, self._options, decisions.spellings, self._remarks, is_open
        kind = decisions.kinds[name]
        if kind in _OPEN_KINDS:
            kind = decisions.kinds[name] = guess_kind(TextColumn(*cells), kind) or kind
        readers: dict[Kind, Any] = {Kind.CATEGORY: LabelColumn, Kind.DATE: DateColumn}
        return readers.get(kind, NumberColumn)(*cells).read()

    def _read_typed(self, name: str, column: pa.Array, block: Block, decisions: Decisions) -> Any:
        held, asked = _kind_of_type(column.type), decisions.kinds[name]
        if held is None:
            cause = f"it holds values of type {column.type}, which a model cannot use."
            raise FileError(cause, block.source, column=name)
        if asked == Kind.CATEGORY and not self._options.na:
            return column
        if held == Kind.DATE and asked in (Kind.DATE, *_OPEN_KINDS):
            decisions.kinds[name] = Kind.DATE
            zone = getattr(column.type, "tz", None)
            times = column.cast(pa.timestamp("us", zone), safe=False)
            return to_numpy(times, np.int64, NO_TIME).view("datetime64[us]")
        may_be_dates = (
            asked in _OPEN_KINDS and self._options.date_format and pa.types.is_integer(column.type)
        )
        if held == Kind.NUMBER and asked in (Kind.NUMBER, *_OPEN_KINDS) and not may_be_dates:
            if asked in _OPEN_KINDS and pa.types.is_integer(column.type):
                # As text, whole numbers get their warning if they look like dates.
                self._read_text(
                    name, column.drop_null()[:SAMPLE].cast(pa.string()), block, decisions
                )
            decisions.kinds[name] = Kind.NUMBER
            return without_numeric_markers(_as_floats(column), self._options.na, ".")
        # As text, 20240131 can be read as a date, and any other mismatch is reported by its row.
        return self._read_text(name, column.cast(pa.string()), block, decisions)

    def _without_totals(
        self, batch: Batch, positions: dict[str, int], decisions: Decisions, goes_on: bool
    ) -> Batch:
        kinds, block = decisions.kinds, batch.block
        numbers = {name: batch.data[name] for name in kinds if kinds[name] == Kind.NUMBER}
        converted = {positions[name] for name in positions if kinds[name] != Kind.CATEGORY}
        others = set(range(len(block.names))) - converted
        totals = find_totals(
            block, numbers, sorted(others), decisions.tally, self._remarks, goes_on=goes_on
        )
        if not totals.any():
            return batch
        data = {
            name: values[~totals]
            if isinstance(values, np.ndarray)
            else values.filter(from_numpy(~totals))
            for name, values in batch.data.items()
        }
        return Batch(data, block.without(totals))


def _decoded(column: pa.Array) -> pa.Array:
    is_coded = pa.types.is_dictionary(column.type)
    return with_plain_strings(column.dictionary_decode()) if is_coded else column


def _as_floats(column: pa.Array) -> np.ndarray:
    """Numbers of any type as floats. A duration is in days, as dates are."""
    if pa.types.is_duration(column.type):
        ticks = to_numpy(column, np.int64, NO_TIME).view(f"timedelta64[{column.type.unit}]")
        return ticks / np.timedelta64(1, "D")
    # Arrow rounds a decimal correctly only by way of its digits.
    exact = column.cast(pa.string()) if pa.types.is_decimal(column.type) else column
    return to_numpy(exact.cast(pa.float64(), safe=False), np.float64, np.nan)


def _kind_of_type(held: pa.DataType) -> Kind | None:
    types = pa.types
    if types.is_timestamp(held) or types.is_date(held):
        return Kind.DATE
    tests = (
        types.is_integer,
        types.is_floating,
        types.is_decimal,
        types.is_boolean,
        types.is_duration,
    )
    return Kind.NUMBER if any(test(held) for test in tests) else None
