"""Pickles the posterior of each kind of linear model, beside the table that it then gave.

Run it once under each release, and give it the file to write. Earlier files stay as they are.
"""

import pickle
import sys
from pathlib import Path

import numpy as np

import bayestream as bs


def table_of(rows=400):
    rng = np.random.default_rng(3)
    x, z, noise = rng.normal(size=(3, rows))
    shop, till = np.arange(rows) % 3, rng.integers(12, size=rows)
    y = 2 + x - z / 2 + shop + np.sin(till) + noise
    table = {"x": x + 10, "z": z, "shop": np.array(list("abc"))[shop], "till": till, "y": y}
    table["gappy"] = np.where(till == 0, np.nan, z)
    return table | {"sold": np.where(y > 3, "yes", "no"), "count": rng.poisson(np.exp(y / 4))}


def models():
    yield "auto", bs.Regression("y ~ x * z + shop")
    yield "flat", bs.Regression("y ~ poly(x, 2) + shop", prior="flat")
    yield "normal", bs.Regression("y ~ x + z", prior=bs.NormalPrior(0.0, 3.0), noise_std=1.5)
    yield "conjugate", bs.Regression("y ~ x + z", prior=bs.NormalInverseGammaPrior(0.0, 1.0, 2, 2))
    yield "half_life", bs.Regression("y ~ x", prior="flat", half_life=100)
    if not hasattr(bs, "GLM"):
        return
    yield "indicate", bs.Regression("y ~ x + gappy", missing="indicate")
    yield "mixed", bs.Regression("y ~ x + shop + s(z) + (1 + z | till)")
    yield "mixed_normal", bs.Regression("y ~ x + (1 | till)", prior=bs.NormalPrior(0.0, 30.0))
    yield "risk", bs.GLM("sold ~ x + shop", likelihood="bernoulli")
    yield "counts", bs.GLM("count ~ x + (1 | till)", likelihood="negative_binomial")
    yield "noise", bs.GLM("y ~ x + z", likelihood="student", noise="~ z")


def figures_of(posterior):
    return list(posterior.names), np.array(posterior.mean), np.array(posterior.std)


if __name__ == "__main__":
    things = {}
    for name, model in models():
        posterior = model.learn(table_of()).posterior
        things[name] = pickle.dumps(posterior), figures_of(posterior)
    if "noise" in things:
        things["of_noise"] = pickle.dumps(posterior.noise), figures_of(posterior.noise)
        things["used"] = pickle.dumps(posterior), figures_of(posterior)
    Path(sys.argv[1]).write_bytes(pickle.dumps(things))
