"""Keeping a table's totals from being learned as one more row."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from bayestream._tables.arrays import characters, from_numpy, is_empty, is_text, matches
from bayestream._tables.blocks import FileBlock
from bayestream._tables.problems import Remarks, excerpt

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
_LEFT_OUT = "the totals row {} is left out, as are any others."

_Numbers = Mapping[str, np.ndarray]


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

    def add(self, numbers: _Numbers, start: int, stop: int) -> None:
        """Count a run of rows as data."""
        self.rows += stop - start
        with np.errstate(all="ignore"):
            for name, values in numbers.items():
                run = values[start:stop]
                total = float(run.sum())
                total = total if math.isfinite(total) else float(run[np.isfinite(run)].sum())
                for sums in (self.sums, self.subtotals):
                    sums[name] = sums.get(name, 0.0) + total


def is_total(label: str) -> bool:
    """Whether a label says "Total", or the like, and nothing else."""
    return bool(_PLAIN_LABEL.fullmatch(label))


def _labelled_rows(block: FileBlock, positions: Iterable[int]) -> dict[int, str]:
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


def totals_among_quantities(
    block: FileBlock, quantities: Iterable[int], remarks: Remarks
) -> list[int]:
    """The numbers of the rows that say "Total" where a number or a date belongs."""
    labels = _labelled_rows(block, quantities)
    for position, label in labels.items():
        remarks.warn("totals", block.place(position), _LEFT_OUT.format(excerpt(label)))
    return [int(block.rows[position]) for position in labels]


def find_totals(
    block: FileBlock,
    numbers: _Numbers,
    labelled: list[int],
    tally: Tally,
    remarks: Remarks,
    goes_on: bool,
) -> np.ndarray:
    """Which rows are totals, by their numbers and their `labelled` columns. The rest are tallied.

    A label that comes once marks a total if it plainly says so, or if the row adds up. One that
    comes again and again marks totals only if its rows add up; otherwise it is a level. In a
    table that `goes_on`, nothing is known to come once or last, so a total must do both.
    """
    totals, labels = np.zeros(len(block), dtype=bool), _labelled_rows(block, labelled)
    counts, levels, start = Counter(labels.values()), set(), 0
    for position, label in labels.items():
        is_plain = is_total(label)
        if not (is_plain if goes_on else label not in levels):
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
            message = f"{_LEFT_OUT.format(excerpt(label))} To learn such rows, give --keep-totals."
            remarks.warn("totals", block.place(position), message)
            continue
        levels.add(label)
        if is_plain or (is_lone and position == len(block) - 1 and _STARTS_PLAINLY.match(label)):
            message = (
                f"rows labelled {excerpt(label)} are learned. If they are totals, remove them."
            )
            remarks.warn(f"level {label}", block.place(position), message)
    foot = len(block) if goes_on else max(start, len(block) - _FOOT_ROWS)
    tally.add(numbers, start, foot)
    for position in range(foot, len(block)):
        follows_total = bool(totals[:position][-1:].any())
        totals[position] = _is_bare_total(block, numbers, position, tally, remarks, follows_total)
        if not totals[position]:
            tally.add(numbers, position, position + 1)
    return totals


def _compared(numbers: _Numbers, position: int, tally: Tally) -> np.ndarray:
    """For each number that a row has, whether it is a sum of those above; then, a mean."""
    flags = []
    for name, values in numbers.items():
        if tally.rows > 1 and not math.isnan(value := float(values[position])):
            total, subtotal = tally.sums.get(name, 0), tally.subtotals.get(name, 0)
            is_sum = _is_near(value, total) or _is_near(value, subtotal)
            flags.append((is_sum, _is_near(value * tally.rows, total)))
    return np.array(flags, dtype=bool).reshape(-1, 2).T


def _is_bare_total(
    block: FileBlock,
    numbers: _Numbers,
    position: int,
    tally: Tally,
    remarks: Remarks,
    follows_total: bool,
) -> bool:
    """Whether a row at the foot sums up those above, with an empty cell in place of a label."""
    sums, means = _compared(numbers, position, tally)
    agree = sums | means
    if tally.rows < _FEWEST_SUMMED or not (agree if follows_total else sums).any():
        return False
    above = [is_empty(column[: position + 1][-_ROWS_ABOVE - 1 :]) for column in block.columns]
    lacks_label = any(
        empty[-1] and len(empty) > 1 and not empty[: -1 - follows_total].any() for empty in above
    )
    if lacks_label and agree.all():
        message = "left out, as the sum of the rows above. To learn it, give --keep-totals."
        remarks.warn("sum", block.place(position), message)
        return True
    if lacks_label or 2 * agree.sum() > len(agree):
        message = "this row is the sum of those above, and is learned. If it is a total, remove it."
        remarks.warn("learned sum", block.place(position), message)
    return False


def _is_near(value: float, total: float) -> bool:
    return total != 0 and abs(value - total) <= _TOLERANCE * abs(total)
