"""The sums that tie each level of the largest factor to the dense columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from bayestream._linear import stacks


@dataclass(frozen=True, eq=False)
class Largest:
    """For each level, ZᵀZ and B = Zᵀ[dense columns], where Z has the factor's own few columns.

    Attributes:
        place: Which of the design's factors it is.
        own: ZᵀZ, of shape (terms, terms, levels).
        full: The first columns of B, of shape (terms, columns, levels).
        scattered: The rest of B, which is mostly 0: for each term a sparse (levels, columns) array.
            Empty if `full` has every column.
    """

    place: int
    own: np.ndarray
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
        return np.block([[corner, np.transpose(side)], [side, rest.toarray()]])  # type: ignore[union-attr]

    def times(self, vector: np.ndarray) -> np.ndarray:
        """Each level's B times a vector, of shape (terms, levels)."""
        width = self.full.shape[1]
        result: np.ndarray = vector[:width] @ self.full
        for term, part in enumerate(self.scattered):
            result[term] += part @ vector[width:]
        return result

    def rows(self, levels: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, Any]:
        """wᵀB for each of some levels, given w as (terms, rows): the full part, and the rest."""
        full = np.einsum("ar,acr->rc", weights, self.full[:, :, levels])
        parts = tuple(part[levels] for part in self.scattered)
        return full, _combined(parts, weights) if parts else None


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
