"""The Gram matrix of a wide design, summed through cheaper columns that span it.

B-splines sum to one, so the last row and column of a surface's grid follow from the rest of it and
from the curves of its two inputs. Curves and levels are mostly 0, and so are the differences
between a curve's columns towards zero.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from bayestream._formula.design import Design
from bayestream._formula.layout import Block
from bayestream._jit.vectors import aligned_zeros

# With fewer columns that are mostly 0, multiplying them whole is as quick, and compiles nothing.
_LEAST_SPARSE = 100
# A row has 16 values in a surface, so one with more columns than this is mostly 0 as well.
_LARGEST_DENSE_SURFACE = 64
# Rows whose sparse values are gathered at a time: a strip of their dense ones stays in the cache.
_GATHERED_ROWS = 256


class SpanningColumns:
    """The columns that are summed, by their places among the design's, the target and the ones.

    Attributes:
        dense: Those that are multiplied whole. The ones are last.
        sparse: The others.
        is_step: Whether each of those is taken less the column before it.
        restoring: Takes the dense and then the sparse ones to all; None if they are just those.
    """

    def __init__(self, design: Design) -> None:
        is_sparse, is_step, is_edge = np.zeros((3, design.size + 2), dtype=bool)
        plain = {b.smooth.argument[1:]: b for b in design.blocks if b.smooth and len(b.parts) == 1}
        mixtures = []
        for block in design.blocks:
            columns = design.columns_of(block.identity)
            is_fine = len(columns) > _LARGEST_DENSE_SURFACE
            is_sparse[columns] = bool(block.categories) or len(block.knots) == 1 or is_fine
            if len(block.knots) == 1:
                knots = block.knots[0]
                is_step[columns.reshape(-1, knots.size)[:, knots.splines + 1 :]] = True
            # With a missing number, a surface is 0 where one of its curves is not.
            elif block.smooth and len(block.parts) == 1 and not (design.gaps or is_fine):
                curves = [plain.get((argument,)) for argument in block.smooth.argument[1:]]
                if all(curves):
                    mixtures.append(_edges(design, block, curves))
                    is_edge[mixtures[-1][0]] = True
        if is_sparse.sum() < _LEAST_SPARSE:
            is_sparse[:] = is_step[:] = False
        self.dense, self.sparse = np.flatnonzero(~is_sparse & ~is_edge), np.flatnonzero(is_sparse)
        self.is_step, self.restoring = is_step[self.sparse], None
        if len(self.dense) < design.size + 2:
            self.restoring = _restoring(is_step, mixtures)[:, np.append(self.dense, self.sparse)]


def _edges(design: Design, surface: Block, curves: list[Any]) -> tuple[np.ndarray, ...]:
    """The columns of a surface's last row and column, those that they follow from, and how."""
    grid = design.columns_of(surface.identity).reshape(surface.shape({}))
    sources = [grid[:-1, :-1].ravel(), *(design.columns_of(curve.identity) for curve in curves)]
    sizes = np.cumsum([len(source) for source in sources])
    inner, *of_curves = np.split(np.eye(sizes[-1]), sizes[:-1])
    first, second = (
        curve.knots[0].conversion_to(margin).T @ columns
        for curve, margin, columns in zip(curves, surface.knots, of_curves, strict=True)
    )
    inner = inner.reshape(*grid[:-1, :-1].shape, -1)
    side = first[:-1] - inner.sum(axis=1)
    bottom = second - np.vstack([inner.sum(axis=0), side.sum(axis=0)])
    return np.append(grid[:-1, -1], grid[-1]), np.concatenate(sources), np.vstack([side, bottom])


def _restoring(is_step: np.ndarray, mixtures: list[tuple[np.ndarray, ...]]) -> Any:
    """The sparse matrix that adds up the steps, and then makes the surfaces' edges."""
    size = len(is_step)
    # A column is the sum of those from the start of its run of steps.
    starts = np.maximum.accumulate(np.where(is_step, 0, np.arange(size)))
    summed = [np.arange(start, column + 1) for column, start in enumerate(starts.tolist())]
    ends = np.cumsum([0, *map(len, summed)])
    restoring = sparse.csr_array((np.ones(ends[-1]), np.concatenate(summed), ends), (size, size))
    entries = []
    for edges, sources, mixing in mixtures:
        rows, columns = np.nonzero(mixing)
        entries.append((mixing[rows, columns], edges[rows], sources[columns]))
    if entries:
        values, *places = map(np.concatenate, zip(*entries, strict=True))
        restoring = restoring + sparse.csr_array((values, places), shape=(size, size)) @ restoring
    return restoring


_spanning_of = lru_cache(maxsize=4)(SpanningColumns)


class Gram:
    """The weighted cross-products of a design's columns, the target and ones, a block at a time."""

    def __init__(self, design: Design) -> None:
        self._spanning = spanning = _spanning_of(design)
        dense, count = len(spanning.dense), len(spanning.sparse)
        self._dense, self._among = np.zeros((dense, dense)), np.zeros((count, count))
        # A block has no column of ones, so the first stands in until it is overwritten.
        self._taken = np.append(spanning.dense[:-1], 0)
        self._across = np.zeros((0, dense))
        if count:
            from bayestream._linear.kernels.sparse_gram import STRIP

            self._taken = np.pad(self._taken, (0, -dense % STRIP))
            self._across = aligned_zeros(count, len(self._taken))

    def add(self, matrix: np.ndarray, weights: np.ndarray) -> None:
        size, roots = len(self._dense), np.sqrt(weights)
        columns = matrix.take(self._taken, axis=1, mode="clip")
        columns[:, size - 1] = 1.0
        if (weights != 1).any():
            columns *= roots[:, None]
        self._dense += columns[:, :size].T @ columns[:, :size]
        if len(self._among):
            self._add_sparse(matrix, roots, columns)

    def _add_sparse(self, matrix: np.ndarray, roots: np.ndarray, dense: np.ndarray) -> None:
        from bayestream._linear.kernels import sparse_gram

        count, which = len(self._among), (self._spanning.sparse, self._spanning.is_step)
        room = count, min(len(matrix), _GATHERED_ROWS) + 1
        found = np.empty(count, np.intp), np.empty(room, np.intp), np.empty(room)
        one_row = np.empty(count, np.intp), np.empty(count)
        for start in range(0, len(matrix), _GATHERED_ROWS):
            rows = slice(start, start + _GATHERED_ROWS)
            sparse_gram.add_among(matrix[rows], roots[rows], *which, found, one_row, self._among)
            sparse_gram.add_across(found, dense[rows], self._across)

    def total(self) -> np.ndarray:
        if (restoring := self._spanning.restoring) is None:
            return self._dense
        across, among = self._across[:, : len(self._dense)], self._among
        sums = np.block([[self._dense, across.T], [across, among + np.tril(among, -1).T]])
        total: np.ndarray = restoring @ (restoring @ sums).T
        return total
