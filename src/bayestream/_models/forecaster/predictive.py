"""A forecaster's prediction: a distribution for each row, and their joint paths."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bayestream._core.errors import DataError, SettingError
from bayestream._core.warning import warn
from bayestream._core.words import counted, listed
from bayestream._distributions.predictive import (
    Patchwork,
    Predictive,
    checked_draws,
    crps,
    quantile_at,
)
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.marginals import Hurdle, Intermittent, QuantileAverage, Unknown
from bayestream._models.forecaster.outlook import Outlook
from bayestream._models.forecaster.paths import PICKS, joint_scores
from bayestream._models.forecaster.settings import Settings
from bayestream._models.forecaster.totals import LabelledTotals, Totals, groups_of
from bayestream._models.migrations.forecaster import with_every_field

# A distribution has at most so many rows, which bounds the memory of its arithmetic.
_PART_ROWS = 2**18
# A total rests on the most draws for which its rows stay within the budget, between these limits.
_FEWEST_DRAWS, _MOST_DRAWS, _DRAWN_NUMBERS = 512, 4096, 2**22
_MOST_TOTALS = 200_000


class Forecast(Predictive):
    """Rows of one or more series, each at its own lead.

    Args:
        fields: What the kernels give, of shape (rows, FORECAST_FIELDS); NaN for a row that lacks
            an input.
        settings: The forecaster's.
        outlook: What ties the rows together. Those of a replay are each one step ahead of the
            last, so their errors are independent, and they have none.
    """

    # In a `PerKey`: the distinct keys, and each row's place among them or -1.
    _keys: tuple[Sequence[Any], np.ndarray] | None = None

    def __init__(self, fields: np.ndarray, settings: Settings, outlook: Outlook | None = None):
        self._fields, self._settings, self._outlook = fields, settings, outlook

    def __setstate__(self, state: Any) -> None:
        """The parts are made again, as an earlier release's may differ."""
        attributes, slots = state if isinstance(state, tuple) else (state, {})
        attributes.pop("_above_floor", None)
        attributes["_fields"] = with_every_field(attributes["_fields"])
        for name, value in (attributes | slots).items():
            setattr(self, name, value)

    def _parts(self, fields: np.ndarray) -> list[tuple[np.ndarray, Any]]:
        """The rows of each family, with their distribution."""
        family, settings = fields[:, at.FAMILY], self._settings

        def part(alike: np.ndarray) -> Predictive:
            if alike[at.FAMILY, 0] == at.UNKNOWN:
                return Unknown(alike.shape[1])
            is_free = (alike[at.IS_SIGNED] > 0) | (settings.floor is None)
            if alike[at.FAMILY, 0] == at.SMOOTH:
                lowest = np.where(is_free, -math.inf, alike[at.LOWEST])
                found: Any = QuantileAverage(alike, lowest, settings.highest)
            else:
                found = Intermittent(alike, alike[at.IS_WHOLE, 0] > 0, settings.highest)
            return Hurdle(alike[at.ZERO_CHANCE], found) if alike[at.ZERO_CHANCE, 0] else found

        are_counts = (family == at.INTERMITTENT) & (fields[:, at.IS_WHOLE] > 0)
        kinds = 4 * family + 2 * are_counts + (fields[:, at.ZERO_CHANCE] > 0)
        parts = []
        for kind in np.unique(kinds[~np.isnan(kinds)]):
            is_alike = kinds == kind
            alike = fields.T if is_alike.all() else np.compress(is_alike, fields.T, axis=1)
            parts.append((np.flatnonzero(is_alike), part(alike)))
        return parts

    @cached_property
    def _above_floor(self) -> Predictive:
        parts = [
            (start + rows, part)
            for start in range(0, len(self._fields), _PART_ROWS)
            for rows, part in self._parts(self._fields[start : start + _PART_ROWS])
        ]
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

    def _followed_by(self, others: Sequence[Any]) -> "Forecast | None":
        if not all(isinstance(one, Forecast) and one._settings == self._settings for one in others):
            return None
        return Forecast(np.concatenate([one._fields for one in (self, *others)]), self._settings)

    def _without(self, rows: np.ndarray) -> "Forecast":
        """With NaN for rows of no series."""
        self._fields[rows] = math.nan
        return self

    def _at_scores(
        self, rows: np.ndarray, scores: np.ndarray, generator: np.random.Generator
    ) -> np.ndarray:
        """Draws of these rows that rise with their Student-t scores, of shape (draws, rows)."""
        drawn = np.empty(scores.shape)
        for alike, part in self._parts(self._fields[rows]):
            if isinstance(part, QuantileAverage):
                drawn[:, alike] = part.at_scores(scores[:, alike])
            else:
                # Their quantiles are slow, so plain draws are put in the order of the scores.
                ranked = np.sort(part.draws(len(scores), generator), axis=0)
                drawn[scores[:, alike].argsort(axis=0), alike] = ranked
        return drawn + self._settings.base

    def _paths(
        self, draws: int, generator: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some rows at a time, with their draws."""
        if self._outlook is not None:
            for rows, scores in joint_scores(self._outlook, draws, generator):
                places = self._outlook.places[rows]
                yield places, self._at_scores(places, scores, generator)
            return
        known = np.flatnonzero(self._fields[:, at.FAMILY] > at.UNKNOWN)
        for rows in np.array_split(known, len(known) * draws // _DRAWN_NUMBERS + 1):
            degrees = np.rint(self._fields[rows, at.DEGREES])
            scores = generator.standard_t(degrees, (draws, len(rows)))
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
        codes, labels = groups_of(by, len(self._fields))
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
        warn(
            f"There is no forecast of {counted(totals, 'total')}, as {' and '.join(causes)}. Leave "
            "those rows out to sum the others."
        )

    def _names_of(self, rows: np.ndarray) -> str:
        """The first few of these rows' keys, or the rows themselves if they have none."""
        keys, codes = self._keys or ((), np.full(len(self._fields), -1))
        _, firsts = np.unique(np.where(codes[rows] < 0, -1 - rows, codes[rows]), return_index=True)
        shown = rows[np.sort(firsts)].tolist()
        return listed(
            [f"row {one}" if codes[one] < 0 else f"{keys[codes[one]]!r:.80}" for one in shown]
        )
