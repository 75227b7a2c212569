"""The law that a dict, pandas, Polars, Arrow and a file give the same model of the same values."""

import datetime as dt
import enum
import json
import uuid
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import bayestream as bs
from bayestream._cli import command_line
from bayestream._formula.columns import read_column
from bayestream._formula.kinds import Kind
from bayestream._formula.table import batches

STEPS = [1, 2, 4, 1, None, 2, 4, 4, 1]
Y = [3.0, 5, 4, 2, 9, 6, 5, 3, 1]
START = dt.datetime(2024, 3, 30, 12)
# Each type, with a value for each step.
NUMBERS = {
    pa.int8(): int,
    pa.uint64(): int,
    pa.float64(): lambda n: n / 10,
    pa.float32(): lambda n: np.float32(n / 4),
    pa.decimal128(9, 2): lambda n: Decimal(n) / 10,
    pa.bool_(): lambda n: n > 1,
    pa.date32(): lambda n: dt.date(2024, 1, n),
    pa.timestamp("ms"): lambda n: START + dt.timedelta(hours=7.5 * n),
    pa.timestamp("ns"): lambda n: START + dt.timedelta(hours=7.5 * n),
    pa.timestamp("us", "Europe/Paris"): lambda n: (START + dt.timedelta(n)).replace(
        tzinfo=ZoneInfo("Europe/Paris")
    ),
    pa.duration("ms"): lambda n: dt.timedelta(hours=9 * n),
    pa.duration("ns"): lambda n: dt.timedelta(hours=9 * n),
    pa.time64("us"): lambda n: dt.time(3 * n, 30),
}
LABELS = NUMBERS | {
    pa.float32(): lambda n: np.float32(n / 10),
    pa.int64(): lambda n: 2**60 + n,
    pa.string(): lambda n: f"é{n}",
    pa.large_string(): lambda n: f"a b.{n}",
    pa.dictionary(pa.int32(), pa.string()): lambda n: "abcde"[n],
}
CASES = [("x", *case) for case in NUMBERS.items()] + [("C(x)", *case) for case in LABELS.items()]


def by_command(formula, path):
    saved = path.with_suffix(".bayes")
    result = CliRunner().invoke(command_line, ["fit", str(path), "-f", formula, "-o", str(saved)])
    assert result.exit_code == 0, result.output
    return bs.load(saved)


def row_by_row(formula, values):
    model = bs.Regression(formula)
    for x, y in zip(values, Y, strict=True):
        model.learn_one({"x": x, "y": y})
    return model


@pytest.mark.parametrize(("term", "kind", "make"), CASES, ids=[f"{t} {k}" for t, k, _ in CASES])
def test_every_route_reads_a_value_alike(term, kind, make, tmp_path):
    formula, values = f"y ~ {term}", [step and make(step) for step in STEPS]
    arrow = pa.table({"x": pa.array(values, kind), "y": Y})
    frame = arrow.to_pandas(integer_object_nulls=True)
    tables = {
        "dict": {"x": values, "y": Y},
        "pandas": frame,
        "pandas on Arrow": arrow.to_pandas(types_mapper=pd.ArrowDtype),
        "pandas index": frame.set_index("x"),
        "NumPy": {"x": frame.x.to_numpy(), "y": Y},
        "Polars": pl.from_arrow(arrow),
        "reader": arrow.to_reader(2),
    }
    models = {route: bs.Regression(formula).learn(table) for route, table in tables.items()}
    models["rows"] = row_by_row(formula, values)
    models["NumPy rows"] = row_by_row(formula, frame.x.to_numpy())
    pyarrow.parquet.write_table(arrow, tmp_path / "in.parquet")
    models["Parquet"] = by_command(formula, tmp_path / "in.parquet")
    if not pa.types.is_duration(kind):
        texts = ["" if value is None else str(value) for value in values]
        pd.DataFrame({"x": texts, "y": Y}).to_csv(tmp_path / "in.csv", index=False)
        models["CSV"] = by_command(formula, tmp_path / "in.csv")
        lines = [json.dumps({"x": x, "y": y}, default=str) for x, y in zip(values, Y, strict=True)]
        (tmp_path / "in.jsonl").write_text("\n".join(lines))
        models["JSON Lines"] = by_command(formula, tmp_path / "in.jsonl")
    # A workbook has no zones and only doubles, and its durations, as labels, stay as written.
    is_unfit = kind in (pa.int64(), pa.float32()) or (pa.types.is_duration(kind) and term != "x")
    if not (is_unfit or getattr(kind, "tz", None)):
        book = openpyxl.Workbook()
        for row in [("x", "y"), *zip(values, Y, strict=True)]:
            book.active.append(row)
        book.save(tmp_path / "in.xlsx")
        models["xlsx"] = by_command(formula, tmp_path / "in.xlsx")
    expected = bs.Regression(formula).learn(arrow)
    means = expected.predict(arrow).mean
    for route, model in models.items():
        assert (model.skipped, model.posterior.names) == (1, expected.posterior.names), route
        assert_allclose(model.predict(arrow).mean, means, rtol=1e-6, err_msg=route)
    for scalars in (values, frame.x.to_numpy(), list(frame.x)):
        assert_allclose([expected.predict_one({"x": x}).mean for x in scalars], means, rtol=1e-9)


def test_a_float32_label_is_its_shortest_digits():
    doses = np.float32([0.1, 0.2])
    coded = pa.array(doses).dictionary_encode()
    for column in (doses, pd.Categorical(doses), coded, list(doses), np.ma.array(doses)):
        model = bs.Regression("y ~ C(dose)").learn({"dose": column, "y": [1, 2]})
        assert model.posterior.names[1:] == ("dose[0.1]", "dose[0.2]")


def test_a_saved_model_keeps_its_long_spelling_of_a_float32():
    doses = np.float32([0.1, 0.2])
    model = bs.Regression("y ~ C(dose)").learn({"dose": doses.tolist(), "y": [1, 2]})
    assert len(model.learn({"dose": doses, "y": [1, 2]}).posterior.names) == 3


@pytest.mark.parametrize("term", ["x", "C(x)"])
def test_a_period_is_its_start_in_a_column_and_alone(term):
    quarters = pd.period_range("2024Q1", periods=len(Y), freq="Q")
    expected = bs.Regression(f"y ~ {term}").learn({"x": quarters.to_timestamp(), "y": Y}).posterior
    whole = bs.Regression(f"y ~ {term}").learn({"x": quarters, "y": Y})
    for model in (whole, row_by_row(f"y ~ {term}", quarters)):
        assert model.posterior.names == expected.names
        assert_allclose(model.posterior.mean, expected.mean, rtol=1e-6)


def test_an_enum_of_text_is_that_text_unless_the_model_knows_its_name():
    shop = enum.Enum("Shop", {"NORTH": "north"}, type=str).NORTH
    for known in ("north", "Shop.NORTH"):
        model = bs.Regression("y ~ x").learn({"x": [known], "y": [1]})
        model.learn({"x": [shop], "y": [2]}).learn_one({"x": shop, "y": 3})
        assert model.posterior.names[1:] == (f"x[{known}]",)


def test_a_duration_keeps_its_nanoseconds():
    waits = np.array([100, 200, 400], "timedelta64[ns]")
    for column in (waits, list(waits), pa.array(waits), pd.Series(waits)):
        days = read_column("wait", column).quantities(Kind.NUMBER)
        assert_allclose(days * 86_400e9, [100, 200, 400])


@pytest.mark.skipif(not hasattr(pa, "decimal32"), reason="These types came with Arrow 19.")
def test_newer_arrow_types_are_read(tmp_path):
    shops = [uuid.UUID(int=step or 1) for step in STEPS]
    prices = pa.array(map(Decimal, range(len(Y))), pa.decimal32(3, 1))
    table = pa.table({"g": pa.array([one.bytes for one in shops], pa.uuid()), "x": prices, "y": Y})
    pyarrow.parquet.write_table(table, tmp_path / "in.parquet")
    plain = {"g": list(map(str, shops)), "x": range(len(Y)), "y": Y}
    formula = "y ~ x + C(g)"
    expected = bs.Regression(formula).learn(plain).posterior
    for model in (
        bs.Regression(formula).learn(table),
        by_command(formula, tmp_path / "in.parquet"),
    ):
        assert model.posterior.names == expected.names
        assert_allclose(model.posterior.mean, expected.mean)


@pytest.mark.parametrize(
    ("data", "advice"),
    [(pl.Series("x", [1]), "to_frame"), ("a.csv", "read_csv"), (iter([]), "one at a time")],
)
def test_what_is_not_yet_a_table_is_told_how_to_become_one(data, advice):
    with pytest.raises(bs.DataError, match=advice):
        bs.Regression("y ~ x").learn(data)


def test_a_polars_int128_is_a_number_or_an_exact_label():
    table = pl.DataFrame({"x": pl.Series([2**100, 2**100 + 1], dtype=pl.Int128), "y": [1, 2]})
    assert bs.Regression("y ~ C(x)").learn(table).posterior.names[2] == f"x[{2**100 + 1}]"
    assert bs.Regression("y ~ x").learn(table).rows == 2


def test_a_dot_leaves_out_a_named_index():
    table = pd.DataFrame({"id": [7, 8, 9], "x": [1, 2, 4], "y": [1, 2, 3]}).set_index("id")
    assert bs.Regression("y ~ .").learn(table).posterior.names == ("Intercept", "x")


def test_a_dataset_comes_in_batches(tmp_path):
    table = pa.table({"x": np.arange(150_000.0), "y": np.arange(150_000) % 7})
    pyarrow.parquet.write_table(table, tmp_path / "in.parquet", row_group_size=10_000)
    dataset = pyarrow.dataset.dataset(tmp_path)
    for source in (dataset, dataset.scanner(), table.to_reader(10_000)):
        assert [len(batch) for batch in batches(source)] == [70_000, 70_000, 10_000]
    expected = bs.Regression("y ~ x").learn(table).posterior.mean
    assert_allclose(bs.Regression("y ~ x").learn(dataset).posterior.mean, expected, atol=1e-12)
