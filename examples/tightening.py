"""The film in the README. Writes tightening.gif to the current folder."""

import numpy as np

import bayestream as bs
from bayestream import plot

rng = np.random.default_rng(5)
x = rng.uniform(0, 10, 400)
y = np.sin(x) + 0.6 * np.sin(2.1 * x + 1) + rng.normal(0, 0.25, len(x))

model = bs.Regression("y ~ rbf(x, -1, 11, 16) - 1", prior=bs.NormalPrior(std=0.7), noise_std=0.25)
stops = [*range(13), *np.geomspace(14, len(x), 17).round().astype(int)]
plot.animate(model, {"x": x, "y": y}, "tightening.gif", after=stops, curves=5, fps=4, span=(0, 10))
