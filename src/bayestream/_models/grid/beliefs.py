"""What a grid has learned, in the form that suits its likelihood.

A model learns into a copy and keeps it only on success, so a belief that it holds never changes
and can be shared with other models and with predictives.
"""

import copy
import math
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from bayestream._core.container import Arrays
from bayestream._core.errors import MergeError
from bayestream._core.schema import FINITE, Array, read_arrays, require
from bayestream._distributions.families import Family, Normal
from bayestream._distributions.families.sockets import LOG_DENSITY
from bayestream._jit.vectors import LANES, aligned_zeros, padded
from bayestream._models.grid.kernels import updates
from bayestream._models.grid.kernels.factor import rotate_in
from bayestream._models.grid.lattice import Lattice, normalised

# Errors up to this many standard deviations can be squared and summed without overflow.
_LARGEST_ERROR = 1e150


class Belief(ABC):
    """A prior on a lattice, and a summary of rows.

    A row is its term for each of the lattice's coefficients, and then its target.

    Attributes:
        state: All that rows change.
    """

    state: np.ndarray

    def __init__(self, lattice: Lattice, log_prior: np.ndarray) -> None:
        self.lattice = lattice
        self.log_prior = log_prior

    def __setstate__(self, saved: dict[str, Any]) -> None:
        # Predictions that were pickled under format 1 have the state by a private name.
        vars(self).update({"state" if name == "_state" else name: saved[name] for name in saved})

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.state = aligned_zeros(*self.state.shape)
        twin.state[...] = self.state
        return twin

    @abstractmethod
    def learn(self, family: Family, rows: np.ndarray, weights: np.ndarray) -> int | None:
        """Absorb rows in place. Returns the first that no cell can explain, if there is one."""

    @abstractmethod
    def log_posterior(self) -> np.ndarray:
        """Each cell's log-probability after the last row."""

    def log_next_prior(self) -> np.ndarray:
        """Each cell's log-probability at the next row, once a change has had its chance."""
        return self.log_posterior()

    @abstractmethod
    def merged(self, other: Self) -> Self: ...

    @abstractmethod
    def arrays(self) -> Arrays: ...

    @abstractmethod
    def restored(self, arrays: Arrays) -> Self: ...


class NormalSummary(Belief):
    """A normal likelihood that never changes: rows cost the same however many cells there are.

    The state is the triangular factor R of the weighted rows, and in one more row, their total
    weight w. A cell with the coefficients β and the noise σ then has the log-likelihood

        −‖R (β, −1)‖² / 2σ² − w log σ
    """

    def __init__(self, lattice: Lattice, log_prior: np.ndarray) -> None:
        super().__init__(lattice, log_prior)
        size = len(lattice.coefficients) + 1
        self.state = np.zeros((size + 1, size))
        reach = max(max(-points[0], points[-1], 1.0) for points in lattice.axes.values())
        self._largest_entry = _LARGEST_ERROR * np.min(lattice.noise) / reach

    def learn(self, family: Family, rows: np.ndarray, weights: np.ndarray) -> int | None:
        self.add(rows, weights, weights.sum())
        return int(np.abs(rows).max(axis=1).argmax()) if self._overflows() else None

    def add(self, rows: np.ndarray, weights: np.ndarray, weight: float) -> None:
        rotate_in(self.state[:-1], rows, weights, np.empty(rows.shape[1]))
        self.state[-1, 0] += weight

    def _overflows(self) -> bool:
        if np.abs(self.state).max() < self._largest_entry:
            return False
        return not self._log_joint().max() > -math.inf

    def _log_joint(self) -> np.ndarray:
        lattice, noise = self.lattice, self.lattice.noise
        *rows, last, (weight, *_) = self.state
        squares, unexplained = np.zeros(()), last[-1] ** 2
        with np.errstate(over="ignore", invalid="ignore"):
            # What no cell explains can be vast, and would round away the cells' differences. So
            # squares are measured from the nearest that the grid comes, and from the widest noise.
            for row in rows:
                fit, target = lattice.predictor(row), row[-1]
                nearest = np.clip(target, fit.min(), fit.max())
                squares = squares + (fit - nearest) * ((fit - target) + (nearest - target))
                unexplained += (nearest - target) ** 2
            widest = np.max(noise)
            by_noise = unexplained * (1 / np.square(noise) - 1 / np.square(widest)) / 2
            by_noise += weight * np.log(noise / widest)
            return self.log_prior - lattice.flat(squares / (2 * np.square(noise)) + by_noise)

    def log_posterior(self) -> np.ndarray:
        return normalised(self._log_joint())

    def merged(self, other: Self) -> Self:
        both, factor = self.copy(), other.state[:-1]
        both.add(factor, np.ones(len(factor)), other.state[-1, 0])
        return both

    def arrays(self) -> Arrays:
        return {"factor": self.state[:-1], "weight": self.state[-1, :1]}

    def restored(self, arrays: Arrays) -> Self:
        twin = self.copy()
        views = twin.arrays()
        schema = {name: Array(*view.shape, of=FINITE) for name, view in views.items()}
        for name, array in read_arrays(schema, arrays).items():
            views[name][...] = array
        return twin


class CellTable(Belief):
    """One number for each cell, which every row updates. It suits any likelihood.

    With the chance c of a change, the prior π and a row's likelihood L, it is the forward
    recursion of a hidden Markov model: p ← L ((1 − c) p + c π), rescaled to sum to 1.
    """

    def __init__(self, lattice: Lattice, log_prior: np.ndarray, change_probability: float) -> None:
        super().__init__(lattice, log_prior)
        keep, possible = 1 - change_probability, log_prior > -math.inf
        if not change_probability:
            self._name, self._impossible = "log_likelihood", -math.inf
            self._rule = updates.Rule(updates.SUM, keep, np.empty(0))
            self.state = self._padded(np.where(possible, 0.0, -math.inf))
            return
        log_floor = log_prior + math.log(change_probability)
        if log_floor[possible].min() >= updates.LEAST_LOG_FLOOR:
            self._name, self._impossible = "mass", 0.0
            self._rule = updates.Rule(updates.CHANGE, keep, self._padded(np.exp(log_floor)))
            self.state = self._padded(np.exp(log_prior))
        else:
            self._name, self._impossible = "log_mass", -math.inf
            self._rule = updates.Rule(updates.CHANGE_IN_LOGS, keep, self._padded(log_floor))
            self.state = self._padded(log_prior)

    def _padded(self, values: np.ndarray) -> np.ndarray:
        array = aligned_zeros(padded(len(values)))
        array[: len(values)], array[len(values) :] = values, self._impossible
        return array

    @property
    def _values(self) -> np.ndarray:
        return self.state[: self.lattice.size]

    def learn(self, family: Family, rows: np.ndarray, weights: np.ndarray) -> int | None:
        cells = self.lattice.cells
        scratch = aligned_zeros(3, cells.places.shape[1]), aligned_zeros(len(self.state) + LANES)
        density = LOG_DENSITY.address(family.log_density)
        impossible: int = updates.absorb_rows(
            self._rule, self.state, density, family.degrees, cells, rows, weights, *scratch
        )
        return None if impossible < 0 else impossible

    def learn_logs(self, logs: np.ndarray, weight: float) -> bool:
        """Absorb one row's log-likelihoods in place; False if no cell can explain it."""
        return bool(updates.absorb_logs(self._rule, self.state, self._padded(logs), weight))

    def log_posterior(self) -> np.ndarray:
        if self._rule.kind == updates.CHANGE:
            with np.errstate(divide="ignore"):
                return np.log(self._values / self._values.sum())
        if self._rule.kind == updates.SUM:
            return normalised(self._values - self._values.max() + self.log_prior)
        return normalised(self._values)

    def log_next_prior(self) -> np.ndarray:
        kind, keep, floor = self._rule
        if kind == updates.SUM:
            return self.log_posterior()
        with np.errstate(divide="ignore"):
            if kind == updates.CHANGE:
                return np.log(
                    self._values * (keep / self._values.sum()) + floor[: self.lattice.size]
                )
            return np.logaddexp(self.log_posterior() + np.log(keep), floor[: self.lattice.size])

    def merged(self, other: Self) -> Self:
        both = self.copy()
        if not both.learn_logs(other._values, 1.0):
            raise MergeError("Each model rules out every cell that the other finds possible.")
        return both

    def arrays(self) -> Arrays:
        return {self._name: self._values.reshape(self.lattice.shape)}

    def restored(self, arrays: Arrays) -> Self:
        cells = Array(*self.lattice.shape, of=FINITE._replace(least=self._impossible))
        values = read_arrays({self._name: cells}, arrays)[self._name].reshape(-1)
        require(values.max() > self._impossible, f"{self._name!r} gives no posterior")
        twin = copy.copy(self)
        twin.state = self._padded(values)
        return twin


def prior_belief(
    lattice: Lattice, log_prior: np.ndarray, family: Family | None, change_probability: float
) -> Belief:
    """The belief before any row. The family is None for a user's own likelihood."""
    if isinstance(family, Normal) and not change_probability:
        return NormalSummary(lattice, log_prior)
    return CellTable(lattice, log_prior, change_probability)
