"""A total is never learned silently, and a row that only resembles one is kept."""

import pytest

from bayestream import DataWarning
from bayestream._formula.kinds import Kind
from bayestream._tables.converter import Converter
from bayestream._tables.delimited import Layout, parse_delimited
from bayestream._tables.options import Known, ReadOptions, Request, Series

ROWS = "k,x,y\na,1,10\nb,2,30\nc,4,20\nd,8,50\n"
EXPECTED = {"x": [1, 2, 4, 8], "y": [10, 30, 20, 50]}


@pytest.mark.parametrize(
    "text",
    [
        ROWS + "Total,15,110\n",
        ROWS + "GRAND TOTAL:,99,999\n",
        ROWS + "Total sales,15,110\n",
        ROWS + "Sum,15,110\nAverage,3.75,27.5\n",
        ROWS + ",15,110\n",
        ROWS + ",15,110\n,3.75,27.5\n",
        ROWS + ",3.75,110\n",
        ROWS + "All stores,3.75,110\n",
        ROWS + "Total 2024,6,110\n",
        ROWS + ",Total,110\n",
        ROWS.replace("a,", "Total,15,110\na,"),
        ROWS.replace("c,", "Subtotal,3,40\nc,") + "Subtotal,12,70\nTotal,15,110\n",
        ROWS.replace("c,", "North total,3,40\nc,") + "South total,12,70\n",
    ],
)
def test_left_out_with_a_warning(text, read):
    with pytest.warns(DataWarning, match="left out"):
        assert read(text) == EXPECTED


def test_a_wide_table_loses_the_whole_of_a_row_that_says_total_among_its_numbers(read):
    kinds, known = {"t": Kind.DATE, "k": Kind.CATEGORY, "y": Kind.NUMBER}, Series("y", "t", ("k",))
    text = "k,2024-01,2024-02\na,1,2\nb,3,4\n,Total,6\n"
    with pytest.warns(DataWarning, match="row 4: the totals row 'Total' is left out"):
        assert read(text, kinds, wide=True, known=Known(series=known))["y"] == [1, 3, 2, 4]


def test_sums_run_across_blocks(read, small_blocks):
    with pytest.warns(DataWarning, match="row 102: left out"):
        assert len(read("k,x,y\n" + "a,1,2\n" * 100 + ",100,200\n")["x"]) == 100


def test_ordinary_labels_are_learned_without_a_word(read):
    assert read(ROWS + "Total Care,3,7\naverage,9,9\naverage,1,1\n")["x"][4:] == [3, 9, 1]


def test_a_level_named_total_is_learned_with_a_warning(read):
    with pytest.warns(DataWarning, match="'Total' are learned"):
        assert read(ROWS + "Total,3,7\nShell,1,1\nTotal,5,9\n")["x"][4:] == [3, 1, 5]


@pytest.mark.parametrize("row", ["e,15,110", ",15,3", "Total for May,15.5,3"])
def test_a_last_row_that_may_be_a_total_is_learned_with_a_warning(row, read):
    with pytest.warns(DataWarning, match=r"learned\. If"):
        assert len(read(ROWS + row)["x"]) == 5


def test_a_table_that_goes_on_loses_only_rows_that_say_total_and_add_up():
    rows = ROWS + ",15,110\nTotal,30,220\naverage,6,44\nNew York,,\n"
    request = Request(dict.fromkeys("xy", Kind.NUMBER))
    converter, layout = Converter(request, ReadOptions()), Layout(",", ["k", "x", "y"], 0, 2)
    blocks = (parse_delimited(row, layout, 2, "feed") for row in rows.encode().splitlines(True)[1:])
    with pytest.warns(DataWarning, match="'Total' is left out"):
        kept = [len(converter.convert(block, goes_on=True)) for block in blocks]
    assert kept == [1, 1, 1, 1, 1, 0, 1, 1]


@pytest.mark.parametrize("setting", [{"keep_totals": True}, {"learning": False}])
def test_kept_on_request_and_when_predicting(setting, read):
    assert read(ROWS + "Total,15,110\n", **setting)["x"][-1] == 15
