"""Blocks of cells to the typed columns that a model reads."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from bayestream._formula.factors import MAX_COLUMNS
from bayestream._formula.kinds import Kind
from bayestream._tables.arrays import as_text, decoded, is_text
from bayestream._tables.blocks import FileBatch, FileBlock
from bayestream._tables.column import FileColumn, read_labels
from bayestream._tables.conventions import Spellings
from bayestream._tables.date_column import joined_dates, read_dates, shown_orders
from bayestream._tables.guessing import fits_format, guess_kind, kind_of
from bayestream._tables.header import joined_columns, match_columns, require_columns
from bayestream._tables.notes import Stacking, without_notes
from bayestream._tables.numbers import read_numbers, remark_on_grouping, shown_marks
from bayestream._tables.options import ReadOptions, Request
from bayestream._tables.problems import (
    AmbiguityError,
    AmbiguousDateError,
    FileError,
    Remarks,
    excerpt,
    place,
)
from bayestream._tables.totals import Tally, find_totals, totals_among_quantities

_OPEN_KINDS = (Kind.UNKNOWN, Kind.QUANTITY)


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
        self._stacking = Stacking(self._remarks)
        self._matched: tuple[list[str], dict[str, int]] | None = None

    def convert(
        self,
        block: FileBlock,
        later: Callable[[], Iterable[FileBlock]] = tuple,
        *,
        goes_on: bool = False,
    ) -> FileBatch:
        """The rows of data in the block, typed. Notes and totals are left out.

        Args:
            block: The next rows.
            later: Gives the blocks to search for a cell that settles an ambiguous one.
            goes_on: Whether the table has no known end, so that no row depends on those below it.

        Raises:
            FileError: A column is absent, or a cell is ambiguous or not of its column's kind.
        """
        block = self._kept(block)
        while True:
            before, self.decisions = self.decisions, self.decisions.copy()
            try:
                return self._convert(block, before, goes_on)
            except BaseException as error:
                self.decisions = before
                if not (isinstance(error, AmbiguityError) and self._settle(error, block, later())):
                    raise

    def plain_numbers(self) -> frozenset[int]:
        """The positions of columns that have shown a decimal point, and will not be copied."""
        marks = self.decisions.spellings.decimal_marks
        positions = self._matched[1] if self._matched and self._request.learning else {}
        return frozenset(
            position
            for name, position in positions.items()
            if self.decisions.kinds.get(name) == Kind.NUMBER and marks.get(name) == ["."]
        )

    def _convert(self, whole: FileBlock, before: Decisions, goes_on: bool) -> FileBatch:
        block, decisions, learning = whole, self.decisions, self._request.learning
        if block.from_sheet:
            block = self._first_table(block, goes_on)
        kinds = decisions.kinds = decisions.kinds or self._columns_to_read(block)
        positions = self._positions(block)
        quantities = {at for name, at in positions.items() if kinds[name] != Kind.CATEGORY}
        if block.from_sheet:
            ends = {"is_start": not decisions.rows, "is_end": not goes_on, "learning": learning}
            block = without_notes(block, positions.values(), quantities, self._remarks, **ends)
        try:
            data = {name: self._read(name, block, positions.get(name)) for name in kinds}
        except FileError:
            # Searching numbers and dates for the word "Total" is worth it only once one fails.
            if not (totals := totals_among_quantities(block, quantities, self._remarks)):
                raise
            self.decisions = before.copy()
            return self._convert(whole.without(np.isin(whole.rows, totals)), before, goes_on)
        if self._options.date_format and not decisions.rows:
            self._check_date_format(block, positions)
        batch = FileBatch(data, block, decisions.spellings)
        if learning and not self._options.keep_totals:
            numbers = {name: data[name] for name in kinds if kinds[name] == Kind.NUMBER}
            converted = {at for name, at in positions.items() if kinds[name] != Kind.CATEGORY}
            others = [at for at in range(len(block.names)) if at not in converted]
            is_total = find_totals(block, numbers, others, decisions.tally, self._remarks, goes_on)
            batch = batch.without(is_total)
        if block.uneven_row in batch.block.rows:
            message = "it has more or fewer cells than the header. Those it lacks are missing."
            self._remarks.warn("uneven", place(block.source, block.uneven_row), message)
        decisions.rows += len(batch)
        if block.from_sheet:
            self._stacking.passed(whole)
        return batch

    def _settle(
        self, ambiguity: AmbiguityError, block: FileBlock, later: Iterable[FileBlock]
    ) -> bool:
        """Settle it by a later cell, or else by the model's files; false if neither can."""
        name, cell = str(ambiguity.column), str(ambiguity.cell)
        spellings, known = self.decisions.spellings, self._options.known
        if is_date := isinstance(ambiguity, AmbiguousDateError):
            settled, usual = spellings.date_orders, known.date_orders
        else:
            settled, usual = spellings.decimal_marks, known.decimal_marks
        for other in self._of_this_table(later):
            position = match_columns(other.names, [name], other.source).get(name)
            column = self._column(name, other, position)
            if not is_text(column.cells):
                continue
            if len(shown_orders(column) if is_date else shown_marks(column, cell)) == 1:
                return True
        remaining = [one for one in settled.get(name, usual) if one in usual]
        if len(remaining) != 1 or settled.get(name) == remaining:
            return False
        settled[name] = remaining
        if not is_date:
            column = self._column(name, block, None)
            remark_on_grouping(column, cell, remaining[0], "the model's files")
        return True

    def _kept(self, block: FileBlock) -> FileBlock:
        if kept := self._options.keep_rows:
            return block.without((block.rows < kept.start) | (block.rows >= kept.stop))
        return block

    def _of_this_table(self, blocks: Iterable[FileBlock]) -> Iterator[FileBlock]:
        """The rows that will be read. Any others may be written in another way."""
        stacking = Stacking(remarks=None)
        for block in map(self._kept, blocks):
            if block.from_sheet and (end := stacking.start_of_second(block, goes_on=False)):
                yield block.without(block.rows >= end)
                return
            stacking.passed(block)
            yield block

    def _first_table(self, block: FileBlock, goes_on: bool) -> FileBlock:
        """The block less any second table. In the first, no row may be longer than the header."""
        decisions = self.decisions
        decisions.end_row = decisions.end_row or self._stacking.start_of_second(block, goes_on)
        if decisions.end_row:
            block = block.without(block.rows >= decisions.end_row)
        for row in np.intersect1d(block.rows, list(block.overlong)) if block.overlong else ():
            cause = (
                f"it has {block.overlong[row]} cells, but the header has {len(block.names)}. A "
                f"cell that holds {block.delimiter!r} must be in quotes. If a name is lacking, "
                "give --names."
            )
            raise FileError(cause, block.source, int(row))
        return block

    def _columns_to_read(self, block: FileBlock) -> dict[str, Kind]:
        kinds = dict(self._request.kinds)
        if not self._request.every_column:
            return kinds
        but = self._request.left_out
        matched = match_columns(block.names, [*kinds, *but], block.source)
        # A misspelt name would otherwise leave its column in the model.
        require_columns(but, matched, block.names, block.source)
        taken = {position: name for name, position in matched.items()}
        names = (taken.get(position, name.strip()) for position, name in enumerate(block.names))
        kinds = {name: Kind.UNKNOWN for name in names if name and name not in but} | kinds
        if len(kinds) > MAX_COLUMNS:
            cause = f"it has {len(kinds):,} columns, and a model's limit is {MAX_COLUMNS:,}."
            raise FileError(f"{cause} Name those that you want in the formula.", block.source)
        return kinds

    def _positions(self, block: FileBlock) -> dict[str, int]:
        kinds, series = self.decisions.kinds, self._options.known.series
        if self._matched is None or self._matched[0] != block.names:
            self._matched = block.names, match_columns(block.names, kinds, block.source)
        # Further down JSON Lines, a key that a whole block lacks is a run of missing values.
        if block.from_sheet or not self.decisions.rows:
            require_columns(kinds, self._matched[1], block.names, block.source, series)
        return self._matched[1]

    def _column(self, name: str, block: FileBlock, position: int | None) -> FileColumn:
        """The column of this name, as text if it has no values."""
        if parts := joined_columns(block.names, name, block.source):
            named = {block.names[at]: block.columns[at] for at in parts}
            cells = joined_dates(named, self._options.na)
        elif position is None or block.columns[position].null_count == len(block):
            cells = pa.nulls(len(block), pa.string())
        else:
            cells = decoded(block.columns[position])
        is_open = self._request.kinds.get(name, Kind.UNKNOWN) == Kind.UNKNOWN
        spellings = self.decisions.spellings
        return FileColumn(name, cells, block, self._options, spellings, self._remarks, is_open)

    def _read(self, name: str, block: FileBlock, position: int | None) -> Any:
        """A column's values. Its first ones settle its kind, if the formula has not."""
        column, kind = self._column(name, block, position), self.decisions.kinds[name]
        held, is_typed = kind_of(column.cells.type), not is_text(column.cells)
        is_nested = position is not None and block.names[position] in block.nested
        if is_nested or (is_typed and held is None):
            what = "lists or objects" if is_nested else f"values of type {column.cells.type}"
            raise FileError(
                f"it holds {what}, which a model cannot use.", block.source, column=name
            )
        if kind in _OPEN_KINDS and position is not None:
            if joined_columns(block.names, name, block.source):
                kind = Kind.DATE
            # A dictionary of text is how pandas and Polars save a column declared categorical.
            elif kind == Kind.UNKNOWN and pa.types.is_dictionary(block.columns[position].type):
                kind = Kind.CATEGORY
            else:
                kind = guess_kind(column, kind) or kind
            self.decisions.kinds[name] = kind
        if kind == Kind.CATEGORY:
            return read_labels(column)
        if is_typed and kind != held:
            # As text, 20240131 can be read as a date, and any other mismatch gets its row named.
            column = replace(column, cells=as_text(column.cells))
        return read_dates(column) if kind == Kind.DATE else read_numbers(column)

    def _check_date_format(self, block: FileBlock, positions: dict[str, int]) -> None:
        """Refuse a --date-format that fits no column, since the dates would be read otherwise."""
        kinds = self.decisions.kinds
        # Beside a file whose dates have a type, or another file, it may be meant for other cells.
        if Kind.DATE in kinds.values() and not (block.delimiter and self._is_only_file):
            return
        others = {name: at for at, name in enumerate(block.names) if at not in positions.values()}
        for name, position in (others | positions).items():
            column, kind = self._column(name, block, position), kinds.get(name, Kind.NUMBER)
            column.cells = as_text(column.cells)
            may_yet_fit = kind in (Kind.DATE, *_OPEN_KINDS) and not column.sample()
            if not len(block) or may_yet_fit or fits_format(column, kind):
                return
        first = ", ".join(map(excerpt, block.cells(0)[:8]))
        cause = f"--date-format {self._options.date_format} fits no column. Mend it or leave it out"
        raise FileError(f"{cause}. The first row has {first}.", block.source)
