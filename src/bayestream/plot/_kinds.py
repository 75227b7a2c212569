"""Which of a model's parts a picture shows."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from bayestream._core.errors import SettingError, suggestion
from bayestream._core.words import listed
from bayestream._models import interface
from bayestream._models.description import Cells, Outcome

_MOST_LISTED = 12


def pooled(model: Any) -> Any:
    """The model itself, or for a model of each key, its model of all the rows."""
    refuse_forecaster(model)
    description = interface.describe(model)
    if (shared := interface.pooled(model)) is None:
        raise SettingError(
            f"Each {' and '.join(map(repr, description.keys))} has a {description.kind} of its "
            "own, and they share nothing. Draw one of them: model[key], or --key."
        )
    return shared


def answering(model: Any, held: Mapping[str, Any]) -> Any:
    """The plain model that speaks for these inputs: their key's own, once it has enough rows."""
    description = interface.describe(model)
    if description.keys and all(column in held for column in description.keys):
        labels = tuple(held[column] for column in description.keys)
        member = interface.member(model, labels if len(labels) > 1 else labels[0])
        if member.rows >= max(description.min_rows, 1) or interface.pooled(model) is None:
            return member
    return pooled(model)


def has_cells(model: Any) -> bool:
    shared = interface.pooled(model)
    return shared is not None and interface.cells(shared) is not None


def is_yes_or_no(model: Any) -> bool:
    return interface.describe(model).outcome is Outcome.YES_OR_NO


def refuse_forecaster(model: Any) -> None:
    if interface.describe(model).forecasts:
        raise SettingError(
            "A Forecaster has no fixed curve to draw. Draw its forecast: plot.forecast, or "
            "bayestream forecast --plot."
        )


def predicts(model: Any) -> bool:
    """False for a grid with the user's own likelihood, which has no target."""
    return interface.describe(model).outcome is not Outcome.NOTHING


def cells_of(model: Any) -> Cells:
    kind = interface.describe(model).kind
    if (cells := interface.cells(pooled(model))) is None:
        raise SettingError(
            f"This picture is of a Grid's cells, and {kind} models have none. Draw the band or "
            "the coefficients."
        )
    return cells


def chosen(parameters: Sequence[str] | None, names: Sequence[str]) -> list[str]:
    """The parameters that the user asked for, each once; by default, all the names."""
    if parameters is None:
        return list(names)
    asked = [parameters] if isinstance(parameters, str) else list(dict.fromkeys(parameters))
    if not asked:
        raise SettingError("Choose at least one parameter to draw.")
    check_among(asked, names, "parameter")
    return asked


def check_among(asked: Iterable[Any], names: Collection[str], noun: str) -> None:
    for name in asked:
        if name not in names:
            raise SettingError(
                f"The model has no {noun} {name!r}.{suggestion(str(name), names)} It has "
                f"{listed(list(names) or ['none'], _MOST_LISTED)}."
            )
