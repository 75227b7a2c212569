"""Bayesian regression on streams: learn a row at a time, merge models, get honest intervals."""

from importlib import import_module
from typing import TYPE_CHECKING

from bayestream._core import former_names
from bayestream._core.errors import (
    DataError,
    DataWarning,
    Error,
    FormatError,
    FormulaError,
    MergeError,
)

if TYPE_CHECKING:
    from bayestream._distributions.posterior import Posterior
    from bayestream._distributions.predictive import Predictive
    from bayestream._evaluation import evaluate
    from bayestream._models.adaptive.model import Adaptive
    from bayestream._models.base import merge
    from bayestream._models.forecaster.model import Forecaster
    from bayestream._models.glm.model import GLM
    from bayestream._models.grid.model import Grid
    from bayestream._models.loading import from_bytes, load
    from bayestream._models.per_key.model import PerKey
    from bayestream._models.priors import NormalInverseGammaPrior, NormalPrior
    from bayestream._models.regression.model import Regression

__all__ = [
    "GLM",
    "Adaptive",
    "DataError",
    "DataWarning",
    "Error",
    "Forecaster",
    "FormatError",
    "FormulaError",
    "Grid",
    "MergeError",
    "NormalInverseGammaPrior",
    "NormalPrior",
    "PerKey",
    "Posterior",
    "Predictive",
    "Regression",
    "evaluate",
    "from_bytes",
    "load",
    "merge",
]

former_names.install()

# Imported on first use, so that `bayestream --help` does not wait for NumPy and Numba.
_HOMES = {
    "Adaptive": "_models.adaptive.model",
    "Forecaster": "_models.forecaster.model",
    "GLM": "_models.glm.model",
    "Grid": "_models.grid.model",
    "NormalInverseGammaPrior": "_models.priors",
    "NormalPrior": "_models.priors",
    "PerKey": "_models.per_key.model",
    "Posterior": "_distributions.posterior",
    "Predictive": "_distributions.predictive",
    "Regression": "_models.regression.model",
    "evaluate": "_evaluation",
    "from_bytes": "_models.loading",
    "load": "_models.loading",
    "merge": "_models.base",
}


def __getattr__(name: str) -> object:
    if name == "__version__":
        from importlib.metadata import version

        return version("bayestream")
    if name not in _HOMES:
        is_module = name in ("flink", "plot", "river", "sklearn", "spark")
        hint = f"; first import bayestream.{name}" if is_module else ""
        raise AttributeError(f"module 'bayestream' has no attribute {name!r}{hint}")
    globals()[name] = getattr(import_module(f"bayestream.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
