"""The fast path from one dict to a design's inputs, if it holds nothing new or unusual."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

from bayestream._formula import calendars, targets, values
from bayestream._formula.arithmetic import evaluate
from bayestream._formula.design import Design
from bayestream._formula.expansion import TILE, Program, expand_pinned
from bayestream._formula.expressions import Expression, label
from bayestream._formula.inputs import CLUSTER, MISSING, OFFSET, passes
from bayestream._formula.kinds import Kind
from bayestream._formula.rows import LARGEST_WEIGHT, registers_for
from bayestream._jit.objects import AnyObject
from bayestream._jit.pinning import Pinned
from bayestream._jit.vectors import aligned_zeros, padded

# What reading a dict raises if it needs the slow path: its checks, or a wider design.
UNUSUAL = (AttributeError, LookupError, TypeError, ValueError, OverflowError)
_WHOLE_NUMBER = re.compile(r"0|[1-9][0-9]{0,17}")

_Reader: TypeAlias = Callable[[Any], tuple[Any, ...]]


class RowExpansion:
    """All that a kernel needs to expand one row under a program, made once for many rows.

    Attributes:
        matrix: Where the row goes.
        inputs: Where its inputs go, as numbers.
        arguments: The `expansion` that `expand_row` takes. It holds while this object lives.
    """

    def __init__(self, program: Program) -> None:
        registers, memory = registers_for(program, 1)
        self.inputs = memory[: program.inputs, 0]
        self.matrix = aligned_zeros(1, padded(program.size + 1))
        self.arguments = program, registers, np.zeros((2, TILE)), self.matrix, np.zeros(1, np.int8)

    @cached_property
    def expand(self) -> Callable[[tuple[Any, ...], Any, float], bool]:
        """`expand_row`, for a model that does not call it from a kernel of its own."""
        return Pinned(self.arguments).bound_to(expand_pinned, AnyObject(), AnyObject(), 0.0)


class RowReader:
    """Reads dicts under one design, for `expand_row`, which refuses any value that is no number.

    Attributes:
        to_predict: Gives the inputs of a plain dict. A defaultdict would make up absent ones.
        time: The position of the time column among the inputs, if there is one.
        offset: That of the offset.
    """

    def __init__(self, design: Design) -> None:
        self._design, self._target = design, design.formula.target_column
        self.to_predict = read = _reader(design)
        self._read_to_learn = _within_knots(design, read) if design.smoothed else read
        if design.is_clustered:
            self._read_to_learn = _refuse
        self._convert_target = _target_converter(design)
        self._is_target_derived = design.is_target_derived
        self.time = design.inputs.positions.get(("column", design.time))
        self.offset = design.inputs.positions.get(OFFSET)

    @cached_property
    def predicting(self) -> RowExpansion:
        return RowExpansion(self._design.predicting)

    @cached_property
    def learning(self) -> RowExpansion:
        return RowExpansion(self._design.learning)

    def to_learn(self, row: Any, y: Any, weight: Any) -> tuple[tuple[Any, ...], Any, float]:
        """The inputs, the target and the weight."""
        row = row if type(row) is dict else dict(row.items())
        if weight is None:
            weight = 1.0
        else:
            weight = float(0.0 + (row[weight] if type(weight) is str else weight))
            if not 0 <= weight <= LARGEST_WEIGHT:
                raise ValueError(weight)
        y = row[self._target] if y is None else y
        if self._is_target_derived or type(y) is str:
            y = self._convert_target(y)
        return self._read_to_learn(row), y, weight


def _refuse(_: Any) -> Any:
    raise ValueError("The row needs the slow path.")


def _reader(design: Design) -> _Reader:
    """A function from a dict to the design's inputs."""
    if not design.is_settled or design.groups:
        return _refuse
    names, inputs = list(design.kinds), design.inputs
    read = _by_keys(design, names)
    # A column is named "0" by the key 0 too, as in the rows of River's `iter_array`.
    keys = [int(name) if _WHOLE_NUMBER.fullmatch(name) else name for name in names]
    if (first := next((key for key in keys if type(key) is int), None)) is not None:
        by_name, by_number = read, _by_keys(design, keys)
        read = lambda row: by_number(row) if first in row else by_name(row)  # noqa: E731
    return read if len(inputs) == inputs.raw else partial(_with_derived, design, read)


def _by_keys(design: Design, keys: Sequence[str | int]) -> _Reader:
    """Reads the design's columns from a dict that has them under these keys."""
    is_plain = not design.gaps and all(kind is Kind.NUMBER for kind in design.kinds.values())
    if is_plain and len(keys) > 1:
        return itemgetter(*keys)
    converters = [(key, _converter(design, str(key))) for key in keys]
    return lambda row: tuple([convert(row[key]) for key, convert in converters])


def _converter(design: Design, name: str) -> Callable[[Any], Any]:
    if name in design.categories:
        codes: Mapping[Any, int] = design.codes[name]
        level = partial(values.level_among, codes)
        blank = MISSING if name in design.indicated else None
        return lambda value: codes[value if value in codes else level(value) or blank]
    if design.kinds[name] is Kind.CATEGORY:
        return lambda value: 0.0 if values.level(value) else _refuse(value)
    if design.kinds[name] is Kind.DATE:
        return values.days
    return values.number if name in design.gaps else lambda value: value


def _as_known(design: Design, inputs: Sequence[Any]) -> dict[Expression, np.ndarray]:
    numbers = np.array([value + 0.0 for value in inputs], dtype=float)
    return dict(zip(design.inputs.keys, numbers[:, None], strict=False))


def _with_derived(design: Design, read: _Reader, row: Any) -> tuple[Any, ...]:
    inputs = list(read(row))
    known = _as_known(design, inputs)
    for key in design.inputs.keys[len(inputs) :]:
        if key == CLUSTER:
            value = 0.0
        elif key[0] in ("is", "is not"):
            # A missing label has been refused already, unless it is a level.
            value = passes(key, values.level(row[key[1][1]]) or MISSING)
        elif key[0] == "codes":
            number = evaluate(key[1], known, design.holidays)[0]
            names = calendars.LEVELS[key[1][0]]
            [level] = (name for name in names if names[name] == number)
            value = design.codes[label(key[1])][level]
        else:
            expression = (key == OFFSET and design.formula.offset) or key
            value = float(evaluate(expression, known, design.holidays)[0])
        if value != value:
            _refuse(row)
        inputs.append(value)
        known[key] = np.array([value])
    return tuple(inputs)


def _within_knots(design: Design, read: _Reader) -> _Reader:
    """Refuses a row whose learning would move a knot."""

    def checked(row: Any) -> tuple[Any, ...]:
        inputs = read(row)
        known = _as_known(design, inputs)
        for name, argument in design.smoothed.items():
            (low, high), value = design.spans[name], evaluate(argument, known)[0]
            if value < low or value > high:
                _refuse(row)
        return inputs

    return checked


def _target_converter(design: Design) -> Callable[[Any], Any]:
    """For a target that is given as text, or that the kernel cannot work out."""
    target = design.formula.target
    if design.target_kind is Kind.NUMBER and not design.is_target_derived:
        return _refuse
    if target is not None and target[0] != "column":
        is_test = target[0] in ("is", "is not")
        return (lambda value: passes(target, values.level(value))) if is_test else _refuse

    def convert(value: Any) -> Any:
        number, yes = targets.binary_value(value, design.yes)
        return number if yes == design.yes else _refuse(value)

    return convert
