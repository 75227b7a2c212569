"""The options that `stream` and `serve` share: late actuals, and alerts."""

import functools
from typing import TYPE_CHECKING, Any

import click

from bayestream._cli import options
from bayestream._cli.messages import say
from bayestream._cli.models import describe, scale_note
from bayestream._core.errors import SettingError
from bayestream._hosts.live.rules import USUAL_HOLD, Rules

if TYPE_CHECKING:
    from bayestream._hosts.outputs import Outputs

_OPTIONS = options.together(
    click.option(
        "--id",
        "id_column",
        metavar="COLUMN",
        help="Hold each row that has no target, until a row with this id brings it.",
    ),
    click.option(
        "--hold",
        type=click.IntRange(min=1),
        metavar="ROWS",
        help=f"The most rows held. Past it, the oldest go.  [default: {USUAL_HOLD}]",
    ),
    options.alert_option,
    click.option(
        "--skip-alerts",
        type=click.IntRange(min=0),
        default=0,
        metavar="N",
        help="Leave alerts unlearned, up to N in a row for a key. Then the change is real.",
    ),
)


def rules_options(command: options.Command) -> options.Command:
    """A decorator that hands the options to the command as `rules`, with `--weight`."""

    @functools.wraps(command)
    def gather(
        *,
        id_column: str | None,
        hold: int | None,
        alert: float | None,
        skip_alerts: int,
        **others: Any,
    ) -> Any:
        if hold and id_column is None:
            raise SettingError("--hold needs --id, the column that ties an actual to its row.")
        if skip_alerts and alert is None:
            raise SettingError("--skip-alerts needs --alert, such as --alert 0.001.")
        rules = Rules(others["weight"], id_column, hold or USUAL_HOLD, alert, skip_alerts)
        return command(**others, rules=rules)

    return _OPTIONS(gather)


def prepare(rules: Rules, outputs: "Outputs", model: Any) -> None:
    """Refuse what the model cannot do, and say what its answers will be of."""
    from bayestream._jit import interpreter

    # Interpreted kernels round differently, and a restart must give the same answers to the bit.
    interpreter.always_compile()
    target = describe(model).target
    if target is None and not rules.are_plain:
        raise SettingError('--id and --alert need a formula with a target, as in "y ~ x".')
    if rules.id is not None and rules.id in (target, rules.weight):
        raise SettingError(
            f"--id {rules.id} is also the target or the weight. Name another column."
        )
    if note := scale_note(model, outputs.original_scale):
        say(note)
