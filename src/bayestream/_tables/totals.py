"""Keeping a table's totals from being learned as one more row."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from bayestream._tables.arrays import characters, from_numpy, is_text, matches
from bayestream._tables.blocks import Block
from bayestream._tables.notes import is_empty
from bayestream._tables.problems import Remarks, place, quoted

_TOTAL = r"(?:grand|sub)?[- ]?(?:totals?|sum)|totale|totaal|totaux|summe|(?:ins)?gesamt|合[計计]"
_PLAIN_LABEL = re.compile(rf"\W*(?:{_TOTAL})\W*", re.IGNORECASE)
# These may be ordinary labels, as in "Total Care" or a rating of "average".
_ANY_LABEL = (
    rf"^\W*(?:(?:{_TOTAL})(?:\W.{{0,40}})?|.{{1,40}} (?:{_TOTAL})|all|overall|average|avg|mean)\W*$"
)
# A total of rounded figures is a little off their sum.
_TOLERANCE = 1e-3
# With fewer rows above it, a row equals their sum by chance too often.
_FEWEST_SUMMED = 4
# How many such labels are remembered, so that memory stays bounded.
_MOST_LABELS = 100


@dataclass
class Tally:
    """What the rows so far add up to.

    Attributes:
        rows: How many rows of data there have been.
        sums: The sum of each column of numbers.
        subtotals: The same, since the last total.
        labels: The labels like "Total" that have been met.
    """

    rows: int = 0
    sums: dict[str, float] = field(default_factory=dict)
    subtotals: dict[str, float] = field(default_factory=dict)
    labels: list[str] = field(default_factory=list)

    def add(self, numbers: Mapping[str, np.ndarray], start: int, stop: int) -> None:
        """Count a run of rows as data."""
        self.rows += stop - start
        for name, values in numbers.items():
            with np.errstate(all="ignore"):
                run = values[start:stop]
                total = float(run.sum())
                total = total if np.isfinite(total) else float(run[np.isfinite(run)].sum())
            self.sums[name] = self.sums.get(name, 0.0) + total
            self.subtotals[name] = self.subtotals.get(name, 0.0) + total


def labelled_rows(block: Block, positions: Iterable[int]) -> dict[int, str]:
    """The rows with a label like "Total" in one of these columns, and that label."""
    labels: dict[int, str] = {}
    for column in (block.columns[position] for position in positions):
        if is_text(column) and _has_letters(column):
            found = matches(column, _ANY_LABEL)
            cells = column.filter(from_numpy(found)).to_pylist()
            labels |= dict(zip(np.flatnonzero(found).tolist(), map(str.strip, cells), strict=True))
    return dict(sorted(labels.items()))


def _has_letters(text: pa.Array) -> bool:
    # Digits and their punctuation all come before the letters.
    return bool(np.frombuffer(characters(text), np.uint8).max(initial=0) >= ord("A"))


def without_labelled_quantities(
    block: Block, quantities: Collection[int], remarks: Remarks
) -> Block:
    """The block less the rows that say "Total" where a number or a date belongs."""
    dropped = np.zeros(len(block), dtype=bool)
    for position, label in labelled_rows(block, quantities).items():
        dropped[position] = True
        _left_out(block, position, label, remarks)
    return block.without(dropped)


def find_totals(
    block: Block,
    numbers: Mapping[str, np.ndarray],
    label_columns: Iterable[int],
    tally: Tally,
    remarks: Remarks,
    *,
    goes_on: bool,
) -> np.ndarray:
    """Which rows are totals. The others are added to the tally.

    A label that comes once marks a total if it plainly says so, or if the row adds up. One that
    comes again and again marks totals only if its rows add up; otherwise it is a level. In a table
    that `goes_on`, nothing is known to come once or last, so a total must both say so and add up.
    """
    totals = np.zeros(len(block), dtype=bool)
    labels = labelled_rows(block, label_columns)
    counts = Counter(labels.values())
    levels = set()
    start = 0
    for position, label in labels.items():
        is_plain = bool(_PLAIN_LABEL.fullmatch(label))
        if not is_plain if goes_on else label in levels:
            continue
        tally.add(numbers, start, position)
        start = position
        row = {name: float(values[position]) for name, values in numbers.items()}
        is_lone = not goes_on and counts[label] == 1 and label not in tally.labels
        if label not in tally.labels and len(tally.labels) < _MOST_LABELS:
            tally.labels.append(label)
        if _adds_up(row, tally, is_lone) or (is_plain and is_lone):
            totals[position], start, tally.subtotals = True, position + 1, {}
            _left_out(block, position, label, remarks, "To learn such rows, give --keep-totals.")
            continue
        levels.add(label)
        if is_plain:
            where = place(block.source, int(block.rows[position]))
            message = f"rows labelled {quoted(label)} are learned. If they are totals, remove them."
            remarks.warn(f"level {label}", where, message)
    last = len(block) - 1
    if start <= last:
        tally.add(numbers, start, last)
        totals[last] = not goes_on and _is_bare_total(block, numbers, tally, remarks)
        if not totals[last]:
            tally.add(numbers, last, last + 1)
    return totals


def _is_near(value: float, total: float) -> bool:
    return total != 0 and abs(value - total) <= _TOLERANCE * abs(total)


def _adds_up(row: Mapping[str, float], tally: Tally, is_lone: bool) -> bool:
    """Whether the row's numbers are sums of those above, or, under a label used once, means."""
    agree = [
        _is_near(value, tally.sums[name])
        or _is_near(value, tally.subtotals[name])
        or (is_lone and _is_near(value * tally.rows, tally.sums[name]))
        for name, value in row.items()
        if not np.isnan(value)
    ]
    return tally.rows > 1 and 2 * sum(agree) > len(agree)


def _is_bare_total(
    block: Block, numbers: Mapping[str, np.ndarray], tally: Tally, remarks: Remarks
) -> bool:
    """Whether the last row is the sum of all above, with an empty cell in place of a label."""
    row = {name: float(values[-1]) for name, values in numbers.items() if not np.isnan(values[-1])}
    is_sum = bool(row) and all(_is_near(value, tally.sums[name]) for name, value in row.items())
    if tally.rows < _FEWEST_SUMMED or not is_sum:
        return False
    where = place(block.source, int(block.rows[-1]))
    if any(is_empty(column[-2:]).tolist() == [False, True] for column in block.columns):
        message = "left out, as the sum of the rows above. To learn it, give --keep-totals."
        remarks.warn("sum", where, message)
        return True
    message = "this row is the sum of those above, and is learned. If it is a total, remove it."
    remarks.warn("sum", where, message)
    return False


def _left_out(block: Block, position: int, label: str, remarks: Remarks, advice: str = "") -> None:
    where = place(block.source, int(block.rows[position]))
    message = f"the totals row {quoted(label)} is left out, as are any others. {advice}"
    remarks.warn("totals", where, message.strip())
