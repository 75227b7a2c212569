"""The verbs of a model that works on its design's matrix, written once over a few hooks."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayestream._core.container import Arrays
from bayestream._core.errors import DataError
from bayestream._core.schema import COUNT, ListOf, MapOf, Maybe, read_json
from bayestream._distributions.predictive import Predictive
from bayestream._formula.data_warnings import DataChecks
from bayestream._formula.design import Design
from bayestream._formula.expansion import COMPLETE
from bayestream._formula.rows import Rows, read_rows
from bayestream._formula.table import Table
from bayestream._models.base import Model
from bayestream._models.counts import RowCounts

if TYPE_CHECKING:
    from bayestream._distributions.families import Family

# Of a file's header. The design and the state have schemas of their own.
_HEADER = {
    "rows": COUNT,
    "skipped": COUNT,
    "skipped_by_column": MapOf(COUNT),
    "state": MapOf(object),
    "reading": Maybe(MapOf(ListOf(str))),
}


class RowModel(Model):
    """Reads, checks and counts rows for a subclass, which fills in the abstract hooks.

    Its `_learn` and `_replay` get rows that have been checked, after `_widen` has made room for
    any new columns. A hook that changes arrays in place first tells `undo`.
    """

    _data_checks = DataChecks()
    # Whether its prior may know of a level that no row has had. If not, all such levels are one.
    _knows_unseen_levels = False

    @abstractmethod
    def _learn(self, rows: Rows) -> None:
        """Absorb the complete rows. The design is already theirs."""

    @abstractmethod
    def _replay(self, rows: Rows) -> Predictive:
        """Predict each row, then absorb it if it is complete. The design is already theirs."""

    @abstractmethod
    def _predict(self, rows: Rows, noise: bool) -> Predictive:
        """Predict, changing nothing. The rows' design may be wider than the model's."""

    @abstractmethod
    def _widen(self, design: Design) -> None:
        """Make room for a wider design, or raise and change nothing. `_design` is still the old."""

    def _absorb(self, other: Self) -> None:
        """Add what another model has learned. It has equal settings, and a design no wider."""
        raise NotImplementedError

    @abstractmethod
    def _set_state(self, state: Mapping[str, Any], arrays: Arrays) -> None:
        """Take on a saved `_state`, checking its values. The design is already restored."""

    def _learn_table(self, table: Table, y: Any, weight: Any) -> None:
        rows = self._accept(table, y, weight, in_order=False)
        self._learn(rows)
        self._count(rows, needs_targets=True)

    def _predict_table(self, table: Table, noise: bool) -> Predictive:
        return self._predict(self._read(table), noise)

    def _replay_table(self, table: Table, y: Any, weight: Any) -> Predictive:
        rows = self._accept(table, y, weight)
        predictive = self._replay(rows)
        self._count(rows)
        return predictive

    def _read(self, table: Table, outcome: tuple[Any, Any] | None = None) -> Rows:
        """Rows to predict, or with `y` and `weight` as the outcome, to learn."""
        every_level = outcome is not None or self._knows_unseen_levels
        seen = self._rows + self._skipped
        return read_rows(self._design, table, outcome, every_level=every_level, first_row=seen)

    def _check(self, rows: Rows, in_order: bool = True) -> None:
        """Raise or warn of anything in rows to learn. Only a replay must take them in order."""
        rows.check()

    def _accept(self, table: Table, y: Any, weight: Any, in_order: bool = True) -> Rows:
        """Read and check rows to learn, and take on their design."""
        rows = self._read(table, (y, weight))
        self._check(rows, in_order)
        self._adopt(rows.design)
        return rows

    def _adopt(self, design: Design) -> None:
        if design is not self._design:
            design.warn_of_near_twins(self._design)
            self._widen(design)
            self._design = design

    def _count(self, rows: Rows, needs_targets: bool = False) -> None:
        self._data_checks = self._data_checks.after(rows, self._rows, needs_targets)
        self._add_counts(RowCounts.of(rows))

    def _merge_in(self, other: Self) -> None:
        self._adopt(self._design.union(other._design))
        self._absorb(other)
        self._add_counts(other._counts)

    def _restore(self, header: Mapping[str, Any], arrays: Arrays) -> None:
        read_json(_HEADER, header, "header")
        design = self._design.restored(header["design"])
        if design is not self._design:
            self._widen(design)
            self._design = design
        self._rows, self._skipped = int(header["rows"]), int(header["skipped"])
        self._skipped_by_column = Counter(header["skipped_by_column"])
        self._reading = dict(header.get("reading") or {})
        self._set_state(header["state"], arrays)


def check_targets(rows: Rows, family: "Family", weights: np.ndarray | None = None) -> None:
    """Raise for an invalid row, or for a target that cannot be. Weights allow a share of trials."""
    rows.check()
    y, design = rows.checked_targets(), rows.design
    if (wrong := ~family.allows(y, weights) & (rows.status == COMPLETE)).any():
        row, name = int(np.argmax(wrong)), design.target_function and design.target_label
        cause = (
            f"a {family.name} target is {family.targets}, but {name or 'this'} is {y[row]:.15g}."
        )
        raise DataError(cause, design.formula.target_column or "y", row)
