"""How time grows with the rows and the keys, and the wait for kernels on first use.

Run it with `python benchmarks/scaling.py`. Times in one process are the median of three runs, after
one that warms the caches.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np

import bayestream as bs

EXAMPLES = Path(__file__).parents[1] / "examples"


def seconds(work) -> float:
    return statistics.median(timeit.repeat(work, number=1, repeat=4)[1:])


def growth() -> None:
    generator = np.random.default_rng(0)
    x = generator.normal(size=(3_000_000, 20))
    y = generator.normal(x.sum(axis=1))
    verbs = {
        "learn": lambda rows: bs.Regression().learn(x[:rows], y[:rows]),
        "replay": lambda rows: bs.Regression().predict_then_learn(x[:rows], y[:rows]),
        "window": lambda rows: bs.Regression(window=500).predict_then_learn(x[:rows], y[:rows]),
        "adaptive": lambda rows: bs.Adaptive().learn(x[:rows], y[:rows]),
    }
    for name, verb in verbs.items():
        few, many = (seconds(partial(verb, rows)) for rows in (len(x) // 10, len(x)))
        print(f"{name}: ten times the rows take {many / few:.1f} times as long", flush=True)


def many_keys() -> None:
    generator = np.random.default_rng(0)
    table = dict(zip("abcy", generator.normal(size=(4, 2_000_000)), strict=True))
    table["key"] = generator.integers(100_000, size=2_000_000)

    def learn():
        return bs.PerKey(bs.Regression("y ~ a + b + c"), "key").learn(table)

    models = learn()
    blob = models.to_bytes()
    verbs = {
        "learn 2,000,000 rows": learn,
        "merge": lambda: models + models,
        "save": models.to_bytes,
        "load": lambda: bs.from_bytes(blob),
    }
    for name, verb in verbs.items():
        print(f"100,000 keys, {name}: {seconds(verb):.1f} s", flush=True)


def first_use() -> None:
    with tempfile.TemporaryDirectory() as folder:
        command, model = Path(sys.executable).with_name("bayestream"), Path(folder, "co2.bayes")
        data = EXAMPLES / "co2.csv"
        commands = {
            "fit": [data, "-f", "co2 ~ date", "-o", model],
            "predict": [model, data],
            "evaluate": [data, "-f", "co2 ~ date"],
            "evaluate --adaptive": [data, "-f", "co2 ~ date"],
        }
        options = {"env": os.environ | {"NUMBA_CACHE_DIR": folder}, "capture_output": True}
        for name, arguments in commands.items():
            run = partial(
                subprocess.run, [command, *name.split(), *arguments], check=True, **options
            )
            first, second = timeit.repeat(run, number=1, repeat=2)
            print(f"{name}: {first:.1f} s the first time, then {second:.1f} s", flush=True)


if __name__ == "__main__":
    growth()
    many_keys()
    first_use()
