"""The random effects that lie among the design's columns: smooths, and pooled categories."""

from collections.abc import Collection, Mapping
from functools import cached_property
from itertools import accumulate

import numpy as np

from bayestream._formula.design import Design
from bayestream._formula.layout import Block
from bayestream._linear.mixed import detail
from bayestream._linear.mixed.smooths import pieces_of
from bayestream._linear.prior import LinearPrior
from bayestream._linear.summary import Summary


class Basis:
    """Transforms those columns into ones whose coefficients are independent beforehand.

    Args:
        bands: How many bands of `detail` each term has.

    Attributes:
        pieces: The curves, surfaces and pooled categories.
        places: Each one's transformed columns.
        owners: For each transformed column, its variance component, or -1 for a flat prior.
        hyperpriors: Those of the components.
        pooled: The columns of the pooled categories, which lie among those of X.
    """

    def __init__(self, summary: Summary, prior: LinearPrior, bands: Mapping[str, int]) -> None:
        self._design = design = summary.design
        self.bands = bands
        pooled, is_flat = (
            _pooled_blocks(design) if prior.name == "auto" else [],
            prior.name == "flat",
        )
        self.pieces, self.hyperpriors = pieces_of(design, summary.products, pooled, is_flat, bands)
        ends = list(accumulate((len(piece.owners) for piece in self.pieces), initial=0))
        self.places = list(map(slice, ends, ends[1:]))
        nothing = np.empty(0, dtype=np.intp)
        self.owners = np.concatenate([nothing, *(piece.owners for piece in self.pieces)])
        self.pooled = np.concatenate([nothing, *(design.columns_of(b.identity) for b in pooled)])

    @cached_property
    def untried_bands(self) -> dict[str, dict[int, np.ndarray]]:
        """For each term that may have detail, the columns of the bands that it lacks."""
        found = {}
        for term, piece in {piece.term: piece for piece in self.pieces}.items():
            if piece.smooth is not None and term in self.bands:
                numbers = range(self.bands[term], detail.MOST_BANDS)
                columns = detail.bands(piece.smooth.knots, piece.means, numbers)
                found[term] = dict(
                    zip(numbers, (block / piece.unit for block in columns), strict=True)
                )
        return found

    def transformed(self, centred: np.ndarray) -> np.ndarray:
        """The transformed columns, from a matrix whose first columns are the design's."""
        transformed = np.empty((len(centred), len(self.owners)))
        for piece, place in zip(self.pieces, self.places, strict=True):
            transformed[:, place] = centred[:, piece.source] @ piece.transform
        return transformed

    def untransformed(self, coefficients: np.ndarray) -> np.ndarray:
        """Coefficients of the transformed columns as those of the design's."""
        found = np.zeros(self._design.size)
        for piece, place in zip(self.pieces, self.places, strict=True):
            found[piece.source] = piece.transform @ coefficients[place]
        return found

    def hinges(self, centred: np.ndarray, terms: Collection[str] | None) -> dict[int, np.ndarray]:
        """By each piece's place, its bends past its ends, if any of these rows lie there."""
        found = (
            (place, piece.hinges(centred))
            for place, piece in enumerate(self.pieces)
            if terms is None or piece.term in terms
        )
        return {place: columns for place, columns in found if columns is not None}


def _pooled_blocks(design: Design) -> list[Block]:
    """The categories that `s(.)` brings in. One that the formula names elsewhere stays fixed."""
    terms = design.formula.noise if design.is_noise else design.formula.terms
    dotted = (term[0] for term in terms if len(term) == 1 and term[0].basis == "s.")
    names = {part[1] for factor in dotted for part in factor.argument[1:]}
    names -= {factor.bare_column for term in terms for factor in term}
    for block in design.blocks:
        if len(block.parts) > 1:
            names -= set(block.categories)
    return [block for block in design.blocks if names.intersection(block.categories)]
