"""Numbers, dates and labels as people write them."""

import io
import sys
from types import SimpleNamespace

import pytest

from bayestream import DataWarning
from bayestream._formula.kinds import Kind
from bayestream._tables import reader
from bayestream._tables.converter import Converter
from bayestream._tables.dates import checked_format
from bayestream._tables.delimited import detect_layout, parse_delimited
from bayestream._tables.options import ReadOptions, Request
from bayestream._tables.problems import FileError


def column(cells, delimiter=","):
    """A file whose column x has the cells, which are given between bars."""
    return f"x{delimiter}y\n" + "".join(f'"{cell}"{delimiter}0\n' for cell in cells.split("|"))


READ_AS = {
    "1.5D+03|-2.5d-01": [1500, -0.25],
    "1e3|-.5|+2| 7 ": [1000, -0.5, 2, 7],
    "1,5|1,200|2,5E-1": [1.5, 1.2, 0.25],
    "1,200|3.5": [1200, 3.5],
    "1,200|1,234,567": [1200, 1234567],
    "1.200|2.000,5": [1200, 2000.5],
    "1.200|3.400": [1.2, 3.4],
    "0,125|1,200": [0.125, 1.2],
    "1 200,5|1\u202f000": [1200.5, 1000],
    "1'200.5|12,34,567": [1200.5, 1234567],
    "−1.5|(2.5)|3-": [-1.5, -2.5, -3],
    "$5|-$1,200.50|$(3)|4": [5, -1200.5, -3, 4],
    "5,5 €|7 €": [5.5, 7],
    "$1,200|$950": [1200, 950],
    "1.234|950": [1.234, 950],
    "\ufeff1\x00|2\u200b": [1, 2],
    "13JAN2024|1feb2024": ["2024-01-13", "2024-02-01"],
    "３．５": [3.5],
    "TRUE|false": [1, 0],
    "1|NA|n/a|#N/A|-|None|NaN|#DIV/0!| ": [1] + [None] * 8,
    "2024-01-13|2024-01-13 06:30|NA": ["2024-01-13", "2024-01-13T06:30:00", None],
    "2024-01-13T01:00:00+02:00|2024-01-13T01:00Z": ["2024-01-12T23:00:00", "2024-01-13T01:00:00"],
    "2024-01-13 01:00 -0130|2024-01-13": ["2024-01-13T02:30:00", "2024-01-13"],
    "2024-01-13 01:00:00.250000000 UTC": ["2024-01-13T01:00:00.250000"],
    "01/02/2024|13/02/2024": ["2024-02-01", "2024-02-13"],
    "1/2/2024 12:05 AM|2/13/2024 1:00 pm": ["2024-01-02T00:05:00", "2024-02-13T13:00:00"],
    "01.02.2024|29.02.2024": ["2024-02-01", "2024-02-29"],
    "03/03/2024": ["2024-03-03"],
    "2024/1/2|2024-03|04/2024|May 2024": ["2024-01-02", "2024-03-01", "2024-04-01", "2024-05-01"],
    "2 Jan 2024|Sept 3rd, 2024|Friday, March 1, 2024": ["2024-01-02", "2024-09-03", "2024-03-01"],
    "Sat, 13 Jan 2024 10:00:00 GMT": ["2024-01-13T10:00:00"],
    "2023-W45|2020W53|2024-W01-3": ["2023-11-06", "2020-12-28", "2024-01-03"],
    "Week 5, 2024|2024 wk 5|KW 05/2024": ["2024-01-29"] * 3,
    "2024-Q2|2024Q2|Q2 2024|2Q2024|2024 Qtr 2|2nd quarter 2024": ["2024-04-01"] * 6,
    "2024-01-13 - 06:30|2024-01-13_06:30": ["2024-01-13T06:30:00"] * 2,
    "13/01/2024 06.30.00|13/01/2024 6h30": ["2024-01-13T06:30:00"] * 2,
    "2024-H2|2024M07|2024 JUL|2024年7月|2024年7月1日": ["2024-07-01"] * 5,
    "2024-07-01 10:00 EDT|2024-07-01 16:00 (CEST)": ["2024-07-01T14:00:00"] * 2,
    "2024-07-01T16:00+02:00[Europe/Paris]": ["2024-07-01T14:00:00"],
    "Mon Jul 01 2024 16:00:00 GMT+0200 (Central European Summer Time)": ["2024-07-01T14:00:00"],
    "20240701T140000Z|01JUL2024:14:00:00": ["2024-07-01T14:00:00"] * 2,
    "[01/Jul/2024:16:00:00 +0200]|Mon Jul  1 14:00:00 UTC 2024": ["2024-07-01T14:00:00"] * 2,
    "13.01.2024 23:00 - 14.01.2024 00:00 (CET)": ["2024-01-13T22:00:00"],
    "2024-01-01/2024-01-07|1 Jan 2024 to 7 Jan 2024": ["2024-01-01"] * 2,
    "2024-01-13 08:00-09:00|2024-01-13 23:30-00:00": ["2024-01-13T08:00:00", "2024-01-13T23:30:00"],
    "2024-01-12|2024-01-13 13:00-14:00|2024-01-14 07:00-08:00": [
        "2024-01-12",
        "2024-01-13T13:00:00",
        "2024-01-14T07:00:00",
    ],
    "2024-01-13 04:00-05:00|2024-01-13 05:00-05:00": ["2024-01-13T09:00:00", "2024-01-13T10:00:00"],
    "2024-01-13 06:00-14:00|2024-01-13 22:00-06:00": ["2024-01-13T06:00:00", "2024-01-13T22:00:00"],
    "13/01/2024 08:00-10:00|13/01/2024 10:00-12:00": ["2024-01-13T08:00:00", "2024-01-13T10:00:00"],
    "2024-01-13 07:00-05:00|2024-07-13 08:00-04:00": ["2024-01-13T12:00:00", "2024-07-13T12:00:00"],
    "06:00|18:00:00|6 PM|12:00 am|24:00|NA": [0.25, 0.75, 0.75, 0, 1, None],
    "06:00-14:00|18:00 – 19:00": [0.25, 0.75],
    "36:00:00|-6:00:00|1 day, 12:00:00|-1 days +18:00:00|PT36H": [1.5, -0.25, 1.5, -0.25, 1.5],
    "1:26.4": [0.001],
    "1:26.4|14:24": [0.001, 0.01],
    "10-19|20-29": ["10-19", "20-29"],
    " north|None|-|south ": ["north", "None", "-", "south"],
}


@pytest.mark.parametrize("cells", READ_AS)
def test_read_as(cells, read):
    assert read(column(cells))["x"] == READ_AS[cells]


REFUSED = {
    "950|1,200": "row 3, column 'x': '1,200' could be 1200 or 1.2.*--decimal",
    "1.200|950": "'1.200' could be 1.2 or 1200",
    "1.234 €": "could be 1.234 or 1234",
    "Jan-24|Feb-24": "could be a day or a month.*%b-%y",
    "1.5|2,5": "row 3.*decimal point",
    "1|about 7|3": "row 3.*'about 7' is not a number.*--na",
    "1|***|***|***": r"'\*\*\*' is not a number",
    "3.5 kg|4 kg": "'3.5 kg' is not a plain number",
    "5%|6%": "'5%' is not a plain number",
    "$5|€6": "row 3.*another currency",
    "1|(2": "row 3",
    "1|-2-": "row 3",
    "01/02/2024|03/04/2024": 'day-first or month-first.*--date-format "%d/%m/%Y"',
    "24-01-13": "day-first or year-first",
    "13/01/2024|01/14/2024": "row 3.*not written like",
    "2024-02-30|2024-01-01": "row 2.*not a date",
    "2024-01-01|45000|2024-01-02": "row 3.*not a date",
    "2024-01-01 10:00 IST": "its time cannot be read",
    "13/01/2024 10:00 +99": "its time cannot be read",
    "2010/11|2011/12": "row 2.*span of two years",
    "2023-W52|2023-W53": "row 3.*not a date",
    "2024-01-01|06:00|2024-01-02": r"row 3.*has no date.*`Date\+x`",
    "12:30|13:45|7": "row 4.*not a time of day",
    "7|8|12:30": "row 4.*not a number",
    "19:05|25:30": "row 3.*hours or minutes.*%M:%S",
    "10:00 - 11:00 PM": "not a date",
    "1.5GB|2.25GB": "'1.5GB' is not a number",
    "1.15m|2.5m": "'1.15m' is not a plain number",
}


@pytest.mark.parametrize("cells", REFUSED)
def test_refused(cells, read):
    with pytest.raises(FileError, match=REFUSED[cells]):
        read(column(cells))


WARNED = {
    "13/01/24|01/02/70": ("two-digit years", ["2024-01-13", "1970-02-01"]),
    "13/01/2024|14/01/45": ("'14/01/45' is 2045-01-14", ["2024-01-13", "2045-01-14"]),
    "24/01/13": ("'24/01/13' is 2013-01-24", ["2013-01-24"]),
    "2024-01-13 04:00-05:00": ("read as a range's start", ["2024-01-13T04:00:00"]),
    "007|012": (r"C\(x\)", [7, 12]),
    "20240113|20240114": ("--date-format %Y%m%d", [20240113, 20240114]),
    "a|b|7": ("taken as a category", ["a", "b", "7"]),
    "12 miles|3 miles": ("taken as a category", ["12 miles", "3 miles"]),
    "kr 5|kr 7": ("taken as a category", ["kr 5", "kr 7"]),
    "1/2|3/4": ("taken as a category", ["1/2", "3/4"]),
    "2Q24|Q2 '24": ("two-digit years", ["2024-04-01"] * 2),
    "2024-001|2024-002": ("taken as a category", ["2024-001", "2024-002"]),
    "1A|1B|2B": ("taken as a category", ["1A", "1B", "2B"]),
    "1.15M|580.00K|7|-$2.5bn|3 million": ("read as 1,150,000", [1.15e6, 58e4, 7, -2.5e9, 3e6]),
    "EU|NA": ('--na ""', ["EU", None]),
}


@pytest.mark.parametrize("cells", WARNED)
def test_a_doubtful_reading_is_warned_of(cells, read):
    with pytest.warns(DataWarning, match=WARNED[cells][0]):
        assert read(column(cells))["x"] == WARNED[cells][1]


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        ("1,200", {"decimal": ","}, [1.2]),
        ("1,200", {"decimal": "."}, [1200]),
        ("1.200", {"decimal": ","}, [1200]),
        ("1|***|-999.0|NA", {"na": ("***", "-999")}, [1, None, None, None]),
        ("EU|NA|", {"na": ("",)}, ["EU", "NA", None]),
        ("01/02/2024 10:00", {"date_format": "%m/%d/%Y"}, ["2024-01-02T10:00:00"]),
        ("2024-01-02|03/01/2024", {"date_format": "%d/%m/%Y"}, ["2024-01-02", "2024-01-03"]),
        ("2024-01-02", {"date_format": "%Y-%d-%m"}, ["2024-02-01"]),
        ("24-01-13", {"date_format": "%y-%m-%d"}, ["2024-01-13"]),
        ("20240113|NA", {"date_format": "%Y%m%d"}, ["2024-01-13", None]),
        ("Jan-24|Feb-24", {"date_format": "%b-%y"}, ["2024-01-01", "2024-02-01"]),
        ("day 32 of 2024", {"date_format": "day %j of %Y"}, ["2024-02-01"]),
        ("2020-W01|2020-W00", {"date_format": "%Y-W%W"}, ["2020-01-06", "2019-12-30"]),
        ("2020-01", {"date_format": "%Y-%U"}, ["2020-01-05"]),
        ("202001|202053", {"date_format": checked_format("%Y%V")}, ["2019-12-30", "2020-12-28"]),
        ("202401|202412", {"date_format": "%Y%m"}, ["2024-01-01", "2024-12-01"]),
        ("2024-01-13 06:00:00", {"date_format": checked_format("%F %T")}, ["2024-01-13T06:00:00"]),
        ("1710374400|1710374400000|1.7103744e18", {"date_format": "%s"}, ["2024-03-14"] * 3),
        ("1710374400.25", {"date_format": "%s"}, ["2024-03-14T00:00:00.250000"]),
        ("1:30 PM|13:30 PM", {"date_format": "%H:%M %p"}, [13.5 / 24] * 2),
        ("2024-01-13 12:30", {"date_format": checked_format("%F %I:%M")}, ["2024-01-13T12:30:00"]),
        ("43:12", {"date_format": "%M:%S"}, [0.03]),
        ("18.00.00", {"date_format": "%H.%M.%S"}, [0.75]),
    ],
)
def test_options_settle_a_reading(cells, options, expected, read):
    assert read(column(cells), **options)["x"] == expected


def test_a_range_far_below_plain_times_is_not_taken_for_an_offset(read):
    with pytest.warns(DataWarning, match="read as a range's start"):
        found = read(column("2024-01-12 07:00|" * 100 + "2024-01-13 08:00-09:00"))["x"]
    assert found[-1] == "2024-01-13T08:00:00"


def test_a_date_that_breaks_the_given_format_is_refused(read):
    with pytest.raises(FileError, match=r"row 3.*does not fit --date-format"):
        read(column("01/02/2024|01/13/2024"), date_format="%d/%m/%Y")


@pytest.mark.parametrize(
    ("cells", "date_format"),
    [
        ("13~01~2024", "%d.%m.%Y"),
        ("2024-01-13", "%d/%m/%Y"),
        ("20240113", "%d%m%Y"),
        ("17|18", "%s"),
        ("1200|3400", "%Y"),
    ],
)
@pytest.mark.filterwarnings("ignore::bayestream.DataWarning")
def test_a_date_format_that_fits_no_column_is_refused(cells, date_format, read):
    with pytest.raises(FileError, match="fits no column"):
        read(column(cells), date_format=date_format)


def test_a_date_format_may_be_meant_for_another_file_or_column(read):
    files = [column("2024-01-13"), column("01/02/2024")]
    assert read(files, date_format="%d/%m/%Y")["x"] == ["2024-01-13", "2024-02-01"]
    assert read("day,y\n01/02/2024,1\n", "y", date_format="%d/%m/%Y") == {"y": [1]}


def test_a_week_that_the_year_lacks_is_refused(read):
    with pytest.raises(FileError, match=r"row 3.*does not fit"):
        read(column("2020-W52|2020-W53"), date_format="%Y-W%W")


@pytest.mark.parametrize("text", ["%d/%m", "dd/mm/yyyy", "%Y%Y", "%Q", ""])
def test_a_format_that_gives_no_time_is_refused(text):
    with pytest.raises(ValueError, match="strptime format"):
        checked_format(text)


@pytest.mark.parametrize("text", ["%Y-%M-%d", "%d/%M/%y", "%Y%M", "%Y-%M-%d %H:%M"])
def test_minutes_in_place_of_the_month_are_refused(text):
    with pytest.raises(ValueError, match="A month is %m"):
        checked_format(text)


def test_a_format_that_any_number_fits_takes_only_the_column_of_times(read):
    assert read("Year,y\n2024,1999\n", "Year y", date_format="%Y") == {
        "Year": ["2024-01-01"],
        "y": [1999],
    }
    assert read("ts,day,y\n172800000,3,9000000000\n", "ts day y", date_format="%s") == {
        "ts": ["1975-06-24"],
        "day": [3],
        "y": [9e9],
    }


@pytest.mark.parametrize(("cell", "advice"), [("1710374400", "%s"), ("202401", "%Y%m")])
def test_digits_under_a_date_s_name_are_warned_of(cell, advice, read):
    with pytest.warns(DataWarning, match=f"--date-format {advice}"):
        assert read(f"created_at\n{cell}\n", "created_at") == {"created_at": [int(cell)]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Date,Time\n14/03/2024,06:00:00\n15/03/2024,\n", ["2024-03-14T06:00:00", None]),
        ("Day,Time\n2024-03-14 00:00:00,00:00:00\n", ["2024-03-14"]),
        ("Year,Month\n2024,3\n2024,Dec\n", ["2024-03-01", "2024-12-01"]),
        ("year,quarter\n2024,3\n2024,Q4\n", ["2024-07-01", "2024-10-01"]),
        ("year,week\n2024,3\n", ["2024-01-15"]),
        ("year,month,day,hour\n2024,3,2,7\n", ["2024-03-02T07:00:00"]),
    ],
)
def test_columns_are_joined_into_one_time(text, expected, read):
    name = text.partition("\n")[0].replace(",", "+").lower()
    assert read(text, name) == {name: expected}


def test_a_joined_number_of_unknown_meaning_is_refused(read):
    with pytest.raises(FileError, match="'2024 3' is not a date"):
        read("year,period\n2024,3\n", "year+period")
    assert read("a,b,a+b\n1,2,3\n", "a+b") == {"a+b": [3]}


def test_labels_that_look_like_numbers_stay_as_written(read):
    assert read(column("007|7|1,200"), {"x": Kind.CATEGORY}) == {"x": ["007", "7", "1,200"]}


def test_booleans_are_the_same_levels_as_in_typed_formats(read):
    assert read(column("TRUE|false"), {"x": Kind.CATEGORY}) == {"x": ["1", "0"]}


def test_a_spreadsheet_s_day_numbers_are_warned_of(read):
    with pytest.warns(DataWarning, match="count of days"):
        assert read("date\n45304\n", "date") == {"date": [45304]}


def test_numbers_below_a_run_of_words_are_warned_of(read, small_blocks):
    with pytest.warns(DataWarning, match="taken as a category, though it holds '3.5'"):
        read(column("offline|" * 50 + "3.5"))


def test_other_columns_show_the_decimal_mark(read):
    with pytest.warns(DataWarning, match="grouped thousands"):
        assert read("x;y;z\n1.200;2;0,5\n") == {"x": [1200], "y": [2]}
    assert read("x;y\n1.200;2.5\n") == {"x": [1.2], "y": [2.5]}
    with pytest.raises(FileError, match="--decimal"):
        read("x;y\n1.200;2\n")


def test_a_mark_that_another_column_shows_only_later_is_warned_of_too(read, small_blocks):
    with pytest.warns(DataWarning, match="'1.200' is read as grouped thousands"):
        assert read("x;y\n" + "1.200;2\n" * 50 + "1.300;0,5\n")["x"][0] == 1200


LATE = [
    ("01/02/2024|" * 50 + "02/13/2024", ["2024-01-02"] * 50 + ["2024-02-13"]),
    ("1,200|" * 50 + "1,5", [1.2] * 50 + [1.5]),
    ("|" * 50 + "2024-01-02", [None] * 50 + ["2024-01-02"]),
]


def pipe_in(text, monkeypatch):
    pipe = SimpleNamespace(buffer=io.BufferedReader(io.BytesIO(text.encode())))
    monkeypatch.setattr(sys, "stdin", pipe)
    return "-"


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize(("cells", "expected"), LATE)
def test_a_late_cell_settles_the_early_ones(
    cells, expected, piped, read, small_blocks, monkeypatch
):
    text = column(cells)
    assert read(pipe_in(text, monkeypatch) if piped else text)["x"] == expected


def test_a_pipe_is_held_back_only_so_far(read, small_blocks, monkeypatch):
    monkeypatch.setattr(reader, "MOST_BYTES_HELD", 100)
    with pytest.raises(FileError, match=r"standard input, row 2.*--date-format"):
        read(pipe_in(column(LATE[0][0]), monkeypatch))


@pytest.mark.parametrize(
    ("cell", "value"), [("", None), ("NA", None), ("-999.0", None), ("$1,200", 1200), (" 7 ", 7)]
)
def test_any_cell_may_follow_a_long_run_of_bare_numbers(cell, value, read, small_blocks):
    found = read(column("0.1|" * 90 + cell + "|-2e3" * 90), na=("-999",))["x"]
    assert found == [0.1] * 90 + [value] + [-2000] * 90


def test_only_an_open_column_is_offered_as_a_category(read):
    with pytest.raises(FileError, match=r"C\(`a b`\)"):
        read("a b,y\n1,2\n2,3\nthree,4\n", {"a b": Kind.UNKNOWN})
    with pytest.raises(FileError, match=r"give --na\.$"):
        read(column("1|2|three"), {"x": Kind.NUMBER})


def test_a_late_contradiction_is_refused(read, small_blocks):
    with pytest.raises(FileError, match="row 52"):
        read(column("1.200|" * 50 + "1,5"))


def test_decisions_resume_and_survive_a_bad_block():
    request, options = Request({"x": Kind.UNKNOWN, "y": Kind.NUMBER}), ReadOptions()
    layout = detect_layout(b"Title\nx;y\n", request.kinds, options, "feed")
    assert (layout.header_bytes, layout.first_row) == (10, 3)
    converter = Converter(request, options)
    with pytest.raises(FileError):
        converter.convert(parse_delimited(b"01/13/2024;oops\n", layout, 3, "feed"))
    converter.convert(parse_delimited(b"13/01/2024;1,5\n", layout, 4, "feed"))

    resumed = Converter(request, options, converter.decisions.copy())
    data = resumed.convert(parse_delimited(b"01/02/2024;1.200\n", layout, 5, "feed")).data
    assert (str(data["x"][0])[:10], data["y"][0]) == ("2024-02-01", 1200)


def test_offsets_stay_offsets_in_a_block_that_could_be_of_ranges():
    layout = detect_layout(b"x,y\n", ["x"], ReadOptions(), "f")
    converter = Converter(Request({"x": Kind.DATE}), ReadOptions())

    def time_of(clock):
        block = parse_delimited(f"2024-01-13 {clock},1\n".encode(), layout, 2, "f")
        return str(converter.convert(block, goes_on=True).data["x"][0])[11:16]

    assert [time_of(f"0{hour}:00-05:00") for hour in (3, 4, 5)] == ["08:00", "09:00", "10:00"]
    with pytest.raises(FileError, match="not written like"):
        time_of("14:00-16:00")
