"""The library's verbs beside their peers, on the same rows in the same run.

Run it with `python benchmarks/library.py`. The two sides take turns, and may use every core. Each
time is the median of seven runs, after one that warms the caches.
"""

import statistics
import timeit

import numpy as np
import pandas as pd
import polars as pl
import polars_online
import statsmodels.formula.api as smf
from river import linear_model
from sklearn.linear_model import BayesianRidge

import bayestream as bs

RUNS = 7


def sample(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    generator = np.random.default_rng(columns)
    x = generator.normal(5, 2, (rows, columns))
    return x, generator.normal(x @ generator.uniform(-2, 2, columns))


def compare(work: str, peer_name: str, ours, peer) -> None:
    pairs = [[timeit.timeit(job, number=1) for job in (peer, ours)] for _ in range(RUNS + 1)]
    theirs, mine = (statistics.median(times) * 1000 for times in zip(*pairs[1:], strict=True))
    ratio = f"{theirs / mine:.{1 if theirs > mine else 2}f}×"
    print(f"| {work} | {mine:,.0f} | {peer_name} | {theirs:,.0f} | {ratio} |", flush=True)


def batch(rows: int, columns: int) -> None:
    def ours():
        return bs.Regression().learn(x, y).posterior.mean

    x, y = sample(rows, columns)
    frames, work = (pd.DataFrame(x), pd.Series(y)), f"Fit {rows:,} rows of {columns}"
    river = linear_model.BayesianLinearRegression
    compare(work, "River `learn_many`", ours, lambda: river().learn_many(*frames))
    compare(work, "`BayesianRidge`", ours, lambda: BayesianRidge().fit(x, y))


def replay(rows: int, columns: int, half_life: float | None = None, keys: int = 0) -> None:
    def ours():
        model = bs.Regression("y ~ " + " + ".join(names), half_life=half_life)
        return (bs.PerKey(model, "key") if keys else model).predict_then_learn(table).std

    x, y = sample(rows, columns)
    table = pl.from_numpy(x)
    names = table.columns
    table = table.with_columns(y=y, key=np.random.default_rng(0).integers(keys or 1, size=rows))
    settings = {"half_life": half_life or np.inf} | ({"group": "key"} if keys else {})
    spec = polars_online.spec.rls("peer", targets=["y"], features=names, **settings)
    work = f"Replay {rows:,} rows of {columns}"
    work += ", with a half-life" * bool(half_life) + f", with {keys:,} keys" * bool(keys)
    compare(work, "polars-online", ours, lambda: polars_online.ModelBank([spec]).fit_predict(table))


def dicts(rows: int, columns: int) -> None:
    def loop(model, predict):
        for row, target in zip(records, y.tolist(), strict=True):
            predict(model, row)
            model.learn_one(row, target)

    def river():
        model = linear_model.BayesianLinearRegression()
        loop(model, lambda model, row: model.predict_dist_one(row).sigma)

    def one_by_one():
        loop(bs.Regression(), lambda model, row: model.predict_one(row).std)

    def adaptive():
        return bs.Adaptive().predict_then_learn(x, y).interval(0.9)

    x, y = sample(rows, columns)
    records = pl.from_numpy(x).to_dicts()
    compare(f"Predict and learn {rows:,} dicts of {columns}", "River", one_by_one, river)
    compare(f"`Adaptive` over {rows:,} rows of {columns}", "River's loop", adaptive, river)


def adaptive_keys(keys: int, ticks: int) -> None:
    def in_ticks(model):
        for tick in table.iter_slices(keys):
            model.predict_then_learn(tick)

    x, y = sample(keys * ticks, 5)
    formula = "y ~ " + " + ".join(pl.from_numpy(x).columns)
    table = pl.from_numpy(x).with_columns(y=y, key=np.arange(len(y)) % keys)
    compare(
        f"`Adaptive` for each of {keys:,} keys, in {ticks} calls of a row a key",
        "One `Adaptive`",
        lambda: in_ticks(bs.PerKey(bs.Adaptive(formula), "key")),
        lambda: in_ticks(bs.Adaptive(formula)),
    )


def predict(rows: int, columns: int) -> None:
    x, y = sample(rows, columns)
    ours, peer = bs.Regression().learn(x[:500], y[:500]), BayesianRidge().fit(x[:500], y[:500])
    work = f"Predict {rows:,} rows of {columns}, with intervals"
    compare(
        work, "`BayesianRidge`", lambda: ours.predict(x).interval(), lambda: peer.predict(x, True)
    )


def wide(rows: int, columns: int) -> None:
    def fit(formula, data, y):
        return lambda: bs.Regression(formula).learn(data, y).posterior.std

    x, y = sample(rows, columns)
    work = f"Fit {rows:,} rows of {columns:,}"
    compare(work, "`BayesianRidge`", fit(None, x, y), lambda: BayesianRidge().fit(x, y))
    level = np.random.default_rng(0).integers(columns, size=rows)
    y = x[0, level] + x[:, 0]
    ours, indicators = fit("y ~ C(level)", {"level": level}, y), np.eye(columns)[level]
    work = f"Fit {rows:,} rows of a category with {columns:,} levels"
    compare(work, "`BayesianRidge`", ours, lambda: BayesianRidge().fit(indicators, y))


def clusters(rows: int, columns: int, users: int) -> None:
    x, y = sample(rows, columns)
    table = pd.DataFrame(x).add_prefix("x")
    formula = "y ~ " + " + ".join(table)
    table = table.assign(y=y, user=np.random.default_rng(0).integers(users, size=rows))
    compare(
        f"Fit {rows:,} rows of {columns}, in {users:,} clusters",
        "statsmodels",
        lambda: bs.Regression(formula, cluster="user").learn(table).posterior.std,
        lambda: (
            smf.ols(formula, table).fit(cov_type="cluster", cov_kwds={"groups": table.user}).bse
        ),
    )


def main() -> None:
    print("| Work | Ours, ms | Peer | Peer, ms | Ratio |\n|---|--:|---|--:|--:|")
    sizes = (2_000_000, 5), (1_000_000, 20), (200_000, 100)
    for rows, columns in sizes:
        batch(rows, columns)
    for rows, columns in sizes:
        replay(rows // 4, columns)
    replay(250_000, 20, half_life=1000.0)
    replay(1_000_000, 5, keys=1000)
    dicts(10_000, 5)
    dicts(10_000, 20)
    adaptive_keys(1000, 100)
    predict(1_000_000, 20)
    wide(20_000, 1000)
    clusters(1_000_000, 20, 100_000)


if __name__ == "__main__":
    main()
