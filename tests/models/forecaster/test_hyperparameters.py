"""A saved forecaster keeps its hyperparameters, and one of format 2 goes on learning."""

import hashlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from models.save_fixtures import NEXT_ROWS, table_of
from numpy.testing import assert_allclose

import bayestream as bs
from bayestream._models import interface
from bayestream._models.forecaster import hyperparameters

# Release 0.2 wrote it, from the first 48 months of `monthly(["a", "b"])`.
FORMAT_2 = Path(__file__).with_name("format_2_monthly.bayes")
SAVED = Path(__file__).parents[1] / "saved"


def monthly(items):
    times = pd.date_range("2019-01-01", periods=72, freq="MS")
    table = pd.MultiIndex.from_product([times, items], names=["t", "item"]).to_frame(index=False)
    expected = 500 + 100 * np.sin(table.t.dt.month * np.pi / 6)
    return table.assign(expected=expected, y=np.random.default_rng(0).normal(expected, 10))


def new():
    return bs.PerKey(bs.Forecaster("y", time="t"), "item")


def test_a_saved_model_keeps_its_hyperparameters_when_the_library_changes_them(monkeypatch):
    table = monthly(["a"])
    saved, expected = new().learn(table[:48]).to_bytes(), new().learn(table).forecast(6).upper
    values = hyperparameters.published()["monthly"] | {
        "variance_inflation": 3,
        "month_length_sd": 0,
    }
    monkeypatch.setitem(
        hyperparameters.banks(), "monthly", hyperparameters.bank_of("monthly", values)
    )
    assert_allclose(bs.from_bytes(saved).learn(table[48:]).forecast(6).upper, expected)
    assert (new().learn(table).forecast(6).upper > expected + 5).all()


def test_the_candidates_of_format_2_never_change():
    """Its files hold their states, and do not say what they were."""
    numbers = []
    for bank in hyperparameters.banks(format_2=True).values():
        each = pd.DataFrame([*bank.plain, *bank.seasonal]).drop(
            columns=["curve_sd", "curve_shock_sd"]
        )
        numbers += [*each.to_numpy().ravel(), bank.harmonics, bank.constants.holdout_steps]
    text = " ".join(f"{number:.9f}" for number in numbers)
    assert hashlib.sha256(text.encode()).hexdigest()[:16] == "303525394c76dff6"


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_model_of_format_2_goes_on_learning_and_merges_with_a_new_one(order):
    table, other = monthly(["a", "b"]), monthly(["c"])
    old = bs.load(FORMAT_2).learn(table[96:120])
    assert_allclose(old.predict(table[120:]).mean, table.expected[120:], atol=20)
    parts = bs.from_bytes(old.to_bytes()), new().learn(other[:60])
    merged = bs.from_bytes(bs.merge([parts[at] for at in order]).to_bytes())
    assert_allclose(merged.predict(other[60:]).mean, parts[1].predict(other[60:]).mean)
    assert_allclose(merged.predict(table[120:]).mean, old.predict(table[120:]).mean, atol=3)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize("folder", ["2-daily", "3-daily"])
def test_a_model_merges_with_one_whose_candidates_have_since_changed(folder, order):
    old = bs.load(SAVED / folder / "per_key_forecaster_inputs.bayes")
    table = table_of("daily")
    others = table.assign(till=table.till + 100)
    parts = old, interface.blank(old).learn(others[:-NEXT_ROWS])
    merged = bs.merge([parts[at] for at in order])
    # These rows leave out Christmas Day, whose effect the parts now lend each other.
    for part, rows in zip(parts, (table[-3:], others[-3:]), strict=True):
        alone = part.predict(rows)
        assert_allclose((merged.predict(rows).mean - alone.mean) / alone.std, 0, atol=0.3)
