"""What errors and targets show beyond their scores, added up a chunk at a time."""

import math

import numpy as np

from bayestream._evaluation.scores import Scores
from bayestream._evaluation.totals import Totals
from bayestream._models.per_key.keys import Key, RowKeys

# A target is often 0 from this share on, and is of counts only if its other values average less.
_OFTEN, _LARGEST_MEAN_COUNT = 0.02, 20
# Standardised errors beyond this are in a tail.
_TAIL = 2.5
# Skew is cheap to suspect and costly to miss, so two standard errors are enough.
_SKEW_Z = 2.0
# How lopsided the errors must be as well, as (above − below) / (above + below): all of them, which
# a gamma of shape 16 just reaches, or those in the tails, where it means two to one.
_MATERIAL_SIGNS, _MATERIAL_TAILS = 0.06, 1 / 3


class TargetShape:
    """What sort of number the target is, which decides the likelihood that suits it."""

    def __init__(self) -> None:
        self._values, self._signs = Totals(), Totals()

    def add_targets(self, targets: np.ndarray) -> None:
        metrics = {"value": targets, "zero": targets == 0, "one": targets == 1}
        metrics |= {"negative": targets < 0, "fractional": targets % 1 > 0}
        self._values.add(np.ones(len(targets)), metrics)

    def add_errors(self, standardised: np.ndarray) -> None:
        metrics = {"above": standardised > 0, "below": standardised < 0}
        metrics |= {"far_above": standardised > _TAIL, "far_below": standardised < -_TAIL}
        self._signs.add(np.ones(len(standardised)), metrics)

    @property
    def zeros(self) -> float:
        """The share of targets that are 0."""
        return self._values.mean("zero")

    @property
    def is_zero_or_one(self) -> bool:
        zeros, ones, rows = map(self._values.sum, ("zero", "one", "rows"))
        return zeros + ones == rows and zeros * ones > 0

    @property
    def is_whole(self) -> bool:
        return not self._values.sum("fractional")

    @property
    def is_amount(self) -> bool:
        """Whether it is never negative."""
        return not self._values.sum("negative")

    @property
    def is_count(self) -> bool:
        """Small whole numbers. Spending in whole dollars is not a count."""
        largest = _LARGEST_MEAN_COUNT * (1 - self.zeros)
        return self.is_amount and self.is_whole and self._values.mean("value") <= largest

    @property
    def is_often_zero(self) -> bool:
        return self.zeros >= _OFTEN

    @property
    def skew(self) -> int:
        """1 if the errors have a long tail to the right, −1 if to the left, or else 0.

        These are sign tests, since a third moment is at the mercy of one row.
        """
        count = self._signs.sum
        for right, left, material in (
            (count("far_above"), count("far_below"), _MATERIAL_TAILS),
            # A long tail draws the mean towards it, which leaves most rows on the other side.
            (count("below"), count("above"), _MATERIAL_SIGNS),
        ):
            gap, total = right - left, right + left
            if abs(gap) > max(_SKEW_Z * math.sqrt(total), material * total):
                return 1 if gap > 0 else -1
        return 0


class Autocorrelation:
    """The correlation of each standardised error with the one `lag` rows before it.

    With keys, rows are counted within each key, since that is whose errors follow each other.

    Attributes:
        pairs: How many pairs of scored rows it rests on.
    """

    def __init__(self, lag: int) -> None:
        self.lag = lag
        self.pairs = 0
        self._sums = np.zeros(2)
        self._products = np.zeros((2, 2))
        self._codes: dict[Key | None, int] = {}
        # The last `lag` rows of each key, which later rows will pair with.
        self._owners, self._errors = np.empty(0, dtype=np.intp), np.empty(0)

    def add(self, chunk: Scores, keys: RowKeys) -> None:
        errors = np.full(len(chunk.scored), np.nan)
        errors[chunk.scored] = chunk.standardised_errors
        known = [self._codes.setdefault(label, len(self._codes)) for label in [*keys.labels, None]]
        owners = np.array(known, dtype=np.intp)[keys.codes]
        owners, errors = np.append(self._owners, owners), np.append(self._errors, errors)
        order = np.argsort(owners, kind="stable")
        owners, errors, lag = owners[order], errors[order], min(self.lag, len(order))
        followed = np.append(owners[:-lag] == owners[lag:], np.zeros(lag, dtype=bool))
        earlier = np.flatnonzero(followed)
        pairs = np.array([errors[earlier], errors[earlier + lag]])
        pairs = pairs[:, ~np.isnan(pairs).any(axis=0)]
        self.pairs += pairs.shape[1]
        self._sums += pairs.sum(axis=1)
        self._products += pairs @ pairs.T
        self._owners, self._errors = owners[~followed], errors[~followed]

    @property
    def value(self) -> float:
        """NaN if there are too few pairs, or the errors never vary."""
        centred = self._products - np.outer(self._sums, self._sums) / max(self.pairs, 1)
        if self.pairs < 3 or (np.diag(centred) <= 1e-12 * np.diag(self._products)).any():
            return math.nan
        return float(centred[0, 1] / math.sqrt(centred[0, 0] * centred[1, 1]))
