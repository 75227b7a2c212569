"""What commands check of a model, and say about its answers."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from bayestream._cli.messages import say
from bayestream._core.errors import SettingError, suggestion
from bayestream._core.words import counted, listed
from bayestream._distributions.scales import SCALES
from bayestream._hosts.row_warnings import categories
from bayestream._models import interface
from bayestream._models.description import Description, Outcome
from bayestream._models.interface import describe

_KEYS_LISTED = 8


def model_of_key(model: Any, labels: Sequence[str], path: Path) -> Any:
    """The model of the key that `--key` names, with a label for each key column."""
    columns = describe(model).keys
    if not columns:
        raise SettingError(f"{path} has no keys: it was not made with --by.")
    if len(labels) != len(columns):
        raise SettingError(f"give --key once for each key column of {path}: {', '.join(columns)}.")
    key = tuple(labels) if len(labels) > 1 else labels[0]
    if key in model:
        return model[key]
    keys = list(interface.keys(model))
    names = listed([*map(repr, keys)] or ["none"], _KEYS_LISTED)
    hint = suggestion(key, keys) if isinstance(key, str) else ""
    raise SettingError(f"{path} has no key {key!r}. Its keys are {names}.{hint}")


def known_labels(model: Any) -> dict[str, Collection[str]]:
    """The labels of each column that is a category or a key."""
    about, keys = describe(model), interface.key_labels(model)
    return categories(about) | {name: keys[name] for name in about.keys}


def note_scale(model: Any, original_scale: bool = False) -> None:
    """Say if predictions are not of the raw target. Refuses what cannot be undone."""
    check_scale(model, original_scale)
    if not original_scale and (predicted := _transformed_target(model)):
        say(f"Predictions are of {predicted}, not of {describe(model).target} itself.")


def check_scale(model: Any, original_scale: bool) -> None:
    predicted = original_scale and _transformed_target(model)
    if predicted and describe(model).design.target_function not in SCALES:
        raise SettingError(
            f"--original-scale undoes only {', '.join(SCALES)} of a column, and not {predicted}."
        )


def _transformed_target(model: Any) -> str | None:
    description = describe(model)
    return None if description.outcome is Outcome.YES_OR_NO else description.transformed_target


def curve_scale(description: Description) -> str | None:
    """What a model's terms add up to, if it is not the raw target."""
    log_of = description.log_of
    return f"the log of the {log_of}" if log_of else description.transformed_target


def note_pooling(model: Any) -> None:
    """Say if the pooled model has answered rows in the place of their keys' own."""
    if rows := describe(model).pooled_answers:
        say(
            f"The pooled model of all keys answered {counted(rows, 'row')}, whose own key was new "
            "or had too few rows."
        )
