"""Reading a sheet of a spreadsheet workbook."""

import datetime
import re
import zipfile
import zlib
from bisect import bisect
from collections.abc import Collection, Iterator, Mapping
from itertools import count, islice
from typing import IO, Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from bayestream._core.errors import suggestion
from bayestream._tables.arrays import column_of
from bayestream._tables.blocks import FileBlock
from bayestream._tables.header import (
    HEADER_SEARCH_ROWS,
    find_start,
    folded_name,
    folded_names,
    miscounted_names,
)
from bayestream._tables.options import ReadOptions
from bayestream._tables.problems import FileError, Remarks

# A sheet is held in memory whole. A million rows of twenty columns unzip to about 700 MB.
LARGEST_UNZIPPED = 1 << 30
# Calamine takes 32 bytes for each cell of the rectangle round a sheet's values, filled or not.
# A rectangle may have this many cells, and so many more for each that is filled.
_FREE_CELLS, _CELLS_PER_VALUE = 1 << 22, 20
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c (?:[^>]* )??r="([A-Z]{1,3})(\d+)"[^>/]*><(?!/)')
_BLOCK_ROWS = 50_000
_DAMAGE = (CalamineError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError, KeyError)


class _Table(NamedTuple):
    """A sheet, the names of its columns, and how many rows lie above its data."""

    sheet: CalamineSheet
    names: list[str]
    start: int


def read_workbook(
    file: IO[bytes], wanted: Collection[str], options: ReadOptions, source: str
) -> Iterator[FileBlock]:
    """The rows of the sheet asked for, or of the first that has the wanted columns."""
    try:
        archive = zipfile.ZipFile(file) if zipfile.is_zipfile(file) else None
        if archive and sum(member.file_size for member in archive.infolist()) > LARGEST_UNZIPPED:
            limit = f"{LARGEST_UNZIPPED >> 30} GB"
            raise FileError(f"it unzips to more than {limit}. Save it as CSV.", source)
        file.seek(0)
        workbook = CalamineWorkbook.from_filelike(file)
        sheet, names, start = _choose_table(workbook, archive, wanted, options, source)
    except _DAMAGE as error:
        cause = f"this is not a workbook that can be read ({error}). If it is a zip, unpack it."
        raise FileError(cause, source) from error
    if len(workbook.sheet_names) > 1:
        source = f"{source}, sheet {sheet.name!r}"
    numbered = islice(enumerate(_rows_of(sheet, source), 1), start, None)
    filled = {number: row for number, row in numbered if row.count("") < len(row)}
    _fill_merged_cells(sheet, filled)
    numbers, rows = np.array(list(filled), dtype=np.int64), list(filled.values())
    if len(names) != sheet.width:
        raise miscounted_names(len(names), sheet.width, source)
    used = [at for at, name in enumerate(names) if name or any(row[at] != "" for row in rows)]
    for first in range(0, max(len(rows), 1), _BLOCK_ROWS):
        part = slice(first, first + _BLOCK_ROWS)
        columns = [column_of([_plain(row[at]) for row in rows[part]]) for at in used]
        next_row = int(numbers[part].max(initial=start)) + 1
        yield FileBlock(source, [names[at] for at in used], columns, numbers[part], next_row, True)


def _rows_of(sheet: CalamineSheet, source: str) -> Iterator[list[Any]]:
    rows = sheet.iter_rows()
    for number in count(1):
        try:
            row = next(rows, None)
        except BaseException as error:
            # Calamine's panics are no Exception, and their class cannot be imported.
            if not isinstance(error, OverflowError) and type(error).__name__ != "PanicException":
                raise
            cause = (
                f"a cell of sheet {sheet.name!r} is formatted as a date or a duration, but its "
                "number is far too large for one. Mend it, or format it as a number."
            )
            raise FileError(cause, source, number) from None
        if row is None:
            return
        yield row


def _fill_merged_cells(sheet: CalamineSheet, rows: Mapping[int, list[Any]]) -> None:
    """Repeat a label or a date that is merged down its rows. A number may be their total."""
    left, numbers = (sheet.start or (0, 0))[1], list(rows)
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        if top + 1 in rows and 0 <= (at := column - left) < sheet.width:
            value = rows[top + 1][at]
            below = numbers[bisect(numbers, top + 1) : bisect(numbers, bottom + 1)]
            for number in below if isinstance(value, str | datetime.date) else ():
                rows[number][at] = value


def _choose_table(
    workbook: CalamineWorkbook,
    archive: zipfile.ZipFile | None,
    wanted: Collection[str],
    options: ReadOptions,
    source: str,
) -> _Table:
    sheets = workbook.sheets_metadata
    visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    names = visible + [sheet.name for sheet in sheets if sheet.name not in visible]
    if options.sheet is not None:
        names = visible = [_named_sheet(names, options.sheet, source)]
    best, most, asked, remarks = None, -1, folded_names(wanted), Remarks()
    for name in names:
        if name not in visible and most == len(asked):
            break
        if archive and "xl/workbook.xml" in archive.namelist():
            _refuse_stray_cells(archive, name, source)
        table = _table_in(workbook.get_sheet_by_name(name), wanted, options, source)
        found = len(folded_names(table.names) & asked) if table else -1
        # If no sheet has every column, the error is most useful about the longest that has some.
        is_longer = table and best and most < len(asked) and table.sheet.height > best.sheet.height
        if found > most or (found == most and is_longer):
            best, most = table, found
        elif best and found == len(asked) > 0:
            message = f"read sheet {best.sheet.name!r} only; {name!r} has the columns too."
            remarks.warn("sheets", source, f"{message} See --sheet.")
    if best is None:
        raise FileError("the sheet is empty.", source)
    if best.sheet.name not in visible:
        message = f"read the hidden sheet {best.sheet.name!r}, as no other has the columns."
        remarks.warn("hidden", source, message)
    return best


def _table_in(
    sheet: CalamineSheet, wanted: Collection[str], options: ReadOptions, source: str
) -> _Table | None:
    if sheet.start is None:
        return None
    top = islice(_rows_of(sheet, source), (options.skip_rows or 0) + HEADER_SEARCH_ROWS)
    rows = [["" if cell is None else str(cell) for cell in map(_plain, row)] for row in top]
    found = find_start(rows, wanted, options)
    return found and _Table(sheet, *found)


def _refuse_stray_cells(archive: zipfile.ZipFile, name: str, source: str) -> None:
    """Refuse a sheet that is nearly all gaps. Calamine would run out of memory, and abort."""
    columns: set[bytes] = set()
    filled, rest, last = 0, b"", (b"A", b"1")
    with archive.open(_member_of(archive, name)) as xml:
        while chunk := xml.read(1 << 22):
            text, _, rest = (rest + chunk).rpartition(b"row>")
            if cells := _FILLED_CELL.findall(text):
                columns.update(letters for letters, _ in cells)
                filled, last = filled + len(cells), cells[-1]
    right = max(columns, key=lambda letters: (len(letters), letters), default=b"A").decode()
    width = sum((ord(letter) - ord("@")) * 26**place for place, letter in enumerate(right[::-1]))
    if width * int(last[1]) > _FREE_CELLS + _CELLS_PER_VALUE * filled:
        raise FileError(
            f"sheet {name!r} has only {filled:,} values, but they reach column {right} and row "
            f"{int(last[1])}, which is too large to read. Delete any stray cell far from the "
            f"table (the last is {b''.join(last).decode()}), or choose another --sheet.",
            source,
        )


def _member_of(archive: zipfile.ZipFile, name: str) -> str:
    """The part of an xlsx file that holds a sheet."""
    book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    sheet = {one.get("name"): one for one in book.iterfind(".//{*}sheet")}[name]
    link = {key.rpartition("}")[2]: value for key, value in sheet.items()}["id"]
    target = {one.get("Id"): one.attrib["Target"] for one in links}[link]
    return "xl/" + target.removeprefix("/").removeprefix("xl/")


def _named_sheet(names: list[str], asked: str, source: str) -> str:
    alike = [name for name in names if folded_name(name) == folded_name(asked)]
    if alike:
        return asked if asked in alike else alike[0]
    if asked.isdecimal() and 1 <= int(asked) <= len(names):
        return names[int(asked) - 1]
    listed = ", ".join(map(repr, names))
    cause = f"there is no sheet {asked!r}. The sheets are {listed}.{suggestion(asked, names)}"
    raise FileError(cause, source)


def _plain(cell: Any) -> str | float | bool | None:
    """A cell as a JSON value. A workbook stores every number as a float."""
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() else cell
    if isinstance(cell, datetime.date | datetime.time | datetime.timedelta):
        return str(cell)
    return None if cell == "" else cell
