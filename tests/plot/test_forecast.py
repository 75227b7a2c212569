"""The fan chart."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayestream as bs
from bayestream import plot


def test_the_fan_is_the_forecast_and_the_line_is_the_history(shop):
    model = bs.Forecaster("sales", time="date").learn(shop)
    ax, forecast = plot.forecast(model, shop[::-1], 14, level=0.8), model.forecast(14, 0.8)
    mean, history = ax.lines
    assert_allclose(mean.get_ydata(), forecast["mean"])
    assert_allclose(history.get_ydata(), shop.sales)
    (band,) = ax.collections
    edges = np.unique(band.get_paths()[0].vertices[:, 1])
    assert_allclose(edges, np.unique(forecast[["lower", "upper"]]))


def test_many_series_get_a_panel_each_up_to_a_dozen(shop):
    table = pd.concat(shop.assign(item=f"$item {at:02}$") for at in range(14))
    model = bs.PerKey(bs.Forecaster("sales", time="date"), "item").learn(table)
    figure = plot.forecast(model, table, 3)
    assert [ax.get_title("left") for ax in figure.axes] == [f"$item {at:02}$" for at in range(12)]
    assert figure.get_suptitle() == "The first 12 of 14 series"


def test_the_legend_names_outcomes_that_only_an_earlier_panel_has(shop):
    table = pd.concat(shop.assign(item=item) for item in "ab")
    is_past = table.date < "2024-02-20"
    model = bs.PerKey(bs.Forecaster("sales", time="date"), "item").learn(table[is_past])
    future = table[~is_past]
    future = future.assign(sales=np.where(future.item == "a", future.sales, np.nan))
    [legend] = plot.forecast(model, table[is_past], future).legends
    assert "Outcome" in [text.get_text() for text in legend.texts]


def test_another_model_is_sent_to_the_band(shop):
    with pytest.raises(ValueError, match=r"plot\.band"):
        plot.forecast(bs.Regression("sales ~ price").learn(shop), shop, 3)
