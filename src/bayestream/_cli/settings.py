"""The one table of model settings: each row is a constructor's argument, and the flag for it.

To add a flag, add a row. Every command that builds a model then has it, passes it to the models
whose constructors take it, refuses it for the others, and checks it against a saved model.
"""

import math
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click

import bayestream as bs
from bayestream._core.errors import NO_VALUE


@dataclass(frozen=True)
class Setting:
    """A constructor's argument, as the command line takes it.

    Attributes:
        name: The argument's name, from which the flag's follows.
        metavar: What `--help` calls the value. Without one, the flag takes none, and gives True.
        parse: From text to a value, as for an `Option`.
        argument: From that value to what the constructor takes.
        canonical: From an argument to a value that is equal for all its spellings, as `7d` and
            `1w` are. It is None where the argument is as good as not given.
        of_series: Whether `forecast` has the flag too.
    """

    name: str
    metavar: str | None
    help: str
    parse: Callable[[str], Any] | None = None
    argument: Callable[[Any], Any] = lambda value: value
    canonical: Callable[[Any], object] = lambda value: None if value is False else value
    of_series: bool = False


def whole_number(least: int, most: int | None = None, of: str = "") -> click.IntRange:
    """Click's own type would say that `3mo` "is not a valid integer range"."""
    kind = click.IntRange(least, most)
    kind.name = f"whole number of {of}" if of else "whole number"
    return kind


def number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def one_target(text: str) -> str:
    """A series with no inputs is named alone, and then a name with spaces needs no backticks."""
    return f"`{text}`" if re.fullmatch(r"\w+(?: +\w+)+", text) else text


def _formula(text: str) -> str:
    given = click.get_current_context().params
    # The formula's parser has its own advice for `y = x`.
    if not (re.search("[~=]", text) or given.get("forecaster") or given.get("horizon")):
        raise ValueError(
            f"{text!r:.80} has no ~. To forecast that column from its own past, add --forecaster. "
            'Otherwise put the whole formula in quotes: -f "y ~ a + b".'
        )
    return one_target(text)


def _combine(text: str) -> str:
    if text.lower() == "count":
        raise ValueError("to count rows, sum a test that they all pass, such as -f 'I(units > 0)'.")
    return str(click.Choice(["sum", "mean", "last"], case_sensitive=False)(text))


def _prior(text: str) -> float | str:
    prior = number_or_text(text.lower())
    if prior in ("auto", "ridge", "flat") or (isinstance(prior, float) and 0 < prior < math.inf):
        return prior
    raise ValueError(f"{text!r} is not auto, ridge, flat or a positive standard deviation.")


def _seasons(text: str) -> tuple[float, ...]:
    try:
        lengths = [] if text.lower() == "none" else map(float, text.split(","))
        return tuple(int(length) if length.is_integer() else length for length in lengths)
    except ValueError:
        raise ValueError(
            f"{text!r:.80} is not lengths in steps, such as 24,168, or none."
        ) from None


def _floor(text: str) -> float | str:
    floor = number_or_text(text.lower())
    if floor in ("auto", "none") or (isinstance(floor, float) and math.isfinite(floor)):
        return floor
    raise ValueError(f"{text!r:.80} is not auto, none or a number.")


def _terms(formula: str) -> object:
    from bayestream._formula.design import Design
    from bayestream._formula.formula import completed

    design = Design(completed(formula))
    return design.meaning, design.formula.has_dot


def _time_span(value: str | float) -> object:
    from bayestream._models.forgetting import Span

    return Span.of("A span of time", value)


_TABLE = (
    Setting("formula", "FORMULA", 'The model, as in "y ~ x + store".', _formula, canonical=_terms),
    Setting(
        "prior",
        "auto|ridge|flat|STD",
        "auto, the default, shrinks only what the rows cannot measure. ridge is for predicting "
        "from many columns, flat is least squares, and a number is a Normal prior of that "
        "standard deviation on each coefficient.",
        _prior,
        argument=lambda prior: bs.NormalPrior(std=prior) if isinstance(prior, float) else prior,
    ),
    Setting(
        "missing",
        "skip|indicate",
        "Skip a row with a missing input (the default), or give being missing its own effect.",
    ),
    Setting(
        "likelihood",
        "NAME",
        "bernoulli for yes or no, poisson or negative_binomial for counts, gamma for positive "
        "amounts, tweedie for amounts that may be 0, student for numbers with outliers, or normal.",
        lambda name: name.lower().replace("-", "_"),
    ),
    Setting(
        "noise",
        "FORMULA",
        'With --likelihood normal or student, what the noise depends on, as in "~ x".',
        canonical=_terms,
    ),
    Setting(
        "cluster",
        "COLUMN",
        "Let effects' intervals allow for any dependence among the rows that share a value of "
        "this column, such as a user's.",
    ),
    Setting("robust", None, "Let effects' intervals allow for unequal noise and sampling weights."),
    Setting("noise_std", "STD", "The noise, if known. Otherwise it is learned.", click.FLOAT),
    Setting(
        "half_life",
        "ROWS|TIME",
        "Let old rows fade: a number of rows, or with --time a duration such as 7d.",
        number_or_text,
        canonical=_time_span,
    ),
    Setting("window", "ROWS", "Use only the latest rows.", whole_number(1, of="rows")),
    Setting("time", "COLUMN", "The column that says when each row happened."),
    Setting(
        "max_gap",
        "TIME",
        "Refuse a jump in --time longer than this, such as 30d.",
        number_or_text,
        canonical=_time_span,
    ),
    Setting(
        "delay",
        "ROWS",
        "How many further rows arrive before a row's target is known.",
        lambda text: whole_number(0, of="rows")(text) or None,
        canonical=lambda rows: rows or None,
    ),
    Setting(
        "every",
        "STEP",
        "A series' step, such as 30min, 1d or 1mo.  [default: read from the rows]",
        lambda text: int(text) if text.isdecimal() else text,
        of_series=True,
    ),
    Setting(
        "seasons",
        "STEPS,...|none",
        "The lengths of its seasons, such as 24,168.  [default: by the step]",
        _seasons,
        canonical=lambda lengths: sorted(map(float, lengths)),
        of_series=True,
    ),
    Setting("zone", "NAME", "Seasons follow this clock, as in Europe/London.", of_series=True),
    Setting(
        "floor",
        "auto|none|NUMBER",
        "The least that it can be.  [default: 0, until a value is negative]",
        _floor,
        argument=lambda floor: None if floor == "none" else floor,
        of_series=True,
    ),
    Setting("ceiling", "NUMBER", "The most that it can be.", float, of_series=True),
    Setting(
        "absent",
        "auto|zero|unknown",
        "What a step with no row means: that nothing happened, or that its value is unknown.  "
        "[default: unknown, unless zeros were clearly left out]",
        of_series=True,
    ),
    Setting(
        "combine",
        "sum|mean|last",
        "Join the rows of one step: sum transactions, average readings, or let the last revision "
        "win. Times between steps need --every.",
        _combine,
        of_series=True,
    ),
)
SETTINGS = {setting.name: setting for setting in _TABLE}
# Arguments of methods, which messages name, and for which a command has a flag of the same name.
_OTHER_FLAGS = ("over", "relative", "anytime", "origin", "horizon")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_typed(name: str, value: Any = NO_VALUE) -> str:
    """A setting as the user would type it: `--half-life`, or `--half-life 7d`."""
    if name not in {*SETTINGS, *_OTHER_FLAGS} and value is NO_VALUE:
        return name
    if value is NO_VALUE or value is True:
        return flag(name)
    if isinstance(value, list | tuple):
        value = ",".join(f"{number:.15g}" for number in value) or None
    shown = f"{value:.15g}" if isinstance(value, float) else "none" if value is None else str(value)
    return f"{flag(name)} {shlex.quote(shown)}"
