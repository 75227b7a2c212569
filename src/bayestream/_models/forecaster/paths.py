"""Sample paths: how errors go together over the leads, drawn from the candidates themselves.

A path is simulated in the innovations form of each Kalman filter, or for a slow seller also from
exponential smoothing's local level. The innovations of different series are correlated, as
`comovement` has it. The paths are then standardised into the scores of a Student-t copula, so that
each row keeps exactly its own forecast's distribution.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from bayestream._jit.vectors import LANES
from bayestream._models.forecaster.comovement import Shocks, loadings_of
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.outlook import Outlook
from bayestream._models.forecaster.plan import covariances_at, tables_at
from bayestream._models.forecaster.settings import MOST_SEASONS

# A series' draws are shared among this many candidates, picked by their weights.
PICKS = 8
# The numbers in the largest array of a batch of series.
_BATCH_NUMBERS = 2**21
# The independent streams of shocks. Each seasonal table has its own, from `_TABLE` on.
_CANDIDATE, _CATCHING_UP, _INNOVATION, _TABLE = range(4)
_SMOOTHED_LEVEL = _TABLE + MOST_SEASONS


def joint_scores(
    outlook: Outlook, draws: int, generator: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows of the outlook, with standard Student-t scores for them of shape (draws, rows).

    `draws` is a multiple of `PICKS`.
    """
    plan, starts, lengths = outlook.plan, outlook.steps.bounds[:-1], np.diff(outlook.steps.bounds)
    width = int(plan.sizes.max() + plan.tables[:, at.ENTRIES].sum())
    # A prediction that was pickled by an earlier release has no common scale of time.
    latest = np.zeros(len(starts), dtype=np.int64) if outlook.latest is None else outlook.latest
    steps = np.unique(np.repeat(latest, lengths) + outlook.leads)
    shocks = Shocks(loadings_of(outlook.residuals, latest), steps, draws, generator)
    # When the noise is larger than it seemed, it is so for every series.
    noise_ranks = generator.random(draws)
    for length in np.unique(lengths).tolist():
        alike = np.flatnonzero(lengths == length)
        size = _BATCH_NUMBERS // (draws * max(width, length))
        for batch in np.array_split(alike, -(-len(alike) // max(size, 1))):
            paths = _Paths(outlook, batch, latest[batch], shocks, noise_ranks)
            piece = max(_BATCH_NUMBERS // (draws * len(batch)), 1)
            for first in range(0, length, piece):
                rows = starts[batch] + np.arange(first, min(first + piece, length))[:, None]
                yield rows.ravel(), np.concatenate([paths.step(row) for row in rows]).T


class _Paths:
    """A batch of series' errors. Each is drawn given those before it, by a Kalman filter.

    So a step takes one random number a draw, however many states there are. The filters' means are
    of shape (series, PICKS, states, draws), and all draws share a covariance.
    """

    def __init__(
        self,
        outlook: Outlook,
        batch: np.ndarray,
        latest: np.ndarray,
        shocks: Shocks,
        noise_ranks: np.ndarray,
    ) -> None:
        self._outlook, self._batch, self._latest, self._shocks = outlook, batch, latest, shocks
        plan, firsts, draws = outlook.plan, outlook.steps.bounds[batch], len(noise_ranks) // PICKS
        self._slots, self._series = outlook.slots[firsts][:, None], np.arange(len(firsts))[:, None]
        self._leads = np.zeros(len(firsts), dtype=np.int64)
        weights = outlook.system(firsts, outlook.leads[firsts]).weights.sum(axis=2)
        shares = np.cumsum(weights.reshape(len(firsts), 1, -1), axis=2)
        # Exponential smoothing takes the first picks, and the filters share the rest.
        smoothing = outlook.forecasts[firsts, at.SMOOTHING_SHARE][:, None]
        ranks = ((np.arange(PICKS) + 0.5) / PICKS - smoothing) / np.maximum(1 - smoothing, 1e-9)
        self._is_smoothed, self._level = ranks < 0, np.zeros((len(firsts), PICKS, draws))
        picks = (shares < ranks[..., None]).sum(axis=2)
        self._groups, self._lanes = np.divmod(picks, LANES)
        sizes, states = plan.sizes[self._groups], np.arange(plan.sizes.max())
        self._has = states < sizes[..., None]
        blocks = plan.starts[self._groups] // LANES
        self._first_entry = blocks + tables_at(sizes)
        held = self._has[..., None] & self._has[..., None, :]
        pairs = covariances_at(sizes[..., None, None], states[:, None], states)
        vectors = (blocks[..., None, None] + pairs) * held
        place = self._slots[..., None, None], vectors, self._lanes[..., None, None]
        self._covariance = outlook.vectors[place] * held
        self._means = np.zeros((*self._has.shape, draws))
        entries = int(plan.tables[:, at.ENTRIES].sum())
        self._entries = np.zeros((len(firsts), entries, PICKS, draws))
        self._visits = np.zeros((len(firsts), entries), dtype=np.int64)
        # What a whole path shares: which candidate is right, and the true size of the noise.
        self._disagreement = _by_pick(shocks.lasting(batch, _CANDIDATE))
        degrees, which = np.unique(
            np.rint(outlook.forecasts[firsts, at.DEGREES]), return_inverse=True
        )
        stretches = np.sqrt(degrees[:, None] / special.chdtri(degrees[:, None], noise_ranks))
        self._stretch = _by_pick(stretches[which])

    def _noise(self, variances: np.ndarray, shocks: np.ndarray) -> np.ndarray:
        return np.asarray(np.sqrt(np.maximum(variances, 0))[..., None] * _by_pick(shocks))

    def _shocks_now(self, stream: int) -> np.ndarray:
        return self._shocks.at(self._batch, self._latest + self._leads, stream)

    def _picked(self, table: np.ndarray) -> np.ndarray:
        """Each pick's entries in an array of shape (groups, entries, LANES)."""
        return np.asarray(table[self._groups, :, self._lanes])

    def _advance(self, transitions: np.ndarray, spans: np.ndarray) -> None:
        """The time update, in the terms of `filters.transition`."""
        transition = np.moveaxis(transitions[self._series, self._groups, :, self._lanes], -1, 0)
        # Two rows at one time share their states.
        still = np.array([0.0, 1, 1, 0, 0, 0, 0])[:, None, None]
        transition = np.where(spans[:, None] > 0, transition, still)
        a, b, c, level, cross, slope, deviation = transition
        means, covariance = self._means, self._covariance
        for rows in (means, covariance, covariance.swapaxes(2, 3)):
            rows[:, :, at.LEVEL] += a[..., None] * rows[:, :, at.SLOPE]
            rows[:, :, at.SLOPE] *= b[..., None]
            rows[:, :, at.DEVIATION] *= c[..., None]
        drifts = self._picked(self._outlook.plan.drifts)[..., : means.shape[2]] * self._has
        shocks = drifts * spans[:, None, None]
        shocks[..., : at.FIRST_COEFFICIENT] = np.stack([level, slope, deviation], axis=-1)
        np.einsum("...ii->...i", covariance)[...] += shocks
        covariance[..., at.LEVEL, at.SLOPE] += cross
        covariance[..., at.SLOPE, at.LEVEL] += cross

    def _observe(self, regressors: np.ndarray, shocks: np.ndarray) -> np.ndarray:
        """Draw a row's errors, and condition on them."""
        noise = self._picked(self._outlook.plan.dynamics)[..., at.NOISE] * self._outlook.noise
        covariances = np.einsum("spmn,sn->spm", self._covariance, regressors)
        variance = np.einsum("spn,sn->sp", covariances, regressors) + noise
        # Without noise, a second row at one time is already known.
        gains = covariances / np.where(variance > 1e-12, variance, np.inf)[..., None]
        innovation = self._noise(variance, shocks)
        errors = (regressors[:, None, None] @ self._means)[:, :, 0] + innovation
        self._means += gains[..., None] * innovation[:, :, None]
        self._covariance -= gains[..., None] * covariances[:, :, None]
        return np.asarray(errors)

    def _from_table(self, table: int, entries: np.ndarray) -> np.ndarray:
        plan, place = self._outlook.plan, (self._series[:, 0], entries)
        has_table, last = plan.tabled[self._groups] > 0, self._visits[place]
        vectors = (self._first_entry + at.PER_ENTRY * entries[:, None] + at.SCALES) * has_table
        variances = self._outlook.vectors[self._slots, vectors, self._lanes] * (last == 0)[:, None]
        cycles = np.ceil((self._leads - last) / plan.tables[table, at.PERIOD])[:, None]
        variances += cycles * self._picked(plan.drifts)[..., plan.sizes.max() + table]
        self._entries[place] += self._noise(variances * has_table, self._shocks_now(_TABLE + table))
        self._visits[place] = self._leads
        return self._entries[place]

    def _smoothed(self, spans: np.ndarray, shocks: np.ndarray) -> np.ndarray:
        """Exponential smoothing's errors: an uncertain level that wanders, and noise."""
        gain, is_first = self._outlook.plan.constants.smoothing_gain, spans == self._leads
        wander = spans * gain**2 + is_first * gain * (1 - gain)
        self._level += self._noise(wander[:, None], self._shocks_now(_SMOOTHED_LEVEL))
        return np.asarray(
            self._level + ((1 - gain) * self._outlook.noise) ** 0.5 * _by_pick(shocks)
        )

    def step(self, rows: np.ndarray) -> np.ndarray:
        """The scores of each series' next row, of shape (series, all draws)."""
        outlook, spans = self._outlook, self._outlook.leads[rows] - self._leads
        found, self._leads = outlook.system(rows, spans), outlook.leads[rows]
        self._advance(found.transitions, spans)
        shocks = self._shocks_now(_INNOVATION)
        if (is_far := (spans == self._leads) & (spans > 1)).any():
            # A first row that is several steps ahead has the slow shocks of all of them.
            slow = (is_far * (1 - np.maximum(spans, 1) ** -0.5))[:, None]
            lasting = self._shocks.lasting(self._batch, _CATCHING_UP)
            shocks = np.sqrt(1 - slow) * shocks + np.sqrt(slow) * lasting
        errors = self._observe(found.regressors, shocks)
        for table, entries in enumerate(found.entries.T):
            errors += self._from_table(table, entries)
        if self._is_smoothed.any():
            errors = np.where(self._is_smoothed[..., None], self._smoothed(spans, shocks), errors)
        errors /= np.sqrt(np.mean(errors**2, axis=2, keepdims=True)) + 1e-300
        shared = outlook.forecasts[rows, at.DISAGREEMENT].clip(0, 1)[:, None, None]
        scores = (
            np.sqrt(1 - shared) * errors + np.sqrt(shared) * self._disagreement
        ) * self._stretch
        return np.asarray(scores.swapaxes(1, 2).reshape(len(rows), -1))


def _by_pick(draws: np.ndarray) -> np.ndarray:
    """From the shape (series, all draws) to (series, PICKS, draws). The picks take turns."""
    return draws.reshape(len(draws), -1, PICKS).swapaxes(1, 2)
