"""Rough fits of many small GLMs at once, each along the first axis of a stack of equal tables.

These are the rounds of `irls` for a canonical link, fixed effects and the default prior. One such
fit alone takes a few microseconds of arithmetic, and a few milliseconds of Python.
"""

from typing import NamedTuple

import numpy as np

from bayestream._distributions.families.base import Family, Sample
from bayestream._distributions.families.sockets import CENTRE, VARIANCE, Nuisance
from bayestream._formula.design import Design
from bayestream._linear.centring import centring_of, mean_row
from bayestream._linear.factor import Moments, factors_of_products
from bayestream._linear.fixed_effects import solve_stack
from bayestream._models.glm import default_prior, steps
from bayestream._models.glm.expanded import centred_on
from bayestream._models.glm.irls import LEAST_WEIGHT, MOST_ROUNDS, ROUGH, VAGUE
from bayestream._models.glm.kernels.working import sites_of


class Tables(NamedTuple):
    """Complete rows: the design's raw columns, and each row's target, weight and offset."""

    columns: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray


class Beliefs(NamedTuple):
    """The mean and the root of a `Belief` about the coefficients of columns with these centres."""

    centres: np.ndarray
    means: np.ndarray
    roots: np.ndarray


def centred(design: Design, columns: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """A copy of each table's columns, measured from its own centres."""
    columns = columns.copy()
    centring_of(design).centre(columns.transpose(1, 2, 0), centres.T)
    return columns


def predictors_at(
    columns: np.ndarray, offsets: np.ndarray, means: np.ndarray, roots: np.ndarray
) -> np.ndarray:
    """The mean and the variance at each row of centred columns."""
    loadings = columns @ roots
    variances = np.einsum("krc,krc->kr", loadings, loadings)
    return np.array([(columns @ means[:, :, None])[:, :, 0] + offsets, variances])


def _started(family: Family, tables: Tables, predictors: np.ndarray) -> np.ndarray:
    """The predictors, with the family's starting values at rows where they say nothing."""
    point, known = predictors.copy(), predictors[VARIANCE] < VAGUE
    for at in np.flatnonzero(~known.all(axis=1)).tolist():
        sample = Sample(tables.y[at], tables.offsets[at], tables.weights[at], spare=0)
        point[:, at] = np.where(known[at], point[:, at], family.initial_predictors(sample))
    return point


class _WorkingModels(NamedTuple):
    """What stays the same from round to round, for each table whose fit goes on."""

    places: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray
    # The centred columns, then room for the working response; and the centres of both.
    augmented: np.ndarray
    centres: np.ndarray
    # Their moments under the rows' own weights.
    averages: np.ndarray
    squares: np.ndarray
    # For the Cauchy prior.
    deviations: np.ndarray
    leverages: np.ndarray

    @classmethod
    def of(cls, design: Design, tables: Tables) -> "_WorkingModels":
        columns, y, weights, offsets = tables
        atoms = (atoms := centring_of(design).atoms)[atoms < design.size]
        some = columns[:, centred_on(y.shape[1]), atoms]
        centres = np.zeros((len(y), design.size + 1))
        centres[:, atoms] = mean_row(some, np.ones(some.shape[1]))
        augmented = np.dstack([centred(design, columns, centres), 0 * y])
        shares = weights / weights.sum(axis=1, keepdims=True)
        averages = (shares[:, None] @ augmented)[:, 0]
        squares = (weights[:, None] @ np.square(augmented - averages[:, None]))[:, 0]
        slopes = augmented[:, :, int(design.has_intercept) : -1]
        deviations = default_prior.deviations_of(slopes, shares, design.has_intercept)
        leverages = default_prior.leverages_of(deviations, shares)
        moments = centres, averages, squares
        return cls(
            np.arange(len(y)), y, weights, offsets, augmented, *moments, deviations, leverages
        )

    def solved(
        self, design: Design, point: np.ndarray, precisions: np.ndarray, moves: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The means and the roots of the posteriors, given the rows' sites at this point."""
        total, first = self.weights.sum(axis=1, keepdims=True), int(design.has_intercept)
        d, v = point[CENTRE] - self.offsets, point[VARIANCE]
        self.augmented[:, :, -1] = d + moves
        products = (self.augmented * precisions[:, :, None]).swapaxes(1, 2) @ self.augmented
        d = default_prior.deviations_of(d[..., None], self.weights / total, bool(first))[..., 0]
        of_prior = default_prior.cauchy_products(self.deviations, self.leverages, d, v)
        products[:, first:-1, first:-1] += of_prior
        moments = Moments(total, self.centres, self.averages, self.squares)
        factors = factors_of_products(design, self.centres, products, moments)
        return solve_stack(design, factors, default_prior.FOR_A_LOG)


def fit_each(
    family: Family, design: Design, tables: Tables, starts: np.ndarray, beliefs: Beliefs
) -> np.ndarray:
    """Fill in the beliefs, by rounds from these predictors.

    Returns:
        Whether each fit settled. If not, its belief is left as it was.
    """
    models, anderson = _WorkingModels.of(design, tables), steps.Anderson(len(tables.y))
    point, has_settled = _started(family, tables, starts), np.zeros(len(tables.y), dtype=bool)
    for _ in range(MOST_ROUNDS):
        shares = default_prior.half_event_shares(point[CENTRE], models.weights)
        y, weights = family.with_half_events(models.y, models.weights, shares)
        sites = sites_of(family, y.ravel(), point.reshape(2, -1), Nuisance(0.0))
        score, information, skew = sites.reshape(-1, *y.shape)
        means, roots = models.solved(design, point, weights * information, score / information)
        step = predictors_at(models.augmented[:, :, :-1], models.offsets, means, roots)
        steps.damp(point, step, skew)
        of_variances = steps.variance_scales(information) * np.sqrt(weights)
        moves = np.hstack([*(step - point)])
        scales = np.hstack([np.sqrt(weights * information), of_variances])
        sizes = np.linalg.norm(moves * scales, axis=1)
        done, going = sizes < ROUGH, (sizes >= ROUGH) & (sizes < np.inf)
        for whole, found in zip(beliefs, (models.centres[:, :-1], means, roots), strict=True):
            whole[models.places[done]] = found[done]
        has_settled[models.places[done]] = True
        if not going.any():
            break
        anderson.keep(going)
        models = _WorkingModels(*(array[going] for array in models))
        point, step = point[:, going], step[:, going]
        ahead = anderson.after(np.hstack([*point]), moves[going], scales[going])
        point = steps.bounded(family, models.y, point, step, np.array(np.hsplit(ahead, 2)))
    return has_settled & (tables.weights.sum(axis=1) >= LEAST_WEIGHT)
