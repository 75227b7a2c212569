"""Modules that pickles of earlier releases import, and where their contents are now."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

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


class _Importer:
    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader) if name in _MOVED else None

    def create_module(self, _: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(_MOVED[module.__name__])


def install() -> None:
    sys.meta_path.append(_Importer())
