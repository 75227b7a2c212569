"""Flink's typed rows, as a model reads them."""

import datetime as dt
import json
from collections.abc import Sequence
from typing import Any

from pyflink.common import Instant, Row, RowKind, Types
from pyflink.common.typeinfo import ExternalTypeInfo, RowTypeInfo
from pyflink.datastream import DataStream

from bayestream._core.errors import DataError, SettingError
from bayestream._formula import values
from bayestream._models import interface
from bayestream._models.base import Model


def schema_of(stream: Any) -> tuple[list[str], list[Any]]:
    if not isinstance(stream, DataStream):
        raise SettingError(f"Expected a Flink DataStream, but got {type(stream).__name__}.")
    kind = stream.get_type()
    # A stream that comes from a table has its type wrapped.
    kind = kind._type_info if isinstance(kind, ExternalTypeInfo) else kind
    if not isinstance(kind, RowTypeInfo):
        raise SettingError(
            f"Expected a stream of rows with named fields, but its type is {kind}. Give the step "
            "before this one the type Types.ROW_NAMED(names, types)."
        )
    return list(kind.get_field_names()), list(kind.get_field_types())


class Reader:
    """Turns Flink's rows into the dicts that a model takes."""

    def __init__(
        self, names: list[str], kinds: list[Any], wanted: Sequence[str | None], model: Model
    ) -> None:
        self._places = [(name, at) for at, name in enumerate(names) if name in wanted]
        self._instants = [name for name, at in self._places if kinds[at] == Types.INSTANT()]
        self._keys = {name: names.index(name) for name in interface.describe(model).keys}
        self.is_keyed = bool(self._keys)

    def read(self, row: Row) -> dict[str, Any]:
        if row.get_row_kind() is not RowKind.INSERT:
            raise DataError(
                f"The stream holds a row of kind {row.get_row_kind().name}, but a model cannot "
                "take back what it has learned. Give it a stream that only appends."
            )
        found = {name: row[at] for name, at in self._places}
        for name in self._instants:
            found[name] = _plain(found[name])
        return found

    def key(self, row: Row) -> str:
        """The row's key in its one spelling; empty if it has none."""
        labels = []
        for name, at in self._keys.items():
            try:
                labels.append(values.level(_plain(row[at])) or "")
            except ValueError as error:
                raise DataError(str(error), name) from None
        if len(labels) == 1:
            return labels[0]
        return json.dumps(labels) if labels and all(labels) else ""

    def labels(self, key: str) -> Any:
        """A key as the model has it."""
        return json.loads(key) if len(self._keys) > 1 else key


def _plain(value: Any) -> Any:
    if type(value) is not Instant:
        return value
    return values.EPOCH + dt.timedelta(seconds=value.seconds, microseconds=value.nanos // 1000)
