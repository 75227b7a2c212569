"""What a model expects of new rows: one distribution a row, behind one interface."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from bayestream._core.arguments import checked_count
from bayestream._core.errors import DataError, SettingError
from bayestream._distributions.scales import SCALES

if TYPE_CHECKING:
    import pandas as pd

# Quantiles in the general rule for the CRPS; enough for a relative error of about 1e-4.
_CRPS_NODES = 96
# A log-Student has no moments, so this much is left out on each side.
_TRIMMED, _MOMENT_NODES = 1e-4, 24
# The most numbers in a sample or in a table of forecasts: 800 MB.
MOST_NUMBERS = 10**8
_BATCH_ROWS = 2**17

AnyPredictive = TypeVar("AnyPredictive", bound="Predictive")
Patches: TypeAlias = Sequence[tuple[np.ndarray, "Predictive"]]


def check_level(level: float) -> float:
    """The probability of each tail outside a central interval of this level."""
    if not 0 < level < 1:
        raise SettingError(f"A level lies between 0 and 1, such as 0.95; got {level!r}.")
    return (1 - level) / 2


def checked_draws(n: Any, width: int) -> int:
    """How many draws to make, each of so many numbers."""
    if checked_count("n", n, "draws") * width > MOST_NUMBERS:
        raise SettingError(
            f"{n:,} draws of {width:,} numbers are past the limit of {MOST_NUMBERS:,} numbers. "
            "Draw fewer at a time, with different seeds."
        )
    return int(n)


class Predictive(ABC):
    """A distribution for each row. Results are arrays with one entry a row, or floats for one dict.

    A row with a missing input gives NaN. A row of which the model knows too little has the
    interval (-inf, inf), a `cdf` of 0.5 and a `logpdf` of -inf.

    Attributes:
        mean: The expected value.
    """

    # The formula's function of the target, such as "log". It is set only if there is one.
    __slots__ = ("_target_function",)
    _target_function: str
    mean: Any

    @property
    def _shape(self) -> tuple[int, ...]:
        return np.shape(self.mean)

    @property
    @abstractmethod
    def std(self) -> Any:
        """The standard deviation."""

    @abstractmethod
    def _quantile(self, q: np.ndarray) -> Any: ...

    @abstractmethod
    def _cdf(self, y: np.ndarray) -> Any: ...

    @abstractmethod
    def _logpdf(self, y: np.ndarray) -> Any: ...

    def _sample(self, n: int, generator: np.random.Generator) -> np.ndarray:
        draws = generator.random((n, *self._shape))
        return np.array([self._quantile(draw) for draw in draws]).reshape(draws.shape)

    def _crps(self, y: np.ndarray) -> np.ndarray:
        """The continuous ranked probability score: twice the mean pinball loss over all levels."""
        # Levels crowd towards the tails, where the quantiles change fastest.
        angles = (np.arange(_CRPS_NODES) + 0.5) * math.pi / _CRPS_NODES
        score = np.zeros(np.shape(self.mean))
        for q, weight in zip((1 - np.cos(angles)) / 2, np.sin(angles), strict=True):
            error = y - self._quantile(np.asarray(q))
            score += weight * error * (q - (error < 0))
        return 2 * score / np.sin(angles).sum()

    def _apply(self, method: Callable[[np.ndarray], Any], values: Any) -> Any:
        values = np.asarray(values, dtype=np.float64)
        try:
            np.broadcast_shapes(values.shape, self._shape)
        except ValueError:
            raise DataError(
                f"Expected one value, or one for each of {np.size(self.mean):,} rows, but got "
                f"the shape {values.shape}."
            ) from None
        result = method(values)
        return result if np.ndim(result) else float(result)

    def _outcomes(self, y: Any) -> np.ndarray:
        """A table of one column holds an outcome for each row, and must not broadcast."""
        outcomes = np.asarray(y, dtype=np.float64)
        return outcomes[:, 0] if outcomes.shape == (*self._shape, 1) != (1,) else outcomes

    def quantile(self, q: Any) -> Any:
        """The value that the outcome stays under with probability `q`: one, or one a row."""
        if not np.all((np.asarray(q) >= 0) & (np.asarray(q) <= 1)):
            raise SettingError(f"A quantile's probability lies between 0 and 1; got {q!r:.80}.")
        return self._apply(self._quantile, q)

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """The lower and upper ends of the central interval that holds this probability."""
        tail = check_level(level)
        return self._apply(self._quantile, tail), self._apply(self._quantile, 1 - tail)

    def cdf(self, y: Any) -> Any:
        """The probability that the outcome is at most `y`."""
        return self._apply(self._cdf, self._outcomes(y))

    def logpdf(self, y: Any) -> Any:
        """The log density at `y`; for counts and yes/no outcomes, the log probability."""
        return self._apply(self._logpdf, self._outcomes(y))

    def sample(self, n: int, seed: Any = None) -> np.ndarray:
        """Draws of shape (n, rows), independent from row to row."""
        n = checked_draws(n, math.prod(self._shape))
        if np.isinf(self.quantile(0.75)).any():
            raise DataError("The model has seen too few rows to draw from: its band is infinite.")
        return self._sample(n, np.random.default_rng(seed))

    def on_original_scale(self) -> "Predictive":
        """For a target such as `log(y)`, the distribution of `y`; for a plain one, this one.

        Quantiles are exact. A log-Student has no moments, so `mean` and `std` leave out the outer
        0.01% on each side.
        """
        function = getattr(self, "_target_function", None)
        if function is None:
            return self
        if function not in SCALES:
            raise SettingError(
                f"Only {', '.join(SCALES)} of a target can be undone, and this one is {function}."
            )
        return OriginalScale(self, function)

    def _reported(self) -> "Predictive":
        """What hosts report. For yes/no outcomes it is the probability's own distribution."""
        return self

    def _take(self, rows: np.ndarray) -> "Predictive":
        """Some of the rows, by their distinct positions."""
        places = np.full(self._shape, -1)
        places[rows] = np.arange(len(rows))
        return Patchwork(len(rows), [(places, self)])

    def _with_rows(self, rows: np.ndarray, other: "Predictive") -> "Predictive":
        """This one, which is used up, with the other in the place of these rows."""
        kept = np.arange(self._shape[0])
        kept[rows] = -1
        return Patchwork(len(kept), [(kept, self), (rows, other)])

    def _followed_by(self, others: Sequence["Predictive"]) -> "Predictive | None":
        """One predictive of these rows and then the others'; None if they cannot be joined."""
        return None

    def _is_bounded(self) -> Any:
        """Whether each row's interval is finite. It is if `std` is, which is quicker to tell."""
        bounded = np.isfinite(self.std)
        return bounded if bounded.all() else np.isfinite(self.quantile(0.75))

    def table(
        self, level: float = 0.95, *, quantiles: Iterable[float] = (), beside: Any = None
    ) -> "pd.DataFrame":
        """A pandas data frame of `mean`, `std`, `lower` and `upper`.

        Args:
            level: The probability between `lower` and `upper`.
            quantiles: Each adds a column: `[0.05, 0.975]` adds `q5` and `q97_5`.
            beside: A table of the same rows, whose columns come first. A pandas index is kept.
        """
        import pandas as pd

        fields = fields_of(self, level, list_of(quantiles))
        results = pd.DataFrame({name: np.ravel(field) for name, field in fields.items()})
        return results if beside is None else _joined(beside, results)

    def __repr__(self) -> str:
        if np.ndim(self.mean) == 0:
            return f"Predictive(mean={self.mean:.6g}, std={self.std:.6g})"
        means = np.array2string(self.mean, precision=4, threshold=6, max_line_width=200)
        return f"Predictive({len(self.mean):,} rows, mean={means})"


def list_of(values: Any) -> list[Any]:
    """The values, or the one value."""
    return [values] if np.isscalar(values) else list(values)


def field_names(level: float, quantiles: Sequence[float]) -> list[str]:
    """What every table, file and route reports of a prediction, once the choices are checked."""
    check_level(level)
    for q in quantiles:
        if not (isinstance(q, Real) and 0 < q < 1):
            raise SettingError(f"A quantile lies between 0 and 1, such as 0.9; got {q!r:.80}.")
    return list(dict.fromkeys(["mean", "std", "lower", "upper", *map(_quantile_name, quantiles)]))


def _quantile_name(q: float) -> str:
    return "q" + np.format_float_positional(100.0 * q, 12, trim="-").replace(".", "_")


def fields_of(predictive: Predictive, level: float, quantiles: Sequence[float]) -> dict[str, Any]:
    lower, upper = predictive.interval(level)
    fields = {"mean": predictive.mean, "std": predictive.std, "lower": lower, "upper": upper}
    if quantiles:
        field_names(level, quantiles)
        fields |= {_quantile_name(q): predictive.quantile(q) for q in quantiles}
    return fields


def _joined(data: Any, results: "pd.DataFrame") -> "pd.DataFrame":
    import narwhals.stable.v2 as nw
    import pandas as pd

    frame = nw.from_native(data, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        rows = frame.to_pandas()
    elif isinstance(data, np.ndarray) and data.ndim == 2:
        rows = pd.DataFrame(data).add_prefix("x")
    else:
        is_one_row = isinstance(data, Mapping) and not any(map(np.ndim, data.values()))
        rows = pd.DataFrame([data] if is_one_row else data)
    if len(rows) != len(results):
        raise DataError(f"beside has {len(rows):,} rows, for {len(results):,} predictions.")
    for name in results.columns.intersection(rows.columns):
        raise DataError("the table beside the predictions already has it. Rename it first.", name)
    return pd.concat([rows, results.set_axis(rows.index)], axis=1)


def table_in_batches(
    predict: Callable[[Any], Predictive], rows: "pd.DataFrame", level: float, quantiles: Any
) -> "pd.DataFrame":
    """`predict(rows).table(beside=rows)`, in little more memory than the result takes."""
    import pandas as pd

    names = field_names(level, quantiles := list_of(quantiles))
    if len(rows) * len(names) > MOST_NUMBERS:
        raise SettingError(
            f"{len(rows):,} rows of {len(names):,} numbers are past the limit of {MOST_NUMBERS:,} "
            "numbers. Ask for fewer steps or quantiles."
        )
    results = np.empty((len(names), len(rows)))
    for start in range(0, len(rows), _BATCH_ROWS):
        fields = fields_of(predict(rows.iloc[start : start + _BATCH_ROWS]), level, quantiles)
        results[:, start : start + _BATCH_ROWS] = list(fields.values())
    return _joined(rows, pd.DataFrame(results.T, columns=names, copy=False))


def with_target_function(predictive: AnyPredictive, function: str | None) -> AnyPredictive:
    """The predictive, marked as being of this function of the raw target."""
    if function is not None:
        predictive._target_function = function
    return predictive


# For other modules. The methods are private, so that users do not see them.


def reported(predictive: Predictive) -> Predictive:
    return predictive._reported()


def take(predictive: Predictive, rows: np.ndarray) -> Predictive:
    function = getattr(predictive, "_target_function", None)
    return with_target_function(predictive._take(rows), function)


def with_rows(predictive: Predictive, rows: np.ndarray, other: Predictive) -> Predictive:
    return predictive._with_rows(rows, other)


def is_bounded(predictive: Predictive) -> Any:
    return predictive._is_bounded()


def quantile_at(predictive: Predictive, q: np.ndarray) -> Any:
    """`quantile`, for probabilities that need no checking."""
    return predictive._quantile(q)


def crps(predictive: Predictive, y: np.ndarray) -> np.ndarray:
    """Each row's continuous ranked probability score."""
    return predictive._crps(y)


class OneRow(Predictive):
    """The predictive of a table of one row, with plain floats for results."""

    def __init__(self, table: Predictive) -> None:
        self._table = table
        self.mean = float(table.mean[0])

    @property
    def std(self) -> float:
        return float(self._table.std[0])

    @staticmethod
    def _each(method: Callable[[np.ndarray], Any], values: np.ndarray) -> np.ndarray:
        return np.reshape([method(np.asarray(value))[0] for value in values.flat], values.shape)

    def _quantile(self, q: np.ndarray) -> np.ndarray:
        return self._each(self._table._quantile, q)

    def _cdf(self, y: np.ndarray) -> np.ndarray:
        return self._each(self._table._cdf, y)

    def _logpdf(self, y: np.ndarray) -> np.ndarray:
        return self._each(self._table._logpdf, y)

    def _sample(self, n: int, generator: np.random.Generator) -> np.ndarray:
        return self._table._sample(n, generator)[:, 0]

    def _is_bounded(self) -> bool:
        return bool(self._table._is_bounded()[0])

    def _reported(self) -> Predictive:
        shown = self._table._reported()
        return self if shown is self._table else OneRow(shown)


class Patchwork(Predictive):
    """Rows that different predictives answer for.

    Args:
        count: The number of rows. Any that no patch covers are NaN.
        patches: Predictives, each with the positions of its rows. A later patch covers an earlier
            one, and a row at position -1 is left out.
    """

    def __init__(self, count: int, patches: Patches) -> None:
        self._count = count
        self._patches = patches
        for _, part in patches[:1]:
            with_target_function(self, getattr(part, "_target_function", None))

    @property
    def _shape(self) -> tuple[int, ...]:
        return (self._count,)

    @cached_property
    def _coalesced(self) -> Patches:
        """The patches as one, if they can be. A quadrature or a search costs much for each call."""
        if len(self._patches) > 1:
            rows, (first, *others) = zip(*self._patches, strict=True)
            if (whole := first._followed_by(others)) is not None:
                return [(np.concatenate(rows), whole)]
        return self._patches

    def _gather(
        self,
        method: Callable[[Predictive, np.ndarray], Any],
        values: Any = 0.0,
        patches: Patches = (),
    ) -> np.ndarray:
        leading, one_for_all = np.shape(values)[:-1], np.shape(values)[-1:] in ((), (1,))
        # The spare last column takes the rows that are left out.
        result = np.full((*leading, self._count + 1), np.nan)
        for rows, part in patches or self._coalesced:
            result[..., rows] = method(part, values if one_for_all else values[..., rows])
        return result[..., :-1]

    @cached_property
    def mean(self) -> np.ndarray:  # type: ignore[override]
        return self._gather(lambda part, _: part.mean)

    @property
    def std(self) -> np.ndarray:
        return self._gather(lambda part, _: part.std)

    def _quantile(self, q: np.ndarray) -> np.ndarray:
        return self._gather(lambda part, values: part._quantile(values), q)

    def _cdf(self, y: np.ndarray) -> np.ndarray:
        return self._gather(lambda part, values: part._cdf(values), y)

    def _logpdf(self, y: np.ndarray) -> np.ndarray:
        return self._gather(lambda part, values: part._logpdf(values), y)

    def _reported(self) -> Predictive:
        patches = [(rows, part._reported()) for rows, part in self._patches]
        same = all(new is old for (_, new), (_, old) in zip(patches, self._patches, strict=True))
        return self if same else Patchwork(self._count, patches)

    def _is_bounded(self) -> np.ndarray:
        return self._gather(lambda part, _: part._is_bounded()) == 1

    def _crps(self, y: np.ndarray) -> np.ndarray:
        return self._gather(lambda part, values: part._crps(values), y)

    def _sample(self, n: int, generator: np.random.Generator) -> np.ndarray:
        # Patch by patch, so that a seed's draws do not depend on which patches can be joined.
        with np.errstate(invalid="ignore"):
            return self._gather(
                lambda part, _: part._sample(n, generator), np.zeros((n, 1)), self._patches
            )


def trimmed_moments(
    quantile: Callable[[np.ndarray], Any], median: Any, count: int
) -> tuple[Any, Any]:
    """A mean and a standard deviation, by Gauss and Legendre's rule over so many normal scores."""
    from scipy import special

    nodes, weights = np.polynomial.legendre.leggauss(count)
    scores = nodes * special.ndtri(_TRIMMED)
    weights *= np.exp(-(scores**2) / 2)
    first = second = 0.0
    with np.errstate(all="ignore"):
        for q, weight in zip(special.ndtr(scores), weights / weights.sum(), strict=True):
            gap = quantile(np.asarray(q)) - median
            first, second = first + weight * gap, second + weight * gap * gap
        std = np.sqrt(np.maximum(second - first**2, 0))
        return median + first, np.where(np.isinf(second), np.inf, std)


class OriginalScale(Predictive):
    """The distribution of the raw target, given that of a function of it."""

    def __init__(self, transformed: Predictive, function: str) -> None:
        self._transformed, self._function = transformed, function

    def _undone(self, values: Any) -> Any:
        with np.errstate(over="ignore"):
            return SCALES[self._function].inverse(values)

    @cached_property
    def _moments(self) -> tuple[Any, Any]:
        median = self._quantile(np.asarray(0.5))
        moments = trimmed_moments(self._quantile, median, _MOMENT_NODES)
        return moments if np.ndim(median) else (float(moments[0]), float(moments[1]))

    @property
    def mean(self) -> Any:  # type: ignore[override]
        return self._moments[0]

    @property
    def std(self) -> Any:
        return self._moments[1]

    @property
    def _shape(self) -> tuple[int, ...]:
        return np.shape(self._transformed.mean)

    def _quantile(self, q: np.ndarray) -> Any:
        return self._undone(quantile_at(self._transformed, q))

    def _at(self, y: np.ndarray, method: Callable[[Any], Any], below: float) -> Any:
        scale = SCALES[self._function]
        with np.errstate(all="ignore"):
            found = method(scale.forward(np.maximum(y, scale.lowest)))
            return np.where((y < scale.lowest) & ~np.isnan(found), below, found)

    def _cdf(self, y: np.ndarray) -> Any:
        return self._at(y, self._transformed.cdf, 0.0)

    def _logpdf(self, y: np.ndarray) -> Any:
        scale, density = SCALES[self._function], self._at(y, self._transformed.logpdf, -np.inf)
        with np.errstate(all="ignore"):
            return np.where(np.isneginf(density), density, density + scale.log_slope(y))

    def sample(self, n: int, seed: Any = None) -> np.ndarray:
        draws: np.ndarray = self._undone(self._transformed.sample(n, seed))
        return draws
