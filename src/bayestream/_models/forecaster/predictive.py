"""A forecaster's prediction: a distribution for each row, and their joint paths."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from bayestream._core.errors import DataError, SettingError
from bayestream._distributions.predictive import Patchwork, Predictive, crps, quantile_at
from bayestream._formula import values
from bayestream._formula.columns import read_column
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.marginals import Amounts, Blend, Counts, Unknown
from bayestream._models.forecaster.outlook import Outlook
from bayestream._models.forecaster.paths import PICKS, joint_scores
from bayestream._models.forecaster.settings import Settings
from bayestream._models.forecaster.totals import Totals

# A total rests on the most draws for which its rows stay within the budget, between these limits.
_FEWEST_DRAWS, _MOST_DRAWS, _DRAWN_NUMBERS = 512, 4096, 2**22


class Forecast(Predictive):
    """Rows of one or more series, each at its own lead.

    Args:
        fields: What the kernels give, of shape (rows, FORECAST_FIELDS); NaN for a row that lacks
            an input.
        settings: The forecaster's.
        outlook: What ties the rows together. Those of a replay are each one step ahead of the
            last, so their errors are independent, and they have none.
    """

    def __init__(self, fields: np.ndarray, settings: Settings, outlook: Outlook | None = None):
        self._fields, self._settings, self._outlook = fields, settings, outlook

    def _parts(self, fields: np.ndarray) -> list[tuple[np.ndarray, Any]]:
        """The rows of each family, with their distribution."""
        family, is_whole = fields[:, at.FAMILY], fields[:, at.IS_WHOLE] > 0

        def blend(own: np.ndarray) -> Blend:
            is_free = (own[at.IS_SIGNED] > 0) | (self._settings.floor is None)
            return Blend(own, np.where(is_free, -math.inf, 0.0))

        families: list[tuple[np.ndarray, Any]] = [
            (family == at.SMOOTH, blend),
            ((family == at.SPARSE) & is_whole, Counts),
            ((family == at.SPARSE) & ~is_whole, Amounts),
            (family == at.UNKNOWN, lambda own: Unknown(own.shape[1])),
        ]
        return [
            (np.flatnonzero(chosen), make(np.compress(chosen, fields.T, axis=1)))
            for chosen, make in families
            if chosen.any()
        ]

    @cached_property
    def _above_floor(self) -> Predictive:
        parts = self._parts(self._fields)
        if len(parts) == 1 and len(parts[0][0]) == len(self._fields):
            whole: Predictive = parts[0][1]
            return whole
        return Patchwork(len(self._fields), parts)

    @property
    def _shape(self) -> tuple[int, ...]:
        return (len(self._fields),)

    @cached_property
    def mean(self) -> np.ndarray:  # type: ignore[override]
        return np.asarray(self._above_floor.mean + self._settings.base)

    @property
    def std(self) -> Any:
        return self._above_floor.std

    def _quantile(self, q: np.ndarray) -> Any:
        return quantile_at(self._above_floor, q) + self._settings.base

    def _measured(self, y: np.ndarray) -> np.ndarray:
        """From the floor, with a value for every row."""
        return y - np.full(self._shape, self._settings.base)

    def _cdf(self, y: np.ndarray) -> Any:
        return self._above_floor.cdf(self._measured(y))

    def _logpdf(self, y: np.ndarray) -> Any:
        return self._above_floor.logpdf(self._measured(y))

    def _crps(self, y: np.ndarray) -> np.ndarray:
        return crps(self._above_floor, self._measured(y))

    def _take(self, rows: np.ndarray) -> "Forecast":
        return Forecast(self._fields[rows], self._settings)

    def _without(self, rows: np.ndarray) -> "Forecast":
        """With NaN for rows of no series."""
        self._fields[rows] = math.nan
        return self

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
            drawn = np.empty(scores.shape)
            for own, part in self._parts(self._fields[rows]):
                if isinstance(part, Blend):
                    drawn[:, own] = part.at_scores(scores[:, own])
                else:
                    # Their quantiles are slow, so plain draws are put in the order of the scores.
                    ranked = np.sort(part.draws(draws, generator), axis=0)
                    drawn[scores[:, own].argsort(axis=0), own] = ranked
            yield rows, drawn + self._settings.base

    def sample(self, n: int, seed: Any = None) -> np.ndarray:
        """Paths of shape (n, rows). A series' rows move together, and series are independent."""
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
