"""Anderson's acceleration of a fixed-point iteration (Walker and Ni 2011)."""

import numpy as np

# Steps that it looks back on.
_HISTORY = 4
# An iteration whose squared move falls to this share at a step needs no help. One whose squared
# move grows this many times is too far from the end for its history to say anything.
_QUICK, _ASTRAY = 0.02, 4.0


class Anderson:
    """Finds the mix of the latest steps whose moves most nearly cancel."""

    def __init__(self) -> None:
        self._moves: list[np.ndarray] = []
        self._ends: list[np.ndarray] = []

    def after(self, point: np.ndarray, move: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """The next point. `scales` says how much each part of a move counts."""
        self._moves = [*self._moves[-_HISTORY:], move]
        self._ends = [*self._ends[-_HISTORY:], point + move]
        moves = np.array(self._moves) * scales
        products = moves @ moves.T
        sizes = products.diagonal()
        if len(moves) > 1 and sizes[-1] > _ASTRAY * sizes[-2]:
            self._moves, self._ends = self._moves[-1:], self._ends[-1:]
        if len(self._moves) < 3 or not _QUICK * sizes[-2] < sizes[-1] > 0:
            return self._ends[-1].copy()
        shares = np.linalg.solve(products + 1e-7 * np.diag(sizes), np.ones(len(moves)))
        mixed = shares / shares.sum() @ np.array(self._ends)
        # Moves that are all alike, on a long slope, can suggest going back up it.
        return mixed if (scales * (mixed - point)) @ moves[-1] > 0 else self._ends[-1].copy()
