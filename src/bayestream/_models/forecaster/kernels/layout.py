"""Where everything is in the two arrays of numbers that a series keeps.

Its *state* has the series' facts, three numbers for each input, and then a block for each group of
eight candidates. A block is a list of vectors: the filters' summaries, their mean states on each
scale, the lower triangle of their covariance, and their seasonal tables. Where forecasts are tried
on a holdout, the state has a second, frozen copy.

Its *record* has what belongs to no one candidate, and is never frozen: recent residuals, a slow
seller's seasonal indices, the effects of dates, the chance of a structural zero, and each input's
distribution.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bayestream._jit.compiler import inlined
from bayestream._jit.vectors import LANES, load, store

# The Box-Cox scales on which every candidate runs: the target itself, its root and its logarithm.
SCALES = 3
RAW, ROOT, LOG = range(SCALES)
Triple = tuple[float, float, float]

# A series' facts. These last for as long as it does. NEGATIVE is 0 while it has a floor.
ROWS, POSITION, NEGATIVE, FRACTIONAL = range(4)
SELDOM_NEGATIVE, OFTEN_NEGATIVE = 0.5, 1.0
# These, and all that follows, are since its filters last started.
UNIT, SEEN, VARIES = range(4, 7)
# Discounted sums of rows, zeros and absolute values: by `variance_discount`, and more slowly.
RECENT_ROWS, RECENT_SIZE, LASTING_ROWS, LASTING_ZEROS, LASTING_SIZE = range(7, 12)
# The holdout's absolute standardised errors and their number, at leads of 1, 4, 16 and 64 steps.
LEADS = 4
HOLDOUT_ERRORS, HOLDOUT_ROWS = 12, 12 + LEADS
# A lull is a run of rows under this share of the series' mean.
QUIET = 0.1
# The rows of the present one, their recent mean, and the rows of the longest that has ended.
LULL, LULL_SIZE, LONGEST_LULL = range(HOLDOUT_ROWS + LEADS, HOLDOUT_ROWS + LEADS + 3)
# The lowest and highest of its first few values, and then of the next few.
EXTREMES = LONGEST_LULL + 1
FACTS = EXTREMES + 4

# An input is measured from its centre, in units of its first move. WIDEST is in those units.
CENTRE, FIRST_MOVE, WIDEST = range(3)
PER_INPUT = 3

# A record opens with the standardised one-step errors, each at its position modulo their number.
RESIDUALS = 96
# How many values were negative; whether the series lends its effects; and the size to which it last
# collapsed.
NEGATIVES, LENDS_EFFECTS, COLLAPSED_TO = range(RESIDUALS, RESIDUALS + 3)
# For `hurdle`: the positive values' count and the moments of their logs; the log chance of the
# present run of zeros; whether the hurdle is in use; the discounted zeros and rows; and the
# evidence that each of two seasons matters.
POSITIVES, LOG_MEAN, LOG_VARIANCE, RUN_LOG_CHANCE, HAS_HURDLE, BASE_RATE = range(
    COLLAPSED_TO + 1, COLLAPSED_TO + 7
)
CYCLE_EVIDENCE, MOST_CYCLES = BASE_RATE + 2, 2
# For `running_totals`: the last value, the rises, whether it has ever fallen, and for each of three
# gains the smoothed rise and its squared errors.
LAST_VALUE, RISES, HAS_FALLEN, DRIFTS = range(CYCLE_EVIDENCE + 2, CYCLE_EVIDENCE + 6)
DRIFT_GAINS = (0.02, 0.1, 0.3)
# From here to the hurdle's tables, all is since the filters last started. First, the exponentially
# smoothed value, the rows scored, and its squared errors beside the filters'.
SMOOTHED, SMOOTHED_ROWS, SMOOTHED_LOSS, FILTER_LOSS = range(DRIFTS + 6, DRIFTS + 10)
# For `calendar_effects`: discounted rows, their squared excesses and their outliers; the steps
# for which the level has been displaced, and by how much on each scale.
EXCESS_ROWS, EXCESS_SQUARES, OUTLIERS, DISPLACED_STEPS, DISPLACEMENT = range(
    FILTER_LOSS + 1, FILTER_LOSS + 6
)
# The largest value, which fades.
LARGEST, SCALARS = DISPLACEMENT + SCALES, DISPLACEMENT + SCALES + 1

# For `seasonal_indices`, each season's present visit follows: its rows, their sum, and its part.
# Then each part has its rows, their sum, the sum over visits of sum² / rows, its visits, and its
# weight in the smoothed value.
PART_ROWS, PART_SUM, VISITED_PART, PER_VISIT = range(4)
PART_SQUARES, PART_VISITS, PART_WEIGHT, PER_PART = range(2, 6)

# A date's entry has its effect on each scale, how often it was seen, and its log Bayes factor.
VISITS, EVIDENCE, PER_DATE = range(SCALES, SCALES + 3)
# The entries are the days of the year; those of the month, from its start and from its end; those
# from Carnival Monday to Corpus Christi, which move with Easter; and those of a fortnight.
YEAR_DAYS, MONTH_DAYS, MONTH_END_DAYS = 366, 31, 7
BEFORE_EASTER, AFTER_EASTER, FORTNIGHT_DAYS = 48, 60, 14
MOVING_FEASTS = YEAR_DAYS + MONTH_DAYS + MONTH_END_DAYS
EASTER = MOVING_FEASTS + BEFORE_EASTER
FORTNIGHT = EASTER + AFTER_EASTER + 1
# At daily steps the weekdays follow: the fourth, third, second and first of each, in any month and
# then in each of the twelve.
WEEKDAYS, WEEKDAY_DATES = FORTNIGHT + FORTNIGHT_DAYS, 7 * 13
# A day of the month may move off a weekend, and a fourth weekday to a fifth. So each of those has a
# second entry, with the log Bayes factors of its placements.
MONTH_PLACEMENTS = WEEKDAYS + 4 * WEEKDAY_DATES
WEEKDAY_PLACEMENTS = MONTH_PLACEMENTS + MONTH_DAYS + MONTH_END_DAYS
DATES = WEEKDAY_PLACEMENTS + WEEKDAY_DATES
# At longer steps, the days of the year and of the month have one more number; see `placements`.
WEEKS, NAMED_WEEKS = WEEKDAYS, YEAR_DAYS + MONTH_DAYS
STAYS, EARLIER, LATER, CERTAIN, PLACEMENTS = range(5)
NO_DATE, MOST_DATES = -1, 11

# An input's record: its rows, mean, variance, range and last value; the ends of its curve's knots;
# for each value of a flag, the zeros, rows and evidence of `hurdle`; and for `priors`, a weight, an
# estimate of its effect, that estimate's sampling variance, and the input's mean at the time.
# Last is its exponentially smoothed value.
INPUT_ROWS, INPUT_MEAN, INPUT_VARIANCE, LEAST, MOST, LAST_INPUT, FIRST_KNOT, LAST_KNOT = range(8)
FLAG_RATES = LAST_KNOT + 1
LENT_WEIGHT, LENT_EFFECT, LENT_VARIANCE, LENT_MEAN = range(FLAG_RATES + 6, FLAG_RATES + 10)
SMOOTHED_INPUT, PER_RECORDED_INPUT = LENT_MEAN + 1, LENT_MEAN + 2
# The pool sums what series lend each other: their evidence, and then each input's effect, in two
# measures, as so many moments; see `priors`.
MEASURES, MOMENTS = 2, 7

# An input's role, as `Regressor` describes it. SOURCE is its column of the formula, or -1.
SOURCE, RETENTION, HOLIDAY_FAMILY, IS_FIXED, IS_LENT, EFFECT_SD, ROLE_FIELDS = range(7)
# A curve's input, first state and knots; and the cycles a step and lag of a wave that it rides on.
CURVE_INPUT, CURVE_STATE, CURVE_KNOTS, CURVE_FREQUENCY, CURVE_LAG, CURVE_FIELDS = range(6)
MOST_KNOTS = 12

# A table of seasonal dummies, or of another season's entries: its period, its number of entries,
# and the entries of the tables before it.
PERIOD, ENTRIES, FIRST_ENTRY = range(3)

# The states. The inputs' coefficients follow these, then the curves', and then the harmonics'.
LEVEL, SLOPE, DEVIATION, FIRST_COEFFICIENT = range(4)

# The vectors that open a block: on each scale the discounted squared innovations, which estimate
# the noise, and the discounted log score; then the signed cumulative sum of surprises.
SQUARES, SCORES, CUSUM = 0, SCALES, 2 * SCALES
MEANS = CUSUM + 1
# An entry of a table has a mean on each scale, and then a variance.
PER_ENTRY = SCALES + 1

# A candidate's dynamics. Variances are in units of its noise, which the rows reveal.
NOISE, LEVEL_SHOCK, SLOPE_SHOCK, DAMPING, DEVIATION_SHOCK, PERSISTENCE, LOG_PRIOR = range(7)

# A forecast: on each scale a weight, a centre and a spread; then what holds for all three.
WEIGHT, LOCATION, SPREAD = 0, SCALES, 2 * SCALES
FORECAST_UNIT, DEGREES, DISAGREEMENT, FAMILY, IS_WHOLE, IS_SIGNED = range(
    3 * SCALES, 3 * SCALES + 6
)
# The least outcome, unless it is signed; the chance of a structural zero; and unit / ceiling.
LOWEST, ZERO_CHANCE, INVERSE_CEILING = range(IS_SIGNED + 1, IS_SIGNED + 4)
# Exponential smoothing's weight in an intermittent row, and what each seasonal index adds.
SMOOTHING_SHARE, INDEX_EFFECTS = INVERSE_CEILING + 1, INVERSE_CEILING + 2
FORECAST_FIELDS = INDEX_EFFECTS + MOST_CYCLES
UNKNOWN, SMOOTH, INTERMITTENT = range(3)

# The candidates' average forecast of one row, on each scale: the scale's share, the mean, its
# variance and the AR deviation; then the effect of the date, with its variance.
SHARE, MEAN, VARIANCE, MEAN_DEVIATION, DATE_EFFECT, DATE_VARIANCE, AVERAGES = range(7)


class Constants(NamedTuple):
    """The hyperparameters that all candidates share. hyperparameters.toml has the values.

    Attributes:
        variance_discount: The share of its weight that a row keeps at each step, in the noise.
        evidence_discount: The same, in the evidence.
        evidence_power: The power to which the evidence is raised.
        evidence_degrees: The most degrees of freedom of the Student-t that scores a candidate.
        forecast_degrees: The most degrees of freedom of a forecast.
        outlier_threshold: The squared standardised error past which a row is a surprise.
        root_log_odds: The prior log odds of the root scale against the raw one.
        log_log_odds: The same for the log scale.
        between_model_share: How much of the variance between candidates a forecast takes on.
        variance_inflation: A forecast's variance is multiplied by this...
        inflation_by_lead: ...and by one more than this times the lead over the rows seen.
        holdout_steps: The steps for which a copy of the state is frozen to forecast; or 0.
        holdout_weight: What each of those forecasts counts for in the evidence.
        intermittent_evidence_power: `evidence_power` for a series that is often at its floor.
        intermittent_gain_penalty: What such a series takes from the log odds of a gain of 1.
        full_weight_threshold: That past which a row counts for less, if this is lower.
        trend_sd: The uncertainty of a trend's going on, as a share of what it adds to a forecast.
        effect_sd: The prior of an input's largest effect, on the log scale; or 0 for none.
        recurrence_log_odds: The prior log odds that a date has an effect of its own.
        smoothing_gain: That of the exponential smoothing that an intermittent series also runs.
        smoothing_log_odds: Its prior log odds against the filters.
        smoothing_evidence_power: The power to which its evidence is raised.
        smoothing_least_share: Its least weight, where the filters have found no season.
        lent_rows: For how many of a series' own rows the others' evidence counts.
        dispersion_sales: For how many sales the prior of an intermittent count's dispersion counts.
        volatility_discount: Unused, but files and pickles of format 3 have it.
        volatility_power: The same.
        surprise_memory: What a row that is no outlier keeps of a run of surprises.
    """

    variance_discount: float
    evidence_discount: float
    evidence_power: float
    evidence_degrees: float
    forecast_degrees: float
    outlier_threshold: float
    root_log_odds: float
    log_log_odds: float
    between_model_share: float
    variance_inflation: float
    inflation_by_lead: float
    holdout_steps: float
    holdout_weight: float
    intermittent_evidence_power: float
    intermittent_gain_penalty: float
    full_weight_threshold: float = math.inf
    trend_sd: float = 0.0
    effect_sd: float = 0.0
    recurrence_log_odds: float = 0.0
    smoothing_gain: float = 0.0
    smoothing_log_odds: float = 0.0
    smoothing_evidence_power: float = 0.0
    smoothing_least_share: float = 0.0
    lent_rows: float = 0.0
    dispersion_sales: float = 0.0
    volatility_discount: float = 0.0
    volatility_power: float = 0.0
    surprise_memory: float = 0.0


class Sections(NamedTuple):
    """Where each part of a record starts, after its scalars and its seasonal indices.

    Attributes:
        surprises: For each step of a short season, the side on which it last surprised.
        holdout: For each step of the first season, the holdout's errors and their number.
        dates: The entries of the dates that may have effects.
        cycles: The hurdle's zeros and rows, for each step of its seasons.
        evidence: The rows that it lends, and their log score under each candidate and scale.
        inputs: Each input's record.
        end: The record's length.
    """

    surprises: int = SCALARS
    holdout: int = SCALARS
    dates: int = SCALARS
    cycles: int = SCALARS
    evidence: int = SCALARS
    inputs: int = SCALARS
    end: int = SCALARS


class Plan(NamedTuple):
    """The candidates, as kernels take them.

    Attributes:
        constants: What they share.
        inputs: How many regressors there are, besides the curves' and the seasons'.
        starts: Where each group's block starts, and at last where the series ends.
        sizes: Each group's number of states. One without seasons has no harmonics.
        tabled: How many of the tables each group has: all or none.
        dynamics: Of shape (groups, 7, LANES), from NOISE to LOG_PRIOR.
        priors: The first variance of each state and then of each table's entries, of shape
            (groups, states + tables, LANES).
        drifts: What is added to those: to a state at each step, to an entry at each cycle.
        harmonics: For each of those states, its cycles a step and its lag in cycles.
        tables: For each table of dummies, its PERIOD, ENTRIES and FIRST_ENTRY.
        cycles: The same for each season of the hurdle.
        roles: Of shape (inputs, ROLE_FIELDS).
        curves: Of shape (curves, CURVE_FIELDS).
        sections: The parts of a record.
        short_harmonics: How many harmonic states the first season has, if it has them all; or 0.
        date_span: How many days a step covers, if dates have effects; or 0.
        ceiling: The most that the series can be, measured from its floor.
        allows_refunds: Whether a rare negative count leaves the floor in place.
        indices: As `tables`, for the parts of each season that has indices.
        are_years: For each of those, whether its parts go by the day of the year.
    """

    constants: Constants
    inputs: int
    starts: np.ndarray
    sizes: np.ndarray
    tabled: np.ndarray
    dynamics: np.ndarray
    priors: np.ndarray
    drifts: np.ndarray
    harmonics: np.ndarray
    tables: np.ndarray
    cycles: np.ndarray = np.zeros((0, 3))
    roles: np.ndarray = np.zeros((0, ROLE_FIELDS))
    curves: np.ndarray = np.zeros((0, CURVE_FIELDS))
    sections: Sections = Sections()
    short_harmonics: int = 0
    date_span: int = 0
    ceiling: float = math.inf
    allows_refunds: bool = False
    indices: np.ndarray = np.zeros((0, 3))
    are_years: tuple[bool, ...] = (False,) * MOST_CYCLES


class Steps(NamedTuple):
    """Rows, sorted by series.

    Attributes:
        slots: The series that have rows.
        bounds: Where each one's rows start, and where the last one's end.
        positions: Each row's step on its series' clock.
        phases: The same on the wall clock, which the seasons follow.
        inputs: Of shape (rows, inputs).
        dates: If dates have effects, those of each row, in the order in which they explain it.
            Each is its entry times `PLACEMENTS`, plus the placement that the row would be for it.
    """

    slots: np.ndarray
    bounds: np.ndarray
    positions: np.ndarray
    phases: np.ndarray
    inputs: np.ndarray
    dates: np.ndarray = np.zeros((0, 3), dtype=np.int64)


class Scratch(NamedTuple):
    """A thread's working memory.

    Attributes:
        regressors: What multiplies each state in the row at hand.
        units: The unit of each input in that row.
        entries: The entry of each table that the row falls in.
        cycle_entries: The same for the hurdle's seasons.
        index_entries: And for the seasonal indices.
        dates: Its own, as in `Steps`.
        modulation: The wave that each curve rides on.
        gains: For each group, a vector for each state.
        row_variances: For each group, the row's variance in units of the noise.
        means: Each candidate's forecast, of shape (groups, SCALES, LANES).
        variances: Their variances.
        weights: Their shares.
        lent_log_odds: What other series add to their log odds.
        averages: Their average, of shape (SCALES, AVERAGES).
        forecast: Room for one forecast.
        conditioned: Room for a state under other priors.
        priors: Each input's prior mean and variance there, and those that the row at hand needs.
        moments: Room for one set of `MOMENTS`.
        spare: Room for a curve's covariance.
    """

    regressors: np.ndarray
    units: np.ndarray
    entries: np.ndarray
    cycle_entries: np.ndarray
    index_entries: np.ndarray
    dates: np.ndarray
    modulation: np.ndarray
    gains: np.ndarray
    row_variances: np.ndarray
    means: np.ndarray
    variances: np.ndarray
    weights: np.ndarray
    lent_log_odds: np.ndarray
    averages: np.ndarray
    forecast: np.ndarray
    conditioned: np.ndarray
    priors: np.ndarray
    moments: np.ndarray
    spare: np.ndarray

    @classmethod
    def of(cls, plan: Plan) -> "Scratch":
        states, groups = int(plan.sizes.max()), len(plan.sizes)
        means, variances, weights, lent_log_odds = np.zeros((4, groups, SCALES, LANES))
        return cls(
            regressors=np.zeros(states),
            units=np.ones(plan.inputs),
            entries=np.zeros(len(plan.tables), dtype=np.intp),
            cycle_entries=np.zeros(len(plan.cycles), dtype=np.intp),
            index_entries=np.zeros(len(plan.indices), dtype=np.intp),
            dates=np.full(MOST_DATES, NO_DATE),
            modulation=np.ones(len(plan.curves)),
            gains=np.zeros((groups, states * LANES)),
            row_variances=np.zeros((groups, LANES)),
            means=means,
            variances=variances,
            weights=weights,
            lent_log_odds=lent_log_odds,
            averages=np.zeros((SCALES, AVERAGES)),
            forecast=np.zeros(FORECAST_FIELDS),
            conditioned=np.empty(plan.starts[-1] if plan.inputs else 0),
            priors=np.zeros((2, plan.inputs, 2)),
            moments=np.zeros(MOMENTS),
            spare=np.empty((MOST_KNOTS + 1) * MOST_KNOTS * LANES),
        )


@inlined
def get(block: np.ndarray, vector: int) -> Any:
    return load(block, vector * LANES)


@inlined
def put(block: np.ndarray, vector: int, lanes: Any) -> None:
    store(block, vector * LANES, lanes)


@inlined
def covariance_row(size: int, state: int) -> int:
    """The vector at which a state's row of the triangle starts. Past the last are the tables."""
    return MEANS + SCALES * size + state * (state + 1) // 2


@inlined
def covariance_at(size: int, one: int, other: int) -> int:
    return covariance_row(size, max(one, other)) + min(one, other)


@inlined
def entries_of(table: np.ndarray) -> range:
    return range(int(table[FIRST_ENTRY]), int(table[FIRST_ENTRY] + table[ENTRIES]))


@inlined
def scaling_at(column: int) -> int:
    """Where an input's centre and units start in a state."""
    return FACTS + PER_INPUT * column


@inlined
def recent_rows(series: np.ndarray) -> float:
    """The discounted number of rows from which the noise is estimated, and at least 1."""
    return float(max(series[RECENT_ROWS], 1.0))


@inlined
def date_at(plan: Plan, place: int) -> int:
    """Where a date's entry starts in a record."""
    return plan.sections.dates + PER_DATE * place


@inlined
def input_at(plan: Plan, column: int) -> int:
    """Where an input's part of a record starts."""
    return plan.sections.inputs + PER_RECORDED_INPUT * column


@inlined
def moments_at(plan: Plan, column: int, measure: int) -> int:
    """Where one set of an input's moments starts in the pool."""
    return plan.sections.inputs - plan.sections.evidence + (column * MEASURES + measure) * MOMENTS


@inlined
def discounted_count(discount: float, rows: float) -> float:
    return float((1 - discount**rows) / (1 - discount))


@inlined
def sigmoid(log_odds: float) -> float:
    return 1.0 / (1.0 + math.exp(min(-log_odds, 700.0)))
