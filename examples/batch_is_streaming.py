"""Batch is a case of streaming. Writes its figures to the current folder."""

# --8<-- [start:data]
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import bayestream as bs
from bayestream import plot

AXES = {"Intercept": np.linspace(-5, 5, 101), "x": np.linspace(-5, 5, 101)}
TRUTH = {"Intercept": 2.5, "x": 3.5}


def points(line, rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 2, rows)
    return pd.DataFrame({"x": x, "y": line["Intercept"] + line["x"] * x + rng.normal(0, 0.3, rows)})


def new_grid(**options):
    return bs.Grid("y ~ x", axes=AXES, noise_std=1.0, **options)


data = points(TRUTH, 25, seed=1)
# --8<-- [end:data]


# --8<-- [start:likelihoods]
def likelihoods():
    plot.likelihoods(new_grid(), data[:1], truth=TRUTH).savefig("line-one-row.png", dpi=100)
    plot.likelihoods(new_grid(), data, truth=TRUTH).savefig("line-all-rows.png", dpi=90)


# --8<-- [end:likelihoods]


# --8<-- [start:stream]
def row_by_row():
    plot.grid(new_grid(), data, truth=TRUTH).savefig("line-each-posterior.png", dpi=90)

    streamed = new_grid()
    for row in data.to_dict("records"):
        streamed.learn_one(row)
    plot.grid(streamed, truth=TRUTH).savefig("line-posterior.png", dpi=110)
    compare("Row by row", streamed)


def compare(route, model):
    batch = new_grid().learn(data)
    gap = np.abs(model.posterior.probabilities - batch.posterior.probabilities).max()
    print(f"{route}: the same as the batch? {gap < 1e-12}")


# --8<-- [end:stream]


# --8<-- [start:shards]
def learn_shard(shard):
    return new_grid().learn(shard)


def across_processes():
    shards = [data[:6], data[6:14], data[14:]]
    with ProcessPoolExecutor(len(shards), mp_context=get_context("spawn")) as pool:
        parts = list(pool.map(learn_shard, shards))
    merged = bs.merge(parts)
    compare("Merged", merged)

    models = {f"Shard of {part.rows} rows": part for part in parts} | {"Merged": merged}
    plot.coefficients(models).figure.savefig("line-merged.png", dpi=130)


# --8<-- [end:shards]


# --8<-- [start:change]
def a_line_that_changes():
    new_line = {"Intercept": -2.0, "x": 1.0}
    stream = pd.concat([data, points(new_line, 25, seed=2)])

    figure = plt.figure(figsize=(9, 5.4), layout="constrained")
    for half, chance in zip(figure.subfigures(2), [0, 0.01], strict=True):
        model = new_grid(change_probability=chance)
        plot.grid(model, stream, after=[25, 26, 30, 50], truth=new_line, zoom=False, figure=half)
        half.suptitle(f"change_probability = {chance}", x=0.01, ha="left")
        intercept, slope = model.learn(stream).posterior.mean
        print(f"change_probability {chance}: y = {intercept:.1f} + {slope:.1f} x")
    figure.savefig("line-change.png", dpi=100)


# --8<-- [end:change]


# --8<-- [start:risk]
def yes_or_no():
    rng = np.random.default_rng(3)
    x = rng.uniform(0, 2, 25)
    trials = pd.DataFrame({"x": x, "failed": rng.random(25) < 1 / (1 + np.exp(2 - 2 * x))})

    model = bs.Grid("failed ~ x", axes=AXES, likelihood="bernoulli").learn(trials)
    risk = model.predict_one({"x": 0.25}, noise=False)
    lower, upper = risk.interval(0.95)
    print(f"At x = 0.25 the risk is {risk.mean:.0%}, but might be {lower:.0%} to {upper:.0%}")
    plot.band(model, trials).figure.savefig("line-risk.png", dpi=130)


# --8<-- [end:risk]

# --8<-- [start:main]
if __name__ == "__main__":
    likelihoods()
    row_by_row()
    across_processes()
    a_line_that_changes()
    yes_or_no()
# --8<-- [end:main]
