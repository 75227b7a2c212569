"""Signs that a grid is too narrow or too coarse for its posterior."""

from collections.abc import Iterator
from itertools import combinations_with_replacement, permutations

import numpy as np

from bayestream._core.warning import warn
from bayestream._models.grid.beliefs import Belief
from bayestream._models.grid.lattice import Lattice
from bayestream._models.grid.posterior import GridPosterior

# An end has a pile if it is this likely next to the axis's best point, as at 1.7 standard
# deviations from a Normal's centre, and the rows have raised its probability by this factor.
_PILE_HEIGHT, _PILE_GROWTH = 0.25, 2.0
# The first rows leave a ridge that runs off any grid, so until there are this many for each
# parameter, an end must hold most of the probability.
_ROWS_TO_SETTLE, _EARLY_PILE = 5, 0.5
# Two points hold this much once a Normal's standard deviation is about a third of their spacing.
_COLLAPSED = 0.99
# A shorter axis is a list of alternatives, and the rows may well pick one of them.
_FEWEST_POINTS = 3
# Two neighbouring values hold `_COLLAPSED` only under about this variance.
_NARROW = 0.35


def warn_of_faults(
    posterior: GridPosterior, belief: Belief, rows: int, known: set[tuple[str, str]]
) -> None:
    """Warn of the faults that are not yet `known`, and add them to those."""
    prior = GridPosterior(belief.lattice, belief.log_prior)
    found = dict(_findings(belief.lattice, posterior, prior, rows))
    found = found or dict(_narrow_ridge(posterior, prior))
    if new := [advice for fault, advice in found.items() if fault not in known]:
        warn(" ".join(new))
        known.update(found)


def _findings(
    lattice: Lattice, posterior: GridPosterior, prior: GridPosterior, rows: int
) -> Iterator[tuple[tuple[str, str], str]]:
    """For each axis that should change: its name and its fault, and advice.

    Advice quotes no probability, so that Python shows it only once for many like models.
    """
    least_pile = _EARLY_PILE if rows < _ROWS_TO_SETTLE * len(lattice.axes) else 0.0
    for name, points in lattice.axes.items():
        if len(points) < _FEWEST_POINTS:
            continue
        mass, before = posterior.marginal(name), prior.marginal(name)
        end, side, way = (0, "lower", "below") if mass[0] > mass[-1] else (-1, "upper", "above")
        if mass[end] > max(_PILE_HEIGHT * mass.max(), _PILE_GROWTH * before[end], least_pile):
            advice = (
                f"The posterior piles up on the {side} edge of axis {name!r}, which cuts it off: "
                f"widen that axis {way} {points[end]:.6g}."
            )
            yield (name, "edge"), advice
        elif _top_two(mass) > _COLLAPSED >= _top_two(before):
            advice = (
                f"The posterior has collapsed into one or two cells of axis {name!r}, so its "
                "spread cannot be trusted: refine that axis, with closer points around the mode."
            )
            yield (name, "collapse"), advice


def _narrow_ridge(
    posterior: GridPosterior, prior: GridPosterior
) -> Iterator[tuple[tuple[str, str], str]]:
    """A posterior may span many points of each axis, yet lie on one or two diagonals of cells."""
    shape = np.array(posterior.probabilities.shape)
    long = np.flatnonzero(shape >= _FEWEST_POINTS)
    if len(long) < 2:
        return
    covariance = _covariance_of_places(posterior.probabilities)[np.ix_(long, long)]
    for steps in _narrowest_directions(covariance):
        if np.count_nonzero(steps) < 2 or steps @ covariance @ steps > _NARROW:
            continue
        places = np.indices(tuple(shape), sparse=True)
        diagonal = sum(step * places[axis] for step, axis in zip(steps, long, strict=True))
        diagonal = np.broadcast_to(diagonal - np.min(diagonal), tuple(shape)).ravel()
        now, before = (np.bincount(diagonal, b.probabilities.ravel()) for b in (posterior, prior))
        if _top_two(now) > _COLLAPSED >= _top_two(before):
            names = " and ".join(repr(posterior.names[axis]) for axis in long[steps != 0])
            advice = (
                f"The posterior has collapsed onto one or two diagonals of axes {names}, so the "
                "spread of predictions cannot be trusted: refine those axes, or centre the inputs "
                "by subtracting their means."
            )
            yield (names, "collapse"), advice
            return


def _covariance_of_places(probabilities: np.ndarray) -> np.ndarray:
    """That of a cell's position along each axis, counted in points."""
    axes = range(probabilities.ndim)
    places = np.indices(probabilities.shape, sparse=True)
    covariance = np.zeros((len(axes), len(axes)))
    for first, second in combinations_with_replacement(axes, 2):
        mass = probabilities.sum(axis=tuple({*axes} - {first, second}), keepdims=True)
        one, other = (places[axis] - np.sum(mass * places[axis]) for axis in (first, second))
        covariance[first, second] = covariance[second, first] = np.sum(mass * one * other)
    return covariance


def _narrowest_directions(covariance: np.ndarray) -> np.ndarray:
    """Whole-number combinations of the axes with the least variance, by Lagrange's reduction."""
    basis, shortened = np.eye(len(covariance), dtype=np.intp), True
    while shortened:
        shortened = False
        for one, other in permutations(basis, 2):
            variance, overlap = other @ covariance @ other, one @ covariance @ other
            if variance > _NARROW / 100 and abs(overlap) > 0.501 * variance:
                one -= round(overlap / variance) * other
                shortened = True
    return basis


def _top_two(mass: np.ndarray) -> float:
    return float(np.partition(mass, -2)[-2:].sum())
