"""Every model by every way in, to show any corner that is far slower than its neighbours.

Run it with `python benchmarks/routes.py`. It takes about a minute, and prints microseconds of
processor time a row, from the second of two runs. docs/performance.md has the table.
"""

import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

import bayestream as bs

ROWS, DICTS, KEYS, NEW_LEVELS = 10_000, 300, 100, 100
LINE = "a + b + c"
AXES = {"Intercept": np.linspace(-3, 3, 31), "a": np.linspace(-3, 3, 31)}

# Each takes the formula's further terms, and settings.
MODELS: dict[str, Callable[..., object]] = {
    "`Regression`": lambda more, **kw: bs.Regression(f"y ~ {LINE}{more}", **kw),
    "With clusters": lambda more, **kw: bs.Regression(f"y ~ {LINE}{more}", cluster="user", **kw),
    "With a group": lambda more, **kw: bs.Regression(f"y ~ {LINE} + (1 | user){more}", **kw),
    "With a smooth": lambda more, **kw: bs.Regression(f"y ~ s(a) + b + c{more}", **kw),
    "`GLM`, yes/no": lambda more, **kw: bs.GLM(f"hit ~ {LINE}{more}", likelihood="bernoulli", **kw),
    "`GLM`, Student": lambda more, **kw: bs.GLM(f"y ~ {LINE}{more}", likelihood="student", **kw),
    "`Adaptive`": lambda more: bs.Adaptive(f"y ~ {LINE}{more}"),
    "`Forecaster`": lambda more: bs.Forecaster(f"y ~ {LINE}{more}", time="step"),
    "`Grid`": lambda more: bs.Grid(f"y ~ a{more}", axes=AXES, noise_std=2),
}


def table_of(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, 3)), columns=list("abc"))
    table["y"] = rng.normal(table.a - table.b)
    table["level"] = [f"level {at}" for at in np.arange(rows) * NEW_LEVELS // rows]
    steps = np.arange(rows)
    return table.assign(hit=table.y > 0, user=rng.integers(300, size=rows), step=steps)


def whole(new: Callable, table: pd.DataFrame) -> Callable[[], object]:
    return lambda: new("").learn(table[:-1]).predict(table[-1:]).std


def replay(new: Callable, table: pd.DataFrame, more: str = "", **settings) -> Callable[[], object]:
    return lambda: new(more, **settings).predict_then_learn(table).mean


def dicts(new: Callable, table: pd.DataFrame) -> Callable[[], object]:
    model, rows = new("").learn(table[:-DICTS]), table[-DICTS:].to_dict("records")
    _ = model.predict_one(rows[0]).mean

    def run() -> None:
        for row in rows:
            _ = model.predict_one(row).mean
            model.learn_one(row)

    return run


def keys(new: Callable, table: pd.DataFrame) -> Callable[[], object]:
    keyed = table.assign(key=table.step % KEYS, step=table.step // KEYS)
    return lambda: bs.PerKey(new(""), "key").predict_then_learn(keyed).mean


ROUTES = {
    "A table": whole,
    "A replay": replay,
    "With a half-life": partial(replay, half_life=1_000),
    f"With {NEW_LEVELS} new levels": partial(replay, more=" + level"),
    f"With {KEYS} keys": keys,
    "A dict": dicts,
}


def microseconds(route: Callable, new: Callable) -> str:
    for rows in (ROWS // 10, ROWS):
        try:
            run = route(new, table_of(rows))
            start = time.process_time()
            run()
        except (TypeError, bs.Error):
            return "–"
    each = (time.process_time() - start) / (DICTS if route is dicts else ROWS) * 1e6
    return f"{float(f'{each:.2g}'):,g}"


def main() -> None:
    warnings.simplefilter("ignore", bs.DataWarning)
    print("| Model |", " | ".join(ROUTES), "|")
    print("|---|" + "--:|" * len(ROUTES))
    for name, new in MODELS.items():
        cells = (microseconds(route, new) for route in ROUTES.values())
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
