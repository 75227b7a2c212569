"""Forecasts, with the states that they were made from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayestream._jit.vectors import LANES
from bayestream._models.forecaster.kernels import components
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.kernels.layout import Plan, Scratch, Steps
from bayestream._models.migrations.forecaster import with_every_field


class System(NamedTuple):
    """The state-space system at some rows, and the candidates' weights.

    Attributes:
        regressors: Of shape (rows, states).
        entries: Of shape (rows, tables).
        weights: Of shape (rows, groups, SCALES, LANES).
        transitions: What `filters.transition` returns, of shape (rows, groups, 7, LANES).
    """

    regressors: np.ndarray
    entries: np.ndarray
    weights: np.ndarray
    transitions: np.ndarray


@dataclass(eq=False)
class Outlook:
    """Rows by series and then by time. Nothing changes these states while this object lasts.

    Attributes:
        places: Each row's position in the caller's table.
        forecasts: Of shape (rows, FORECAST_FIELDS).
        latest: Each series' latest time, in steps on a scale that they share.
        records: Those of the series in `states`.
        pool: What all the panel's series lend each other.
    """

    plan: Plan
    states: np.ndarray
    steps: Steps
    noise: bool
    places: np.ndarray
    forecasts: np.ndarray
    latest: np.ndarray | None
    records: np.ndarray
    pool: np.ndarray

    def __setstate__(self, state: dict[str, Any]) -> None:
        blank = np.zeros((len(state["states"]), at.SCALARS))
        vars(self).update({"latest": None, "records": blank, "pool": np.zeros(0)} | state)
        self.forecasts = with_every_field(self.forecasts)

    @cached_property
    def residuals(self) -> np.ndarray:
        """For each of `steps.slots`, the standardised one-step errors, from its latest step back.

        They are NaN where it had none.
        """
        slots = self.steps.slots
        positions = self.states[slots, 0, at.POSITION].astype(np.int64)
        places = (positions[:, None] - np.arange(at.RESIDUALS)) % at.RESIDUALS
        found = self.records[slots[:, None], places]
        return np.where(found == 0, np.nan, found)

    @cached_property
    def slots(self) -> np.ndarray:
        """Each row's series."""
        return np.repeat(self.steps.slots, np.diff(self.steps.bounds))

    @cached_property
    def leads(self) -> np.ndarray:
        return self.steps.positions - self.states[self.slots, 0, at.POSITION].astype(np.int64)

    @cached_property
    def vectors(self) -> np.ndarray:
        """The states, of shape (series, vectors, LANES)."""
        return self.states[:, 0].reshape(len(self.states), -1, LANES)

    def system(self, rows: np.ndarray, spans: np.ndarray) -> System:
        """For these rows, with the transition over so many steps for each."""
        plan, groups = self.plan, len(self.plan.sizes)
        found = System(
            np.empty((len(rows), plan.sizes.max())),
            np.empty((len(rows), len(plan.tables)), dtype=np.intp),
            np.empty((len(rows), groups, at.SCALES, LANES)),
            np.empty((len(rows), groups, 7, LANES)),
        )
        given = rows, self.slots[rows], spans, self.forecasts[rows, at.FAMILY] == at.INTERMITTENT
        series = self.states, self.records, self.pool, self.steps
        components.write_out(plan, *series, *given, tuple(found), Scratch.of(plan))
        return found
