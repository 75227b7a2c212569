"""A forecast split into its level, trend, seasons and terms; and the effect of changing inputs."""

from typing import NamedTuple

import numpy as np

from bayestream._distributions.anytime import Difference
from bayestream._formula.design import Design
from bayestream._formula.layout import Block
from bayestream._models.forecaster.kernels import components
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.kernels.layout import Scratch
from bayestream._models.forecaster.marginals import back_transformed
from bayestream._models.forecaster.outlook import Outlook
from bayestream._models.forecaster.panel import Panel
from bayestream._models.forecaster.plan import (
    harmonics_of,
    input_centres,
    input_records,
    season_of_dates,
    tabled_seasons,
)
from bayestream._models.forecaster.predictive import Forecast
from bayestream._models.forecaster.regressors import terms_of
from bayestream._models.forecaster.settings import Settings

_LEVEL, _TREND, _FIRST_SEASON = range(3)
_BATCH_ROWS = 2048
# A term that is the outermost of these is 0 in some rows, whether or not they have come yet.
_MAY_BE_ZERO = ("max", "min", "holiday", "is", "is not", "<", "<=", ">", ">=", "==", "!=")


class _Split(NamedTuple):
    """Some rows' forecasts, in the series' own units.

    Attributes:
        parts: What each state, table and extra adds, of shape (rows, parts). Where effects
            multiply, each has its share of how far they move the baseline together.
        whole: The sum of the parts and the baseline.
        variances: That of the sum of the inputs' parts.
    """

    parts: np.ndarray
    whole: np.ndarray
    variances: np.ndarray


def _split(
    outlook: Outlook, rows: np.ndarray, references: np.ndarray, scopes: np.ndarray
) -> _Split:
    plan, fields = outlook.plan, outlook.forecasts[rows]
    states = int(plan.sizes.max())
    first_extra = states + len(plan.tables)
    on_scales = np.zeros((len(rows), at.SCALES, first_extra + components.EXTRAS))
    shares = np.zeros((len(rows), at.SCALES))
    series = outlook.states, outlook.records, outlook.pool, outlook.steps
    given = rows, outlook.slots[rows], fields[:, at.FAMILY] == at.INTERMITTENT, references, scopes
    components.decompose(
        plan, *series, *given, (on_scales, shares, np.zeros(states)), Scratch.of(plan)
    )
    baseline, found = first_extra + components.BASELINE, np.zeros((2, 1))
    parts, unit, ceiling = 0.0, fields[:, at.FORECAST_UNIT], fields[:, at.INVERSE_CEILING]
    for scale in range(at.SCALES):
        on_scale = on_scales[:, scale]
        level, whole = on_scale[:, baseline], on_scale[:, : baseline + 1].sum(axis=1)
        (low, slope), (high, slope_at_whole) = (
            back_transformed(scale, end, whole, ceiling) for end in (level, whole)
        )
        is_apart = np.abs(whole - level) > 1e-6
        slope = np.where(is_apart, (high - low) / np.where(is_apart, whole - level, 1), slope)
        parts = parts + on_scale[:, :baseline] * (shares[:, scale] * slope * unit)[:, None]
        spread = np.sqrt(on_scale[:, first_extra + components.INPUT_VARIANCE]) * slope_at_whole
        found = found + np.array([high, spread]) * shares[:, scale] * unit
    return _Split(np.asarray(parts), found[0], found[1] ** 2)


def _may_be_zero(block: Block) -> bool:
    return bool(block.categories) or any(
        atom.shape != "plain" or atom.argument[0] in _MAY_BE_ZERO for atom in block.powers
    )


def _references(panel: Panel, design: Design, outlook: Outlook) -> np.ndarray:
    """For each series, its inputs at 0 if they can be, and otherwise at their means."""
    records = input_records(outlook.records, outlook.plan)
    columns = np.array([regressor.column for regressor in panel.regressors], dtype=np.intp)
    by_form = [_may_be_zero(block) for block, _ in design.columns[design.has_intercept :]]
    # A moving average is at its source's reference.
    sources = np.where(outlook.plan.roles[:, at.RETENTION] > 0, columns, np.arange(len(columns)))
    recorded = records[:, sources]
    spans_zero = (recorded[..., at.LEAST] <= 0) & (recorded[..., at.MOST] >= 0)
    is_flag = (recorded[..., at.LEAST] == 1) & (recorded[..., at.MOST] == 1)
    is_zero = np.array([*by_form, True])[columns] | spans_zero | is_flag
    return np.where(is_zero, 0.0, recorded[..., at.INPUT_MEAN])


def names_of(panel: Panel, design: Design) -> list[str]:
    """The columns of `explain`. The first three kinds are `_LEVEL`, `_TREND` and the seasons."""
    names = ["level", "trend", *(f"season_{length:.5g}" for length in panel.seasons)]
    curves = {column + design.has_intercept for column in terms_of(design).curves}
    for term in design.terms[design.has_intercept :]:
        name = f"s({term.name})" if curves.intersection(term.columns) else term.name
        names.append(f"{name} (input)" if name in (*names, "closed") else name)
    return names


def _columns_of(panel: Panel, design: Design) -> np.ndarray:
    """The column of `explain` for each state and table, and for the dates."""
    seasons, first_term = panel.seasons, _FIRST_SEASON + len(panel.seasons)
    longest = first_term - 1 if seasons else _LEVEL
    columns = np.full(panel.inputs + 1, longest)
    for part, term in enumerate(design.terms[design.has_intercept :], first_term):
        columns[term.columns - design.has_intercept] = part
    inputs = columns[[regressor.column for regressor in panel.regressors]]
    curved, knots = panel.plan.curves[:, [at.CURVE_INPUT, at.CURVE_KNOTS]].astype(np.intp).T
    of_seasons = [season for season, _, _ in harmonics_of(seasons, panel.bank.harmonics)]
    of_seasons += tabled_seasons(panel.bank, seasons)
    of_seasons.append(season_of_dates(panel.calendar.step, seasons) or 0)
    rest = np.minimum(_FIRST_SEASON + np.array(of_seasons), longest)
    return np.concatenate([[_LEVEL, _TREND, _LEVEL], inputs, inputs[curved].repeat(knots), rest])


def explained(panel: Panel, design: Design, outlook: Outlook) -> tuple[np.ndarray, np.ndarray]:
    """Each row's parts under `names_of`, and what its chance of a structural zero takes away."""
    references, names = _references(panel, design, outlook), names_of(panel, design)
    to_columns, rows = (
        np.eye(len(names))[_columns_of(panel, design)],
        np.arange(len(outlook.places)),
    )
    parts = np.concatenate(
        [
            _split(
                outlook, batch, references[outlook.slots[batch]], outlook.steps.inputs[batch]
            ).parts
            @ to_columns
            for batch in np.array_split(rows, len(rows) // _BATCH_ROWS + 1)
        ]
    )
    parts[:, _TREND : _FIRST_SEASON + len(panel.seasons)] *= (
        1 - outlook.forecasts[:, at.SMOOTHING_SHARE, None]
    )
    for season in range(len(outlook.plan.indices)):
        parts[:, _FIRST_SEASON + season] += outlook.forecasts[:, at.INDEX_EFFECTS + season]
    mean, base = Forecast(outlook.forecasts, panel.settings).mean, panel.settings.base
    chance = outlook.forecasts[:, at.ZERO_CHANCE]
    closed = -(mean - base) * chance / (1 - chance)
    parts[:, _LEVEL] += mean - closed - parts.sum(axis=1)
    return parts, closed


def difference(outlook: Outlook, settings: Settings, relative: bool) -> Difference:
    """The first of two rows at one time, less the second. The outlook is without noise."""
    rows, plan = np.argsort(outlook.places), outlook.plan
    inputs = outlook.steps.inputs[rows]
    # A lasting change reaches the moving averages too.
    lingers = plan.roles[:, at.RETENTION] > 0
    inputs[:, lingers] = inputs[:, plan.roles[lingers, at.SOURCE].astype(np.intp)]
    outlook.steps.inputs[rows] = inputs
    moves = np.abs(inputs - input_centres(outlook.states, plan)[outlook.slots[0]])
    scope = np.where(moves[0] > moves[1], *inputs)
    found = _split(outlook, rows, inputs[::-1].copy(), np.array([scope, scope]))
    chances = 1 - outlook.forecasts[rows, at.ZERO_CHANCE]
    first, second = chances * found.whole + settings.base
    fields = outlook.forecasts[rows[1]].copy()
    fields[at.ZERO_CHANCE] = 0.0
    curve = Forecast(fields[None], settings)
    # An effect goes as this power of the level, which is uncertain too: 0 if it adds, 1 if it
    # multiplies.
    power = fields[at.WEIGHT + at.LOG] + fields[at.WEIGHT + at.ROOT] / 2
    relative_sd = curve.std[0] / (abs(curve.mean[0] - settings.base) or 1.0)
    # A slow seller's level is not the filters' alone.
    is_intermittent = fields[at.FAMILY] == at.INTERMITTENT
    level = chances[1] * fields[at.LOCATION] + settings.base if is_intermittent else second
    of_level = (first - second) * (1 - power if relative else power) * relative_sd
    spread = np.hypot(chances[0] * np.sqrt(found.variances[0]), of_level)
    divisor = level if relative else 1.0
    degrees = outlook.states[outlook.slots[0], 0, at.RECENT_ROWS]
    mean, scale = float((first - second) / divisor), float(spread / abs(divisor))
    # The evidence and the noise are discounted, so the model counts as one that forgets.
    return Difference(mean, scale, float(max(degrees, 1.0)), None)
