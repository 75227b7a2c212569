"""The fast path from one dict to the kernel, for rows that hold nothing new or unusual."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from bayestream._formula.design import Design
from bayestream._formula.single_row import UNUSUAL, RowReader
from bayestream._jit.pinning import Pinned
from bayestream._linear.columns import columns_of
from bayestream._linear.kernels import rls
from bayestream._linear.kernels.layout import Parameters, Scratch, States
from bayestream._models.forgetting import Forgetting

# A row that is ready to learn: its packed values, its weight and its time.
Ready: TypeAlias = tuple[bytes, float, float]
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
        predicting, learning = self._reader.predicting, self._reader.learning
        self._pack_inputs, self._pack_all = predicting.pack, learning.pack
        state = states, columns_of(design), parameters, scratch, np.zeros((4, 1))
        self._predict, self._learn = (
            Pinned((expansion.arguments, state)).bound_to(rls.one_row, b"", 0, 0, 0.0, 0.0)
            for expansion in (predicting, learning)
        )

    def predict(self, row: Any, noise: bool, model: int = 0) -> tuple[float, float, float]:
        """The mean, scale and degrees of freedom; or NaN if the row needs the slow path."""
        try:
            return self.predict_inputs(self._reader.to_predict(row), noise, model)
        except UNUSUAL:
            return _NOTHING

    def predict_inputs(
        self, inputs: Sequence[Any], noise: bool, model: int
    ) -> tuple[float, float, float]:
        time = 0.0 if self._time is None else inputs[self._time]
        verb = rls.PREDICT_OBSERVATION if noise else rls.PREDICT_CURVE
        found = self._predict(self._pack_inputs(*inputs), verb, model, 0.0, time)
        return (  # type: ignore[no-any-return]
            found if self._offset is None else (found[0] + float(inputs[self._offset]), *found[1:])
        )

    def read(self, row: Any, y: Any, weight: Any, model: int = 0) -> Ready | None:
        """The arguments for `learn`; or None if the row needs the slow path."""
        try:
            inputs = self._reader.to_learn(row, y, weight)
            packed = self._pack_all(*inputs)
            time = 0.0 if self._time is None else float(inputs[self._time])
        except UNUSUAL:
            return None
        is_ready = self._is_always_ready or self.is_ready(time, model)
        return (packed, inputs[-1], time) if is_ready else None

    def is_ready(self, time: float, model: int) -> bool:
        """Whether a model has room for a row, and no remark to make on its time."""
        if self._time is not None and not abs(time - self._clocks[model]) <= self._ordinary_gap:
            return False
        return self._room is None or bool(self.rows[model] < self._room)

    def learn(self, row: Ready, model: int = 0) -> bool:
        """Learn a row if it is complete, and say whether it was."""
        packed, weight, time = row
        found = self._learn(packed, rls.LEARN, model, weight, time)
        return bool(found[0] == found[0])
