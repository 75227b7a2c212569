"""Any number of series in a few arrays. A single forecaster is a panel of one."""

import copy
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
from bayestream._models.forecaster import regressors, widening, zero_filling
from bayestream._models.forecaster.alignment import aligned
from bayestream._models.forecaster.calendar_features import dates_of
from bayestream._models.forecaster.frequency import Step
from bayestream._models.forecaster.hyperparameters import Bank, bank_for
from bayestream._models.forecaster.kernels import driver, priors
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.kernels.layout import Plan, Scratch, Steps
from bayestream._models.forecaster.observations import Observations, inputs_in, places_in
from bayestream._models.forecaster.outlook import Outlook
from bayestream._models.forecaster.plan import copies_in, plan_for, pool_size
from bayestream._models.forecaster.settings import Settings
from bayestream._models.forecaster.time_index import BLANK, LAST_INPUTS, Calendar, TimeIndex
from bayestream._models.memory import check_bytes

# A prediction copies its series' states up to this size. Past it, it shares them.
_COPIED_BYTES = 2**25
MOST_STATES = 500
_LAST_TURN = 2**62


class Panel:
    """Series that share their settings, their step and their inputs.

    Each has a state and a record, which `kernels/layout.py` describes, and a clock.

    Attributes:
        design: The one that makes the inputs. Its model keeps it up to date.
        inputs: How many columns that makes.
        count: How many series there are. Until there is one, there may be no plan.
        calendar: A stand-in until there is a series.
        saved_banks: The hyperparameters that a file brought, which stand for this release's.
        borrowed: What series that are not here lend to these, if these were taken from among them.
    """

    def __init__(self, settings: Settings, design: Design) -> None:
        self.settings, self.design, self.inputs = settings, design, inputs_in(design)
        self.calendar = Calendar(Step(1.0, False), None, None)
        self.saved_banks: Mapping[str, Bank] = {}
        self.borrowed: np.ndarray | None = None
        self.hold(np.zeros((0, 1, at.FACTS)), np.zeros((0, 0)), np.zeros((0, len(BLANK))))

    def hold(self, states: np.ndarray, records: np.ndarray, clocks: np.ndarray) -> None:
        self._arrays, self.count = (states, records, clocks), len(states)
        # The predictions that share these arrays, which must be copied before they change.
        self._outlooks: weakref.WeakSet[Outlook] = weakref.WeakSet()
        self._pool: np.ndarray | None = None

    @property
    def states(self) -> np.ndarray:
        return self._arrays[0][: self.count]

    @property
    def records(self) -> np.ndarray:
        return self._arrays[1][: self.count]

    @property
    def clocks(self) -> np.ndarray:
        return self._arrays[2][: self.count]

    @property
    def index(self) -> TimeIndex:
        return TimeIndex(self.calendar, self.clocks, self.states[:, 0, at.ROWS])

    @property
    def seasons(self) -> tuple[float, ...]:
        return self.settings.seasons_at(self.calendar.step)

    def start_on(self, calendar: Calendar) -> None:
        """Start again with no series, and the plan for this calendar."""
        self.calendar, self.terms = calendar, regressors.terms_of(self.design)
        bank = bank_for(calendar.step, self.seasons)
        self._plan_with(self.saved_banks.get(bank.name, bank))
        self.hold(
            np.zeros((0, copies_in(self.plan), self.plan.starts[-1])),
            np.zeros((0, self.plan.sections.end)),
            np.zeros((0, len(BLANK) + self.inputs * self.settings.fills_zeros)),
        )

    def _plan_with(self, bank: Bank) -> None:
        step, self.bank = self.calendar.step, bank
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
        """Add blank series, up to this many."""
        _check_size(count, self.plan)
        before, arrays = self.count, self._arrays
        if count > len(arrays[0]):
            # With room to spare, adding series one by one is not quadratic.
            room = max(count, before + min(before // 2, 2**28 // _bytes_each(self.plan)))
            self.hold(*(aligned_zeros(room, *array.shape[1:]) for array in arrays))
            for larger, array in zip(self._arrays, arrays, strict=True):
                larger[:before] = array[:before]
        else:
            for array in arrays:
                array[before:count] = 0
        self.count = count
        self.clocks[before:, : len(BLANK)] = BLANK

    def _protect(self, slots: np.ndarray) -> None:
        """Tell `undo` that these series are about to change in place."""
        if self._outlooks:
            self.hold(*(array[: self.count].copy() for array in self._arrays))
        # These may be most of the memory, so they are copied just once.
        for array in self._arrays:
            undo.on_failure(partial(array.__setitem__, slots, array[slots]))

    def _reset(self, slots: np.ndarray) -> None:
        """Make these series blank again."""
        self._protect(slots)
        for array in self._arrays:
            array[slots] = 0
        self.clocks[slots, : len(BLANK)], self._pool = BLANK, None

    def take(self, slots: np.ndarray) -> Self:
        """A copy of these series, to which the others still lend."""
        taken = copy.copy(self)
        taken.hold(*(array[slots] for array in self._arrays))
        if self.pool.any():
            taken.borrowed = self.pool - self._lent_by(taken.records)
        return taken

    def _extend(self, other: Self) -> None:
        """Add copies of the series of a panel with the same step and inputs."""
        start, states, records = self.count, other.states, other.records
        self._grow(start + other.count)
        if (other.bank, other.regressors) != (self.bank, self.regressors):
            # A filter goes on from its state under the hyperparameters of the one in its place.
            banks, places = (self.bank, other.bank), np.arange(self.inputs)
            if len({(len(one.plain), len(one.seasonal), one.harmonics) for one in banks}) > 1:
                raise MergeError("The models have different candidates. Learn one's rows again.")
            # Format 2's banks lack some regressors, which start from their priors.
            if other.plan.inputs > self.plan.inputs:
                self.hold(*other._remapped(self, places), self.clocks)
                self.saved_banks, self.terms = other.saved_banks, other.terms
                self._plan_with(other.bank)
            else:
                states, records = self._remapped(other, places)
        self.states[start:], self.records[start:] = states, records
        self.clocks[start:] = other.clocks
        self._pool = self.borrowed = None

    def under(self, design: Design) -> Self:
        """This panel; or if the design has more inputs, a copy in which those have been zero."""
        places, inputs = places_in(self.design, design), inputs_in(design)
        if np.array_equal(places, np.arange(inputs)):
            return self
        wider = copy.copy(self)
        wider.design, wider.inputs, wider.borrowed = design, inputs, None
        if self.count:
            clocks = self.clocks[:, : len(BLANK)].copy()
            if self.settings.fills_zeros:
                last_inputs = widening.columns(self.clocks[:, LAST_INPUTS], places, inputs)
                clocks = np.hstack([clocks, last_inputs])
            wider.start_on(self.calendar)
            wider.hold(*wider._remapped(self, places), clocks)
        if self.borrowed is not None:
            given = self.plan, wider.plan, wider._places_of(self, places)
            wider.borrowed = widening.pool(self.borrowed, *given)
        return wider

    def _places_of(self, narrow: Self, places: np.ndarray) -> np.ndarray:
        """Where another panel's regressors are among ours, given where its columns are."""
        ours = {regressor.key: place for place, regressor in enumerate(self.regressors)}
        added = [ours.get(regressor.key, -1) for regressor in narrow.regressors[len(places) :]]
        return np.concatenate([places, added]).astype(np.intp)

    def _remapped(self, narrow: Self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Another panel's states and records under our plan."""
        _check_size(narrow.count, self.plan)
        given = narrow.plan, self.plan, self._places_of(narrow, places)
        records = widening.records(narrow.records, narrow.index.rows, *given)
        return widening.states(narrow.states, *given), records

    @property
    def lends(self) -> bool:
        """Whether one series' forecast depends on what others have learned."""
        return bool(self.plan.roles[:, at.IS_LENT].any())

    @property
    def pool(self) -> np.ndarray:
        """The sums from which each series takes the priors of its effects."""
        if self._pool is None:
            lent = self._lent_by(self.records)
            self._pool = lent if self.borrowed is None else lent + self.borrowed
        return self._pool

    def _lent_by(self, records: np.ndarray) -> np.ndarray:
        pool = np.zeros(pool_size(self.plan))
        if self.lends:
            priors.sum_pool(self.plan, records, pool)
        return pool

    def note_effects(self) -> None:
        """Work out what each series has to lend, as learning does."""
        none, bounds = Observations.empty(self.plan.inputs), np.zeros(self.count + 1, dtype=np.intp)
        steps = Steps(np.arange(self.count), bounds, bounds[:0], none.ticks, none.inputs)
        self._run(steps, none, np.zeros((0, at.FORECAST_FIELDS)))

    def _steps_of(self, rows: Observations) -> Steps:
        """Sorted rows on the time index, with all their regressors and their dates."""
        steps, span = aligned(rows, self.index, self.settings), self.plan.date_span
        inputs = regressors.expanded(rows, self.regressors, self.terms, self.calendar, self.bank)
        dates = dates_of(self.calendar.wall(rows.ticks), span) if span else steps.dates
        return steps._replace(inputs=inputs, dates=dates)

    def _filter(self, rows: Observations, replay: bool) -> np.ndarray:
        """Learn those of sorted rows that have a weight. A replay forecasts each row first."""
        forecasts = np.zeros((len(rows.ticks) * replay, at.FORECAST_FIELDS))
        if not len(rows.ticks):
            return forecasts
        steps = self._steps_of(rows)
        if replay and self.lends and len(steps.slots) > 1:
            # Each row borrows from those that came before it.
            order = _interleaved(rows)
            each = (part[order] if len(part) else part for part in steps[2:])
            steps = Steps(rows.owners[order], np.arange(len(order) + 1), *each)
            self._run(steps, rows.take(order), forecasts)
            forecasts[order] = forecasts.copy()
        else:
            self._run(steps, rows, forecasts)
        if len((learned := rows.to_learn()).ticks):
            self.index.advance(learned)
            zero_filling.tally(self.clocks, learned, self.settings)
        return forecasts

    def _run(
        self,
        steps: Steps,
        rows: Observations,
        forecasts: np.ndarray,
        noise: bool = True,
        learns: bool = True,
    ) -> None:
        """`driver.run`, with the series shared among threads."""
        is_serial = learns and len(forecasts) > 0 and self.lends
        pool = self.pool.copy() if len(forecasts) else np.zeros(0)
        series = self.plan, self.states, self.records, pool
        given = rows.values, rows.weights, float(noise), learns, forecasts

        def job(span: range) -> None:
            part = steps._replace(
                slots=steps.slots[span.start : span.stop],
                bounds=steps.bounds[span.start : span.stop + 1],
            )
            driver.run(*series, part, *given, Scratch.of(self.plan))

        if learns:
            self._pool = None
        threads = 1 if is_serial else min(thread_count(len(rows.ticks) * 1000), len(steps.slots))
        run_all([partial(job, span) for span in spans(len(steps.slots), threads, 8)], threads)

    def predict(self, rows: Observations, noise: bool) -> Outlook:
        """Forecast one or more rows, which have no weights, of series that exist."""
        steps = self._steps_of(rows := rows.by_time())
        forecasts = np.zeros((len(rows.ticks), at.FORECAST_FIELDS))
        self._run(steps, rows, forecasts, noise, learns=False)
        latest = self.index.latest[steps.slots]
        latest = self.calendar.positions(latest, latest.min(keepdims=True)).astype(np.int64)
        states, records = self.states, self.records
        shares = len(steps.slots) * _bytes_each(self.plan) > _COPIED_BYTES
        if not shares:
            states, records = states[steps.slots, :1], records[steps.slots]
            steps = steps._replace(slots=np.arange(len(states)))
        given = noise, rows.places, forecasts, latest, records, self.pool
        outlook = Outlook(self.plan, states, steps, *given)
        if shares:
            self._outlooks.add(outlook)
        return outlook


def _interleaved(rows: Observations) -> np.ndarray:
    """The order in which the caller's table had the series of rows that are sorted by series.

    Each series' rows keep their own order, and take the turns that it had there.
    """
    given = np.flatnonzero(rows.places >= 0)
    turns = rows.places[given][np.lexsort((rows.places[given], rows.owners[given]))]
    # A row that is not the caller's, such as an absent step's zero, goes just before the next.
    following = np.searchsorted(given, np.arange(len(rows.owners)))
    turns = np.append(turns, _LAST_TURN)[following]
    turns[np.append(rows.owners[given], -1)[following] != rows.owners] = _LAST_TURN
    return np.argsort(turns, kind="stable")


def _bytes_each(plan: Plan) -> int:
    return 8 * (copies_in(plan) * int(plan.starts[-1]) + plan.sections.end)


def _check_size(count: int, plan: Plan) -> None:
    advice = "Split them among several models."
    check_bytes(count * _bytes_each(plan), f"{count:,} such series", advice=advice)
