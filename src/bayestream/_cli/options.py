"""Options that commands share, and how their text is read. Each group arrives as one argument."""

import codecs
import csv
import dataclasses
import functools
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from bayestream._cli.settings import SETTINGS, Setting, flag, number_or_text
from bayestream._core.errors import SettingError
from bayestream._hosts.live.rules import USUAL_HOLD, Rules
from bayestream._hosts.stream.kafka.address import Topic, is_address, topic_at
from bayestream._models import registry
from bayestream._tables.options import ReadOptions

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

DATA_FILE = click.Path(exists=True, allow_dash=True)
MODEL_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
# A comma starts the next input only if an equals sign follows it, so a label may hold commas.
_NEXT_INPUT = re.compile(r",(?=[^,=]*=)")
_KIND_FLAGS = {
    "adaptive": "Follow drift, with calibrated intervals for the next row.",
    "forecaster": "Model a series over --time, to forecast many steps ahead.",
}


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


def _grouped(
    argument: str, group: Callable[..., Any], names: Iterable[str], *options: Decorator
) -> Decorator:
    """Adds the options, and hands those with these names to the command as one `group`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gather(**given: Any) -> Any:
            values = {name: given.pop(name) for name in names if name in given}
            return command(**given, **{argument: group(**values)})

        return _together(*options)(gather)

    return decorate


def _together(*options: Decorator) -> Decorator:
    """A decorator that adds several options, in this order."""
    return lambda command: functools.reduce(lambda inner, add: add(inner), options[::-1], command)


def _option(setting: Setting, *other_names: str, **changes: Any) -> Decorator:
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


def _delimiter(text: str) -> str:
    delimiter = _DELIMITER_NAMES.get(text.lower(), text)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise ValueError(f"{text!r} is not one ASCII character, or the word tab or space.")
    return delimiter


def _encoding(text: str) -> str | None:
    "".encode(text)  # Raises for a codec that is unknown, or not for text.
    return None if codecs.lookup(text).name in ("utf-8", "utf-8-sig") else text


def _date_format(text: str) -> str:
    from bayestream._tables.dates import checked_format

    return checked_format(text)


def _names(text: str) -> tuple[str, ...]:
    names = tuple(name.strip() for name in next(csv.reader(text.splitlines()), []))
    if not any(names):
        raise ValueError("give a name for each column, with commas between: year,month,sales.")
    return names


def _rows(text: str) -> range:
    found = re.fullmatch(r"(\d{0,18}):(\d{0,18})", text.strip())
    rows = found and range(int(found[1] or 1), int(found[2] or 10**18) + 1)
    if not rows:
        raise ValueError(
            f"{text!r:.80} is not the first row and the last, as in 17:40, 17: or :40."
        )
    return rows


def inputs(text: str) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in _NEXT_INPUT.split(text)]
    values = {name.strip(): value.strip() for name, _, value in pairs}
    if len(values) < len(pairs) or not all(name.strip() and sign for name, sign, _ in pairs):
        raise ValueError(f"{text!r:.80} is not COLUMN=VALUE, once for each column: arm=B,dose=2.")
    return values


def _held(text: str) -> tuple[str, str]:
    name, sign, value = text.partition("=")
    if not sign:
        raise ValueError(f"{text!r} is not COLUMN=VALUE.")
    return name.strip(), value


def file_or_topic(files: click.Path) -> Callable[..., Any]:
    """A click callback for a file, a topic, or None for a standard stream."""

    def callback(context: click.Context, option: click.Parameter, text: str) -> Path | Topic | None:
        if is_address(text):
            return topic_at(text)
        return None if text == "-" else Path(os.fsdecode(files.convert(text, option, context)))

    return callback


def output_option(meaning: str, metavar: str = "FILE", required: bool = False) -> Decorator:
    return click.option(
        "-o", "--output", type=OUTPUT_FILE, required=required, metavar=metavar, help=meaning
    )


def from_option(meaning: str) -> Decorator:
    return click.option("--from", "saved", type=MODEL_FILE, metavar="MODEL", help=meaning)


def _outputs(**given: Any) -> Any:
    from bayestream._hosts.outputs import Outputs

    return Outputs(**given)


def _model_options(**given: Any) -> Any:
    from bayestream._cli.model_options import ModelOptions

    return ModelOptions.of(**given)


def _rules(id: str | None, hold: int | None, alert: float | None, skip_alerts: int) -> Rules:
    if hold and id is None:
        raise SettingError("--hold needs --id, the column that ties an actual to its row.")
    if skip_alerts and alert is None:
        raise SettingError("--skip-alerts needs --alert, such as --alert 0.001.")
    weight = click.get_current_context().params["weight"]
    return Rules(weight, id, hold or USUAL_HOLD, alert, skip_alerts)


data_argument = click.argument("data", nargs=-1, type=DATA_FILE)
model_argument = click.argument("path", metavar="MODEL", type=MODEL_FILE)
level_option = click.option(
    "--level",
    default="0.95",
    metavar="P",
    callback=parsed_by(_probability),
    help="The probability in each interval.  [default: 0.95]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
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
series_options = _together(*(_option(one) for one in SETTINGS.values() if one.of_series))
output_options = _grouped(
    "outputs",
    _outputs,
    ("level", "quantiles", "original_scale"),
    level_option,
    click.option(
        "--quantile",
        "quantiles",
        multiple=True,
        metavar="Q",
        callback=parsed_by(_probability),
        help="Add this quantile, as q90 for 0.9. Repeatable.",
    ),
    original_scale_option,
)
rules_options = _grouped(
    "rules",
    _rules,
    ("id", "hold", "alert", "skip_alerts"),
    click.option(
        "--id",
        metavar="COLUMN",
        help="Hold each row that has no target, until a row with this id brings it.",
    ),
    click.option(
        "--hold",
        type=click.IntRange(min=1),
        metavar="ROWS",
        help=f"The most rows held. Past it, the oldest go.  [default: {USUAL_HOLD}]",
    ),
    alert_option,
    click.option(
        "--skip-alerts",
        type=click.IntRange(min=0),
        default=0,
        metavar="N",
        help="Leave alerts unlearned, up to N in a row for a key. Then the change is real.",
    ),
)
# Named as the arguments of `bayestream.plot` are.
view_options = _together(
    click.option(
        "-x",
        metavar="COLUMN",
        help="The input that varies.  [default: the first that is not a category]",
    ),
    click.option(
        "--at",
        multiple=True,
        metavar="COLUMN=VALUE",
        callback=parsed_by(_held),
        help="Hold another input here, not at its typical value. Repeatable.",
    ),
    click.option(
        "--span", nargs=2, metavar="LOWER UPPER", help="The range of -x.  [default: the data's]"
    ),
    click.option(
        "--parameter",
        "parameters",
        multiple=True,
        metavar="NAME",
        help="A coefficient or a grid's axis to draw. Repeatable.",
    ),
)
wide_option = click.option(
    "--wide",
    is_flag=True,
    help="DATA has a column for each date, or for each series. -f names its values, and whichever "
    "of --time and --by it lacks names its columns.",
)
reading_options = _grouped(
    "reading",
    ReadOptions,
    [field.name for field in dataclasses.fields(ReadOptions)],
    click.option(
        "--na", multiple=True, metavar="TEXT", help="Text that means missing. Repeatable."
    ),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option(
        "--delimiter",
        metavar="CHARACTER",
        callback=parsed_by(_delimiter),
        help="The separator: a character, tab or space.",
    ),
    click.option(
        "--skip-rows", type=click.IntRange(min=0), metavar="N", help="The rows above the header."
    ),
    click.option(
        "--keep-rows",
        metavar="FIRST:LAST",
        callback=parsed_by(_rows),
        help="Read only these rows below the header, numbered as in a spreadsheet.",
    ),
    click.option(
        "--names",
        metavar="A,B,C",
        callback=parsed_by(_names),
        help="The columns' names, for a file with no header.",
    ),
    click.option(
        "--date-format",
        metavar="FORMAT",
        callback=parsed_by(_date_format),
        help='How dates are written, as in "%d/%m/%Y"; %s for Unix times, or excel.',
    ),
    click.option(
        "--encoding",
        metavar="NAME",
        callback=parsed_by(_encoding),
        help="The text's encoding, such as cp1252.  [default: utf-8]",
    ),
    click.option("--sheet", metavar="NAME", help="A workbook's sheet, by name or number from 1."),
    click.option("--keep-totals", is_flag=True, help="Learn rows that look like totals."),
)


def _model_options_with(formula_option: Decorator) -> Decorator:
    return _grouped(
        "model_options",
        _model_options,
        (*SETTINGS, "by", "flags", "weight"),
        formula_option,
        *(click.option(flag(name), **_kind_flag(name, text)) for name, text in _KIND_FLAGS.items()),
        *(_option(setting) for setting in SETTINGS.values() if setting is not _FORMULA),
        by_option,
        click.option("--weight", metavar="COLUMN", help="The column of row weights."),
    )


_FORMULA = SETTINGS["formula"]
model_options = _model_options_with(_option(_FORMULA, "-f"))
# The command gets `formulas` beside `model_options`, which then has none.
_RIVALS = f"{_FORMULA.help} Repeat it to compare several."
rival_model_options = _model_options_with(
    _option(_FORMULA, "-f", "formulas", multiple=True, help=_RIVALS)
)
