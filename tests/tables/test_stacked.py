"""A second table under the first is left out, and nothing else is taken for one."""

import pytest
from tables.test_formats import workbook_of

from bayestream import DataWarning
from bayestream._tables.problems import FileError

FIRST = "day,users\n" + "".join(f"{day},{day + 80}\n" for day in range(30))
EXPECTED = {"day": list(range(30)), "users": list(range(80, 110))}
BELOW = {
    "comments": "\n# From 1 May\n# To 12 May\nday,new users\n0,18\n1,12\n",
    "a title": ",\nBy country\ncountry,visits\nPeru,18\n",
    "no gap": "day,new users\n0,18\n",
    "swapped": "\nusers,day\n18,0\n",
    "wider": "\nshop,opened,closed,area\nnorth,9,17,120\n",
    "years": "\nday,2023,2024\n0,18,19\n",
    "unreadable": "\nshop,size\n" + "north,1\n" * 50 + '"south,2\n',
}


@pytest.fixture(params=["large blocks", "small blocks"])
def blocks(request):
    if request.param == "small blocks":
        request.getfixturevalue("small_blocks")


@pytest.mark.usefixtures("blocks")
@pytest.mark.parametrize("below", BELOW)
def test_the_first_table_is_read_alone(read, below):
    with pytest.warns(DataWarning) as caught:
        assert read(FIRST + BELOW[below], "day users") == EXPECTED
    assert any("another table begins" in str(one.message) for one in caught)


def test_the_advice_reads_the_second_table(read):
    text = FIRST + "\nReturns\nday,users back\n7,18\n"
    with pytest.warns(DataWarning, match="row 34: .*--skip-rows 33"):
        assert read(text, "day") == {"day": EXPECTED["day"]}
    assert read(text, "day", skip_rows=33) == {"day": [7]}


def test_tables_are_stacked_in_a_workbook_too(read):
    rows = [["x", "y"], [1, 2], [3, 4], [], ["Costs"], ["item", "cost"], [5, 6]]
    with pytest.warns(DataWarning, match="row 6: another table"):
        assert read(workbook_of(data=rows)) == {"x": [1, 3], "y": [2, 4]}


@pytest.mark.usefixtures("blocks")
@pytest.mark.parametrize(
    ("text", "rows"),
    [
        (FIRST + "\n" + FIRST, 60),
        (FIRST + "\nn/a,unknown\n5,6\n", 32),
        ("male,day\nfemale,mon\nfemale,mon\n\nmale,tue\n", 3),
    ],
    ids=["the same header", "missing values", "a label that is a name"],
)
def test_one_table_with_a_gap_is_read_whole(read, text, rows):
    assert len(read(text, "day")["day"]) == rows


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1,east\n2,west\n\noops,east\n4,west\n",
        "x,y\n\n1,east\n\n2,west\n\noops,north\n\n4,west\n",
        "x,y\n1,2\n3,4\noops,again\n5,6\n",
    ],
)
def test_a_mistake_does_not_end_a_table(read, text):
    with pytest.raises(FileError, match="'oops' is not a number"):
        read(text)


@pytest.mark.filterwarnings("ignore:.*another table begins")
@pytest.mark.usefixtures("blocks")
@pytest.mark.parametrize(
    ("cell", "other", "doubt"),
    [
        ("01/{:02}/2024", "12/25/2024", "day-first or month-first"),
        ('"1,2{:02}"', '"3,5"', "--decimal"),
    ],
)
def test_rows_that_are_not_read_settle_nothing(read, cell, other, doubt):
    first = "x,y\n" + "".join(f"{cell.format(at)},{at}\n" for at in range(1, 13))
    with pytest.raises(FileError, match=doubt):
        read(f"{first}\nReturns\nwhen,units\n{other},1\n")
    with pytest.raises(FileError, match=doubt):
        read(f"{first}{other},1\n", keep_rows=range(1, 14))
    assert len(read(f"{first}{other},1\n")["x"]) == 13
