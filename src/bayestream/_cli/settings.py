"""Options as a model's settings: which a class takes, and whether two spellings mean the same."""

import inspect
import re
import shlex
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from bayestream._models import registry

if TYPE_CHECKING:
    from bayestream._models.description import Description

# Each is the option that gives the constructor's argument of the same name.
SETTINGS = (
    *("formula", "prior", "missing", "likelihood", "noise", "noise_std"),
    *("half_life", "window", "time", "max_gap", "delay", "every", "seasons", "zone", "floor"),
)
# In a message, a setting that is also a plain word is taken for the setting only at the start.
_MENTION = re.compile(
    r"\b(?:half_life|max_gap|noise_std)\b|^(?:window|delay|every|seasons|zone|floor|noise)\b"
)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def with_flags(message: str) -> str:
    """A message of the library's, with its settings named as options."""
    return _MENTION.sub(lambda name: flag(name[0]), message)


def defaults_of(kind: str) -> dict[str, Any]:
    """The arguments of a kind's constructor, with `inspect.Parameter.empty` for those it needs."""
    parameters = inspect.signature(registry.model_class(kind).__init__).parameters
    return {name: one.default for name, one in list(parameters.items())[1:]}


def needed_by(kind: str) -> list[str]:
    return [name for name, value in defaults_of(kind).items() if value is inspect.Parameter.empty]


def flags_that_take(setting: str) -> str:
    """The options that ask for a kind with this setting, as in `--adaptive or --forecaster`."""
    offered: Iterable[tuple[str, str]] = registry.options().items()
    return " or ".join(flag(option) for option, kind in offered if setting in defaults_of(kind))


def options_of(description: "Description") -> dict[str, Any]:
    """A model's settings, by the names of the options that would give them."""
    from bayestream._models.priors import prior_from_json

    kinds = {option: description.kind == kind for option, kind in registry.options().items()}
    defaults = defaults_of(description.kind)
    settings = {name: defaults[name] for name in defaults.keys() - needed_by(description.kind)}
    settings |= description.settings
    own = {"prior": prior_from_json(settings.get("prior")), "by": description.keys}
    return kinds | settings | own


def meaning(name: str, value: Any) -> object:
    """A value that is equal for all spellings of a setting, such as `7d` and `1w`."""
    from bayestream._formula.design import Design
    from bayestream._models.forgetting import Span

    if value is None or name == "floor":
        return value
    if name == "seasons":
        return sorted(map(float, value))
    if not value:
        return None
    if name in ("formula", "noise"):
        design = Design(value if "~" in value else f"{value} ~ 1")
        return design.meaning, design.formula.has_dot
    return Span.of(flag(name), value) if name in ("half_life", "max_gap") else value


def made_with(name: str, value: Any) -> str:
    """How a model got a setting, as in `with --window 60`."""
    if name == "by" and value:
        return "with " + " ".join(f"--by {shlex.quote(key)}" for key in value)
    if meaning(name, value) is None and name != "floor":
        return f"without {flag(name)}"
    if name == "seasons":
        value = ",".join(f"{length:.15g}" for length in value) or None
    shown = f"{value:.15g}" if isinstance(value, float) else "none" if value is None else str(value)
    return f"with {flag(name)} {shlex.quote(shown)}"
