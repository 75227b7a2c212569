"""A smooth's B-splines, turned into columns whose coefficients are independent beforehand.

The prior is that of P-splines (Eilers and Marx 1996): second differences of the coefficients are
Normal. A curve is split into a constant, a line and bends, each with a variance of its own, and a
surface is the product of its margins' lines and bends, as in a smoothing-spline ANOVA (Gu 2013).
Lines and bends average zero over the rows, so the intercept and the curves keep their meaning.

A curve also has a random walk, whose pace follows the density of the rows. It gives detail where
the rows crowd, as knots at quantiles would, and it takes up small jumps, which bends could follow
only by swinging wildly past the ends.

All that is on the coarse knots. Any bands of `detail` come after it.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, reduce
from itertools import groupby

import numpy as np

from bayestream._formula.design import Design
from bayestream._formula.knots import Knots
from bayestream._formula.layout import Block
from bayestream._formula.smooths import Smooth
from bayestream._linear.mixed import detail
from bayestream._linear.mixed.variance_components import SmoothHyperpriors

# For each kind of variance, its hyperprior's shape a and its sparsity; see `variance_components`.
# Lines are hardly shrunk, and a surface that the rows do not ask for keeps a fraction of a degree
# of freedom. The sparsity penalty is at most the second number times the logarithm of how many
# variances there are of the kind, and half that when the rows are `_ROWS_A_VARIANCE` times all the
# variances. The tables of benchmarks/smooths.py chose them, and short, wide simulated ones: the
# penalty costs the first about 1% in error, and halves the error of the second.
_HYPERPRIORS = {
    "constant": (1.0, 0.0),
    "line": (1.0, 0.5),
    "bends": (0.5, 1.0),
    "walk": (0.2, 1.0),
    "surface": (0.2, 1.0),
    "band": (0.2, 0.0),
    "levels": (1.0, 0.5),
}
_ROWS_A_VARIANCE = 3.0
# A random walk is a sum of ever smaller cosines, and this many are kept. On those same tables, more
# gained nothing. A formula's curves share the second number, since a fit costs the cube of it.
_COSINES, _COSINES_IN_ALL, _LEAST_COSINES = 20, 120, 8
# The walk's variance between two steps is the root of the share of rows there, which serves sparse
# tails better than the share itself. Under this share it is linear, so rounding is not magnified.
_SLIGHT_SHARE = 1e-3
# In `s(.)`, the mean square over its span that a smooth's departure from a line is expected to
# have, as a multiple of the variance that all smooths explain. The curves share the first number,
# and the surfaces the second, which is far larger since their corners may be empty. The same tables
# chose them.
_AMPLITUDES = {1: 0.5, 2: 150.0}
# A variance, in squared knot spacings, that is only the rounding of a column with one value.
_NO_SPREAD = 1e-13
# Past its ends a curve may bend at these distances, in knot spacings, each for a stretch so long.
_STRETCHES = np.append(1.0, 2.0 ** np.arange(30))
_HINGES = np.cumsum(_STRETCHES) - _STRETCHES / 2
# A distance past an end, in knot spacings, that is only rounding.
_AT_THE_END = 1e-9


@dataclass(frozen=True, eq=False)
class Piece:
    """One curve or surface, for one level if it has levels; or a pooled category.

    Attributes:
        term: Its term's name.
        source: Its columns among the design's.
        transform: Takes those to its independent columns.
        owners: Which variance each of these has, or -1 for a flat prior.
        smooth: None for a category.
        means: The mean of each B-spline over the rows, with an axis for each argument.
        bends: For a curve, which variance its bends have.
        bands: Which variances its bands of detail have.
        unit: The usual size of the number that multiplies it, as z does in `s(x):z`; or 1.
        amplitude: In `s(.)`, the quadratic form of its coefficients that is expected to stay within
            the variance that all smooths explain.
    """

    term: str
    source: slice
    transform: np.ndarray
    owners: np.ndarray
    smooth: Smooth | None = None
    means: np.ndarray = field(default_factory=lambda: np.empty(0))
    bends: int | None = None
    bands: Sequence[int] = ()
    unit: float = 1.0
    amplitude: np.ndarray | None = None

    @property
    def splines(self) -> slice:
        """The design's columns that are its B-splines."""
        return slice(self.source.start, self.source.start + self.means.size)

    def hinges(self, matrix: np.ndarray) -> np.ndarray | None:
        """Columns for what a curve may do past its ends; None if no row is there.

        They are its further bends, and then for each end a step, by which its detail starts afresh.
        """
        if self.smooth is None or self.bends is None:
            return None
        (fine,), (coarse,) = self.smooth.knots, self.smooth.coarse_knots
        places = np.arange(-1.0, fine.pieces + 2) * (fine.spacing / coarse.spacing)
        # B-splines sum to one, so their sum is what multiplies the curve, and its distances too.
        sums = matrix[:, self.splines] @ np.column_stack([np.ones(len(places)), places]) / self.unit
        signs, sizes = np.copysign(1.0, sums[:, :1]), np.abs(sums[:, :1])
        position = signs * sums[:, 1:]
        beyond = np.hstack([-position, position - sizes * coarse.pieces])
        if not (beyond > sizes * (_AT_THE_END if self.bands else _HINGES[0])).any():
            return None
        hinges = np.maximum(beyond[..., None] - sizes[..., None] * _HINGES, 0) * np.sqrt(_STRETCHES)
        steps = (beyond / _HINGES[0]).clip(0, sizes)
        return np.asarray(signs * np.hstack([hinges.reshape(len(matrix), -1), steps]))

    def hinge_spreads(self, log_variances: np.ndarray) -> np.ndarray:
        """The prior standard deviation of the coefficient of each of the `hinges`."""
        assert self.smooth is not None
        bend = _bends(self.smooth.coarse_knots[0].splines)[1] * np.exp(
            log_variances[self.bends] / 2
        )
        # The detail out there is independent of that at the end, which the mean keeps.
        step = np.sqrt(2 * np.exp(log_variances[list(self.bands)]).sum())
        return np.repeat([bend, step], [2 * len(_HINGES), 2])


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


def _random_walk(knots: Knots, means: np.ndarray, cosines: int) -> np.ndarray:
    """A root of the prior on a random walk's coefficients, given the mean of each column."""
    steps = _steps(knots)
    shares = np.maximum(-np.diff(means @ steps, prepend=1.0, append=0.0), 0.0)
    paces = shares / np.sqrt(shares + _SLIGHT_SHARE)
    places, orders = (np.cumsum(paces) - paces / 2) / paces.sum(), np.arange(1, 1 + cosines)
    walk: np.ndarray = steps @ np.diff(np.cos(np.pi * np.outer(places, orders)) / orders, axis=0)
    return walk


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
    walk = _random_walk(knots, means, cosines)
    walk -= constant * (means @ walk) + line * (line.T @ shares @ walk)
    return {"line": line, "bends": bends, "walk": walk, "constant": constant}


def _surface(knots: Sequence[Knots], products: np.ndarray) -> dict[str, np.ndarray]:
    # B-splines sum to 1, so summing over one margin leaves the other's cross-products.
    grid = products.reshape([side.splines for side in knots] * 2)
    first, second = (np.hstack(_line_and_bends(grid.sum(axis=other))) for other in ((1, 3), (0, 2)))
    return {"surface": np.kron(first, second)}


def _mean_square(parts: Mapping[str, np.ndarray], splines: int, size: int) -> np.ndarray:
    """That of all but the line, as a form in `size` coefficients. Splines stay near their own."""
    root = np.hstack(
        [columns[:splines] * (k not in ("line", "constant")) for k, columns in parts.items()]
    )
    return np.pad(root.T @ root / splines, (0, size - root.shape[1]))


def pieces_of(
    design: Design,
    products: np.ndarray,
    pooled: list[Block],
    is_flat: bool,
    bands: Mapping[str, int],
) -> tuple[list[Piece], SmoothHyperpriors]:
    """The design's smooths, given its cross-products, then the pooled categories; and hyperpriors.

    The levels of a term share their variances and their centring.
    """
    pieces: list[Piece] = []
    kinds: list[str] = []
    present = {block.identity for block in design.blocks}
    weight = max(float(products[-1, -1]), 0.0)
    terms = {term.name: term for term in design.terms}
    counts = Counter(len(block.knots) for block in design.blocks)
    cosines = min(max(_COSINES_IN_ALL // (counts[1] or 1), _LEAST_COSINES), _COSINES)
    by_term = sorted(design.smooths, key=lambda smooth: smooth.term)
    for name, found in groupby(by_term, key=lambda smooth: smooth.term):
        smooths, blocks = list(found), terms[name].blocks
        fine, coarse = smooths[0].knots, smooths[0].coarse_knots
        sums = reduce(np.add, (products[smooth.columns, smooth.columns] for smooth in smooths))
        shape = [knots.splines for knots in fine]
        totals = sums[: math.prod(shape), : math.prod(shape)].sum(axis=0)
        means = (totals / (totals.sum() or 1.0)).reshape(shape)
        if fine != coarse:
            coarsening = reduce(np.kron, map(Knots.conversion_to, fine, coarse))
            sums = coarsening.T @ sums @ coarsening
        parts = _curve(coarse[0], sums, cosines) if len(fine) == 1 else _surface(coarse, sums)
        if all(block.lowered(block.smooth) in present for block in blocks if block.smooth):
            parts.pop("constant", None)
        transform = np.hstack(list(parts.values()))
        transform = transform if fine == coarse else coarsening @ transform
        details = detail.bands(fine, means, range(bands.get(name, 0)))
        details = [np.pad(band, ((0, len(transform) - len(band)), (0, 0))) for band in details]
        places = []
        for kind in [*parts, *["band"] * len(details)]:
            places.append(-1 if is_flat and kind in ("constant", "line") else len(kinds))
            kinds += [kind] * (places[-1] >= 0)
        owners = np.repeat(places, [part.shape[1] for part in [*parts.values(), *details]])
        is_multiplied = any(block.smooth and len(block.powers) > 1 for block in blocks)
        squares = totals.sum() if is_multiplied else 0.0
        unit = math.sqrt(squares / weight) if min(squares, weight) > 0 else 1.0
        transform, amplitude = np.hstack([transform, *details]) / unit, None
        if not (smooths[0].is_named or is_flat):
            amplitude = _mean_square(parts, math.prod(side.splines for side in coarse), len(owners))
            amplitude *= counts[len(fine)] / _AMPLITUDES[len(fine)]
        bends = dict(zip(parts, places, strict=False)).get("bends")
        shared = means, bends, places[len(parts) :], unit, amplitude
        pieces += [Piece(name, one.columns, transform, owners, one, *shared) for one in smooths]
    for block in pooled:
        start, size = design.starts[block.identity], block.size(design.levels)
        source, owners = slice(start, start + size), np.full(size, len(kinds))
        pieces.append(Piece(block.categories[0], source, np.eye(size), owners))
        kinds.append("levels")
    return pieces, _hyperpriors(kinds, weight)


def _hyperpriors(kinds: list[str], weight: float) -> SmoothHyperpriors:
    scarcity = 1 / (1 + (weight / (_ROWS_A_VARIANCE * max(len(kinds), 1))) ** 2)
    shapes, sparsities = np.reshape([_HYPERPRIORS[kind] for kind in kinds], (-1, 2)).T
    counts = np.array([kinds.count(kind) for kind in kinds])
    return SmoothHyperpriors(shapes, scarcity * sparsities * np.log(counts), math.log1p(weight))
