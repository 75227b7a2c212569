"""The snapshot and the journal, when things stop or change between any two steps."""

import json
import shutil
import sqlite3
import time
from contextlib import closing

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayestream as bs
from bayestream._core import container
from bayestream._hosts.live.rules import Rules
from bayestream._hosts.service.batches import ServerOptions, Submission
from bayestream._hosts.service.durable_model import DurableModel
from bayestream._store import checkpoint, journal
from bayestream._store.journal import Journal, JournalError, journal_of, refuse_if_pending

AXES = {"Intercept": np.linspace(-2, 4, 25), "x": np.linspace(-1, 2.5, 36)}
MODELS = {
    "plain": lambda: bs.Regression("y ~ x + shop"),
    "window": lambda: bs.Regression("y ~ x", window=9),
    "event time": lambda: bs.Regression("y ~ x", half_life="2h", time="when"),
    "adaptive": lambda: bs.Adaptive("y ~ x + shop", delay=3),
    "grid": lambda: bs.Grid("y ~ x", axes=AXES, noise_std=0.9, change_probability=0.02),
    "per key": lambda: bs.PerKey(bs.Regression("y ~ x", half_life=20), "shop"),
    "adaptive per key": lambda: bs.PerKey(bs.Adaptive("y ~ x"), "shop"),
}


def opened(path, model=None, weight=None, **rules):
    options = ServerOptions(Rules(weight, **rules))
    return DurableModel(path, model or bs.Regression("y ~ x"), options)


def teach(durable, rows, key=None):
    durable.settle([batch := Submission(json.dumps({"rows": rows}).encode(), key)])
    return batch.outcome


def crash(durable):
    """Let go of the files, with no snapshot."""
    durable._journal.close()


def fail(*_):
    raise OSError(28, "No space left on device")


@pytest.mark.filterwarnings("ignore::bayestream.DataWarning")
@pytest.mark.parametrize("kind", MODELS)
def test_recovery_gives_the_model_that_never_stopped(path, make_rows, kind):
    rows, expected = make_rows(90), MODELS[kind]()
    for start in range(0, 90, 30):
        durable = opened(path, MODELS[kind](), "count")
        assert durable.recovered == (3 if start else 0)
        for batch in (
            rows[start : start + 1],
            rows[start + 1 : start + 20],
            rows[start + 20 :][:10],
        ):
            teach(durable, batch)
            teach(durable, [rows[0] | {"shop": "west"}, rows[0] | {"x": "oops"}])
            durable.model.predict_one(rows[-1])
            expected.predict_then_learn(batch, weight="count")
        crash(durable)
    # Batches keep the weights that they came with, whatever the options are now.
    opened(path).close()
    assert bs.load(path).rows == 90
    found, wanted = (model.predict_then_learn(rows) for model in (bs.load(path), expected))
    assert_allclose(found.interval(), wanted.interval(), rtol=1e-11)


@pytest.mark.parametrize("step", [(checkpoint, "write"), (Journal, "fold")])
def test_a_snapshot_cut_short_neither_loses_nor_repeats(path, make_rows, monkeypatch, step):
    durable = opened(path)
    teach(durable, make_rows(5), "a")
    with monkeypatch.context() as patch:
        patch.setattr(*step, fail)
        with pytest.raises(OSError, match="No space"):
            durable.snapshot()
    teach(durable, make_rows(2))
    crash(durable)
    with closing(opened(path)) as durable:
        teach(durable, make_rows(5), "a")
        assert durable.model.rows == 7


def test_rows_that_cannot_be_journalled_are_unlearned(path, make_rows, monkeypatch):
    with closing(opened(path)) as durable:
        teach(durable, make_rows(5))
        before = durable.model.to_bytes()
        with monkeypatch.context() as patch:
            patch.setattr(Journal, "keep", fail)
            for _ in range(2):
                with pytest.raises(OSError, match="No space"):
                    teach(durable, make_rows(3), "a")
                assert durable.model.to_bytes() == before
        assert teach(durable, make_rows(3), "a").rows == 8
    assert bs.load(path).rows == 8


def test_batches_that_share_a_write_keep_their_own_outcomes(path, make_rows):
    good, bad = (json.dumps({"rows": rows}).encode() for rows in (make_rows(2), [{"x": 1}]))
    batches = [Submission(good, "a"), Submission(bad), Submission(good, "a"), Submission(good)]
    with closing(opened(path)) as durable:
        durable.settle(batches)
    assert [getattr(batch.outcome, "rows", "refused") for batch in batches] == [2, "refused", 2, 4]


def test_the_journal_stays_bounded_even_if_snapshots_fail(path, make_rows, monkeypatch):
    rows = [row | {"shop": "n" * 5000} for row in make_rows(50)]
    with closing(opened(path, MODELS["plain"]())) as durable:
        for _ in range(80):
            teach(durable, rows)
            assert sum(file.stat().st_size for file in path.parent.iterdir()) < 7 << 20
        with monkeypatch.context() as patch:
            patch.setattr(checkpoint, "write", fail)
            with pytest.raises(OSError, match="No space"):
                [teach(durable, rows) for _ in range(20)]
    assert journal_of(path).stat().st_size < 100_000


def test_keys_are_kept_for_their_time_and_up_to_their_number(path, make_rows, monkeypatch):
    rows, start = make_rows(1), time.time()
    monkeypatch.setattr(journal, "MOST_KEYS", 2)

    def rows_after(hours, *keys):
        monkeypatch.setattr(time, "time", lambda: start + 3600 * hours)
        with closing(opened(path)) as durable:
            for key in keys:
                teach(durable, rows, key)
            return durable.model.rows

    assert rows_after(0, "a", "b", "c") == 3
    assert rows_after(23.9, "b", "c") == 3
    assert rows_after(23.9, "a") == 4
    assert rows_after(24.1, "a", "c") == 5
    rows_after(50)
    with closing(sqlite3.connect(journal_of(path))) as database:
        assert database.execute("SELECT * FROM receipts").fetchall() == []


@pytest.mark.parametrize("replacement", ["another model", "an older copy", "none"])
def test_a_journal_is_replayed_only_onto_its_own_file(path, make_rows, replacement):
    older, own = path.with_name("older"), path.with_name("own")
    durable = opened(path)
    shutil.copy(path, older)
    teach(durable, make_rows(5))
    durable.snapshot()
    teach(durable, make_rows(2))
    crash(durable)
    path.rename(own)
    if replacement == "another model":
        bs.Regression("y ~ x").save(path)
    elif replacement == "an older copy":
        older.rename(path)
    with pytest.raises(JournalError, match="1 accepted batch of rows"):
        opened(path)
    own.replace(path)
    with pytest.raises(JournalError, match="Start serve"):
        refuse_if_pending(path)
    opened(path).close()
    refuse_if_pending(path)
    assert bs.load(path).rows == 7


def test_a_new_model_does_not_inherit_keys(path, make_rows):
    for _ in range(2):
        with closing(opened(path)) as durable:
            teach(durable, make_rows(4), "a")
            assert durable.model.rows == 4
        path.unlink()


def test_what_other_commands_noted_in_the_file_stays(path, make_rows):
    header, arrays = container.unpack(bs.Regression("y ~ x").to_bytes())
    path.write_bytes(container.pack(header | {"stream": {"offset": 12}}, arrays))
    with closing(opened(path)) as durable:
        teach(durable, make_rows(4))
    assert container.unpack(path.read_bytes())[0]["stream"] == {"offset": 12}


def test_an_odd_name_is_no_trouble(tmp_path, make_rows):
    path = tmp_path / "50% off?#é.bayes"
    durable = opened(path)
    teach(durable, make_rows(4))
    crash(durable)
    assert set(tmp_path.iterdir()) == {path, journal_of(path)}
    with pytest.raises(JournalError, match="Start serve"):
        refuse_if_pending(path)


def test_a_damaged_journal_is_named_and_left_alone(path):
    journal_of(path).write_bytes(b"damaged " * 1000)
    with pytest.raises(JournalError, match=r"m\.bayes\.journal"):
        opened(path)
    assert journal_of(path).read_bytes() == b"damaged " * 1000
    assert not path.exists()
