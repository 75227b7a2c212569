"""How often each prior's 95% intervals hold known effects, and how well it predicts.

Run it with `python benchmarks/default_prior.py`. It prints the table in docs/methods/linear.md.
Inputs and noise are standard Normal, so a new row's expected squared error follows from the
coefficients.
"""

import numpy as np

import bayestream as bs

TABLES = 200
PRIORS = "auto", "ridge", "flat"


def sparse(count: int, size: float, columns: int = 50):
    return lambda _: np.pad(np.full(count, size), (0, columns - count))


CASES = {
    "One of 0.45 among 50": (200, sparse(1, 0.45)),
    "One of 0.2 among 50": (200, sparse(1, 0.2)),
    "All 50, of about 0.15": (200, lambda generator: generator.normal(0, 0.15, 50)),
    "All 5, of about 0.5": (20, lambda generator: generator.normal(0, 0.5, 5)),
    "All 40, of about 0.15": (45, lambda generator: generator.normal(0, 0.15, 40)),
    "One of 1.0 among 40": (40, sparse(1, 1.0, 40)),
    "Three of 2.0 among 80": (40, sparse(3, 2.0, 80)),
}


def judge(prior: str, rows: int, slopes_of) -> str:
    covered, errors = [], []
    for seed in range(1_000, 1_000 + TABLES):
        generator = np.random.default_rng(seed)
        slopes = slopes_of(generator)
        if prior == "flat" and len(slopes) >= rows:
            return "–"
        x = generator.normal(size=(rows, len(slopes)))
        posterior = bs.Regression(prior=prior).learn(x, generator.normal(x @ slopes)).posterior
        lower, upper = (bound[1:] for bound in posterior.interval())
        covered += list(((lower <= slopes) & (slopes <= upper))[slopes != 0])
        errors.append(1 + np.sum((posterior.mean - np.append(0, slopes)) ** 2))
    return f"{np.mean(covered):.0%}, {np.mean(errors):.2f}"


def main() -> None:
    print("| Real slopes | Rows |", *(f'`"{prior}"` |' for prior in PRIORS))
    print("|---|--:|--:|--:|--:|")
    for name, (rows, slopes_of) in CASES.items():
        cells = (f"{judge(prior, rows, slopes_of)} |" for prior in PRIORS)
        print(f"| {name} | {rows} |", *cells, flush=True)


if __name__ == "__main__":
    main()
