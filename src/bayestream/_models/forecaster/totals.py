"""Sums of forecasts: their groups and labels, and their distributions as draws give them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from bayestream._core.errors import DataError, SettingError
from bayestream._distributions.predictive import Patchwork, Predictive

if TYPE_CHECKING:
    import pandas as pd


def groups_of(by: Any, rows: int) -> "tuple[np.ndarray, pd.Index]":
    """Each row's group, and the groups' labels, just as pandas' `groupby` has them."""
    import pandas as pd

    if by is None:
        return np.zeros(rows, np.intp), pd.RangeIndex(1)
    labels = _as_frame(by).reset_index(drop=True)
    if len(labels) != rows:
        raise DataError(f"it has {len(labels):,} labels for {rows:,} rows.", "by")
    if (is_missing := labels.isna().any(axis=1)).any():
        raise DataError("the label is missing.", "by", int(is_missing.argmax()))
    columns = [labels.iloc[:, at] for at in range(labels.shape[1])]
    groups = labels.groupby(columns if len(columns) > 1 else columns[0], observed=True)
    return groups.ngroup().to_numpy(), groups.size().index


def _as_frame(by: Any) -> "pd.DataFrame":
    import narwhals.stable.v2 as nw
    import pandas as pd

    def as_series(column: Any) -> pd.Series:
        native = nw.from_native(column, eager_only=True, series_only=True, pass_through=True)
        series = native.to_pandas() if isinstance(native, nw.Series) else pd.Series(column)
        return series.reset_index(drop=True)

    frame = nw.from_native(by, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame) and frame.columns:
        return frame.to_pandas()
    if isinstance(by, Mapping) and by:
        return pd.DataFrame({name: as_series(column) for name, column in by.items()})
    is_listed = isinstance(by, list | tuple) and len(by) > 0
    if is_listed and np.ndim(by[0]) == 1 and not isinstance(by[0], tuple):
        return pd.concat(map(as_series, by), axis=1)
    if isinstance(by, str | Mapping | nw.DataFrame) or not (is_listed or np.ndim(by) == 1):
        raise SettingError(
            'by holds a label for each row, as future["state"] and future[["state", "month"]] do; '
            f"got {by!r:.80}."
        )
    series = as_series(by)
    return series.to_frame(series.name)


class LabelledTotals(Patchwork):
    """Totals whose `table` is indexed by their labels."""

    def __init__(
        self, labels: "pd.Index", patches: Sequence[tuple[np.ndarray, Predictive]]
    ) -> None:
        super().__init__(len(labels), patches)
        self._labels = labels

    def table(
        self, level: float = 0.95, *, quantiles: Iterable[float] = (), beside: Any = None
    ) -> "pd.DataFrame":
        table = super().table(level, quantiles=quantiles, beside=beside)
        return table.set_axis(self._labels) if beside is None else table


class Totals(Predictive):
    """Sums of forecasts: their exact means, and their draws of shape (totals, draws)."""

    def __init__(self, mean: np.ndarray, draws: np.ndarray) -> None:
        draws.sort(axis=1)
        self.mean, self._draws = mean, draws

    @property
    def std(self) -> np.ndarray:
        return np.asarray(self._draws.std(axis=1))

    def _quantile(self, q: np.ndarray) -> np.ndarray:
        totals, draws = self._draws.shape
        ranks = np.clip(np.ceil(q * draws) - 1, 0, draws - 1).astype(np.intp)
        return np.asarray(self._draws[np.arange(totals), ranks])

    def _each(self, method: Callable[[np.ndarray], np.ndarray], y: np.ndarray) -> np.ndarray:
        """Apply a method to the outcomes less the draws, for one set of outcomes at a time."""
        y = y + np.zeros(self._shape)
        sets = y.reshape(math.prod(y.shape[:-1]), y.shape[-1])
        found = np.reshape([method(one[:, None] - self._draws) for one in sets], y.shape)
        return np.where(np.isnan(y), math.nan, found)

    def _cdf(self, y: np.ndarray) -> np.ndarray:
        return self._each(lambda gaps: np.mean(gaps >= 0, axis=1), y)

    def _logpdf(self, y: np.ndarray) -> np.ndarray:
        """A kernel estimate, with Scott's bandwidth."""
        draws = self._draws.shape[1]
        width = np.maximum(self.std * draws**-0.2, 1e-100)[:, None]

        def density(gaps: np.ndarray) -> np.ndarray:
            each = -((gaps / width) ** 2) / 2 - np.log(width * draws * math.sqrt(math.tau))
            return np.asarray(special.logsumexp(each, axis=1))

        return self._each(density, y)
