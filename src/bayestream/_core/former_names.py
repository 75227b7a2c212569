"""Modules that pickles of earlier releases import, and where their contents are now."""

import re
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Self

_MOVED = {
    "bayestream._core.families": "bayestream._distributions.families",
    "bayestream._core.predictive": "bayestream._distributions.predictive",
    "bayestream._core.scales": "bayestream._distributions.predictive",
    "bayestream._core.student": "bayestream._distributions.student",
    "bayestream._engines": "bayestream._hosts.engines",
    "bayestream._errors": "bayestream._core.errors",
    "bayestream._models.glm.likelihoods": "bayestream._distributions.families",
    "bayestream._models.glm.predictive": "bayestream._distributions.marginal",
    "bayestream._piecewise": "bayestream._models.adaptive.predictive",
    "bayestream._predictive": "bayestream._distributions.predictive",
    "bayestream._priors": "bayestream._models.priors",
    "bayestream._storage": "bayestream._models.loading",
    "bayestream._store.storage": "bayestream._models.loading",
    "bayestream._student": "bayestream._distributions.student",
    # What a linear model's posterior holds, besides relics.
    "bayestream._design.kinds": "bayestream._formula.kinds",
    "bayestream._models.regression.posterior": "bayestream._linear.posterior",
    "bayestream._quadratic.posterior": "bayestream._linear.posterior",
    # What a grid's predictions and posteriors hold.
    "bayestream._grid": "bayestream._models.grid",
    "bayestream._kernels": "bayestream._jit",
    "bayestream._kernels.grid": "bayestream._models.grid.kernels",
    "bayestream._kernels.grid.densities": "bayestream._models.grid.kernels.densities",
    "bayestream._kernels.grid.updates": "bayestream._models.grid.kernels.updates",
    "bayestream._grid.families": "bayestream._distributions.families",
} | {
    f"bayestream._grid.{name}": f"bayestream._models.grid.{name}"
    for name in ("beliefs", "forecasts", "lattice", "posterior", "predictive")
}
# Modules and packages that are gone, whose classes a pickled posterior still names.
_GONE = re.compile(
    r"bayestream\.(_design|_quadratic|_kernels\.(expansion|linear)|_models\.glm\.(estimates|fitting)"
    r"|_models\.stated|_models\.regression\.(kernels|settings|solution))(\.\w+)*"
)


class Relic:
    """An object of a class that is gone. It has its attributes, or as a tuple, its `parts`."""

    parts: tuple[Any, ...]

    def __new__(cls, *parts: Any) -> Self:
        relic = super().__new__(cls)
        relic.parts = parts
        return relic


def _relic_class(name: str) -> type[Relic]:
    if name.startswith("__"):
        raise AttributeError(name)
    return Relic


def restore_posterior(posterior: Any, state: dict[str, Any]) -> None:
    import_module("bayestream._models.migrations.posteriors").restore(posterior, state)


class _Importer:
    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        loader: Any = self
        is_ours = name in _MOVED or _GONE.fullmatch(name)
        return ModuleSpec(name, loader, is_package=True) if is_ours else None

    def create_module(self, _: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in _MOVED:
            sys.modules[module.__name__] = import_module(_MOVED[module.__name__])
        else:
            vars(module)["__getattr__"] = _relic_class


def install() -> None:
    sys.meta_path.append(_Importer())
