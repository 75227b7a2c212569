"""The user's rows, whatever holds them, as named columns."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from bayestream._core.errors import DataError, suggestion
from bayestream._core.warning import warn
from bayestream._formula.columns import Column, read_column

# Rows that a stream of Arrow batches is gathered into, since each call has a cost of its own.
_BATCH_ROWS = 65_536


class Table:
    """Named columns of one length, each read only when it is asked for.

    Attributes:
        names: The columns' names, in order.
        positional: Whether the names are only places in an array.
        aside: Columns that can be asked for by name, but that `.` leaves out: a pandas index's.
    """

    def __init__(
        self,
        names: Iterable[Any],
        fetch: Callable[[Any], Any],
        length: int | None = None,
        positional: bool = False,
        aside: Iterable[str] = (),
    ) -> None:
        keys = list(names)
        self.names = [f"x{key}" if positional else str(key) for key in keys]
        self.positional = positional
        self._keys = dict(zip(self.names, keys, strict=True))
        self._has_duplicates = len(self._keys) < len(self.names)
        self.aside = [name for name in aside if name not in self._keys]
        self._keys.update(zip(self.aside, self.aside, strict=True))
        # The first pandas index among the columns, which the others should share.
        self._index: Any = None
        self._fetch = fetch
        self._length = length
        self._read: dict[str, Column] = {}

    def __len__(self) -> int:
        if self._length is None:
            return len(self.column(self.names[0])) if self.names else 0
        return self._length

    def __contains__(self, name: str) -> bool:
        return name in self._keys

    def column(self, name: str) -> Column:
        if name not in self._read:
            if name not in self._keys:
                if hint := suggestion(name, self.names):
                    hint += " The model and the data must spell it alike."
                raise DataError(
                    f"there is no such column.{hint} The data has "
                    f"{', '.join(self.names[:12]) or 'none'}{', …' * (len(self.names) > 12)}.",
                    name,
                )
            if self._has_duplicates and Counter(self.names)[name] > 1:
                raise DataError("the data has more than one column of this name.", name)
            self._read[name] = self.beside(name, self._fetch(self._keys[name]))
        return self._read[name]

    def beside(self, name: str, source: Any) -> Column:
        """Read values given apart from the table, which must have one for each of its rows."""
        column = read_column(name, source)
        if self._length is None:
            self._length = len(column)
        if len(column) != self._length:
            raise DataError(f"it has {len(column):,} values for {self._length:,} rows.", name)
        if type(source).__module__.startswith("pandas") and hasattr(source, "iloc"):
            self._compare_order(name, source.index)
        return column

    def _compare_order(self, name: str, index: Any) -> None:
        if self._index is None:
            self._index = index
        elif not index.equals(self._index) and index.isin(self._index).all():
            warn(
                f"The pandas index of {name!r} has the table's labels in another order, but rows "
                "are matched by position. To match them by label, pass values.loc[table.index]; "
                "if they are in the right order, pass values.to_numpy()."
            )

    def take(self, rows: np.ndarray | slice) -> "Table":
        """Some of the rows, by position."""
        length = len(range(len(self))[rows] if isinstance(rows, slice) else rows)
        return Table(
            self.names, lambda name: self.column(name).take(rows), length, aside=self.aside
        )

    def with_columns(self, columns: Mapping[str, Column]) -> "Table":
        """The table with these columns, which replace any of their names."""
        names = [*self.names, *(name for name in columns if name not in self)]

        def fetch(name: str) -> Column:
            return columns[name] if name in columns else self.column(name)

        return Table(names, fetch, len(self), aside=self.aside)


def as_table(data: Any) -> Table:
    """Wrap a data frame, a dict of columns, a list of rows or a 2-D array."""
    if isinstance(data, Table):
        return data
    if isinstance(data, Mapping):
        return Table(data, data.__getitem__)
    if isinstance(data, list | tuple):
        if all(isinstance(row, Mapping) for row in data):
            return _from_rows(data)
        data = np.array(data, dtype=object)
    if isinstance(data, np.ndarray):
        if data.dtype.names:
            return Table(data.dtype.names, data.__getitem__, len(data))
        if data.ndim != 2:
            raise DataError(
                f"Expected a 2-D array with a row for each observation, but its shape is "
                f"{data.shape}. For one column, use array.reshape(-1, 1)."
            )
        return Table(range(data.shape[1]), lambda key: data[:, key], len(data), positional=True)
    if _is_lazy_frame(data):
        data = data.collect()
    elif (reader := _arrow_reader(data)) is not None:
        data = reader.read_all()
    if type(data).__module__.startswith("pyarrow") and hasattr(data, "num_rows"):
        return Table(data.schema.names, data.column, data.num_rows)
    return _from_frame(data)


def batches(data: Any) -> Iterator[Table]:
    """A lazy table or a stream of Arrow batches, a few rows at a time; anything else whole."""
    if _is_lazy_frame(data):
        yield from map(as_table, data.collect_batches(chunk_size=_BATCH_ROWS))
    elif (reader := _arrow_reader(data)) is not None:
        yield from map(as_table, _gathered(reader))
    else:
        yield as_table(data)


def _gathered(reader: Any) -> Iterator[Any]:
    import pyarrow as pa

    held, count = [], 0
    for batch in reader:
        held.append(batch)
        if (count := count + batch.num_rows) >= _BATCH_ROWS:
            yield pa.Table.from_batches(held)
            held, count = [], 0
    if count:
        yield pa.Table.from_batches(held)


def _is_lazy_frame(data: Any) -> bool:
    """Whether it is a Polars LazyFrame."""
    return hasattr(type(data), "collect_batches")


def _arrow_reader(data: Any) -> Any:
    """A `RecordBatchReader` of a dataset, a scanner or any Arrow stream; else None."""
    if type(data).__module__.startswith("pyarrow"):
        scanner = data.scanner() if hasattr(data, "scanner") else data
        if hasattr(scanner, "to_reader") and not hasattr(scanner, "num_rows"):
            return scanner.to_reader()
        return data if hasattr(data, "read_all") else None
    if not hasattr(type(data), "__arrow_c_stream__"):
        return None
    import pyarrow as pa
    from narwhals.dependencies import is_into_dataframe, is_into_series

    # These have the stream interface too, but are in memory, where a column is read without a copy.
    if is_into_dataframe(data) or is_into_series(data):
        return None
    try:
        return pa.RecordBatchReader.from_stream(data)
    except pa.ArrowInvalid as error:
        raise DataError(f"The Arrow stream is not one of a table: {error}") from None


def _from_frame(data: Any) -> Table:
    import narwhals.stable.v2 as nw

    try:
        frame = nw.from_native(data, eager_only=True)
    except nw.exceptions.DuplicateError as error:
        raise DataError(f"The data has columns of the same name. {error}") from None
    except TypeError:
        raise DataError(
            "Expected a pandas, Polars or Arrow table, a dict of columns or a 2-D array, but got "
            f"{type(data).__name__}. {_way_to_table(data)}".strip()
        ) from None
    names: list[Any] = frame.columns
    positional = bool(names) and names == list(range(len(names)))
    index = nw.maybe_get_index(frame)
    aside = [] if index is None else [name for name in index.names if isinstance(name, str)]

    def fetch(key: Any) -> Any:
        if key in aside and key not in names:
            return index.get_level_values(key).to_series(index=index)  # type: ignore[union-attr]
        return frame.get_column(key).to_native()

    return Table(names, fetch, len(frame), positional, aside)


def _way_to_table(data: Any) -> str:
    if isinstance(data, str | os.PathLike):
        return "Read the file first, as with pandas.read_csv, or use the bayestream command."
    if isinstance(data, Iterator):
        return "Pass its tables one at a time, or a list of its rows."
    ways = (name for name in ("collect", "to_frame", "toarray") if hasattr(type(data), name))
    return next((f"Call its {name}() first." for name in ways), "")


def _from_rows(rows: Any) -> Table:
    def fetch(key: Any) -> list[Any]:
        try:
            return [row[key] for row in rows]
        except KeyError:
            first = next(index for index, row in enumerate(rows) if key not in row)
            raise DataError("the row has no such column.", str(key), first) from None

    return Table(dict.fromkeys(key for row in rows for key in row), fetch, len(rows))


def one_row(row: Any) -> Table:
    """Wrap one dict, or a pandas series, as a table of one row."""
    if not hasattr(row, "keys"):
        raise DataError(f"Expected one row as a dict of values, but got {type(row).__name__}.")
    return Table(row.keys(), lambda key: [row[key]], 1)
