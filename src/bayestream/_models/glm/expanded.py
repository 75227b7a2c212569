"""Rows that IRLS goes through many times, expanded only once.

Each round needs two things of them: the cross-products [X z]ᵀW[X z] under new weights and
responses, and each row's mean and variance under new coefficients. A narrow design keeps its whole
matrix for that. A wide one is mostly zeros, from levels and B-splines, and keeps only the rest.
"""

from collections.abc import Iterable
from functools import cache, cached_property

import numpy as np

from bayestream._formula.rows import Rows
from bayestream._jit.vectors import LANES, aligned_zeros, padded
from bayestream._linear.centring import centring_of
from bayestream._linear.columns import columns_of
from bayestream._linear.summary import Summary
from bayestream._models.glm.kernels import sparse
from bayestream._models.glm.kernels.beliefs import Belief, Regressors, fill_moments
from bayestream._models.glm.kernels.working import STAGED_ROWS, add_working_rows

# The most columns of a narrow design.
_NARROW = 128
# If a wide one's rows can have more values than this, as under `s(.)`, `Gram` sums them faster.
_MOST_SPARSE_VALUES = 160
# Columns are centred at the means of about this many rows, which is near enough to keep digits.
_CENTRED_ON = 64


def centred_on(count: int) -> slice:
    """Which of so many rows give the columns their centres."""
    return slice(None, None, count // _CENTRED_ON + 1)


class Expanded:
    """Each matrix is made when it is first needed. Rows that are to be summed must be complete."""

    def __init__(self, rows: Rows) -> None:
        self.rows, self.design = rows, rows.design

    @cached_property
    def matrix(self) -> np.ndarray:
        return self.rows.expanded().matrix

    @cached_property
    def regressors(self) -> Regressors:
        return plain_regressors(self.matrix, np.array(self.rows.offsets))

    @cached_property
    def is_within_knots(self) -> bool:
        """Whether no row lies past the end of a smooth, where there is more doubt."""
        values, spans = self.rows.smoothed_values(), self.design.spans
        return all(
            name in spans and not ((x < spans[name][0]) | (x > spans[name][1])).any()
            for name, x in values.items()
        )

    @cached_property
    def centres(self) -> np.ndarray:
        """As a summary has them, but for the target's."""
        centres = np.full(self.design.size + 2, np.nan)
        # A few rows might all lack a number.
        for matrix in self._matrices(
            slice(None) if self.design.gaps else centred_on(len(self.rows))
        ):
            centring_of(self.design).settle(centres, matrix, np.ones(len(matrix)))
        return np.nan_to_num(centres)

    def _matrices(self, chosen: slice) -> Iterable[np.ndarray]:
        return [self.matrix[chosen]]

    @cached_property
    def _centred(self) -> np.ndarray:
        centring_of(self.design).centre(matrix := self.matrix.copy(), self.centres)
        return matrix

    def centred_columns(self, columns: np.ndarray) -> np.ndarray:
        return self._centred[:, columns]

    def moments(self, belief: Belief) -> np.ndarray:
        """Each row's mean and variance, with its offset, under a belief about the raw columns."""
        moments = np.empty((2, len(self.rows)))
        fill_moments(belief, self.regressors, *moments)
        return moments

    def summary(self, weights: np.ndarray, targets: np.ndarray, by_cluster: bool = True) -> Summary:
        """`Summary.of` the rows, which need not be expanded again if they have no group."""
        design, total = self.design, weights.sum()
        if design.groups or not total or (by_cluster and design.is_clustered) or self._is_unsuited:
            return Summary.of(self.rows, weights, targets)
        centres = self.centres.copy()
        centres[-2] = weights @ targets / total if design.has_intercept else 0.0
        upper = self._products(*np.array([weights, targets - centres[-2]]))
        return Summary(design, centres, np.where(_is_upper(len(upper)), upper, upper.T), (), {})

    @property
    def _is_unsuited(self) -> bool:
        return self.design.size > _NARROW

    def _products(self, weights: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The upper triangle of the cross-products of [the centred columns, the targets, ones]."""
        design, size = self.design, self.design.size
        work = aligned_zeros((width := padded(size + 2)) + STAGED_ROWS + 1, width)
        # The kernel can subtract centres as it goes, which saves a copy of the matrix.
        is_shifted = not (design.gaps or len(columns_of(design).products))
        work[-1, :size] = is_shifted * self.centres[:size]
        matrix = self.matrix if is_shifted else self._centred
        add_working_rows(work[:width], work[width:-1], work[-1], matrix, size, weights, targets)
        return work[: size + 2, : size + 2]


class SparseExpanded(Expanded):
    """The same, without ever holding all the zeros."""

    _is_unsuited = False

    def _matrices(self, chosen: slice) -> Iterable[np.ndarray]:
        return (block.matrix for block in self.rows.take(chosen).blocks())

    def _sparse(self, centres: np.ndarray | None) -> sparse.SparseRows:
        shape = len(self.rows), _most_values(self.rows)
        found = sparse.SparseRows(
            np.empty(shape[0], np.uint32), np.empty(shape, np.uint32), np.empty(shape)
        )
        for block in self.rows.blocks():
            if centres is not None:
                centring_of(self.design).centre(block.matrix, centres)
            sparse.fill_sparse(found, block.rows.start, block.matrix, self.design.size)
        return found

    @cached_property
    def _raw(self) -> sparse.SparseRows:
        return self._sparse(None)

    @cached_property
    def _centred_sparse(self) -> sparse.SparseRows:
        return self._sparse(self.centres) if self.centres[:-2].any() else self._raw

    def centred_columns(self, columns: np.ndarray) -> np.ndarray:
        found = np.empty((len(self.rows), len(columns)))
        for block in self.rows.blocks():
            centring_of(self.design).centre(block.matrix, self.centres)
            found[block.rows] = block.matrix[:, columns]
        return found

    def moments(self, belief: Belief) -> np.ndarray:
        moments = np.empty((2, len(self.rows)))
        sparse.fill_sparse_moments(belief.mean, belief.root, self._raw, moments)
        moments[0] += self.rows.offsets
        return moments

    def _products(self, weights: np.ndarray, targets: np.ndarray) -> np.ndarray:
        upper = np.zeros((self.design.size + 2,) * 2)
        sparse.add_sparse_rows(upper, self._centred_sparse, weights, targets)
        return upper


def _most_values(rows: Rows) -> int:
    """How many of a row's columns can be other than 0."""
    program = rows.design.predicting
    return LANES * len(program.vectors) + len(program.levelled)


@cache
def _is_upper(size: int) -> np.ndarray:
    return ~np.tri(size, k=-1, dtype=bool)


def expanded(rows: Rows) -> tuple[Expanded, ...]:
    """The rows under the design of each predictor."""

    def of(part: Rows) -> Expanded:
        is_sparse = part.design.size > _NARROW and _most_values(part) <= _MOST_SPARSE_VALUES
        return SparseExpanded(part) if is_sparse else Expanded(part)

    return tuple(map(of, [rows] if rows.design.noise is None else [rows, rows.noise]))


def plain_regressors(matrix: np.ndarray, bases: np.ndarray) -> Regressors:
    count = len(matrix)
    return Regressors(matrix, bases, np.empty((count, 0), np.intp), np.empty((count, 0, 0)))
