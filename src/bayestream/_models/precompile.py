"""Takes each kind of model down all its routes on a few rows, so that its kernels get compiled."""

import copy
import itertools
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from bayestream._core.errors import DataWarning
from bayestream._distributions.families import FOR_GLMS, FOR_GRIDS
from bayestream._distributions.families.sockets import LOG_DENSITY, SITE
from bayestream._formula.expansion import expand
from bayestream._jit import interpreter
from bayestream._models import interface, registry
from bayestream._models.description import Outcome

_LINE = "y ~ x + z + label"
# A long table has kernels of its own.
_LONG, _SHORT = 20_000, 40
_AXES = {"Intercept": np.linspace(-3, 3, 9), "x": np.linspace(-3, 3, 9)}

# For each kind, settings that between them reach every kernel that it has.
KINDS: dict[str, list[dict[str, Any]]] = {
    "Regression": [
        {"formula": "y ~ x + z"},
        {"formula": "y ~ x * z + key + label", "missing": "indicate"},
        {"formula": _LINE, "prior": "ridge", "half_life": 50},
        {"formula": _LINE, "prior": "flat", "window": 20},
        {"formula": "y ~ s(x) + z + (1 | label)"},
        {"formula": "y ~ s(z) + s(x):label"},
        {"formula": _LINE, "cluster": "label"},
    ],
    "GLM": [
        {"formula": "event ~ x + z", "likelihood": "bernoulli"},
        {"formula": "event ~ s(x)", "likelihood": "bernoulli"},
        {"formula": "count ~ x + (1 | label)", "likelihood": "negative_binomial"},
        {"formula": _LINE, "likelihood": "student", "noise": "~ x"},
    ],
    "Adaptive": [{"formula": _LINE}],
    "Forecaster": [{"formula": "y ~ x", "time": "step", "seasons": [4]}],
    "Grid": [
        {"formula": "y ~ x", "axes": _AXES, "noise_std": 1.0},
        {"formula": "event ~ x", "axes": _AXES, "likelihood": "bernoulli"},
        {"formula": "y ~ x", "axes": _AXES, "likelihood": lambda cell, row: -(cell["x"] ** 2)},
    ],
}


def has_cache() -> bool:
    """Whether Numba found a folder in which to keep what it compiles."""
    return expand.stats.cache_path is not None


def rehearse(kind: str) -> None:
    """Compile the kernels of a kind of model, alone and with keys, or load them from the cache."""
    interpreter.always_compile()
    for family in FOR_GLMS.values() if kind == "GLM" else ():
        SITE.address(family.site)
    for family in FOR_GRIDS.values() if kind == "Grid" else ():
        LOG_DENSITY.address(family.log_density)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        for settings in KINDS[kind]:
            build = partial(registry.model_class(kind), **settings)
            _use(build())
            _use(registry.model_class(registry.KEYED)(build(), "key"))


def _use(model: Any) -> None:
    description, stretches = interface.describe(model), _stretches()
    predicts = description.outcome is not Outcome.NOTHING
    first = next(stretches)
    if predicts:
        # Keys that have only replayed a few rows have kernels of their own.
        copy.deepcopy(model).predict_then_learn(
            {name: column[:_SHORT] for name, column in first.items()}
        )
    # A column with no values yet may turn out to be a category, which moves the model's columns.
    model.learn({name: column[:9] for name, column in first.items()} | {"label": [None] * 9})
    model.learn({name: column[9:] for name, column in first.items()})
    if predicts:
        model.predict_then_learn(next(stretches))
    row = {name: column[0].item() for name, column in next(stretches).items()}
    if predicts:
        model.predict_one(row).interval(), model.predict_one(row | {"label": "unseen"})
    model.learn_one(row)
    if predicts:
        later = next(stretches)
        prediction = model.predict(later)
        prediction.interval(), prediction.logpdf(later[str(description.target)])
        if description.forecasts:
            prediction.sample(2, seed=0)
        if description.explains:
            model.explain(later)
    interface.summary(model)
    if description.why_not_mergeable is None and not description.merges_by_key:
        interface.summary(model + model)


def _stretches() -> Iterator[dict[str, np.ndarray]]:
    """Tables that follow each other in time. The first is long, and each brings a new label."""
    generator = np.random.default_rng(0)
    for number, ends in enumerate(itertools.pairwise([0, *range(_LONG, 2 * _LONG, _SHORT)])):
        steps = np.arange(*ends)
        x, z, noise = generator.normal(size=(3, len(steps)))
        yield {
            "step": steps,
            "key": np.array(["a", "b"])[steps % 2],
            "label": np.char.add("level ", (steps % (3 + number)).astype(str)),
            "x": x,
            "z": z,
            "y": x + noise,
            "event": 1 * (x + noise > 0),
            "count": generator.poisson(np.exp(x / 2)),
        }
