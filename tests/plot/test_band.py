import io
import statistics

import numpy as np
import pandas as pd
import pytest
from matplotlib import dates, pyplot
from matplotlib.collections import LineCollection, PathCollection
from numpy.testing import assert_allclose

import bayestream as bs
from bayestream import plot
from bayestream._distributions.student import StudentT


def labelled(ax, label):
    [artist] = [artist for artist in ax.get_children() if artist.get_label() == label]
    return artist


def ends(ax, label):
    """The places of a filled band, with its lower and upper ends."""
    corners = pd.DataFrame(labelled(ax, label).get_paths()[0].vertices, columns=["x", "y"])
    heights = corners.groupby("x").y
    return heights.min().index.to_numpy(), heights.min().to_numpy(), heights.max().to_numpy()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().texts]


def svg(ax):
    """The picture, with its text kept as text."""
    with pyplot.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(file := io.StringIO(), format="svg")
    return file.getvalue()


def test_both_bands_equal_the_textbook_formula(line):
    model = bs.Regression("y ~ x", prior=bs.NormalPrior(std=2.0), noise_std=0.7).learn(line)
    ax = plot.band(model, line, level=0.8, span=(-4, 6))

    matrix = np.column_stack([np.ones(len(line)), line.x])
    cov = np.linalg.inv(matrix.T @ matrix / 0.49 + np.eye(2) / 4)
    for label, noise in [("80% band: curve", 0), ("80% band: new observations", 0.49)]:
        x, lower, upper = ends(ax, label)
        rows = np.column_stack([np.ones(len(x)), x])
        mean = rows @ cov @ matrix.T @ line.y / 0.49
        reach = 1.2815515655446 * np.sqrt(np.sum(rows @ cov * rows, axis=1) + noise)
        assert_allclose([lower, upper], [mean - reach, mean + reach], atol=1e-9)
    assert (x[0], x[-1]) == (-4, 6)
    assert_allclose(labelled(ax, "Mean").get_ydata(), mean, atol=1e-9)
    assert_allclose(labelled(ax, "Data").get_offsets(), line[["x", "y"]])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x", "y")


@pytest.mark.parametrize(
    "model",
    [
        bs.Regression("sales ~ store + price * advert", prior="flat"),
        bs.Adaptive("sales ~ store + price + advert"),
        bs.PerKey(bs.Regression("sales ~ price + advert"), "store"),
        bs.PerKey(bs.Adaptive("sales ~ price + advert"), "store"),
    ],
    ids=repr,
)
def test_other_inputs_stay_typical_or_where_they_are_put(shop, model):
    before = model.learn(shop).to_bytes()
    typical = {
        "store": "north",
        "advert": statistics.median_low(shop.advert[shop.store == "north"]),
    }
    chosen = {"store": "east", "advert": 2}
    for at, held in [(None, typical), (chosen, chosen)]:
        ax = plot.band(model, shop, at=at)
        x, *band = ends(ax, "95% band: new observations")
        assert_allclose(band, model.predict(pd.DataFrame({"price": x, **held})).interval())
        assert f"store = {held['store']}" in ax.get_title("right")
        assert len(labelled(ax, "Data").get_offsets()) == (shop.store == held["store"]).sum()
    assert model.to_bytes() == before


def test_typical_values_are_ones_that_go_together():
    data = {"a": [*"ppppqqr"], "b": [*"uuuvwww"], "z": [1.0, 2, 3, 7, 8, 9, 9], "x": range(7)}
    model = bs.Regression("y ~ x + z + a + b").learn(data, np.sin(range(7)))
    assert plot.band(model, data).get_title("right") == "z = 2, a = p, b = u"
    assert plot.band(model, data, at={"b": "w"}).get_title("right") == "z = 8, a = q, b = w"


def test_a_model_that_forgets_is_held_at_the_latest_time(shop):
    model = bs.Regression("sales ~ price", half_life="9d", time="date").learn(shop)
    assert plot.band(model, shop).get_title("right") == "date = 2024-03-01"


@pytest.mark.parametrize("spell", [lambda days: days, lambda days: days.dt.strftime("%Y-%m-%d")])
def test_dates_make_a_date_axis(shop, spell):
    shop["date"] = spell(shop.date)
    model = bs.Regression("sales ~ date").learn(shop)
    ax = plot.band(model, shop, span=("2024-01-01", pd.Timestamp("2024-06-01")))
    x, *band = ends(ax, "95% band: new observations")
    assert_allclose(x[[0, -1]], dates.datestr2num(["2024-01-01", "2024-06-01"]))
    assert_allclose(band, model.predict({"date": dates.num2date(x)}).interval())
    assert ">Apr<" in svg(ax)


def test_fast_waves_are_followed():
    data = {"t": np.linspace(0, 100, 50), "y": np.sin(np.linspace(0, 100, 50) * 2 * np.pi)}
    ax = plot.band(bs.Regression("y ~ fourier(t, 1, 1)").learn(data), data)
    assert np.diff(labelled(ax, "Mean").get_xdata()).max() < 1 / 16


@pytest.mark.parametrize(
    "model", [bs.Regression("sales ~ store"), bs.PerKey(bs.Regression("sales ~ 1"), "store")]
)
def test_a_category_gets_a_bar_for_each_level(shop, model):
    ax = plot.band(model.learn(shop), shop)
    levels = [text.get_text() for text in ax.get_xticklabels()]
    assert levels == ["east", "north", "south"]
    assert_allclose(labelled(ax, "Mean").get_ydata()[::3], model.predict({"store": levels}).mean)
    places = labelled(ax, "Data").get_offsets()[:, 0]
    assert [levels[round(place)] for place in places] == list(shop.store)


def test_of_many_levels_the_commonest_are_drawn():
    keys = np.repeat(np.arange(100), np.where(np.arange(100) >= 60, 3, 1))
    data = {"key": keys, "y": np.sin(np.arange(len(keys)))}
    ax = plot.band(bs.Regression("y ~ C(key)").learn(data), data)
    assert [text.get_text() for text in ax.get_xticklabels()] == list(map(str, range(60, 100)))
    assert ax.get_title("right") == "The 40 commonest of 100"


def test_a_transformed_target_is_drawn_on_its_own_scale_without_missing_rows(shop):
    shop.loc[3, "price"] = shop.loc[5, "sales"] = np.nan
    ax = plot.band(bs.Regression("log(sales) ~ price").learn(shop), shop)
    assert ax.get_ylabel() == "log(sales)"
    assert_allclose(labelled(ax, "Data").get_offsets()[:, 1], np.log(shop.dropna().sales))


def test_arrays_rows_without_targets_and_a_model_without_inputs(line):
    inputs = line[["x"]].to_numpy()
    model = bs.Regression().learn(inputs, line.y)
    assert_allclose(labelled(plot.band(model, inputs, line.y), "Data").get_offsets(), line)
    assert "Data" not in legend(plot.band(model, inputs))
    assert plot.band(bs.Regression("y ~ 1").learn(line), line).get_xlabel() == "row"


def test_an_infinite_band_is_hatched_and_has_no_mean():
    ax = plot.band(bs.Regression("y ~ log(x)"), {"x": [0.01], "y": [3]})
    assert labelled(ax, "Infinite band: too few rows").get_hatch()
    assert np.isnan(labelled(ax, "Mean").get_ydata()).all()
    assert not [label for label in legend(ax) if "%" in label]
    assert ax.get_ylim()[0] > 2


def test_a_yes_or_no_has_only_the_band_of_its_probability(line, axes):
    line["y"] = line.y > 0.8
    model = bs.Grid("y ~ x", axes=axes, likelihood="bernoulli", log_prior=lambda p: -(p["x"] ** 2))
    ax = plot.band(model.learn(line), line)
    x, *band = ends(ax, "95% band: probability")
    assert_allclose(band, model.predict({"x": x}, noise=False).interval())
    assert legend(ax) == ["Data", "Probability", "95% band: probability"]


def test_several_models_share_axes_at_once_or_in_turn(shop):
    one = bs.Regression("sales ~ price").learn(shop[:9])
    other = bs.Regression("sales ~ price + advert").learn(shop)
    together = plot.band({"one": one, "other": other}, shop)
    mine = pyplot.subplots()[1]
    for label, model in {"one": one, "other": other}.items():
        assert plot.band(model, shop, label=label, ax=mine) is mine
    assert sorted(legend(together)) == sorted(legend(mine))
    for ax in (together, mine):
        first, second = labelled(ax, "one"), labelled(ax, "other")
        assert first.get_color() != second.get_color()
        assert_allclose(first.get_ydata(), one.predict({"price": first.get_xdata()}).mean)


def test_users_words_stay_text():
    data = {"_$x^$": [1.0, 2, 4, 5], "$k_$": ["$a^$", "_b"] * 2, "$y^$": [1.0, 3, 2, 7]}
    model = bs.Regression("`$y^$` ~ `_$x^$` + `$k_$`").learn(data)
    ax = plot.band({"_hidden": model, "$5 or $6": model}, data)
    picture = svg(plot.curves(model, data, label="_$draws^$", ax=ax))
    for text in ["_$x^$", "$k_$ = $a^$", "$y^$", "_hidden", "$5 or $6", "_$draws^$"]:
        assert text in picture
    assert ">$a^$<" in svg(plot.band(model, data, x="$k_$"))
    assert ">$k_$[$a^$]<" in svg(plot.coefficients(model))


def test_the_users_own_artists_keep_their_place_and_their_mathematics(line):
    ax = pyplot.subplots()[1]
    ax.plot([0, 1], [0, 1], label="$x^2$")
    plot.band(bs.Regression("y ~ x").learn(line), line, ax=ax)
    assert [text.get_text() for text in ax.get_legend().texts if text.get_parse_math()] == ["$x^2$"]


def test_a_million_rows_are_thinned_and_the_legend_says_so():
    x = np.linspace(0, 1, 1_000_000)
    data = {"x": x, "y": np.sin(1e4 * x)}
    ax = plot.band(bs.Regression("y ~ x").learn(data), data)
    [points] = [one for one in ax.collections if isinstance(one, PathCollection)]
    assert legend(ax)[0] == "Data: 20,000 of 1,000,000 rows"
    assert_allclose(
        np.quantile(points.get_offsets().data[:, 0], [0, 0.5, 1]), [0, 0.5, 1], atol=0.02
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": "prise"}, "Did you mean 'price'"),
        ({"at": {"stor": "east"}}, "Did you mean 'store'"),
        ({"at": {"store": "nort"}}, "Did you mean 'north'"),
        ({"at": {"advert": "much"}}, "For 'advert'"),
        ({"at": {"advert": np.nan}}, "not a finite value"),
        ({"x": "price", "at": {"price": 1}}, "cannot be held"),
        ({"span": (3, 1)}, "lower and then a higher"),
        ({"at": 3}, "maps inputs to values"),
        ({"span": 3}, "lower and then a higher"),
        ({"x": "store", "span": (0, 1)}, "has no span"),
        ({"span": (-1, 1)}, r"^column 'price': log\(price\) is undefined"),
        ({"level": 95}, "between 0 and 1"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_no_figure(shop, options, message):
    model = bs.Regression("sales ~ log(price) + store + advert").learn(shop)
    with pytest.raises(bs.Error, match=message):
        plot.band(model, shop, **options)
    assert not pyplot.get_fignums()


def test_what_has_no_band_is_refused(line, axes):
    model = bs.Regression("y ~ x").learn(line)
    for models, data, message in [
        ([model, bs.Regression("exp(y) ~ x")], line, "predict different things"),
        (bs.Grid(axes=axes, likelihood=lambda params, row: 0.0), line, "has no target"),
        (line, model, "Expected a"),
        (model, line[:0], "nothing to draw"),
        (model, line[["y"]], "no such column"),
    ]:
        with pytest.raises(bs.Error, match=message):
            plot.band(models, data)


def drawn_curves(ax):
    [bundle] = [one for one in ax.collections if isinstance(one, LineCollection)]
    return np.array(bundle.get_segments())


def test_curves_come_from_the_posterior_or_the_prior(line, grid):
    regression = bs.Regression("y ~ x", prior=bs.NormalPrior(std=3.0), noise_std=0.7)
    for model, prior_std in [(regression, 3.0), (grid, np.std(np.linspace(-3, 5, 81)))]:
        model.learn(line)
        for prior, std in [(False, model.posterior.std[0]), (True, prior_std)]:
            ax = plot.curves(model, line, n=1000, prior=prior, span=(0, 1))
            assert_allclose(drawn_curves(ax)[:, 0, 1].std(), std, rtol=0.1)
            assert legend(ax)[-1] == f"1,000 draws from the {'prior' if prior else 'posterior'}"


def test_curves_of_a_key_are_its_own_models(shop):
    models = bs.PerKey(bs.Regression("sales ~ date"), "store", min_rows=20).learn(shop)
    pooled = bs.Regression("sales ~ date").learn(shop)
    for store, model in [("north", models["north"]), ("east", pooled)]:
        ax = plot.curves(models, shop, at={"store": store}, seed=4)
        assert_allclose(drawn_curves(ax), drawn_curves(plot.curves(model, shop, seed=4)))


def test_curves_that_cannot_be_drawn_are_refused(shop):
    for model, options, message in [
        (bs.Adaptive("sales ~ price"), {}, "no joint posterior"),
        (bs.Regression("sales ~ price"), {"prior": True}, "NormalPrior"),
        (bs.Regression("sales ~ price"), {"n": 0}, "whole number of curves"),
        (bs.PerKey(bs.Regression("sales ~ price"), "store"), {"x": "store"}, "its own model"),
    ]:
        with pytest.raises(bs.Error, match=message):
            plot.curves(model.learn(shop), shop, **options)


def test_over_time_each_row_has_its_own_inputs(shop):
    model = bs.Regression("sales ~ date + price + store").learn(shop)
    shop.loc[7, "price"] = np.nan
    ax = plot.band(model, shop.sample(frac=1, random_state=0), span=("2024-01-05", "2024-04-01"))
    x, *band = ends(ax, "95% band: new observations")
    rows, inside = shop[4:].dropna(), x <= dates.date2num(shop.date.max())
    assert_allclose(x[inside], dates.date2num(rows.date))
    assert_allclose(np.array(band)[:, inside], model.predict(rows).interval())
    price = statistics.median_low(shop.price[shop.store == "north"].dropna())
    beyond = pd.DataFrame({"date": dates.num2date(x[~inside]), "price": price, "store": "north"})
    assert_allclose(np.array(band)[:, ~inside], model.predict(beyond).interval())
    assert ax.get_title("right").startswith("each row's own price, store; beyond the data")


@pytest.mark.parametrize(("at", "store"), [(None, "east"), ({"store": "west"}, "west")])
def test_over_time_a_line_follows_one_of_several_series(shop, at, store):
    west = shop.assign(store="west", price=10 - shop.price)
    both = pd.concat([shop.assign(store="east"), west])
    model = bs.Regression("sales ~ price + store", half_life="99d", time="date").learn(both)
    ax = plot.band(model, both, x="date", at=at)
    assert_allclose(labelled(ax, "Mean").get_ydata(), model.predict(both[both.store == store]).mean)
    assert ax.get_title("right") == f"store = {store}, each row's own price"


def test_a_group_and_a_tested_label_are_held_at_a_level(shop):
    shop["till"] = np.resize(["old", "old", "new"], len(shop))
    model = bs.Regression("sales ~ s(price) + I(till == 'new') + (1 | store)").learn(shop)
    ax = plot.band(model, shop, at={"till": "new", "store": "east"})
    x, *band = ends(ax, "95% band: curve")
    rows = pd.DataFrame({"price": x, "till": "new", "store": "east"})
    assert_allclose(band, model.predict(rows, noise=False).interval())


def test_a_flare_does_not_flatten_the_picture():
    class Flaring(bs.Regression):
        def predict(self, data, *, noise=True):
            x = data.column("x").array
            return StudentT(x, np.where(x > 0.9, 500.0, 0.1), np.inf)

    ax = plot.band(Flaring("y ~ x"), {"x": [0.0, 1.0], "y": [0.0, 1.0]})
    assert -1 < ax.get_ylim()[0] < 0
    assert 1 < ax.get_ylim()[1] < 2


def test_a_forecaster_is_sent_to_its_own_picture(shop):
    with pytest.raises(bs.Error, match=r"plot\.forecast"):
        plot.band(bs.Forecaster("sales", time="date"), shop)


def test_with_no_rows_a_span_of_dates_is_still_one_of_dates(shop):
    model = bs.Regression("sales ~ date").learn(shop)
    ax = plot.band(model, shop[:0], span=("2024-01-01", "2024-02-01"))
    assert ax.lines[0].get_xdata()[0] == np.datetime64("2024-01-01")
    with pytest.raises(bs.DataError, match="'date': it has no values"):
        plot.band(model, shop[:0])
