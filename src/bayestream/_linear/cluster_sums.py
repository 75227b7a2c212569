"""A summary's cross-products split by cluster, from which `sandwich` finds a robust covariance.

Up to a limit, each cluster has a *bucket* of its own. Past it, clusters are hashed into that many
buckets. A union of independent clusters is a cluster too, so the covariance stays valid and the
state stops growing. Which bucket a row is in depends on the set of clusters alone, so shards agree.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from bayestream._core.container import Arrays, prefixed
from bayestream._core.errors import DataError
from bayestream._core.schema import (
    COUNT,
    PROBABILITY,
    SUM,
    Array,
    Range,
    read_arrays,
    require,
)
from bayestream._formula.clusters import scrambled
from bayestream._formula.coding import distinct_values
from bayestream._formula.design import Design
from bayestream._formula.rows import Rows
from bayestream._jit.vectors import aligned_zeros, padded
from bayestream._linear.group_sums import GroupAccumulator
from bayestream._linear.kernels.scatter import add_by_bucket
from bayestream._linear.sizes import MAX_LEVEL_NUMBERS

MAX_COLUMNS = 1_000
# With B buckets a standard error has a noise of its own of 1/√(2B): 4.4% at the usual number. A
# model has more while they take under 1 MiB, and fewer where they would take over 256 MiB.
_MOST_BUCKETS, _USUAL_BUCKETS = 1_024, 256
_SMALL_NUMBERS, _MOST_NUMBERS = 2**17, 2**25
# Rows that are enough to show that a long table has more clusters than buckets.
_GLANCE = 16 * _MOST_BUCKETS

_ARRAYS = {
    "is_hashed": Array(1, of=PROBABILITY),
    "keys": Array("buckets", of=COUNT, dtype=np.int64),
    "totals": Array("buckets", of=[Range(1, COUNT.most), Range(0.0, 1e70)]),
    "products": Array("buckets", "columns", "columns", of=SUM),
    "cells": Array("cells", "places", of=COUNT, dtype=np.int64),
    "cell_sums": Array("cells", "terms", "both", of=SUM),
}


def bucket_limit(design: Design) -> int:
    """A power of two, which can only fall as the design widens."""
    if design.size > MAX_COLUMNS:
        raise DataError(
            f"The formula makes {design.size:,} columns, and with cluster or robust the limit is "
            f"{MAX_COLUMNS:,}. Write a category with many levels as a group, such as (1 | store)."
        )
    each = (design.size + 2) ** 2
    most = min(max(_SMALL_NUMBERS // each, _USUAL_BUCKETS), _MOST_BUCKETS, _MOST_NUMBERS // each)
    return 1 << most.bit_length() - 1


@dataclass(frozen=True, eq=False)
class ClusterSums:
    """Measured from the centres of the summary that has them. Each operation makes another.

    Attributes:
        is_hashed: Whether the keys number buckets, rather than clusters.
        keys: One for each bucket, in rising order.
        totals: For each bucket, how many rows have had a weight, and their unfaded weight.
        products: For each bucket, the cross-products of the summary's columns.
        cells: Each observed combination of a bucket and a level of every group: the bucket's
            key, then the levels' codes.
        cell_sums: For each cell, with z the columns of all groups, zᵀW[z, the summary's columns].
    """

    is_hashed: bool
    keys: np.ndarray
    totals: np.ndarray
    products: np.ndarray
    cells: np.ndarray
    cell_sums: np.ndarray

    @property
    def mean_weight(self) -> float:
        rows, weight = self.totals.sum(axis=0)
        return float(weight / rows) if weight > 0 else 1.0

    def scaled(self, multiple: float) -> "ClusterSums":
        return replace(self, products=multiple * self.products, cell_sums=multiple * self.cell_sums)

    def converted(self, convert: Callable[[np.ndarray], np.ndarray]) -> "ClusterSums":
        """With the summary's columns mapped by a function that acts along an array's last axis."""
        terms = self.cell_sums.shape[1]
        cell_sums = np.dstack([self.cell_sums[..., :terms], convert(self.cell_sums[..., terms:])])
        products = convert(convert(self.products).swapaxes(1, 2)).swapaxes(1, 2)
        return replace(self, products=products, cell_sums=cell_sums)

    def with_groups_shifted(self, shift: np.ndarray) -> "ClusterSums":
        """With z multiplied by a matrix."""
        sums = shift.T @ self.cell_sums
        sums[..., : len(shift)] = sums[..., : len(shift)] @ shift
        return replace(self, cell_sums=sums)

    def renumbered(self, offset: int) -> "ClusterSums":
        """For clusters that are rows: as if so many others had come first."""
        return self if self.is_hashed else self._with_keys(lambda keys: keys + offset)

    def _with_keys(self, change: Callable[[np.ndarray], np.ndarray]) -> "ClusterSums":
        cells = np.column_stack([change(self.cells[:, 0]), self.cells[:, 1:]])
        return replace(self, keys=change(self.keys), cells=cells)

    def within_limit(self, design: Design) -> "ClusterSums":
        limit = bucket_limit(design)
        is_within = self.keys[-1] < limit if self.is_hashed else len(self.keys) <= limit
        return self if is_within else _combined([self._hashed(limit)], design)

    def _hashed(self, limit: int) -> "ClusterSums":
        """With each key made its bucket's, so that some may be equal."""
        hashed = self._with_keys(lambda keys: (keys if self.is_hashed else _hash(keys)) % limit)
        return replace(hashed, is_hashed=True)

    def plus(
        self, other: "ClusterSums", codes: Sequence[np.ndarray], design: Design
    ) -> "ClusterSums":
        """The sums of both. For each group, `codes` has this one's for each level of the other."""
        levels = (new[old] for new, old in zip(codes, other.cells.T[1:], strict=True))
        parts = [self, replace(other, cells=np.column_stack([other.cells[:, 0], *levels]))]
        limit = bucket_limit(design)
        if self.is_hashed or other.is_hashed or len(np.union1d(self.keys, other.keys)) > limit:
            parts = [ClusterSums._hashed(part, limit) for part in parts]
        return _combined(parts, design)

    def arrays(self, prefix: str) -> Arrays:
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        arrays["is_hashed"] = np.array([float(self.is_hashed)])
        return prefixed(prefix, arrays)

    @classmethod
    def restored(
        cls, design: Design, levels: Sequence[int], arrays: Arrays, prefix: str
    ) -> "ClusterSums":
        """From `arrays`, given how many levels each group has."""
        terms, columns = sum(len(group.names) for group in design.groups), design.size + 2
        lengths = {"columns": columns, "places": 1 + len(levels), "terms": terms}
        is_hashed, *found = read_arrays(
            _ARRAYS, arrays, prefix, both=terms + columns, **lengths
        ).values()
        sums = cls(bool(is_hashed[0]), *found)
        require(0 < len(sums.keys) <= bucket_limit(design), "its count of clusters is impossible")
        require(np.diff(sums.keys) > 0, "its clusters are out of order")
        require(np.isin(sums.cells[:, 0], sums.keys), "a group's sums are of no cluster")
        require(sums.cells[:, 1:] < levels, "a cluster has a level that there is not")
        return sums


def _hash(keys: np.ndarray) -> np.ndarray:
    return scrambled(keys).astype(np.int64)


def _distinct_rows(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of whole numbers, in order, and each row's place among them."""
    order = np.lexsort(table.T[::-1])
    is_new = np.append(True, np.diff(table[order], axis=0).any(axis=1))[: len(table)]
    places = np.empty(len(table), dtype=np.intp)
    places[order] = np.cumsum(is_new) - 1
    return table[order[is_new]], places


def summed_by(places: np.ndarray, count: int, arrays: np.ndarray, weights: Any = 1.0) -> np.ndarray:
    """For each of so many places, the weighted sum of the arrays that have it."""
    entries = np.broadcast_to(weights, len(places)), places, np.arange(len(places) + 1)
    adder = sparse.csc_array(entries, shape=(count, len(places)))
    flat = arrays.reshape(len(arrays), np.prod(arrays.shape[1:], dtype=int))
    return np.asarray(adder @ flat).reshape(count, *arrays.shape[1:])


def _combined(parts: list[ClusterSums], design: Design) -> ClusterSums:
    """The parts as one, with the sums of equal keys added up."""
    keys, totals, products, cells, cell_sums = (
        np.concatenate([getattr(part, name) for part in parts]) for name in list(_ARRAYS)[1:]
    )
    keys, buckets = np.unique(keys, return_inverse=True)
    cells, places = _distinct_rows(cells)
    _check_cells(design, len(cells))
    totals, products = (summed_by(buckets, len(keys), sums) for sums in (totals, products))
    cell_sums = summed_by(places, len(cells), cell_sums)
    return ClusterSums(parts[0].is_hashed, keys, totals, products, cells, cell_sums)


def _check_cells(design: Design, count: int) -> None:
    terms = sum(len(group.names) for group in design.groups)
    # An eighth of what the levels may take, since solving makes several arrays of their size.
    if count * terms * (terms + design.size + 2) > MAX_LEVEL_NUMBERS // 8:
        raise DataError(
            f"The clusters and the groups' levels come in {count:,} mixes, which is too many to "
            f"keep beside {design.size:,} columns. Cluster by a group, or leave a group out."
        )


class ClusterAccumulator:
    """The sums over the rows of one call. Their weights are 0 unless they are complete."""

    def __init__(self, rows: Rows, weights: np.ndarray, groups: list[GroupAccumulator]) -> None:
        design, limit, counts = rows.design, bucket_limit(rows.design), weights > 0
        # Rows of weight 0 take the cluster and the levels of a row that counts, so they add no key.
        lent = (
            slice(None)
            if counts.all()
            else np.where(counts, np.arange(len(rows)), np.argmax(counts))
        )
        keys = rows.clusters[lent].astype(np.int64)
        self._is_hashed = any(len(np.unique(some)) > limit for some in (keys[:_GLANCE], keys))
        if self._is_hashed:
            keys = _hash(keys) & limit - 1
        buckets, self._keys = distinct_values(keys)
        given = counts, np.where(counts, rows.weights, 0.0), weights
        *totals, self._weights = (np.bincount(buckets, part) for part in given)
        self._totals, self._size = np.column_stack(totals), design.size + 1
        # NumPy sorts so short a type by radix.
        self._buckets, width = buckets.astype(np.int16), padded(self._size)
        self._products = aligned_zeros(len(self._keys), width + 1, width)
        cells = np.column_stack(
            [keys[: len(keys) * bool(groups)], *(g.codes[lent] for g in groups)]
        )
        self._cells, self._places = _distinct_rows(cells)
        _check_cells(design, len(self._cells))
        self._z = np.hstack([np.empty((len(rows), 0)), *(group.values for group in groups)])
        terms = self._z.shape[1]
        self._cell_sums = np.zeros((len(self._cells), terms, terms + design.size + 2))

    def add(self, rows: slice, centred: np.ndarray, weights: np.ndarray) -> None:
        buckets = self._buckets[rows]
        order = np.argsort(buckets, kind="stable")
        ends = np.bincount(buckets, minlength=len(self._keys)).cumsum()
        add_by_bucket(centred, weights, order, ends, np.empty_like(order), self._products)
        if (z := self._z[rows]).shape[1]:
            columns = np.hstack([z, centred[:, : self._size], np.ones((len(z), 1))])
            places, present = distinct_values(self._places[rows])
            for term, values in enumerate(z.T):
                self._cell_sums[present, term] += summed_by(
                    places, len(present), columns, weights * values
                )

    def total(self) -> ClusterSums:
        size, upper = self._size, self._products[:, : self._size, : self._size]
        products = np.empty((len(self._keys), size + 1, size + 1))
        products[:, :size, :size] = upper
        np.copyto(products[:, :size, :size], upper.swapaxes(1, 2), where=np.tri(size, dtype=bool))
        products[:, size, :size] = products[:, :size, size] = self._products[:, -1, :size]
        products[:, size, size] = self._weights
        cells = self._cells, self._cell_sums
        return ClusterSums(self._is_hashed, self._keys, self._totals, products, *cells)
