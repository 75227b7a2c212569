import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import bayestream as bs

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture
def shop():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "date": pd.date_range("2024-01-01", periods=61),
            "store": rng.choice(["east", "north", "south"], 61, p=[0.2, 0.6, 0.2]),
            "price": rng.uniform(1, 9, 61),
            "advert": rng.normal(size=61),
        }
    )
    effects = 5 * (table.store == "north") - 2 * table.price + table.advert
    return table.assign(sales=50 + effects + rng.normal(size=61))


@pytest.fixture
def line():
    rng = np.random.default_rng(1)
    x = rng.uniform(-1, 2, 12)
    return pd.DataFrame({"x": x, "y": 1 - 0.5 * x + rng.normal(0, 0.7, 12)})


@pytest.fixture
def axes():
    """Of different lengths and ranges, so that a transposed picture cannot pass."""
    return {"Intercept": np.linspace(-3, 5, 81), "x": np.linspace(-3, 2, 61)}


@pytest.fixture
def grid(axes):
    return bs.Grid("y ~ x", axes=axes, noise_std=0.7)
