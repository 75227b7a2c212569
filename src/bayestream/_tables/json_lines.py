"""JSON Lines to columns."""

import codecs
import json
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import json as arrow_json

from bayestream._formula.coding import LARGEST_EXACT, arrow_numbers
from bayestream._tables.arrays import (
    as_json,
    column_of,
    parser_input,
    whole,
)
from bayestream._tables.blocks import FileBlock
from bayestream._tables.delimited import MOST_COLUMNS
from bayestream._tables.header import folded_name
from bayestream._tables.problems import FileError, not_text


def parse_json_lines(data: bytes, first_row: int, source: str) -> FileBlock:
    """Read whole lines of UTF-8, an object on each. A key that a line lacks is null there."""
    data = data.removeprefix(codecs.BOM_UTF8)
    next_row = first_row + data.count(b"\n") + (not data.endswith(b"\n"))
    table = _parse_flat_lines(data, next_row - first_row)
    if table is None:
        return _parse_any_lines(data, first_row, source)
    columns = [whole(column) for column in table.columns]
    return FileBlock(source, table.column_names, columns, np.arange(first_row, next_row), next_row)


def _parse_flat_lines(data: bytes, lines: int) -> pa.Table | None:
    """Arrow's fast parser; None unless each line is a flat object and each key has one type."""
    # Arrow pays no heed to line ends, so each line must be seen to open the one object on it.
    openings = data.startswith(b"{") + data.count(b"\n{")
    if b"[" in data or not openings == data.count(b"{") == lines:
        return None
    reading = arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1)
    try:
        table = arrow_json.read_json(parser_input(data), reading)
        if any(pa.types.is_timestamp(field.type) for field in table.schema):
            # Arrow takes some text for times, which would change a label or a copied cell.
            fields = [
                field.with_type(pa.string()) if pa.types.is_timestamp(field.type) else field
                for field in table.schema
            ]
            parsing = arrow_json.ParseOptions(explicit_schema=pa.schema(fields))
            table = arrow_json.read_json(parser_input(data), reading, parsing)
        table.validate(full=True)
    except pa.ArrowInvalid:
        return None
    floats = (whole(column) for column in table.columns if column.type == pa.float64())
    if any((abs(arrow_numbers(column)) > LARGEST_EXACT).any() for column in floats):
        return None
    if any(table[key].null_count for keys in _alike(table.column_names) for key in keys):
        return None
    return table if table.num_rows == lines else None


def _alike(keys: Iterable[str]) -> list[list[str]]:
    """The groups of keys that differ only in letter case or spacing."""
    groups: dict[str, list[str]] = {}
    for key in keys:
        groups.setdefault(folded_name(key), []).append(key)
    return [group for group in groups.values() if len(group) > 1]


def _respell(records: Collection[dict[str, Any]], keys: list[str]) -> set[str]:
    """Rename a key such as `X` to an earlier `x`, unless a line has both. Gives the names gone."""
    gone: set[str] = set()
    for group in _alike(keys):
        spellings = set(group)
        if all(len(record.keys() & spellings) <= 1 for record in records):
            for record in records:
                for key in record.keys() & spellings:
                    record[group[0]] = record.pop(key)
            gone.update(group[1:])
    return gone


def _parse_any_lines(data: bytes, first_row: int, source: str) -> FileBlock:
    lines = data.splitlines()
    records = {
        row: _parse_line(line, row, source)
        for row, line in enumerate(lines, first_row)
        if line.strip()
    }
    keys = list(dict.fromkeys(key for record in records.values() for key in record))
    if len(keys) > MOST_COLUMNS:
        raise FileError(f"it has {len(keys):,} keys; the limit is {MOST_COLUMNS:,}.", source)
    respelled = _respell(records.values(), keys)
    names = [key for key in keys if key not in respelled]
    columns, nested = [], set()
    for name in names:
        values = [record.get(name) for record in records.values()]
        if any(isinstance(value, list | dict) for value in values):
            nested.add(name)
            values = [None if value is None else as_json(value) for value in values]
        columns.append(column_of(values))
    rows = np.array(list(records), dtype=np.int64)
    return FileBlock(source, names, columns, rows, first_row + len(lines), nested=frozenset(nested))


def _parse_line(line: bytes, row: int, source: str) -> dict[str, Any]:
    try:
        record = json.loads(line.decode("utf-8-sig"), object_pairs_hook=_without_repeats)
    except UnicodeDecodeError:
        raise not_text(source, row) from None
    except RecursionError:
        raise FileError("the JSON is nested too deeply.", source, row) from None
    except json.JSONDecodeError as error:
        cause = f"{error.msg} at character {error.colno}. JSON Lines has a whole object a line."
        raise FileError(f"this is not JSON: {cause}", source, row) from None
    except ValueError as error:
        raise FileError(str(error), source, row) from None
    if not isinstance(record, dict):
        raise FileError('each line must be one JSON object, as in {"x": 1}.', source, row)
    return record


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for key, value in pairs:
        if record.setdefault(key, value) is not value:
            raise ValueError(f"the key {key!r} appears twice.")
    return record
