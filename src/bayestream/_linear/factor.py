"""The sufficient statistics of the fixed effects: [X y]ᵀW[X y], kept as its triangular factor.

The rows of U, weighted by D, are as good as all the rows seen. So to learn a row is to rotate it
into the factor, to merge is to learn the other factor's rows, and to forget is to multiply D.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayestream._core.container import Arrays
from bayestream._core.schema import SIZE, SUM, Array, read_arrays, require
from bayestream._formula.design import Design
from bayestream._formula.rows import RowBlock
from bayestream._jit.vectors import aligned_zeros
from bayestream._linear.columns import fixed_columns_of, fixed_size
from bayestream._linear.kernels import cholesky, folding, summaries
from bayestream._linear.kernels.layout import (
    CENTRES,
    FADED,
    FIRST,
    INDICATOR,
    MEANS,
    PIVOTS,
    SQUARES,
    TOTALS,
    UNFADED,
)
from bayestream._linear.widening import Widening
from bayestream._linear.workspace import new_factors, new_scratch

# In cross-products, a column is dependent if the earlier ones leave less than this of its squares.
_DEPENDENT = 1e-11
# Those of a stack of factors. "anchors" are the centres, and "factor" is U above its diagonal.
_VECTORS = {"pivots": PIVOTS, "anchors": CENTRES, "means": MEANS, "squares": SQUARES}
_ARRAYS = {
    "pivots": Array("count", "columns", of=SIZE),
    "anchors": Array("count", "columns"),
    "means": Array("count", "columns"),
    "squares": Array("count", "columns", of=SIZE),
    "factor": Array("count", "entries", of=SUM),
    "weights": Array("count", 2, of=SIZE),
}


class Moments(NamedTuple):
    """The rows' weight, and each column's centre, mean from there, and squared deviations."""

    weight: float | np.ndarray
    centres: np.ndarray
    averages: np.ndarray
    squares: np.ndarray


@dataclass(frozen=True, eq=False)
class Factor:
    """One factor, laid out as `kernels.layout` says. Each operation makes another.

    Attributes:
        is_exact: False if it comes from cross-products, which leave it half the digits.
    """

    design: Design
    array: np.ndarray
    is_exact: bool = True

    @property
    def size(self) -> int:
        """How many columns X has."""
        return len(self.array) - FIRST - 1

    @property
    def weight(self) -> float:
        return float(self.array[TOTALS, FADED])

    @property
    def centres(self) -> np.ndarray:
        return self.array[CENTRES, : self.size + 1]

    @property
    def averages(self) -> np.ndarray:
        """The weighted mean of each column, as it is measured."""
        return self.array[FIRST if self.design.has_intercept else MEANS, : self.size]

    @property
    def typical(self) -> np.ndarray:
        """The root mean square of each raw column, over all the rows ever seen."""
        array, size = self.array, self.size
        spread = np.sqrt(array[SQUARES, :size] / (array[TOTALS, UNFADED] or 1.0))
        return np.asarray(np.hypot(array[MEANS, :size], spread))

    @property
    def unfaded_weight(self) -> float:
        return float(self.array[TOTALS, UNFADED])

    @property
    def target_variance(self) -> float:
        """Over all the rows ever seen."""
        return float(self.array[SQUARES, self.size] / (self.array[TOTALS, UNFADED] or 1.0))

    def _copy(self) -> "Factor":
        array = aligned_zeros(*self.array.shape)
        array[:] = self.array
        return Factor(self.design, array, self.is_exact)

    def _with(self, other: np.ndarray, fading: float) -> "Factor":
        """This factor faded, with another's rows."""
        total, place, fadings = self._copy(), np.zeros(1, np.intp), np.array([[fading, 1.0]])
        fixed = fixed_columns_of(self.design), new_scratch(self.design)
        summaries.merge_each(total.array[None], place, other[None], fadings, *fixed)
        return total

    def __add__(self, other: "Factor") -> "Factor":
        return self._with(other.array, 1.0)

    def faded(self, fading: float) -> "Factor":
        return self._with(new_factors(self.design, 1)[0], fading)

    def reweighted(self, multiple: float) -> "Factor":
        """As if every row had been given a weight so many times as large."""
        other = self._copy()
        other.array[[PIVOTS, SQUARES, TOTALS]] *= multiple
        return other

    def recentred(self, centres: np.ndarray) -> "Factor":
        moved = self._copy()
        summaries.recentre(moved.array, fixed_columns_of(self.design), centres.copy())
        return moved

    def widened(self, design: Design) -> "Factor":
        """The same rows under a design with more levels."""
        wider = new_factors(design, 1)
        Widening(self.design, design).copy_summaries(self.array[None], wider)
        return Factor(design, wider[0], self.is_exact)

    def without(self, columns: np.ndarray) -> "Factor":
        """The same rows with zeros in these columns."""
        if not len(columns):
            return self
        reduced = self._copy()
        summaries.leave_out(reduced.array, columns, new_scratch(self.design))
        return reduced

    def with_rows(self, places: np.ndarray, rows: np.ndarray, weight: float) -> "Factor":
        """The factor of other rows, which are those of D^½U at these places and 0 elsewhere."""
        other = self._copy()
        array, roots = other.array, rows[np.arange(len(places)), places]
        array[PIVOTS], array[FIRST:], array[TOTALS, FADED] = 0.0, 0.0, weight
        array[PIVOTS, places] = roots**2
        array[FIRST + places, : self.size + 1] = rows / np.where(roots, roots, 1.0)[:, None]
        return other

    def arrays(self) -> Arrays:
        return arrays_of(self.array[None])

    @classmethod
    def restored(cls, design: Design, arrays: Arrays, prefix: str) -> "Factor":
        factors = new_factors(design, 1)
        fill(factors, read_factors(design, arrays, 1, prefix))
        return cls(design, factors[0])


def factors_of_products(
    design: Design, centres: np.ndarray, products: np.ndarray, moments: Moments
) -> np.ndarray:
    """The Cholesky factors of a stack of cross-products, of columns measured from centres."""
    factors, size = new_factors(design, len(products)), products.shape[-1]
    gaps = fixed_columns_of(design).traits[:, INDICATOR]
    # Among the raw values a missing number is 0, rather than its centre.
    missing = np.where(gaps, moments.averages[..., gaps], 0.0)
    factors[:, MEANS, :size] = moments.averages + moments.centres * (1 - missing)
    squares = moments.squares + moments.centres**2 * moments.weight * missing * (1 - missing)
    factors[:, SQUARES, :size], factors[:, TOTALS, :2] = np.maximum(squares, 0.0), moments.weight
    factors[:, CENTRES, :size], factors[:, FIRST:, :size] = centres, products
    least = _DEPENDENT * np.abs(np.diagonal(products, axis1=1, axis2=2))
    least[:, -1] = 0.0
    cholesky.factor_semidefinite(factors, np.ascontiguousarray(least))
    return factors


class FactorAccumulator:
    """The factor of the blocks of one call."""

    def __init__(self, design: Design) -> None:
        self._design, self._array = design, new_factors(design, 1)[0]
        self._scratch = new_scratch(design)

    def add(self, block: RowBlock, faded: np.ndarray) -> None:
        """Add raw rows at these weights. The block stays as it is."""
        size = len(self._array) - FIRST - 1
        rows = aligned_zeros(len(faded), self._array.shape[1])
        rows[:, :size], rows[:, size] = block.matrix[:, :size], block.matrix[:, self._design.size]
        parts = rows, block.status, block.weights.copy(), faded.copy(), self._scratch
        folding.fold_block(self._array, fixed_columns_of(self._design), *parts)

    def total(self) -> Factor:
        return Factor(self._design, self._array)


def upper_entries(factors: np.ndarray) -> tuple[slice, np.ndarray, np.ndarray]:
    """The index of what lies above the diagonal of each U in a stack."""
    rows, columns = np.triu_indices(factors.shape[1] - FIRST, 1)
    return slice(None), FIRST + rows, columns


def set_triangles(factors: np.ndarray, pivots: np.ndarray, upper: np.ndarray) -> None:
    diagonal = np.arange(pivots.shape[1])
    factors[:, PIVOTS, diagonal], factors[upper_entries(factors)] = pivots, upper
    factors[:, FIRST + diagonal, diagonal] = pivots != 0


def arrays_of(factors: np.ndarray) -> Arrays:
    """A stack of factors, as a model file has it."""
    arrays = {name: factors[:, row, : factors.shape[1] - FIRST] for name, row in _VECTORS.items()}
    return arrays | {"factor": factors[upper_entries(factors)], "weights": factors[:, TOTALS, :2]}


def read_factors(design: Design, arrays: Arrays, count: int, prefix: str = "") -> Arrays:
    """The checked `arrays_of` so many factors."""
    columns = fixed_size(design) + 1
    entries = columns * (columns - 1) // 2
    found = read_arrays(_ARRAYS, arrays, prefix, count=count, columns=columns, entries=entries)
    faded, unfaded = found["weights"].T
    require(faded <= unfaded * (1 + 1e-6), "its weight has grown by fading")
    check_triangles(found["pivots"], found["factor"])
    return found


def check_triangles(pivots: np.ndarray, upper: np.ndarray) -> None:
    """Refuse saved factors whose cross-products would overflow."""
    with np.errstate(over="ignore", invalid="ignore"):
        squares = pivots[:, np.triu_indices(pivots.shape[1], 1)[0]] * upper * upper
    require(squares <= SIZE.most, "its factor holds an impossible number")


def fill(factors: np.ndarray, found: Arrays) -> None:
    """Fill a stack of empty factors from `read_factors`."""
    for name, row in _VECTORS.items():
        factors[:, row, : factors.shape[1] - FIRST] = found[name]
    factors[:, TOTALS, :2] = found["weights"]
    set_triangles(factors, found["pivots"], found["factor"])
