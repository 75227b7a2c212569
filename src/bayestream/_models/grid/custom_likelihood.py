"""A likelihood that the user wrote, called on one row at a time."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from bayestream._core.errors import DataError
from bayestream._formula import values
from bayestream._formula.columns import Column
from bayestream._formula.table import Table
from bayestream._models.grid.lattice import Lattice

Likelihood = Callable[[Mapping[str, np.ndarray], Mapping[str, Any]], Any]


class _Missing(BaseException):
    """The function read a missing value. Not an Exception, which the function might catch."""


class _Row(Mapping[str, Any]):
    """One row, read as the function asks, so that only the columns that it uses matter."""

    def __init__(self, table: Table, target: Column | None, index: int) -> None:
        self._table, self._target, self._index = table, target, index

    def __iter__(self) -> Iterator[str]:
        given = [] if self._target is None else [self._target.name]
        return iter(dict.fromkeys(self._table.names + given))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, name: object) -> bool:
        return name in list(self)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __getitem__(self, name: str) -> Any:
        target = self._target
        column = target if target is not None and name == target.name else self._table.column(name)
        value = column.array[self._index]
        if column.distinct is not None:
            value = column.distinct[value] if value >= 0 else None
        if values.is_missing(value):
            raise _Missing(name)
        try:
            return _plain(value)
        except ValueError as error:
            raise DataError(str(error), name, self._index) from None


def _plain(value: Any) -> Any:
    """Numbers as floats and dates as days, whichever kind of table they came in."""
    if isinstance(value, values.DATE_TYPES):
        return values.days(value)
    if isinstance(value, str):
        return values.days(value) if values.ISO_DATE.fullmatch(value) else value
    number = values.number(value)
    if math.isinf(number):
        raise ValueError(f"the value {number} is infinite.")
    return number


class CustomLikelihood:
    """The log-likelihoods of a table's rows.

    Attributes:
        missing: For each column, how many rows so far were passed over for lack of it.
    """

    def __init__(
        self, function: Likelihood, lattice: Lattice, table: Table, target: Column | None
    ) -> None:
        self._function, self._lattice, self._table, self._target = function, lattice, table, target
        self.missing: Counter[str] = Counter()

    def logs(self, index: int) -> np.ndarray | None:
        """A row's log-likelihood in each cell; None if the function needs a value that it lacks."""
        row = _Row(self._table, self._target, index)
        try:
            # The log of 0 is a fair answer, and a NaN is reported below, with its place.
            with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
                result = self._function(self._lattice.parameters(), row)
        except _Missing as missing:
            self.missing.update(missing.args)
            return None
        except Exception as error:
            error.add_note(f"The likelihood raised this at row {index}. The model is unchanged.")
            raise
        try:
            return self._lattice.read_logs(result)
        except ValueError as error:
            raise DataError(f"the likelihood {error}", row=index) from None
