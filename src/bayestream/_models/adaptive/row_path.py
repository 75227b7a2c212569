"""The short way from one dict to a block of one row, for rows that hold nothing new or unusual."""

import struct
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from bayestream._formula.design import Design
from bayestream._formula.expansion import COMPLETE, TILE, Program
from bayestream._formula.rows import registers_for
from bayestream._formula.single_row import UNUSUAL, RowReader
from bayestream._jit.compiler import entry_point
from bayestream._jit.vectors import padded
from bayestream._models.adaptive.kernels.replay import expand_one

# The matrix, status, weights and times of one row; None if the row needs the long way.
OneBlock: TypeAlias = tuple[np.ndarray, ...] | None

_STATUS, _NO_TIMES = np.array([COMPLETE], dtype=np.int8), np.empty(0)
_compiled: list[Callable[..., bool]] = []


class _Expander:
    """Runs a program on the raw inputs of one row."""

    def __init__(self, program: Program, time: int | None) -> None:
        # The registers point into this memory, which must live as long as they do.
        registers, self._memory = registers_for(program, 1)
        self._expansion = program, registers, np.zeros((2, TILE)), _STATUS.copy()
        self._pack = struct.Struct(f"{program.inputs}d").pack
        self._shape, self._time = (1, padded(program.size + 1)), time
        if not _compiled:
            _compiled.append(entry_point(expand_one, b"", self._expansion, np.empty(self._shape)))

    def __call__(self, inputs: Sequence[Any], weight: float) -> OneBlock:
        matrix = np.empty(self._shape)
        if not _compiled[0](self._pack(*inputs), self._expansion, matrix):
            return None
        times = _NO_TIMES if self._time is None else np.array([float(inputs[self._time])])
        return matrix, _STATUS, np.array([weight]), times


class RowPath:
    """Single rows under one design."""

    def __init__(self, design: Design) -> None:
        self._design = design
        self._reader = RowReader(design)

    @cached_property
    def _predicting(self) -> _Expander:
        return _Expander(self._design.predicting, self._reader.time)

    @cached_property
    def _learning(self) -> _Expander:
        return _Expander(self._design.learning, self._reader.time)

    def to_predict(self, row: Any) -> OneBlock:
        try:
            inputs = self._reader.to_predict(row)
            return self._predicting(inputs, 1.0)
        except UNUSUAL:
            return None

    def to_learn(self, row: Any, y: Any, weight: Any) -> OneBlock:
        try:
            inputs = self._reader.to_learn(row, y, weight)
            return self._learning(inputs, float(inputs[-1]))
        except UNUSUAL:
            return None
