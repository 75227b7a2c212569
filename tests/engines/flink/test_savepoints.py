import copy
from pathlib import Path

import pandas as pd
import pytest
from engines.flink.files import arrive, wait_for
from engines.flink.savepoint_job import (
    MODELS,
    SAVED_ROWS,
    TABLE,
    WINDOW,
    running,
    save,
    take_savepoint,
    written,
)
from engines.shops import FIELDS, assert_same_model
from numpy.testing import assert_allclose
from pyflink.common import JobStatus

import bayestream as bs

SAVED = Path(__file__).with_name("saved")


def results(job, folder, name, count):
    def are_in():
        if job.get_job_status().result() == JobStatus.FAILED:
            job.get_job_execution_result().result()
        return len(written(folder, name)) >= count

    wait_for(are_in, name)
    return written(folder, name)


def assert_holds(blobs, table):
    (blob,) = blobs
    expected = copy.deepcopy(MODELS["regression"]).learn(table)
    assert_same_model(bs.from_bytes(bytes.fromhex(blob)), expected, TABLE)


def assert_goes_on(job, folder, rest, tolerances=()):
    """Give the job more rows, and end it. Nothing from before the savepoint may be missing."""
    every_row = pd.concat([TABLE[:SAVED_ROWS], rest])
    arrive(folder, rest)
    for name, model in MODELS.items():
        found = pd.DataFrame(results(job, folder, name, len(rest)))
        expected = copy.deepcopy(model).predict_then_learn(every_row).table()[SAVED_ROWS:]
        assert_allclose(
            found.sort_values("id")[FIELDS], expected, atol=dict(tolerances).get(name, 1e-9)
        )
    results(job, folder, "window", 1)
    take_savepoint(job, folder, and_end=True)
    assert_holds(written(folder, "whole"), every_row)


@pytest.mark.parametrize("version", sorted(folder.name for folder in SAVED.iterdir()))
def test_a_savepoint_of_every_format_restores_with_fewer_subtasks(tmp_path, version):
    with running(tmp_path, 2, savepoint=SAVED / version) as job:
        # Before format 3, the default prior was tuned by other rules.
        tolerances = {"regression": 5e-3} if int(version) < 3 else {}
        assert_goes_on(job, tmp_path, TABLE[SAVED_ROWS:], tolerances)
    assert_holds(written(tmp_path, "window")[:1], TABLE[:WINDOW])


def test_uids_restore_a_changed_job_whose_window_closes_whole_before_any_row(tmp_path):
    savepoint = save(tmp_path / "first", 2, uids=True)
    with running(tmp_path, 1, savepoint=savepoint, uids=True) as job:
        arrive(tmp_path, pd.DataFrame([[WINDOW, "tick", None, None]]))
        assert_holds(results(job, tmp_path, "window", 1), TABLE[:SAVED_ROWS])
        assert_goes_on(job, tmp_path, TABLE[WINDOW:])
