"""One row's log-likelihood in every cell, up to a constant, for the built-in families."""

from typing import NamedTuple

import numpy as np

from bayestream._distributions.families.sockets import log_density_at
from bayestream._jit.compiler import routine
from bayestream._jit.vectors import LANES, broadcast, load, store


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


@routine
def log_likelihood(
    density: int, degrees: float, cells: Cells, row: np.ndarray, work: np.ndarray, logs: np.ndarray
) -> None:
    """Fill `logs`, which has a vector to spare, for a row of terms and then the target.

    `density` is the address of the family's plug-in. `work` has room for three padded lines.
    """
    (lines, places, length), size = cells, len(row) - 1
    along, values, sharpness = work[0], work[1], work[2]
    for place in range(0, length, LANES):
        predictor = broadcast(0.0)
        for term in range(size):
            predictor += row[term] * load(places, (term, place))
        store(along, place, predictor)
    target = row[size]
    for line in range(len(lines)):
        offset = 0.0
        for term in range(size):
            offset += row[term] * lines[line, term]
        line_sharpness, line_log = lines[line, size], lines[line, size + 1]
        for place in range(0, length, LANES):
            store(values, place, load(along, place) + offset)
            store(sharpness, place, load(places, (size, place)) * line_sharpness)
        log_density_at(density, target, values, sharpness, degrees)
        # A line's last vector runs into the next line, which then overwrites it.
        for place in range(0, length, LANES):
            log_sharpness = load(places, (size + 1, place)) + line_log
            store(logs, line * length + place, load(values, place) + log_sharpness)
