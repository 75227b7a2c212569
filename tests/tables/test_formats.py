"""JSON Lines, Parquet and workbooks."""

import datetime
import io
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from bayestream import DataWarning
from bayestream._design.kinds import Kind
from bayestream._tables import workbook
from bayestream._tables.problems import FileError


@pytest.mark.parametrize(
    "text",
    [
        '{"x": 1.5, "y": "2024-01-02"}\n{"y": null, "x": 3}\n',
        '\ufeff{"X": 1.5, "y": "2024-01-02"}\r\n\r\n{"X": "3"}',
        '{"x": 1.5, "y": "2024-01-02", "tags": [{"a": 1}]}\n{"x": 3, "tags": 7}\n',
    ],
)
def test_json_lines(text, read):
    assert read(text) == {"x": [1.5, 3], "y": ["2024-01-02", None]}


def test_json_labels_stay_as_written(read):
    text = '{"x": "2024-01-02", "y": "NA", "z": 12345678901234567890123}\n'
    expected = {"x": ["2024-01-02"], "y": ["NA"], "z": ["12345678901234567890123"]}
    assert read(text, dict.fromkeys("xyz", Kind.CATEGORY)) == expected


def test_a_key_spelled_two_ways_is_one_column(read):
    text = '{"x": 1, "y": 2}\n{"X": 3, "y": 4}\n{"x ": 5.5, "Y": 6}\n'
    assert read(text) == {"x": [1, 3, 5.5], "y": [2, 4, 6]}


def test_keys_that_share_a_line_stay_apart(read):
    assert read('{"t": 1, "T": 300}\n{"T": 301}\n', "t") == {"t": [1, None]}


@pytest.mark.parametrize(
    "text", ['{"x": 1}{"x": 2}\n\n', '{"x": 1} {"x": 2}\n \n', '{"x": 1}{"x":\n2}\n']
)
def test_two_objects_on_a_line_are_refused(text, read):
    with pytest.raises(FileError, match="row 1: this is not JSON"):
        read(text, "x")


def test_a_key_absent_for_a_whole_block_is_missing(read, small_blocks):
    assert read('{"x": 1, "y": 2}\n' + '{"x": 0}\n' * 40)["y"] == [2] + [None] * 40


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"x": 1, "y"', "row 3: this is not JSON"),
        ("[1, 2]", "row 3: each line must be one JSON object"),
        ('{"x": 1, "x": 2}', "row 3: the key 'x' appears twice"),
        ('{"x": "oops", "y": 1}', "row 3, column 'x'"),
        ('{"x": [1], "y": 1}', "column 'x': it holds lists"),
        ('{"x":' * 100_000, "row 3: .*nested too deeply"),
    ],
    ids=range(6),
)
def test_bad_json_lines(line, message, read):
    with pytest.raises(FileError, match=message):
        read('{"x": 1, "y": 2}\n\n' + line)


def test_a_json_array_is_named(read):
    with pytest.raises(FileError, match="JSON array"):
        read('[{"x": 1, "y": 2}]')


def parquet_of(column):
    file = io.BytesIO()
    parquet.write_table(pa.table({"X": column, "unused": [[1]] * len(column)}), file)
    return file.getvalue()


NOON = datetime.datetime(2024, 1, 2, 12, tzinfo=datetime.UTC)


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([Decimal("0.30"), None]), [0.3, None]),
        (pa.array([2**60, None]), [2.0**60, None]),
        (pa.array([0.5], pa.float32()), [0.5]),
        (pa.array([True, False, None]), [1, 0, None]),
        (pa.array([NOON, None], pa.timestamp("ns", "Asia/Tokyo")), ["2024-01-02T12:00:00", None]),
        (pa.array([NOON.date()]), ["2024-01-02"]),
        (pa.array(["1", "2", None]).dictionary_encode(), ["1", "2", None]),
        (pa.array(["NA", " b"], pa.large_string()), ["NA", "b"]),
        (pa.array(["$1.50", "n/a"]), [1.5, None]),
        (pa.array([datetime.timedelta(hours=36), None]), [1.5, None]),
        (pa.nulls(2), [None, None]),
        (pa.array([], pa.int64()), []),
    ],
)
def test_parquet_types(column, expected, read):
    assert read(parquet_of(column), "x") == {"x": expected}


@pytest.mark.parametrize(
    ("content", "kind", "message"),
    [
        (parquet_of([NOON]), Kind.NUMBER, "row 1, column 'x'.*not a"),
        (parquet_of([45000]), Kind.DATE, "row 1, column 'x'.*not a date"),
        (parquet_of([[1]]), Kind.UNKNOWN, "type list"),
        (parquet_of([1])[:-20], Kind.UNKNOWN, "cut short"),
    ],
    ids=range(4),
)
def test_bad_parquet(content, kind, message, read):
    with pytest.raises(FileError, match=message):
        read(content, {"x": kind})


def workbook_of(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def test_a_workbook_with_a_cover_a_title_and_mixed_cells(read):
    rows = [
        [],
        [None, "Sales"],
        [None, "X", "y", 2024],
        [None, 1.23456789012e-12, datetime.datetime(2024, 1, 2, 6), 1],
        [],
        [None, "n/a", "13 Jan 2024", 2.5],
    ]
    assert read(workbook_of(cover=[["Read me"]], data=rows), "x y 2024") == {
        "x": [1.23456789012e-12, None],
        "y": ["2024-01-02T06:00:00", "2024-01-13"],
        "2024": [1, 2.5],
    }
    with pytest.raises(FileError, match="sheet 'data', row 7, column 'x'"):
        read(workbook_of(data=[*rows, [None, "oops", None, 1]]))


def test_a_true_number_among_text_is_never_taken_as_grouped(read):
    with pytest.raises(FileError, match=r"row 3.*decimal comma"):
        read(workbook_of(data=[["x", "y"], ["1,5", 1], [2.125, 2]]))


def test_a_workbook_s_unformatted_dates_are_warned_of(read):
    with pytest.warns(DataWarning, match="count of days"):
        assert read(workbook_of(data=[["date"], [45304]]), "date") == {"date": [45304]}


def test_choosing_a_sheet(read):
    book = workbook_of(north=[["x", "y"], [1, 2]], south=[["x", "y"], [3, 4]])
    with pytest.warns(DataWarning, match="--sheet"):
        assert read(book)["x"] == [1]
    assert read(book, sheet="South")["x"] == read(book, sheet="3")["x"] == [3]
    with pytest.raises(FileError, match="Did you mean 'south'"):
        read(book, sheet="souht")


def test_a_damaged_or_oversized_workbook(read, monkeypatch):
    book = workbook_of(data=[["x", "y"], [1, 2]])
    with pytest.raises(FileError, match="not a workbook"):
        read(book[:200])
    monkeypatch.setattr(workbook, "LARGEST_UNZIPPED", 100)
    with pytest.raises(FileError, match="unzips to more"):
        read(book)
