"""How many rows were learned, and how many were passed over."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from bayestream._formula.rows import Rows


@dataclass(frozen=True)
class RowCounts:
    """Counts to add to others. A negative one takes rows back.

    Attributes:
        by_column: For each column, the skipped rows that had no value in it.
    """

    learned: int = 0
    skipped: int = 0
    by_column: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, rows: Rows) -> "RowCounts":
        """Those of rows that have been checked."""
        skipped = int(np.count_nonzero(rows.status))
        return cls(
            len(rows) - skipped, skipped, Counter(rows.missing_by_column() if skipped else {})
        )

    def __add__(self, other: "RowCounts") -> "RowCounts":
        by_column = self.by_column + other.by_column
        return RowCounts(self.learned + other.learned, self.skipped + other.skipped, by_column)

    def __sub__(self, other: "RowCounts") -> "RowCounts":
        by_column = self.by_column - other.by_column
        return RowCounts(self.learned - other.learned, self.skipped - other.skipped, by_column)
