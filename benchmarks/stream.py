"""`bayestream stream` on a backlog, beside `bayestream predict` on the same file.

Run it with `python benchmarks/stream.py [ROWS]`. Each time is the median of three whole commands,
after one that warms the caches. The aim is a ratio of 0.5 or more. Last comes the time that a pipe
takes to answer one row.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

COMMAND = str(Path(sys.executable).with_name("bayestream"))
RUNS = 3
ROUND_TRIPS = 2_000
# The name of a case, its file's suffix, its numeric inputs and its model options.
CASES = [
    ("2 inputs", "csv", 2, []),
    ("2 inputs, JSON Lines", "jsonl", 2, []),
    ("20 inputs", "csv", 20, []),
    ("2 inputs, --half-life", "csv", 2, ["--half-life", "200"]),
    ("2 inputs, --window", "csv", 2, ["--window", "500"]),
    ("2 inputs, --adaptive", "csv", 2, ["--adaptive"]),
    ("2 inputs, --by 1,000 keys", "csv", 2, ["--by", "key"]),
]


def write_table(path: Path, rows: int, inputs: int) -> None:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(10, 3, (rows, inputs))).add_prefix("x")
    table["y"] = table @ pd.Series(rng.normal(size=inputs), table.columns) + rng.normal(size=rows)
    table = table.round(5).assign(key=rng.integers(1000, size=rows))
    if path.suffix == ".csv":
        table.to_csv(path, index=False)
    else:
        table.to_json(path, orient="records", lines=True)


def seconds(*arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([COMMAND, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


def backlog(data: Path, options: list[str]) -> tuple[float, float]:
    """The time of `stream` from a new model, and of `predict` with the model that it leaves."""
    with tempfile.TemporaryDirectory(dir=data.parent) as name:
        model, answers, table = (Path(name, file) for file in ("m.bayes", "out.jsonl", "out.csv"))
        streaming = seconds("stream", model, *options, "--input", data, "--output", answers)
        return streaming, seconds("predict", model, data, "-o", table)


def round_trips(model: Path) -> list[float]:
    command, times = [COMMAND, "stream", model, "-f", "y ~ a + b"], []
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as process:
        for row in np.random.default_rng(0).normal(size=(ROUND_TRIPS + 1, 3)):
            start = time.perf_counter()
            process.stdin.write(b'{"a": %f, "b": %f, "y": %f}\n' % tuple(row))
            process.stdin.flush()
            process.stdout.readline()
            times.append(time.perf_counter() - start)
        process.communicate()
    return times[1:]


def main(rows: int = 1_000_000) -> None:
    print(f"{f'{rows:,} rows':28} {'stream':>10} {'predict':>10} {'ratio':>7}")
    with tempfile.TemporaryDirectory() as name:
        for case, suffix, inputs, options in CASES:
            data = Path(name, f"{inputs}.{suffix}")
            if not data.exists():
                write_table(data, rows, inputs)
            formula = "y ~ " + " + ".join(f"x{index}" for index in range(inputs))
            pairs = [backlog(data, ["-f", formula, *options]) for _ in range(RUNS + 1)]
            ours, peer = (statistics.median(times) for times in zip(*pairs[1:], strict=True))
            print(f"{case:28} {ours:8.2f} s {peer:8.2f} s {peer / ours:7.2f}", flush=True)
        median, slow = np.percentile(round_trips(Path(name, "pipe.bayes")), [50, 99]) * 1000
        print(f"one row through a pipe: median {median:.2f} ms, p99 {slow:.2f} ms")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
