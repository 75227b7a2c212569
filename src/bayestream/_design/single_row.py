"""The short way from one dict to a design's raw inputs, if it holds nothing new or unusual."""

import struct
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

from bayestream._design import values
from bayestream._design.design import Design
from bayestream._design.kinds import Kind
from bayestream._design.rows import LARGEST_WEIGHT

# What reading or packing a dict raises if it needs the long way: its checks, or a wider design.
UNUSUAL = (AttributeError, LookupError, TypeError, ValueError, OverflowError, struct.error)


class RowReader:
    """Reads dicts under one design.

    Attributes:
        time: The position of the time column among the inputs, if there is one.
    """

    def __init__(self, design: Design) -> None:
        self._read, self._target = _reader(design), design.formula.target_column
        self.time = None if design.time is None else list(design.kinds).index(design.time)

    def to_predict(self, row: Any) -> Sequence[Any]:
        # A defaultdict would make up a value for an absent column; its plain copy does not.
        return self._read(row if type(row) is dict else dict(row.items()))

    def to_learn(self, row: Any, y: Any, weight: Any) -> Sequence[Any]:
        """The inputs, then the target and the weight."""
        row = row if type(row) is dict else dict(row.items())
        weight = 1.0 if weight is None else row[weight] if type(weight) is str else weight
        if not 0 <= weight <= LARGEST_WEIGHT:
            raise ValueError(weight)
        return *self._read(row), row[self._target] if y is None else y, weight


def _refuse(row: Any) -> Sequence[Any]:
    raise ValueError("The kinds of the columns are not known yet.")


def _reader(design: Design) -> Callable[[Any], Sequence[Any]]:
    """A function from a dict to the design's raw inputs."""
    if not design.is_settled:
        return _refuse
    names = list(design.kinds)
    if len(names) > 1 and all(kind is Kind.NUMBER for kind in design.kinds.values()):
        return itemgetter(*names)

    def converter(name: str) -> Callable[[Any], Any]:
        if design.kinds[name] is Kind.CATEGORY:
            codes: Mapping[Any, int] = design.codes[name]
            return lambda value: codes[value if value in codes else values.level(value)]
        return values.days if design.kinds[name] is Kind.DATE else lambda value: value

    converters = [(name, converter(name)) for name in names]
    return lambda row: [convert(row[name]) for name, convert in converters]
