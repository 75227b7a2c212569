"""Copies of stacks of factors under a design that has more columns."""

import itertools

import numpy as np

from bayestream._formula.design import Design
from bayestream._jit.vectors import aligned_zeros
from bayestream._linear.columns import fixed_columns_of, fixed_size
from bayestream._linear.kernels.layout import FIRST, NEW_PENALTIES, PENALTIES, TERM, TOTALS
from bayestream._linear.kernels.summaries import reorder_each

# With more runs of adjacent columns than this, one gather beats a copy for each pair of runs.
_MOST_RUNS = 16


class Widening:
    """Where the columns of X, and the target, lie in a wider design. New columns hold zeros."""

    def __init__(self, narrow: Design, wide: Design) -> None:
        self._designs = narrow, wide
        places = np.append(narrow.positions_in(wide)[: fixed_size(narrow)], fixed_size(wide))
        self._source, self._target = np.flatnonzero(places >= 0), places[places >= 0]
        # A column that has had only missing values moves if it turns out to be a category.
        self.keeps_order = bool((np.diff(self._target) > 0).all())

    def _runs(self) -> list[tuple[slice, slice]]:
        source, target = self._source, self._target
        breaks = np.flatnonzero((np.diff(source) != 1) | (np.diff(target) != 1)) + 1
        return [
            (slice(source[a], source[b - 1] + 1), slice(target[a], target[b - 1] + 1))
            for a, b in itertools.pairwise([0, *breaks, len(source)])
        ]

    def copy_rows(self, old: np.ndarray, new: np.ndarray) -> None:
        for source, target in self._runs():
            new[..., target] = old[..., source]

    def _copy_upper(self, old: np.ndarray, new: np.ndarray) -> None:
        old, new, runs = old[:, FIRST:], new[:, FIRST:], self._runs()
        if len(runs) > _MOST_RUNS or not self.keeps_order:
            new[:, self._target[:, None], self._target] = old[
                :, self._source[:, None], self._source
            ]
            return
        for rows, columns in itertools.combinations_with_replacement(runs, 2):
            new[:, rows[1], columns[1]] = old[:, rows[0], columns[0]]

    def copy_summaries(self, old: np.ndarray, new: np.ndarray) -> None:
        self._copy_upper(old, new)
        self.copy_rows(old[:, :TOTALS], new[:, :TOTALS])
        new[:, TOTALS, :2] = old[:, TOTALS, :2]
        if not self.keeps_order:
            reorder_each(new, aligned_zeros(*new.shape[1:]))

    def copy_posteriors(self, old: np.ndarray, new: np.ndarray) -> None:
        """A new level gets the penalty that it would have had, had it been there from the start."""
        self._copy_upper(old, new)
        terms = fixed_columns_of(self._designs[1]).traits[:, TERM]
        by_term = np.zeros((len(old), len(terms) + 1))
        by_term[:, terms[self._target]] = old[:, NEW_PENALTIES, self._source]
        new[:, PENALTIES, : len(terms)] = new[:, NEW_PENALTIES, : len(terms)] = by_term[:, terms]
        self.copy_rows(old[:, :FIRST], new[:, :FIRST])
