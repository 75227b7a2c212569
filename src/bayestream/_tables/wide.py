"""Melting a wide table, with a column for each date or for each series, into a long one."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from bayestream._core.words import listed
from bayestream._formula.kinds import resembles_number
from bayestream._tables.arrays import (
    as_text,
    decoded,
    from_numpy,
    from_texts,
    is_empty,
    is_text,
    matches,
)
from bayestream._tables.blocks import FileBlock
from bayestream._tables.conventions import without_markers
from bayestream._tables.dates import may_be_date, read_formatted
from bayestream._tables.header import joined_columns, match_columns, require_columns
from bayestream._tables.notes import without_notes
from bayestream._tables.options import ReadOptions, Request, Series
from bayestream._tables.problems import FileError, Remarks, excerpt
from bayestream._tables.totals import is_total


def melted(
    blocks: Iterable[FileBlock], request: Request, options: ReadOptions
) -> Iterator[FileBlock]:
    """A row for each filled cell. Its column's name becomes the time or the key that is lacking."""
    series, remarks, is_start = options.known.series, Remarks(), True
    assert series is not None
    for block in blocks:
        wanted = [name for name in request.kinds if name != series.target]
        positions = match_columns(block.names, wanted, block.source)
        kept = {*positions.values(), *joined_columns(block.names, series.time, block.source)}
        heading = _heading([name for name in wanted if name not in positions], series, block)
        others = [at for at, name in enumerate(block.names) if at not in kept and name.strip()]
        spread = _spread(block, others, heading == series.time, options, remarks)
        if block.from_sheet:
            ends = {"is_start": is_start, "is_end": True, "learning": True}
            block = without_notes(block, [*kept, *spread], spread, remarks, **ends)
        is_start = False
        yield _long(block, sorted(kept), spread, heading, series.target)


def _heading(lacking: Sequence[str], series: Series, block: FileBlock) -> str:
    """What the names of the columns stand for."""
    if not lacking:
        cause = (
            f"it has the column {series.time!r}, so with --wide its other columns are series. "
            "Give those a name that it lacks, as in --by series."
        )
        raise FileError(cause, block.source)
    heading = series.time if series.time in lacking else lacking[0]
    is_spread = heading in (series.time, *series.keys)
    require_columns(lacking, [heading] if is_spread else [], block.names, block.source)
    return heading


def _spread(
    block: FileBlock, others: list[int], are_times: bool, options: ReadOptions, remarks: Remarks
) -> list[int]:
    """The positions of the columns that hold the target."""
    names = {at: block.names[at].strip() for at in others}
    if are_times:
        spread = [at for at in others if _is_time(names[at], options)]
        if not spread:
            cause = f"there is no column {options.known.time!r}, and none is named by a date."
            raise FileError(f"{cause} If some are, give their --date-format.", block.source)
        # Columns before the first date describe the series. A later one may be a mistyped date.
        left_out = [at for at in others if at > spread[0] and at not in spread]
        what = "its name is no date"
    else:
        totals = [at for at in others if is_total(names[at]) and not options.keep_totals]
        left_out = [at for at in others if at in totals or _holds_words(block.columns[at])]
        spread, what = [at for at in others if at not in left_out], "it holds totals or words"
        if not spread:
            raise FileError("it has no column but the time, so it has no series.", block.source)
    if left_out:
        shown = listed([excerpt(names[at]) for at in left_out])
        remarks.warn("wide", block.source, f"left out the column {shown}, as {what}.")
    return spread


def _holds_words(column: pa.Array) -> bool:
    """Whether a column has words, and not one digit."""
    if not is_text(column) or matches(column, r"\d").any():
        return False
    return bool(matches(without_markers(column, ()), r"\pL").any())


def _is_time(name: str, options: ReadOptions) -> bool:
    is_formatted = read_formatted(name, options.format_of_dates) is not None
    return is_formatted or may_be_date(name) or resembles_number(name)


def _long(
    block: FileBlock, kept: list[int], spread: list[int], heading: str, target: str
) -> FileBlock:
    columns = [decoded(block.columns[at]) for at in spread]
    if len({column.type for column in columns}) > 1:
        columns = list(map(as_text, columns))
    cells = pa.concat_arrays(columns)
    # A pivot table leaves a cell empty where it had no row.
    filled = np.flatnonzero(~is_empty(cells))
    which, rows = np.divmod(filled, max(len(block), 1))
    headings = from_texts([block.names[at].strip() for at in spread]).take(from_numpy(which))
    repeated = [block.columns[at].take(from_numpy(rows)) for at in kept]
    return replace(
        block,
        names=[*(block.names[at] for at in kept), heading, target],
        columns=[*repeated, headings, cells.take(from_numpy(filled))],
        rows=block.rows[rows],
    )
