"""Separators, headers, quoting, and rows that are not data."""

import bz2
import csv
import gzip
import io

import numpy as np
import pytest

from bayestream import DataWarning
from bayestream._formula.kinds import Kind
from bayestream._tables import text as text_reader
from bayestream._tables.problems import FileError

CLEAN = "x,y\n1.5,2\n3,4\n"
EXPECTED = {"x": [1.5, 3], "y": [2, 4]}
SAME = {
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "classic mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "byte order mark": '\ufeff"x","y"\n1.5,2\n3,4\n',
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "aligned by spaces": "  x    y\n1.5    2\n  3    4 \n",
    "spaces before quotes": 'note, x, y\n"a", "1.5", 2\n "b, c", 3, 4\n',
    "a separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "a title with commas": "Sales, by x, 2024\n\n" + CLEAN.replace(",", ";"),
    "a title of two lines": '"Sales\nby x",\n,\n' + CLEAN,
    "settings above": "x,12\nsite,north\n" + CLEAN,
    "a commented header": "# made by a script\n# " + CLEAN,
    "a comment among rows": "x,y\n1.5,2\n# calibrated, then, restarted\n3,4\n",
    "capitals and spaces": " X , Y \n1.5,2\n3,4\n",
    "empty rows": "\n\nx,y\n\n1.5,2\n  \n , \n3,4\n,\n",
    "an unnamed index": ",x,y\n0,1.5,2\n1,3,4\n",
    "separators end all lines": CLEAN.replace("\n", ",\n"),
    "separators end the data lines": "x,y\n1.5,2,\n3,4,\n",
    "files joined end to end": "x,y\n1.5,2\nx,y\n3,4\n",
    "a repeated name that is not used": "a,a,x,y\n0,0,1.5,2\n0,0,3,4\n",
    "an inch mark": 'size,x,y\n5" nail,1.5,2\n"two\nlines",3,4\n',
    "a # before names aligned by spaces": "# Gauge\n#\n#  x   y\n 1.5   2\n# a b\n   3   4\n",
    "a # against the first name": "#x y\n1.5 2\n3 4\n",
    "a # that heads row numbers": "# x y\n1 1.5 2\n2 3 4\n",
    "comments that name the columns": "# x against y\n#\n# x y\n1.5 2\n3 4\n",
    "spaces and tabs": "x y\n1.5 \t2\n3\t4\n",
    "R's row names": '"x","y"\n"1",1.5,2\n"7",3,4\n',
    "R's row names between spaces": '"x" "y"\n"1" 1.5 2\n"2" 3 4\n',
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("form", SAME)
def test_same_result(form, read):
    assert read(SAME[form]) == EXPECTED


REFUSED = {
    "empty": ("", "empty"),
    "only spaces": (" \n\n", "empty"),
    "a misspelt column": ("x,yy\n1,2\n", "no column 'y'.*Did you mean 'yy'"),
    "no header": ("1,2\n3,4\n", "needs a header"),
    "too few names after a #": ("# x y\n2021 1.5 2\n2022 3 4\n", "2 names for a row of 3.*--names"),
    "a name with a space": ("x y std dev\n1 2 3\n", "4 names for a row of 3.*--names"),
    "an unnamed last column": ("x,y\n5,1,0\n7,2,0\n9,3,1\n", "row 2: it has 3 cells.*--names"),
    "a repeated name": ("x,y,x\n1,2,3\n", "columns 1 and 3 are both named 'x'"),
    "a long row": ("x,y\n1,2\n\n1,200,3\n", "row 4: it has 3 cells, but the header has 2"),
    "an open quote": ('x,y\n1,2\n"3,4\n5,6\n', "row 3: .*never closed"),
    "a stray quote": ('a,x,y\n"p,1,2\n"q",3,4\n', "row 2: .*never closed"),
    "latin-1 cells": ("a,x,y\nb,1,2\né,3,4\n".encode("cp1252"), "row 3: .*--encoding"),
    "a latin-1 header": ("é,x,y\nb,1,2\n".encode("cp1252"), "--encoding"),
    "a name with its unit": ("x (kg),y\n1,2\n", r"Did you mean `x \(kg\)`"),
    "bzip2": (bz2.compress(CLEAN.encode()), "Unpack"),
    "utf-16 without its mark": (CLEAN.encode("utf-16-le"), "--encoding"),
    "utf-16": (CLEAN.encode("utf-16"), "--encoding"),
    "cut gzip": (gzip.compress(CLEAN.encode())[:-9], "gzip.*cut short"),
    "rows under a title": ('T\n\na,x,y\n"b\nc",1,2\n\nd,oops,4\ne,5,6\n', "row 6, column 'x'"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_refused_with_the_cause(form, read):
    content, message = REFUSED[form]
    with pytest.raises(FileError, match=message):
        read(content)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_named_encoding(encoding, read):
    assert read("x,y\né,1\n".encode(encoding), encoding=encoding) == {"x": ["é"], "y": [1]}


def test_given_delimiter_and_rows_to_skip(read):
    assert read("x:y\nx:y:z\n1:2:3\n", delimiter=":", skip_rows=1) == {"x": [1], "y": [2]}


def test_names_that_do_not_count_the_cells_are_refused_between_given_spaces(read):
    with pytest.raises(FileError, match="3 names for a row of 2"):
        read("mean x y\n1 2\n", delimiter=" ")


def test_row_names(read):
    assert read('"x"\n"1",1.5\n"2",3\n', "x") == {"x": [1.5, 3]}
    assert read("x\n1,5\n2,5\n3,5\n", "x") == {"x": [1.5, 2.5, 3.5]}
    assert read('"x","y"\n"Fiat",1,2\n"Ford",3,4\n"Volvo",5,6\n')["x"] == [1, 3, 5]
    with pytest.warns(DataWarning, match="one cell short"):
        assert read("x\ty\nBRCA\t1\t2\nEGFR\t3\t4\nMYC\t5\t6\n")["x"] == [1, 3, 5]


@pytest.mark.parametrize(
    "text",
    [
        "1.5,2\n3,4\n",
        "1,5;2\n3;4\n",
        "1.5,2,\n3,4,\n",
        "# Gauge (x, y)\n1.5   2\n  3   4\n",
        "Tank gauge by month\n\n1.5\t2\n3\t4\n",
        "Title,\n1.5,2\n3,4\n",
        CLEAN,
    ],
)
def test_given_names(text, read):
    assert read(text, names=("x", "y")) == EXPECTED


def test_given_names_replace_a_header_and_must_count_the_cells(read):
    with pytest.warns(DataWarning, match="row 1: left out"):
        assert read("a,b\n1.5,2\n3,4\n", names=("x", "y")) == EXPECTED
    for text in ("1,2,3\n4,5,6\n", "1 2 3\n4 5 6\n"):
        with pytest.raises(FileError, match="2 names for a row of 3 cells"):
            read(text, names=("x", "y"))
    with pytest.raises(FileError, match="row 2, column 'y'"):
        read("1,2\n3,oops\n4,5\n", names=("x", "y"))


def test_a_logger_s_several_header_rows(read):
    text = (
        '"TOA5","Mast","CR1000","1234"\n"TIMESTAMP","RECORD","x","y"\n"TS","RN","Deg C","%"\n'
        '"","","Avg","Smp"\n"2024-01-13 00:00:00",0,1.5,2\n"2024-01-13 00:10:00",1,3,4\n'
    )
    with pytest.warns(DataWarning, match="row 3: left out.*down to row 4"):
        assert read(text) == EXPECTED


def test_an_exact_name_wins_and_no_column_serves_twice(read):
    assert read("X,x,Unit Price\n1,2,3\n", "x unit_price") == {"x": [2], "unit_price": [3]}
    with pytest.raises(FileError, match=r"no column 'X'.*two spellings"):
        read("x,y\n1,2\n", "x X")


def test_one_column_of_decimal_commas(read):
    assert read("x\n1,5\n2,25\n", "x") == {"x": [1.5, 2.25]}


def test_a_short_row_is_padded_with_a_warning(read):
    with pytest.warns(DataWarning, match="row 3: .*fewer cells"):
        assert read("a,x,y\nb,1,2\nc,3\n") == {"x": [1, 3], "y": [2, None]}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN + "\nSource: our survey\n",
        CLEAN + "(2 rows)\n",
        f"```csv\n{CLEAN}```\n",
        CLEAN.replace("y\n", "y\nkg,EUR\n"),
        CLEAN.replace("y\n", "y\n-,$\n"),
    ],
)
def test_notes_and_units_are_left_out_with_a_warning(text, read):
    with pytest.warns(DataWarning, match="left out"):
        assert read(text) == EXPECTED


@pytest.mark.parametrize("learning", [True, False])
@pytest.mark.parametrize("units", [",-,-,-", "-,–,–,–", ",,,kg", ",m,kg,", "name,m,kg,s"])
def test_a_row_of_units_is_named_and_is_no_row_of_data(units, learning, read):
    with pytest.warns(DataWarning, match="row 2: left out, as a row of units"):
        columns = read(f"k,x,y,z\n{units}\na,1,,3\nb,4,5,6\n", learning=learning)
    assert columns == {"x": [1, 4], "y": [None, 5]}


@pytest.mark.parametrize("first", ["a,-,-", ",NA,NA"])
def test_a_first_row_of_missing_values_is_not_units(first, read):
    assert read(f"k,x,y\n{first}\nb,4,5\n") == {"x": [None, 4], "y": [None, 5]}


def test_a_row_to_predict_with_only_a_name_is_kept(read):
    assert read("who,x\nAl,1\nAda King,\n", "x", learning=False) == {"x": [1, None]}


def test_each_file_has_its_own_layout_but_kinds_carry_over(read):
    files = ["x,y,k\n1.5,2,a\n", "K;Y;X;extra\n7;4;3,5;0\n"]
    assert read(files, "y", every=True) == {"x": [1.5, 3.5], "y": [2, 4], "k": ["a", "7"]}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_any_quoted_text_survives_block_boundaries(newline, read, small_blocks):
    rng = np.random.default_rng(0)
    labels = ["<" + "".join(rng.choice(list('a,"\né'), rng.integers(40))) + ">" for _ in range(300)]
    text = io.StringIO()
    csv.writer(text, lineterminator=newline).writerows([("x", "y"), *enumerate(labels)])
    kinds = {"x": Kind.NUMBER, "y": Kind.CATEGORY}
    assert read(text.getvalue(), kinds, keep_totals=True) == {"x": list(range(300)), "y": labels}
    with pytest.raises(FileError, match="row 302, column 'x'"):
        read(text.getvalue() + "oops,a\n", kinds, keep_totals=True)


def test_a_record_past_the_limit_is_refused(read, small_blocks, monkeypatch):
    monkeypatch.setattr(text_reader, "LONGEST_RECORD", 1000)
    with pytest.raises(FileError, match=r"row 3: .*longer than"):
        read('x,y\n1,2\n"' + "3,4\n" * 1000)


def test_a_blank_cell_between_spaces_is_refused(read):
    with pytest.raises(FileError, match=r"2 cells where others have 3.*mark such as NA"):
        read("x  y  z\n1  2  3\n4     6\n7  8  9\n")


def test_blocks_as_large_as_the_longest_row_are_not_taken_for_one(read, small_blocks, monkeypatch):
    monkeypatch.setattr(text_reader, "LONGEST_RECORD", 64)
    assert read("x,y\n" + "10,20\n" * 100)["x"] == [10] * 100
