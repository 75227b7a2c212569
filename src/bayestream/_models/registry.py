"""The kinds of model that files, the command line and the engines can build."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any, NamedTuple

from bayestream._core.errors import FormatError


class ModelKind(NamedTuple):
    """A kind of model.

    Attributes:
        module: Where its class is. It is imported on first use, since kernels are slow to load.
        option: The option of the command line that asks for it.
        side_by_side: The class, in the module `keyed` beside it, that keeps many keys' models in
            arrays. Without one, `PerKey` keeps an object for each key.
    """

    module: str
    option: str | None = None
    side_by_side: str | None = None


# The kind that no option has to ask for, and the one that holds a model for each key.
DEFAULT, KEYED = "Regression", "PerKey"

_KINDS = {
    DEFAULT: ModelKind("bayestream._models.regression.model", None, "Regressions"),
    "Adaptive": ModelKind("bayestream._models.adaptive.model", "adaptive", "Adaptives"),
    "Forecaster": ModelKind("bayestream._models.forecaster.model", "forecaster", "Forecasters"),
    "GLM": ModelKind("bayestream._models.glm.model", "likelihood", "GLMs"),
    "Grid": ModelKind("bayestream._models.grid.model"),
    KEYED: ModelKind("bayestream._models.per_key.model"),
}


def register(model_class: type, option: str | None = None) -> None:
    """Let files name a class from outside this package, and let a flag ask for it."""
    _KINDS[model_class.__name__] = ModelKind(model_class.__module__, option)


def options() -> Mapping[str, str]:
    """The kind that each option of the command line asks for."""
    return {entry.option: kind for kind, entry in _KINDS.items() if entry.option}


def model_class(kind: str) -> Any:
    if kind not in _KINDS:
        raise FormatError(f"The file holds a {kind!r:.40}, which this release does not know.")
    return getattr(import_module(_KINDS[kind].module), kind)


def side_by_side(kind: str) -> Any:
    """The kind's own subclass of `Members`, or None."""
    if (entry := _KINDS.get(kind)) is None or entry.side_by_side is None:
        return None
    return getattr(import_module(f"{entry.module.rpartition('.')[0]}.keyed"), entry.side_by_side)
