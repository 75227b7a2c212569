"""Candidates, regressors and seasons, laid out for the kernels."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bayestream._jit.vectors import LANES, padded
from bayestream._models.forecaster.frequency import DAY, WEEK, YEAR, Step
from bayestream._models.forecaster.hyperparameters import Bank, Candidate
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.kernels.layout import Constants, Plan, Sections
from bayestream._models.forecaster.regressors import Regressor
from bayestream._models.forecaster.settings import Settings

# A season up to this long has all its harmonics, so it can take any shape.
_SHORT_SEASON = 13
# A season far longer than the shortest, such as a year of hours, would never fill a table.
_TABLED_REACH = 8
# In a longer season than this, neighbouring steps share an entry of the table.
_MOST_ENTRIES = 2016
# The most parts of a season that have a slow seller's index each, and how many a longer one has.
_MOST_PARTS, _MONTHS = 24, 12
# A season within so many days of a year is one.
_YEAR_SLACK = 5
# The filters' vague prior for the effect of an input's first move, in units of the noise.
_VAGUE_SD = 10.0
# The knots of an input's curve, of that of a moving average, and of how a curve varies by the hour.
_KNOTS, _LINGERING_KNOTS, _HOURLY_KNOTS, _DAILY_HARMONICS = 9, 5, 4, 2
# The logit reaches this far past the ceiling, so that a value may be at it.
_HEADROOM = 1.01


def harmonics_of(seasons: Sequence[float], most: float) -> list[tuple[int, int, float]]:
    """Each harmonic state's season, number and lag. No two seasons share a frequency."""
    states, taken = [], set()
    for season, period in enumerate(seasons):
        count = int(period // 2 if period <= _SHORT_SEASON else min(most, period // 2))
        for number in range(1, count + 1):
            if (frequency := round(number / period, 12)) not in taken:
                taken.add(frequency)
                # At half a cycle a step, the sine is always zero.
                states += [(season, number, lag) for lag in (0.0, 0.25)[: 1 + (frequency < 0.5)]]
    return states


def _within_reach(seasons: Sequence[float]) -> list[float]:
    return [period for period in seasons if period <= _TABLED_REACH * seasons[0]]


def tabled_seasons(bank: Bank, seasons: Sequence[float]) -> list[int]:
    periods = _within_reach(seasons) if any(one.table_sd for one in bank.seasonal) else []
    return [season for season, period in enumerate(periods) if period > _SHORT_SEASON]


def _tables_of(periods: Sequence[float], sizes: Sequence[float] = ()) -> np.ndarray:
    """Each one's PERIOD, ENTRIES and FIRST_ENTRY."""
    counts = np.array([min(math.floor(size + 0.5), _MOST_ENTRIES) for size in sizes or periods])
    return np.column_stack([periods, counts, np.cumsum(counts) - counts]).astype(np.float64)


def _indices_of(seasons: Sequence[float]) -> np.ndarray:
    """A season's parts are its steps, or its cycles of the one before; or if many, twelfths."""
    periods = seasons[: at.MOST_CYCLES]
    sizes = [period / shorter for period, shorter in zip(periods, (1, *periods), strict=False)]
    return _tables_of(periods, [size if size <= _MOST_PARTS else _MONTHS for size in sizes])


def season_of_dates(step: Step, seasons: Sequence[float]) -> int | None:
    """The season that is a year of days or of weeks, if any: dates then have their own effects."""
    if not step.is_dated or step.months or not DAY <= step.length < 4 * WEEK:
        return None
    years = (abs(period * step.length / YEAR - 1) < 0.01 for period in seasons)
    return next((season for season, is_year in enumerate(years) if is_year), None)


def _is_year(period: float, date_span: int) -> bool:
    """Whether a season's indices go by the day of the year, since its steps drift through it.

    That is not so of every `season_of_dates`. Half months fall on the same dates each year, so they
    are counted, and by the day of the year two of them would share an index.
    """
    return abs(period * date_span - at.YEAR_DAYS) < _YEAR_SLACK


def _curves_of(regressors: Sequence[Regressor], step: Step, bank: Bank) -> tuple[np.ndarray, Any]:
    """The plan's `curves`; and for each of their states, the share that it has of `curve_sd`.

    A share of 0 marks an end of a straight line that drifts, as the input's coefficient cannot: its
    unit is arbitrary.
    """
    curves, shares = [], list[float]()
    for column, regressor in enumerate(regressors):
        if not regressor.is_curved:
            continue
        parts = [(_KNOTS, 0.0, 0.0, 1.0), (2, 0.0, 0.0, 0.0)]
        if regressor.retention:
            parts[0] = (_LINGERING_KNOTS, 0.0, 0.0, bank.lingering_scale)
        elif step.is_dated and step.length < DAY:
            parts += [
                (_HOURLY_KNOTS, number * step.length / DAY, lag, bank.by_hour_scale)
                for _, number, lag in harmonics_of([DAY / step.length], _DAILY_HARMONICS)
                if number <= _DAILY_HARMONICS
            ]
        for knots, frequency, lag, share in parts:
            first = at.FIRST_COEFFICIENT + len(regressors) + len(shares)
            curves.append((column, first, knots, frequency, lag))
            shares += [share] * knots
    return np.array(curves, dtype=np.float64).reshape(-1, at.CURVE_FIELDS), shares


def _roles_of(regressors: Sequence[Regressor], bank: Bank) -> np.ndarray:
    roles = np.zeros((len(regressors), at.ROLE_FIELDS))
    for role, one in zip(roles, regressors, strict=True):
        role[[at.SOURCE, at.RETENTION, at.HOLIDAY_FAMILY]] = one.column, one.retention, one.family
        role[[at.IS_FIXED, at.IS_LENT]] = one.is_fixed, one.is_lent
        role[at.EFFECT_SD] = one.effect_sd or bank.constants.effect_sd
    return roles


def _sections_of(
    indices: np.ndarray,
    surprises: int,
    holdout: int,
    date_span: int,
    cycles: np.ndarray,
    candidates: int,
    inputs: int,
) -> Sections:
    dates = at.PER_DATE * at.DATES if date_span == 1 else at.PER_DATE * at.WEEKS + at.NAMED_WEEKS
    lengths = (
        surprises,
        2 * holdout,
        dates if date_span else 0,
        2 * cycles[:, at.ENTRIES].sum(),
        1 + at.SCALES * candidates,
    )
    start = at.SCALARS + at.PER_VISIT * len(indices) + at.PER_PART * indices[:, at.ENTRIES].sum()
    ends = np.cumsum([start, *lengths, at.PER_RECORDED_INPUT * inputs])
    return Sections(*ends.astype(int).tolist())


def plan_for(
    bank: Bank,
    step: Step,
    seasons: Sequence[float],
    regressors: Sequence[Regressor],
    settings: Settings,
) -> Plan:
    candidates = [*bank.plain, *bank.seasonal]
    if any(regressor.is_curved for regressor in regressors):
        # A curve may be all but straight, or many times the noise. The evidence chooses.
        scale = bank.large_curve_scale
        candidates += [one._replace(curve_sd=scale * one.curve_sd) for one in bank.seasonal]
    each: Any = Candidate(*np.array(candidates).T.reshape(len(Candidate._fields), -1, LANES))
    harmonics, tabled = harmonics_of(seasons, bank.harmonics), tabled_seasons(bank, seasons)
    zero, (curves, curve_shares) = (
        np.zeros_like(each.level_gain),
        _curves_of(regressors, step, bank),
    )
    # Each state's prior variance and drift, in order: the trend and the deviation, the inputs, the
    # curves' knots, the harmonics, and last the entries of each table.
    stationary = each.ar_shock_sd**2 / (1 - each.ar_coefficient**2)
    priors = [zero, each.slope_sd**2, stationary]
    priors += [zero + (one.prior_sd or _VAGUE_SD) ** 2 for one in regressors]
    drifts = [zero] * len(priors)
    days = min(step.length, WEEK) / DAY if step.is_dated else 1.0
    for share in curve_shares:
        priors.append((share * each.curve_sd) ** 2)
        drifts.append(
            days * (bank.knot_shock_scale**2 * priors[-1] if share else each.curve_shock_sd**2)
        )
    plain_size = len(priors)
    later = bank.later_season_scale, bank.later_season_shock_scale
    for season, number, _ in harmonics:
        numbers = {other for of_season, other, _ in harmonics if of_season == season}
        share = number**-bank.harmonic_decay / sum(n**-bank.harmonic_decay for n in numbers)
        size, shock = later if season else (1.0, 1.0)
        whole = each.season_sd if season in tabled else np.maximum(each.season_sd, each.table_sd)
        priors.append(share * (size * whole) ** 2)
        drifts.append(share * (shock * each.season_shock_sd) ** 2 / seasons[season])
    tables = _tables_of([seasons[season] for season in tabled])
    for season, (period, count, _) in zip(tabled, tables, strict=True):
        size, shock = later if season else (1.0, 1.0)
        priors.append((size * each.table_sd) ** 2)
        drifts.append((shock * each.table_shock_sd) ** 2 * (count / period) ** 2)
    is_seasonal = np.arange(len(zero)) >= len(bank.plain) // LANES
    sizes = plain_size + is_seasonal * len(harmonics)
    vectors = tables_at(sizes)
    vectors += is_seasonal * at.PER_ENTRY * int(tables[:, at.ENTRIES].sum())
    # With these, a local level has this steady-state gain, and innovations of variance 1.
    noise, level = 1 - each.level_gain, each.level_gain**2
    trend, deviation = (each.slope_shock_sd**2, each.damping), each.ar_shock_sd**2
    dynamics = noise, level, *trend, deviation, each.ar_coefficient, each.log_prior
    cosines = [(number / seasons[season], lag) for season, number, lag in harmonics]
    cycles, indices = _tables_of(_within_reach(seasons)[: at.MOST_CYCLES]), _indices_of(seasons)
    first_entries = int(cycles[0, at.ENTRIES]) if len(cycles) else 0
    is_short = bool(seasons) and seasons[0] <= _SHORT_SEASON
    date_span = 0 if season_of_dates(step, seasons) is None else round(step.length / DAY)
    return Plan(
        constants=Constants(*map(float, bank.constants)),
        inputs=len(regressors),
        starts=np.cumsum([padded(at.FACTS + at.PER_INPUT * len(regressors)), *(vectors * LANES)]),
        sizes=sizes,
        tabled=is_seasonal * len(tables),
        dynamics=np.stack(dynamics, axis=1),
        priors=np.stack(priors, axis=1),
        drifts=np.stack(drifts, axis=1),
        harmonics=np.reshape(np.array(cosines, dtype=np.float64), (-1, 2)),
        tables=tables,
        cycles=cycles,
        roles=_roles_of(regressors, bank),
        curves=curves,
        sections=_sections_of(
            indices,
            first_entries * is_short,
            first_entries * (bank.constants.holdout_steps > 0),
            date_span,
            cycles,
            len(candidates),
            len(regressors),
        ),
        short_harmonics=is_short * sum(season == 0 for season, _, _ in harmonics),
        date_span=date_span,
        ceiling=_HEADROOM * settings.highest if settings.highest > 0 else math.inf,
        allows_refunds=settings.floor == "auto",
        indices=indices,
        are_years=tuple(_is_year(one, date_span) for one in (*seasons, 0, 0)[: at.MOST_CYCLES]),
    )


def copies_in(plan: Plan) -> int:
    return 2 if plan.constants.holdout_steps else 1


def pool_size(plan: Plan) -> int:
    return plan.sections.inputs - plan.sections.evidence + plan.inputs * at.MEASURES * at.MOMENTS


def input_records(records: np.ndarray, plan: Plan) -> np.ndarray:
    """A view of shape (series, inputs, PER_RECORDED_INPUT)."""
    inputs = records[:, plan.sections.inputs :]
    return inputs.reshape(len(records), plan.inputs, at.PER_RECORDED_INPUT)


def input_centres(states: np.ndarray, plan: Plan) -> np.ndarray:
    """Of shape (series, inputs)."""
    return states[:, 0, at.FACTS + at.CENTRE :: at.PER_INPUT][:, : plan.inputs]


def covariances_at(size: Any, one: Any, other: Any) -> Any:
    """`layout.covariance_at`, for arrays."""
    covariance_row: Any = at.covariance_row
    return covariance_row.py_func(size, np.maximum(one, other)) + np.minimum(one, other)


def tables_at(size: Any) -> Any:
    """The vector at which a block's tables start, after its covariance."""
    return covariances_at(size, size, 0)
