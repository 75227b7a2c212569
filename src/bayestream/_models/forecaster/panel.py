"""Any number of series in a few arrays. A single forecaster is a panel of one."""

import weakref
from functools import partial
from typing import Self

import numpy as np

from bayestream._core import undo
from bayestream._core.errors import DataError
from bayestream._jit.threads import run_all, spans, thread_count
from bayestream._jit.vectors import aligned_zeros
from bayestream._models.forecaster import schedule
from bayestream._models.forecaster.candidates import bank_for
from bayestream._models.forecaster.clocks import Calendar
from bayestream._models.forecaster.kernels import driver
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.kernels.layout import Plan, Scratch, Steps
from bayestream._models.forecaster.outlook import Outlook
from bayestream._models.forecaster.plan import copies_in, plan_for, widened
from bayestream._models.forecaster.schedule import Readings
from bayestream._models.forecaster.settings import Settings
from bayestream._models.forecaster.timeline import Timeline
from bayestream._models.per_key.members import MAX_BYTES

# A prediction copies its series' states up to this size. Past it, it borrows them.
_COPIED_BYTES = 2**25


class Panel(Timeline):
    """The filters' states of every series."""

    def __init__(self, settings: Settings, inputs: int) -> None:
        super().__init__(settings, inputs)
        # This has room to spare, so that adding series one by one is not quadratic.
        self._states = np.zeros((0, 0, 0))
        self._borrowers: weakref.WeakSet[Outlook] = weakref.WeakSet()

    @property
    def states(self) -> np.ndarray:
        return self._states[: self.count]

    @property
    def rows(self) -> np.ndarray:
        return self.states[:, 0, at.ROWS]

    def hold(self, states: np.ndarray) -> None:
        self._states, self._borrowers = states, weakref.WeakSet()

    def _lay_out(self, calendar: Calendar) -> None:
        self.bank = bank_for(calendar.step, self.seasons)
        self.plan: Plan = plan_for(self.bank, self.seasons, self.inputs)
        self.hold(np.zeros((0, copies_in(self.plan), self.plan.starts[-1])))

    def _grow(self, count: int) -> None:
        _check_size(count, self.plan)
        before = self.count
        if count > len(self._states):
            room = max(count, min(before + before // 2, before + 2**28 // _bytes_each(self.plan)))
            states = aligned_zeros(room, *self._states.shape[1:])
            states[:before] = self.states
            self.hold(states)
        else:
            self._states[before:count] = 0

    def _protect(self, slots: np.ndarray) -> None:
        if self._borrowers:
            self.hold(self.states.copy())
        undo.keep_arrays(self._states, slots)

    def _restart(self, slots: np.ndarray) -> None:
        self._states[slots] = 0

    def _take(self, slots: np.ndarray) -> None:
        self.hold(self._states[slots])

    def _append(self, other: Self, start: int) -> None:
        self.states[start:] = other.states

    def _run(self, steps: Steps, rows: Readings, noise: bool, forecasts: np.ndarray) -> None:
        def job(span: range) -> None:
            part = steps._replace(
                slots=steps.slots[span.start : span.stop],
                bounds=steps.bounds[span.start : span.stop + 1],
            )
            given = rows.values, rows.weights, float(noise)
            driver.run(self.plan, self._states, part, *given, forecasts, Scratch.of(self.plan))

        threads = min(thread_count(len(rows.ticks) * 1000), len(steps.slots))
        run_all([partial(job, span) for span in spans(len(steps.slots), threads, 8)], threads)

    def predict(self, rows: Readings, noise: bool) -> Outlook:
        """Forecast rows of series that exist, of which there must be one or more."""
        rows = schedule.by_time(rows)
        steps, forecasts = self._scheduled(rows), np.zeros((len(rows.ticks), at.FORECAST_FIELDS))
        self._run(steps, rows, noise, forecasts)
        states, borrows = self._states, len(steps.slots) * self._states[0].nbytes > _COPIED_BYTES
        latest = self.latest_steps(steps.slots)
        if not borrows:
            states = states[steps.slots, :1]
            steps = steps._replace(slots=np.arange(len(states)))
        outlook = Outlook(self.plan, states, steps, noise, rows.places, forecasts, latest)
        if borrows:
            self._borrowers.add(outlook)
        return outlook

    def with_inputs(self, places: np.ndarray, inputs: int) -> "Panel":
        """A panel with more inputs, which have been zero so far. Ours go to these places."""
        wider = Panel(self.settings, inputs)
        wider._take_times_of(self, places)
        if self.calendar is not None:
            _check_size(self.count, wider.plan)
            wider.hold(widened(self.states, self.plan, wider.plan, places))
        return wider


def _bytes_each(plan: Plan) -> int:
    return 8 * copies_in(plan) * int(plan.starts[-1])


def _check_size(count: int, plan: Plan) -> None:
    if (size := count * _bytes_each(plan)) > MAX_BYTES:
        raise DataError(
            f"{count:,} such series would take {size / 2**30:,.1f} GiB, and the limit is "
            f"{MAX_BYTES // 2**30} GiB. Split them among several models."
        )
