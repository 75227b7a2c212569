"""From options to a model: a new one, or a saved one that they do not contradict."""

import inspect
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bayestream._cli.files import load_model
from bayestream._cli.messages import announce_compiling
from bayestream._cli.settings import SETTINGS, as_typed, flag
from bayestream._core.errors import FormulaError, SettingError
from bayestream._models import registry
from bayestream._models.description import Description
from bayestream._models.interface import describe
from bayestream._models.priors import prior_from_json

_BACKTICKS = " A shell keeps backticks only inside single quotes: -f '`Body Mass` ~ x'."


@dataclass(frozen=True)
class ModelOptions:
    """The model options of the command line.

    The registry says which kind of model an option asks for, and that kind's constructor takes the
    other options by name.

    Attributes:
        given: By name, each setting that was given, and True for each flag that asks for a kind.
    """

    given: Mapping[str, Any]
    by: tuple[str, ...] = ()
    weight: str | None = None

    @classmethod
    def of(cls, by: tuple[str, ...], weight: str | None = None, **values: Any) -> "ModelOptions":
        return cls({}, by, weight).replacing(**values)

    def replacing(self, **changes: Any) -> "ModelOptions":
        """As in click's values, an option that is None or False is not given."""
        values = {**self.given, **changes}.items()
        return replace(self, given={n: v for n, v in values if v is not None and v is not False})

    @property
    def kind(self) -> str:
        """The registry's name for the kind of model that is asked for."""
        return registry.options().get(self._choice() or "", registry.DEFAULT)

    def build(self) -> Any:
        """A new model. A command with its own use for `--delay` first takes it out."""
        if "formula" not in self.given:
            raise SettingError('give a formula, as in -f "y ~ x".')
        announce_compiling()
        kind, given = self.kind, self._settings()
        if conflict := self._misfit(kind, given):
            raise SettingError(conflict)
        try:
            model = registry.model_class(kind)(**given)
        except FormulaError as error:
            raise FormulaError(f"{error}{_BACKTICKS * error.suggests_backticks}") from None
        if describe(model).target is None:
            raise SettingError(f"the formula needs a target to the left of its ~.{_BACKTICKS}")
        return registry.model_class(registry.KEYED)(model, self.by) if self.by else model

    def start(self, saved: Path | None) -> Any:
        """A new model; or the saved one, provided that no option given contradicts it."""
        if saved is None:
            return self.build()
        model = load_model(saved)
        self.check_against(model, saved)
        return model

    def check_against(self, model: Any, path: Path) -> None:
        """Refuse any option given that contradicts the model saved at `path`."""
        saved = _options_of(describe(model))
        keys = {"by": self.by} if self.by else {}
        for name, value in {**self.given, **self._settings(), **keys}.items():
            if _canonical(name, value) != _canonical(name, saved.get(name)):
                raise SettingError(
                    f"{path} was made {_made_with(name, saved.get(name))}, and a model "
                    f"keeps its settings. Leave out {flag(name)}, or start a new model."
                )

    def _choice(self) -> str | None:
        """The option that asks for a kind of model, if one does."""
        chosen = [option for option in registry.options() if option in self.given]
        if len(chosen) > 1:
            raise SettingError(f"{flag(chosen[0])} and {flag(chosen[1])} ask for different models.")
        return chosen[0] if chosen else None

    def _settings(self) -> dict[str, Any]:
        """The constructor's arguments that were given."""
        given = self.given.items()
        return {name: SETTINGS[name].argument(value) for name, value in given if name in SETTINGS}

    def _misfit(self, kind: str, given: Collection[str]) -> str | None:
        """Why the kind's constructor cannot take these arguments, if it cannot."""
        choice, taken = self._choice(), defaults_of(kind)
        if spare := next((name for name in given if name not in taken), None):
            if choice:
                return f"{flag(spare)} does not go with {flag(choice)}, which has no such setting."
            return f"{flag(spare)} needs {_flags_that_take(spare)}."
        lacking = next((name for name in _needed_by(kind) if name not in given), None)
        return lacking and f"{flag(choice or 'formula')} needs {flag(lacking)}."


def defaults_of(kind: str) -> dict[str, Any]:
    """The arguments of a kind's constructor, with `inspect.Parameter.empty` for those it needs."""
    parameters = inspect.signature(registry.model_class(kind).__init__).parameters
    return {name: one.default for name, one in list(parameters.items())[1:]}


def _needed_by(kind: str) -> list[str]:
    return [name for name, value in defaults_of(kind).items() if value is inspect.Parameter.empty]


def _flags_that_take(setting: str) -> str:
    """The options that ask for a kind with this setting, as in `--adaptive or --forecaster`."""
    offered = registry.options().items()
    return " or ".join(flag(option) for option, kind in offered if setting in defaults_of(kind))


def _options_of(description: Description) -> dict[str, Any]:
    """A model's settings, by the names of the options that would give them."""
    kinds = {option: description.kind == kind for option, kind in registry.options().items()}
    defaults = defaults_of(description.kind)
    settings = {name: defaults[name] for name in defaults.keys() - _needed_by(description.kind)}
    settings |= description.settings
    return (
        kinds | settings | {"prior": prior_from_json(settings.get("prior")), "by": description.keys}
    )


def _canonical(name: str, value: Any) -> object:
    """A value that is equal for all spellings of an option."""
    if value is None:
        return None
    return SETTINGS[name].canonical(value) if name in SETTINGS else value or None


def _made_with(name: str, value: Any) -> str:
    """How a model got a setting, as in `with --window 60`."""
    if name == "by" and value:
        return "with " + " ".join(as_typed(name, key) for key in value)
    if _canonical(name, value) is None and name != "floor":
        return f"without {flag(name)}"
    return f"with {as_typed(name, value)}"
