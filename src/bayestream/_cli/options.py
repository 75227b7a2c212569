"""The options that several commands share. Each group reaches the command as one argument."""

import dataclasses
import functools
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from bayestream._cli.messages import say
from bayestream._cli.models import ModelOptions
from bayestream._cli.settings import SETTINGS, Setting, flag, number_or_text
from bayestream._core.errors import SettingError
from bayestream._models import registry

Command = Callable[..., Any]

DATA_FILE = click.Path(exists=True, allow_dash=True)
MODEL_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)


def files_or_pipe(paths: Sequence[str]) -> list[str]:
    """The files given, or standard input if there are none and something is piped in."""
    if not paths and sys.stdin.isatty():
        raise click.UsageError("Give a DATA file, or pipe one in.")
    if paths.count("-") > 1:
        raise click.UsageError("Standard input (-) can be read only once.")
    warn_of_repeats(paths)
    return list(paths) or ["-"]


def warn_of_repeats(paths: Sequence[str | Path]) -> None:
    """Say if a file is given twice, as patterns that overlap will do."""
    for path, count in Counter(Path(path).resolve() for path in paths).most_common(1):
        if count > 1:
            say(f"Warning: {path.name} is given twice, so its rows count twice.")


def check_output(output: Path | None, *inputs: str | Path) -> None:
    """Refuse, before any work is done, an output that has no folder or would replace an input."""
    if output is None:
        return
    if not output.parent.is_dir():
        raise SettingError(f"{output}: there is no folder {str(output.parent)!r} to write it in.")
    for path in map(Path, inputs):
        if output.is_file() and path.is_file() and output.samefile(path):
            raise SettingError(f"{output} is also an input, and would be lost. Choose another -o.")
        if path.is_dir() and output.resolve().is_relative_to(path.resolve()):
            raise SettingError(
                f"{output} is inside the input {path}, so the next run would read it as data. "
                "Write it elsewhere."
            )


def parsed_by(parse: Callable[[str], Any]) -> Callable[..., Any]:
    """A click callback from a function that raises `ValueError` with its own message."""

    def callback(_context: click.Context, _option: click.Parameter, given: Any) -> Any:
        try:
            if isinstance(given, tuple):
                return tuple(map(parse, given))
            return None if given is None else parse(given)
        except (ValueError, LookupError) as error:
            raise click.BadParameter(str(error)) from error

    return callback


def _probability(text: str) -> float:
    level = number_or_text(text.removesuffix("%"))
    if isinstance(level, float) and 0 < (level := level / 100 if "%" in text else level) < 1:
        return level
    raise ValueError(f"{text!r} is not between 0 and 1. For 90%, give 0.9.")


def grouped(
    argument: str, group: Any, *options: Callable[..., Any], names: Sequence[str] = ()
) -> Callable[[Command], Command]:
    """A decorator that adds the options, and hands them to the command as one object.

    `group` makes it: a dataclass, or a function that takes the options with these `names`.
    """
    names = names or [field.name for field in dataclasses.fields(group)]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gather(*arguments: Any, **given: Any) -> Any:
            values = {name: given.pop(name) for name in names if name in given}
            return command(*arguments, **given, **{argument: group(**values)})

        return together(*options)(gather)

    return decorate


def together(*options: Callable[..., Any]) -> Callable[[Command], Command]:
    """A decorator that adds several options, in this order."""
    return lambda command: functools.reduce(lambda inner, add: add(inner), options[::-1], command)


def _option(setting: Setting, *other_names: str, **changes: Any) -> Callable[..., Any]:
    """Click's option for a row of the table of settings."""
    if setting.metavar is None:
        arguments: dict[str, Any] = {"is_flag": True, "callback": parsed_by(lambda on: on or None)}
    else:
        arguments = {"metavar": setting.metavar, "callback": parsed_by(setting.parse)}
    arguments |= {"help": setting.help} | changes
    return click.option(*other_names, flag(setting.name), **arguments)


def _kind_flag(name: str, meaning: str) -> dict[str, Any]:
    """Click's arguments for a flag that asks for a kind of model, and so joins `flags`."""

    def note(context: click.Context, _option: click.Parameter, is_given: bool) -> None:
        context.params["flags"] = (*context.params.get("flags", ()), *[name] * is_given)

    quiet = {"is_eager": True, "expose_value": False}
    return {"is_flag": True, "callback": note, "help": meaning, **quiet}


def offer_registered_kinds(command: click.Command) -> None:
    """Give a command that builds models a flag for each kind that was registered from outside."""
    names = {parameter.name for parameter in command.params}
    for option, kind in registry.options().items():
        if names.issuperset(_KIND_FLAGS) and option not in {*names, *SETTINGS}:
            arguments = _kind_flag(option, f"Make a {kind}.")
            command.params.append(click.Option([flag(option)], **arguments))


def output_options(command: Command) -> Command:
    """A decorator for the options that say what to report of a prediction, as `outputs`."""

    @functools.wraps(command)
    def gather(*, level: float, quantiles: Any, original_scale: bool, **others: Any) -> Any:
        from bayestream._hosts.outputs import Outputs

        return command(**others, outputs=Outputs(level, quantiles, original_scale))

    return together(level_option, _quantile_option, original_scale_option)(gather)


level_option = click.option(
    "--level",
    default="0.95",
    metavar="P",
    callback=parsed_by(_probability),
    help="The probability in each interval.  [default: 0.95]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")

_quantile_option = click.option(
    "--quantile",
    "quantiles",
    multiple=True,
    metavar="Q",
    callback=parsed_by(_probability),
    help="Add this quantile, as q90 for 0.9. Repeatable.",
)
original_scale_option = click.option(
    "--original-scale", is_flag=True, help="For a target such as log(y), predict y itself."
)
alert_option = click.option(
    "--alert",
    metavar="P",
    callback=parsed_by(_probability),
    help="Give each row with a target its tail, the chance of one so far out, and an alert if that "
    "is under P.",
)
key_option = click.option(
    "--key",
    multiple=True,
    metavar="VALUE",
    help="Take one key's model, of those made with --by. Give it once for each --by.",
)
by_option = click.option(
    "--by",
    multiple=True,
    metavar="KEY",
    help="Keep a model for each value of this column. Repeatable.",
)
series_options = together(*(_option(one) for one in SETTINGS.values() if one.of_series))
_KIND_FLAGS = {
    "adaptive": "Follow drift, with calibrated intervals for the next row.",
    "forecaster": "Model a series over --time, to forecast many steps ahead.",
}


def _model_options(formula_option: Callable[..., Any]) -> Callable[[Command], Command]:
    return grouped(
        "model_options",
        ModelOptions.of,
        formula_option,
        *(click.option(flag(name), **_kind_flag(name, text)) for name, text in _KIND_FLAGS.items()),
        *(_option(setting) for setting in SETTINGS.values() if setting is not _FORMULA),
        by_option,
        click.option("--weight", metavar="COLUMN", help="The column of row weights."),
        names=(*SETTINGS, "by", "flags", "weight"),
    )


_FORMULA = SETTINGS["formula"]
model_options = _model_options(_option(_FORMULA, "-f"))
# The command gets `formulas` beside `model_options`, which then has none.
rival_model_options = _model_options(
    _option(
        _FORMULA,
        "-f",
        "formulas",
        multiple=True,
        help=f"{_FORMULA.help} Repeat it to compare several.",
    )
)
