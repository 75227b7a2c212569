"""The report: what it keeps of a stream, and the page in a real browser."""

import gc
import itertools
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from browser import browser_page
from matplotlib import dates
from numpy.testing import assert_allclose, assert_array_equal

import bayestream as bs
from bayestream._evaluation.scores import CALIBRATION_LEVELS
from bayestream._formula.table import as_table
from bayestream._report.charts import Charts
from bayestream._report.comparison import Comparison
from bayestream._report.scorecard import EvaluationPlan


def trace_of(model, tables, delay=0, warm_up=0):
    trial = Comparison([model], EvaluationPlan(0.8, delay, warm_up), for_report=True)
    for table in tables:
        trial.add(as_table(table))
    trial.finish()
    return trial.traces[0]


def test_the_outline_is_true_to_the_stream(make_table):
    table = make_table(5000)
    whole = bs.evaluate(bs.Regression("y ~ x"), table, delay=3)
    trace = trace_of(bs.Regression("y ~ x"), [table[:77], table[77:1500], table[1500:]], 3)
    lower, upper = whole.predictions.interval(0.8)
    rows = trace.sample["row"].astype(int) - 1
    assert np.diff(rows).max() < 3 * len(table) / len(rows)
    assert len(set(rows % 24)) == 24
    assert_allclose(trace.sample["upper"], upper[rows])
    assert_array_equal(trace.latest["target"], table.y[-len(trace.latest) :])
    inside = (lower <= table.y) & (table.y <= upper) & np.isfinite(whole.predictions.std)
    hits = inside.groupby(table.index // trace.bin_size).sum()
    assert_array_equal(trace.bins[2, : len(hits)], hits)
    assert_allclose(trace.coverage, [whole.coverage(level) for level in CALIBRATION_LEVELS])
    for rows, known in [(1024, 1021), (5000, 5000)]:
        slope = bs.Regression("y ~ x").learn(table[:known]).posterior.mean[1]
        assert trace.snapshots[rows]["x"]["mean"] == pytest.approx(slope)


@pytest.mark.filterwarnings("ignore::bayestream.DataWarning")
def test_the_calibration_of_counts_is_that_of_the_scores(make_table):
    table = make_table(40).assign(y=np.random.default_rng(0).poisson(3, 40))
    grid = bs.Grid("y ~ 1", axes={"Intercept": np.linspace(0, 2, 50)}, likelihood="poisson")
    whole, trace = bs.evaluate(grid, table), trace_of(grid, [table])
    assert_allclose(trace.coverage, [whole.coverage(level) for level in CALIBRATION_LEVELS])


def test_the_paths_are_dated_rightly_through_a_warm_up(make_table, monkeypatch):
    table = make_table(640)
    trace = trace_of(bs.Regression("y ~ x + when"), [table], warm_up=400)
    charts, drawn = Charts(trace, itertools.count()), []
    monkeypatch.setattr(charts, "_svg", drawn.append)
    charts.path("x")
    rows = np.array(list(trace.snapshots))
    assert rows[0] < 400
    assert_allclose(drawn[0].lines[0].get_xdata(), dates.date2num(table.when[rows - 1]))


def test_memory_does_not_grow_with_the_stream(make_table):
    trace = Comparison([bs.Regression("y ~ x")], EvaluationPlan(0.9, 50), for_report=True)
    chunk, held = dict(make_table(100_000)[["y", "x"]]), []
    for number in range(9):
        trace.add(as_table(chunk))
        if number == 2:
            tracemalloc.start()
        if number in (3, 8):
            # The rows that wait are a view of the last chunk, so let that be a small one.
            trace.add(as_table(chunk).take(slice(0, 100)))
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    # Less than half a byte for each further row.
    assert held[1] - held[0] < 250_000


@pytest.mark.parametrize(
    "options", ["--adaptive --time when", "--by shop --delay 5", "--prior flat --window 30"]
)
def test_a_report_changes_no_score(evaluate, make_table, options):
    table, options = make_table(300), ["-f", "y ~ x", *options.split(), "--json"]
    plain, reported = evaluate(table, *options), evaluate(table, *options, "--report", "r.html")
    for name in ("scored", "rmse", "crps", "coverage", "autocorrelation"):
        assert reported[name] == pytest.approx(plain[name])
    assert Path("r.html").read_text().count("<svg") == 7


def test_the_shortest_stream_still_gets_a_report(evaluate, make_table):
    evaluate(make_table(1), "-f", "y ~ when", "--prior", 1, "--noise-std", 1, "--report", "r.html")
    assert "1 of 1 rows scored" in Path("r.html").read_text()


@pytest.mark.parametrize("last", ["2023-01-01 00:00:00", "9999-12-31 00:00:00"])
def test_dates_that_make_no_axis_give_way_to_row_numbers(evaluate, make_table, last):
    table = make_table(30).astype({"when": str})
    table.loc[29, "when"] = last
    evaluate(table, "-f", "y ~ when", "--report", "r.html")
    assert "<b>y</b> by row" in Path("r.html").read_text()


def test_the_page_stands_alone_and_keeps_names_as_text(evaluate, make_table):
    target, column = "<img src=x onerror=alert(1)>", "$a_{$ & 売上"
    level = "</title><script>document.title='lost'</script>"
    table = make_table(900).rename(columns={"y": target, "x": column}).replace("east", level)
    formula = f"`{target}` ~ `{column}` + shop + when"
    answer = evaluate(table, "-f", formula, "--noise-std", 0.3, "--report", "r.html", "--json")
    address = Path("r.html").resolve().as_uri()
    with browser_page(viewport={"width": 400, "height": 800}) as page:
        page.goto(address)
        assert (page.requested, page.problems) == ([address], [])
        assert page.locator("script, img").count() == 0
        assert page.title() == f"Evaluation of {formula}"
        assert page.inner_text("h1") == formula
        names = page.locator(".paths b").all_inner_texts()
        assert {column, f"shop[{level}]"} < set(names)
        assert "too narrow" in page.inner_text(".finding")
        assert f"{answer['coverage']['0.9']:.1%}" in page.inner_text("table")
        for picture in ("over-time", "latest", "rolling", "calibration"):
            assert page.locator(f".{picture} svg:visible").bounding_box()["height"] > 100
        assert "Jan" in page.locator(".over-time").text_content()
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
