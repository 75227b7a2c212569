"""The command line from start to finish, beside the script that a pandas user would write.

Run it with `python benchmarks/command_line.py [ROWS]`. It needs scikit-learn, and 2 GB of disk
for the default 3,000,000. Each time is the median of three runs, after one that warms the caches.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

COMMAND = str(Path(sys.executable).with_name("bayestream"))
COLUMNS = 20
FORMULA = "y ~ " + " + ".join(f"x{index}" for index in range(COLUMNS))
RUNS = 3
PEER_FIT = """
import pickle, sys, pandas
from sklearn.linear_model import BayesianRidge
table = pandas.read_csv(sys.argv[1])
model = BayesianRidge().fit(table.drop(columns="y"), table.y)
pickle.dump(model, open(sys.argv[2], "wb"))
"""
PEER_PREDICT = """
import pickle, sys, pandas
table = pandas.read_csv(sys.argv[1])
mean, std = pickle.load(open(sys.argv[2], "rb")).predict(table.drop(columns="y"), return_std=True)
table = table.assign(mean=mean, std=std, lower=mean - 1.96 * std, upper=mean + 1.96 * std)
table.to_csv(sys.stdout, index=False)
"""
# A child's peak starts at its parent's size, so it is measured from a small process.
PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def write_table(path: Path, rows: int) -> Path:
    rng = np.random.default_rng(0)
    slopes = rng.normal(size=COLUMNS)
    schema = pa.schema([(f"x{index}", "float64") for index in range(COLUMNS)] + [("y", "float64")])
    with csv.CSVWriter(path, schema) as writer:
        for start in range(0, rows, 100_000):
            x = rng.normal(10, 3, (min(100_000, rows - start), COLUMNS))
            columns = np.round([*x.T, x @ slopes + rng.normal(size=len(x))], 5)
            writer.write_table(pa.table(list(columns), schema=schema))
    return path


def seconds(command: list) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def compare(work: str, ours: list, peer: list) -> None:
    pairs = [
        (seconds([COMMAND, *ours]), seconds([sys.executable, "-c", *peer])) for _ in range(RUNS + 1)
    ]
    mine, theirs = (statistics.median(times) for times in zip(*pairs[1:], strict=True))
    print(f"{work:28} {mine:8.2f} s {theirs:8.2f} s {theirs / mine:6.1f}×", flush=True)


def peak_megabytes(data: Path) -> float:
    command = [sys.executable, "-c", PEAK_MEMORY, COMMAND, "fit", data, "-f", FORMULA]
    return int(subprocess.check_output(command)) / (2**20 if sys.platform == "darwin" else 2**10)


def main(rows: int = 3_000_000) -> None:
    print(f"{f'{os.cpu_count()} cores':28} {'bayestream':>10} {'peer':>10} {'ratio':>7}")
    compare("--help / import pandas", ["--help"], ["import pandas"])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ours, theirs = folder / "model.bayes", folder / "model.pickle"
        files = {
            size: write_table(folder / f"{size}.csv", size) for size in (1000, rows // 3, rows)
        }
        for size in (1000, rows):
            fit = ["fit", files[size], "-f", FORMULA, "-o", ours]
            compare(f"fit, {size:,} rows", fit, [PEER_FIT, files[size], theirs])
        third = files[rows // 3]
        predict = ["predict", ours, third]
        compare(f"predict, {rows // 3:,} rows", predict, [PEER_PREDICT, third, theirs])
        for size in (rows // 3, 10 * (rows // 3)):
            peak = peak_megabytes(write_table(files[rows], size))
            print(f"peak memory of fit, {size:,} rows: {peak:.0f} MB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
