"""One row's log-likelihood in every cell, up to a constant, for the built-in families."""

import math
from typing import Any, NamedTuple

import numpy as np

from bayestream._distributions.families import BERNOULLI, LAPLACE, NORMAL, POISSON, STUDENT
from bayestream._jit.compiler import inlined, routine
from bayestream._jit.elementary import exp, larger, log1p, log_add_exp, smaller
from bayestream._jit.vectors import LANES, broadcast, load, store

_LARGEST_SQUARE = 1e300


class Cells(NamedTuple):
    """A grid as lines of cells: its leading axes pick the line, and the others the place in it.

    Attributes:
        lines: For each line, a row of each coefficient, then 1 / noise_std, then its log.
        places: The same for each place, as columns, padded to whole vectors. A cell's coefficient
            is the sum of its line's and its place's, and its 1 / noise_std is their product.
        length: The places in a line.
    """

    lines: np.ndarray
    places: np.ndarray
    length: int


@inlined
def _log_density(family: int, degrees: float, target: float, predictor: Any, sharpness: Any) -> Any:
    if family == BERNOULLI:
        return 0.0 - log_add_exp(broadcast(0.0), predictor * (1 - 2 * target))
    if family == POISSON:
        return target * predictor - exp(predictor)
    error = (target - predictor) * sharpness
    if family == NORMAL:
        return -0.5 * error * error
    if family == LAPLACE:
        return -math.sqrt(2) * larger(error, 0.0 - error)
    square = smaller(error * error * (1 / (degrees - 2)), broadcast(_LARGEST_SQUARE))
    return -0.5 * (degrees + 1) * log1p(square)


@inlined
def _fill(
    family: int, degrees: float, cells: Cells, row: np.ndarray, along: np.ndarray, logs: np.ndarray
) -> None:
    lines, places, length = cells
    size = len(row) - 1
    target = row[size]
    for line in range(len(lines)):
        offset = 0.0
        for term in range(size):
            offset += row[term] * lines[line, term]
        line_sharpness, line_log = lines[line, size], lines[line, size + 1]
        # A line's last vector runs into the next line, which then overwrites it.
        for place in range(0, length, LANES):
            sharpness = load(places, (size, place)) * line_sharpness
            value = _log_density(family, degrees, target, load(along, place) + offset, sharpness)
            store(logs, line * length + place, value + (load(places, (size + 1, place)) + line_log))


@routine
def log_likelihood(
    family: int, degrees: float, cells: Cells, row: np.ndarray, along: np.ndarray, logs: np.ndarray
) -> None:
    """Fill `logs`, which has a vector to spare, for a row of terms and then the target.

    `along` is scratch as long as a padded line.
    """
    for place in range(0, cells.length, LANES):
        predictor = broadcast(0.0)
        for term in range(len(row) - 1):
            predictor += row[term] * load(cells.places, (term, place))
        store(along, place, predictor)
    # With the family a constant, each call compiles to a loop with no branch in it.
    if family == NORMAL:
        _fill(NORMAL, degrees, cells, row, along, logs)
    elif family == STUDENT:
        _fill(STUDENT, degrees, cells, row, along, logs)
    elif family == LAPLACE:
        _fill(LAPLACE, degrees, cells, row, along, logs)
    elif family == BERNOULLI:
        _fill(BERNOULLI, degrees, cells, row, along, logs)
    else:
        _fill(POISSON, degrees, cells, row, along, logs)
