"""What a regression believes of its coefficients before any row."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from bayestream._core.arguments import checked_number
from bayestream._core.errors import SettingError, suggestion
from bayestream._core.words import listed
from bayestream._formula.design import Design
from bayestream._linear.prior import LinearPrior


def _per_coefficient(name: str, value: Any, positive: bool) -> Any:
    """A number, a mapping by name or a sequence, in plain Python types."""
    if hasattr(value, "items"):
        pairs = sorted((str(key), entry) for key, entry in value.items())
        return {key: checked_number(f"{name}[{key!r}]", entry, positive) for key, entry in pairs}
    if isinstance(value, list | tuple) or np.ndim(value):
        return [checked_number(name, entry, positive) for entry in value]
    return checked_number(name, value, positive)


def _by_column(name: str, value: Any, design: Design, default: float) -> np.ndarray:
    """A setting's value for each column of the design's matrix."""
    if isinstance(value, dict):
        return np.array([value.get(column, default) for column in design.names])
    if isinstance(value, float):
        return np.full(design.size, value)
    given = np.array(value)
    if len(given) != design.size:
        raise SettingError(
            f"The prior's {name} is for {len(given)} coefficients, but the model has "
            f"{design.size}. If levels come mid-stream, give a number or a mapping by name."
        )
    order = np.argsort(design.display_order)
    return given[np.ix_(*[order] * given.ndim)]


def _check_names(name: str, value: Any, design: Design) -> None:
    """Refuse a name that no level yet to come could make a coefficient's."""
    if not isinstance(value, dict) or not design.is_settled:
        return
    patterns = [block.pattern for block in design.blocks if block.categories]
    for key in value.keys() - set(design.names):
        if not any(re.fullmatch(pattern, key) for pattern in patterns):
            raise SettingError(
                f"The prior's {name} names {key!r}, which is not a coefficient."
                f"{suggestion(key, design.names)}"
            )


@dataclass(frozen=True)
class NormalPrior:
    """Independent Normal coefficients, in their own units, the intercept included.

    With `noise_std` the posterior is exact; without, the noise is estimated by the evidence.

    Attributes:
        mean: A number, or a mapping by coefficient name in which an absent name has 0.
        std: A number, or a mapping by coefficient name in which an absent name has 1.
    """

    mean: Any = 0.0
    std: Any = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "mean", _per_coefficient("mean", self.mean, positive=False))
        object.__setattr__(self, "std", _per_coefficient("std", self.std, positive=True))


@dataclass(frozen=True)
class NormalInverseGammaPrior:
    """The conjugate prior for unknown noise: w ~ N(mean, σ² precision⁻¹), σ² ~ InvGamma.

    Attributes:
        mean: A number, a mapping by coefficient name in which an absent name has 0, or a vector
            in the order of `posterior.names`.
        precision: The same, with 1 for an absent name; or a whole matrix.
        shape: The inverse gamma's shape.
        scale: The inverse gamma's scale.
    """

    mean: Any
    precision: Any
    shape: float
    scale: float

    def __post_init__(self) -> None:
        if np.ndim(self.precision) == 2:
            precision = [
                _per_coefficient("precision", row, False) for row in np.array(self.precision)
            ]
            matrix = np.array(precision)
            square = matrix.shape[0] == matrix.shape[1] and np.allclose(matrix, matrix.T, atol=0)
            try:
                np.linalg.cholesky(matrix if square else -np.eye(1))
            except np.linalg.LinAlgError:
                raise SettingError("precision must be symmetric and positive definite.") from None
        else:
            precision = _per_coefficient("precision", self.precision, positive=True)
        object.__setattr__(self, "mean", _per_coefficient("mean", self.mean, positive=False))
        object.__setattr__(self, "precision", precision)
        object.__setattr__(self, "shape", checked_number("shape", self.shape))
        object.__setattr__(self, "scale", checked_number("scale", self.scale))


Prior: TypeAlias = str | NormalPrior | NormalInverseGammaPrior
_NAMED = "auto", "ridge", "flat"
_CLASSES = {"normal": NormalPrior, "normal_inverse_gamma": NormalInverseGammaPrior}


def checked_prior(prior: Any, *classes: type) -> Any:
    """The prior, if it is one of the named ones or of these classes."""
    if isinstance(prior, classes) or (isinstance(prior, str) and prior in _NAMED):
        return prior
    choices = [*map(repr, _NAMED), *(f"a {kind.__name__}" for kind in classes)]
    raise SettingError(f"prior must be {listed(choices, conjunction='or')}; got {prior!r:.80}.")


def _values(prior: Prior) -> dict[str, Any]:
    return {} if isinstance(prior, str) else {f.name: getattr(prior, f.name) for f in fields(prior)}


def names_coefficients(prior: Prior) -> bool:
    """Whether the prior tells coefficients apart by name, and so may know of unseen levels."""
    return any(isinstance(value, dict) for value in _values(prior).values())


def is_by_position(prior: Prior) -> bool:
    """Whether the prior's meaning depends on the order of the formula's terms."""
    return any(isinstance(value, list) for value in _values(prior).values())


def _pseudo_observations(
    prior: NormalPrior | NormalInverseGammaPrior, design: Design
) -> np.ndarray:
    """The prior as the rows of [X y] that would teach it to a model that knew nothing."""
    if design.smooths and is_by_position(prior):
        raise SettingError("Beside s(), give the prior as numbers or by name, not by position.")
    for name, value in _values(prior).items():
        _check_names(name, value, design)
    if isinstance(prior, NormalPrior):
        root = np.diag(1 / _by_column("std", prior.std, design, 1.0))
    else:
        given = _by_column("precision", prior.precision, design, 1.0)
        root = np.diag(np.sqrt(given)) if given.ndim == 1 else np.linalg.cholesky(given).T
    return np.column_stack([root, root @ _by_column("mean", prior.mean, design, 0.0)])


def linear_prior(prior: Prior, noise_std: float | None = None) -> LinearPrior:
    """The engine's form of it. Smooths and groups learn their own variances."""
    variance = noise_std and noise_std**2
    if isinstance(prior, str):
        return LinearPrior(prior, variance)
    rows = partial(_pseudo_observations, prior)
    if isinstance(prior, NormalPrior):
        return LinearPrior("normal", variance, rows)
    return LinearPrior("conjugate", None, rows, 2 * prior.shape, 2 * prior.scale)


def prior_to_json(prior: Prior) -> Any:
    family = next((name for name, kind in _CLASSES.items() if isinstance(prior, kind)), None)
    return prior if family is None else {"family": family, **_values(prior)}


def prior_from_json(saved: Any) -> Any:
    if not isinstance(saved, Mapping):
        return saved
    return _CLASSES[saved["family"]](**{key: saved[key] for key in saved if key != "family"})
