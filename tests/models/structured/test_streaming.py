"""Smooths and groups a row at a time: replays, forgetting and saving."""

import numpy as np
import pandas as pd
import pytest
from models.structured.kriging import krige, same_level
from numpy.testing import assert_allclose
from samples import figures

import bayestream as bs
from bayestream._core import container

FORMULA = "y ~ s(x) + kind + (1 | g)"


def stream(rows, seed=0, levels=30):
    generator = np.random.default_rng(seed)
    g, x = generator.integers(levels, size=rows), generator.uniform(0, 6, rows)
    y = np.sin(x) + np.random.default_rng(9).normal(size=levels)[g] + generator.normal(0, 0.5, rows)
    kind, t = generator.choice(["p", "q"], rows), np.arange(rows) + generator.normal(0, 2, rows)
    return pd.DataFrame({"g": g, "h": np.arange(rows) % 4, "x": x, "kind": kind, "t": t, "y": y})


def test_a_replay_conditions_exactly_on_the_rows_since_the_variances_were_tuned():
    table = stream(260, levels=60).assign(one=1.0)
    table["y"] += table.h
    model = bs.Regression("y ~ x + (1 | g) + (1 | h)", prior="flat").learn(table[:200])
    spreads, noise = model.posterior.groups, model.posterior.noise_std
    replayed = model.predict_then_learn(table[200:])
    kernel = sum(
        same_level(table[f], table[f]) * (spreads[f]["Intercept"] / noise) ** 2 for f in "gh"
    )
    x, y = table[["one", "x"]].to_numpy(), table.y.to_numpy()
    squares = noise**2 * 198
    for row in range(200, 260):
        parts = kernel[:row, :row], kernel[:row, row, None], kernel[row, row]
        mean, doubt = (part.item() for part in krige(*parts, x[:row], y[:row], x[row, None]))
        assert replayed.mean[row - 200] == pytest.approx(mean)
        assert replayed.scale[row - 200] ** 2 == pytest.approx(squares / (row - 2) * (1 + doubt))
        squares += (y[row] - mean) ** 2 / (1 + doubt)


@pytest.mark.parametrize(
    "settings",
    [{}, {"prior": "flat"}, {"half_life": 60}, {"window": 50}, {"half_life": 80, "time": "t"}],
    ids=str,
)
def test_single_rows_are_a_replay_and_later_rows_change_neither(settings):
    table = stream(90)
    table.loc[60:, "t"] += 50
    table.loc[[70, 71], "kind"], table.loc[65, "y"], table.loc[66, "x"] = "r", np.nan, np.nan
    later = stream(5).assign(x=20.0, kind="s", g=999, t=145.0)
    # With fewer rows than effects, a flat prior's variances are barely fixed by anything.
    start = 30 * (settings == {"prior": "flat"})
    model, single = bs.Regression(FORMULA, **settings).learn(table[:start]), []
    table = table[start:]
    replayed = bs.from_bytes(model.to_bytes()).predict_then_learn(pd.concat([table, later]))
    for row in table.to_dict("records"):
        single.append(figures(model.predict_one(row)))
        model.learn_one(row)
    assert_allclose(np.vstack(single), figures(replayed)[:-5], 1e-6, 1e-7)


def test_a_replay_counts_the_rows_that_it_skips():
    table, model = stream(40), bs.Regression(FORMULA)
    table.loc[20, "y"] = table.loc[30, "x"] = np.nan
    model.predict_then_learn(table)
    assert (model.rows, model.skipped, model.effective_rows) == (38, 2, 38)


def test_a_replay_is_calibrated_and_nearly_as_good_as_hindsight():
    table = stream(4_000, levels=150)
    model = bs.Regression(FORMULA)
    replayed = model.predict_then_learn(table)
    assert np.mean(np.abs(replayed.cdf(table.y)[50:] - 0.5) < 0.45) == pytest.approx(0.9, abs=0.02)
    assert np.std((replayed.mean - table.y)[2_000:]) < 0.53


def test_forgetting_is_weighting():
    table, probe = stream(300), stream(9, seed=1).assign(t=0)
    by_time = 0.5 ** ((table.t.max() - table.t) / 70)
    for settings, weights in (
        ({"half_life": 70}, 0.5 ** (np.arange(300)[::-1] / 70)),
        ({"half_life": 70, "time": "t"}, by_time),
        ({"window": 100}, table.index >= 200),
    ):
        model = bs.Regression(FORMULA, **settings).learn(table[:120]).learn(table[120:])
        weighted = bs.Regression(FORMULA).learn(table, weight=weights)
        assert_allclose(figures(model.predict(probe)), figures(weighted.predict(probe)), 1e-6)
        assert model.effective_rows == pytest.approx(weights.sum())


def test_the_band_widens_for_times_past_the_clock():
    model = bs.Regression(FORMULA, half_life=100, time="t").learn(stream(300))
    later = stream(1).loc[[0] * 4].assign(t=model.clock + np.array([0, 100, 300, 1e6]))
    spreads = model.predict(later, noise=False).std
    assert (np.diff(spreads) > 0).all()
    assert np.isinf(spreads[-1])


@pytest.mark.filterwarnings("ignore::bayestream.DataWarning")
def test_a_wild_value_leaves_no_trace_once_it_leaves_a_window():
    table = stream(200)
    wild = bs.Regression(FORMULA, window=100).learn(table[:50].assign(x=1e6)).learn(table[50:])
    clean = bs.Regression(FORMULA).learn(table[100:])
    assert_allclose(figures(wild.predict(table)), figures(clean.predict(table)), 1e-6)


def test_each_key_may_have_its_own_smooths_and_groups():
    table = stream(200)
    model = bs.PerKey(bs.Regression(FORMULA), "h").learn(table[:150])
    model.predict_then_learn(table[150:])
    own = table[table.h == 2]
    alone = bs.Regression(FORMULA).learn(own)
    saved = bs.from_bytes(model.to_bytes())
    assert_allclose(figures(saved.predict(own)), figures(alone.predict(own)), 1e-6)


def test_two_or_three_rows_do_not_pass_for_a_curve_with_no_noise():
    table = stream(3)
    assert (bs.Regression(FORMULA).learn(table, weight=1.5).predict(table).std > 0.01).all()


def test_an_offset_is_taken_from_the_target_and_added_to_predictions():
    table = stream(80)
    models = bs.Regression(f"{FORMULA} + offset(t)"), bs.Regression(FORMULA)
    with_offset = models[0].predict_then_learn(table.assign(y=table.y + table.t))
    assert_allclose(with_offset.mean - table.t, models[1].predict_then_learn(table).mean, atol=1e-6)
    assert_allclose(
        models[0].predict(table).mean - table.t, models[1].predict(table).mean, atol=1e-6
    )


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("summary.products", lambda array: -array),
        ("summary.products", lambda array: array * np.nan),
        ("summary.products", lambda array: array + 1e3 * np.tri(len(array), k=-1)),
        ("summary.centres", lambda array: array + 1),
        ("summary.group0.own", lambda array: -array),
        ("summary.group0.cross", lambda array: array[:, :, 1:]),
        ("summary.group0.cross", lambda array: 3 * array),
        ("summary.pair0.1.effects", lambda array: array + 100),
        ("progress", lambda array: array + 1e6),
        ("parameters", lambda array: array + np.inf),
        ("waiting.inputs", lambda array: array + 50),
        ("window.inputs", lambda array: array * np.nan),
    ],
)
def test_a_file_with_impossible_values_is_refused(name, change):
    model = bs.Regression(f"{FORMULA} + (1 | h)", window=64).learn(stream(70))
    model.predict_then_learn(stream(11, seed=1))
    header, arrays = container.unpack(model.to_bytes())
    assert bs.from_bytes(container.pack(header, arrays)).rows == 81
    with pytest.raises(bs.FormatError):
        bs.from_bytes(container.pack(header, arrays | {name: change(arrays[name])}))
