"""A smooth's detail: what is too quick for its coarse knots, and whether the rows have any.

Detail is a stationary Gaussian process, written as cosines on a box a little wider than the span
(Solin and Särkkä 2020, "Hilbert space methods for reduced-rank Gaussian process regression"). Its
frequencies are cut into *bands* an octave wide, each with a variance component of its own, so REML
learns the spectrum. The cosines are coefficients of the fine B-splines, which the summary has.

A band is solved only once a score test of its variance asks for it (Lin 1997, "Variance component
testing in generalised linear models with random effects"). With D its columns and e the residuals
of the fit without it, the test compares

    U = ‖DᵀWe‖² / σ²        with a scaled χ² of mean tr V and variance 2 tr V²,        V = DᵀWD.

A model may understate its noise: large weights often stand for no real repeats, and counts are
often overdispersed. Noise would then pass for detail. But it raises U / tr V alike in all bands, so
in those cases a band must also stand out from one of the quickest, in an F test.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache

import numpy as np
from scipy import special

from bayestream._formula.knots import Knots

# The frequency at which the first band starts, in half waves over the span, for a curve and for a
# surface. The coarse knots follow anything slower.
_SLOWEST = {1: 8.0, 2: 2.0}
MOST_BANDS = 5
# How far the box reaches past each end of the span, as a share of it.
_MARGIN = 0.1
# The tests' level for each band. If the coarse knots are nearly used up, the slowest bands are
# likely to be needed, and have the second. Simulated waves, bumps and jumps chose these.
_LEVEL, _LENIENT_LEVEL, _SLOWEST_BANDS = 1e-3, 0.1, 2
# A band with under this share of the strongest one's statistic may have only its leakage, and waits
# until that one has been fitted.
_LEAKAGE = 0.25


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
    frequencies, cosines = zip(*(_cosines(side.pieces) for side in knots), strict=True)
    for axis in axes:
        margin = means.sum(axis=tuple(set(axes) - {axis}))
        waves.append(cosines[axis] - margin @ cosines[axis])
    radii = np.linalg.norm(np.meshgrid(*frequencies, indexing="ij"), axis=0)
    found, fastest = [], max(side.pieces for side in knots)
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


class _ScoreTest:
    """That of one band, which the levels of a term share; see `quickest_needed`.

    Attributes:
        ratio: U / tr V.
    """

    def __init__(
        self, band: np.ndarray, scores: np.ndarray, products: Sequence[np.ndarray]
    ) -> None:
        self._band, self._halves = band, [gram @ band for gram in products]
        self._mean = math.fsum(np.vdot(band, half) for half in self._halves)
        self.ratio = np.square(scores @ band).sum() / self._mean if self._mean > 0 else 0.0

    @cached_property
    def degrees(self) -> float:
        shares = (self._band.T @ half / self._mean for half in self._halves)
        return 1 / math.fsum(np.vdot(share, share) for share in shares)

    def rejects(self, level: float, reference: "_ScoreTest | None") -> bool:
        if self.ratio <= 1 or special.chdtrc(self.degrees, self.degrees * self.ratio) > level:
            return False
        if reference is None or reference.ratio <= 1:
            return True
        ratio = self.ratio / reference.ratio
        return bool(special.fdtrc(self.degrees, reference.degrees, ratio) < level)


def quickest_needed(
    candidates: Mapping[int, np.ndarray],
    scores: np.ndarray,
    products: Sequence[np.ndarray],
    is_saturated: bool,
    may_be_overdispersed: bool,
) -> int | None:
    """The number of the quickest band that the residuals ask for, if there is one.

    Args:
        candidates: The columns of each band that the fit lacks, by its number.
        scores: For each level of the term, the B-splines' products with the residuals, over σ.
        products: For each level, the B-splines' cross-products.
        is_saturated: Whether the fit has used most of the freedom of the coarse knots.
        may_be_overdispersed: Whether the model may understate the noise.
    """
    tests = {at: _ScoreTest(band, scores, products) for at, band in candidates.items() if band.size}
    strongest = max((test.ratio for test in tests.values()), default=0.0)
    for number, test in reversed(tests.items()):
        level = _LENIENT_LEVEL if is_saturated and number < _SLOWEST_BANDS else _LEVEL
        others = [other for other in tests.values() if other is not test]
        if test.ratio < _LEAKAGE * strongest or (may_be_overdispersed and not others):
            continue
        if test.rejects(level, others[-1] if may_be_overdispersed else None):
            return number
    return None
