"""`bayestream show`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from bayestream._cli.files import load_model, warn_if_behind
from bayestream._cli.messages import print_json, print_lines, say
from bayestream._cli.models import curve_scale, known_labels, model_of_key
from bayestream._cli.reading import whole_table
from bayestream._cli.settings import number_or_text
from bayestream._cli.summary import print_model, table
from bayestream._core.errors import SettingError, suggestion
from bayestream._formula.kinds import Kind
from bayestream._formula.values import level
from bayestream._hosts.reading import recall, request_for
from bayestream._models import interface
from bayestream._models.base import strict_json
from bayestream._models.interface import describe
from bayestream._tables.options import ReadOptions

Cases = tuple[dict[str, str], ...]


def run(
    path: Path,
    key: tuple[str, ...],
    difference: Cases | None,
    over: str | None,
    relative: bool,
    anytime: bool,
    effects: str | None,
    level: float,
    as_json: bool,
    reading: ReadOptions,
) -> None:
    if effects and (difference or anytime):
        raise click.UsageError("--effects does not go with --difference or --anytime.")
    if (over or relative) and not difference:
        raise click.UsageError("--over and --relative need --difference A B.")
    model = load_model(path)
    reading = recall(model, reading)
    warn_if_behind(path)
    model = model_of_key(model, key, path) if key else model
    if (difference or effects) and describe(model).keys:
        raise SettingError("with --by, each key has a model of its own. Choose one with --key.")
    if difference:
        gap = _difference(model, difference, over, relative, reading)
        is_of_curve = not (over or relative)
        found = _figures(gap, level, anytime, _ratio_of(describe(model)) if is_of_curve else None)
        if as_json:
            print_json(found)
        else:
            print_lines(_in_words(found, difference, level, relative))
        if is_of_curve and (scale := curve_scale(describe(model))):
            say(f"The difference is in {scale}. For the outcome's own scale, add --over FILE.")
    elif effects:
        _print_effects(model, effects, level, as_json)
    else:
        print_model(model, level, as_json, anytime)


def _print_effects(model: Any, group: str, level: float, as_json: bool) -> None:
    description = describe(model)
    if not description.design.groups:
        raise SettingError("--effects needs a term such as (1 | g), and the formula has none.")
    records = model.posterior.effects(group, level).to_dict("records")
    if as_json:
        print_json(strict_json(records))
    else:
        # Each of a level's effects gets a table, so that its figures stand in one column.
        tables: dict[str, dict[str, Any]] = {}
        for record in records:
            tables.setdefault(record.pop("term"), {})[record.pop("level")] = record
        parts = (
            "\n".join(table(f"{term} | {group}", rows, level)) for term, rows in tables.items()
        )
        print_lines(["\n\n".join(parts)])
    if scale := curve_scale(description):
        say(f"The effects are on {scale}.")


def _difference(
    model: Any, cases: Cases, over: str | None, relative: bool, reading: ReadOptions
) -> Any:
    if not hasattr(model, "difference"):
        kind = describe(model).kind
        raise SettingError(f"--difference needs a joint posterior, which {kind} lacks.")
    a, b = (_typed(model, case) for case in cases)
    request = request_for(model, learning=False)
    others = {name: kind for name, kind in request.kinds.items() if name not in a}
    if over is None:
        return model.difference(a, b, relative=relative)
    if describe(model).forecasts:
        raise SettingError("A forecaster's difference is at its next step, so leave out --over.")
    if not others:
        # The cases give every input, so all the file's rows would be alike.
        return model.difference(a, b, over=[a], relative=relative)
    with whole_table([over], replace(request, kinds=others), reading) as rows:
        return model.difference(a, b, over=rows, relative=relative)


def _figures(gap: Any, level: float, anytime: bool, ratio: str | None) -> dict[str, Any]:
    """A difference as `--json` has it."""
    lower, upper = gap.interval(level, anytime=anytime)
    found = {"mean": gap.mean, "std": gap.std, "lower": lower, "upper": upper}
    found |= {"chance_above_zero": 1 - gap.cdf(0), "anytime": anytime}
    if ratio:
        with np.errstate(over="ignore"):
            ends = np.exp([gap.quantile(0.5), lower, upper]).tolist()
        found[ratio.replace(" ", "_")] = dict(zip(("ratio", "lower", "upper"), ends, strict=True))
    figures: dict[str, Any] = strict_json(found)
    return figures


def _in_words(found: dict[str, Any], cases: Cases, level: float, relative: bool) -> list[str]:
    first, second = (f"({', '.join(map('='.join, case.items()))})" for case in cases)
    fields = {name: found[name] for name in ("mean", "std", "lower", "upper")}
    if relative:
        in_percent = {name: one and 100 * one for name, one in fields.items()}
        lines = table("lift in %", {f"{first} over {second}": in_percent}, level)
    else:
        lines = table("difference", {f"{first} - {second}": fields}, level)
    for name in filter(lambda name: name.endswith("ratio"), found):
        lines += ["", *table(name.replace("_", " "), {f"{first} / {second}": found[name]}, level)]
    if found["anytime"]:
        # The chance that one is higher is good for one look only.
        return [*lines, "", "The interval holds however often you look, and whenever you stop."]
    chance = found["chance_above_zero"] or 0.0
    shown = "over 99.9%" if chance > 0.999 else "under 0.1%" if chance < 0.001 else f"{chance:.1%}"
    return [*lines, "", f"The chance that the first is higher is {shown}."]


def _ratio_of(description: Any) -> str | None:
    """The ratio that a difference gives, if the curve is a logarithm."""
    if description.log_of:
        return f"{description.log_of} ratio"
    return "ratio" if (description.design.formula.target or ())[:1] == ("log",) else None


def _typed(model: Any, case: dict[str, str]) -> dict[str, Any]:
    """The inputs as the model takes them. A mistyped name or label is refused."""
    kinds = describe(model).design.kinds
    labels = {**interface.key_labels(model), **known_labels(model)}
    typed: dict[str, Any] = dict(case)
    for name, text in case.items():
        if name not in kinds:
            raise SettingError(f"the model has no input {name!r}.{suggestion(name, kinds)}")
        if name in labels and text not in labels[name] and level(text) not in labels[name]:
            hint = suggestion(text, labels[name])
            raise SettingError(f"the model has not seen {text!r} in {name!r}.{hint}")
        if kinds[name] is Kind.NUMBER:
            typed[name] = number_or_text({"true": "1", "false": "0"}.get(text.lower(), text))
            if isinstance(typed[name], str) or not np.isfinite(typed[name]):
                raise SettingError(f"{name!r} is a number, and {text!r:.80} is not.")
    return typed
