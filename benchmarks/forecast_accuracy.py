"""`Forecaster` with its defaults, beside peers: the tables in docs/methods/forecaster.md.

    python benchmarks/forecast_accuracy.py tuned BIKES
    python benchmarks/forecast_accuracy.py untuned
    python benchmarks/forecast_accuracy.py panels FOLDER [NAME...]

The first scores the sets that chose the constants, and the second those that did not. BIKES is the
file that `forecast_series.bikes` reads, and FOLDER what `forecast_series.panel` does.

In forecast_peers.json, the competitions' scores are those
published by autogluon/fev, and the long series' were measured with statsforecast 2.1.
"""

import json
import sys
from pathlib import Path

import forecast_series as data
import numpy as np
import pandas as pd
from scipy import stats

import bayestream as bs

DECILES = np.arange(1, 10) / 10
LEVELS = [0.025, *DECILES, 0.975]


def forecaster(case: data.Case) -> np.ndarray:
    """Quantiles of shape (LEVELS, origins, series, leads)."""
    model, table = bs.PerKey(bs.Forecaster(case.formula, time="time"), "series"), case.table()
    quantiles = []
    for before, origin in zip([np.inf, *case.origins], case.origins, strict=False):
        model.learn(table[(table.left > origin) & (table.left <= before)])
        ahead = table[(table.left <= origin) & (table.left > origin - case.horizon)]
        prediction = model.predict(ahead.drop(columns="y"))
        quantiles.append([prediction.quantile(q) for q in LEVELS])
    return np.swapaxes(quantiles, 0, 1).reshape(len(LEVELS), len(quantiles), -1, case.horizon)


def seasonal_naive(case: data.Case) -> np.ndarray:
    """The same step of the last season, with a Normal band from the changes between seasons."""
    cycles, steps = np.divmod(np.arange(case.horizon), case.season)

    def one(y):
        spread = np.sqrt(np.mean((y[case.season :] - y[: -case.season]) ** 2) * (cycles + 1))
        return y[-case.season :][steps] + np.outer(stats.norm.ppf(LEVELS), spread)

    return np.moveaxis([[one(y[:-origin]) for y in case.series] for origin in case.origins], 2, 0)


def scores(case: data.Case, quantiles: np.ndarray) -> dict[str, float]:
    """Near and far are the first and last thirds of the leads."""
    y, third = case.outcomes(), max(case.horizon // 3, 1)
    errors, deciles = y - quantiles, DECILES[:, None, None, None]
    pinball = errors[1:-1] * (deciles - (errors[1:-1] < 0))
    found = {
        "MASE": np.mean(np.abs(errors[LEVELS.index(0.5)]) / case.units()[:, None]),
        "WQL": 2 * pinball.mean(axis=0).sum() / np.abs(y).sum(),
    }
    for end, level in ((1, "80%"), (0, "95%")):
        inside = (errors[end] >= 0) & (errors[-1 - end] <= 0)
        found[f"{level} near"] = inside[..., :third].mean()
        found[f"{level} far"] = inside[..., -third:].mean()
    return found


def report(cases: list[data.Case]) -> pd.DataFrame:
    table = pd.DataFrame({case.name: scores(case, forecaster(case)) for case in cases}).T
    naive = pd.DataFrame({case.name: scores(case, seasonal_naive(case)) for case in cases}).T
    for score in ("MASE", "WQL"):
        table[f"naive {score}"] = naive[score]
    print(table.round(4).to_string(), end="\n\n")
    return table


def tuned(bikes_file: str) -> None:
    peers = json.loads(Path(__file__).with_name("forecast_peers.json").read_text())
    sets = [("M3", period) for period in data.PERIODS] + [("Tourism", "monthly")]
    ratios = []
    for name, ours in report([data.competition(*one) for one in sets]).iterrows():
        table = pd.DataFrame(peers[name.lower().replace(" ", "_")] | {"Forecaster": ours}).T
        ratios.append(table[["MASE", "WQL"]] / table.loc["seasonal_naive", ["MASE", "WQL"]])
    means = pd.concat(ratios).groupby(level=0).agg(stats.gmean)
    print(means.sort_values("WQL").round(3), end="\n\n")
    smooth = [data.employment(), data.macroeconomy(), data.gross_products()]
    report([data.competition("Tourism", "quarterly"), *smooth])
    long = report([data.electricity(), data.bikes(Path(bikes_file)), data.carbon_dioxide()])
    for name, loss in zip(("electricity", "bike_hourly", "co2_weekly"), long.WQL, strict=True):
        best, figures = min(peers[name].items(), key=lambda peer: peer[1]["WQL"])
        print(f"{name}: {loss / figures['WQL']:.3f} of the quantile loss of {best}")


def untuned() -> None:
    report([data.competition("M1", period) for period in data.PERIODS] + data.others())


def panels(folder: str, *names: str) -> None:
    for name in names or sorted(path.stem for path in Path(folder).glob("*.parquet")):
        table, task = data.panel(Path(folder), name)
        steps_left = table.time.rank(method="dense", ascending=False) - 1
        window = (steps_left // task["horizon"]).clip(upper=task["windows"])
        changes = table.groupby("series").y.diff(task["season"]).abs()
        model, found = bs.PerKey(bs.Forecaster(task["formula"], time="time"), "series"), []
        for number in reversed(range(task["windows"])):
            model.learn(table[window == number + 1])
            ahead = table[window == number]
            errors = ahead.y.to_numpy() - model.predict(ahead).quantile(DECILES[:, None])
            pinball = errors * (DECILES[:, None] - (errors < 0))
            units = changes[window > number].groupby(table.series).mean()
            scaled = 2 * pinball.mean(axis=0) / ahead.series.map(units[units > 0])
            inside = (errors[0] >= 0) & (errors[-1] <= 0)
            found.append((scaled.mean(), inside[ahead.y.notna()].mean()))
        loss, coverage = np.mean(found, axis=0)
        print(
            f"| {name} | {loss:.3f} | {task['peers']['Chronos-2']:.3f} | {coverage:.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    {"tuned": tuned, "untuned": untuned, "panels": panels}[sys.argv[1]](*sys.argv[2:])
