"""Writing rows back with results beside them, as CSV, TSV, JSON Lines or Parquet."""

import gzip
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayestream._core.errors import SettingError
from bayestream._core.files import atomic_write
from bayestream._tables.arrays import (
    as_json,
    as_text,
    characters,
    distinct,
    from_numpy,
    from_texts,
    is_text,
    literal,
    matches,
    nulled,
    to_mask,
    try_cast,
)
from bayestream._tables.blocks import FileBlock
from bayestream._tables.conventions import without_markers
from bayestream._tables.header import folded_name, match_columns
from bayestream._tables.options import ReadOptions
from bayestream._tables.problems import FileError

_FORMATS = {
    "": "csv",
    ".csv": "csv",
    ".txt": "csv",
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
}
# Only what a number gives back unharmed: not 007, +44 or an identifier of twenty digits.
_WHOLE = r"^-?(?:0|[1-9]\d{0,17})$"
_DECIMAL = r"^-?(?:(?:0|[1-9]\d{0,14})|(?:0|[1-9]\d*)?\.\d+(?:e[-+]?\d\d?)?|\de[-+]\d\d?)$"
# Several times as fast as gzip's default, for files about a tenth larger.
_GZIP_LEVEL = 1
# CSV is read by people, so its results have so many significant digits. A large one gets more, to
# keep so many decimals, up to all that a float can be trusted with.
_DIGITS, _DECIMALS, _MOST_DIGITS = 10, 6, 15
# On a terminal they are only read, so they have fewer, and a large one has no decimals.
_DIGITS_SHOWN = 6
_LARGEST_EXACT_POWER = 22
# What a spreadsheet takes for the start of a formula, and the signed numbers that it does not.
_FORMULA_START = r"^(?:[\t\r]|\s*[-+=@＝＋－＠]\s*\S)"
_SIGNED_NUMBER = r"^\s*[-+][$€£¥₹]?[.,]?\d[\d.,' \x{a0}\x{202f}]*(?:e[-+]?\d+)?\s?[%$€£¥₹]?\s*$"
_NUMERALS = b"0123456789.-"
_UNESCAPED = bytes(range(0x20, 0x100)).translate(None, b'"\\')


class Writer:
    """Writes blocks of input rows, each with its results. Subclasses are the formats."""

    def __init__(self, file: IO[bytes], options: ReadOptions) -> None:
        self._file, self._options = file, options

    def write(self, block: FileBlock, results: Mapping[str, np.ndarray]) -> None:
        """Add the block's rows. A result that is NaN is written as missing."""
        for name in block.names:
            if name.strip() in results:
                cause = f"it already has a column {name!r}. Rename the new ones with --prefix."
                raise FileError(cause, block.source)
        added = {name: from_numpy(values, ~np.isnan(values)) for name, values in results.items()}
        self._write(block, added)

    def finish(self) -> None:
        """Write whatever had to wait for the last block."""

    def _write(self, block: FileBlock, added: dict[str, pa.Array]) -> None:
        raise NotImplementedError

    def _as_numbers(self, column: pa.Array, block: FileBlock) -> pa.Array:
        """A sheet's column of plain numbers as numbers, for a format that has types."""
        if not (block.from_sheet and is_text(column)):
            return column
        text = without_markers(column, self._options.na)
        count = len(text) - text.null_count
        if count and matches(text, _WHOLE).sum() == count:
            return text.cast(pa.int64())
        # Beside decimal commas, 1.200 is no decimal.
        mark = self._options.decimal or ("," if block.delimiter == ";" else ".")
        if count and mark == "." and matches(text, _DECIMAL).sum() == count:
            return text.cast(pa.float64())
        return column


class _DelimitedWriter(Writer):
    """The first block sets the header. Later files are put in its order."""

    def __init__(
        self, file: IO[bytes], options: ReadOptions, delimiter: str, is_shown: bool
    ) -> None:
        super().__init__(file, options)
        self._delimiter = delimiter
        self._digits = (_DIGITS_SHOWN, 0) if is_shown else (_DIGITS, _DECIMALS)
        self._names: list[str] | None = None

    def write(self, block: FileBlock, results: Mapping[str, np.ndarray]) -> None:
        super().write(block, {name: _rounded(one, *self._digits) for name, one in results.items()})

    def _write(self, block: FileBlock, added: dict[str, pa.Array]) -> None:
        if self._names is None:
            self._names = block.names
            header = [from_texts([name]) for name in (*block.names, *added)]
            self._file.write(csv_lines(header, self._delimiter))
        columns = block.columns if block.names == self._names else _in_order(block, self._names)
        self._file.write(csv_lines([*columns, *added.values()], self._delimiter))


def _rounded(values: np.ndarray, digits: int, fewest_decimals: int) -> np.ndarray:
    """The floats nearest to shorter decimals, which is how they will then be written."""
    if values.dtype.kind != "f":
        return values
    with np.errstate(all="ignore"):
        whole_digits = np.floor(np.log10(np.abs(values))) + 1
        decimals = np.minimum(
            np.maximum(digits - whole_digits, fewest_decimals), _MOST_DIGITS - whole_digits
        )
        is_exact = (decimals >= 0) & (decimals <= _LARGEST_EXACT_POWER)
        scale = 10.0 ** np.where(is_exact, decimals, 0)
        return np.where(is_exact, np.rint(values * scale) / scale, values)


def _in_order(block: FileBlock, names: list[str]) -> list[pa.Array]:
    positions = match_columns(block.names, [name.strip() for name in names], block.source)
    for position, (name, column) in enumerate(zip(block.names, block.columns, strict=True)):
        if position not in positions.values() and column.null_count < len(column):
            cause = "the rows before had no such column. Write JSON Lines or Parquet to keep it."
            raise FileError(cause, block.source, column=name)
    found = (positions.get(name.strip()) for name in names)
    return [pa.nulls(len(block), pa.string()) if at is None else block.columns[at] for at in found]


class _JsonLinesWriter(Writer):
    def _write(self, block: FileBlock, added: dict[str, pa.Array]) -> None:
        values = [
            column if name in block.nested else json_values(self._as_numbers(column, block))
            for name, column in zip(block.names, block.columns, strict=True)
        ]
        names = [*_distinct_names(block.names), *added]
        self._file.write(json_lines(names, [*values, *map(json_values, added.values())]))


class _ParquetWriter(Writer):
    """A column has one type, which only the last block settles; so blocks wait on disk."""

    def __init__(self, file: IO[bytes], options: ReadOptions, spool: IO[bytes]) -> None:
        super().__init__(file, options)
        self._spool = spool
        self._sizes: list[int] = []
        self._types: dict[str, set[pa.DataType]] = {}
        self._added: list[str] = []

    def _write(self, block: FileBlock, added: dict[str, pa.Array]) -> None:
        names = _distinct_names(block.names)
        # A later file's `Price` is the earlier `price`.
        earlier = {folded_name(name): name for name in self._types if name not in names}
        names = [
            name if name in self._types else earlier.pop(folded_name(name), name) for name in names
        ]
        for name, column in zip(names, block.columns, strict=True):
            types = self._types.setdefault(name, set())
            is_blank = column.null_count == len(column) and column.type in (pa.string(), pa.null())
            if not is_blank:
                types.add(self._as_numbers(column, block).type)
        self._added = list(added)
        batch = pa.RecordBatch.from_arrays([*block.columns, *added.values()], [*names, *added])
        start = self._spool.tell()
        with pa.ipc.new_stream(self._spool, batch.schema) as stream:
            stream.write_batch(batch)
        self._sizes.append(self._spool.tell() - start)

    def finish(self) -> None:
        from pyarrow import parquet

        fields = [(name, _common_type(types)) for name, types in self._types.items()]
        schema = pa.schema(fields + [(name, pa.float64()) for name in self._added])
        self._spool.seek(0)
        with parquet.ParquetWriter(self._file, schema) as output:
            for size in self._sizes:
                batch = pa.ipc.open_stream(self._spool.read(size)).read_next_batch()
                columns = [self._as_field(batch, field) for field in schema]
                output.write_batch(pa.RecordBatch.from_arrays(columns, schema=schema))

    def _as_field(self, batch: pa.RecordBatch, field: pa.Field) -> pa.Array:
        if field.name not in batch.schema.names:
            return pa.nulls(batch.num_rows, field.type)
        column = batch.column(field.name)
        if field.type == pa.string():
            return as_text(column)
        if is_text(column):
            column = without_markers(column, self._options.na)
        return column.cast(field.type, safe=False)


def _common_type(types: set[pa.DataType]) -> pa.DataType:
    if len(types) == 1:
        return next(iter(types))
    is_numeric = all(pa.types.is_integer(one) or pa.types.is_floating(one) for one in types)
    return pa.float64() if types and is_numeric else pa.string()


def _distinct_names(names: list[str]) -> list[str]:
    """The names as keys: one that is empty or repeated gets its column's number."""
    keys: dict[str, None] = {}
    for number, name in enumerate(names, 1):
        key = name.strip() or f"column_{number}"
        while key in keys:
            key = f"{key}_{number}"
        keys[key] = None
    return list(keys)


def plainest_times(column: pa.Array) -> pa.Array:
    """Times as dates or whole seconds, where that loses nothing. Other columns are left alone."""
    if pa.types.is_timestamp(column.type):
        zone = column.type.tz
        for plain in [*[pa.date32()] * (zone is None), pa.timestamp("s", zone)]:
            if (cast := column.cast(plain, safe=False)).cast(column.type).equals(column):
                return cast
    return column


def _format_of(path: Path | None) -> str:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix if path else ""
    if suffix not in _FORMATS:
        raise SettingError(
            f"{path}: cannot write {suffix} files. End the name in .csv, .tsv, .jsonl or .parquet, "
            "or give --format."
        )
    return _FORMATS[suffix]


@contextmanager
def open_writer(
    path: Path | None, output_format: str | None, options: ReadOptions
) -> Iterator[Writer]:
    """A writer to standard output, or to a file that is replaced only if all goes well."""
    output_format = output_format or _format_of(path)
    with ExitStack() as stack:
        file: Any = stack.enter_context(atomic_write(path)) if path else sys.stdout.buffer
        if path and path.suffix.lower() == ".gz":
            file = stack.enter_context(gzip.GzipFile(path.name, "wb", _GZIP_LEVEL, file))
        writer: Writer
        if output_format == "parquet":
            writer = _ParquetWriter(file, options, stack.enter_context(tempfile.TemporaryFile()))
        elif output_format == "jsonl":
            writer = _JsonLinesWriter(file, options)
        else:
            delimiter = "\t" if output_format == "tsv" else ","
            writer = _DelimitedWriter(file, options, delimiter, not path and file.isatty())
        yield writer
        writer.finish()


def csv_lines(columns: Sequence[pa.Array], delimiter: str) -> bytes:
    """Rows of delimited text, in which no cell is a spreadsheet formula."""
    cells = [_csv_cells(column, delimiter) for column in columns]
    cells[-1] = _joined(cells[-1], literal("\n"))
    return characters(_joined(*cells, separator=delimiter))


def _csv_cells(column: pa.Array, delimiter: str) -> pa.Array:
    text = as_text(column)
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return text
    present = characters(text)
    if not present.translate(None, _NUMERALS) and (
        b"-" not in present or try_cast(text, pa.float64()) is not None
    ):
        return text
    is_formula = matches(text, _FORMULA_START)
    if is_formula.any():
        is_formula = is_formula & ~matches(text, _SIGNED_NUMBER)
        text = pc.if_else(from_numpy(is_formula), _joined(literal("'"), text), text)
    # A spreadsheet may split at a semicolon or a tab too, and find a formula behind it.
    special = f'{delimiter}"\r\n;\t'
    if any(character.encode() in present for character in special):
        quote = literal('"')
        in_quotes = _joined(quote, pc.replace_substring(text, '"', '""'), quote)
        text = pc.if_else(from_numpy(matches(text, f"[{special}]")), in_quotes, text)
    return text


def json_lines(names: Sequence[str], values: Sequence[pa.Array]) -> bytes:
    """An object for each row, from columns that hold JSON text."""
    parts = []
    for index, (name, column) in enumerate(zip(names, values, strict=True)):
        parts.append(literal(f"{', ' if index else '{'}{as_json(name)}: "))
        parts.append(pc.fill_null(column, literal("null")))
    return characters(_joined(*parts, literal("}\n")))


def json_values(column: pa.Array) -> pa.Array:
    """Each value as JSON text. What is not finite is null."""
    types, text = pa.types, as_text(column)
    if types.is_floating(column.type):
        return nulled(text, ~to_mask(pc.is_finite(column.cast(pa.float64()))))
    bare = (types.is_integer, types.is_decimal, types.is_boolean, types.is_nested)
    if any(test(column.type) for test in bare):
        return text
    if not characters(text).translate(None, _UNESCAPED):
        return pc.binary_join_element_wise(literal('"'), text, literal('"'), literal(""))
    cells, codes = distinct(text)
    return from_texts(list(map(as_json, cells))).take(from_numpy(np.maximum(codes, 0), codes >= 0))


def _joined(*parts: pa.Array | pa.Scalar, separator: str = "") -> pa.Array:
    """The parts end to end in each row, with nothing for a null."""
    return pc.binary_join_element_wise(*parts, literal(separator), null_handling="replace")
