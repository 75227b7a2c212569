import datetime as dt
import runpy
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from engines.cases import AXES, MERGEABLE
from engines.shops import FIELDS, assert_same_model, shops
from numpy.testing import assert_allclose
from pyspark.errors import AnalysisException
from scipy.special import expit

import bayestream as bs
import bayestream.spark
from bayestream.spark._parts import _PIECE_BYTES

TABLE = shops(1200)
BATCH_ROWS = "spark.sql.execution.arrow.maxRecordsPerBatch"


@pytest.fixture(scope="module")
def frame(spark):
    """More partitions than shops: some are empty, and the others differ in their levels."""
    return spark.createDataFrame(pa.Table.from_pandas(TABLE[200:])).repartition(9, "shop").cache()


@pytest.mark.parametrize("make", MERGEABLE.values(), ids=MERGEABLE)
def test_the_cluster_learns_and_predicts_as_one_machine(frame, make):
    start = make().learn(TABLE[:200], weight="visits")
    before, expected = start.to_bytes(), make().learn(TABLE, weight="visits")
    model = bayestream.spark.learn(start, frame, weight="visits")
    assert start.to_bytes() == before
    assert_same_model(model, expected, TABLE[::20])

    found = bayestream.spark.predict(model, frame.coalesce(2), level=0.8).toArrow().sort_by("id")
    assert found.column_names == [*TABLE.columns, *FIELDS]
    # For yes or no, hosts give the interval on the probability.
    is_risk = isinstance(model, bs.GLM)
    predicted = expected.predict(TABLE[200:], noise=not is_risk).table(0.8)
    assert_allclose(found.select(FIELDS).to_pandas(), predicted, atol=1e-6)


def test_quantiles_and_the_original_scale(frame):
    model = bs.Regression("log(visits) ~ price + shop").learn(TABLE)
    options = {"quantiles": [0.05, 0.975], "original_scale": True}
    found = bayestream.spark.predict(model, frame.coalesce(2), **options).toArrow().sort_by("id")
    assert found.column_names == [*TABLE.columns, *FIELDS, "q5", "q97_5"]
    logs = model.predict(TABLE[200:])
    assert_allclose(found["q5"], np.exp(logs.quantile(0.05)))
    assert_allclose(found["mean"], logs.on_original_scale().mean)


def test_a_glm_gets_the_batch_posterior_from_partitions_sorted_by_the_outcome(spark):
    rng = np.random.default_rng(2)
    x = rng.normal(size=(40_000, 2))
    y = rng.random(len(x)) < expit(x @ [1.5, -0.5] - 2)
    table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": y}).sort_values(["y", "a"])
    frame = spark.createDataFrame(pa.Table.from_pandas(table, preserve_index=False)).coalesce(3)
    cached = spark.sparkContext._jsc.getPersistentRDDs().size()
    spark.conf.set(BATCH_ROWS, 10_000)
    try:
        start = bs.GLM("y ~ a + b", likelihood="bernoulli", prior="flat")
        model = bayestream.spark.learn(start, frame)
    finally:
        spark.conf.set(BATCH_ROWS, 100)
    assert spark.sparkContext._jsc.getPersistentRDDs().size() == cached

    # Newton's method on the whole table.
    design, best = np.c_[np.ones(len(x)), x], np.zeros(3)
    for _ in range(12):
        risk = expit(design @ best)
        information = design.T * (risk * (1 - risk)) @ design
        best += np.linalg.solve(information, design.T @ (y - risk))
    std = np.sqrt(np.diag(np.linalg.inv(information)))
    assert (start.rows, model.rows) == (0, len(table))
    assert_allclose((model.posterior.mean - best) / std, 0, atol=0.05)
    assert_allclose(model.posterior.std, std, rtol=0.01)


def test_series_are_learned_by_key_from_rows_in_any_order(spark):
    def make():
        return bs.PerKey(bs.Forecaster("sales ~ price", time="month"), ["shop", "item"])

    rng = np.random.default_rng(3)
    months = pd.date_range("2020-01-01", periods=40, freq="MS").date
    table = pd.MultiIndex.from_product(
        [["north", "south"], range(4), months], names=["shop", "item", "month"]
    ).to_frame(index=False)
    table["price"] = rng.uniform(1, 2, len(table))
    table["sales"] = 10.0**table.item * (9 - table.price + rng.normal(0, 0.3, len(table)))
    past, future = table[table.month < months[36]], table[table.month >= months[36]]
    frame = spark.createDataFrame(past.sample(frac=1, random_state=0))
    # Otherwise Spark would put so few rows in one partition.
    spark.conf.set("spark.sql.adaptive.enabled", False)
    try:
        model = bayestream.spark.learn(make(), frame)
    finally:
        spark.conf.unset("spark.sql.adaptive.enabled")
    expected = make().learn(past)
    assert_same_model(model, expected, future)
    found = bayestream.spark.predict(model, spark.createDataFrame(future)).toPandas()
    assert_allclose(found[FIELDS], expected.predict(future).table())
    with pytest.raises(bs.MergeError, match="Start from a new model with all the rows"):
        bayestream.spark.learn(model, spark.createDataFrame(future))


def test_no_rows_give_a_copy_of_the_starting_model(frame):
    start = MERGEABLE["static"]().learn(TABLE)
    for empty in (frame.limit(0), frame.where("id < 0").coalesce(2)):
        model = bayestream.spark.learn(start, empty)
        assert model is not start
        assert model.to_bytes() == start.to_bytes()


def test_every_type_and_odd_names(spark):
    rng = np.random.default_rng(1)
    days = [dt.datetime(2024, 3, 9) + dt.timedelta(hours=5 * row) for row in range(60)]
    table = pa.table(
        {
            "unit.price": [Decimal(int(cents)) / 100 for cents in rng.integers(1, 9999, 60)],
            "is `open`": rng.random(60) < 0.5,
            "count, all": [None, *rng.integers(0, 9, 59).tolist()],
            "wall clock": days,
            "day": [day.date() for day in rng.permutation(days)],
            "text": [None] * 30 + ["a", "b"] * 15,
            # As floats, these two would be one key.
            "account": [Decimal(10**20 + row % 2) for row in range(60)],
            "y": rng.normal(size=60).astype(np.float32),
        }
    )
    spark.conf.set("spark.sql.timestampType", "TIMESTAMP_NTZ")
    try:
        frame = spark.createDataFrame(table.slice(0, 30)).coalesce(1)
        frame = frame.union(spark.createDataFrame(table.slice(30)).coalesce(1))
    finally:
        spark.conf.unset("spark.sql.timestampType")
    start = bs.PerKey(bs.Regression("y ~ ."), "account")
    model = bayestream.spark.learn(start, frame)
    assert len(model) == 2
    assert_same_model(model, start.learn(table), table)
    found = bayestream.spark.predict(model, frame, prefix="y.").toArrow()
    assert_allclose(found["y.upper"], start.predict(table).interval()[1], atol=1e-6)


def test_a_dot_keeps_the_columns_of_the_starting_model(frame):
    start = bs.Regression("sales ~ .").learn(TABLE[["price", "sales"]][:200])
    model = bayestream.spark.learn(start, frame.coalesce(2))
    assert_same_model(model, start.learn(TABLE[200:]), TABLE[:9])


def test_a_model_that_reads_no_column_predicts_every_row(frame):
    model = bs.Regression("sales ~ 1").learn(TABLE)
    found = bayestream.spark.predict(model, frame.limit(3)).toArrow()
    assert_allclose(found["mean"], [TABLE.sales.mean()] * 3)


def test_a_likelihood_function_travels_with_its_grid(frame):
    def likelihood(params, row):
        return -((row["sales"] - params["Intercept"] - params["price"] * row["price"]) ** 2) / 18

    start = bs.Grid(axes=AXES, likelihood=likelihood)
    model = bayestream.spark.learn(start, frame.coalesce(2))
    expected = start.learn(TABLE[200:]).posterior
    assert_allclose(model.posterior.probabilities, expected.probabilities, atol=1e-12)


def test_gaps_in_time_are_judged_over_all_partitions(spark):
    def learn(*parts):
        tables = [pd.DataFrame({"t": times, "y": np.cos(times)}) for times in parts]
        first, second = (spark.createDataFrame(table).coalesce(1) for table in tables)
        model = bs.Regression("y ~ 1", half_life=50, time="t", max_gap=5)
        return bayestream.spark.learn(model, first.union(second))

    assert learn(np.r_[0.0:20, 40:60], np.r_[20.0:40]).rows == 60
    with pytest.raises(bs.DataError, match="jumps from 19 to 2000"):
        learn(np.r_[0.0:20], [2000.0])


def test_errors_and_warnings_reach_the_driver_as_ours(spark):
    frame = spark.createDataFrame([("1", 1.0, 2.0), ("2", float("inf"), 3.0)], ["code", "x", "y"])
    with pytest.raises(bs.DataError, match=r"column 'x': the value inf is infinite"):
        bayestream.spark.learn(bs.Regression("y ~ x"), frame)
    with pytest.warns(bs.DataWarning, match="'code' is taken as a category"):
        bayestream.spark.learn(bs.Regression("y ~ code"), frame)


@pytest.mark.parametrize(
    "model",
    [
        bs.Adaptive("sales ~ price"),
        bs.Forecaster("sales", time="time"),
        bs.Regression("sales ~ price", window=9),
        bs.PerKey(bs.Regression("sales ~ price", half_life=9), "shop"),
        bs.Grid("sales ~ price", axes=AXES, noise_std=1, change_probability=0.1),
    ],
    ids=repr,
)
def test_models_that_depend_on_order_are_refused(frame, model):
    with pytest.raises(bs.MergeError, match="order of its rows"):
        bayestream.spark.learn(model, frame)


def test_mistakes_are_refused_before_a_job_starts(frame):
    model = bs.Regression("sales ~ prize")
    for verb in (bayestream.spark.learn, bayestream.spark.predict):
        with pytest.raises(bs.DataError, match="Did you mean 'price'"):
            verb(model, frame)
        with pytest.raises(bs.Error, match="Expected a Spark DataFrame"):
            verb(model, TABLE)
    model = MERGEABLE["static"]()
    with pytest.raises(bs.DataError, match="prefix="):
        bayestream.spark.predict(model, frame.withColumnRenamed("id", "Mean"))
    with pytest.raises(bs.Error, match="weight must be the name of a column"):
        bayestream.spark.learn(model, frame, weight=frame.visits)


def test_the_example_runs(spark, tmp_path, monkeypatch):
    example = Path(__file__).parents[3] / "examples" / "spark_job.py"
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(example))["run"](spark)
    assert_allclose(bs.load("shops.bayes")["3"].posterior.mean, [20, -3], atol=0.1)


def test_a_glm_is_learned_where_spark_refuses_to_cache(frame, monkeypatch):
    def refuse(*_):
        raise AnalysisException("PERSIST TABLE is not supported on serverless compute.")

    start, uncached = MERGEABLE["yes or no"](), frame.where("id >= 0")
    monkeypatch.setattr(type(uncached), "persist", refuse)
    assert_same_model(bayestream.spark.learn(start, uncached), start.learn(TABLE[200:]), TABLE)


def test_a_model_of_many_pieces_comes_back_whole(spark):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(900, 601))).add_prefix("x")
    frame = spark.createDataFrame(pa.Table.from_pandas(table)).coalesce(2)
    model = bayestream.spark.learn(bs.Regression("x0 ~ .", prior="flat"), frame)
    assert len(model.to_bytes()) > _PIECE_BYTES
    expected = bs.Regression("x0 ~ .", prior="flat").learn(table)
    assert_allclose(model.posterior.mean, expected.posterior.mean, atol=1e-9)
