"""The sums that tie each level of the largest group to the dense columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from bayestream._linear.mixed import stacks


@dataclass(frozen=True, eq=False)
class EliminatedGroup:
    """For each level, ZᵀZ and B = Zᵀ[dense columns], where Z has the group's own few columns.

    Attributes:
        place: Which of the design's groups it is.
        within: ZᵀZ, of shape (terms, terms, levels).
        full: The last columns of B, of shape (terms, columns, levels).
        scattered: The rest of B, which is mostly 0: for each term a sparse (levels, columns) array.
            Empty if `full` has every column.
    """

    place: int
    within: np.ndarray
    full: np.ndarray
    scattered: tuple[Any, ...]

    def products(self, weights: np.ndarray) -> np.ndarray:
        """The sum over levels of BᵀWB, for a stack of symmetric W."""
        weighted = stacks.product(weights, self.full)
        corner: np.ndarray = sum(b @ wb.T for b, wb in zip(self.full, weighted, strict=True))  # type: ignore[assignment]
        if not self.scattered:
            return corner
        side = sum(b.T @ wb.T for b, wb in zip(self.scattered, weighted, strict=True))
        rest = sum(
            b.T @ _combined(self.scattered, row)
            for b, row in zip(self.scattered, weights, strict=True)
        )
        return np.block([[rest.toarray(), side], [np.transpose(side), corner]])  # type: ignore[union-attr]

    def times(self, vector: np.ndarray) -> np.ndarray:
        """Each level's B times a vector, of shape (terms, levels)."""
        first = len(vector) - self.full.shape[1]
        result: np.ndarray = vector[first:] @ self.full
        for term, part in enumerate(self.scattered):
            result[term] += part @ vector[:first]
        return result

    def rows(self, levels: np.ndarray, weights: np.ndarray) -> tuple[Any, np.ndarray]:
        """wᵀB for some levels, given w as (terms, rows): the scattered and the full part."""
        full = np.einsum("ar,acr->rc", weights, self.full[:, :, levels])
        parts = tuple(part[levels] for part in self.scattered)
        return _combined(parts, weights) if parts else None, full


def _combined(parts: tuple[Any, ...], weights: np.ndarray) -> Any:
    """The sum of sparse arrays, each with its rows weighted."""
    first, *others = (
        sparse.csr_array(
            (part.data * np.repeat(weight, np.diff(part.indptr)), part.indices, part.indptr),
            shape=part.shape,
        )
        for part, weight in zip(parts, weights, strict=True)
    )
    return sum(others, first)
