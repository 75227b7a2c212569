"""The sufficient statistics, as cross-products that can be added, scaled and subtracted.

Groups, smooths, clusters and a GLM's working rows need these. A plain regression needs only their
triangular `factor`. No prior is in either.
"""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import combinations
from typing import Any

import numpy as np
from scipy import linalg, sparse

from bayestream._formula.design import Design
from bayestream._formula.expansion import COMPLETE
from bayestream._formula.level_index import LevelIndex
from bayestream._formula.rows import Rows
from bayestream._jit import threads
from bayestream._linear.centring import centring_of
from bayestream._linear.cluster_sums import ClusterAccumulator, ClusterSums
from bayestream._linear.columns import fixed_size
from bayestream._linear.factor import Factor, FactorAccumulator, Moments, factors_of_products
from bayestream._linear.gram import Gram
from bayestream._linear.group_sums import GroupAccumulator, GroupSums, for_each_level, moved
from bayestream._linear.large_tables import factors_of
from bayestream._linear.sizes import block_size, check_room
from bayestream._linear.workspace import fold_size


@dataclass(frozen=True, eq=False)
class Summary:
    """Weighted cross-products of the design's columns, the target and a column of ones.

    A summary never changes: each operation makes another.

    Attributes:
        centres: What each column is measured from; see `Centring`. They follow the means.
        products: The cross-products of those columns.
        groups: The sums of each of the design's groups.
        pairs: For each two groups, by their places, the sparse cross-products of their effects.
        factor: The same rows' [X y], if it has been kept. Cross-products lose twice as many digits.
        clusters: The same sums by cluster, if the design has clusters and there are rows.
    """

    design: Design
    centres: np.ndarray
    products: np.ndarray
    groups: tuple[GroupSums, ...]
    pairs: Mapping[tuple[int, int], Any]
    factor: Factor | None = None
    clusters: ClusterSums | None = None

    @classmethod
    def empty(cls, design: Design) -> "Summary":
        width, sizes = design.size + 2, [len(group.names) for group in design.groups]
        groups = tuple(
            GroupSums(LevelIndex(), np.zeros(q), np.zeros((q, q, 0)), np.zeros((q, width, 0)))
            for q in sizes
        )
        pairs = {pair: sparse.csr_array((0, 0)) for pair in combinations(range(len(sizes)), 2)}
        return cls(design, np.zeros(width), np.zeros((width, width)), groups, pairs)

    @classmethod
    def of(
        cls,
        rows: Rows,
        weights: np.ndarray | None = None,
        targets: np.ndarray | None = None,
        *,
        factored: bool = False,
    ) -> "Summary":
        """The summary of the complete rows. Raises at an invalid one.

        Args:
            rows: Rows to learn.
            weights: To use in place of the rows' own.
            targets: Likewise, with any offset taken off.
            factored: Whether to keep the `factor`.
        """
        design, factor = rows.design, None
        weights = rows.weights if weights is None else weights
        if design.groups or design.is_clustered:
            # Only complete rows may bring a new level, or a new cluster, so they are found first.
            # A plain regression's quick way to the factor finds them as it goes.
            is_plain = weights is rows.inputs[-1].array and targets is None and not design.smooths
            if factored and is_plain and len(rows) > fold_size(design):
                factor = reduce(operator.add, (Factor(design, array) for array in factors_of(rows)))
            else:
                rows.check()
            weights = np.where(rows.status == COMPLETE, weights, 0.0)
        if not (weights > 0).any():
            rows.check()
            return cls.empty(design)
        if factor is None:
            return cls._summed_in_parts(rows, weights, targets, factored)
        return replace(cls._summed_in_parts(rows, weights, targets, False), factor=factor)

    @classmethod
    def _summed_in_parts(
        cls, rows: Rows, weights: np.ndarray, targets: np.ndarray | None, factored: bool
    ) -> "Summary":
        # BLAS spreads other sums over the cores by itself.
        is_split = rows.design.is_clustered and not rows.design.groups
        if not is_split or (count := threads.thread_count(rows.numbers)) == 1:
            return cls._summed(rows, weights, targets, factored)

        def summed(part: slice) -> "Summary":
            responses = None if targets is None else targets[part]
            return cls._summed(rows.take(part), weights[part], responses, factored)

        parts = (
            slice(span.start, span.stop) for span in threads.spans(len(rows), count, len(rows))
        )
        jobs = [partial(summed, part) for part in parts if weights[part].any()]
        return reduce(operator.add, threads.run_all(jobs, count))

    @classmethod
    def _summed(
        cls, rows: Rows, weights: np.ndarray, targets: np.ndarray | None, factored: bool
    ) -> "Summary":
        design = rows.design
        centring, size = centring_of(design), design.size
        accumulators = [GroupAccumulator(rows, at, weights) for at in range(len(design.groups))]
        check_room(design, [len(sums.index) for sums in accumulators])
        centres, products = np.full(size + 2, np.nan), Gram(design)
        folding = FactorAccumulator(design) if factored else None
        by_cluster = (
            ClusterAccumulator(rows, weights, accumulators) if design.is_clustered else None
        )
        for block in rows.blocks(block_size(size)):
            counted = np.where(block.status == COMPLETE, weights[block.rows], 0.0)
            if targets is not None:
                block.matrix[:, size] = np.where(counted > 0, targets[block.rows], 0.0)
            if folding:
                folding.add(block, counted)
            centring.settle(centres, block.matrix, counted)
            centring.centre(block.matrix, np.nan_to_num(centres))
            if by_cluster:
                by_cluster.add(block.rows, block.matrix, counted)
            else:
                products.add(block.matrix, counted)
            for sums in accumulators:
                sums.add(block.rows, block.matrix)
        pairs = {
            (first, second): accumulators[first].crossed_with(accumulators[second])
            for first, second in combinations(range(len(accumulators)), 2)
        }
        groups = tuple(sums.sums() for sums in accumulators)
        factor = folding.total() if folding else None
        clusters = by_cluster.total() if by_cluster else None
        total = clusters.products.sum(axis=0) if clusters else products.total()
        summary = cls(design, np.nan_to_num(centres), total, groups, pairs, factor, clusters)
        return summary.about_its_means()

    @property
    def weight(self) -> float:
        return float(self.products[-1, -1])

    @cached_property
    def averages(self) -> np.ndarray:
        """The weighted mean of each column, as it is measured."""
        averages: np.ndarray = self.products[-1] / (self.weight or 1.0)
        return averages

    @cached_property
    def used(self) -> np.ndarray:
        """Whether each of the design's columns has been anything but zero."""
        used: np.ndarray = (np.diagonal(self.products) > 0) | (self.centres != 0)
        return used[:-2]

    @property
    def labels(self) -> dict[str, LevelIndex]:
        """The levels of each group that is one column."""
        pairs = zip(self.design.groups, self.groups, strict=True)
        return {group.name: sums.index for group, sums in pairs if group.columns == (group.name,)}

    def fixed_block(self, unweighted: "Summary | None" = None) -> Factor:
        """The factor of [X y], measured from this summary's centres.

        Args:
            unweighted: The same rows under their own weights, if these are a GLM's curvatures.
        """
        places = np.append(np.arange(fixed_size(self.design)), self.design.size)
        if self.factor is not None:
            return self.factor.recentred(self.centres[places])
        rows = unweighted or self
        squares = np.diagonal(rows.products) - rows.weight * rows.averages**2
        moments = rows.weight, rows.centres[places], rows.averages[places], squares[places]
        products = self.products[places[:, None], places]
        given = self.centres[places], products[None], Moments(*moments)
        return Factor(self.design, factors_of_products(self.design, *given)[0], is_exact=False)

    def about_its_means(self) -> "Summary":
        centring, centres = centring_of(self.design), self.centres.copy()
        present = centring.present(self.products[-1])
        centres[centring.atoms] += _ratio(self.products[-1, centring.atoms], present)
        return self.recentred(centres, [group.centres for group in self.groups])

    def recentred(self, centres: np.ndarray, of_groups: list[np.ndarray]) -> "Summary":
        """The same rows, measured from other centres."""
        step, summary = centres - self.centres, self

        def shifted(array: np.ndarray) -> np.ndarray:
            result = array.copy(order="K")
            centring_of(self.design).shift(np.moveaxis(result, -1, 0), step)
            return result

        if step.any():
            summary = self._converted(shifted)
        groups, clusters = list(summary.groups), summary.clusters
        if clusters and groups:
            shifts = (
                group.shift_to(origin) for group, origin in zip(groups, of_groups, strict=True)
            )
            clusters = clusters.with_groups_shifted(linalg.block_diag(*shifts))
        pairs = dict(self.pairs)
        for place, (group, origin) in enumerate(zip(summary.groups, of_groups, strict=True)):
            groups[place] = group.recentred(origin)
            for key, pair in pairs.items():
                if place in key and groups[place] is not group and group.levels:
                    shift = for_each_level(group.shift_to(origin), group.levels)
                    pairs[key] = (shift.T @ pair).tocsr() if place == key[0] else pair @ shift
        return replace(
            summary, centres=centres, groups=tuple(groups), pairs=pairs, clusters=clusters
        )

    def _converted(self, convert: Callable[[np.ndarray], np.ndarray]) -> "Summary":
        """With the sums' columns mapped by a function that acts along an array's last axis."""
        groups = tuple(
            replace(
                sums, cross=np.ascontiguousarray(convert(sums.cross.swapaxes(1, 2)).swapaxes(1, 2))
            )
            for sums in self.groups
        )
        products = np.ascontiguousarray(convert(convert(self.products).T))
        clusters = self.clusters and self.clusters.converted(convert)
        return replace(self, products=products, groups=groups, clusters=clusters)

    def __add__(self, other: "Summary") -> "Summary":
        """The summary of the rows of both, which have one design."""
        if not (self.weight and other.weight):
            return self if self.weight else other
        centring, centres = centring_of(self.design), self.centres.copy()
        mine, theirs = (centring.present(part.products[-1]) for part in (self, other))
        atoms = centring.atoms
        centres[atoms] = _between(centres[atoms], other.centres[atoms], mine, theirs)
        of_groups = [
            _between(first.centres, second.centres, self.weight, other.weight)
            for first, second in zip(self.groups, other.groups, strict=True)
        ]
        left, right = (part.recentred(centres, of_groups) for part in (self, other))
        totals = [a.plus(b) for a, b in zip(left.groups, right.groups, strict=True)]
        groups = tuple(total for total, _ in totals)
        check_room(self.design, [group.levels for group in groups])
        pairs = {}
        for key, pair in left.pairs.items():
            both, grown = [groups[place] for place in key], pair.copy()
            grown.resize([group.effects for group in both])
            pairs[key] = grown + moved(right.pairs[key], [totals[at][1] for at in key], both)
        factor = None
        if self.factor or other.factor:
            factor = (self.factor or self.fixed_block()) + (other.factor or other.fixed_block())
        clusters = None
        if left.clusters and right.clusters:
            clusters = left.clusters.plus(
                right.clusters, [codes for _, codes in totals], self.design
            )
        products = left.products + right.products
        return Summary(self.design, centres, products, groups, pairs, factor, clusters)

    def scaled(self, multiple: float) -> "Summary":
        """With every weight faded. Adding one that is scaled by -1 takes its rows out."""
        if multiple == 1:
            return self
        return replace(
            self,
            products=multiple * self.products,
            groups=tuple(sums.scaled(multiple) for sums in self.groups),
            pairs={key: multiple * pair for key, pair in self.pairs.items()},
            factor=self.factor.faded(multiple) if self.factor and multiple >= 0 else None,
            clusters=self.clusters and self.clusters.scaled(multiple),
        )

    @property
    def weight_unit(self) -> float:
        """The weight that counts as one row. With clusters only the weights' ratios matter."""
        return self.clusters.mean_weight if self.clusters else 1.0

    def normalised(self) -> "Summary":
        """With the weights in their unit."""
        if (multiple := 1 / self.weight_unit) == 1:
            return self
        factor = self.factor and self.factor.reweighted(multiple)
        return replace(replace(self, factor=None).scaled(multiple), factor=factor)

    def after(self, earlier: "Summary", count: int) -> "Summary":
        """For merging: under `robust`, with its rows numbered after the other's `count` rows."""
        if not (self.clusters and earlier.clusters and self.design.robust):
            return self
        # Skipped rows have used up numbers too.
        first = count if earlier.clusters.is_hashed else int(earlier.clusters.keys[-1]) + 1
        return self.renumbered(first)

    def renumbered(self, offset: int) -> "Summary":
        """Under `robust`, as if so many rows had come first."""
        return replace(self, clusters=self.clusters and self.clusters.renumbered(offset))

    def widened(self, design: Design) -> "Summary":
        """The same rows under a design with more levels or coarser knots."""
        if design is self.design:
            return self
        if not self.weight:
            return Summary.empty(design)
        check_room(design, [group.levels for group in self.groups])
        conversion = self.design.conversion_to(design)

        def converted(array: np.ndarray) -> np.ndarray:
            return np.concatenate([conversion.apply(array[..., :-2]), array[..., -2:]], axis=-1)

        wider, factor = self._converted(converted), self.factor and self.factor.widened(design)
        clusters = wider.clusters and wider.clusters.within_limit(design)
        centres = converted(self.centres)
        return replace(wider, design=design, centres=centres, factor=factor, clusters=clusters)


def _ratio(top: Any, bottom: Any) -> np.ndarray:
    ratio: np.ndarray = top / np.where(bottom > 0, bottom, np.inf)
    return ratio


def _between(first: np.ndarray, second: np.ndarray, mine: Any, theirs: Any) -> np.ndarray:
    """The weighted mean of two centres; exactly either, if they agree or it has all the weight."""
    mean = first + (second - first) * _ratio(theirs, mine + theirs)
    return np.where(mine == 0, second, mean)
