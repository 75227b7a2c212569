"""Shocks that series share, with the correlations of their recent one-step errors.

Series often share their slow surprises, such as a recession, more than their quick ones, and it is
the slow ones that add up over the leads. So each series' standardised errors r are split into two
bands, by a pair of filters whose powers sum to 1 at every frequency:

    x_t = φ x_{t-1} + r_t,    slow_t = (1 - φ) x_t,    quick_t = √φ (x_t - x_{t-1}).

Within a band, let a series' errors at K steps be a row of L, scaled to length 1. Then L L' is the
sample correlation matrix, and L z has it for K standard normals z: a multiplier bootstrap. Nothing
of the size of series by series is ever formed. The z pass through the same filters over the steps
ahead, so the two bands sum to white noise for each series alone, as its own filter needs.

The errors are not centred, so a bias that the series share counts too.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

# φ. The slow band has the cycles longer than about 12 steps.
_PERSISTENCE = 0.6
# No error counts for more than this many standard deviations.
_WORST_ERROR = 4.0
# A step is used if it has errors for this share of the series that the fullest step has.
_FULL_ENOUGH = 0.25
# With fewer such steps, all series are taken to have this correlation.
_FEWEST_STEPS, _USUAL_CORRELATION = 4, 0.25
# The z are made for so many steps at a time, and so many numbers of them are kept.
_BLOCK_STEPS, _KEPT_NUMBERS = 32, 2**24


class Loadings(NamedTuple):
    """L for each band, of shape (series, rank). What a row lacks of length 1 is the series' own."""

    slow: np.ndarray
    quick: np.ndarray


def _band_variances() -> tuple[float, float]:
    return (1 - _PERSISTENCE) / (1 + _PERSISTENCE), 2 * _PERSISTENCE / (1 + _PERSISTENCE)


def loadings_of(residuals: np.ndarray, latest: np.ndarray) -> Loadings:
    """From each series' errors, newest first and NaN where it had none, and its latest step."""
    count, kept = residuals.shape
    if count == 1:
        return Loadings(*np.zeros((2, 1, 0)))
    # Line the series up, oldest step first, at a date that most of them have reached.
    reached = int(np.quantile(latest, 0.75, method="higher"))
    back = (latest - reached)[:, None] + np.arange(kept)[::-1]
    errors = np.take_along_axis(residuals, back.clip(0, kept - 1), axis=1)
    is_known = (back >= 0) & (back < kept) & ~np.isnan(errors)
    present = is_known.sum(axis=0)
    is_used = present >= max(2, _FULL_ENOUGH * present.max())
    if is_used.sum() < _FEWEST_STEPS:
        return Loadings(*np.full((2, count, 1), _USUAL_CORRELATION**0.5))
    is_known, present = is_known[:, is_used], present[is_used]
    errors = np.where(is_known, errors[:, is_used].clip(-_WORST_ERROR, _WORST_ERROR), 0.0)
    # An error that a series lacks is the step's common part, and the rest is the series' own.
    common = _common_part(errors, present)
    errors, idiosyncratic = np.where(is_known, errors, common), ~is_known @ (1 - common**2).clip(0)
    x = np.zeros((count, len(common) + 1))
    for step in range(len(common)):
        x[:, step + 1] = _PERSISTENCE * x[:, step] + errors[:, step]
    bands = (1 - _PERSISTENCE) * x[:, 1:], _PERSISTENCE**0.5 * np.diff(x, axis=1)
    found = []
    for band, variance in zip(bands, _band_variances(), strict=True):
        band /= np.sqrt(np.sum(band**2, axis=1) + variance * idiosyncratic + 1e-12)[:, None]
        # With fewer series than steps, a square L has the same L L'.
        found.append(np.transpose(np.linalg.qr(band.T, "r")) if count < len(common) else band)
    return Loadings(*found)


def _common_part(errors: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Each step's mean error, shrunk as a random effect is. Errors that are absent are 0."""
    sums, squares = errors.sum(axis=0), np.sum(errors**2)
    correlation = np.clip((np.sum(sums**2) - squares) / np.sum(present * (present - 1.0)), 0, 1)
    return np.asarray(correlation * sums / (1 + correlation * (present - 1)))


class Shocks:
    """Standard normal draws that are correlated across series, and independent across steps.

    Args:
        loadings: The series'.
        steps: The distinct steps at which shocks will be wanted, sorted.
        draws: How many of each.
        generator: For what is a series' own, and to seed what they share.
    """

    def __init__(
        self, loadings: Loadings, steps: np.ndarray, draws: int, generator: np.random.Generator
    ) -> None:
        self._loadings = loadings
        self._steps = steps
        self._draws = draws
        self._generator = generator
        self._both = np.hstack(loadings).astype(np.float32)
        self._seed = int(generator.integers(2**63))
        shares = [np.sum(band**2, axis=1) for band in loadings]
        self._idiosyncratic = np.sqrt((1 - np.dot(_band_variances(), shares)).clip(0))
        self._idiosyncratic_slow = np.sqrt((1 - shares[0]).clip(0))
        size = max(_BLOCK_STEPS * self._both.shape[1] * draws, 1)
        self._block = lru_cache(max(_KEPT_NUMBERS // size, 4))(self._made_block)

    def _with_idiosyncratic(self, shared: np.ndarray, std: np.ndarray) -> np.ndarray:
        if std.max() < 1e-4:
            return shared
        return np.asarray(shared + std[:, None] * self._generator.standard_normal(shared.shape))

    def at(self, series: np.ndarray, steps: np.ndarray, stream: int) -> np.ndarray:
        """Each series' shock at its step, of shape (series, draws). Streams are independent."""
        shared, places = np.empty((len(series), self._draws)), np.searchsorted(self._steps, steps)
        for place in np.unique(places).tolist():
            block, within = divmod(place, _BLOCK_STEPS)
            shared[places == place] = (
                self._both[series[places == place]] @ self._block(stream, block)[within]
            )
        return self._with_idiosyncratic(shared, self._idiosyncratic[series])

    def lasting(self, series: np.ndarray, stream: int) -> np.ndarray:
        """Shocks that belong to no one step, and so have the slow band's correlations."""
        slow = self._loadings.slow[series]
        z = np.random.default_rng([self._seed, stream]).standard_normal(
            (slow.shape[1], self._draws)
        )
        return self._with_idiosyncratic(slow @ z, self._idiosyncratic_slow[series])

    def _made_block(self, stream: int, block: int) -> np.ndarray:
        """The filtered z of both bands, of shape (steps, rank, draws). Any batch gets the same."""
        generator, phi = np.random.default_rng([self._seed, stream, 1 + block]), _PERSISTENCE
        steps = self._steps[block * _BLOCK_STEPS :][:_BLOCK_STEPS]
        slow = self._loadings.slow.shape[1]
        made = np.empty((len(steps), self._both.shape[1], self._draws), dtype=np.float32)
        x = np.zeros(made.shape[1:], dtype=np.float32)
        for z, gap in zip(made, np.diff(steps, prepend=-np.inf).tolist(), strict=True):
            if gap > 1:
                kept = phi ** (gap - 1)
                fresh = ((1 - kept**2) / (1 - phi**2)) ** 0.5
                x = kept * x + fresh * generator.standard_normal(x.shape, np.float32)
            before, x = x, phi * x + generator.standard_normal(x.shape, np.float32)
            z[:slow], z[slow:] = (1 - phi) * x[:slow], phi**0.5 * (x - before)[slow:]
        return made
