"""Folding a block of rows while it is in the cache, all but the few that need a closer look."""

from typing import NamedTuple

import numpy as np

from bayestream._distributions.families.sockets import site_at
from bayestream._jit.compiler import kernel
from bayestream._models.glm.kernels.beliefs import Belief, Regressors, fill_moments


class Mesh(NamedTuple):
    """Which rows are set aside, and how the others are folded.

    Attributes:
        leverage: A row with this much is set aside.
        priority: So is one whose weight over its draw is above this.
        surprise: A slope counts as the curvature that is its square over this one's.
        widest: The greatest variance with which a row is folded.
    """

    leverage: float
    priority: float
    surprise: float
    widest: float


@kernel
def sift(
    family: int,
    belief: Belief,
    mesh: Mesh,
    rows: Regressors,
    weights: np.ndarray,
    draws: np.ndarray,
    precisions: np.ndarray,
    targets: np.ndarray,
    is_aside: np.ndarray,
) -> None:
    """Fill in each row's weight and target for least squares. One set aside has no weight."""
    fill_moments(belief, rows, targets, precisions)
    for row in range(len(weights)):
        centre, variance, weight = targets[row], precisions[row], weights[row]
        y = rows.matrix[row, len(belief.mean)]
        slope, curvature, _, _, _ = site_at(
            family, y, centre, min(variance, mesh.widest), 0.0, 0.0, 0.0, 1.0
        )
        leverage = weight * variance * max(curvature, slope * slope / mesh.surprise**2)
        is_aside[row] = leverage >= mesh.leverage or weight > mesh.priority * draws[row]
        precisions[row] = 0.0 if is_aside[row] else weight * curvature
        targets[row] = centre - rows.bases[row] + slope / curvature
