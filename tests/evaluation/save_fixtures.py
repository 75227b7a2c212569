"""Pickles what `evaluate` returns for each kind of model, beside the scores that it then gave.

Run it once under each release, and give it the file to write. Earlier files stay as they are.
"""

import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bayestream as bs

AXES = {"Intercept": np.linspace(-2, 4, 13), "x": np.linspace(-2, 2, 9)}
ROWS = 30


def results():
    rng, times = np.random.default_rng(0), np.arange(ROWS)
    x, noise = rng.normal(size=(2, ROWS))
    y = np.exp(1 + x / 2 + noise / 4)
    table = pd.DataFrame({"t": times, "shop": times % 2, "x": x, "y": y, "w": 1 + times % 3})
    table = table.assign(sold=(y > 3) * 1, orders=y.round(), week=times // 2)
    models = {
        "regression": bs.Regression("log(y) ~ x"),
        "adaptive": bs.Adaptive("y ~ x"),
        "per_key": bs.PerKey(bs.Regression("y ~ x"), "shop"),
        "grid": bs.Grid("y ~ x", axes=AXES, noise_std=1.0),
        "grid_bernoulli": bs.Grid("sold ~ x", axes=AXES, likelihood="bernoulli"),
        "grid_poisson": bs.Grid("orders ~ x", axes=AXES, likelihood="poisson"),
    }
    found = {name: bs.evaluate(one, table, warm_up=3, weight="w") for name, one in models.items()}
    found["delayed"] = bs.evaluate(models["regression"], table, delay=2)
    if hasattr(bs, "Forecaster"):
        found["glm"] = bs.evaluate(bs.GLM("sold ~ x", likelihood="bernoulli"), table)
        found["forecaster"] = bs.evaluate(bs.Forecaster("y", time="t"), table)
        rare = table.assign(orders=(orders := rng.poisson(0.7, ROWS)), rain=y * (orders > 0))
        found |= {n: bs.evaluate(bs.Forecaster(n, time="t"), rare) for n in ("orders", "rain")}
        shops = bs.PerKey(bs.Forecaster("y", time="week"), "shop")
        found["backtest"] = bs.evaluate(shops, table, horizon=2)
    return found


def scores_of(result):
    scores = result.rmse, result.crps, result.log_score, result.unscored
    return [*scores, result.coverage(0.8), result.interval_score(0.8)]


if __name__ == "__main__":
    warnings.simplefilter("ignore", bs.DataWarning)
    # The scores are a twin's, so that the pickle has yet to work any out.
    twins = results()
    things = {name: (result, scores_of(twins[name])) for name, result in results().items()}
    Path(sys.argv[1]).write_bytes(pickle.dumps(things))
