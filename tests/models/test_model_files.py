import errno
import hashlib
import json
import os
import pickle
import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from models import save_posteriors
from models.save_fixtures import NEXT_ROWS, table_of
from numpy.testing import assert_allclose
from samples import MODELS, coarse_grids, figures, linear_table

import bayestream as bs
from bayestream._core import container
from bayestream._models import interface

pytestmark = coarse_grids

SAVED = Path(__file__).parent / "saved"
TABLE = linear_table(50)
BLOB = bs.Regression("y ~ a + b").learn(TABLE).to_bytes()


def is_corrected(header):
    """Whether a later release has corrected the model's numbers."""
    model = header["settings"].get("model", header)
    was_wrong = model["kind"] in ("GLM", "Forecaster") or model["settings"].get("prior") == "auto"
    # The variance of slow sellers was corrected within format 3.
    return (was_wrong and header["version"] < 3) or header.get("name") == "3/forecaster_of_zeros"


def saved_files(is_wanted):
    paths = {f"{path.parent.name}/{path.stem}": path for path in sorted(SAVED.glob("*/*.bayes"))}
    wanted = {
        name: path
        for name, path in paths.items()
        if is_wanted(container.unpack(path.read_bytes())[0] | {"name": name})
    }
    return pytest.mark.parametrize("path", wanted.values(), ids=wanted)


def record_of(path):
    """The rows that came next, and what the release said of them."""
    expected = json.loads((path.parent / "expected.json").read_text())[path.stem]
    return pd.read_csv(path.parent / "next_rows.csv"), expected


@saved_files(lambda header: header["version"] == 1 or not is_corrected(header))
def test_a_released_file_gives_the_numbers_that_it_gave(path):
    header, arrays = container.unpack(path.read_bytes())
    if is_corrected(header):
        # What format 1 called "auto" is now "ridge".
        header["settings"].get("model", header)["settings"]["prior"] = "ridge"
    model, (rows, expected) = bs.from_bytes(container.pack(header, arrays)), record_of(path)
    assert model.rows == expected["rows"]
    assert_allclose(figures(model.predict(rows)), expected["predict"], 1e-6)
    # This one's filter iterated to within 0.01 deviations of the step that is now taken exactly.
    slack = 1e-3 if path == SAVED / "3" / "glm_bernoulli.bayes" else 0.0
    assert_allclose(figures(model.predict_then_learn(rows)), expected["replay"], 1e-6, slack)


@saved_files(lambda header: header["version"] > 1 and is_corrected(header))
def test_a_file_whose_numbers_were_corrected_stays_close_to_them(path):
    model, (rows, expected) = bs.load(path), record_of(path)
    assert model.rows == expected["rows"]
    # The release's replay of this file was 2 deviations off: a rare level's noise had fallen to 0.
    replay = "predict" if path == SAVED / "2" / "glm_normal.bayes" else "replay"
    for verb, answer in (("predict", model.predict), (replay, model.predict_then_learn)):
        now, std = answer(rows), np.array(expected[f"{verb}_std"])
        assert_allclose((now.mean - np.array(expected[verb])[:, 0]) / std, 0, atol=0.5)
        assert_allclose(now.std, std, rtol=0.5)


def holds_all_it_learned(header):
    """A regression's statistics are sufficient, and a GLM keeps its first rows as they came."""
    kind = header["settings"].get("model", header)["kind"]
    return kind == "Regression" or (kind == "GLM" and header["rows"] < 100)


@saved_files(lambda header: is_corrected(header) and holds_all_it_learned(header))
def test_a_corrected_file_equals_a_fresh_fit_of_its_rows(path):
    model, table = bs.load(path), table_of(path.parent.name.partition("-")[2])
    fresh, rows = interface.blank(model), table[-NEXT_ROWS:]
    fresh.predict_then_learn(table[:-NEXT_ROWS], weight="w")
    assert model.rows == fresh.rows
    assert_allclose(figures(model.predict(rows)), figures(fresh.predict(rows)), 1e-5)


@pytest.mark.parametrize(
    "path", sorted(SAVED.glob("*/*.pickle")), ids=lambda path: path.parent.name
)
def test_pickles_of_every_released_version_open(path):
    things, rows = pickle.loads(path.read_bytes()), linear_table(60, seed=7)[:3]
    (batch, at_once), (online, one) = things.pop("sklearn"), things.pop("river")
    assert_allclose(batch.predict([[1, 2]]), at_once)
    assert online.predict_one({"a": 1.0, "shop": "south"}) == pytest.approx(one)
    prior, shown = things.pop("prior")
    assert repr(prior) == shown
    for name, (thing, expected) in things.items():
        found = figures(thing if name.endswith("prediction") else thing.predict(rows))
        slack = 0.0
        if name in ("glm_normal", "forecaster") and int(path.parent.name) < 3:
            # Their numbers were corrected. A fifth of the interval is half a standard deviation.
            slack = 0.2 * np.ptp(expected, axis=1, keepdims=True)
        assert (abs(found - expected) <= slack + 1e-6 * np.abs(expected)).all(), name


@pytest.mark.parametrize(("version", "count"), [("1", 5), ("2", 13), ("3", 13)])
def test_a_posterior_that_was_pickled_alone_opens(version, count):
    things = pickle.loads((SAVED / version / "posteriors.pkl").read_bytes())
    fresh = {
        name: model.learn(save_posteriors.table_of()) for name, model in save_posteriors.models()
    }
    assert len(things) == count
    for name, (blob, (names, means, stds)) in things.items():
        posterior = pickle.loads(blob)
        assert list(posterior.names) == names
        # Format 2's are solved under today's default prior, as its files are.
        is_same = version != "2" or name in ("flat", "normal", "conjugate", "half_life")
        assert_allclose(
            (posterior.mean - means) / stds, 0, atol=1e-6 if is_same else 0.5, err_msg=name
        )
        assert_allclose(posterior.std, stds, rtol=1e-6 if is_same else 0.25, err_msg=name)
        if version == "2" and isinstance(fresh.get(name), bs.Regression):
            assert_allclose(posterior.table(), fresh[name].posterior.table(), 1e-3, err_msg=name)
            assert posterior.groups.keys() == fresh[name].posterior.groups.keys()
        assert posterior.sample(3, seed=0).shape == (3, len(names))
        assert repr(pickle.loads(pickle.dumps(posterior))) == repr(posterior)


def test_a_grids_predictions_of_format_1_open_whatever_their_likelihood():
    """Each was pickled before it had worked anything out, beside a twin's mean and cdf at 0."""
    things = pickle.loads((SAVED / "1" / "grid_predictions.pkl").read_bytes())
    assert set(things) == {"bernoulli", "poisson", "student"}
    for prediction, expected in things.values():
        assert_allclose([prediction.mean, prediction.cdf(0)], expected)


@pytest.mark.skipif(
    not (SAVED / str(container.VERSION)).exists(), reason="This format is not yet released."
)
def test_this_version_has_a_saved_file_of_every_kind():
    assert {path.stem for path in SAVED.glob(f"{container.VERSION}/*.bayes")} >= set(MODELS)


def test_the_documented_layout_is_enough_to_recover_the_rows_cross_products():
    assert hashlib.sha256(BLOB[:-32]).digest() == BLOB[-32:]
    arrays = safetensors.numpy.load(BLOB)
    unit = np.eye(4)
    unit[np.triu_indices(4, 1)] = arrays["factor"][0]
    rows = TABLE.assign(one=1)[["one", "a", "b", "y"]].to_numpy() - arrays["anchors"][0]
    assert_allclose((unit.T * arrays["pivots"][0]) @ unit, rows.T @ rows, atol=1e-9)


def test_any_truncation_or_flipped_bit_is_refused():
    for at in range(0, len(BLOB), 7):
        for damaged in (BLOB[:at], BLOB[:at] + bytes([BLOB[at] ^ 4]) + BLOB[at + 1 :]):
            with pytest.raises(bs.FormatError, match=r"empty|truncated or damaged|not a bayes"):
                bs.from_bytes(damaged)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header, _: header.update(version=99), "newer.*Upgrade"),
        (lambda header, _: header.update(kind="os.system"), "does not know"),
        (lambda header, _: header["settings"].update(formula="y ~ eval(a)"), "no function"),
        (lambda header, _: header["settings"].update(formula="y ~ a"), "malformed"),
        (lambda _, arrays: arrays.update(factor=np.zeros((1, 2))), "malformed"),
        (lambda _, arrays: arrays.pop("pivots"), "malformed"),
    ],
)
def test_a_whole_file_with_wrong_contents_is_refused(change, message):
    header, arrays = container.unpack(BLOB)
    change(header, arrays)
    with pytest.raises(bs.FormatError, match=message):
        bs.from_bytes(container.pack(header, arrays))


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    path = tmp_path / "model.bayes"
    path.write_bytes(BLOB)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        bs.Regression("y ~ a").save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert bs.load(path).rows == 50


@pytest.mark.parametrize("code", [errno.EINVAL, errno.EBADF])
def test_a_folder_that_cannot_be_synced_fails_no_save(code, tmp_path, monkeypatch):
    def sync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", sync)
    bs.from_bytes(BLOB).save(tmp_path / "model.bayes")
    assert bs.load(tmp_path / "model.bayes").rows == 50


def test_a_model_does_not_grow_with_its_rows():
    larger = bs.Regression("y ~ a + b").learn(linear_table(50_000))
    assert len(larger.to_bytes()) <= len(BLOB) + 8
