"""The mixtures of a table's rows, made a block at a time whenever they are needed."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from bayestream._distributions.families import Additive, Family
from bayestream._formula.expansion import COMPLETE, NO_INPUT
from bayestream._formula.rows import RowBlock
from bayestream._models.grid.beliefs import Belief
from bayestream._models.grid.lattice import NOISE
from bayestream._models.grid.mixtures import BLOCK_COMPONENTS, Mixtures

_LEAST_LOG = np.log(np.finfo(float).tiny)


class Forecasts(ABC):
    """Rows and a belief, which together stand for rows × cells numbers that are never all held."""

    def __init__(self, family: Family, belief: Belief, terms: Iterable[RowBlock]) -> None:
        self.family = family
        self._belief = belief
        self._lattice = belief.lattice
        width = len(self._lattice.coefficients) + 1
        nothing = RowBlock(slice(0), np.empty((0, width)), np.empty(0, np.int8), *np.empty((2, 0)))
        parts = [nothing, *terms]
        self._matrix = np.concatenate([part.matrix for part in parts])
        self._status = np.concatenate([part.status for part in parts])
        self._weights = np.concatenate([part.weights for part in parts])

    def __len__(self) -> int:
        return len(self._status)

    @abstractmethod
    def blocks(self, least_log_weight: float) -> Iterator[tuple[np.ndarray, Mixtures]]:
        """The positions of rows that have their inputs, and their mixtures over likelier cells."""

    def moments(self, noise: bool) -> np.ndarray:
        """Each row's mean and standard deviation."""
        moments = np.full((2, len(self)), np.nan)
        for rows, mixtures in self.blocks(self._least_for_moments):
            moments[:, rows] = mixtures.moments(noise)
        return moments

    @property
    def negligible(self) -> float:
        """Cells under this log-probability hold less than 1e-16 between them."""
        return float(np.log(1e-16 / self._lattice.size))

    @property
    def _least_for_moments(self) -> float:
        # A rate grows so fast that the least likely cells can carry its mean.
        return self.negligible if isinstance(self.family, Additive) else _LEAST_LOG


class SameBelief(Forecasts):
    """Every row is predicted from one belief."""

    @cached_property
    def _logs(self) -> np.ndarray:
        return self._belief.log_next_prior()

    @property
    def _terms(self) -> np.ndarray:
        """Each row's term for each coefficient; NaN if it lacks an input."""
        return np.where(self._status[:, None] == NO_INPUT, np.nan, self._matrix[:, :-1])

    def curves(self, draws: np.ndarray) -> np.ndarray:
        """The target's expected value at every row, for each draw of the parameters."""
        coefficients = draws[:, [name != NOISE for name in self._lattice.axes]]
        return self.family.mean(coefficients @ self._terms.T)

    def _cells(self, least_log_weight: float) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
        """The likelier cells' log-probabilities, coefficients and noise."""
        cells = np.flatnonzero(self._logs > least_log_weight)
        values = self._lattice.coordinates(cells)
        noise = np.asarray(values.pop(NOISE, self._lattice.noise))
        return self._logs[cells], list(values.values()), noise

    def blocks(self, least_log_weight: float) -> Iterator[tuple[np.ndarray, Mixtures]]:
        logs, coefficients, noise = self._cells(least_log_weight)
        known = np.flatnonzero(self._status != NO_INPUT)
        step = max(BLOCK_COMPONENTS // len(logs), 1)
        for rows in (known[start : start + step] for start in range(0, len(known), step)):
            predictors = np.zeros((len(rows), len(logs)))
            for term, values in enumerate(coefficients):
                predictors += self._matrix[rows, term, None] * values
            counts, tiled = np.full(len(rows), len(logs)), np.tile(logs, len(rows))
            noises = np.tile(noise, len(rows)) if noise.ndim else noise
            yield rows, Mixtures(self.family, counts, tiled, predictors.ravel(), noises)

    def moments(self, noise: bool) -> np.ndarray:
        if not isinstance(self.family, Additive) or len(self) <= len(self._lattice.axes):
            return super().moments(noise)
        # The curve is linear in the coefficients, so their mean and covariance are all it needs.
        logs, coefficients, noises = self._cells(self.negligible)
        weights, values = np.exp(logs), np.array(coefficients)
        centre = values @ weights
        deviations = (values - centre[:, None]) * np.sqrt(weights)
        root = np.asarray(np.linalg.qr(deviations.T, mode="r"))
        terms = self._terms
        variance = np.square(terms @ root.T).sum(axis=1) + noise * np.sum(weights * noises**2)
        return np.array([terms @ centre, np.sqrt(variance)])


class Replay(Forecasts):
    """Each row is predicted from those before it, by learning them again from the first belief."""

    def blocks(self, least_log_weight: float) -> Iterator[tuple[np.ndarray, Mixtures]]:
        lattice, belief = self._lattice, self._belief.copy()
        noise = lattice.flat(lattice.noise) if NOISE in lattice.axes else np.asarray(lattice.noise)
        known = np.flatnonzero(self._status != NO_INPUT).tolist()
        rows, cells, logs, predictors, held = [], [], [], [], 0
        for row in known:
            prior = belief.log_next_prior()
            likely = np.flatnonzero(prior > least_log_weight)
            rows.append(row)
            cells.append(likely)
            logs.append(prior[likely])
            predictors.append(lattice.flat(lattice.predictor(self._matrix[row]))[likely])
            held += len(likely)
            if held >= BLOCK_COMPONENTS or row == known[-1]:
                counts = np.array([*map(len, cells)])
                noises = noise[np.concatenate(cells)] if noise.ndim else noise
                parts = np.concatenate(logs), np.concatenate(predictors), noises
                yield np.array(rows), Mixtures(self.family, counts, *parts)
                rows, cells, logs, predictors, held = [], [], [], [], 0
            if self._status[row] == COMPLETE:
                belief.learn(self.family, self._matrix[row : row + 1], self._weights[row : row + 1])
