"""A fit, brought up to date a row at a time, with its prior and its shape held.

It is an assumed-density filter: each row's site is found once, from the posterior before it, and
is learned by a Kalman update.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bayestream._distributions.families.base import Family
from bayestream._distributions.families.sockets import SITE, VARIANCE, Nuisance
from bayestream._distributions.marginal import student_widening
from bayestream._formula.design import Design
from bayestream._formula.single_row import RowExpansion, RowReader
from bayestream._jit.objects import AnyObject
from bayestream._jit.pinning import Pinned
from bayestream._models.glm.expanded import Expanded, plain_regressors
from bayestream._models.glm.irls import Fit
from bayestream._models.glm.kernels import replay as kernels
from bayestream._models.glm.kernels.beliefs import Belief, Regressors, fill_moments
from bayestream._models.glm.working import WorkingFit, new_belief


def likelihood_of(family: Family, nuisance: Nuisance) -> kernels.Likelihood:
    return kernels.Likelihood(SITE.address(family.site), nuisance, family.support, family.has_noise)


class _Track:
    """The belief about one predictor, and rows as it takes them.

    Any design is tracked through its loadings: the belief is about the independent Normals that
    they multiply, and starts as the standard one.
    """

    def __init__(self, posterior: WorkingFit, room: int) -> None:
        self._posterior, self._room = posterior, room
        self._levels: dict[tuple[int, Any], int] = {}
        self.belief: Belief | None = None
        # Later rows may lie past a smooth's knots, where its coefficients do not say all.
        self.is_plain = not posterior.mixed and posterior.mean_and_root is not None
        if self.is_plain and posterior.mean_and_root:
            self.belief = new_belief(*posterior.mean_and_root)

    def read(self, rows: Expanded, learned: np.ndarray) -> tuple[Regressors, np.ndarray | None]:
        """The regressors, and what each row's variance is to be multiplied by, if anything."""
        if self.is_plain:
            return rows.regressors, None
        solution, groups = self._posterior, rows.design.groups
        loadings, unit = solution.loadings(rows.rows), math.sqrt(solution.variance)
        count, width = loadings.shared.shape
        effects = max((len(group.names) for group in groups), default=0)
        if self.belief is None:
            levels = 1 + self._room * len(groups)
            self.belief = new_belief(np.zeros(width), np.eye(width), levels, effects)
        places, of_groups = (
            np.zeros((count, len(groups)), np.intp),
            np.zeros((count, len(groups), effects)),
        )
        tracked = np.einsum("ij,ij->i", loadings.shared, loadings.shared)
        for group in range(len(groups)):
            keys, values = loadings.local[group]
            # Place 0 is never learned. It stands for any level that has had no row since the fit.
            for key in keys[learned].tolist():
                self._levels.setdefault((group, key), len(self._levels) + 1)
            places[:, group] = [self._levels.get((group, key), 0) for key in keys.tolist()]
            of_groups[:, group, : values.shape[1]] = unit * values
            tracked += np.einsum("ij,ij->i", values, values)
        band = solution.distribution(loadings)
        widening = np.square(student_widening(band.degrees_of_freedom))
        # Past a smooth's ends there is doubt that no row learned from here on can touch.
        widening *= np.divide(loadings.variances, tracked, out=np.ones(count), where=tracked > 0)
        matrix = np.ascontiguousarray(unit * loadings.shared)
        regressors = Regressors(matrix, loadings.mean + rows.rows.offsets, places, of_groups)
        return regressors, np.where(np.isinf(band.scale), math.inf, widening)


class Filter:
    """The beliefs about a fit's predictors, which each row updates in place.

    Args:
        room: The most rows that it will learn.
    """

    def __init__(self, fit: Fit, family: Family, room: int) -> None:
        self.fit, self.common, self._room = fit, fit.common, room
        self._likelihood = likelihood_of(family, fit.nuisance)
        self._tracks = [_Track(posterior, room) for posterior in fit.posteriors]

    @property
    def _state(self) -> tuple[Any, ...]:
        return self._likelihood, self._tracks[0].belief, self._tracks[-1].belief

    def replay(self, rows: Sequence[Expanded], outcomes: np.ndarray) -> tuple[np.ndarray, bool]:
        """The predictors of rows, each from before it is learned.

        It stops after learning a row of which the fit knew nothing, and then also returns True.
        """
        learned = outcomes[kernels.WEIGHT] > 0
        read = [track.read(part, learned) for track, part in zip(self._tracks, rows, strict=True)]
        inflations = {
            2 * at + VARIANCE: factors
            for at, (_, factors) in enumerate(read)
            if factors is not None
        }
        unknown = np.flatnonzero(learned & sum(map(np.isinf, inflations.values())))
        count = int(unknown[0]) + 1 if len(unknown) else len(learned)
        predictors = np.empty((2 * len(read), count))
        kernels.replay(self._state, (read[0][0], read[-1][0]), outcomes, predictors)
        for place, factors in inflations.items():
            _widen(predictors[place], factors[:count])
        return predictors, bool(len(unknown))

    def at(self, rows: Sequence[Expanded], widening: float) -> np.ndarray:
        """The predictors of rows that are not to be learned."""
        count = len(rows[0].rows)
        predictors = np.empty((len(rows), 2, count))
        for track, part, (means, variances) in zip(self._tracks, rows, predictors, strict=True):
            regressors, further = track.read(part, np.zeros(count, dtype=bool))
            fill_moments(track.belief, regressors, means, variances)
            variances *= widening
            if further is not None:
                _widen(variances, further)
        return predictors.reshape(-1, count)

    def row_path(self) -> "RowPath | None":
        """None unless the model is plain enough."""
        curve, *noise = self.fit.posteriors
        is_simple = all(posterior.design.names == ("Intercept",) for posterior in noise)
        if not (is_simple and all(track.is_plain for track in self._tracks)):
            return None
        return RowPath(curve.design, self._state, self.common, self._room)


def _widen(variances: np.ndarray, factors: np.ndarray) -> None:
    """In place. An infinite factor makes even a variance of 0 infinite."""
    variances[np.isinf(factors)] = 1.0
    variances *= factors


class RowPath:
    """The short way from one dict to a filter's kernel. Each step is looked up only once.

    Attributes:
        to_predict, to_learn: Those of the design's `RowReader`.
        time: Its position of the time.
        predict, learn: The kernels of one row, with their first two arguments given.
        kept: Where `learn` keeps the rows' inputs.
        common: The fit's.
    """

    def __init__(self, design: Design, state: Any, common: Any, room: int) -> None:
        # Its methods keep it alive, and so the memory that the kernel expands rows in.
        reader = RowReader(design)
        self.to_predict, self.to_learn, self.time = reader.to_predict, reader.to_learn, reader.time
        self.kept, self.common = np.empty((room, design.learning.inputs)), common
        offset = -1 if reader.offset is None else reader.offset

        def pinned(expansion: RowExpansion) -> Pinned:
            matrices = expansion.matrix, np.ones((1, 1))
            rows = tuple(plain_regressors(matrix, np.zeros(1)) for matrix in matrices)
            of_row = expansion.arguments, expansion.inputs, offset, self.kept
            return Pinned(kernels.RowState(*of_row, state, rows, *np.zeros((2, 4, 1))))

        outcome = AnyObject(), 0.0, 0.0, 0.0, 0
        self.predict = pinned(reader.predicting).bound_to(kernels.predict_row, AnyObject(), 0.0)
        self.learn = pinned(reader.learning).bound_to(kernels.learn_row, AnyObject(), *outcome)
