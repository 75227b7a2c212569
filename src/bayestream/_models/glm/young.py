"""The replay of many keys' first rows at once, on the schedule that each one's `Stream` has.

A stream's fits come thickest while its rows are few, and every key has them at the same counts of
rows. So they are made together, and between two of them one kernel runs all the keys' filters.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayestream._core.errors import DataError
from bayestream._distributions.families.base import Family
from bayestream._distributions.families.sockets import VARIANCE, Nuisance
from bayestream._formula.expansion import COMPLETE, NO_INPUT
from bayestream._formula.rows import Rows
from bayestream._jit.vectors import padded
from bayestream._models.glm import stacked
from bayestream._models.glm.checks import check_inputs
from bayestream._models.glm.expanded import plain_regressors
from bayestream._models.glm.filter import likelihood_of
from bayestream._models.glm.kernels import replay as kernels
from bayestream._models.glm.stacked import Beliefs, Tables
from bayestream._models.glm.stream import rows_until_fit
from bayestream._models.glm.working import new_belief

# A wild input gives its row's predictor more variance than this, so only such keys are checked.
_SUSPECT = 1e4


class Young(NamedTuple):
    """All that a GLM holds, if it has only ever replayed rows, and not many.

    Attributes:
        layout: No rows, but their design and the names of their inputs.
        inputs: Those of all its rows, with a column for each row.
        learned: How many of them are complete.
        due: The count of complete rows at which it is next fitted.
        starts: The predictors from which its last fit started, at the rows of that fit.
        belief: Its filter's.
    """

    layout: Rows
    inputs: np.ndarray
    learned: int
    due: int
    starts: np.ndarray
    belief: Beliefs

    @classmethod
    def blank(cls, layout: Rows) -> "Young":
        size = layout.design.size
        belief = Beliefs(np.zeros(size), np.zeros(size), np.zeros((size, padded(size))))
        return cls(layout, np.empty((len(layout.inputs), 0)), 0, 1, np.empty((2, 0)), belief)

    @property
    def rows(self) -> Rows:
        return self.layout.with_numbers(self.inputs)

    def under(self, layout: Rows) -> "Young":
        """For a wider design, whose filter has to go through the rows again."""
        if layout.design is self.layout.design:
            return self
        return Young.blank(layout)._replace(inputs=self.rows.under(layout.design).as_numbers())


def replay_together(
    family: Family, layout: Rows, models: Sequence[Young], inputs: Sequence[np.ndarray]
) -> list[tuple[Young, np.ndarray] | None]:
    """Each model after more rows, with their predictors; None for one that a `GLM` must take."""
    pairs = list(zip(models, inputs, strict=True))
    wholes = [np.concatenate([model.inputs, new], axis=1) for model, new in pairs]
    # Earlier rows are needed only for a fit.
    is_fitted = np.array([model.learned + new.shape[1] >= model.due for model, new in pairs])
    parts = [
        whole if fits else new for whole, new, fits in zip(wholes, inputs, is_fitted, strict=True)
    ]
    learned = np.array([model.learned for model in models])
    beliefs = Beliefs(*map(np.array, zip(*(model.belief for model in models), strict=True)))
    with np.errstate(all="ignore"):
        replay = _Replay(family, layout, parts, learned * ~is_fitted, beliefs)
        starts, dues = [model.starts for model in models], [model.due for model in models]
        for key, found, due in replay.run(learned):
            starts[key], dues[key] = found, due
    variances = replay.predictors[VARIANCE]
    is_suspect = np.isin(
        range(len(models)), replay.owners[(variances > _SUSPECT) & (variances < np.inf)]
    )
    results: list[tuple[Young, np.ndarray] | None] = []
    for key, (new, end) in enumerate(zip(inputs, replay.ends.tolist(), strict=True)):
        # Copies, so that one key does not keep the whole stack in memory.
        belief = Beliefs(*[array[key].copy() for array in beliefs])
        model = Young(layout, wholes[key], int(replay.totals[key]), dues[key], starts[key], belief)
        predictors = replay.predictors[:, end - new.shape[1] : end]
        is_refused = is_suspect[key] and _has_wild_input(models[key], new)
        results.append((model, predictors) if replay.is_sound[key] and not is_refused else None)
    return results


def _has_wild_input(model: Young, inputs: np.ndarray) -> bool:
    rows = model.layout.with_numbers(inputs)
    try:
        check_inputs(rows, model.rows)
    except DataError:
        return True
    return False


class _Replay:
    """The keys' rows end to end, and their beliefs, which change in place.

    Args:
        parts: The inputs of each key's rows.
        earlier: How many complete rows of each came before those.

    Attributes:
        owners: Each row's key.
        ends: Where each key's rows end.
        totals: Its count of complete rows by then.
        predictors: Those of each row that `run` has been through.
        is_sound: Whether all of each key's fits settled.
    """

    def __init__(
        self,
        family: Family,
        layout: Rows,
        parts: Sequence[np.ndarray],
        earlier: np.ndarray,
        beliefs: Beliefs,
    ) -> None:
        self._family, self._design, self._beliefs = family, layout.design, beliefs
        rows, size = layout.with_numbers(np.concatenate(parts, axis=1)), layout.design.size
        matrix, lengths = rows.expanded().matrix, [part.shape[1] for part in parts]
        is_complete, self._has_inputs = rows.status == COMPLETE, rows.status != NO_INPUT
        weights = np.where(is_complete, rows.weights, 0.0)
        self._rows = Tables(matrix[:, :size], matrix[:, size], weights, rows.offsets)
        self.owners, self.ends = np.repeat(np.arange(len(parts)), lengths), np.cumsum(lengths)
        # The complete rows, where each key's begin among them, and each row's count before it.
        self._complete, counts = np.flatnonzero(is_complete), np.append(0, np.cumsum(is_complete))
        self._firsts = counts[self.ends - lengths] - earlier
        self._before = counts[:-1] - self._firsts[self.owners]
        self.totals = counts[self.ends] - self._firsts
        self.predictors = np.array([rows.offsets, np.full(len(rows), np.inf)])
        self.is_sound = np.ones(len(parts), dtype=bool)

    def run(self, learned: np.ndarray) -> Iterator[tuple[int, np.ndarray, int]]:
        """Go on from so many complete rows of each key.

        Yields:
            For each fit: its key, the predictors that it started from, and when the next is due.
        """
        count, is_new = 1, self._before >= learned[self.owners]
        while count <= self.totals.max():
            keys = np.flatnonzero((learned < count) & (self.totals >= count) & self.is_sound)
            due = count + rows_until_fit(self._family, count)
            if len(keys):
                for key, starts in zip(keys.tolist(), self._fit(keys, count), strict=True):
                    yield key, starts.copy(), due
            self._filter(np.flatnonzero(is_new & (self._before >= count) & (self._before < due)))
            count = due
        self.predictors[:, ~self._has_inputs] = np.nan

    def _fit(self, keys: np.ndarray, count: int) -> np.ndarray:
        """Fit the keys to their first so many complete rows. Returns each one's `starts`."""
        places = self._complete[self._firsts[keys, None] + np.arange(count)]
        tables = Tables(*(array[places] for array in self._rows))
        beliefs = Beliefs(*(array[keys] for array in self._beliefs))
        columns = stacked.centred(self._design, tables.columns, beliefs.centres)
        starts = stacked.predictors_at(columns, tables.offsets, beliefs.means, beliefs.roots)
        # Before the first fit there is no filter.
        starts *= 1.0 if count > 1 else np.nan
        self.is_sound[keys] = stacked.fit_each(self._family, self._design, tables, starts, beliefs)
        for whole, part in zip(self._beliefs, beliefs, strict=True):
            whole[keys] = part
        return starts.swapaxes(0, 1)

    def _filter(self, places: np.ndarray) -> None:
        """Predict and learn these rows, between which no key has a fit."""
        if not len(places):
            return
        (centres, means, roots), owners = self._beliefs, self.owners[places]
        columns, y, weights, offsets = (array[places] for array in self._rows)
        columns = stacked.centred(self._design, columns[:, None], centres[owners])[:, 0]
        outcomes, predictors = np.ones((4, len(places))), np.empty((2, len(places)))
        outcomes[kernels.TARGET], outcomes[kernels.WEIGHT] = y, weights
        state = likelihood_of(self._family, Nuisance(0.0)), new_belief(means[0], roots[0])
        rows = plain_regressors(columns, offsets)
        kernels.replay_each(*state, means, roots, owners, rows, outcomes, predictors)
        self.predictors[:, places] = predictors
