"""A summary that a few outlying inputs cannot spoil.

Knots cover the rows that are summed, and never grow finer again. One reading of a million among
readings under ten would leave the rest a single straight piece. So the few values that lie past a
vast gap are held back, as rows. A curve is free to do anything across such a gap, so they say next
to nothing of it elsewhere.

More rows can only narrow a gap or widen the range beside it. A row that is once summed is therefore
never an outlier later, and every route to the same rows holds back the same ones.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bayestream._core.container import Arrays
from bayestream._core.schema import CLOCK, WEIGHT, Array, read_arrays, require
from bayestream._formula import held
from bayestream._formula.design import Design
from bayestream._formula.rows import Rows
from bayestream._linear import saving
from bayestream._linear.summary import Summary

# At each end of an input, this many values at most are outliers. More are its tail.
_MOST_OUTLIERS = 4
# An outlier's gap is this many times the range of the rest, which it would leave 2 to 4 pieces.
_OUTLIER_GAP = 4.0
# Among fewer rows, a vast gap is ordinary.
_LEAST_ROWS = 30
_NO_ENDS = np.full((2, _MOST_OUTLIERS + 1), -np.inf)
_LEAST_WEIGHT = 1e-300


def _top_order_statistics(*parts: np.ndarray) -> np.ndarray:
    """The greatest few in each of two rows, from the top down."""
    values = np.fmax(np.hstack(parts), -np.inf)
    return -np.sort(np.partition(-values, _MOST_OUTLIERS)[:, : _MOST_OUTLIERS + 1])


def _fences(ends: np.ndarray, for_certain: bool) -> np.ndarray:
    """For each end, the value from which rows are past a vast gap; or may yet prove to be."""
    with np.errstate(invalid="ignore"):
        rest = ends[:, 1:] + ends[::-1, -1:]
        is_gap = -np.diff(ends) > _OUTLIER_GAP * np.fmax(rest, 0)
    fences: np.ndarray = np.where(is_gap & ((rest > 0) | (not for_certain)), ends[:, :-1], np.inf)
    return fences.min(axis=1)


def _are_alike(first: Design, second: Design) -> bool:
    return first is second or (first.state() == second.state() and first.text == second.text)


@dataclass(frozen=True, eq=False)
class GuardedSummary:
    """The rows learned.

    Attributes:
        core: The summary of those that can never be outliers.
        count: How many there have been in all.
        ends: For each smooth's input, its greatest few values, and those of its negative.
        suspects: The other rows, as they came. Ordinary tables have none.
        faded: Their weights as they have faded. The default prior needs the unfaded ones too.
    """

    core: Summary
    count: int = 0
    ends: Mapping[str, np.ndarray] = field(default_factory=dict)
    suspects: Rows | None = None
    faded: np.ndarray = field(default_factory=lambda: np.empty(0))

    def _past_fences(
        self, values: Mapping[str, np.ndarray], for_certain: bool
    ) -> dict[str, np.ndarray]:
        found = {}
        for name, x in values.items():
            upper, lower = _fences(self.ends.get(name, _NO_ENDS), for_certain)
            if (beyond := (x >= upper) | (-x >= lower)).any():
                found[name] = beyond
        return found

    @cached_property
    def _outlying_rows(self) -> dict[str, np.ndarray]:
        if self.suspects is None or self.count < _LEAST_ROWS:
            return {}
        return self._past_fences(self.suspects.smoothed_values(), for_certain=True)

    @property
    def outliers(self) -> set[tuple[str, float]]:
        """The inputs and values for which rows are left out."""
        values = self.suspects.smoothed_values() if self.suspects and self._outlying_rows else {}
        return {(name, x) for name, rows in self._outlying_rows.items() for x in values[name][rows]}

    @cached_property
    def summary(self) -> Summary:
        """That of every row that is no outlier."""
        if self.suspects is None:
            return self.core
        rows = self.suspects.under(self.core.design)
        is_outlier = np.any(
            [np.zeros(len(rows), dtype=bool), *self._outlying_rows.values()], axis=0
        )
        rows = rows.with_input(-1, rows.weights * ~is_outlier).covered_by(self.core.design)
        return self.core.widened(rows.design) + Summary.of(
            rows, self.faded * ~is_outlier, factored=True
        )

    def widened(self, design: Design) -> "GuardedSummary":
        """With the design's levels. Knots move only as rows are summed."""
        design = design.with_knots_of(self.core.design)
        if _are_alike(design, self.core.design):
            return self
        suspects = self.suspects and held.joined([self.suspects], design)
        return replace(self, core=self.core.widened(design), suspects=suspects)

    def scaled(self, factor: float) -> "GuardedSummary":
        faded = np.maximum(factor * self.faded, _LEAST_WEIGHT)
        return replace(self, core=self.core.scaled(factor), faded=faded)

    def with_rows(self, rows: Rows, weights: np.ndarray) -> "GuardedSummary":
        """With rows that have the summary's levels, at these weights. Fills in their status."""
        values = rows.smoothed_values()
        ends = {
            name: _top_order_statistics(self.ends.get(name, _NO_ENDS), np.array([x, -x]))
            for name, x in values.items()
        }
        sums = self._rescreened(ends, self.core)._with_screened(rows, weights, values)  # noqa: SLF001
        return replace(sums, count=self.count + len(rows) - int(np.count_nonzero(rows.status)))

    def __add__(self, other: "GuardedSummary") -> "GuardedSummary":
        """The rows of both, which have the same levels."""
        design = self.core.design.with_spans(other.core.design.spans)
        ends = {
            name: _top_order_statistics(
                self.ends.get(name, _NO_ENDS), other.ends.get(name, _NO_ENDS)
            )
            for name in design.smoothed
        }
        sums = self._rescreened(ends, self.core.widened(design) + other.core.widened(design))
        if (rows := other.suspects) is not None:
            sums = sums._with_screened(rows, other.faded, rows.smoothed_values())
        return replace(sums, count=self.count + other.count)

    def _rescreened(self, ends: Mapping[str, np.ndarray], core: Summary) -> "GuardedSummary":
        """The core, with the doubtful rows judged again by new ends."""
        sums, rows = GuardedSummary(core, self.count, ends), self.suspects
        return sums._with_screened(rows, self.faded, rows.smoothed_values()) if rows else sums

    def _with_screened(
        self, rows: Rows, weights: np.ndarray, values: Mapping[str, np.ndarray]
    ) -> "GuardedSummary":
        suspects, faded, status = self.suspects, self.faded, rows.status
        if beyond := self._past_fences(values, for_certain=False):
            is_suspect = np.any(list(beyond.values()), axis=0)
            faded = np.append(faded, np.maximum(weights[is_suspect], _LEAST_WEIGHT))
            parts = [suspects] * bool(suspects) + [rows.take(np.flatnonzero(is_suspect))]
            suspects = held.joined(parts, self.core.design)  # type: ignore[arg-type]
            rows, weights = rows.with_input(-1, rows.weights * ~is_suspect), weights * ~is_suspect
        covered = rows.covered_by(self.core.design)
        # The caller's own rows remember what their expansion showed, which saves it another.
        if not _are_alike(covered.design, rows.design):
            rows = covered
        rows.status = status
        core = self.core.widened(rows.design) + Summary.of(rows, weights, factored=True)
        return replace(self, core=core, suspects=suspects, faded=faded)

    def arrays(self) -> Arrays:
        arrays = saving.arrays_of(self.core, "summary.")
        if names := sorted(self.core.design.smoothed):
            arrays["ends"] = np.array([self.ends.get(name, _NO_ENDS) for name in names])
        if self.suspects:
            arrays |= held.arrays_of(self.suspects, "doubtful.") | {"doubtful.faded": self.faded}
        return arrays

    @classmethod
    def restored(cls, design: Design, arrays: Arrays, count: int) -> "GuardedSummary":
        ends, suspects, faded = {}, None, np.empty(0)
        if names := sorted(design.smoothed):
            declared = {"ends": Array(len(names), *_NO_ENDS.shape, of=CLOCK)}
            saved = read_arrays(declared, arrays)["ends"]
            require(saved[..., 1:] <= saved[..., :-1], "a smooth's extremes are out of order")
            ends = dict(zip(names, saved, strict=True))
        if "doubtful.inputs" in arrays:
            suspects = held.restored(
                design, arrays, "doubtful.", arrays["doubtful.inputs"].shape[-1]
            )
            # Format 2 has the faded weights in the place of the rows' own.
            declared = {"faded": Array(len(suspects), of=WEIGHT, optional=True)}
            faded = read_arrays(declared, arrays, "doubtful.").get("faded", suspects.weights)
        return cls(saving.restored(design, arrays, "summary."), count, ends, suspects, faded)
