"""How IRLS goes from one point to the next: damped, accelerated, and then held within bounds.

A point has the mean and the variance of each predictor along its first axis, and the rows along its
last. Any axis between those has fits that run side by side.
"""

from typing import NamedTuple

import numpy as np

from bayestream._distributions.families.base import Family
from bayestream._distributions.families.sockets import CENTRE, VARIANCE

# Steps that Anderson's acceleration looks back on.
_HISTORY = 4
# An iteration whose squared move falls to this share at a step needs no help. One whose squared
# move grows this many times is too far from the end for its history to say anything.
_QUICK, _ASTRAY = 0.02, 4.0
_RIDGE = 1e-7
# Steps are halved after so many in a row fail to cut the least move to the second number's share.
# The third is the shortest that they get.
_PATIENCE, _PROGRESS, _SHORTEST_STEP = 6, 0.9, 1 / 32


def damp(point: np.ndarray, step: np.ndarray, skew: np.ndarray) -> None:
    """Hold back the mean's step in place.

    A variance may grow only so fast, and its centre moves so that the expected information is
    unchanged to first order. Otherwise the two would drive each other into wide swings.
    """
    np.minimum(step[VARIANCE], 2 * point[VARIANCE] + 2, out=step[VARIANCE])
    step[CENTRE] -= skew * (step[VARIANCE] - point[VARIANCE]) / 2


def variance_scales(information: np.ndarray) -> np.ndarray:
    """What each variance's move counts in the size of a step."""
    return np.asarray(np.sqrt(information) / 2)


def bounded(
    family: Family, y: np.ndarray, point: np.ndarray, step: np.ndarray, ahead: np.ndarray
) -> np.ndarray:
    """The accelerated point, changed in place to one at which sites can be trusted."""
    np.maximum(ahead[VARIANCE::2], step[VARIANCE::2] / 2, out=ahead[VARIANCE::2])
    family.limit_step(y, point, ahead)
    return ahead


class _Progress(NamedTuple):
    """How each iteration is getting on.

    Attributes:
        depths: How many of the latest steps it may look back on.
        lengths: The share of a move that it takes.
        least: Its least move so far.
        stalled: The steps since that.
    """

    depths: np.ndarray
    lengths: np.ndarray
    least: np.ndarray
    stalled: np.ndarray


class Anderson:
    """Anderson's acceleration of a fixed-point iteration (Walker and Ni 2011).

    It finds the mix of the latest steps whose moves most nearly cancel, and shortens the steps of
    an iteration that stalls. Its arrays have a row for each of so many independent iterations.
    """

    def __init__(self, count: int = 1) -> None:
        self._moves: list[np.ndarray] = []
        self._ends: list[np.ndarray] = []
        self._progress = _Progress(*(np.full(count, start) for start in (0, 1.0, np.inf, 0)))

    def keep(self, chosen: np.ndarray) -> None:
        """Go on with only some of the iterations."""
        self._moves = [move[chosen] for move in self._moves]
        self._ends = [end[chosen] for end in self._ends]
        self._progress = _Progress(*(array[chosen] for array in self._progress))

    def after(self, point: np.ndarray, move: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """The next points. `scales` says how much each part of a move counts."""
        depths, lengths, least, stalled = self._progress
        size = np.linalg.norm(move * scales, axis=1)
        is_better = size < _PROGRESS * least
        least[is_better], stalled[:] = size[is_better], np.where(is_better, 0, stalled + 1)
        if (is_stuck := (stalled == _PATIENCE) & (lengths > _SHORTEST_STEP)).any():
            depths[is_stuck], stalled[is_stuck], lengths[is_stuck] = 0, 0, lengths[is_stuck] / 2
        return self._mixed(point, lengths[:, None] * move, scales, depths)

    def _mixed(
        self, point: np.ndarray, move: np.ndarray, scales: np.ndarray, depths: np.ndarray
    ) -> np.ndarray:
        self._moves = [*self._moves[-_HISTORY:], move]
        self._ends = [*self._ends[-_HISTORY:], end := point + move]
        depths += 1
        if (count := len(self._moves)) == 1:
            return end.copy()
        moves = np.stack(self._moves, axis=1) * scales[:, None]
        products = moves @ moves.swapaxes(1, 2)
        sizes = np.diagonal(products, axis1=1, axis2=2)
        depths[sizes[:, -1] > _ASTRAY * sizes[:, -2]] = 1
        is_slow = (depths > 2) & (sizes[:, -1] > _QUICK * sizes[:, -2])
        if not is_slow.any():
            return end.copy()
        used = (np.arange(count, 0, -1) <= depths[:, None]) & is_slow[:, None]
        diagonals = np.eye(count) * np.where(used, _RIDGE * sizes, 1.0)[:, None]
        equations = np.where(used[:, None] & used[:, :, None], products, 0.0) + diagonals
        shares = np.linalg.solve(equations, 1.0 * used[:, :, None]).swapaxes(1, 2)
        mixed = (shares / shares.sum(axis=2, keepdims=True) @ np.stack(self._ends, axis=1))[:, 0]
        # Moves that are all alike, on a long slope, can suggest going back up it.
        is_onward = np.einsum("ij,ij->i", scales * (mixed - point), moves[:, -1]) > 0
        return np.where((is_slow & is_onward)[:, None], mixed, end)
