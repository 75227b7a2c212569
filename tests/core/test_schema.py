import numpy as np
import pytest

import bayestream as bs
from bayestream._core.container import json_as_array
from bayestream._core.schema import (
    COUNT,
    PROBABILITY,
    SIZE,
    VALUE,
    Array,
    ListOf,
    MapOf,
    Maybe,
    opening,
    read_arrays,
    read_json,
)

ARRAYS = {
    "centres": Array("keys", "columns"),
    "totals": Array("keys", of=[COUNT, SIZE, VALUE._replace(nan=True)]),
    "rows": Array("keys", of=COUNT, dtype=np.int64, optional=True),
}
SOUND = {"centres": np.ones((2, 3)), "totals": np.array([[1, 0.5, np.nan], [0, 1e250, -4]])}
STATE = {
    "kind": {"a", "b"},
    "names": ListOf(str, distinct=True),
    "shares": MapOf([PROBABILITY, bool]),
    "rows": Maybe(ListOf(COUNT)),
}
SOUND_STATE = {"kind": "a", "names": ["p", "q"], "shares": {"p": [1, True]}, "other": 3}


def test_sound_arrays_come_back_without_their_prefix_and_fit_for_kernels():
    saved = {f"own.{name}": np.asfortranarray(array) for name, array in SOUND.items()}
    found = read_arrays(ARRAYS, saved | {"other": np.full(1, np.nan)}, "own.", columns=3)
    assert list(found) == ["centres", "totals"]
    assert all(array.flags.c_contiguous for array in found.values())
    np.testing.assert_array_equal(found["totals"], SOUND["totals"])


@pytest.mark.parametrize(
    ("name", "array", "fault"),
    [
        ("centres", None, "lacks"),
        ("centres", np.ones((2, 4)), "shape"),
        ("centres", np.ones(6), "shape"),
        ("centres", np.ones((2, 3), np.float32), "type"),
        ("centres", np.full((2, 3), 1e200), "impossible"),
        ("centres", np.full((2, 3), np.nan), "impossible"),
        ("totals", np.ones((3, 3)), "shape"),
        ("totals", np.array([[1.5, 1, 1], [1, 1, 1]]), "impossible"),
        ("totals", np.array([[1, 1, 1], [1, -1, 1.0]]), "impossible"),
        ("totals", np.array([[1, 1, np.inf], [1, 1, np.nan]]), "impossible"),
        ("rows", np.array([1, -1]), "impossible"),
    ],
)
def test_an_array_that_is_not_as_declared_is_named(name, array, fault):
    with pytest.raises(bs.FormatError, match=f"(?=.*'{name}').*{fault}"):
        read_arrays(ARRAYS, SOUND | {name: array}, columns=3)


def test_sound_json_comes_back_from_a_header_or_an_array():
    assert read_json(STATE, SOUND_STATE, "state") is SOUND_STATE
    assert read_json(STATE, json_as_array(SOUND_STATE), "state") == SOUND_STATE


@pytest.mark.parametrize(
    ("change", "path"),
    [
        ({"kind": "c"}, "['kind']"),
        ({"kind": []}, "['kind']"),
        ({"names": ["p", "p"]}, "['names']"),
        ({"names": "pq"}, "['names']"),
        ({"shares": {"p": [2, True]}}, "['shares']['p'][0]"),
        ({"shares": {"p": [1]}}, "['shares']['p']"),
        ({"shares": None}, "['shares']"),
        ({"rows": [1, True]}, "['rows'][1]"),
        ({"rows": [1.0]}, "['rows'][0]"),
    ],
)
def test_json_that_is_not_as_declared_is_named(change, path):
    with pytest.raises(bs.FormatError) as caught:
        read_json(STATE, SOUND_STATE | change, "state")
    assert f"its state{path} is" in str(caught.value)


def test_any_failure_in_opening_is_a_format_error():
    with pytest.raises(bs.FormatError, match="ZeroDivision"), opening():
        _ = 1 / 0
