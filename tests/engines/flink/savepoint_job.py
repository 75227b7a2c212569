"""The job of test_savepoints.py, which runs in this process: files of rows in, JSON lines out.

Run as a script under each release, it wrote the savepoints in saved/:

    PYTHONPATH=RELEASE/src:tests python tests/engines/flink/savepoint_job.py FOLDER
"""

import json
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from engines.flink.files import ById, arrive, read_rows, wait_for
from engines.shops import shops
from py4j.protocol import Py4JJavaError
from pyflink.common import Configuration, Time, WatermarkStrategy
from pyflink.datastream import StreamExecutionEnvironment
from pyflink.datastream.window import TumblingEventTimeWindows
from pyflink.java_gateway import get_gateway

import bayestream as bs
import bayestream.flink

TABLE = shops(900)[["id", "shop", "price", "sales"]]
SAVED_ROWS, WINDOW = 300, 800
MODELS = {
    "regression": bs.PerKey(bs.Regression("sales ~ price"), "shop"),
    "adaptive": bs.Adaptive("sales ~ price + shop", delay=3),
}


def is_sale(row):
    return row["shop"] != "tick"


def write(stream, to_json, file):
    def append(value):
        with file.open("a") as lines:
            lines.write(f"{json.dumps(to_json(value))}\n")

    stream.map(append)


def written(folder, name):
    file = folder / f"{name}.jsonl"
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


@contextmanager
def running(folder, parallelism, *, savepoint=None, uids=False):
    """The job's client. With `uids`, a job that is restored has one more step than it had."""
    settings = Configuration().set_string("python.executable", sys.executable)
    if savepoint:
        settings.set_string("execution.state-recovery.path", str(savepoint))
    # Before the savepoint nothing else ends a bundle, and PyFlink would leave its timers out.
    settings.set_string("python.fn-execution.bundle.time", "100" if savepoint else "3600000")
    environment = StreamExecutionEnvironment.get_execution_environment(settings)
    rows = read_rows(environment.set_parallelism(parallelism), folder, uid="rows" if uids else None)
    if uids and savepoint:
        rows = rows.filter(lambda _: True).set_parallelism(1).start_new_chain()
    timed = rows.assign_timestamps_and_watermarks(
        WatermarkStrategy.for_monotonous_timestamps().with_timestamp_assigner(ById())
    )
    # A tick moves the watermark on, and never reaches a model.
    timed = timed.filter(is_sale)
    rows = rows.filter(is_sale).set_parallelism(1)

    def named(uid):
        return {"uid": uid} if uids else {}

    for name, model in MODELS.items():
        predicted = bayestream.flink.predict_then_learn(rows, model, **named(name))
        write(predicted, lambda row: row.as_dict(), folder / f"{name}.jsonl")
    windows = {"window": TumblingEventTimeWindows.of(Time.milliseconds(WINDOW)), "whole": None}
    for name, window in windows.items():
        models = bayestream.flink.learn(timed, MODELS["regression"], window=window, **named(name))
        write(models, bytes.hex, folder / f"{name}.jsonl")
    job = environment.execute_async()
    try:
        yield job
    finally:
        with suppress(Py4JJavaError):
            job.cancel().result()


def take_savepoint(job, folder, *, and_end=False):
    # PyFlink's own methods leave out the format, which Java requires.
    kind = get_gateway().jvm.org.apache.flink.core.execution.SavepointFormatType.CANONICAL
    if and_end:
        return job._j_job_client.stopWithSavepoint(True, folder.as_uri(), kind).get()
    return job._j_job_client.triggerSavepoint(folder.as_uri(), kind).get()


def save(folder, parallelism, *, uids=False):
    """Run the job on the first rows, and return the savepoint that ended their bundle."""

    def savepoint_with(rows):
        # Flink refuses one while tasks are starting.
        with suppress(Py4JJavaError):
            path = take_savepoint(job, folder)
            return len(written(folder, "regression")) == rows and path

    with running(folder, parallelism, uids=uids) as job:
        wait_for(lambda: savepoint_with(0), "the job to start")
        arrive(folder, TABLE[:SAVED_ROWS])
        # The test is hardest if all the rows are in one bundle.
        time.sleep(3)
        return wait_for(lambda: savepoint_with(SAVED_ROWS), "a savepoint")


if __name__ == "__main__":
    # So that the state holds rows that are learned, as well as rows that wait.
    bayestream.flink._windows._ROWS_PER_BATCH = 32
    print(save(Path(sys.argv[1]), 3))
