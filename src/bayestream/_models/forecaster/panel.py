"""Any number of series in a few arrays. A single forecaster is a panel of one."""

import weakref
from collections.abc import Mapping
from functools import partial
from typing import Self

import numpy as np

from bayestream._core import undo
from bayestream._core.errors import DataError, MergeError
from bayestream._formula.design import Design
from bayestream._jit.threads import run_all, spans, thread_count
from bayestream._jit.vectors import aligned_zeros
from bayestream._models.forecaster import regressors, schedule
from bayestream._models.forecaster.clocks import Calendar
from bayestream._models.forecaster.dates import dates_of
from bayestream._models.forecaster.hyperparameters import Bank, bank_for
from bayestream._models.forecaster.intake import Intake
from bayestream._models.forecaster.kernels import driver, priors
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.kernels.layout import Plan, Scratch, Steps
from bayestream._models.forecaster.outlook import Outlook
from bayestream._models.forecaster.plan import copies_in, plan_for, pool_size
from bayestream._models.forecaster.regressors import Terms
from bayestream._models.forecaster.schedule import Readings
from bayestream._models.forecaster.settings import Settings
from bayestream._models.forecaster.widening import widened, widened_pool, widened_records
from bayestream._models.per_key.members import MAX_BYTES

# A prediction copies its series' states up to this size. Past it, it shares them.
_COPIED_BYTES = 2**25
MOST_STATES = 500


class Panel(Intake):
    """The states and records of every series; `kernels/layout.py` says what those hold.

    Attributes:
        saved_banks: The hyperparameters that a file brought, which stand for this release's.
        borrowed: What series that are not here lend to these, if these were taken from among them.
    """

    def __init__(self, settings: Settings, inputs: int) -> None:
        super().__init__(settings, inputs)
        self.saved_banks: Mapping[str, Bank] = {}
        self.borrowed: np.ndarray | None = None
        self.hold(np.zeros((0, 0, 0)), np.zeros((0, 0)))

    @property
    def states(self) -> np.ndarray:
        return self._states[: self.count]

    @property
    def records(self) -> np.ndarray:
        return self._records[: self.count]

    @property
    def rows(self) -> np.ndarray:
        return self.states[:, 0, at.ROWS] if self.count else np.zeros(0)

    def hold(self, states: np.ndarray, records: np.ndarray) -> None:
        """These may have room to spare, so that adding series one by one is not quadratic."""
        self._states, self._records = states, records
        self._outlooks: weakref.WeakSet[Outlook] = weakref.WeakSet()
        self._pool: np.ndarray | None = None

    def _lay_out(self, calendar: Calendar) -> None:
        bank = bank_for(calendar.step, self.seasons)
        # A panel that only works out a calendar has no design.
        self.terms = regressors.terms_of(self.design) if hasattr(self, "design") else Terms()
        self._plan_with(self.saved_banks.get(bank.name, bank), calendar)
        states = np.zeros((0, copies_in(self.plan), self.plan.starts[-1]))
        self.hold(states, np.zeros((0, self.plan.sections.end)))

    def _plan_with(self, bank: Bank, calendar: Calendar) -> None:
        step, self.bank = calendar.step, bank
        self.regressors = regressors.regressors_for(self.inputs, self.terms, step, bank)
        self.plan: Plan = plan_for(bank, step, self.seasons, self.regressors, self.settings)
        if (size := int(self.plan.sizes.max())) > MOST_STATES:
            raise DataError(
                f"At this step the formula's columns, curves and holidays make {size:,} "
                f"coefficients, and a forecaster's limit is {MOST_STATES}. Use fewer curves."
            )
        if self.borrowed is not None and len(self.borrowed) != pool_size(self.plan):
            self.borrowed = None

    def _grow(self, count: int) -> None:
        _check_size(count, self.plan)
        before = self.count
        if count > len(self._states):
            room = max(count, min(before + before // 2, before + 2**28 // _bytes_each(self.plan)))
            states = aligned_zeros(room, *self._states.shape[1:])
            records = np.zeros((room, self.plan.sections.end))
            states[:before], records[:before] = self.states, self.records
            self.hold(states, records)
        else:
            self._states[before:count] = self._records[before:count] = 0

    def _protect(self, slots: np.ndarray) -> None:
        if self._outlooks:
            self.hold(self.states.copy(), self.records.copy())
        # These may be most of the memory, so they are copied just once.
        for array in (self._states, self._records):
            undo.on_failure(partial(array.__setitem__, slots, array[slots]))

    def _restart(self, slots: np.ndarray) -> None:
        self._states[slots] = self._records[slots] = 0
        self._pool = None

    def _take(self, slots: np.ndarray) -> None:
        pool = self.pool
        self.hold(self._states[slots], self._records[slots])
        if pool.any():
            self.borrowed = pool - self._lent_by(self._records)

    def _append(self, other: Self, start: int) -> None:
        states, records = other.states, other.records
        if (other.bank, other.regressors) != (self.bank, self.regressors):
            assert self.calendar is not None
            # A filter goes on from its state under the hyperparameters of the one in its place.
            banks = self.bank, other.bank
            if len({(len(one.plain), len(one.seasonal), one.harmonics) for one in banks}) > 1:
                raise MergeError("The models have different candidates. Learn one's rows again.")
            # Format 2's banks lack some regressors, which start from their priors.
            if other.plan.inputs > self.plan.inputs:
                self.hold(*other._laid_out_from(self, np.arange(self.inputs)))
                self.saved_banks, self.terms = other.saved_banks, other.terms
                self._plan_with(other.bank, self.calendar)
            else:
                states, records = self._laid_out_from(other, np.arange(self.inputs))
        self.states[start:], self.records[start:] = states, records
        self._pool = self.borrowed = None

    def _lent_by(self, records: np.ndarray) -> np.ndarray:
        pool = np.zeros(pool_size(self.plan))
        if self.lends:
            priors.sum_pool(self.plan, records, pool)
        return pool

    @property
    def lends(self) -> bool:
        return bool(self.plan.roles[:, at.IS_LENT].any())

    @property
    def pool(self) -> np.ndarray:
        """The sums from which each series takes the priors of its effects."""
        if self._pool is None:
            own = self._lent_by(self.records)
            self._pool = own if self.borrowed is None else own + self.borrowed
        return self._pool

    def note_effects(self) -> None:
        """Work out what each series has to lend, as learning does."""
        none, bounds = np.zeros(0), np.zeros(self.count + 1, dtype=np.intp)
        inputs = np.zeros((0, self.plan.inputs))
        steps = Steps(np.arange(self.count), bounds, bounds[:0], none, inputs)
        self._call(steps, none, none, True, True, np.zeros((0, at.FORECAST_FIELDS)))

    def expanded(self, steps: Steps, rows: Readings) -> Steps:
        """With all the regressors of these rows, and their dates."""
        assert self.calendar is not None
        inputs = regressors.expanded(rows.inputs, rows.ticks, self.terms, self.calendar, self.bank)
        span = self.plan.date_span
        dates = dates_of(self.calendar.wall(rows.ticks), span) if span else steps.dates
        return steps._replace(inputs=inputs, dates=dates)

    def _run(self, steps: Steps, rows: Readings, noise: bool, forecasts: np.ndarray) -> None:
        steps = self.expanded(steps, rows)
        if not (len(forecasts) and self.lends and len(steps.slots) > 1):
            self._call(steps, rows.values, rows.weights, noise, True, forecasts)
            return
        # Each row borrows from those that came before it.
        order, found = schedule.order_of_turns(rows), np.zeros_like(forecasts)
        each = (part[order] if len(part) else part for part in steps[2:])
        steps = Steps(rows.owners[order], np.arange(len(order) + 1), *each)
        self._call(steps, rows.values[order], rows.weights[order], noise, True, found)
        forecasts[order] = found

    def _call(
        self,
        steps: Steps,
        values: np.ndarray,
        weights: np.ndarray,
        noise: bool,
        learns: bool,
        forecasts: np.ndarray,
    ) -> None:
        is_serial = learns and len(forecasts) > 0 and self.lends
        pool = self.pool.copy() if len(forecasts) else np.zeros(0)
        series = self.plan, self._states, self._records, pool

        def job(span: range) -> None:
            part = steps._replace(
                slots=steps.slots[span.start : span.stop],
                bounds=steps.bounds[span.start : span.stop + 1],
            )
            given = values, weights, float(noise), learns, forecasts
            driver.run(*series, part, *given, Scratch.of(self.plan))

        if learns:
            self._pool = None
        threads = 1 if is_serial else min(thread_count(len(values) * 1000), len(steps.slots))
        run_all([partial(job, span) for span in spans(len(steps.slots), threads, 8)], threads)

    def predict(self, rows: Readings, noise: bool) -> Outlook:
        """Forecast rows of series that exist, of which there must be one or more."""
        rows = schedule.by_time(rows)
        steps = self.expanded(self._scheduled(rows), rows)
        forecasts = np.zeros((len(rows.ticks), at.FORECAST_FIELDS))
        self._call(steps, rows.values, 0 * rows.weights, noise, False, forecasts)
        states, records = self._states, self._records
        shares = len(steps.slots) * _bytes_each(self.plan) > _COPIED_BYTES
        latest = self.latest_steps(steps.slots)
        if not shares:
            states, records = states[steps.slots, :1], records[steps.slots]
            steps = steps._replace(slots=np.arange(len(states)))
        given = noise, rows.places, forecasts, latest, records, self.pool
        outlook = Outlook(self.plan, states, steps, *given)
        if shares:
            self._outlooks.add(outlook)
        return outlook

    def _places_of(self, narrow: Self, places: np.ndarray) -> np.ndarray:
        """Where another panel's regressors are among ours, given where its columns are."""
        ours = {regressor.key: place for place, regressor in enumerate(self.regressors)}
        added = [ours.get(regressor.key, -1) for regressor in narrow.regressors[len(places) :]]
        return np.concatenate([places, added]).astype(np.intp)

    def _laid_out_from(self, narrow: Self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Another panel's states and records under our plan."""
        _check_size(narrow.count, self.plan)
        given = narrow.plan, self.plan, self._places_of(narrow, places)
        return widened(narrow.states, *given), widened_records(narrow.records, narrow.rows, *given)

    def with_inputs(self, places: np.ndarray, inputs: int, design: Design) -> "Panel":
        """A panel with more inputs, which have been zero so far. Ours go to these places."""
        wider = Panel(self.settings, inputs)
        wider.design, wider.saved_banks = design, self.saved_banks
        wider._take_times_of(self, places)
        if self.count:
            wider.hold(*wider._laid_out_from(self, places))
        if self.borrowed is not None:
            given = self.plan, wider.plan, wider._places_of(self, places)
            wider.borrowed = widened_pool(self.borrowed, *given)
        return wider


def _bytes_each(plan: Plan) -> int:
    return 8 * (copies_in(plan) * int(plan.starts[-1]) + plan.sections.end)


def _check_size(count: int, plan: Plan) -> None:
    if (size := count * _bytes_each(plan)) > MAX_BYTES:
        raise DataError(
            f"{count:,} such series would take {size / 2**30:,.1f} GiB, and the limit is "
            f"{MAX_BYTES // 2**30} GiB. Split them among several models."
        )
