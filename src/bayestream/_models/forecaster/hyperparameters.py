"""The bank of candidate models for each kind of step. The values are in hyperparameters.toml."""

import tomllib
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from bayestream._core.schema import PROBABILITY, ListOf, Range, read_json, require
from bayestream._jit.vectors import LANES
from bayestream._models.forecaster.frequency import DAY, WEEK, Step
from bayestream._models.forecaster.kernels.layout import Constants


class Candidate(NamedTuple):
    """One dynamic linear model. Standard deviations (`_sd`) are in units of the series' noise.

    Attributes:
        level_gain: The share of an error that would stay in the level, were there no other state.
        slope_sd: The slope's prior.
        slope_shock_sd: The change in the slope at a step.
        damping: The share of the slope that is left after a step.
        ar_shock_sd: The shock to an AR(1) deviation from the level.
        ar_coefficient: The share of that deviation that is left after a step.
        season_sd: The prior of a season's harmonics together.
        season_shock_sd: Their change over a cycle.
        table_sd: The prior of each entry in a long season's table of dummies.
        table_shock_sd: Its change over a cycle.
        curve_sd: The prior of an input's curve at each knot.
        curve_shock_sd: The change in its line over a day.
        log_prior: The log of the candidate's prior weight, but for a constant.
    """

    level_gain: float
    slope_sd: float = 0.0
    slope_shock_sd: float = 0.0
    damping: float = 1.0
    ar_shock_sd: float = 0.0
    ar_coefficient: float = 0.0
    season_sd: float = 0.0
    season_shock_sd: float = 0.0
    table_sd: float = 0.0
    table_shock_sd: float = 0.0
    curve_sd: float = 0.0
    curve_shock_sd: float = 0.0
    log_prior: float = 0.0


class Bank(NamedTuple):
    """The candidates for one kind of step. Each list fills whole vectors.

    Attributes:
        name: Such as `"monthly"`.
        constants: What the kernels need besides the candidates.
        plain: The candidates without seasons.
        seasonal: Those with seasons.
        harmonics: How many a long season has.
        harmonic_decay: The power of its number by which a harmonic's variance falls.
        later_season_scale: The prior of each season after the shortest, as a share of that one's.
        later_season_shock_scale: The same for its shocks.
        month_length_sd: The prior effect of one more day in a month; 0 leaves it out.
        separate_holidays: 1 gives each holiday a coefficient, and 0 one to them all.
        large_curve_scale: With curves, each seasonal candidate has a twin whose `curve_sd` is so
            many times its own.
        lingering_scale: The prior of a moving average's curve, as a share of `curve_sd`.
        by_hour_scale: The same for how a curve varies with the hour.
        knot_shock_scale: A knot's change over a day, as a share of its prior.
    """

    name: str
    constants: Constants
    plain: Sequence[Candidate]
    seasonal: Sequence[Candidate]
    harmonics: float
    harmonic_decay: float
    later_season_scale: float = 1.0
    later_season_shock_scale: float = 1.0
    month_length_sd: float = 0.0
    separate_holidays: float = 0.0
    large_curve_scale: float = 1.0
    lingering_scale: float = 0.0
    by_hour_scale: float = 0.0
    knot_shock_scale: float = 0.0


_STRUCTURE = Bank._fields[4:]
_SIZE, _LOG_ODDS, _UNDER_ONE = Range(0, 1000), Range(-1000, 1000), Range(0, 0.99999)
_RANGES = {
    **dict.fromkeys(("variance_discount", "evidence_discount"), Range(0.5, 1)),
    **dict.fromkeys(
        ("damping", "smoothing_gain", "smoothing_least_share", "surprise_memory"), PROBABILITY
    ),
    **dict.fromkeys(("level_gain", "ar_coefficient"), _UNDER_ONE),
    **dict.fromkeys(
        ("evidence_degrees", "outlier_threshold", "full_weight_threshold"), Range(1, 1000)
    ),
    "forecast_degrees": Range(3, 1000),
    "variance_inflation": Range(0.01, 100),
}


def _range_of(name: str) -> Range:
    return _RANGES.get(name, _LOG_ODDS if name.endswith(("log_odds", "log_prior")) else _SIZE)


_CANDIDATES = {name: ListOf(_range_of(name)) for name in Candidate._fields}
_SCHEMA = {"name": str, "plain": _CANDIDATES, "seasonal": _CANDIDATES} | {
    name: _range_of(name) for name in (*Constants._fields, *_STRUCTURE)
}


def _family(
    count: int, level_gains: Sequence[float], log_prior_tilt: float = 0.0, **shared: float
) -> list[Candidate]:
    first, (slowest, fastest) = Candidate(0.0, **shared), level_gains
    return [
        first._replace(
            level_gain=float(root**2),
            log_prior=first.log_prior + log_prior_tilt * rank / (count - 1),
        )
        for rank, root in enumerate(np.linspace(slowest**0.5, fastest**0.5, count))
    ]


def _bank(name: str, values: Mapping[str, Any], *candidates: Sequence[Candidate]) -> Bank:
    constants = Constants(**{key: float(values[key]) for key in Constants._fields if key in values})
    plain, seasonal = candidates
    return Bank(name, constants, plain, seasonal, *(float(values[field]) for field in _STRUCTURE))


def bank_of(name: str, values: Mapping[str, Any]) -> Bank:
    """From all the values that the data file gives a bank."""
    inherited = {name: values[name] for name in Candidate._fields if name in values}
    plain, seasonal = (
        [one for family in values[part] for one in _family(**inherited | family)]
        for part in ("plain", "seasonal")
    )
    return _bank(name, values, plain, seasonal)


def published(format_2: bool = False) -> dict[str, dict[str, Any]]:
    """Each bank's values in the data file."""
    text = resources.files(__package__).joinpath("hyperparameters.toml").read_text("utf-8")
    tables = tomllib.loads(text)
    shared, former = tables.pop("shared"), tables.pop("format_2")
    for values in tables.values():
        for family in (*values["plain"], *values["seasonal"]):
            former_count = family.pop("format_2_count", family["count"])
            family["count"] = former_count if format_2 else family["count"]
    return {name: shared | values | (former if format_2 else {}) for name, values in tables.items()}


@cache
def banks(format_2: bool = False) -> dict[str, Bank]:
    return {name: bank_of(name, values) for name, values in published(format_2).items()}


def bank_for(step: Step, seasons: Sequence[float]) -> Bank:
    return banks()[_kind_of(step, seasons)]


def _kind_of(step: Step, seasons: Sequence[float]) -> str:
    """By the step, or for times that are numbers, by the shortest season."""
    if not step.is_dated:
        if not seasons:
            return "yearly"
        named = {7: "daily", 52: "weekly", 365: "daily"}.get(round(seasons[0]))
        if named is not None:
            return named
        return "quarterly" if seasons[0] < 7 else "monthly" if seasons[0] <= 13 else "hourly"
    for shorter_than, name in ((DAY, "hourly"), (WEEK, "daily"), (4 * WEEK, "weekly")):
        if step.length < shorter_than:
            return name
    if step.length < 12 * WEEK:
        return "monthly"
    return "quarterly" if seasons or step.length < 40 * WEEK else "yearly"


def state_of(bank: Bank) -> dict[str, Any]:
    """As JSON, with each number under its name."""
    state = bank._asdict() | bank.constants._asdict()
    del state["constants"]
    for part in ("plain", "seasonal"):
        columns = np.array(state[part], dtype=float).T.tolist()
        state[part] = dict(zip(Candidate._fields, columns, strict=True))
    return state


def restored(state: Any) -> Bank:
    # The first files of format 3 lack this one.
    state = {"surprise_memory": 0.0, **state}
    read_json(_SCHEMA, state, "hyperparameters")
    candidates = []
    for part in ("plain", "seasonal"):
        columns = (state[part][field] for field in Candidate._fields)
        candidates.append([Candidate(*row) for row in zip(*columns, strict=True)])
        require(len(candidates[-1]) in range(LANES, 9 * LANES, LANES), "it lacks candidates")
    return _bank(state["name"], state, *candidates)
