"""The fast path from one dict to the kernel, for rows that hold nothing new or unusual."""

import math
from typing import Any, TypeAlias

import numpy as np

from bayestream._formula.design import Design
from bayestream._formula.single_row import UNUSUAL, RowReader
from bayestream._jit.objects import AnyObject
from bayestream._jit.pinning import Pinned
from bayestream._linear.columns import columns_of
from bayestream._linear.kernels import rls
from bayestream._linear.kernels.layout import Parameters, Scratch, States
from bayestream._models.forgetting import Forgetting

# A row that is ready to learn: its inputs, its target, its weight and its time.
Ready: TypeAlias = tuple[tuple[Any, ...], Any, float, float]
_NOTHING = (math.nan, math.nan, math.nan)


class RowPath:
    """Single rows for a batch, for as long as it keeps these arrays."""

    def __init__(
        self,
        design: Design,
        forgetting: Forgetting,
        states: States,
        parameters: Parameters,
        scratch: Scratch,
    ) -> None:
        self._reader = RowReader(design)
        self._time, self._offset = self._reader.time, self._reader.offset
        self._ordinary_gap = forgetting.ordinary_gap
        self._clocks, self.rows = states.counters["clock"], states.counters["rows"]
        room = states.held.shape[1]
        self._room = room if room < forgetting.window else None
        self._is_always_ready = self._time is None and self._room is None
        self._read_inputs = self._reader.to_predict
        state = states, columns_of(design), parameters, scratch, np.zeros((4, 1))
        examples = 0, AnyObject(), AnyObject(), 0.0, 0.0, 0
        self._predict, self._learn = (
            Pinned((expansion.arguments, expansion.matrix, state)).bound_to(rls.one_row, *examples)
            for expansion in (self._reader.predicting, self._reader.learning)
        )

    def predict(self, row: Any, noise: bool, model: int = 0) -> tuple[float, float, float]:
        """The mean, scale and degrees of freedom; or NaN if the row needs the slow path."""
        try:
            inputs = self._read_inputs(row if type(row) is dict else dict(row.items()))
            return self.predict_inputs(inputs, noise, model)
        except UNUSUAL:
            return _NOTHING

    def predict_inputs(
        self, inputs: tuple[Any, ...], noise: bool, model: int
    ) -> tuple[float, float, float]:
        time = 0.0 if self._time is None else inputs[self._time]
        verb = rls.PREDICT_OBSERVATION if noise else rls.PREDICT_CURVE
        found = self._predict(verb, inputs, None, 0.0, time, model)
        return (  # type: ignore[no-any-return]
            found if self._offset is None else (found[0] + float(inputs[self._offset]), *found[1:])
        )

    def read(self, row: Any, y: Any, weight: Any, model: int = 0) -> Ready | None:
        """The arguments for `learn`; or None if the row needs the slow path."""
        try:
            inputs, y, weight = self._reader.to_learn(row, y, weight)
            time = 0.0 if self._time is None else float(inputs[self._time])
        except UNUSUAL:
            return None
        is_ready = self._is_always_ready or self.is_ready(time, model)
        return (inputs, y, weight, time) if is_ready else None

    def is_ready(self, time: float, model: int) -> bool:
        """Whether a model has room for a row, and no remark to make on its time."""
        if self._time is not None and not abs(time - self._clocks[model]) <= self._ordinary_gap:
            return False
        return self._room is None or bool(self.rows[model] < self._room)

    def learn(self, row: Ready, model: int = 0) -> bool:
        """Learn a row if it is complete, and say whether it was."""
        inputs, y, weight, time = row
        mean: float = self._learn(rls.LEARN, inputs, y, weight, time, model)[0]
        return mean == mean
