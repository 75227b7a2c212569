"""All that a Normal likelihood needs of the rows: their cross-products. No prior is in it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from bayestream._core.container import Arrays, require, shaped
from bayestream._formula.design import Design
from bayestream._formula.expansion import COMPLETE
from bayestream._formula.level_index import LevelIndex
from bayestream._formula.rows import Rows
from bayestream._linear.centring import centring_of
from bayestream._linear.factor_sums import FactorSums, Tally, for_each_level, moved
from bayestream._linear.sizes import block_size, check_room
from bayestream._linear.spanning import Products


@dataclass(frozen=True, eq=False)
class Summary:
    """Weighted cross-products of the design's columns, the target and a column of ones.

    A summary never changes: each operation makes another.

    Attributes:
        centres: What each column is measured from; see `Centring`. They follow the means.
        products: The cross-products of those columns.
        factors: The sums of each of the design's groups.
        pairs: For each two factors, by their places, the sparse cross-products of their effects.
    """

    design: Design
    centres: np.ndarray
    products: np.ndarray
    factors: tuple[FactorSums, ...]
    pairs: Mapping[tuple[int, int], Any]

    @classmethod
    def empty(cls, design: Design) -> "Summary":
        width, sizes = design.size + 2, [len(group.names) for group in design.groups]
        factors = tuple(
            FactorSums(LevelIndex(), np.zeros(q), np.zeros((q, q, 0)), np.zeros((q, width, 0)))
            for q in sizes
        )
        pairs = {pair: sparse.csr_array((0, 0)) for pair in combinations(range(len(sizes)), 2)}
        return cls(design, np.zeros(width), np.zeros((width, width)), factors, pairs)

    @classmethod
    def of(
        cls, rows: Rows, weights: np.ndarray | None = None, targets: np.ndarray | None = None
    ) -> "Summary":
        """The summary of the complete rows. Raises at an invalid one.

        Args:
            rows: Rows to learn.
            weights: To use in place of the rows' own.
            targets: Likewise, with any offset taken off.
        """
        design = rows.design
        weights = rows.weights if weights is None else weights
        if design.groups:
            # Only complete rows may bring a new level.
            rows.check()
            weights = np.where(rows.status == COMPLETE, weights, 0.0)
        if not (weights > 0).any():
            rows.check()
            return cls.empty(design)
        centring, size = centring_of(design), design.size
        tallies = [Tally(rows, at, weights) for at in range(len(design.groups))]
        check_room(design, [len(tally.index) for tally in tallies])
        centres, products = np.full(size + 2, np.nan), Products(design)
        for block in rows.blocks(block_size(size)):
            own = np.where(block.status == COMPLETE, weights[block.rows], 0.0)
            if targets is not None:
                block.matrix[:, size] = np.where(own > 0, targets[block.rows], 0.0)
            centring.settle(centres, block.matrix, own)
            centring.centre(block.matrix, np.nan_to_num(centres))
            products.add(block.matrix, own)
            for tally in tallies:
                tally.add(block.rows, block.matrix)
        pairs = {
            (first, second): tallies[first].crossed_with(tallies[second])
            for first, second in combinations(range(len(tallies)), 2)
        }
        factors = tuple(tally.sums() for tally in tallies)
        summary = cls(design, np.nan_to_num(centres), products.total(), factors, pairs)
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

    @cached_property
    def is_plain(self) -> np.ndarray:
        """Whether each of the design's columns is in no smooth."""
        is_plain = np.ones(self.design.size, dtype=bool)
        for smooth in self.design.smooths:
            is_plain[smooth.columns] = False
        return is_plain

    def about_its_means(self) -> "Summary":
        centring, centres = centring_of(self.design), self.centres.copy()
        present = centring.present(self.products[-1])
        centres[centring.atoms] += _ratio(self.products[-1, centring.atoms], present)
        return self.recentred(centres, [factor.centres for factor in self.factors])

    def recentred(self, centres: np.ndarray, of_factors: list[np.ndarray]) -> "Summary":
        """The same rows, measured from other centres."""
        products, factors = self.products, list(self.factors)
        if (step := centres - self.centres).any():
            centring, products = centring_of(self.design), products.copy()
            centring.shift(products, step)
            centring.shift(products.T, step)
            for place, factor in enumerate(factors):
                factors[place] = replace(factor, cross=factor.cross.copy())
                centring.shift(factors[place].cross.swapaxes(0, 1), step)
        pairs = dict(self.pairs)
        for place, (factor, own) in enumerate(zip(factors, of_factors, strict=True)):
            factors[place] = factor.recentred(own)
            for key, pair in pairs.items():
                if place in key and factors[place] is not factor and factor.levels:
                    shift = for_each_level(factor.shift_to(own), factor.levels)
                    pairs[key] = (shift.T @ pair).tocsr() if place == key[0] else pair @ shift
        return Summary(self.design, centres, products, tuple(factors), pairs)

    def __add__(self, other: "Summary") -> "Summary":
        """The summary of the rows of both, which have one design."""
        if not (self.weight and other.weight):
            return self if self.weight else other
        centring, centres = centring_of(self.design), self.centres.copy()
        mine, theirs = (centring.present(part.products[-1]) for part in (self, other))
        atoms = centring.atoms
        centres[atoms] = _between(centres[atoms], other.centres[atoms], mine, theirs)
        of_factors = [
            _between(first.centres, second.centres, self.weight, other.weight)
            for first, second in zip(self.factors, other.factors, strict=True)
        ]
        left, right = (part.recentred(centres, of_factors) for part in (self, other))
        totals = [a.plus(b) for a, b in zip(left.factors, right.factors, strict=True)]
        factors = tuple(total for total, _ in totals)
        check_room(self.design, [factor.levels for factor in factors])
        pairs = {}
        for key, pair in left.pairs.items():
            both, grown = [factors[place] for place in key], pair.copy()
            grown.resize([factor.effects for factor in both])
            pairs[key] = grown + moved(right.pairs[key], [totals[at][1] for at in key], both)
        return Summary(self.design, centres, left.products + right.products, factors, pairs)

    def scaled(self, factor: float) -> "Summary":
        """With every weight multiplied. Adding one that is scaled by -1 takes its rows out."""
        if factor == 1:
            return self
        factors = tuple(sums.scaled(factor) for sums in self.factors)
        pairs = {key: factor * pair for key, pair in self.pairs.items()}
        return Summary(self.design, self.centres, factor * self.products, factors, pairs)

    def widened(self, design: Design) -> "Summary":
        """The same rows under a design with more levels or coarser knots."""
        if design is self.design:
            return self
        if not self.weight:
            return Summary.empty(design)
        check_room(design, [factor.levels for factor in self.factors])
        conversion = self.design.conversion_to(design)

        def converted(array: np.ndarray) -> np.ndarray:
            return np.concatenate([conversion.apply(array[..., :-2]), array[..., -2:]], axis=-1)

        factors = tuple(
            replace(own, cross=converted(own.cross.swapaxes(1, 2)).swapaxes(1, 2).copy())
            for own in self.factors
        )
        products = converted(converted(self.products).T)
        return Summary(design, converted(self.centres), products, factors, self.pairs)

    def arrays(self, prefix: str = "") -> Arrays:
        arrays = {"centres": self.centres, "products": self.products}
        for place, factor in enumerate(self.factors):
            own = {"levels": factor.index.to_array(), "centres": factor.centres}
            own |= {"own": factor.own, "cross": factor.cross}
            arrays |= {f"group{place}.{name}": array for name, array in own.items()}
        for (first, second), pair in self.pairs.items():
            entries = pair.tocoo()
            arrays[f"pair{first}.{second}.effects"] = np.array(entries.coords, dtype=np.int64)
            arrays[f"pair{first}.{second}.sums"] = entries.data
        return {prefix + name: array for name, array in arrays.items()}

    @classmethod
    def restored(cls, design: Design, arrays: Arrays, prefix: str = "") -> "Summary":
        """From `arrays`, or a `FormatError` if no rows could have given them."""

        def numbers(name: str, *shape: int) -> np.ndarray:
            array = shaped(arrays, prefix + name, *shape)
            require(array.dtype == np.float64 and np.isfinite(array).all(), f"{name} is not finite")
            return array

        width, factors, pairs = design.size + 2, [], {}
        centres, products = numbers("centres", width), numbers("products", width, width)
        _require_squares(products[:, :, None], "products")
        _require_room(products, 0.0, "products")
        require(not np.delete(centres, centring_of(design).atoms).any(), "a centre is misplaced")
        for place, group in enumerate(design.groups):
            name, terms = f"group{place}", len(group.names)
            index = LevelIndex.from_array(arrays[f"{prefix}{name}.levels"])
            own = numbers(f"{name}.own", terms, terms, len(index))
            _require_squares(own, f"{name}.own")
            cross = numbers(f"{name}.cross", terms, width, len(index))
            factors.append(FactorSums(index, numbers(f"{name}.centres", terms), own, cross))
            _require_room(products, factors[-1].explained(), f"{name}.cross")
        for key in combinations(range(len(factors)), 2):
            name, shape = "pair{}.{}".format(*key), [factors[place].effects for place in key]
            sums = numbers(f"{name}.sums", arrays[f"{prefix}{name}.sums"].size)
            where = shaped(arrays, f"{prefix}{name}.effects", 2, len(sums))
            inside = where.dtype == np.int64 and ((where >= 0) & (shape > where.T).T).all()
            require(inside, f"{name} names an effect that there is not")
            pairs[key] = sparse.csr_array((sums, tuple(where)), shape=shape)
        return cls(design, centres, products, tuple(factors), pairs)


def _ratio(top: Any, bottom: Any) -> np.ndarray:
    ratio: np.ndarray = top / np.where(bottom > 0, bottom, np.inf)
    return ratio


def _between(first: np.ndarray, second: np.ndarray, mine: Any, theirs: Any) -> np.ndarray:
    """The weighted mean of two centres; exactly either, if they agree or it has all the weight."""
    mean = first + (second - first) * _ratio(theirs, mine + theirs)
    return np.where(mine == 0, second, mean)


def _require_room(products: np.ndarray, explained: np.ndarray | float, name: str) -> None:
    """No combination of columns has a negative sum of squares, even once some are explained."""
    squares = np.abs(np.diagonal(products))
    slack = np.diag(1e-6 * squares + 2e-9 * squares.max() + 1e-300)
    is_definite = not lapack.dpotrf(products - explained + slack)[1]
    require(is_definite, f"{name} are not cross-products")


def _require_squares(stack: np.ndarray, name: str) -> None:
    """Cross-products are symmetric, and no larger than the sums of squares allow."""
    squares = np.einsum("aal->al", stack)
    slack = 1e-9 * np.abs(squares).max(initial=0)
    require((squares >= -slack).all(), f"{name} has a negative sum of squares")
    roots = np.sqrt(squares + 2 * slack)
    bounds = roots[:, None] * roots
    possible = (np.abs(stack) <= 1.000001 * bounds) & (
        np.abs(stack - stack.swapaxes(0, 1)) <= 1e-6 * bounds
    )
    require(possible.all(), f"{name} are not cross-products")
