"""A smooth's B-splines, turned into columns whose coefficients are independent beforehand.

The prior is that of P-splines (Eilers and Marx 1996): second differences of the coefficients are
Normal. A curve is split into a constant, a line and bends, each with a variance of its own, and a
surface is the product of its margins' lines and bends, as in a smoothing-spline ANOVA (Gu 2013).
Lines and bends average zero over the rows, so the intercept and the curves keep their meaning.

A curve also has a rough part: a random walk whose pace follows the density of the rows. It gives
detail where the rows crowd, as knots at quantiles would, and it takes up small jumps, which bends
could follow only by swinging wildly past the ends.
"""

import math
from dataclasses import dataclass
from functools import cache
from itertools import groupby

import numpy as np

from bayestream._formula.design import Design
from bayestream._formula.knots import Knots
from bayestream._formula.layout import Block
from bayestream._linear.mixed.variance_components import SmoothHyperpriors

# The hyperprior's shape a for each kind of variance; see `variance_components`. Lines are hardly
# shrunk, and a surface that the rows do not ask for keeps a fraction of a degree of freedom. The
# tables of benchmarks/smooths.py chose the last of these.
_SHAPES = {"constant": 1.0, "line": 1.0, "bends": 0.5, "rough": 0.2, "surface": 0.2, "levels": 1.0}
# A variance's sparsity penalty is at most this times the logarithm of how many there are of its
# kind, and half that when the rows are this many times all the variances. Chosen on those tables,
# which it costs about 1% in error, and on short, wide simulated ones, whose error it halves.
_SPARSITIES = {
    "constant": 0.0,
    "line": 0.5,
    "bends": 1.0,
    "rough": 1.0,
    "surface": 1.0,
    "levels": 0.5,
}
_ROWS_A_VARIANCE = 3.0
# A random walk is a sum of ever smaller cosines, and this many are kept. On those same tables, more
# gained nothing. A formula's curves share the second number, since a fit costs the cube of it.
_COSINES, _COSINES_IN_ALL, _LEAST_COSINES = 20, 120, 8
# The walk's variance between two steps is the root of the share of rows there, which serves sparse
# tails better than the share itself. Under this share it is linear, so rounding is not magnified.
_SLIGHT_SHARE = 1e-3
# A variance, in squared knot spacings, that is only the rounding of a column with one value.
_NO_SPREAD = 1e-13
# Past its ends a curve may bend at these distances, in knot spacings, each for a stretch so long.
_STRETCHES = np.append(1.0, 2.0 ** np.arange(30))
_HINGES = np.cumsum(_STRETCHES) - _STRETCHES / 2


@dataclass(frozen=True, eq=False)
class Piece:
    """One curve or surface, for one level if it has levels; or a pooled category.

    Attributes:
        term: Its term's name.
        source: Its columns among the design's.
        splines: How many of those are B-splines.
        mixing: Takes those to its independent columns.
        owners: Which variance each of these has, or -1 for a flat prior.
        bends: For a curve, which variance its bends have.
        unit: The usual size of the number that multiplies it, as z does in `s(x):z`; or 1.
    """

    term: str
    source: slice
    splines: int
    mixing: np.ndarray
    owners: np.ndarray
    bends: int | None
    unit: float

    def hinges(self, matrix: np.ndarray) -> np.ndarray | None:
        """Columns for the bends that a curve may take past its ends; None if no row is there."""
        if self.bends is None or self.splines < 4:
            return None
        size = self.splines
        splines = matrix[:, self.source][:, :size] / self.unit
        # B-splines sum to one, so their sum is what multiplies the curve, and its distances too.
        multipliers = splines.sum(axis=1, keepdims=True)
        signs, sizes = np.copysign(1.0, multipliers), np.abs(multipliers)
        position = signs * (splines @ np.arange(-1.0, size - 1))[:, None]
        beyond = np.hstack([-position, position - sizes * (size - 3)])
        if not (beyond > sizes * _HINGES[0]).any():
            return None
        hinges = np.maximum(beyond[..., None] - sizes[..., None] * _HINGES, 0) * np.sqrt(_STRETCHES)
        columns: np.ndarray = hinges.reshape(len(matrix), -1) * signs * _bends(size)[1]
        return columns


@cache
def _bends(size: int) -> tuple[np.ndarray, float]:
    """A root of the prior on coefficients, with a mean variance of 1; and a difference's spread."""
    if size < 3:
        return np.zeros((size, 0)), 0.0
    _, values, directions = np.linalg.svd(np.diff(np.eye(size), 2, axis=0), full_matrices=False)
    spread = float(np.sqrt(size / np.sum(values**-2.0)))
    return directions.T * (spread / values), spread


def _line_and_bends(products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From one margin's cross-products, its standardised line, and bends that are clear of it."""
    shares = products / (products.sum() or 1.0)
    means, line = shares.sum(axis=0), np.arange(len(shares), dtype=np.float64)
    line -= means @ line
    bends = _bends(len(shares))[0]
    bends = bends - means @ bends
    if (variance := line @ shares @ line) > _NO_SPREAD:
        line /= np.sqrt(variance)
        bends -= np.outer(line, line @ shares @ bends)
    return line[:, None], bends


def _steps(knots: Knots) -> np.ndarray:
    """The coefficients of functions that rise from 0 to 1, in the order in which they do."""
    steps = np.tri(knots.size, knots.splines, dtype=np.float64)
    steps[knots.splines :] = 0.0
    if not knots.scales:
        return steps[:, 1:]
    signs = np.sign([scale for scale, _ in knots.scales])
    fine = steps[:, :1] * (signs > 0) - 1.5 * signs * np.eye(knots.size)[:, knots.splines :]
    zero = 1 - round(knots.start / knots.spacing)
    return np.hstack([steps[:, 1:zero], fine, steps[:, zero + 2 :]])


def _rough(knots: Knots, means: np.ndarray, cosines: int) -> np.ndarray:
    """A root of the prior on a random walk's coefficients, given the mean of each column."""
    steps = _steps(knots)
    shares = np.maximum(-np.diff(means @ steps, prepend=1.0, append=0.0), 0.0)
    paces = shares / np.sqrt(shares + _SLIGHT_SHARE)
    places, orders = (np.cumsum(paces) - paces / 2) / paces.sum(), np.arange(1, 1 + cosines)
    rough: np.ndarray = steps @ np.diff(np.cos(np.pi * np.outer(places, orders)) / orders, axis=0)
    return rough


def _curve(knots: Knots, products: np.ndarray, cosines: int) -> dict[str, np.ndarray]:
    """From a curve's cross-products, the coefficients of each kind of its columns."""
    size = knots.splines
    line, bends = (
        np.vstack([part, np.zeros((knots.size - size, part.shape[1]))])
        for part in _line_and_bends(products[:size, :size])
    )
    constant = 1.0 * (np.arange(knots.size) < size)[:, None]
    shares = products / (products[:size, :size].sum() or 1.0)
    means = shares[:size].sum(axis=0)
    rough = _rough(knots, means, cosines)
    rough -= constant * (means @ rough) + line * (line.T @ shares @ rough)
    return {"line": line, "bends": bends, "rough": rough, "constant": constant}


def pieces_of(
    design: Design, products: np.ndarray, pooled: list[Block], is_flat: bool
) -> tuple[list[Piece], SmoothHyperpriors]:
    """The design's smooths, given its cross-products, then the pooled categories; and hyperpriors.

    The levels of a term share their variances and their centring.
    """
    pieces: list[Piece] = []
    kinds: list[str] = []
    present = {block.identity for block in design.blocks}
    weight = max(float(products[-1, -1]), 0.0)
    terms = {term.name: term for term in design.terms}
    curves = sum(len(block.knots) == 1 for block in design.blocks) or 1
    cosines = min(max(_COSINES_IN_ALL // curves, _LEAST_COSINES), _COSINES)
    by_term = sorted(design.smooths, key=lambda smooth: smooth.term)
    for name, found in groupby(by_term, key=lambda smooth: smooth.term):
        smooths = list(found)
        sizes = [knots.splines for knots in smooths[0].knots]
        own = np.sum([products[smooth.columns, smooth.columns] for smooth in smooths], axis=0)
        blocks = terms[name].blocks
        if len(sizes) == 1:
            parts = _curve(smooths[0].knots[0], own, cosines)
            if all(block.lowered(block.smooth) in present for block in blocks if block.smooth):
                del parts["constant"]
        else:
            # B-splines sum to 1, so summing over one margin leaves the other's cross-products.
            margins = (own.reshape(sizes * 2).sum(axis=other) for other in ((1, 3), (0, 2)))
            first, second = (np.hstack(_line_and_bends(margin)) for margin in margins)
            parts = {"surface": np.kron(first, second)}
        places = {}
        for kind in parts:
            places[kind] = -1 if is_flat and kind in ("constant", "line") else len(kinds)
            kinds += [kind] * (places[kind] >= 0)
        owners = np.repeat(list(places.values()), [part.shape[1] for part in parts.values()])
        is_multiplied = any(block.smooth and len(block.powers) > 1 for block in blocks)
        squares = own[: math.prod(sizes), : math.prod(sizes)].sum() if is_multiplied else 0.0
        unit = math.sqrt(squares / weight) if min(squares, weight) > 0 else 1.0
        shared = sizes[0], np.hstack(list(parts.values())) / unit, owners, places.get("bends"), unit
        pieces += [Piece(name, one.columns, *shared) for one in smooths]
    for block in pooled:
        start, size = design.starts[block.identity], block.size(design.levels)
        source, owners = slice(start, start + size), np.full(size, len(kinds))
        pieces.append(Piece(block.categories[0], source, 0, np.eye(size), owners, None, 1.0))
        kinds.append("levels")
    return pieces, _priors(kinds, weight)


def _priors(kinds: list[str], weight: float) -> SmoothHyperpriors:
    scarcity = 1 / (1 + (weight / (_ROWS_A_VARIANCE * max(len(kinds), 1))) ** 2)
    sparsities = [scarcity * _SPARSITIES[kind] * math.log(kinds.count(kind)) for kind in kinds]
    shapes = [_SHAPES[kind] for kind in kinds]
    return SmoothHyperpriors(np.array(shapes), np.array(sparsities), math.log1p(weight))
