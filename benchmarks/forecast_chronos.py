"""The processor time of `Forecaster` and of Chronos-2 on fev-bench's panels, with one thread each.

    python benchmarks/forecast_chronos.py FOLDER hospital hierarchical_sales_1W epf_be

FOLDER is what `forecast_series.panel` reads. Chronos-2 needs torch and chronos-forecasting, so give
it an environment of its own. Prints the table in docs/comparison.md.

Each side goes from the same table to nine deciles for every test window. Ours learns the whole
history and then each window's new rows; Chronos-2 reads its context again for each window. Loading
its weights and compiling our kernels are not timed.
"""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import forecast_series as data
import numpy as np
import pandas as pd
import torch
from chronos import Chronos2Pipeline
from threadpoolctl import threadpool_limits

import bayestream as bs

DECILES = np.arange(1, 10) / 10


def ours(table: pd.DataFrame, window: pd.Series, task: dict) -> Iterator[np.ndarray]:
    model = bs.PerKey(bs.Forecaster(task["formula"], time="time"), "series")
    for number in reversed(range(task["windows"])):
        model.learn(table[window == number + 1])
        yield model.predict(table[window == number].drop(columns="y")).quantile(DECILES[:, None])


def chronos(
    pipeline: Chronos2Pipeline, table: pd.DataFrame, window: pd.Series, task: dict
) -> Iterator[np.ndarray]:
    for number in reversed(range(task["windows"])):
        ahead = table[window == number].drop(columns="y")
        forecast = pipeline.predict_df(
            table[window > number],
            ahead if ahead.shape[1] > 2 else None,
            id_column="series",
            timestamp_column="time",
            target="y",
            prediction_length=task["horizon"],
            quantile_levels=DECILES.tolist(),
            # Series inform each other, in batches, which is more accurate than its default.
            cross_learning=True,
            batch_size=100,
        )
        in_order = ahead[["series", "time"]].merge(forecast, how="left")
        yield in_order[[str(q) for q in DECILES]].to_numpy().T


def measure(forecaster: Callable, table: pd.DataFrame, task: dict) -> tuple[float, float]:
    """The processor's seconds, and the scaled quantile loss."""
    steps_left = table.time.rank(method="dense", ascending=False) - 1
    window = (steps_left // task["horizon"]).clip(upper=task["windows"])
    start = time.process_time()
    forecasts = list(forecaster(table, window, task))
    seconds = time.process_time() - start

    changes, losses = table.groupby("series").y.diff(task["season"]).abs(), []
    for number, quantiles in enumerate(reversed(forecasts)):
        ahead = table[window == number]
        errors = ahead.y.to_numpy() - quantiles
        pinball = errors * (DECILES[:, None] - (errors < 0))
        units = changes[window > number].groupby(table.series).mean()
        losses.append((2 * pinball.mean(axis=0) / ahead.series.map(units[units > 0])).mean())
    return seconds, np.mean(losses)


def main(folder: str, *names: str) -> None:
    torch.set_num_threads(1)
    pipeline = Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")
    print("| Panel | Our seconds | Chronos-2's | Ratio | Our loss | Chronos-2's |")
    for name in names:
        table, task = data.panel(Path(folder), name)
        measure(ours, table, task)  # Compiles the kernels.
        our_seconds, our_loss = measure(ours, table, task)
        seconds, loss = measure(partial(chronos, pipeline), table, task)
        print(
            f"| {name} | {our_seconds:.2f} | {seconds:.0f} | {seconds / our_seconds:.0f} "
            f"| {our_loss:.3f} | {loss:.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main(*sys.argv[1:])
