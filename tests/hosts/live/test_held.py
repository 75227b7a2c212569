"""Held rows, in memory and on disk, beside a plain dict."""

import numpy as np
import pytest

from bayestream._core import undo
from bayestream._core.errors import FormatError
from bayestream._hosts.live import arrays
from bayestream._hosts.live.held import NOWHERE
from bayestream._hosts.live.held_files import HeldFiles, folder_of
from bayestream._hosts.live.model import LiveModel
from bayestream._hosts.live.rules import Rules


def put_through(held, ids, is_actual, values, most):
    """The values that were held for the batch's actuals, or None."""
    matches = held.match(ids, is_actual, np.zeros(len(ids), bool), most)
    found = []
    for partner in matches.partners[is_actual].tolist():
        if partner >= matches.first:
            found.append(values[partner - matches.first])
        else:
            found.append(
                None if partner == NOWHERE else held.read(np.array([partner]))["input.v"][0]
            )
    held.settle(matches, ids, {"input.v": values})
    return found


def contents(held):
    serials = held.since(0)
    return list(zip(held.ids_of(serials), held.read(serials).get("input.v", []), strict=True))


def save(files):
    stamp = files.save()
    files.remove_before(stamp["first"])
    return stamp


def size_of(model):
    return sum(file.stat().st_size for file in folder_of(model).iterdir())


@pytest.mark.parametrize(("most", "names"), [(7, 20), (900, 3000), (10**6, 3000)])
def test_any_history_with_failures_and_restarts_is_that_of_a_dict(tmp_path, most, names):
    model, rng = tmp_path / "m", np.random.default_rng(most)
    files, plain = HeldFiles(model, None), {}
    for _ in range(120):
        count = int(rng.integers(400))
        ids, values = list(map(str, rng.integers(names, size=count))), rng.normal(size=count)
        batch = ids, rng.random(count) < rng.random(), values, most
        if rng.random() < 0.3:
            with pytest.raises(ZeroDivisionError), undo.all_or_nothing():
                len(put_through(files.rows, *batch)) / 0
            continue
        expected = []
        for name, is_actual, value in zip(*batch[:3], strict=True):
            earlier = plain.pop(name, None)
            if is_actual:
                expected.append(earlier)
            else:
                plain[name] = value
            if len(plain) > most:
                del plain[next(iter(plain))]
        assert put_through(files.rows, *batch) == expected
        if rng.random() < 0.6:
            stamp = save(files)
            files = HeldFiles(model, stamp) if rng.random() < 0.3 else files
        assert contents(files.rows) == list(plain.items())


def test_a_save_costs_what_changed_and_the_folder_stays_in_proportion(tmp_path, monkeypatch):
    model, count = tmp_path / "m", 20_000
    files, written, pack = HeldFiles(model, None), [], arrays.pack

    def step(early, late):
        ids, is_actual = [*map(str, early), *map(str, late)], [0] * len(early) + [1] * len(late)
        put_through(files.rows, ids, np.array(is_actual, bool), np.ones(len(ids)), 10**6)
        written.append(0)
        save(files)

    def measured(*parts):
        written[-1] += len(blob := pack(*parts))
        return blob

    monkeypatch.setattr(arrays, "pack", measured)
    step(range(count), [])
    step([count], [0])
    step([], [])
    assert written[1] < written[0] / 500
    assert written[2] == 0
    for start in range(count + 1, 8 * count, 500):
        step(range(start, start + 500), range(start - 500, start) if start > count + 1 else [])
        assert size_of(model) < 4 * written[0]
    assert np.mean(written[3:]) < written[0] / 8


@pytest.mark.parametrize(
    "change", [{"next": 0}, {"joined": -1}, {"last": "../m"}, {"last": "000000000009-00000000"}]
)
def test_a_note_that_does_not_fit_the_folder_is_refused(tmp_path, change):
    files = HeldFiles(tmp_path / "m", None)
    put_through(files.rows, ["a"], np.zeros(1, bool), np.ones(1), 5)
    with pytest.raises(FormatError):
        LiveModel(tmp_path / "m", None, {"live": {"held": save(files) | change}}, Rules(id="id"))


@pytest.mark.parametrize(
    "change",
    [
        {"input.x": np.ones(1)},
        {"input.x": np.ones((2, 2))},
        {"said.mean": np.array(["a", "b"], object)},
        {"sketch.student": np.ones((2, 2))},
        {"sketch.values": np.ones((2, 23))},
        {"id": np.array(["a"], object)},
        {"id": np.array(["a", 7], object)},
        {"serial": np.array([0.0, 1.0])},
        {"serial": np.array([1, 1])},
        {"gone": np.zeros((1, 1), np.int64)},
    ],
    ids=str,
)
def test_a_file_with_a_right_checksum_and_wrong_columns_is_refused(tmp_path, change):
    files = HeldFiles(tmp_path / "m", None)
    put_through(files.rows, ["a", "b"], np.zeros(2, bool), np.ones(2), 5)
    stamp = save(files)
    file = folder_of(tmp_path / "m") / stamp["last"]
    header, columns = arrays.unpack(file.read_bytes())
    file.write_bytes(arrays.pack(header, columns | change))
    with pytest.raises(FormatError, match="does not have the held rows"):
        HeldFiles(tmp_path / "m", stamp)
