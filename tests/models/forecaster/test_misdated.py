"""One odd time in a stream must not block the rows after it."""

import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import bayestream as bs

DAYS = list(pd.date_range("2024-01-01", periods=45).astype(str))
VALUES = np.random.default_rng(0).normal(100, 5, (len(DAYS), 2))
ROWS = [
    {"k": key, "t": day, "y": y}
    for day, both in zip(DAYS, VALUES, strict=True)
    for key, y in zip("ab", both, strict=True)
]


def new(**settings):
    return bs.PerKey(bs.Forecaster("y", time="t", **settings), "k")


def streamed(rows, **settings):
    """A row at a time, as a host that sets bad rows aside and is restarted after an odd one."""
    model = new(**settings)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for row in rows:
            with suppress(bs.DataError):
                model.predict_then_learn([row])
            model = bs.from_bytes(model.to_bytes()) if row not in ROWS else model
    return model, " ".join(str(warning.message) for warning in caught)


@pytest.mark.parametrize("settings", [{}, {"every": "1d"}, {"absent": "zero"}], ids=str)
@pytest.mark.parametrize("place", [0, 1, 7, 30])
@pytest.mark.parametrize(
    "odd", ["2024-02-20", "2034-03-01", "2023-12-31 13:07:21", "1970-01-01", "9999-12-31"]
)
def test_a_lone_odd_time_costs_at_most_one_other_row(odd, place, settings):
    rows = [*ROWS[: 2 * place], {"k": "a", "t": odd, "y": 100}, *ROWS[2 * place :]]
    model, _ = streamed(rows, **settings)
    assert len(ROWS) - 1 <= model.rows <= len(ROWS)
    assert list(model.forecast(1).t.astype(str)) == ["2024-02-15"] * 2
    assert_allclose(model.forecast(1)["mean"], new().learn(ROWS).forecast(1)["mean"], atol=2)


@pytest.mark.parametrize("hour", ["12:00", "13:00", "13:07:21"])
@pytest.mark.parametrize("place", [1, 2, 5])
def test_an_odd_hour_among_the_first_rows_does_not_set_the_step(place, hour):
    odd = {"k": "a", "t": f"{DAYS[place - 1]} {hour}", "y": 100}
    model, _ = streamed([*ROWS[: 2 * place], odd, *ROWS[2 * place :]])
    assert_frame_equal(model.forecast(2), new().learn(ROWS).forecast(2))


def test_a_time_in_the_future_leaves_no_trace_and_is_named_with_its_key():
    model, said = streamed([*ROWS[:60], {"k": "a", "t": "2024-04-01", "y": 9e9}, *ROWS[60:]])
    assert "For 'a', the row whose 't' is 2024-04-01 is left out" in said
    assert (model.rows, model.skipped) == (len(ROWS), 1)
    assert_frame_equal(model.forecast(2), new().learn(ROWS).forecast(2))


def test_neighbours_that_are_swapped_are_both_learned():
    rows = list(ROWS)
    rows[60], rows[62] = rows[62], rows[60]
    assert_frame_equal(streamed(rows)[0].forecast(2), new().learn(ROWS).forecast(2))


@pytest.mark.parametrize("later", [0, 1, 4])
def test_a_true_gap_is_forecast_from_at_once(later):
    rows = ROWS[:60] + ROWS[80 : 81 + later]
    model, said = streamed(rows)
    assert_frame_equal(model.forecast(2), new().learn(rows).forecast(2))
    assert_frame_equal(model["a"].forecast(2), new().learn(rows)["a"].forecast(2))
    assert not said
