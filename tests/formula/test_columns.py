import datetime as dt
from collections import defaultdict

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from samples import linear_table

import bayestream as bs

TABLE = linear_table(60).assign(open=lambda table: table.c > 5)
TABLE.loc[3, "a"] = TABLE.loc[5, "shop"] = None
FORMULA = "y ~ a + shop + C(till) + when + open"


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda table: pl.from_pandas(table).lazy(),
        pa.Table.from_pandas,
        lambda table: pa.Table.from_pandas(table).to_reader(7),
        lambda table: table.to_records(index=False),
        lambda table: pa.concat_tables(map(pa.Table.from_pandas, (table[:9], table[9:]))),
        lambda table: table.to_dict("list"),
        lambda table: table.to_dict("records"),
        lambda table: table.convert_dtypes(),
        lambda table: table.astype({"shop": "category", "till": float, "open": int}),
        lambda table: table.assign(when=table.when.dt.to_period("h")),
        lambda table: table.astype({"till": str, "when": str}),
        lambda table: table.assign(when=table.when.dt.tz_localize("UTC").dt.tz_convert("Japan")),
        lambda table: table.assign(shop=" " + table.shop).set_index(table.index[::-1]),
    ],
)
def test_any_container_or_spelling_gives_the_same_model(convert):
    expected, model = (bs.Regression(FORMULA).learn(rows) for rows in (TABLE, convert(TABLE)))
    assert (model.skipped, model.posterior.names) == (2, expected.posterior.names)
    assert_allclose(model.posterior.mean, expected.posterior.mean)


@pytest.mark.parametrize(
    "day", ["1970-01-03T12:00", "1970-01-03 14:00+02:00", dt.datetime(1970, 1, 3, 12)]
)
def test_a_date_is_days_since_1970(day):
    table = {"day": [dt.date(1970, 1, n + 1) for n in range(3)], "y": [0, 1, 2]}
    model = bs.Regression("y ~ day", prior="flat").learn(table)
    assert model.predict_one({"day": day}).mean == pytest.approx(2.5)


def test_bins_are_levels():
    model = bs.Regression("y ~ c").learn(TABLE.assign(c=pd.cut(TABLE.c, [0, 5, 9])))
    assert model.posterior.names == ("Intercept", "c[(0, 5]]", "c[(5, 9]]")


def test_an_array_has_numbered_columns_and_keeps_its_width():
    x = TABLE[["b", "c"]].to_numpy()
    model = bs.Regression().learn(x, TABLE.y)
    assert model.posterior.names == ("Intercept", "x0", "x1")
    assert_allclose(
        model.predict_one({"x1": x[0, 1], "x0": x[0, 0]}).mean, model.predict(x).mean[0]
    )
    with pytest.raises(bs.DataError, match="3 columns"):
        model.predict(np.ones((1, 3)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a": -np.inf}, "'a'.*infinite"),
        ({"a": 1e200}, "'a'.*past"),
        ({"a": "three"}, "'a'.*text 'three'"),
        ({"a": "3"}, "'a'.*text '3'"),
        ({"a": dt.date(2024, 1, 1)}, "'a'.*expected"),
        ({"a": [1, 2]}, "'a'.*single value"),
        ({"c": -1}, r"'c'.*log\(c\) is undefined"),
        ({"when": 5}, "'when'.*expected"),
        ({"when": "2024-02-30"}, "'when'.*not a date"),
        ({"y": "high"}, "'y'.*text 'high'"),
        ({"w": -1}, "'w'.*negative"),
    ],
)
def test_a_bad_value_is_named_on_every_route(change, message):
    model = bs.Regression("y ~ a + log(c) + when").learn(TABLE)
    good = TABLE.iloc[0].to_dict()
    with pytest.raises(bs.DataError, match=message) as caught:
        model.learn([good, good | change], weight="w")
    assert caught.value.row == 1
    with pytest.raises(bs.DataError, match=message):
        model.learn_one(good | change, weight="w")
    assert model.rows == 59


def test_a_bad_value_deep_in_a_large_batch_changes_nothing():
    x = np.ones((400_000, 2))
    x[390_001, 1] = np.inf
    model = bs.Regression()
    with pytest.raises(bs.DataError, match="'x1', row 390001"):
        model.learn(x, x[:, 0])
    assert model.to_bytes() == bs.Regression().to_bytes()


def test_an_absent_column_is_never_zero():
    model = bs.Regression("y ~ a + price").learn(TABLE.assign(price=1.0))
    with pytest.raises(bs.DataError, match=r"'price'.*Did you mean 'Price'"):
        model.predict_one({"a": 1, "Price": 2})
    with pytest.raises(bs.DataError, match="'price'"):
        model.learn_one(defaultdict(float, a=1, y=2))
    with pytest.raises(bs.DataError, match="2 values for 60 rows"):
        model.learn(TABLE.assign(price=1.0), [1, 2])


@pytest.mark.parametrize("texts", [["$5", "$6"], ["1,200", "900"], ["3.5 kg"], ["1/2/2024"]])
def test_disguised_quantities_do_not_become_a_category(texts):
    with pytest.raises(bs.DataError, match="looks like"):
        bs.Regression("y ~ x").learn({"x": texts, "y": np.ones(len(texts))})


def test_levels_that_differ_in_case_give_a_warning():
    with pytest.warns(bs.DataWarning, match="only in case"):
        bs.Regression("y ~ x").learn({"x": ["north", "North"], "y": [1, 2]})


def test_an_identifier_taken_as_a_category_is_refused():
    table = {"order": [f"A{n}" for n in range(5_000)], "y": np.ones(5_000)}
    with pytest.raises(bs.DataError, match=r"'order'.*limit is 4,096"):
        bs.Regression("y ~ order").learn(table)


def test_models_that_disagree_refuse_to_merge():
    numbers = bs.Regression("y ~ x").learn({"x": [1], "y": [1]})
    others = {
        "number in one model and a category": bs.Regression("y ~ x").learn({"x": ["a"], "y": [1]}),
        "different formulas": bs.Regression("y ~ z"),
        "differ in noise_std": bs.Regression("y ~ x", noise_std=1),
        "cannot merge with": bs.Adaptive("y ~ x"),
    }
    prior = bs.NormalPrior([0, 1, 9])
    with pytest.raises(bs.MergeError, match="by position"):
        bs.Regression("y ~ x + z", prior=prior) + bs.Regression("y ~ z + x", prior=prior)
    for message, other in others.items():
        with pytest.raises(bs.MergeError, match=message):
            numbers + other


def test_a_month_is_its_first_day_where_it_cannot_be_a_label(learned):
    table = {"t": ["1970-01", "1970-03"], "y": [1, 2]}
    assert learned("y ~ poly(t, 1)", table).inputs[0].array.tolist() == [0, 59]
    assert learned("y ~ 1", table, time="t").times.tolist() == [0, 59]
    with pytest.raises(bs.DataError, match="looks like dates"):
        learned("y ~ t", table)


@pytest.mark.parametrize("text", ["2019 Q1", "2019-W05", "01/02/2019", "Jan 2019"])
def test_a_time_in_another_spelling_is_told_how_to_become_one(learned, text):
    with pytest.raises(bs.DataError, match=r"row 0.*to_datetime"):
        learned("y ~ 1", {"t": [text], "y": [1]}, time="t")
