"""Measuring columns from centres, so that inputs far from zero cost no digits.

Powers and products are formed from the centred inputs. Moving a centre is then a linear change of
the columns, by the binomial theorem. A missing number stands at its centre.
"""

from functools import lru_cache

import numpy as np

from bayestream._formula.design import Design
from bayestream._jit.vectors import LANES
from bayestream._linear.columns import columns_of


def mean_row(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted mean of rows, or of each table in a stack. That of a constant is exact."""
    anchor = rows[..., np.argmax(weights), :]
    return np.asarray(anchor + weights @ (rows - anchor[..., None, :]) / (weights.sum() or 1))


class Centring:
    """Each column has a centre, and then the target. Only those in `atoms` are other than 0.

    Attributes:
        atoms: The columns that have a centre: some inputs, and the target if there is an intercept.
    """

    def __init__(self, design: Design) -> None:
        columns = columns_of(design)
        self._products: list[list[int]] = columns.products.tolist()
        self._shifts: list[list[int]] = columns.shifts.tolist()
        self._gaps = {atom: gap for atom, column, _, gap in self._shifts if atom == column}
        self.atoms = np.array(list(self._gaps), dtype=np.intp)
        self._gap_columns = np.array(list(self._gaps.values()), dtype=np.intp)

    def present(self, sums: np.ndarray) -> np.ndarray:
        """The weight of the rows that have each atom, from the sums of a summary's columns."""
        return np.asarray(sums[-1] - np.where(self._gap_columns, sums[self._gap_columns], 0.0))

    def settle(self, centres: np.ndarray, columns: np.ndarray, weights: np.ndarray) -> None:
        """Give each atom whose centre is NaN its mean in these raw rows, if they have it."""
        unsettled = np.isnan(centres[self.atoms])
        for gap in set(self._gap_columns[unsettled].tolist()):
            atoms = self.atoms[unsettled & (self._gap_columns == gap)]
            present = weights * (1 - columns[:, gap]) if gap else weights
            if present.sum() > 0:
                centres[atoms] = mean_row(columns[:, atoms], present)

    def centre(self, columns: np.ndarray, centres: np.ndarray) -> None:
        """Centre raw rows in place, with or without their target.

        If both arrays have a further axis, each set of rows along it has its own centres.
        """
        atoms = self.atoms[self.atoms < columns.shape[1]]
        if self._gap_columns.any() or len(atoms) * LANES < columns.shape[1]:
            for atom, gap in zip(atoms.tolist(), self._gaps.values(), strict=False):
                columns[:, atom] -= centres[atom] * (1 - columns[:, gap]) if gap else centres[atom]
        else:
            # Whole rows are quicker to go through than many single columns.
            shifts = np.zeros_like(centres, shape=columns.shape[1:])
            shifts[atoms] = centres[atoms]
            columns -= shifts
        for column, atom, parent in self._products:
            np.multiply(columns[:, atom], columns[:, parent], out=columns[:, column])

    def shift(self, columns: np.ndarray, step: np.ndarray) -> None:
        """Move the centres of sums of columns, which lie along the first axis, in place."""
        for atom, column, lower, gap in self._shifts:
            if step[atom]:
                present = columns[lower] - columns[gap] if gap else columns[lower]
                columns[column] -= step[atom] * present

    def uncentred(self, coefficients: np.ndarray, centres: np.ndarray, filled: bool) -> np.ndarray:
        """Coefficients of the centred columns, along the first axis, as those of the raw ones.

        In those a missing number is 0, or with `filled`, its centre.
        """
        raw = coefficients.copy()
        for atom, column, lower, gap in reversed(self._shifts):
            if column < len(raw):
                raw[lower] -= centres[atom] * raw[column]
                if gap and not filled:
                    raw[gap] += centres[atom] * raw[column]
        return raw


centring_of = lru_cache(maxsize=16)(Centring)
