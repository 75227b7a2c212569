"""Tables, and a model of every kind, that several test files share."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from models.clauses import DICT_AS_TABLE

import bayestream as bs


def linear_table(rows, seed=0):
    generator = np.random.default_rng(seed)
    a, b, c = generator.normal([1, -2, 5], [1, 3, 0.5], (rows, 3)).T
    shop = generator.choice(["north", "south", "west"], rows, p=[0.6, 0.3, 0.1])
    y = 2 + 1.5 * a - 0.5 * b + (shop == "south") + generator.normal(0, 0.7, rows)
    columns = {
        "a": a,
        "b": b,
        "c": c,
        "shop": shop,
        "till": generator.integers(3, size=rows),
        "when": pd.Timestamp("2024-03-01") + pd.to_timedelta(np.arange(rows), "h"),
        "w": generator.uniform(0.2, 3, rows),
        "y": y,
    }
    return pd.DataFrame(columns)


# Coarse grids keep the tests quick, and the laws hold on them all the same.
coarse_grids = pytest.mark.filterwarnings("ignore:The posterior (has collapsed|piles up)")


def _grid(**settings):
    axes = {"Intercept": np.linspace(-6, 12, 19), "a": np.linspace(-6, 8, 15)}
    return bs.Grid("y ~ a", axes=axes, noise_std=12, **settings)


_FORMULA = "y ~ a*b + shop"
_NORMAL = bs.NormalPrior({"a": 1.0}, {"Intercept": 5.0, "a": 2.0})
_CONJUGATE = bs.NormalInverseGammaPrior(0.3, 0.5, 2.5, 1.5)

MERGEABLE = {
    "auto": lambda: bs.Regression(_FORMULA),
    "flat": lambda: bs.Regression(_FORMULA, prior="flat"),
    "normal": lambda: bs.Regression(_FORMULA, prior=_NORMAL, noise_std=0.8),
    "normal_unknown_noise": lambda: bs.Regression(_FORMULA, prior=_NORMAL),
    "conjugate": lambda: bs.Regression(_FORMULA, prior=_CONJUGATE),
    "event_time": lambda: bs.Regression(_FORMULA, half_life="2d", time="when", max_gap="90d"),
    "grid": _grid,
    "grid_student": lambda: _grid(likelihood="student", log_prior=lambda p: -(p["a"] ** 2) / 8),
    "per_key": lambda: bs.PerKey(bs.Regression(_FORMULA), "till", min_rows=7),
    "per_key_event_time": lambda: bs.PerKey(
        bs.Regression("y ~ a", half_life="2d", time="when"), "shop"
    ),
    "per_key_grid": lambda: bs.PerKey(_grid(likelihood="laplace"), "till", min_rows=3),
}
ORDERED = {
    "half_life": lambda: bs.Regression(_FORMULA, half_life=25),
    "window": lambda: bs.Regression(_FORMULA, window=30),
    "grid_changing": lambda: _grid(change_probability=0.05),
    "adaptive": lambda: bs.Adaptive(_FORMULA),
    "adaptive_delayed": lambda: bs.Adaptive(_FORMULA, time="when", delay=3),
    "per_key_window": lambda: bs.PerKey(bs.Regression("y ~ a + shop", window=20), "till"),
    "per_key_adaptive": lambda: bs.PerKey(bs.Adaptive("y ~ a + b"), "shop", min_rows=5),
}
# Laws that a case need not keep, by its name and then the law's or a clause's, with the reason.
EXEMPT = {
    "per_key_event_time": {
        DICT_AS_TABLE: "A key with few rows left has a weak prior, which `predict` sizes afresh."
    }
}

# A model's own folder of tests adds its cases in a `cases.py`, under these same three names.
for _file in sorted(Path(__file__).parent.glob("models/*/cases.py")):
    _cases = vars(import_module(f"models.{_file.parent.name}.cases"))
    MERGEABLE |= _cases.get("MERGEABLE", {})
    ORDERED |= _cases.get("ORDERED", {})
    EXEMPT |= _cases.get("EXEMPT", {})
MODELS = MERGEABLE | ORDERED


def figures(predictive):
    """A predictive as numbers to compare."""
    return np.column_stack([predictive.mean, *predictive.interval(0.8)])
