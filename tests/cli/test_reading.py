"""A model remembers how its files were read."""

import io
from pathlib import Path

import pandas as pd
import pytest

import bayestream as bs
from bayestream._models import interface

# In each, y is x, or the day of the year.
COMMAS = "x;y\n0,5;0,5\n1,5;1,5\n4;4\n"
DAY_FIRST = "x,y\n01/01/2024,1\n13/01/2024,13\n20/01/2024,20\n"
MONTH_FIRST = "x,y\n01/01/2024,1\n01/13/2024,13\n01/20/2024,20\n"


@pytest.fixture
def fit(run):
    def fit_text(text, *flags):
        start = ["--from", "m"] if Path("m").exists() else ["-f", "y ~ x", "--prior", "flat"]
        run("fit", *start, "-o", "m", *flags, piped=text)

    return fit_text


@pytest.fixture
def predict(run):
    def predict_cells(cells, *flags):
        Path("new.csv").write_text("n|x\n" + "".join(f"0|{cell}\n" for cell in cells.split()))
        output = run("predict", "m", "new.csv", *flags).stdout
        return pytest.approx(pd.read_csv(io.StringIO(output))["mean"].tolist(), 1e-6, 1e-3, True)

    return predict_cells


def test_na_is_saved_and_a_flag_replaces_it(fit, predict):
    fit("x,y\n1,1\n2,2\n-999,7\n3,3\n", "--na", "-999")
    assert predict("-999 5") == [float("nan"), 5]
    assert predict("-999 5", "--na", "5") == [-999, float("nan")]
    fit("x,y\n-999,7\n4,4\n")
    assert bs.load("m").rows == 4


@pytest.mark.parametrize("flags", [(), ("--decimal", ",")])
def test_the_decimal_mark_settles_only_ambiguous_cells(flags, fit, predict, run):
    fit(COMMAS, *flags)
    assert predict("1,200") == [1.2]
    assert predict("1.200") == [1200]
    assert "grouped thousands" in run("predict", "m", "new.csv").stderr
    assert predict("1.200 2.5") == [1.2, 2.5]
    assert predict("1.200", "--decimal", ".") == [1.2]


@pytest.mark.parametrize("flags", [(), ("--date-format", "%d/%m/%Y")])
def test_the_date_order_settles_only_ambiguous_cells(flags, fit, predict):
    fit(DAY_FIRST, *flags)
    assert predict("01/02/2024") == [32]
    assert predict("01/02/2024 01/13/2024") == [2, 13]
    assert predict("2024-01-05") == [5]
    assert predict("01/02/2024", "--date-format", "%m/%d/%Y") == [2]


def test_after_files_that_disagree_no_order_is_presumed(fit, predict, run):
    fit(DAY_FIRST)
    fit(MONTH_FIRST)
    assert (
        "day-first or month-first" in run("predict", "m", piped="x\n01/02/2024\n", status=2).stderr
    )
    fit(MONTH_FIRST, "--date-format", "%m/%d/%Y")
    assert predict("01/02/2024") == [2]


def test_a_date_format_is_saved_and_other_dates_are_still_read(fit, predict):
    fit("x,y\n1704067200,1\n1704153600,2\n1704240000,3\n", "--date-format", "%s")
    assert predict("1704326400") == [4]
    assert predict("2024-01-05") == [5]


def test_merged_models_keep_the_note(fit, predict, run):
    fit(DAY_FIRST)
    Path("m").rename("a")
    fit("x,y\n2024-01-03,3\n2024-01-04,4\n2024-01-07,7\n")
    Path("m").rename("b")
    run("merge", "b", "a", "-o", "m")
    assert predict("01/02/2024") == [32]


@pytest.mark.parametrize("keyed", [False, True])
def test_a_label_that_the_model_knows_stays_that_label(keyed, predict):
    rows = {"x": ["true", "NA", "false"] * 20, "y": [1, 2, 3] * 20}
    model = bs.Regression("y ~ 1" if keyed else "y ~ x", prior="flat")
    (bs.PerKey(model, "x") if keyed else model).learn(rows).save("m")
    assert predict("true NA FALSE n/a") == [1, 2, 3, float("nan")]


@pytest.mark.parametrize(("levels", "cell"), [(["True", "False"], "true"), ([1, 0], '"true"')])
def test_true_is_one_level_in_every_format(levels, cell, run):
    bs.Regression("y ~ C(x)", prior="flat").learn({"x": levels * 2, "y": [7, 0] * 2}).save("m")
    output = run("predict", "m", piped=f'{{"x": {cell}}}\n').stdout
    assert pd.read_csv(io.StringIO(output))["mean"][0] == pytest.approx(7)


@pytest.mark.parametrize("label", ["NA", "true"])
def test_a_label_that_the_formula_quotes_is_found(label, run, predict):
    text = "x,y\n" + f"{label},5\nfalse,1\n" * 2
    run("fit", "-f", f'y ~ I(x == "{label}")', "--prior", "flat", "-o", "m", piped=text)
    assert predict(f"{label} false") == [5, 1]


def test_a_note_that_makes_no_sense_is_refused(run):
    model = bs.Regression("y ~ x").learn({"x": [1, 2], "y": [1, 2]})
    interface.note_reading(model, {"na": 5})
    model.save("m")
    assert "['na'] is impossible" in run("predict", "m", piped="x\n1\n", status=2).stderr


def test_names_and_a_folder_on_the_command_line(run_json, sales):
    model = ["-f", "sales ~ price + store", "--prior", "flat"]
    sales.to_csv("bare.csv", header=False, index=False)
    sales.to_parquet("folder", partition_cols=["store"])
    fits = [["sales.csv"], ["bare.csv", "--names", ", ".join(sales.columns)], ["folder"]]
    clean, *others = (pd.DataFrame(run_json("fit", *one, *model)["coefficients"]) for one in fits)
    for other in others:
        pd.testing.assert_frame_equal(other, clean)
