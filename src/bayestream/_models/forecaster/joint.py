"""Rows of a forecast taken together: their sample paths, and their totals."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bayestream._core.errors import DataError, DataWarning, SettingError
from bayestream._core.words import counted
from bayestream._distributions.predictive import Predictive, checked_draws
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.marginals import Unknown
from bayestream._models.forecaster.outlook import Outlook
from bayestream._models.forecaster.paths import PICKS, joint_scores
from bayestream._models.forecaster.totals import LabelledTotals, Totals, groups_of

# A total rests on the most draws for which its rows stay within the budget, between these limits.
_FEWEST_DRAWS, _MOST_DRAWS, _DRAWN_NUMBERS = 512, 4096, 2**22
_MOST_TOTALS, _NAMES_SHOWN = 200_000, 5


class JointPredictive(Predictive):
    """Joins a subclass's marginal distributions with a copula."""

    _fields: np.ndarray
    _outlook: Outlook | None
    # In a `PerKey`: the distinct keys, and each row's place among them or -1.
    _keys: tuple[Sequence[Any], np.ndarray] | None = None

    @abstractmethod
    def _at_scores(
        self, rows: np.ndarray, scores: np.ndarray, generator: np.random.Generator
    ) -> np.ndarray: ...

    def _scores(
        self, draws: int, generator: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        if self._outlook is not None:
            for rows, scores in joint_scores(self._outlook, draws, generator):
                yield self._outlook.places[rows], scores
            return
        known = np.flatnonzero(self._fields[:, at.FAMILY] > at.UNKNOWN)
        for rows in np.array_split(known, len(known) * draws // _DRAWN_NUMBERS + 1):
            degrees = np.rint(self._fields[rows, at.DEGREES])
            yield rows, generator.standard_t(degrees, (draws, len(rows)))

    def _paths(
        self, draws: int, generator: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some rows at a time, with their draws."""
        for rows, scores in self._scores(draws, generator):
            yield rows, self._at_scores(rows, scores, generator)

    def sample(self, n: int, seed: Any = None) -> np.ndarray:
        """Paths of shape (n, rows). Rows move together, within a series and across series."""
        n = checked_draws(n, len(self._fields))
        if len(unseen := np.flatnonzero(self._fields[:, at.FAMILY] == at.UNKNOWN)):
            names = self._names_of(unseen)
            raise DataError(f"There are no rows to draw from for {names}: the band is infinite.")
        return self._sample(n, np.random.default_rng(seed))

    def _sample(self, n: int, generator: np.random.Generator) -> np.ndarray:
        paths = np.full((n, len(self._fields)), math.nan)
        for rows, drawn in self._paths(max(-(-n // PICKS) * PICKS, _FEWEST_DRAWS), generator):
            paths[:, rows] = drawn[:n]
        return paths

    def total(self, by: Any = None) -> Predictive:
        """The distribution of the rows' sum, from their joint paths.

        Args:
            by: A label for each row, or a data frame of several. There is then an entry for each
                group, in the order of pandas' `groupby`, and `table` is indexed by the labels.
        """
        if function := getattr(self, "_target_function", None):
            raise SettingError(
                f"These rows are the {function} of the target, so their sum is not its total. "
                "Forecast the target itself: the model finds whether its effects multiply."
            )
        import pandas as pd

        rows = len(self._fields)
        codes, labels = (
            (np.zeros(rows, np.intp), pd.RangeIndex(1)) if by is None else groups_of(by, rows)
        )
        if len(labels) > _MOST_TOTALS:
            raise SettingError(
                f"That is {len(labels):,} totals, and the limit is {_MOST_TOTALS:,} at a time."
            )
        means, spreads = (np.bincount(codes, part, len(labels)) for part in (self.mean, self.std))
        known, unknown = np.flatnonzero(np.isfinite(spreads)), np.flatnonzero(np.isinf(spreads))
        if len(known) < len(labels):
            self._warn_of_lacking(len(labels) - len(known))
        sums = self._sums(codes, len(labels))
        totals = Totals(means[known], sums if len(known) == len(labels) else sums[known])
        return LabelledTotals(labels, [(known, totals), (unknown, Unknown(len(unknown)))])

    def _sums(self, codes: np.ndarray, count: int) -> np.ndarray:
        """Each group's sum along each path, of shape (groups, draws)."""
        draws = _DRAWN_NUMBERS // max(len(codes), 1) // PICKS * PICKS
        sums = np.zeros((count, min(max(draws, _FEWEST_DRAWS), _MOST_DRAWS)))
        # A fixed seed, so that asking twice gives one answer.
        for rows, drawn in self._paths(sums.shape[1], np.random.default_rng(0)):
            order = np.argsort(codes[rows], kind="stable")
            groups, starts = np.unique(codes[rows][order], return_index=True)
            sums[groups] += np.add.reduceat(drawn.T[order], starts, axis=0)
        return sums

    def _warn_of_lacking(self, totals: int) -> None:
        causes = []
        for rows, cause in (
            (np.flatnonzero(np.isinf(self.std)), "no rows have been learned for"),
            (np.flatnonzero(np.isnan(self.std)), "a value is missing for"),
        ):
            if len(rows):
                causes.append(f"{cause} {self._names_of(rows)}")
        warnings.warn(
            f"There is no forecast of {counted(totals, 'total')}, as {' and '.join(causes)}. Leave "
            "those rows out to sum the others.",
            DataWarning,
            stacklevel=3,
        )

    def _names_of(self, rows: np.ndarray) -> str:
        """The first few of these rows' keys, or the rows themselves if they have none."""
        keys, codes = self._keys or ((), np.full(len(self._fields), -1))
        _, firsts = np.unique(np.where(codes[rows] < 0, -1 - rows, codes[rows]), return_index=True)
        shown = rows[np.sort(firsts)[:_NAMES_SHOWN]].tolist()
        names = [f"row {row}" if codes[row] < 0 else f"{keys[codes[row]]!r:.80}" for row in shown]
        others = len(firsts) - len(shown)
        return ", ".join(names) + (f" and {others:,} more" if others else "")
