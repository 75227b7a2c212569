"""Where the records of some text end. A record is a line, or several if a quoted cell spans them.

Each function takes text that starts at a record, and its delimiter, which is None for JSON Lines.
"""

import re
from functools import cache
from itertools import pairwise

import numpy as np

# A stray quote holds up the rows behind it until this many lines have shown it to be one.
MOST_LINES_IN_A_RECORD = 1_000
_USUAL_LINE_BYTES = 64
_LINE_FEED, _CARRIAGE_RETURN = b"\n\r"

Text = bytes | bytearray


@cache
def _closed_quotes(delimiter: str) -> re.Pattern[bytes]:
    """A pattern that matches up to the first quote that opens a cell and is not closed."""
    ends = re.escape(delimiter).encode() + rb"\r\n"
    return re.compile(
        rb'(?:[^"]++'
        rb'|(?<=[^%b])"'  # Inside a cell, as in 5" nails, a quote is a plain character.
        rb'|"(?:[^"\r\n]++|"")*+"'
        # A cell of several lines must end at its quote, or a stray quote has swallowed rows.
        rb'|"(?:[^"]++|"")*+"(?![^%b])'
        rb")*+" % (ends, ends)
    )


def _end_of_quoting(data: Text, delimiter: str, end: int) -> int:
    match = _closed_quotes(delimiter).match(data, 0, end) if b'"' in data else None
    return match.end() if match else end


def end_of_records(data: Text, delimiter: str | None) -> int:
    """How many of the bytes are whole records, given that they start at a record.

    A newline inside quotes ends no record. Without a delimiter, as in JSON Lines, each line is one.
    """
    # A carriage return at the very end may yet be followed by its line feed.
    newline, limit = (b"\n", len(data)) if b"\n" in data else (b"\r", len(data) - 1)
    end = data.rfind(newline, 0, limit) + 1
    while delimiter and (closed := _end_of_quoting(data, delimiter, end)) < end:
        end = data.rfind(newline, 0, closed) + 1
    return end


def line_ends(text: Text, most: int) -> np.ndarray:
    """Where each of the first whole lines ends. Time goes with those lines, not with the text."""
    size = most * _USUAL_LINE_BYTES
    while True:
        window = bytes(text[:size])
        codes = np.frombuffer(window, np.uint8)
        is_end = codes == _LINE_FEED
        if b"\r" in window:
            # A carriage return at the very end may yet be followed by its line feed.
            is_end[:-1] |= (codes[:-1] == _CARRIAGE_RETURN) & ~is_end[1:]
        ends = np.flatnonzero(is_end)[:most] + 1
        if len(ends) == most or size >= len(text):
            return ends
        size *= 4


def _end_of_whole_records(lines: Text, delimiter: str | None) -> int:
    if delimiter is None or b'"' not in lines:
        return len(lines)
    return end_of_records(bytes(lines).replace(b"\r", b"\n"), delimiter)


def end_of_first_record(text: Text, delimiter: str | None) -> int:
    """The length of the first record, or 0 if it is not whole."""
    for most in (1, MOST_LINES_IN_A_RECORD):
        ends = line_ends(text, most).tolist()
        if ends and _end_of_whole_records(text[: ends[-1]], delimiter):
            return int(next(end for end in ends if _end_of_whole_records(text[:end], delimiter)))
    return 0


def end_of_block(text: Text, delimiter: str | None, most_lines: int, most_bytes: int) -> int:
    """The length of the whole records within both limits, or else of the first one."""
    ends = line_ends(text, most_lines)
    ends = ends[ends <= most_bytes]
    end = _end_of_whole_records(text[: ends[-1]], delimiter) if len(ends) else 0
    return end or end_of_first_record(text, delimiter)


def first_records(text: Text, delimiter: str | None, most_lines: int) -> list[bytes]:
    """Each whole record among the first lines."""
    size, bounds = end_of_block(text, delimiter, most_lines, len(text)), [0]
    for end in line_ends(text, max(most_lines, MOST_LINES_IN_A_RECORD)).tolist():
        if end <= size and _end_of_whole_records(text[bounds[-1] : end], delimiter):
            bounds.append(end)
    return [bytes(text[start:end]) for start, end in pairwise(bounds)]
