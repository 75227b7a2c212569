"""One input swept across its range while the rest stay still, and the rows to draw beside it."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np

from bayestream._core.errors import SettingError
from bayestream._formula.columns import Column
from bayestream._formula.expressions import columns_in
from bayestream._formula.kinds import Kind
from bayestream._formula.rows import read_rows
from bayestream._formula.table import Table, as_table
from bayestream._models import interface
from bayestream.plot import _inputs, _kinds

MAX_LEVELS = 40
# Places along the axis, and the most of them where each is a row of the data.
_PLACES, _PLACES_A_BEND, _MOST_PLACES, _MOST_FOLLOWED = 240, 16, 4_000, 10_000
# At each place a grid sums over all its cells, so it gets fewer.
_GRID_PLACES, _MOST_GRID_PLACES = 81, 500
# What varies along the axis of a model that has no inputs.
_ROW = "row"


class Sweep:
    """The slice through some models' inputs that a picture shows.

    Along time, the other inputs do not stay still: each place is a row, with its own values.

    Attributes:
        x: The input that varies.
        kind: What it holds.
        places: Its values along the axis: numbers, days, or positions among `levels`.
        ends: Those of its range.
        levels: Its labels, if it is a category.
        held: The value of each other input: a number, days or a label. One that follows the rows
            has this value only beyond the data.
        target: What the models predict, such as `log(y)`.
        row_places: Where each row of the data lies on the axis; NaN if nowhere.
        row_targets: Each row's target; NaN if it has none.
        matching: Whether each row has the held level of every category.
    """

    def __init__(
        self,
        models: Sequence[Any],
        data: Any,
        y: Any,
        x: str | None,
        at: Mapping[str, Any] | None,
        span: Sequence[Any] | None,
    ) -> None:
        table, at = as_table(data), {} if at is None else at
        if not isinstance(at, Mapping):
            raise SettingError(f"at maps inputs to values, as in {{'price': 3}}; got {at!r:.80}.")
        self.target, self._has_grid = _shared_target(models), any(map(_kinds.has_cells, models))
        self._models = [interface.describe(model) for model in models]
        self._inputs: dict[str, Column] = {}
        self.row_targets = np.full(len(table), np.nan)
        for model in models:
            self._read(model, table, y)
        self.x = self._choose(x, at)
        varied = self._inputs.get(self.x, Column(_ROW, np.arange(len(table)) + 1.0, Kind.NUMBER))
        self.kind, self.row_places = varied.declared, varied.array
        self.levels: list[str] = []
        self._hidden_levels = self._rows_followed = 0
        # The inputs that follow the rows, and each place's row, or -1 if it is beyond the data.
        self._following: list[str] = []
        self._sources = np.empty(0, dtype=np.intp)
        if self.kind is Kind.CATEGORY:
            self._spread_levels(varied, span)
        else:
            ends = _inputs.range_of(varied) if span is None else _inputs.read_span(varied, span)
            self.places = np.linspace(*ends, self._resolution(ends[1] - ends[0]))
        self.ends = self.places[[0, -1]]

        clocks = {model.time for model in self._models}
        self._hold(at, clocks)
        if self.kind is Kind.DATE or self.x in clocks:
            self._follow_rows(at)

    def _read(self, model: Any, table: Table, y: Any) -> None:
        design = interface.describe(model).design
        has_target = y is not None or (design.formula.target_column or "") in table
        inputs = interface.inputs_of(model, table)
        rows = read_rows(design, inputs, (y, None) if has_target else None)
        if has_target:
            self.row_targets = np.fmax(self.row_targets, rows.targets())
        else:
            rows.check()
        for name, column in _inputs.columns_of(model, table, rows).items():
            self._inputs.setdefault(name, column)

    def _choose(self, x: str | None, at: Mapping[str, Any]) -> str:
        """The input to vary: by default the first that is not a category."""
        names = list(self._inputs)
        _kinds.check_among([*at, *([] if x is None else [x])], names, "input")
        free = [name for name in names if name not in at]
        free.sort(key=lambda name: self._inputs[name].declared is Kind.CATEGORY)
        if x in at or (names and not free):
            raise SettingError(f"{x or names[0]!r} varies along the axis, so it cannot be held.")
        return next(iter(free), _ROW) if x is None else x

    def _resolution(self, width: float) -> int:
        """Enough places to follow the calendar's jumps, the fastest wave or the finest basis."""
        designs = [model.design for model in self._models]
        keys = (key for design in designs for key in design.inputs.keys)
        if any(key[0] in ("codes", "holiday") and self.x in columns_in(key) for key in keys):
            return _MOST_GRID_PLACES if self._has_grid else _MOST_PLACES
        bends = [
            factor.width * (width / factor.parameters[0] if factor.basis == "fourier" else 1)
            for design in designs
            for term in design.formula.terms
            for factor in term
            if self.x in columns_in(factor.argument)
        ]
        fewest = _GRID_PLACES if self._has_grid else _PLACES
        return int(np.clip(_PLACES_A_BEND * max(bends, default=0), fewest, _MOST_PLACES))

    def _spread_levels(self, column: Column, span: Sequence[Any] | None) -> None:
        if span is not None:
            raise SettingError(f"{column.name!r} is a category, so it has no span.")
        counts = np.bincount(_inputs.present_in(column).astype(np.intp))
        commonest = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), MAX_LEVELS)]
        codes = np.sort(commonest)
        self.levels = [(column.distinct or ())[code] for code in codes]
        self._hidden_levels = int(np.count_nonzero(counts)) - len(codes)
        self.places = np.arange(len(codes), dtype=np.float64)
        drawn = np.isin(column.array, codes)
        self.row_places = np.where(drawn, np.searchsorted(codes, column.array), np.nan)

    def _hold(self, at: Mapping[str, Any], clocks: set[str | None]) -> None:
        """Fix the other inputs. Each level narrows the rows, so that the values go together."""
        others = [column for name, column in self._inputs.items() if name != self.x]
        self.held: dict[str, Any] = dict.fromkeys(column.name for column in others)
        self.matching = np.ones(len(self.row_places), dtype=bool)
        for column in sorted(others, key=lambda one: (one.distinct is None, one.name not in at)):
            if column.name in at:
                value = _inputs.read_value(column, at[column.name])
            else:
                among = column.take(self.matching)
                among = column if np.isnan(among.array).all() else among
                value = _inputs.typical(among, is_clock=column.name in clocks)
            if column.distinct is not None:
                self.matching &= column.array == column.distinct.index(value)
            self.held[column.name] = value

    def _follow_rows(self, at: Mapping[str, Any]) -> None:
        """Put a place at each row's time, if any input that is not held can follow the rows."""
        times, keys = self.row_places, {key for model in self._models for key in model.keys}
        others = [self._inputs[name] for name in self.held]
        matching, free = np.ones(len(times), dtype=bool), []
        for column in sorted(others, key=lambda one: (one.name not in at, one.name not in keys)):
            # Rows that share a time belong to several series, and one line can follow only one.
            is_held = column.name in at or column.name in keys
            if column.distinct is not None and (is_held or _has_repeats(times[matching])):
                matching &= column.array == column.distinct.index(self.held[column.name])
            elif not is_held:
                free.append(column)
        usable = matching & ~np.isnan(times)
        for column in free:
            if any(column.name not in model.design.indicated for model in self._models):
                usable &= ~np.isnan(column.array)
        rows = np.flatnonzero(usable & (self.ends[0] <= times) & (times <= self.ends[1]))
        if not free or len(np.unique(times[rows])) < 2:
            return
        self.matching, self._following = matching, [column.name for column in free]
        rows, self._rows_followed = rows[np.argsort(times[rows], kind="stable")], len(rows)
        most = _MOST_GRID_PLACES if self._has_grid else _MOST_FOLLOWED
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), most)).round().astype(np.intp)]
        before = self.places[self.places < np.nanmin(times)]
        after = self.places[self.places > np.nanmax(times)]
        self.places = np.concatenate([before, times[rows], after])
        self._sources = np.pad(rows, (len(before), len(after)), constant_values=-1)

    def table(self) -> AbstractContextManager[Table]:
        """A row for each place."""
        count, columns = len(self.places), {}
        for name, column in self._inputs.items():
            labels = column.distinct
            if name == self.x:
                array, labels = self.places, self.levels or None
            else:
                value = self.held[name]
                array = np.full(count, value if labels is None else labels.index(value), float)
            if name in self._following:
                array = np.where(self._sources < 0, array, column.array[self._sources])
            columns[name] = replace(column, array=array, distinct=labels)
        return _inputs.synthetic_table(columns, count)

    @property
    def follows_rows(self) -> bool:
        return bool(self._following)

    @property
    def remarks(self) -> list[str]:
        """What is held still, and what is left out."""
        stills = {
            name: f"{name} = {_inputs.written(self._inputs[name], value)}"
            for name, value in self.held.items()
        }
        parts = [text for name, text in stills.items() if name not in self._following]
        if self._hidden_levels:
            total = len(self.levels) + self._hidden_levels
            parts.insert(0, f"The {len(self.levels)} commonest of {total:,}")
        if self._following:
            parts += [f"each row's own {self._following[0]}", *self._following[1:]]
            if (drawn := np.count_nonzero(self._sources >= 0)) < self._rows_followed:
                parts.append(f"at {drawn:,} of {self._rows_followed:,} rows")
            if (self._sources < 0).any():
                first, *rest = (stills[name] for name in self._following)
                parts[-1:] = [f"{parts[-1]}; beyond the data", first, *rest]
        return parts


def _has_repeats(times: np.ndarray) -> bool:
    """Whether so many rows share their times that it is no accident."""
    known = times[~np.isnan(times)]
    return len(np.unique(known)) < 0.9 * len(known)


def _shared_target(models: Sequence[Any]) -> str:
    for model in models:
        _kinds.refuse_forecaster(model)
        if not _kinds.predicts(model):
            raise SettingError(
                "A Grid with your own likelihood has no target, so it has no curve. Draw its grid."
            )
    labels = {interface.describe(model).design.target_label for model in models}
    targets = sorted(filter(None, labels))
    if len(targets) > 1:
        raise SettingError(
            f"The models predict different things, {targets[0]} and {targets[1]}, so they cannot "
            "share an axis."
        )
    return targets[0] if targets else "y"
