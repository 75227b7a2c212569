"""From options to a model, and from a model to the columns that it needs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import bayestream as bs
from bayestream._design.kinds import Kind
from bayestream._errors import FormatError, SettingError
from bayestream._tables.options import Request

_REGRESSION_ONLY = ("prior", "noise_std", "half_life", "window", "max_gap")


@dataclass(frozen=True)
class ModelOptions:
    """The model options of the command line. What was not given is None."""

    formula: str | None = None
    prior: str | float | None = None
    noise_std: float | None = None
    half_life: str | float | None = None
    window: int | None = None
    time: str | None = None
    max_gap: str | float | None = None
    by: str | None = None
    adaptive: bool = False
    delay: int | None = None
    weight: str | None = None

    def build(self) -> Any:
        """A new model. A command with its own use for `--delay` first replaces it with None."""
        if self.formula is None:
            raise SettingError('give a formula, as in -f "y ~ x".')
        model: Any
        if self.adaptive:
            if unused := list(self._given(*_REGRESSION_ONLY)):
                raise SettingError(
                    f"{_flag(unused[0])} does not go with --adaptive, which tunes itself."
                )
            model = bs.Adaptive(self.formula, **self._given("time", "delay"))
        elif self.delay:
            raise SettingError("--delay needs --adaptive: no other model is tuned for a delay.")
        else:
            model = bs.Regression(self.formula, **self._given(*_REGRESSION_ONLY, "time"))
        return model if self.by is None else bs.PerKey(model, self.by)

    def resume(self, path: Path) -> Any:
        """The saved model, provided that no option given contradicts it."""
        return load_model(path)

    def _given(self, *names: str) -> dict[str, Any]:
        given = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        if isinstance(given.get("prior"), float):
            given["prior"] = bs.NormalPrior(std=given["prior"])
        return given


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def load_model(path: Path) -> Any:
    """A saved model. An error names the file."""
    try:
        return bs.load(path)
    except FormatError as error:
        if str(path) in str(error):
            raise
        raise FormatError(f"{path}: {error}") from error


def request_for(model: Any, *, learning: bool, weight: str | None = None) -> Request:
    """The columns to read so that the model can learn, or only predict."""
    kinds = model._column_kinds()
    needed = {name: kinds[name] for name in model._needed_columns(learning)}
    if weight is not None:
        needed[weight] = Kind.NUMBER
    return Request(needed, model._takes_every_column, learning)


def scale_note(model: Any) -> str | None:
    """A sentence for a model whose predictions are not on the raw target's scale."""
    if model._target_transform is None:
        return None
    return f"Predictions are of {model._target_transform}, not of {model._target} itself."
