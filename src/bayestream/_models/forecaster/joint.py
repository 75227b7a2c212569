"""Rows of a forecast taken together: their sample paths, and their totals."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from bayestream._core.errors import DataError, SettingError
from bayestream._distributions.predictive import Patchwork, Predictive, checked_draws
from bayestream._formula import values
from bayestream._formula.columns import read_column
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.marginals import Unknown
from bayestream._models.forecaster.outlook import Outlook
from bayestream._models.forecaster.paths import PICKS, joint_scores
from bayestream._models.forecaster.totals import Totals

# A total rests on the most draws for which its rows stay within the budget, between these limits.
_FEWEST_DRAWS, _MOST_DRAWS, _DRAWN_NUMBERS = 512, 4096, 2**22


class JointPredictive(Predictive):
    """Joins a subclass's marginal distributions with a copula."""

    _fields: np.ndarray
    _outlook: Outlook | None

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
        """Paths of shape (n, rows). A series' rows move together, and series are independent."""
        n = checked_draws(n, len(self._fields))
        if (self._fields[:, at.FAMILY] == at.UNKNOWN).any():
            raise DataError("A series has had no rows to draw from: its band is infinite.")
        return self._sample(n, np.random.default_rng(seed))

    def _sample(self, n: int, generator: np.random.Generator) -> np.ndarray:
        paths = np.full((n, len(self._fields)), math.nan)
        for rows, drawn in self._paths(max(-(-n // PICKS) * PICKS, _FEWEST_DRAWS), generator):
            paths[:, rows] = drawn[:n]
        return paths

    def total(self, by: Any = None) -> Predictive:
        """The distribution of the rows' sum, from their joint paths.

        Args:
            by: A label for each row. There is then an entry for each label, in sorted order.
        """
        if function := getattr(self, "_target_function", None):
            raise SettingError(
                f"These rows are the {function} of the target, so their sum is not its total. "
                "Forecast the target itself: the model finds whether its effects multiply."
            )
        codes, count = self._groups(by)
        draws = _DRAWN_NUMBERS // max(len(codes), 1) // PICKS * PICKS
        sums = np.zeros((count, min(max(draws, _FEWEST_DRAWS), _MOST_DRAWS)))
        # A fixed seed, so that asking twice gives one answer.
        for rows, drawn in self._paths(sums.shape[1], np.random.default_rng(0)):
            order = np.argsort(codes[rows], kind="stable")
            groups, starts = np.unique(codes[rows][order], return_index=True)
            sums[groups] += np.add.reduceat(drawn.T[order], starts, axis=0)
        means, spreads = (np.bincount(codes, part, count) for part in (self.mean, self.std))
        known, unknown = np.flatnonzero(np.isfinite(spreads)), np.flatnonzero(np.isinf(spreads))
        if len(known) == count:
            return Totals(means, sums)
        totals = Totals(means[known], sums[known])
        return Patchwork(count, [(known, totals), (unknown, Unknown(len(unknown)))])

    def _groups(self, by: Any) -> tuple[np.ndarray, int]:
        if by is None:
            return np.zeros(self._shape, dtype=np.intp), 1
        codes, labels = read_column("by", by).levels()
        if codes.shape != self._shape:
            raise DataError(f"it has {len(codes):,} labels for {len(self._fields):,} rows.", "by")
        ordered = sorted({label for label in labels if label is not None}, key=values.level_order)
        places = {label: place for place, label in enumerate(ordered)}
        codes = np.array([*(places.get(label or "", -1) for label in labels), -1])[codes]
        if (codes < 0).any():
            raise DataError("the label is missing.", "by", int(codes.argmin()))
        return codes, len(ordered)
