"""Findings, and which options to try for one, given the model's settings and its target."""

import shlex
from typing import Any, NamedTuple

from bayestream._evaluation.diagnostics import TargetShape
from bayestream._formula.expressions import quoted
from bayestream._models.description import Description, Outcome

# A fault is named only if chance would give it more rarely than this.
RARE = 0.001
_OF_A_GRID = "Try another likelihood, wider or finer axes, or a change_probability."
_KEEPS_THE_MEAN = "which keeps the mean right"


class Finding(NamedTuple):
    """One thing to know.

    Attributes:
        kind: A fixed word for programs; docs/evaluation.md lists them.
        headline: The finding in a few words.
        evidence: The figures behind it.
        advice: What to try; empty if all is well.
        options: Alternatives that complete the advice. Each is quoted for a shell, and must be
            shown on a line of its own, so that it runs when it is pasted.
    """

    kind: str
    headline: str
    evidence: str
    advice: str = ""
    options: tuple[str, ...] = ()

    def as_json(self) -> dict[str, Any]:
        advice = f"{self.advice} {' or '.join(self.options)}".strip()
        return self._asdict() | {"advice": advice}


def on_risks(model: Description) -> str:
    curves = "Try s(x) for an input whose effect may bend, or a term that the formula lacks."
    start = "The first rows' risks are rough, and --warm-up leaves them out."
    return f"{curves} {_if_drifting(model)} {start}" if can_forget(model) else _OF_A_GRID


def on_labels(model: Description, column: str) -> tuple[str, tuple[str, ...]]:
    """The advice, and its options."""
    if model.forecasts or model.keys:
        return "Look at those rows for a mistake or a change, or give them a longer history.", ()
    options, likelihood = [f"--by {shlex.quote(column)}"], likelihood_of(model)
    if column not in model.design.kinds:
        options.insert(0, f"-f {shlex.quote(f'{model.formula} + {quoted(column)}')}")
    noise = f"--noise {shlex.quote(f'~ {quoted(column)}')}"
    if likelihood in ("normal", "student") and can_forget(model):
        options.insert(0, noise)
    elif likelihood is None and _could_be_a_glm(model):
        options.insert(0, f"--likelihood normal {noise}")
    return "Their mean or their noise may differ from the others'. Try:", tuple(options)


def on_errors(model: Description) -> str:
    common = (
        "what the rows have in common: an earlier value of the target as a column, a trend, or a "
        "cycle with fourier()."
    )
    if model.forecasts:
        return "Check that --seasons has every cycle of the series."
    if not can_forget(model):
        return f"Try adding {common}"
    adaptive = "--adaptive, which follows such errors, or " * (likelihood_of(model) is None)
    return f"Try {adaptive}{_faster_forgetting(model)}. Or add {common}"


def on_family(model: Description, target: TargetShape) -> str:
    """The likelihood for a target that is often 0 or skewed to the right, if there is one."""
    function = model.design.target_function
    is_of_numbers = model.outcome is Outcome.NUMBER and not model.forecasts
    suits = likelihood_of(model) in ("gamma", "tweedie") or function not in (None, "log1p", "sqrt")
    if suits or not (is_of_numbers and target.is_amount and not target.is_zero_or_one):
        return ""
    if not (target.is_often_zero or target.skew > 0):
        return ""
    raw = f" with {quoted(str(model.target))} itself as the target" if function else ""
    if target.is_count:
        return f"The target looks like counts. Try --likelihood negative_binomial{raw}."
    if target.zeros:
        sort = "often 0" if target.is_often_zero else "skewed, and may be 0"
        return f"The target is {sort}. Try --likelihood tweedie{raw}, {_KEEPS_THE_MEAN}."
    return f"The target is positive and skewed. Try --likelihood gamma{raw}, {_KEEPS_THE_MEAN}."


def on_intervals(model: Description, target: TargetShape, kind: str) -> str:
    """For a finding of the kind `too_narrow`, `too_wide` or `wrong_shape`."""
    if kind == "too_narrow" and likelihood_of(model) == "poisson" and can_forget(model):
        return "The counts vary more than a Poisson's do. Try --likelihood negative_binomial."
    if model.forecasts:
        return (
            "A forecast needs a few seasons of history before its band settles. Try --warm-up to "
            "leave those out of the scores, and check that --seasons has every cycle."
        )
    if model.delay is not None:
        return (
            "An adaptive model needs some hundreds of rows to calibrate itself, and with --by "
            "so does each key. Try --warm-up to leave those out of the scores. A target with few "
            "distinct values cannot be covered exactly."
        )
    if "axes" in model.settings:
        return _OF_A_GRID
    if model.settings.get("noise_std") is not None:
        return "Try leaving out --noise-std, so that the noise is learned from the rows."
    if family := on_family(model, target):
        return family
    if likelihood_of(model) not in (None, "normal", "student"):
        return f"The formula may lack a term, such as a group. {_if_drifting(model)}"
    first = "Try --adaptive, which calibrates its intervals on its own errors."
    if likelihood_of(model):
        first = "If the noise depends on an input, name that in --noise."
    cause = "A few large errors, or an early noisy stretch, can widen every interval."
    last = _if_drifting(model) if kind == "too_narrow" else _if_outlying(model, target)
    return " ".join(filter(None, [first, cause * (kind == "too_wide"), last]))


def likelihood_of(model: Description) -> object:
    return model.settings.get("likelihood")


def can_forget(model: Description) -> bool:
    """Whether the model can be given a half-life, as a `Regression` and a `GLM` can."""
    return "half_life" in model.settings


def _could_be_a_glm(model: Description) -> bool:
    """Whether `--likelihood` goes with the options that were given."""
    conflicts = any(model.settings.get(name) for name in ("window", "noise_std"))
    return can_forget(model) and not conflicts and model.settings.get("prior") != "ridge"


def _if_outlying(model: Description, target: TargetShape) -> str:
    """Student's likelihood follows the typical row, which is the mean only without skew."""
    if likelihood_of(model) == "student" or target.skew or target.is_often_zero:
        return ""
    return "For outliers on both sides, try --likelihood student."


def _if_drifting(model: Description) -> str:
    return f"If the relation drifts, try {_faster_forgetting(model)}."


def _faster_forgetting(model: Description) -> str:
    if model.settings.get("window"):
        return "a shorter --window"
    return "a shorter --half-life" if model.settings.get("half_life") else "--half-life"
