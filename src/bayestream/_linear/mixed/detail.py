"""A smooth's detail: what is too quick for its coarse knots, and whether the rows have any.

Detail is a stationary Gaussian process, written as cosines on a box a little wider than the span
(Solin and Särkkä 2020, "Hilbert space methods for reduced-rank Gaussian process regression"). Its
frequencies are cut into *bands* an octave wide, each with a variance component of its own, so REML
learns the spectrum. The cosines are coefficients of the fine B-splines, which the summary has.

A band is solved only once a score test of its variance asks for it (Lin 1997, "Variance component
testing in generalised linear models with random effects"). With D its columns and e the residuals
of the fit without it, the test compares

    U = ‖DᵀWe‖² / σ²        with a scaled χ² of mean tr V and variance 2 tr V²,        V = DᵀWD.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy import special

from bayestream._formula.knots import Knots

# The frequency at which the first band starts, in half waves over the span, for a curve and for a
# surface. The coarse knots follow anything slower.
_SLOWEST = {1: 8.0, 2: 2.0}
# How far the box reaches past each end of the span, as a share of it.
_MARGIN = 0.1
# The score test's level for each band. A false alarm costs time and little else, and the slow bands
# cost least. Simulated waves, bumps and jumps chose these.
_LEVELS = (0.03, 0.01, 0.003, 0.001, 0.0003)
MOST_BANDS = len(_LEVELS)


@lru_cache(maxsize=32)
def _cosines(pieces: int) -> tuple[np.ndarray, np.ndarray]:
    """The frequencies that this many pieces can hold, and the B-spline coefficients of each."""
    width, places = 1 + 2 * _MARGIN, np.arange(-1.0, pieces + 2) / pieces
    # Detail is level at the ends, so that past them it is the trend that goes on, not a ripple.
    places[[0, -1]] = places[[2, -3]]
    frequencies = np.arange(1, int(pieces * width) + 1) / width
    return frequencies, np.cos(np.pi * np.outer(places + _MARGIN, frequencies))


def bands(knots: Sequence[Knots], means: np.ndarray, which: range) -> list[np.ndarray]:
    """For each of these bands, the coefficients of its columns, with a mean prior variance of 1.

    Args:
        knots: The fine ones of each argument.
        means: The mean of each B-spline over the rows, with an axis for each argument.
        which: Counted from the slowest. One that the knots cannot hold has no columns.
    """
    if not which:
        return []
    axes, waves = range(len(knots)), []
    frequencies, cosines = zip(*(_cosines(own.pieces) for own in knots), strict=True)
    for axis in axes:
        margin = means.sum(axis=tuple(set(axes) - {axis}))
        waves.append(cosines[axis] - margin @ cosines[axis])
    radii = np.linalg.norm(np.meshgrid(*frequencies, indexing="ij"), axis=0)
    found, fastest = [], max(own.pieces for own in knots)
    for band in which:
        lowest = _SLOWEST[len(knots)] * 2**band
        chosen = np.nonzero((lowest < radii) & (radii <= min(2 * lowest, fastest)))
        # Within a band, power falls as a random walk's does.
        powers = radii[chosen] ** -(1.0 + len(knots))
        columns = np.sqrt(2 ** len(knots) * powers / powers.sum())[None]
        for wave, numbers in zip(waves, chosen, strict=True):
            cells = len(columns) * len(wave)
            columns = (columns[:, None] * wave.take(numbers, axis=1)).reshape(cells, len(numbers))
        found.append(columns)
    return found


def is_needed(
    number: int, band: np.ndarray, scores: np.ndarray, products: Sequence[np.ndarray]
) -> bool:
    """The score test of one band, which the levels of a term share.

    Args:
        number: Which it is.
        band: Its columns.
        scores: For each level, a row of the B-splines' products with the residuals, over σ.
        products: For each level, the B-splines' cross-products.
    """
    statistic, halves = np.square(scores @ band).sum(), [own @ band for own in products]
    mean = sum(np.vdot(band, half) for half in halves)
    if not statistic > mean > 0:
        return False
    degrees = 1 / math.fsum(np.square(band.T @ half / mean).sum() for half in halves)
    return bool(special.chdtrc(degrees, degrees * statistic / mean) < _LEVELS[number])
