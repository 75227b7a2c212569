"""`bayestream show`."""

import json
import re
from pathlib import Path
from typing import Any

import click

from bayestream._cli import options
from bayestream._cli.messages import printable, say
from bayestream._cli.models import (
    curve_scale,
    describe,
    known_labels,
    load_model,
    model_of_key,
    warn_if_behind,
)
from bayestream._cli.summary import print_model, table
from bayestream._core.errors import SettingError, suggestion
from bayestream._formula.kinds import Kind

# A comma starts the next input only if an equals sign follows it, so a label may hold commas.
_NEXT_INPUT = re.compile(r",(?=[^,=]*=)")


def _inputs(text: str) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in _NEXT_INPUT.split(text)]
    inputs = {name.strip(): value.strip() for name, _, value in pairs}
    if len(inputs) < len(pairs) or not all(name.strip() and sign for name, sign, _ in pairs):
        raise ValueError(f"{text!r:.80} is not COLUMN=VALUE, once for each column: arm=B,dose=2.")
    return inputs


@click.command()
@click.argument("path", metavar="MODEL", type=options.MODEL_FILE)
@options.key_option
@click.option(
    "--difference",
    nargs=2,
    metavar="A B",
    callback=options.parsed_by(_inputs),
    help="Print the curve at the inputs A less that at B, as in arm=B arm=A. Commas part inputs.",
)
@click.option(
    "--effects",
    metavar="GROUP",
    help="Print the effect of each level of a term such as (1 | GROUP).",
)
@options.level_option
@options.json_option
def show(
    path: Path,
    key: tuple[str, ...],
    difference: tuple[dict[str, str], ...] | None,
    effects: str | None,
    level: float,
    as_json: bool,
) -> None:
    """Print a saved model, a difference, or a group's effects."""
    if difference and effects:
        raise click.UsageError("Give --difference or --effects, not both.")
    model = load_model(path)
    warn_if_behind(path)
    model = model_of_key(model, key, path) if key else model
    if (difference or effects) and describe(model).keys:
        raise SettingError("with --by, each key has a model of its own. Choose one with --key.")
    if difference:
        _print_difference(model, difference, level, as_json)
    elif effects:
        _print_effects(model, effects, level, as_json)
    else:
        print_model(model, level, as_json)


def _print_effects(model: Any, group: str, level: float, as_json: bool) -> None:
    from bayestream._models.base import strict_json

    description = describe(model)
    if not description.design.groups:
        raise SettingError("--effects needs a term such as (1 | g), and the formula has none.")
    records = model.posterior.effects(group, level).to_dict("records")
    if as_json:
        click.echo(json.dumps(strict_json(records), indent=2))
    else:
        # Each of a level's effects gets a table, so that its figures stand in one column.
        tables: dict[str, dict[str, Any]] = {}
        for record in records:
            tables.setdefault(record.pop("term"), {})[record.pop("level")] = record
        parts = (
            "\n".join(table(f"{term} | {group}", rows, level)) for term, rows in tables.items()
        )
        click.echo(printable("\n\n".join(parts)))
    if scale := curve_scale(description):
        say(f"The effects are on {scale}.")


def _print_difference(
    model: Any, cases: tuple[dict[str, str], ...], level: float, as_json: bool
) -> None:
    from bayestream._distributions.predictive import fields_of
    from bayestream._models.base import strict_json

    description = describe(model)
    if not hasattr(model, "difference"):
        raise SettingError(f"--difference needs a joint posterior, which {description.kind} lacks.")
    gap = model.difference(*(_typed(model, case) for case in cases))
    found = fields_of(gap, level, ()) | {"chance_above_zero": 1 - gap.cdf(0)}
    first, second = (", ".join(map("=".join, case.items())) for case in cases)
    rows = {f"({first}) - ({second})": {name: found[name] for name in list(found)[:-1]}}
    scale, ratio = curve_scale(description), _ratio_of(description)
    if ratio:
        ends = {"ratio": gap.quantile(0.5), "lower": found["lower"], "upper": found["upper"]}
        found[ratio.replace(" ", "_")] = {name: _exp(value) for name, value in ends.items()}
    if as_json:
        click.echo(json.dumps(strict_json(found), indent=2))
    else:
        lines = table("difference", rows, level)
        if ratio:
            ratios = {f"({first}) / ({second})": found[ratio.replace(" ", "_")]}
            lines += ["", *table(ratio, ratios, level)]
        chance = found["chance_above_zero"]
        shown = "over 99.9%" if chance > 0.999 else "under 0.1%" if chance < 0.001 else None
        lines += ["", f"The chance that the first is higher is {shown or format(chance, '.1%')}."]
        click.echo(printable("\n".join(lines)))
    if scale:
        say(f"The difference is in {scale}.")


def _exp(value: float) -> float:
    import numpy as np

    with np.errstate(over="ignore"):
        return float(np.exp(value))


def _ratio_of(description: Any) -> str | None:
    """The ratio that a difference gives, if the curve is a logarithm."""
    if description.log_of:
        return f"{description.log_of} ratio"
    return "ratio" if (description.design.formula.target or ())[:1] == ("log",) else None


def _typed(model: Any, case: dict[str, str]) -> dict[str, Any]:
    """The inputs as the model takes them. A slip in a name or a label is refused."""
    from bayestream._formula.values import level
    from bayestream._models import interface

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
            try:
                typed[name] = float({"true": "1", "false": "0"}.get(text.lower(), text))
            except ValueError:
                raise SettingError(f"{name!r} is a number, and {text!r:.80} is not.") from None
    return typed
