"""A forecaster's prediction: a distribution for each row, and their joint paths."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from bayestream._distributions.predictive import Patchwork, Predictive, crps, quantile_at
from bayestream._models.forecaster.joint import JointPredictive
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.marginals import Blend, Hurdle, Sparse, Unknown
from bayestream._models.forecaster.outlook import Outlook, with_every_field
from bayestream._models.forecaster.settings import Settings

# A distribution has at most so many rows, which bounds the memory of its arithmetic.
_PART_ROWS = 2**18


class Forecast(JointPredictive):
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
        highest = math.inf if settings.ceiling is None else settings.ceiling - settings.base

        def part(own: np.ndarray) -> Predictive:
            if own[at.FAMILY, 0] == at.UNKNOWN:
                return Unknown(own.shape[1])
            is_free = (own[at.IS_SIGNED] > 0) | (settings.floor is None)
            found = (
                Blend(own, np.where(is_free, -math.inf, own[at.LOWEST]), highest)
                if own[at.FAMILY, 0] == at.SMOOTH
                else Sparse(own, own[at.IS_WHOLE, 0] > 0, highest)
            )
            return Hurdle(own[at.ZERO_CHANCE], found) if own[at.ZERO_CHANCE, 0] else found

        are_counts = (family == at.SPARSE) & (fields[:, at.IS_WHOLE] > 0)
        kinds = 4 * family + 2 * are_counts + (fields[:, at.ZERO_CHANCE] > 0)
        chosen = (kinds == kind for kind in np.unique(kinds[~np.isnan(kinds)]))
        return [
            (
                np.flatnonzero(own),
                part(fields.T if own.all() else np.compress(own, fields.T, axis=1)),
            )
            for own in chosen
        ]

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

    def _without(self, rows: np.ndarray) -> "Forecast":
        """With NaN for rows of no series."""
        self._fields[rows] = math.nan
        return self

    def _at_scores(
        self, rows: np.ndarray, scores: np.ndarray, generator: np.random.Generator
    ) -> np.ndarray:
        """Draws of these rows that rise with their Student-t scores, of shape (draws, rows)."""
        drawn = np.empty(scores.shape)
        for own, part in self._parts(self._fields[rows]):
            if isinstance(part, Blend):
                drawn[:, own] = part.at_scores(scores[:, own])
            else:
                # Their quantiles are slow, so plain draws are put in the order of the scores.
                ranked = np.sort(part.draws(len(scores), generator), axis=0)
                drawn[scores[:, own].argsort(axis=0), own] = ranked
        return drawn + self._settings.base
