"""The cells of a grid: its axes, checked, and the prior over them."""

import math
from collections.abc import Callable, Collection, Mapping, Sized
from functools import cached_property
from typing import Any

import numpy as np

from bayestream._core.errors import SettingError, suggestion
from bayestream._formula.expansion import LARGEST_VALUE
from bayestream._jit.vectors import aligned_zeros, padded
from bayestream._models.grid.kernels.densities import Cells

NOISE = "noise_std"
MAX_AXES = 4
MAX_POINTS = 1_000_001
# One number a cell then takes 160 MB.
MAX_CELLS = 20_000_000
# Kernels run along lines of cells. Shorter ones than this would waste most of their lanes.
_SHORTEST_LINE = 64


class AxisValues(dict[str, np.ndarray]):
    """What a user's function gets: each axis, shaped to broadcast over the grid."""

    def __missing__(self, name: str) -> np.ndarray:
        raise KeyError(no_such_axis(name, self))


def no_such_axis(name: Any, axes: Collection[str]) -> str:
    hint = suggestion(str(name), axes)
    return f"There is no axis {name!r}.{hint} The axes are {', '.join(axes)}."


class Lattice:
    """Every combination of the axes' points, with the last axis changing fastest.

    Args:
        axes: Each parameter's points.
        noise_std: The noise, if it is known and so not an axis.
    """

    def __init__(self, axes: Mapping[str, Any], noise_std: float | None = None) -> None:
        _check_size(axes)
        self.axes = {name: _points(name, points) for name, points in axes.items()}
        self.shape = tuple(map(len, self.axes.values()))
        self.size = math.prod(self.shape)
        self.coefficients = tuple(name for name in self.axes if name != NOISE)
        self.noise_std = noise_std
        self._mesh = dict(zip(self.axes, np.ix_(*self.axes.values()), strict=True))

    def parameters(self) -> AxisValues:
        return AxisValues(self._mesh)

    @property
    def noise(self) -> Any:
        """The noise's standard deviation, to broadcast over the grid; 1 if there is none."""
        return self._mesh.get(NOISE, self.noise_std or 1.0)

    def predictor(self, terms: np.ndarray) -> np.ndarray:
        """The sum of one row's terms times their coefficients, to broadcast over the grid."""
        parts = (terms[at] * self._mesh[name] for at, name in enumerate(self.coefficients))
        return sum(parts, np.zeros(()))

    def flat(self, values: Any) -> np.ndarray:
        """Values that broadcast over the grid, as one for each cell."""
        return np.broadcast_to(values, self.shape).reshape(-1)

    def coordinates(self, cells: np.ndarray) -> dict[str, np.ndarray]:
        """Each parameter's value in the cells of these numbers."""
        places = zip(self.axes.items(), np.unravel_index(cells, self.shape), strict=True)
        return {name: points[index] for (name, points), index in places}

    @cached_property
    def cells(self) -> Cells:
        """The grid as the kernels take it."""
        names = list(self.axes)
        splits = [at for at in range(len(names)) if math.prod(self.shape[at:]) >= _SHORTEST_LINE]
        split = max(splits, default=0)
        places = self._tabulate(names[split:], 1.0)
        length = places.shape[1]
        aligned = aligned_zeros(len(places), padded(length))
        aligned[:, :length], aligned[:, length:] = places, places[:, -1:]
        lines = self._tabulate(names[:split], self.noise_std or 1.0)
        return Cells(np.ascontiguousarray(lines.T), aligned, length)

    def _tabulate(self, names: list[str], noise_std: float) -> np.ndarray:
        meshes = np.meshgrid(*(self.axes[name] for name in names), indexing="ij")
        values = {name: mesh.ravel() for name, mesh in zip(names, meshes, strict=True)}
        sharpness = 1 / values.get(NOISE, np.full(1, noise_std))
        rows = [values.get(name, np.zeros(1)) for name in self.coefficients]
        return np.array(np.broadcast_arrays(*rows, sharpness, np.log(sharpness)))

    def read_logs(self, result: Any) -> np.ndarray:
        """What a user's function returned, as a log a cell; or a ValueError that says why not."""
        logs = np.asarray(result)
        if logs.dtype.kind not in "fiu":
            found = "None" if result is None else f"values of type {logs.dtype}"
            raise ValueError(f"returned {found}, but must return logarithms as real numbers.")
        # An array of fewer dimensions would broadcast along the last axis, whichever was meant.
        fits = logs.ndim == len(self.shape) and all(
            length in (1, full) for length, full in zip(logs.shape, self.shape, strict=True)
        )
        if not fits and logs.size != 1:
            raise ValueError(
                f"returned the shape {logs.shape}, which does not fit the grid's {self.shape}."
            )
        logs = self.flat((logs if fits else logs.reshape(())).astype(np.float64, copy=False))
        if not logs.max() < math.inf:
            cell = np.argmin(logs < math.inf)
            where = ", ".join(f"{n} = {x:g}" for n, x in self.coordinates(np.asarray(cell)).items())
            raise ValueError(
                f"returned {logs[cell]} at {where}. Return -inf where a value is impossible."
            )
        return logs

    def log_prior(self, function: Callable[[AxisValues], Any] | None) -> np.ndarray:
        """Each cell's prior log-probability. Without a function, all cells are equally likely."""
        if function is None:
            return np.broadcast_to(-math.log(self.size), self.size)
        if not callable(function):
            raise SettingError(
                "log_prior is a function of the parameters, such as "
                f"lambda params: -params['x'] ** 2 / 2; got {function!r:.80}."
            )
        with np.errstate(divide="ignore", invalid="ignore"):
            result = function(self.parameters())
        try:
            logs = self.read_logs(result)
        except ValueError as error:
            raise SettingError(f"log_prior {error}") from None
        if logs.max() == -math.inf:
            raise SettingError("log_prior is -inf in every cell, which leaves nothing possible.")
        return normalised(logs)


def normalised(logs: np.ndarray) -> np.ndarray:
    """Logs shifted so that their exponentials sum to 1."""
    shifted = logs - logs.max()
    # Terms too small to count are raised, since exponentials that underflow are slow.
    shifted -= math.log(np.exp(np.maximum(shifted, -100.0)).sum())
    return shifted


def _check_size(axes: Any) -> None:
    """Refuse too large a grid from the axes' lengths alone."""
    if not isinstance(axes, Mapping) or not axes:
        raise SettingError(
            "axes maps each parameter's name to its points, as in "
            f"{{'x': np.linspace(-5, 5, 101)}}; got {axes!r:.80}."
        )
    if len(axes) > MAX_AXES:
        raise SettingError(
            f"A grid has at most {MAX_AXES} axes, but this has {len(axes)}. For more "
            "coefficients, use Regression."
        )
    for name, points in axes.items():
        if not isinstance(name, str):
            raise SettingError(f"An axis is named by text, not by {name!r:.80}.")
        if not isinstance(points, Sized) or getattr(points, "ndim", 1) != 1 or not len(points):
            raise SettingError(f"Axis {name!r} must be a list of points, not {points!r:.80}.")
    lengths = [len(points) for points in axes.values()]
    if math.prod(lengths) > MAX_CELLS or max(lengths) > MAX_POINTS:
        raise SettingError(
            f"A grid of {' × '.join(f'{length:,}' for length in lengths)} points is too large: it "
            f"has {math.prod(lengths):,} cells, and the limits are {MAX_CELLS:,} cells and "
            f"{MAX_POINTS:,} points an axis. Use fewer points over a narrower range."
        )


def _points(name: str, given: Any) -> np.ndarray:
    try:
        points = np.array(given, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        raise SettingError(f"Axis {name!r} must be a list of numbers, not {given!r:.80}.") from None
    if points.ndim != 1 or not (np.abs(points) <= LARGEST_VALUE).all():
        raise SettingError(
            f"Axis {name!r} must be a flat list of finite numbers, within ±{LARGEST_VALUE:g}."
        )
    if (falls := np.flatnonzero(np.diff(points) <= 0)).size:
        before, after = points[falls[0] : falls[0] + 2]
        raise SettingError(f"The points of axis {name!r} must rise, but {after} follows {before}.")
    points.flags.writeable = False
    return points
