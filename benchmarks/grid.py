"""A Grid's learning, beside the loop over rows that a NumPy user would write.

Run it with `python benchmarks/grid.py [ROWS]`. The grid has 101 × 101 cells. Each time is the
median of five runs, after one that warms the caches, and includes reading the posterior.
"""

import statistics
import sys
import timeit
import warnings
from functools import partial

import numpy as np

import bayestream as bs

POINTS = np.linspace(-2, 2, 101)
# Each family's log-likelihood, up to a constant, at a noise of 1.
LOG_LIKELIHOODS = {
    "normal": lambda y, fit: -0.5 * (y - fit) ** 2,
    "student": lambda y, fit: -2.5 * np.log1p((y - fit) ** 2 / 2),
    "laplace": lambda y, fit: -np.sqrt(2) * np.abs(y - fit),
    "bernoulli": lambda y, fit: y * fit - np.log1p(np.exp(fit)),
    "poisson": lambda y, fit: y * fit - np.exp(fit),
}


def with_grid(family: str, change: float, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    grid = bs.Grid(
        "y ~ x",
        axes={"Intercept": POINTS, "x": POINTS},
        likelihood=family,
        noise_std=None if family in ("bernoulli", "poisson") else 1,
        change_probability=change,
    )
    return grid.learn({"x": x}, y).posterior.probabilities


def with_numpy(family: str, change: float, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    each_row = map(LOG_LIKELIHOODS[family], y, (np.add.outer(POINTS, POINTS * at) for at in x))
    if not change:
        logs = sum(each_row)
        mass = np.exp(logs - logs.max())
        return mass / mass.sum()
    mass = np.ones((len(POINTS), len(POINTS)))
    for logs in each_row:
        mass = np.exp(logs) * (mass * ((1 - change) / mass.sum()) + change / mass.size)
    return mass / mass.sum()


def main(rows: int = 5_000) -> None:
    warnings.simplefilter("ignore", bs.DataWarning)
    rng = np.random.default_rng(0)
    # Zeros and ones are fair targets for every family.
    x, y = rng.uniform(-1, 1, rows), rng.integers(2, size=rows).astype(float)
    print(f"{'microseconds a row':26} {'bayestream':>10} {'NumPy':>8} {'ratio':>7}")
    for change in (0, 0.01):
        for family in LOG_LIKELIHOODS:
            jobs = [partial(work, family, change, x, y) for work in (with_grid, with_numpy)]
            np.testing.assert_allclose(jobs[0](), jobs[1](), atol=1e-9)
            ours, plain = (
                statistics.median(timeit.repeat(job, number=1, repeat=5)) * 1e6 / rows
                for job in jobs
            )
            name = family + ", with changes" * bool(change)
            print(f"{name:26} {ours:10.2f} {plain:8.1f} {plain / ours:6.1f}×", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
