"""Whether a key's targets stand apart from those of the other keys.

A key's first row or two give its own model no interval, and yet may show that the pooled model is
no guide to it. So each key keeps the mean and spread of its targets, which merge in any order.
"""

import math
from typing import Self

import numpy as np

from bayestream._core import undo
from bayestream._core.container import Arrays
from bayestream._core.schema import COUNT, SIZE, VALUE, Array, read_arrays, require
from bayestream._jit.compiler import inlined, kernel

# The columns of a tally.
_ROWS, _WEIGHT, _MEAN, _SQUARES = range(4)
# Who should answer for a row. The last leaves it to the interval of the key's own model.
POOL, OWN, UNDECIDED = range(3)

# Standard errors that set a key apart. Chance does that to one key of 2,000 under Normal noise.
_APART = 3.5
# The spread of few rows is itself in doubt, so the bar rises by this over their number, much as
# Student's quantiles do.
_DOUBT = 10.0


@inlined
def _add(tally: np.ndarray, at: int, target: float, weight: float) -> None:
    """West's weighted update of a mean and its sum of squares."""
    tally[at, _ROWS] += 1
    if weight > 0:
        tally[at, _WEIGHT] += weight
        gap = target - tally[at, _MEAN]
        tally[at, _MEAN] += gap * (weight / tally[at, _WEIGHT])
        tally[at, _SQUARES] += weight * gap * (target - tally[at, _MEAN])


@inlined
def _stands_apart(tally: np.ndarray, at: int, expected: float) -> bool:
    """Whether the key's mean is far from the others' mean, and from what the pool expects too."""
    weight, others = tally[at, _WEIGHT], tally[0, _ROWS] - tally[at, _ROWS]
    share = 1 - weight / tally[0, _WEIGHT]
    if not (weight > 0 and others > 2 and share > 0):
        return False
    gap = (tally[at, _MEAN] - tally[0, _MEAN]) / share
    squares = tally[0, _SQUARES] - tally[at, _SQUARES] - gap * gap * weight * share
    variance = max(squares, 1e-12 * tally[0, _SQUARES]) / (tally[0, _WEIGHT] * share)
    bar = _APART * (1 + _DOUBT / others) * math.sqrt(variance * (1 / tally[at, _ROWS] + 1 / others))
    return abs(gap) > bar and abs(tally[at, _MEAN] - expected) > bar


@inlined
def _is_unlike_own(tally: np.ndarray, at: int, expected: float) -> bool:
    """Whether the pool expects something outside a 99% interval for the key's targets alone."""
    degrees = tally[at, _ROWS] - 1
    spread = math.sqrt(tally[at, _SQUARES] / tally[at, _WEIGHT] * (degrees + 2) / degrees)
    return abs(tally[at, _MEAN] - expected) > 3 * (1 + _DOUBT / degrees**2) * spread


@kernel
def _judge_and_add(
    tally: np.ndarray,
    min_rows: int,
    telling_rows: int,
    owners: np.ndarray,
    bounded: np.ndarray,
    expected: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    verdicts: np.ndarray,
) -> None:
    """Judge the rows if there is room for verdicts, and add them if there are targets."""
    for row in range(len(owners)):
        at = owners[row] + 1
        if at == 0:
            continue
        rows = tally[at, _ROWS]
        if len(verdicts) and bounded[row] and rows >= min_rows:
            verdicts[row] = OWN
        elif len(verdicts) and rows > 0:
            if _stands_apart(tally, at, expected[row]):
                verdicts[row] = OWN
            elif bounded[row] and (
                rows >= telling_rows or _is_unlike_own(tally, at, expected[row])
            ):
                verdicts[row] = UNDECIDED
        if len(targets) and not math.isnan(targets[row]):
            _add(tally, at, targets[row], weights[row])
            _add(tally, 0, targets[row], weights[row])


@kernel
def _add_one(tally: np.ndarray, slot: int, target: float, weight: float) -> None:
    _add(tally, slot + 1, target, weight)
    _add(tally, 0, target, weight)


_NONE = np.empty(0)


class Standing:
    """A tally of all the targets, and after it one for each key's.

    Methods take `owners`: for each row its key's slot, or -1.
    """

    def __init__(self, min_rows: int) -> None:
        self._min_rows = min_rows
        self._tally = np.zeros((1, 4))

    def is_grown(self, slots: np.ndarray | int) -> np.ndarray:
        """Whether each key is known, and has `min_rows`."""
        return (self._tally[slots + 1, _ROWS] >= self._min_rows) & (slots >= 0)

    def rows(self, slot: int) -> int:
        return int(self._tally[slot + 1, _ROWS])

    def prepare(self, count: int, owners: np.ndarray) -> None:
        """Make room for this many keys, of which these are about to change."""
        undo.keep_attributes(self)
        if count >= len(self._tally):
            self._tally = np.pad(self._tally, ((0, 2 * count + 1 - len(self._tally)), (0, 0)))
        else:
            undo.keep_arrays(self._tally, np.append(owners + 1, 0) if len(owners) < count else ...)

    def add(self, owners: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> None:
        """Count the rows whose target is not NaN."""
        self._run(0, owners, np.empty(0, bool), _NONE, targets, weights)

    def add_one(self, slot: int, target: float, weight: float) -> None:
        _add_one(self._tally, slot, target, weight)

    def judge(
        self,
        telling_rows: int,
        owners: np.ndarray,
        bounded: np.ndarray,
        expected: np.ndarray,
        targets: np.ndarray = _NONE,
        weights: np.ndarray = _NONE,
    ) -> np.ndarray:
        """Who should answer for each row. Given targets, each is added once its row is judged.

        Args:
            telling_rows: With fewer, a key's own interval is not evidence enough by itself.
            owners: Each row's slot.
            bounded: Whether its own model gives a finite interval.
            expected: The pooled model's mean; NaN never sets a key apart.
            targets: NaN for a row that is not learned.
            weights: The rows' weights.
        """
        return self._run(telling_rows, owners, bounded, expected, targets, weights)

    def _run(
        self, telling_rows: int, owners: np.ndarray, bounded: np.ndarray, *numbers: np.ndarray
    ) -> np.ndarray:
        verdicts = np.full(len(bounded), POOL, dtype=np.int8)
        # Arrays of one type and layout need the kernel compiled only once.
        arrays = [np.require(array, None, ["C", "W"]) for array in (owners, bounded, *numbers)]
        _judge_and_add(self._tally, self._min_rows, telling_rows, *arrays, verdicts)
        return verdicts

    def absorb(self, other: Self, places: np.ndarray) -> None:
        """Chan's rule for joining means and sums of squares."""
        at = np.append(0, places + 1)
        ours, theirs = self._tally[at], other._tally[: len(at)]
        joined = ours + theirs
        share = theirs[:, _WEIGHT] / np.where(joined[:, _WEIGHT] > 0, joined[:, _WEIGHT], 1)
        gap = theirs[:, _MEAN] - ours[:, _MEAN]
        joined[:, _MEAN] = ours[:, _MEAN] + share * gap
        joined[:, _SQUARES] += share * ours[:, _WEIGHT] * gap * gap
        self._tally[at] = joined

    def arrays(self, count: int) -> Arrays:
        return {"standing": self._tally[: count + 1]}

    def restore(self, arrays: Arrays, rows: np.ndarray) -> None:
        """Take on saved `arrays`. Format 1 has none, and then only each key's rows are known."""
        self._tally = np.zeros((len(rows) + 1, 4))
        self._tally[:, _ROWS] = np.append(rows.sum(), rows)
        schema = {"standing": Array(len(rows) + 1, of=[COUNT, SIZE, VALUE, SIZE], optional=True)}
        for saved in read_arrays(schema, arrays).values():
            require(saved[1:, _ROWS] == rows, "its two counts of a key's rows differ")
            self._tally[:] = saved
