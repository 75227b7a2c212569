"""The fixed columns that the equations are solved in: the plain ones, then the smooths'."""

from functools import cached_property
from itertools import accumulate

import numpy as np

from bayestream._linear.centring import centring_of
from bayestream._linear.reported import reported_columns
from bayestream._linear.smooths import pieces_of
from bayestream._linear.summary import Summary
from bayestream._linear.variances import Covariance

# A column with no prior is dependent if the earlier ones leave less than this of its squares.
_DEPENDENT = 1e-11
# A row leans on what the rows learned leave open if it has more than this share in it.
_OPEN = 1e-4


class Basis:
    """How columns are centred, mixed and scaled. All of it is read from one summary.

    Attributes:
        plain: The design's columns that are in no smooth.
        pieces: The smooths.
        places: Each one's fixed columns.
        owners: For each fixed column, which variance of a smooth it has, or -1.
        priors: Those of the smooths' variances.
    """

    def __init__(self, shape: Summary, is_flat: bool) -> None:
        self.shape, self.design = shape, shape.design
        self.centring = centring_of(self.design)
        self.pieces, self.priors = pieces_of(self.design, shape.products, is_flat)
        self.plain = np.flatnonzero(shape.is_plain)
        ends = list(accumulate((len(p.owners) for p in self.pieces), initial=len(self.plain)))
        self.places = list(map(slice, ends, ends[1:]))
        # LAPACK refuses an empty matrix, so a model of groups alone gets one column of zeros.
        self.size = max(ends[-1], 1)
        self.owners = np.full(self.size, -1)
        for piece, place in zip(self.pieces, self.places, strict=True):
            self.owners[place] = piece.owners

    def fixed(self, centred: np.ndarray) -> np.ndarray:
        """The fixed columns, from a matrix whose first columns are the design's, centred."""
        fixed = np.zeros((len(centred), self.size))
        fixed[:, : len(self.plain)] = centred[:, self.plain]
        for piece, place in zip(self.pieces, self.places, strict=True):
            fixed[:, place] = centred[:, piece.source] @ piece.mixing
        return fixed

    def spread_out(self, coefficients: np.ndarray) -> np.ndarray:
        """Coefficients of the fixed columns, along the first axis, as those of the design's."""
        own = np.zeros((self.design.size, *coefficients.shape[1:]))
        own[self.plain] = coefficients[: len(self.plain)]
        for piece, place in zip(self.pieces, self.places, strict=True):
            own[piece.source] = piece.mixing @ coefficients[place]
        return own

    def dense(self, columns: np.ndarray) -> np.ndarray:
        """The target and the fixed columns, from a matrix with a summary's columns."""
        return np.column_stack([columns[:, self.design.size], self.fixed(columns)])

    def reported(self, drop_first_levels: bool) -> np.ndarray:
        """The design's plain columns that a posterior names, in the users' order."""
        columns = reported_columns(self.design, self.shape.used, drop_first_levels)
        return columns[np.isin(columns, self.plain)]

    @cached_property
    def covariances(self) -> tuple[Covariance, ...]:
        covariances = []
        for group, sums in zip(self.design.groups, self.shape.factors, strict=True):
            free, standard = np.zeros((sums.terms, sums.terms), dtype=bool), np.eye(sums.terms)
            for block in map(list, group.correlated):
                free[np.ix_(block, block)] = True
                if 0 not in block:
                    # A slope that is independent of the intercept is so at its own origin.
                    standard[0, block] = sums.centres[block]
            squares = np.diagonal(standard.T @ sums.own.sum(axis=-1) @ standard)
            scales = np.sqrt(np.maximum(squares, 0) / (self.shape.weight or 1.0))
            covariances.append(Covariance(np.tril(free), standard / np.where(scales, scales, 1.0)))
        return tuple(covariances)


class Aliases:
    """Fixed columns with no prior that others span, as the first level of a category is.

    They are left out of the equations. A row that needs one has an infinite band.

    Attributes:
        kept: Whether each fixed column stays in.
        directions: For each that does not, the combination of fixed columns that has been zero.
        expected: Whether each of those is one that a posterior does not name.
    """

    def __init__(self, basis: Basis, products: np.ndarray, is_flat: np.ndarray) -> None:
        named = np.ones(basis.size, dtype=bool)
        if is_flat[1 : len(basis.plain)].any():
            named[: len(basis.plain)] = np.isin(basis.plain, basis.reported(drop_first_levels=True))
        squares = np.diagonal(products).copy()
        # A smooth's line is standardised, so its squares are the weight unless it never varied.
        squares[len(basis.plain) :] = np.maximum(squares[len(basis.plain) :], basis.shape.weight)
        candidates = np.flatnonzero(is_flat & named)
        among = products[np.ix_(candidates, candidates)]
        spanning = candidates[_independent(among, _DEPENDENT * squares[candidates])]
        self.kept = ~is_flat
        self.kept[spanning] = True
        dropped = np.flatnonzero(~self.kept)
        self.directions = np.zeros((basis.size, len(dropped)))
        self.directions[dropped, np.arange(len(dropped))] = 1.0
        self.expected = ~named[dropped]
        self._sizes = np.sqrt(np.maximum(squares, 0) / (basis.shape.weight or 1.0))
        self._dropped = dropped
        if len(dropped) and len(spanning):
            sizes = self._sizes[spanning, None]
            among = products[np.ix_(spanning, spanning)] / (sizes * sizes.T)
            shares = np.linalg.solve(among, products[np.ix_(spanning, dropped)] / sizes)
            shares[np.abs(shares) < _OPEN**2 * self._sizes[dropped]] = 0.0
            self.directions[spanning] = -shares / sizes

    def are_open(self, fixed: np.ndarray, as_named: bool = False) -> np.ndarray:
        """Whether the rows learned leave each of these combinations of fixed columns unknown.

        With `as_named`, the columns that a posterior leaves out have coefficients of 0.
        """
        directions = self.directions[:, ~self.expected] if as_named else self.directions
        bounds = np.abs(fixed) @ np.abs(directions)
        if not as_named:
            bounds += _OPEN * self._sizes[self._dropped]
        is_open: np.ndarray = (np.abs(fixed @ directions) > _OPEN * bounds).any(axis=1)
        return is_open


def _independent(products: np.ndarray, least: np.ndarray) -> np.ndarray:
    """Which columns have more than their least left, once the earlier ones are taken out."""
    lower = np.zeros_like(products)
    for column in range(len(products)):
        left = products[column:, column] - lower[column:, :column] @ lower[column, :column]
        if left[0] > least[column]:
            lower[column:, column] = left / np.sqrt(left[0])
    independent: np.ndarray = np.diagonal(lower) > 0
    return independent
