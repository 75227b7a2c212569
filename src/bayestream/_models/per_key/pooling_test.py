"""The pooling test: a two-sample test of a key's mean target against the other keys'.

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

# The columns of the moments.
_ROWS, _WEIGHT, _MEAN, _SQUARES = range(4)
# Who should answer for a row. The last leaves it to the interval of the key's own model.
POOL, OWN, UNDECIDED = range(3)

# Standard errors that set a key apart. Chance does that to one key of 2,000 under Normal noise.
_CRITICAL_Z = 3.5
# The spread of few rows is itself in doubt, so the threshold rises by this over their number, much
# as Student's quantiles do.
_SMALL_SAMPLE = 10.0


@inlined
def _add(moments: np.ndarray, at: int, target: float, weight: float) -> None:
    """West's weighted update of a mean and its sum of squares."""
    moments[at, _ROWS] += 1
    if weight > 0:
        moments[at, _WEIGHT] += weight
        gap = target - moments[at, _MEAN]
        moments[at, _MEAN] += gap * (weight / moments[at, _WEIGHT])
        moments[at, _SQUARES] += weight * gap * (target - moments[at, _MEAN])


@inlined
def _mean_differs(moments: np.ndarray, at: int, expected: float) -> bool:
    """Whether the key's mean is far from the others' mean, and from what the pool expects too."""
    weight, others = moments[at, _WEIGHT], moments[0, _ROWS] - moments[at, _ROWS]
    share = 1 - weight / moments[0, _WEIGHT]
    if not (weight > 0 and others > 2 and share > 0):
        return False
    gap = (moments[at, _MEAN] - moments[0, _MEAN]) / share
    squares = moments[0, _SQUARES] - moments[at, _SQUARES] - gap * gap * weight * share
    variance = max(squares, 1e-12 * moments[0, _SQUARES]) / (moments[0, _WEIGHT] * share)
    threshold = (
        _CRITICAL_Z
        * (1 + _SMALL_SAMPLE / others)
        * math.sqrt(variance * (1 / moments[at, _ROWS] + 1 / others))
    )
    return abs(gap) > threshold and abs(moments[at, _MEAN] - expected) > threshold


@inlined
def _is_outside_own_interval(moments: np.ndarray, at: int, expected: float) -> bool:
    """Whether the pool expects something outside a 99% interval for the key's targets alone."""
    degrees = moments[at, _ROWS] - 1
    spread = math.sqrt(moments[at, _SQUARES] / moments[at, _WEIGHT] * (degrees + 2) / degrees)
    return abs(moments[at, _MEAN] - expected) > 3 * (1 + _SMALL_SAMPLE / degrees**2) * spread


@kernel
def _judge_and_add(
    moments: np.ndarray,
    min_rows: int,
    enough_rows: int,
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
        rows = moments[at, _ROWS]
        if len(verdicts) and bounded[row] and rows >= min_rows:
            verdicts[row] = OWN
        elif len(verdicts) and rows > 0:
            if _mean_differs(moments, at, expected[row]):
                verdicts[row] = OWN
            elif bounded[row] and (
                rows >= enough_rows or _is_outside_own_interval(moments, at, expected[row])
            ):
                verdicts[row] = UNDECIDED
        if len(targets) and not math.isnan(targets[row]):
            _add(moments, at, targets[row], weights[row])
            _add(moments, 0, targets[row], weights[row])


@kernel
def _add_one(moments: np.ndarray, slot: int, target: float, weight: float) -> None:
    _add(moments, slot + 1, target, weight)
    _add(moments, 0, target, weight)


_NONE = np.empty(0)


class PoolingTest:
    """The moments of all the targets, and after them those of each key's.

    Methods take `owners`: for each row its key's slot, or -1.
    """

    def __init__(self, min_rows: int) -> None:
        self._min_rows = min_rows
        self._moments = np.zeros((1, 4))

    def has_min_rows(self, slots: np.ndarray | int) -> np.ndarray:
        """Whether each key is known, and has `min_rows`."""
        return (self._moments[slots + 1, _ROWS] >= self._min_rows) & (slots >= 0)

    def rows(self, slot: int) -> int:
        return int(self._moments[slot + 1, _ROWS])

    def prepare(self, count: int, owners: np.ndarray) -> None:
        """Make room for this many keys, of which these are about to change."""
        undo.keep_attributes(self)
        if count >= len(self._moments):
            self._moments = np.pad(self._moments, ((0, 2 * count + 1 - len(self._moments)), (0, 0)))
        else:
            undo.keep_arrays(
                self._moments, np.append(owners + 1, 0) if len(owners) < count else ...
            )

    def add(self, owners: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> None:
        """Count the rows whose target is not NaN."""
        self.judge(0, owners, np.empty(0, bool), _NONE, targets, weights)

    def add_one(self, slot: int, target: float, weight: float) -> None:
        _add_one(self._moments, slot, target, weight)

    def judge(
        self,
        enough_rows: int,
        owners: np.ndarray,
        bounded: np.ndarray,
        expected: np.ndarray,
        targets: np.ndarray = _NONE,
        weights: np.ndarray = _NONE,
    ) -> np.ndarray:
        """Who should answer for each row. Given targets, each is added once its row is judged.

        Args:
            enough_rows: With fewer, a key's own interval is not evidence enough by itself.
            owners: Each row's slot.
            bounded: Whether its own model gives a finite interval.
            expected: The pooled model's mean; NaN never sets a key apart.
            targets: NaN for a row that is not learned.
            weights: The rows' weights.
        """
        verdicts = np.full(len(bounded), POOL, dtype=np.int8)
        given = owners, bounded, expected, targets, weights
        # Arrays of one type and layout need the kernel compiled only once.
        arrays = [np.require(array, None, ["C", "W"]) for array in given]
        _judge_and_add(self._moments, self._min_rows, enough_rows, *arrays, verdicts)
        return verdicts

    def absorb(self, other: Self, places: np.ndarray, count: int) -> None:
        """Add the other's keys at these places among `count`, by Chan's rule for moments."""
        self.prepare(count, places)
        at = np.append(0, places + 1)
        ours, theirs = self._moments[at], other._moments[: len(at)]
        joined = ours + theirs
        share = theirs[:, _WEIGHT] / np.where(joined[:, _WEIGHT] > 0, joined[:, _WEIGHT], 1)
        gap = theirs[:, _MEAN] - ours[:, _MEAN]
        joined[:, _MEAN] = ours[:, _MEAN] + share * gap
        joined[:, _SQUARES] += share * ours[:, _WEIGHT] * gap * gap
        self._moments[at] = joined

    def arrays(self, count: int) -> Arrays:
        return {"standing": self._moments[: count + 1]}

    def restore(self, arrays: Arrays, rows: np.ndarray) -> None:
        """Take on saved `arrays`. Format 1 has none, and then only each key's rows are known."""
        self._moments = np.zeros((len(rows) + 1, 4))
        self._moments[:, _ROWS] = np.append(rows.sum(), rows)
        schema = {"standing": Array(len(rows) + 1, of=[COUNT, SIZE, VALUE, SIZE], optional=True)}
        for saved in read_arrays(schema, arrays).values():
            require(saved[1:, _ROWS] == rows, "its two counts of a key's rows differ")
            self._moments[:] = saved
