"""A total is never learned silently, and a row that only resembles one is kept."""

import pytest

from bayestream import DataWarning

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
        ROWS + ",Total,110\n",
        ROWS.replace("a,", "Total,15,110\na,"),
        ROWS.replace("c,", "Subtotal,3,40\nc,") + "Subtotal,12,70\nTotal,15,110\n",
        ROWS.replace("c,", "North total,3,40\nc,") + "South total,12,70\n",
    ],
)
def test_left_out_with_a_warning(text, read):
    with pytest.warns(DataWarning, match="left out"):
        assert read(text) == EXPECTED


def test_sums_run_across_blocks(read, small_blocks):
    with pytest.warns(DataWarning, match="row 102: left out"):
        assert len(read("k,x,y\n" + "a,1,2\n" * 100 + ",100,200\n")["x"]) == 100


def test_ordinary_labels_are_learned_without_a_word(read):
    assert read(ROWS + "Total Care,3,7\naverage,9,9\naverage,1,1\n")["x"][4:] == [3, 9, 1]


def test_a_level_named_total_is_learned_with_a_warning(read):
    with pytest.warns(DataWarning, match="'Total' are learned"):
        assert read(ROWS + "Total,3,7\nShell,1,1\nTotal,5,9\n")["x"][4:] == [3, 1, 5]


def test_a_full_row_that_happens_to_add_up_is_learned_with_a_warning(read):
    with pytest.warns(DataWarning, match="is learned"):
        assert read(ROWS + "e,15,110\n")["x"][-1] == 15


@pytest.mark.parametrize("setting", [{"keep_totals": True}, {"learning": False}])
def test_kept_on_request_and_when_predicting(setting, read):
    assert read(ROWS + "Total,15,110\n", **setting)["x"][-1] == 15
