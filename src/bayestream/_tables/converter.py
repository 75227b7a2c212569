"""Blocks of cells to the typed columns that a model reads."""

import pickle
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from bayestream._formula.factors import MAX_COLUMNS
from bayestream._formula.kinds import Kind
from bayestream._tables import typed_columns
from bayestream._tables.arrays import as_text, from_numpy, is_text
from bayestream._tables.blocks import Batch, Block
from bayestream._tables.conventions import Spellings
from bayestream._tables.date_column import DateColumn, joined_dates
from bayestream._tables.guessing import fits_format, guess_kind
from bayestream._tables.header import absent_column, joined_columns, match_columns
from bayestream._tables.notes import Stacking, without_notes
from bayestream._tables.numbers import NumberColumn, without_numeric_markers
from bayestream._tables.options import ReadOptions, Request
from bayestream._tables.problems import (
    AmbiguityError,
    FileError,
    LayoutError,
    Remarks,
    place,
    quoted,
)
from bayestream._tables.text_column import SAMPLE, LabelColumn, TextColumn
from bayestream._tables.totals import Tally, find_totals, without_labelled_quantities

_OPEN_KINDS = (Kind.UNKNOWN, Kind.QUANTITY)
Reader = TypeVar("Reader", bound=TextColumn)


@dataclass
class Decisions:
    """All that a `Converter` has concluded about a file. A checkpoint saves it.

    Attributes:
        kinds: The columns to read and what each holds; empty before the first block.
        spellings: Decimal marks, orders of day and month, and currencies.
        tally: The running sums by which a totals row is known.
        rows: How many rows have been converted.
        end_row: The row at which a second table begins, if one does. No more is read from there.
    """

    kinds: dict[str, Kind] = field(default_factory=dict)
    spellings: Spellings = field(default_factory=Spellings)
    tally: Tally = field(default_factory=Tally)
    rows: int = 0
    end_row: int | None = None

    def copy(self) -> "Decisions":
        """A copy that shares nothing. `copy.deepcopy` takes ten times as long, for every block."""
        copied: Decisions = pickle.loads(pickle.dumps(self))
        return copied


class Converter:
    """Converts the blocks of one file, in order. A block that raises changes no decision."""

    def __init__(
        self,
        request: Request,
        options: ReadOptions,
        decisions: Decisions | None = None,
        *,
        is_only_file: bool = True,
    ) -> None:
        self._is_only_file = is_only_file
        self.decisions = decisions or Decisions()
        self._request, self._options = request, options
        self._remarks = Remarks()
        self._stacking = Stacking()
        self._matched: tuple[list[str], dict[str, int]] | None = None

    def convert(self, block: Block, *, goes_on: bool = False) -> Batch:
        """The rows of data in the block, typed. Notes and totals are left out.

        With `goes_on`, the table has no known end, and no row's fate depends on those below it.

        Raises:
            AmbiguityError: A cell can be read in two ways, on the evidence so far.
            FileError: A column is absent, or a cell is not of its column's kind.
        """
        decisions = self.decisions.copy()
        if kept := self._options.keep_rows:
            block = block.without((block.rows < kept.start) | (block.rows >= kept.stop))
        whole = block
        if block.from_sheet:
            block = self._first_table(block, decisions, goes_on)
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
            is_total = np.isin(whole.rows, np.setdiff1d(block.rows, rest.rows))
            return self.convert(whole.without(is_total), goes_on=goes_on)
        if self._options.date_format and not decisions.rows:
            self._check_date_format(block, positions, decisions)
        batch = Batch(data, block, decisions.spellings)
        if self._request.learning and not self._options.keep_totals:
            batch = self._without_totals(batch, positions, decisions, goes_on)
        if block.uneven_row in batch.block.rows:
            message = "it has more or fewer cells than the header. Those it lacks are missing."
            self._remarks.warn("uneven", place(block.source, block.uneven_row), message)
        decisions.rows += len(batch)
        self.decisions = decisions
        if block.from_sheet:
            self._stacking.passed(whole)
        return batch

    def settle(self, ambiguity: AmbiguityError, later: Iterable[Block]) -> bool:
        """Settle it by a later cell, or else by the model's files; false if neither can."""
        if any(self.look_ahead(block, ambiguity) for block in later):
            return True
        spellings, known = self.decisions.spellings, self._options.known
        name, is_date = str(ambiguity.column), ambiguity.kind == Kind.DATE
        settled = spellings.date_orders if is_date else spellings.decimal_marks
        usual = known.date_orders if is_date else known.decimal_marks
        remaining = [one for one in settled.get(name, usual) if one in usual]
        if len(remaining) != 1 or settled.get(name) == remaining:
            return False
        settled[name] = remaining
        if not is_date and remaining[0] not in ambiguity.cell:
            cell = quoted(ambiguity.cell)
            message = f"{cell} is read as grouped thousands, as the model's files suggest."
            where = place(ambiguity.source, column=name)
            self._remarks.warn(f"grouped {name}", where, f"{message} If it is not, give --decimal.")
        return True

    def look_ahead(self, block: Block, ambiguity: AmbiguityError) -> bool:
        """Search a later block for a cell that settles the ambiguity; true once one has."""
        name = str(ambiguity.column)
        text = self._cells(name, block, match_columns(block.names, [name], block.source))
        reader: Any = DateColumn if ambiguity.kind == Kind.DATE else NumberColumn
        return is_text(text) and self._as(reader, name, text, block, self.decisions).settles()

    def plain_numbers(self) -> frozenset[int]:
        """The positions of columns that have shown a decimal point, and will not be copied."""
        marks = self.decisions.spellings.decimal_marks
        positions = self._matched[1] if self._matched and self._request.learning else {}
        return frozenset(
            position
            for name, position in positions.items()
            if self.decisions.kinds.get(name) == Kind.NUMBER and marks.get(name) == ["."]
        )

    def _first_table(self, block: Block, decisions: Decisions, goes_on: bool) -> Block:
        """The block less any second table. In the first, no row may be longer than the header."""
        if decisions.end_row is None and (found := self._stacking.find(block, by_gaps=not goes_on)):
            start, header = found
            where, advice = "another table begins here", f"give --skip-rows {header - 1}"
            if goes_on:
                cause = f"{where}, with other columns. Move it to a file of its own."
                raise LayoutError(cause, block.source, header)
            message = f"{where}, and is left out with all below it. To read that one, {advice}."
            self._remarks.warn("stacked", place(block.source, header), message)
            decisions.end_row = start
        if decisions.end_row is not None:
            block = block.without(block.rows >= decisions.end_row)
        for row in np.intersect1d(block.rows, list(block.overlong)) if block.overlong else ():
            cause = (
                f"it has {block.overlong[row]} cells, but the header has {len(block.names)}. A "
                f"cell that holds {block.delimiter!r} must be in quotes. If a name is lacking, "
                "give --names."
            )
            raise FileError(cause, block.source, int(row))
        return block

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
                    raise absent_column(name, block.names, block.source, self._options.known.series)
        return positions

    def _cells(self, name: str, block: Block, positions: dict[str, int]) -> pa.Array:
        """The column of this name, as text if it has no values."""
        if parts := joined_columns(block.names, name, block.source):
            return joined_dates(
                {block.names[at]: block.columns[at] for at in parts}, self._options.na
            )
        if name not in positions or block.columns[positions[name]].null_count == len(block):
            return pa.nulls(len(block), pa.string())
        return typed_columns.decoded(block.columns[positions[name]])

    def _as(
        self, reader: type[Reader], name: str, text: pa.Array, block: Block, decisions: Decisions
    ) -> Reader:
        is_open = self._request.kinds.get(name, Kind.UNKNOWN) == Kind.UNKNOWN
        return reader(name, text, block, self._options, decisions.spellings, self._remarks, is_open)

    def _read_columns(
        self, block: Block, positions: dict[str, int], decisions: Decisions
    ) -> dict[str, Any]:
        data, kinds = {}, decisions.kinds
        for name in kinds:
            if name in positions and block.names[positions[name]] in block.nested:
                cause = "it holds lists or objects, which a model cannot use."
                raise FileError(cause, block.source, column=name)
            if kinds[name] in _OPEN_KINDS and joined_columns(block.names, name, block.source):
                kinds[name] = Kind.DATE
            # A dictionary of text is how pandas and Polars save a column declared categorical.
            is_declared = name in positions and pa.types.is_dictionary(
                block.columns[positions[name]].type
            )
            if is_declared and kinds[name] == Kind.UNKNOWN:
                kinds[name] = Kind.CATEGORY
            column = self._cells(name, block, positions)
            read = self._read_text if is_text(column) else self._read_typed
            data[name] = read(name, column, block, decisions)
        return data

    def _guess(self, name: str, text: pa.Array, block: Block, decisions: Decisions) -> None:
        if (kind := decisions.kinds[name]) in _OPEN_KINDS:
            column = self._as(NumberColumn, name, text, block, decisions)
            decisions.kinds[name] = guess_kind(column, kind) or kind

    def _read_text(self, name: str, text: pa.Array, block: Block, decisions: Decisions) -> Any:
        self._guess(name, text, block, decisions)
        readers: dict[Kind, Any] = {Kind.CATEGORY: LabelColumn, Kind.DATE: DateColumn}
        reader = readers.get(decisions.kinds[name], NumberColumn)
        return self._as(reader, name, text, block, decisions).read()

    def _read_typed(self, name: str, column: pa.Array, block: Block, decisions: Decisions) -> Any:
        held, kinds, na = typed_columns.kind_of(column.type), decisions.kinds, self._options.na
        if held is None:
            cause = f"it holds values of type {column.type}, which a model cannot use."
            raise FileError(cause, block.source, column=name)
        if kinds[name] == Kind.CATEGORY:
            return typed_columns.as_labels(column, na, self._options.known.labels.get(name, ()))
        if kinds[name] in _OPEN_KINDS and typed_columns.may_be_coded_dates(column.type):
            self._guess(name, as_text(column.drop_null()[:SAMPLE]), block, decisions)
        if kinds[name] in _OPEN_KINDS:
            kinds[name] = held
        if kinds[name] != held:
            # As text, 20240131 can be read as a date, and any other mismatch gets its row named.
            return self._read_text(name, as_text(column), block, decisions)
        if held == Kind.DATE:
            return typed_columns.as_times(column)
        return without_numeric_markers(typed_columns.as_floats(column), na, ".")

    def _check_date_format(
        self, block: Block, positions: dict[str, int], decisions: Decisions
    ) -> None:
        """Refuse a --date-format that fits no column, since the dates would be read otherwise."""
        kinds = decisions.kinds
        # Beside a file whose dates have a type, or another file, it may be meant for other cells.
        if Kind.DATE in kinds.values() and not (block.delimiter and self._is_only_file):
            return
        others = {name: at for at, name in enumerate(block.names) if at not in positions.values()}
        for name in (everything := others | positions):
            text, kind = as_text(self._cells(name, block, everything)), kinds.get(name, Kind.NUMBER)
            column = self._as(TextColumn, name, text, block, decisions)
            is_awaited = kind in (Kind.DATE, *_OPEN_KINDS) and not column.sample()
            if not len(block) or is_awaited or fits_format(column, kind):
                return
        first = ", ".join(quoted(cell) for cell in block.cells(0)[:8])
        cause = (
            f"--date-format {self._options.date_format} fits no column. Mend it or leave it out."
        )
        raise FileError(f"{cause} The first row has {first}.", block.source)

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
        return Batch(data, block.without(totals), batch.spellings)
