"""Write the files in `saved/VERSION`: streams that have stopped, and services that were killed.

Run it once, under the release whose files must go on working: `python save_fixtures.py FOLDER`.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np

COMMAND = [sys.executable, "-c", "from bayestream._cli import main; main()"]
MODEL = ["-f", "y ~ x + shop", "--prior", "flat", "--weight", "count"]


def rows(count=30):
    return [
        {"x": at % 7 / 2, "shop": "pqr"[at % 3], "count": 1 + at % 2, "y": round(np.sin(at), 3)}
        for at in range(count)
    ]


def as_csv(records):
    return "\n".join(",".join(map(str, row)) for row in [records[0], *map(dict.values, records)])


def stop_a_stream(folder):
    """The last line has no end and lacks a digit, so the checkpoint before it is kept too."""
    (folder / "in.csv").write_text(as_csv(rows(20))[:-1])
    files = ["--input", "in.csv", "--output", "out.jsonl"]
    subprocess.run([*COMMAND, "stream", "stream.bayes", *MODEL, *files], cwd=folder, check=True)


def orders():
    """Rows with an id and no target."""
    return [
        {"order": f"n{at}"} | {name: row[name] for name in ("x", "shop", "count")}
        for at, row in enumerate(rows())
    ]


def actuals():
    return [{"order": f"n{at}", "y": row["y"]} for at, row in enumerate(rows())]


def as_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def stop_a_stream_that_holds_rows(folder):
    """Ten orders have had their actuals, and twenty wait."""
    (folder / "orders.jsonl").write_text(as_json_lines(orders() + actuals()[:10]))
    options = ["--id", "order", "--input", "orders.jsonl", "--output", "answers.jsonl"]
    subprocess.run([*COMMAND, "stream", "held.bayes", *MODEL, *options], cwd=folder, check=True)


def kill_a_service(folder, arguments, requests):
    """Send each route its rows, under a key, so that they are in the journal alone."""
    command = [*COMMAND, "serve", *arguments, *MODEL, "--port", "0"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
        url = re.search(r"http://\S+", process.stderr.readline())[0]
        for route, key, records in requests:
            headers = {"Content-Type": "application/json", "Idempotency-Key": f'"{key}"'}
            body = json.dumps({"rows": records})
            httpx.post(url + route, content=body, headers=headers, timeout=600, trust_env=False)
        process.kill()


if __name__ == "__main__":
    target = Path(sys.argv[1])
    target.mkdir(parents=True)
    stop_a_stream(target)
    stop_a_stream_that_holds_rows(target)
    kill_a_service(
        target, ["serve.bayes"], [("/learn", at, rows()[at : at + 10]) for at in (0, 10)]
    )
    joining = [("/predict", "orders", orders()), ("/learn", "actuals", actuals()[:10])]
    kill_a_service(target, ["joining.bayes", "--id", "order"], joining)
    for lock in target.glob(".*.lock"):
        lock.unlink()
