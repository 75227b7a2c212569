"""Parquet: one file, or a folder of them that is partitioned as `shop=north/part-0.parquet`."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from bayestream._formula.coding import arrow_numbers
from bayestream._tables.arrays import literal, with_plain_strings
from bayestream._tables.blocks import FileBlock
from bayestream._tables.dates import NO_TIME
from bayestream._tables.header import folded_names, match_columns, require_columns
from bayestream._tables.options import Request, Series
from bayestream._tables.problems import FileError

_BLOCK_CELLS = 1 << 20
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# These keep the files of deleted and rewritten rows, and only their logs tell which those are.
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
_PERIOD = "pandas.period"
_SINK_LOG = "_spark_metadata"

Partition = Mapping[str, str | None]


def files_in(folder: Path) -> dict[Path, Partition]:
    """A folder's files, with `month=2` before `month=10`, and the cells that their paths give."""
    for log, kind in _TABLE_LOGS.items():
        if any(folder.glob(log)):
            cause = f"this is a {kind} table, whose files may hold deleted rows."
            raise FileError(f"{cause} Export it as plain Parquet.", str(folder))
    paths = _committed(folder, sorted(_walk(folder, {}), key=_natural_order))
    if not paths:
        raise FileError("there are no Parquet files in this folder.", str(folder))
    return {path: _partition(path.relative_to(folder).parts[:-1]) for path in paths}


def _partition(steps: tuple[str, ...]) -> Partition:
    pairs = (map(unquote, step.split("=", 1)) for step in steps if "=" in step)
    return {name: None if cell == _NULL_PARTITION else cell for name, cell in pairs}


def _walk(path: Path, seen: dict[str, Path]) -> Iterator[Path]:
    """The files of data at or below a path, through any links."""
    if not path.exists():
        raise FileError("this link leads nowhere, so rows would be missing.", str(path))
    if (first := seen.setdefault(os.path.realpath(path), path)) != path:
        cause = f"a link makes this the same as {first}, so its rows would count twice."
        raise FileError(cause, str(path))
    if path.is_file():
        yield path
    for inner in sorted(path.iterdir()) if path.is_dir() else ():
        # Writers mark so what is not data: _SUCCESS, _temporary, .part-0.crc.
        if inner.name[0] not in "._" or "=" in inner.name:
            yield from _walk(inner, seen)


def _committed(folder: Path, paths: list[Path]) -> list[Path]:
    """If Spark's streaming sink wrote the folder, just the files in its log, in that order.

    A task that fails or is repeated leaves other files, whose rows are also in those.
    """
    table = folder.resolve()
    while "=" in table.name and not (table / _SINK_LOG).is_dir():
        table = table.parent
    if not (table / _SINK_LOG).is_dir():
        return paths
    # The log has each file's first address, but its name alone holds a UUID.
    order = {name: at for at, name in enumerate(_logged_names(table / _SINK_LOG))}
    absent = order.keys() - {path.name for path in paths}
    if absent and table == folder.resolve():
        cause = f"Spark's log lists {min(absent)}, which is not there, so rows would be missing."
        raise FileError(f"{cause} If that is meant, give the files' names.", str(folder))
    return sorted((path for path in paths if path.name in order), key=lambda one: order[one.name])


def _logged_names(log: Path) -> Iterator[str]:
    """A batch's file has a version line, then JSON Lines. A compact one has all batches so far."""
    batches = [path for path in log.iterdir() if re.fullmatch(r"\d+(\.compact)?", path.name)]
    batches.sort(key=_natural_order)
    start = max((at for at, path in enumerate(batches) if path.suffix), default=0)
    for batch in batches[start:]:
        try:
            entries = map(json.loads, batch.read_bytes().splitlines()[1:])
            yield from (unquote(entry["path"].rpartition("/")[2]) for entry in entries)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise FileError("this is not a log of Spark's that can be read.", str(batch)) from None


def _natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))


def read_parquet(
    file: IO[bytes],
    request: Request,
    source: str,
    partition: Partition,
    series: Series | None = None,
) -> Iterator[tuple[FileBlock, float]]:
    """The file's blocks, each with the share of the file that has then been read."""
    try:
        # Spark's and Impala's times would wrap past 2262 in the default unit, nanoseconds.
        reader = parquet.ParquetFile(
            file, buffer_size=1 << 20, pre_buffer=False, coerce_int96_timestamp_unit="us"
        )
        schema, total = reader.schema_arrow, reader.metadata.num_rows
        added = {name: cell for name, cell in partition.items() if name not in schema.names}
        names = _worth_decoding(schema.names, list(added), request, source, series)
        batches = reader.iter_batches(max(_BLOCK_CELLS // max(len(names), 1), 1), columns=names)
        no_rows = [pa.nulls(0, field.type) for field in schema]
        row = 1
        for batch in batches if total else [pa.record_batch(no_rows, schema=schema).select(names)]:
            rows = np.arange(row, row + batch.num_rows)
            row += batch.num_rows
            columns = list(map(_plain, batch.columns, batch.schema))
            columns += [pa.repeat(literal(cell), len(rows)) for cell in added.values()]
            block = FileBlock(source, [*batch.schema.names, *added], columns, rows, row)
            yield block, (row - 1) / max(total, 1)
    except (pa.ArrowException, OSError, OverflowError) as error:
        raise FileError(f"the Parquet file is cut short or damaged: {error}", source) from None


def _plain(column: pa.Array, field: pa.Field) -> pa.Array:
    """The column with plain strings, and with each of pandas' periods as its start."""
    # Arrow knows that type only once pandas has told it. Until then it gives bare ordinals.
    notes = field.metadata or {}
    if getattr(column.type, "extension_name", None) == _PERIOD:
        column, frequency = column.storage, column.type.freq
    elif notes.get(b"ARROW:extension:name") == _PERIOD.encode():
        frequency = json.loads(notes[b"ARROW:extension:metadata"])["freq"]
    else:
        return with_plain_strings(column)
    import pandas as pd

    periods = pd.arrays.PeriodArray(arrow_numbers(column, NO_TIME), pd.PeriodDtype(frequency))
    return pa.array(periods.start_time)


def _worth_decoding(
    stored: list[str], added: list[str], request: Request, source: str, series: Series | None
) -> list[str]:
    """The stored columns that are needed. Rows that are predicted are copied whole."""
    # pandas stores an unnamed index under such a name.
    names = [name for name in stored if not name.startswith("__index_level_")]
    positions = match_columns(names + added, request.kinds, source)
    require_columns(request.kinds, positions, names + added, source, series)
    if request.every_column or not request.learning:
        return names
    wanted = folded_names(request.kinds)
    return [name for name in names if folded_names([name]) <= wanted]
