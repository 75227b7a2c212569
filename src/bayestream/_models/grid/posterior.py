"""A grid's posterior, as users read it."""

from functools import cached_property
from typing import Any

import numpy as np

from bayestream._core.errors import SettingError
from bayestream._distributions.posterior import Posterior, frozen
from bayestream._distributions.predictive import check_level, checked_draws
from bayestream._models.grid.lattice import NOISE, Lattice, no_such_axis


class GridPosterior(Posterior):
    """The probability of every cell: a snapshot that later rows do not change.

    Results have one entry a parameter, in the order of `names`, which is that of the axes.
    """

    def __init__(self, lattice: Lattice, log_probabilities: np.ndarray) -> None:
        self._lattice = lattice
        self._probabilities = frozen(np.exp(log_probabilities).reshape(lattice.shape))

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters."""
        return tuple(self._lattice.axes)

    @property
    def probabilities(self) -> np.ndarray:
        """One dimension a parameter; they sum to 1."""
        return self._probabilities

    @cached_property
    def _marginals(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each axis's points, with their probabilities."""
        every = set(range(len(self.names)))
        return [
            (points, frozen(self._probabilities.sum(axis=tuple(every - {at}))))
            for at, points in enumerate(self._lattice.axes.values())
        ]

    def marginal(self, name: str) -> np.ndarray:
        """The probability of each point of one axis, whatever the other parameters are."""
        if name not in self.names:
            raise SettingError(no_such_axis(name, self.names))
        return self._marginals[self.names.index(name)][1]

    @cached_property
    def mean(self) -> np.ndarray:
        """The expected values."""
        return frozen(np.array([points @ mass for points, mass in self._marginals]))

    @cached_property
    def std(self) -> np.ndarray:
        """The standard deviations."""
        pairs = zip(self._marginals, self.mean, strict=True)
        return frozen(np.sqrt([(points - mean) ** 2 @ mass for (points, mass), mean in pairs]))

    @property
    def mode(self) -> np.ndarray:
        """The parameters of the most probable cell."""
        cell = np.asarray(self._probabilities.argmax())
        return np.array([*self._lattice.coordinates(cell).values()])

    @property
    def noise_std(self) -> float | None:
        """The noise that was given, or the mean of its axis; None if the model has none."""
        if NOISE in self.names:
            return float(self.mean[self.names.index(NOISE)])
        return self._lattice.noise_std

    @property
    def edge_mass(self) -> float:
        """The probability that any parameter is at an end of its axis. One point has no ends."""
        inside = tuple(slice(1, -1) if n > 1 else slice(None) for n in self._lattice.shape)
        on_edge = np.ones(self._lattice.shape, dtype=bool)
        on_edge[inside] = False
        return min(float(self._probabilities.sum(where=on_edge)), 1.0)

    def interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The ends of each parameter's central interval.

        A point's probability is spread evenly halfway to its neighbours, so the ends move smoothly
        and a posterior in one cell still has that cell's width.
        """
        tail = check_level(level)
        lower = [_lower_end(points, mass, tail) for points, mass in self._marginals]
        upper = [_lower_end(points[::-1], mass[::-1], tail) for points, mass in self._marginals]
        return np.array(lower), np.array(upper)

    def sample(self, n: int, seed: Any = None) -> np.ndarray:
        """Cells drawn by their probability, of shape (n, parameters)."""
        cells = np.random.default_rng(seed).choice(
            self._lattice.size, checked_draws(n, len(self.names)), p=self._probabilities.reshape(-1)
        )
        return np.column_stack([*self._lattice.coordinates(cells).values()])


def _lower_end(points: np.ndarray, mass: np.ndarray, tail: float) -> float:
    """Where the probability, summed from the first point on, reaches `tail`."""
    borders = np.concatenate([points[:1], (points[:-1] + points[1:]) / 2, points[-1:]])
    summed = np.cumsum(mass)
    cell = np.searchsorted(summed, tail)
    beyond = (summed[cell] - tail) / mass[cell]
    return float(borders[cell + 1] - beyond * (borders[cell + 1] - borders[cell]))
