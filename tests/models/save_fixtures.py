"""Saves a model of every kind in the current format, with what each then predicts.

Run it once, with `tests` on PYTHONPATH, when the format's version rises, and give it that version.
The files of earlier versions stay as they are.
"""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from samples import MODELS, figures, linear_table

import bayestream as bs
from bayestream import river, sklearn

AXES = {"Intercept": np.linspace(-4, 4, 41), "a": np.linspace(-3, 4, 36)}
OUTCOMES = {
    "grid_bernoulli": lambda: bs.Grid("sold ~ a", axes=AXES, likelihood="bernoulli"),
    "grid_poisson": lambda: bs.Grid("till ~ a", axes=AXES, likelihood="poisson"),
}


# These have outgrown their opening rows: a GLM has compressed most, and a series has its seasons.
LARGE = {
    "glm_compressed": lambda: bs.GLM("sold ~ a + b + shop", likelihood="bernoulli"),
    "glm_compressed_groups": lambda: bs.GLM("till ~ a + (1 | shop)", likelihood="poisson"),
    "glm_compressed_noise": lambda: bs.GLM("y ~ a + b", likelihood="student", noise="~ a"),
}
_DAILY = "y ~ a + shop + holiday(when, 'US')"
DAILY = {
    "forecaster_inputs": lambda: bs.Forecaster(_DAILY, time="when"),
    "per_key_forecaster_inputs": lambda: bs.PerKey(bs.Forecaster(_DAILY, time="when"), "till"),
    "holiday": lambda: bs.Regression(_DAILY, prior="flat"),
}
NEXT_ROWS = 6


def table_of(suite):
    """The rows that a folder's models learned, followed by those that they predict."""
    table = linear_table({"large": 12_006, "daily": 730}.get(suite, 76), seed=7)
    if suite == "daily":
        # The last rows take in Christmas Day.
        table["when"] = pd.date_range(end="2024-12-28", periods=len(table))
        dates = table.when.dt.strftime("%m-%d")
        table["y"] += 20 + table.when.dt.day_of_week - 8 * dates.isin(["01-01", "07-04", "12-25"])
    return table.assign(sold=(table.y > 5) * 1)


def recorded(model, rows):
    """What the model says of its next rows. It learns them."""
    both = {"predict": model.predict(rows)}
    record = {"rows": model.rows}
    both["replay"] = model.predict_then_learn(rows)
    for verb, prediction in both.items():
        record |= {verb: figures(prediction).tolist(), f"{verb}_std": prediction.std.tolist()}
    return record


def save(folder, models):
    folder.mkdir(parents=True)
    table, expected = table_of(folder.name.partition("-")[2]), {}
    table[-NEXT_ROWS:].to_csv(folder / "next_rows.csv", index=False)
    for name, new in models.items():
        model = new()
        model.predict_then_learn(table[:-NEXT_ROWS], weight="w")
        model.save(folder / f"{name}.bayes")
        expected[name] = recorded(model, table[-NEXT_ROWS:])
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


def save_pickles(folder):
    """Each thing that users may have pickled, beside the answer that it gave."""
    table, things = linear_table(60, seed=7), {}
    rows = table[:3].to_dict("records")
    for name in ("conjugate", "grid", "adaptive", "per_key_adaptive", "glm_normal", "forecaster"):
        # A forecaster answers only for times after those that it has learned.
        model = MODELS[name]().learn(table.assign(when=table.when - np.timedelta64(60, "h")))
        prediction = model.predict(rows)
        things[name] = model, figures(prediction).tolist()
        things[f"{name} prediction"] = prediction, figures(prediction).tolist()
    things["prior"] = bs.NormalPrior(1.0, 2.0), repr(bs.NormalPrior(1.0, 2.0))
    inputs = table[["a", "b"]].to_numpy()
    batch = sklearn.BayesianRegressor(prior="flat").fit(inputs, table.y.to_numpy())
    things["sklearn"] = batch, batch.predict([[1, 2]]).tolist()
    online = river.BayesianRegressor(prior="flat")
    for row in table.to_dict("records"):
        online.learn_one({"a": row["a"], "shop": row["shop"]}, row["y"])
    things["river"] = online, online.predict_one({"a": 1.0, "shop": "south"})
    (folder / "things.pickle").write_bytes(pickle.dumps(things))


if __name__ == "__main__":
    saved = Path(__file__).parent / "saved" / sys.argv[1]
    save(saved, MODELS | OUTCOMES)
    save_pickles(saved)
    save(saved.with_name(f"{saved.name}-large"), LARGE)
    save(saved.with_name(f"{saved.name}-daily"), DAILY)
