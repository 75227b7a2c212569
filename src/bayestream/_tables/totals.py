"""Keeping a table's totals from being learned as one more row."""

import math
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
_STARTS_PLAINLY = re.compile(rf"\W*(?:{_TOTAL})\b", re.IGNORECASE)
# These may be ordinary labels, as in "Total Care" or a rating of "average".
_ANY_LABEL = (
    rf"^\W*(?:(?:{_TOTAL})(?:\W.{{0,40}})?|.{{1,40}} (?:{_TOTAL})"
    r"|all(?: \w+)?|overall|average|avg|mean)\W*$"
)
# A total of rounded figures is a little off their sum.
_TOLERANCE = 1e-3
# With fewer rows above it, a row equals their sum by chance too often.
_FEWEST_SUMMED = 4
# A table may end in a row of sums and one or two of means.
_FOOT_ROWS = 3
# An empty cell stands out if this many rows above it have none in that column.
_ROWS_ABOVE = 8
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
        with np.errstate(all="ignore"):
            for name, values in numbers.items():
                run = values[start:stop]
                total = float(run.sum())
                total = total if math.isfinite(total) else float(run[np.isfinite(run)].sum())
                self.sums[name] = self.sums.get(name, 0.0) + total
                self.subtotals[name] = self.subtotals.get(name, 0.0) + total


def is_total(label: str) -> bool:
    """Whether a label says "Total", or the like, and nothing else."""
    return bool(_PLAIN_LABEL.fullmatch(label))


def _labelled_rows(block: Block, positions: Iterable[int]) -> dict[int, str]:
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
    for position, label in _labelled_rows(block, quantities).items():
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
    labels = _labelled_rows(block, label_columns)
    counts = Counter(labels.values())
    levels = set()
    start = 0
    for position, label in labels.items():
        is_plain = is_total(label)
        may_be_total = is_plain if goes_on else label not in levels
        if not may_be_total:
            continue
        tally.add(numbers, start, position)
        start = position
        sums, means = _compared(numbers, position, tally)
        is_lone = not goes_on and counts[label] == 1 and label not in tally.labels
        if label not in tally.labels and len(tally.labels) < _MOST_LABELS:
            tally.labels.append(label)
        agree = sums | means if is_lone else sums
        if 2 * agree.sum() > len(agree) or (is_lone and (is_plain or sums.any())):
            totals[position], start, tally.subtotals = True, position + 1, {}
            _left_out(block, position, label, remarks, "To learn such rows, give --keep-totals.")
            continue
        levels.add(label)
        if is_plain or (is_lone and position == len(block) - 1 and _STARTS_PLAINLY.match(label)):
            where = place(block.source, int(block.rows[position]))
            message = f"rows labelled {quoted(label)} are learned. If they are totals, remove them."
            remarks.warn(f"level {label}", where, message)
    foot = len(block) if goes_on else max(start, len(block) - _FOOT_ROWS)
    tally.add(numbers, start, foot)
    for position in range(foot, len(block)):
        totals[position] = _is_bare_total(block, position, numbers, tally, totals, remarks)
        if not totals[position]:
            tally.add(numbers, position, position + 1)
    return totals


def _is_near(value: float, total: float) -> bool:
    return total != 0 and abs(value - total) <= _TOLERANCE * abs(total)


def _compared(
    numbers: Mapping[str, np.ndarray], position: int, tally: Tally
) -> tuple[np.ndarray, np.ndarray]:
    """For each number that a row has, whether it is a sum of those above, and whether a mean."""
    flags = [
        (
            _is_near(value, tally.sums.get(name, 0))
            or _is_near(value, tally.subtotals.get(name, 0)),
            _is_near(value * tally.rows, tally.sums.get(name, 0)),
        )
        for name, values in numbers.items()
        if tally.rows > 1 and not math.isnan(value := float(values[position]))
    ]
    sums, means = np.array(flags, dtype=bool).reshape(-1, 2).T
    return sums, means


def _is_bare_total(
    block: Block,
    position: int,
    numbers: Mapping[str, np.ndarray],
    tally: Tally,
    totals: np.ndarray,
    remarks: Remarks,
) -> bool:
    """Whether a row at the foot sums up those above, with an empty cell in place of a label."""
    sums, means = _compared(numbers, position, tally)
    agree = sums | means
    follows_total = bool(totals[:position][-1:].any())
    if tally.rows < _FEWEST_SUMMED or not (agree if follows_total else sums).any():
        return False
    where = place(block.source, int(block.rows[position]))
    above = [is_empty(column[: position + 1][-_ROWS_ABOVE - 1 :]) for column in block.columns]
    lacks_label = any(
        empty[-1] and len(empty) > 1 and not empty[: -1 - follows_total].any() for empty in above
    )
    if lacks_label and agree.all():
        message = "left out, as the sum of the rows above. To learn it, give --keep-totals."
        remarks.warn("sum", where, message)
        return True
    if lacks_label or 2 * agree.sum() > len(agree):
        message = "this row is the sum of those above, and is learned. If it is a total, remove it."
        remarks.warn("learned sum", where, message)
    return False


def _left_out(block: Block, position: int, label: str, remarks: Remarks, advice: str = "") -> None:
    where = place(block.source, int(block.rows[position]))
    message = f"the totals row {quoted(label)} is left out, as are any others. {advice}"
    remarks.warn("totals", where, message.strip())
