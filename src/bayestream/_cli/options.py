"""How an option is declared and read, and the options that commands share."""

import codecs
import copy
import csv
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from bayestream._cli.settings import SETTINGS, Setting, flag, number_or_text, whole_number
from bayestream._core.errors import SettingError
from bayestream._hosts.live.rules import DEFAULT_HOLD, Rules
from bayestream._hosts.stream.kafka.address import Topic, is_address, topic_at
from bayestream._models import registry

DATA_FILE = click.Path(exists=True, allow_dash=True)
INPUT_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)
COUNT, POSITIVE_COUNT = whole_number(0, of="rows"), whole_number(1, of="rows")
STEPS = whole_number(1, of="steps")
# A group of options reaches a command as one argument. By its name, this is what makes it.
GROUPS = {
    "model_options": "bayestream._cli.model_options:ModelOptions.of",
    "outputs": "bayestream._hosts.outputs:Outputs",
    "reading": "bayestream._tables.options:ReadOptions",
    "rules": f"{__name__}:_rules",
}
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
# A comma starts the next input only if an equals sign follows it, so a label may hold commas.
_NEXT_INPUT = re.compile(r",(?=[^,=]*=)")
_KIND_FLAGS = {
    "adaptive": "Follow drift, with calibrated intervals for the next row.",
    "forecaster": "Model a series over --time, to forecast many steps ahead.",
}


class Option(click.Option):
    """An option, declared as it reads in `--help`.

    Args:
        usage: Its flags, any name for its argument, and then what its value is called. With no
            such capitals it is a switch, and with `a|b` it is one of those words.
        meaning: Its help.
        parse: A click type, or a function of the text that raises `ValueError` with a message.
        more: Click's other arguments.

    Attributes:
        group: The one of `GROUPS` that it belongs to, if any.
    """

    group: str | None = None

    def __init__(self, usage: str, meaning: str, parse: Any = None, **more: Any) -> None:
        words = usage.split()
        names = [word for word in words if re.fullmatch(r"[-_a-z]+", word)]
        metavar = " ".join(words[len(names) :])
        if parse is None and "|" in metavar:
            parse = click.Choice(metavar.split("|"), case_sensitive=False)
        if isinstance(parse, click.ParamType):
            more["type"] = parse
        elif parse:
            # As a type, a function would lose its message.
            more["callback"] = partial(_parsed, parse)
        more |= {"metavar": metavar} if metavar else {"is_flag": True}
        super().__init__(names, help=meaning, show_default=bool(more.get("default")), **more)


def _parsed(parse: Callable[[str], Any], _context: object, _option: object, given: Any) -> Any:
    try:
        if isinstance(given, tuple):
            return tuple(map(parse, given))
        return None if given is None else parse(given)
    except (ValueError, LookupError) as error:
        raise click.BadParameter(str(error)) from error


def grouped(group: str, *options: Option) -> list[Option]:
    members = [copy.copy(option) for option in options]
    for member in members:
        member.group = group
    return members


def _probability(text: str) -> float:
    level = number_or_text(text.removesuffix("%"))
    if isinstance(level, float) and 0 < (level := level / 100 if "%" in text else level) < 1:
        return level
    raise ValueError(f"{text!r} is not between 0 and 1. For 90%, give 0.9.")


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


def _one_input(text: str) -> tuple[str, str]:
    name, sign, value = text.partition("=")
    if not sign:
        raise ValueError(f"{text!r} is not COLUMN=VALUE.")
    return name.strip(), value


def file_or_topic(files: click.Path, text: str) -> Path | Topic | None:
    """None is a standard stream."""
    if is_address(text):
        return topic_at(text)
    return None if text == "-" else Path(os.fsdecode(files.convert(text, None, None)))


def _rules(id: str | None, hold: int | None, alert: float | None, skip_alerts: int) -> Rules:
    if hold and id is None:
        raise SettingError("--hold needs --id, the column that ties an actual to its row.")
    if skip_alerts and alert is None:
        raise SettingError("--skip-alerts needs --alert, such as --alert 0.001.")
    weight = click.get_current_context().params["weight"]
    return Rules(weight, id, hold or DEFAULT_HOLD, alert, skip_alerts)


def _of_setting(setting: Setting) -> Option:
    return Option(f"{flag(setting.name)} {setting.metavar or ''}", setting.help, setting.parse)


def _of_kind(name: str, meaning: str) -> Option:
    # It is read first, as a formula's check depends on it.
    return Option(flag(name), meaning, is_eager=True)


def offer_registered_kinds(command: click.Command) -> None:
    """Give a command that builds models a flag for each kind that was registered from outside."""
    names = {parameter.name for parameter in command.params}
    for name, kind in registry.options().items():
        if names.issuperset(_KIND_FLAGS) and name not in names:
            command.params += grouped("model_options", _of_kind(name, f"Make a {kind}."))


DATA = click.Argument(["data"], nargs=-1, type=DATA_FILE)
SAVED_MODEL = click.Argument(["path"], metavar="MODEL", type=INPUT_FILE)
LIVE_MODEL = click.Argument(["path"], metavar="MODEL", type=OUTPUT_FILE)
LEVEL = Option("--level P", "The probability in each interval.", _probability, default="0.95")
JSON = Option("--json as_json", "Print the result as JSON.")
ORIGINAL_SCALE = Option("--original-scale", "For a target such as log(y), predict y itself.")
ALERT = Option(
    "--alert P",
    "Give each row with a target its tail, the chance of one so far out, and an alert if that is "
    "under P.",
    _probability,
)
KEY = Option(
    "--key VALUE",
    "Take one key's model, of those made with --by. Give it once for each --by.",
    multiple=True,
)
BY = Option("--by KEY", "Keep a model for each value of this column. Repeatable.", multiple=True)
SERIES = [_of_setting(setting) for setting in SETTINGS.values() if setting.of_series]
OUTPUTS = grouped(
    "outputs",
    LEVEL,
    Option(
        "--quantile quantiles Q",
        "Add this quantile, as q90 for 0.9. Repeatable.",
        _probability,
        multiple=True,
    ),
    ORIGINAL_SCALE,
)
RULES = grouped(
    "rules",
    Option("--id COLUMN", "Hold each row that has no target, until a row with this id brings it."),
    Option(
        "--hold ROWS",
        f"The most rows held. Past it, the oldest go.  [default: {DEFAULT_HOLD}]",
        POSITIVE_COUNT,
    ),
    ALERT,
    Option(
        "--skip-alerts N",
        "Leave alerts unlearned, up to N in a row for a key. Then the change is real.",
        COUNT,
        default=0,
    ),
)
# Named as the arguments of `bayestream.plot` are.
VIEW = [
    Option("-x COLUMN", "The input that varies.  [default: the first that is not a category]"),
    Option(
        "--at COLUMN=VALUE",
        "Hold another input here, not at its typical value. Repeatable.",
        _one_input,
        multiple=True,
    ),
    Option("--span LOWER UPPER", "The range of -x.  [default: the data's]", nargs=2),
    Option(
        "--parameter parameters NAME",
        "A coefficient or a grid's axis to draw. Repeatable.",
        multiple=True,
    ),
]
READING = grouped(
    "reading",
    Option("--na TEXT", "Text that means missing. Repeatable.", multiple=True),
    Option("--decimal .|,", "The decimal mark."),
    Option("--delimiter CHARACTER", "The separator: a character, tab or space.", _delimiter),
    Option("--skip-rows N", "The rows above the header.", COUNT),
    Option(
        "--keep-rows FIRST:LAST",
        "Read only these rows below the header, numbered as in a spreadsheet.",
        _rows,
    ),
    Option("--names A,B,C", "The columns' names, for a file with no header.", _names),
    Option(
        "--date-format FORMAT",
        'How dates are written, as in "%d/%m/%Y"; %s for Unix times, or excel.',
        _date_format,
    ),
    Option("--encoding NAME", "The text's encoding, such as cp1252.  [default: utf-8]", _encoding),
    Option("--sheet NAME", "A workbook's sheet, by name or number from 1."),
    Option("--keep-totals", "Learn rows that look like totals."),
)
WIDE = grouped(
    "reading",
    Option(
        "--wide",
        "DATA has a column for each date, or for each series. -f names its values, and whichever "
        "of --time and --by it lacks names its columns.",
    ),
)
_FORMULA = SETTINGS["formula"]
FORMULAS = Option(
    "-f --formula formulas FORMULA",
    f"{_FORMULA.help} Repeat it to compare several.",
    _FORMULA.parse,
    multiple=True,
)
MODEL_BUT_FORMULA = grouped(
    "model_options",
    *(_of_kind(name, meaning) for name, meaning in _KIND_FLAGS.items()),
    *(_of_setting(setting) for setting in SETTINGS.values() if setting is not _FORMULA),
    BY,
    Option("--weight COLUMN", "The column of row weights."),
)
MODEL = [
    *grouped("model_options", Option("-f --formula FORMULA", _FORMULA.help, _FORMULA.parse)),
    *MODEL_BUT_FORMULA,
]
