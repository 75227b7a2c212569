"""Newton's method, for a deviance that need not be convex."""

from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np

# Parameters are logarithms or nearly so, and no step multiplies a variance by more than e to this.
_LONGEST_STEP = 3.0
_LEAST_CURVATURE = 1e-7
# A step whose squared Newton decrement is under this is the last. It starts within 1e-4 standard
# errors of the optimum and squares that, so rounding in the sums hardly moves the answer.
_LAST_DECREMENT = 1e-8
# The share of its predicted decrease that a step must achieve.
_ARMIJO = 0.05
_MOST_STEPS = 100
_MOST_HALVINGS = 12


class Point(Protocol):
    """A deviance and its derivatives at some parameters."""

    parameters: np.ndarray

    @property
    def deviance(self) -> float: ...

    @property
    def rounding(self) -> float:
        """How far the deviance may be off."""

    @property
    def gradient(self) -> np.ndarray: ...

    @property
    def hessian(self) -> np.ndarray: ...


AnyPoint = TypeVar("AnyPoint", bound=Point)


def minimum(evaluate: Callable[[np.ndarray], AnyPoint], point: AnyPoint) -> np.ndarray:
    """The parameters of the least deviance, going downhill from a point.

    `evaluate` may raise `LinAlgError` for parameters that are too extreme to compute with.
    """
    for _ in range(_MOST_STEPS):
        step = _step(point.gradient, point.hessian)
        decrement = -float(step @ point.gradient)
        if decrement < _LAST_DECREMENT:
            return point.parameters + step * (np.abs(step).max() < 0.01)
        better = _line_search(evaluate, point, step, decrement)
        if better is None:
            break
        point = better
        if decrement < point.rounding**2:
            break
    return point.parameters


def _step(gradient: np.ndarray, hessian: np.ndarray) -> np.ndarray:
    """Newton's step, damped as Levenberg's is until no parameter moves too far."""
    curvatures, directions = np.linalg.eigh(hessian)
    curvatures, slopes = np.abs(curvatures), directions.T @ gradient
    # Each direction is held back by itself, so that a flat one does not slow the others.
    least = np.maximum(np.abs(slopes) / _LONGEST_STEP, _LEAST_CURVATURE)
    step: np.ndarray = -directions @ (slopes / np.maximum(curvatures, least))
    return step * min(1.0, _LONGEST_STEP / (np.abs(step).max() or 1.0))


def _line_search(
    evaluate: Callable[[np.ndarray], AnyPoint], point: AnyPoint, step: np.ndarray, decrement: float
) -> AnyPoint | None:
    """Backtracking: the longest of the step's halves that meets Armijo's condition."""
    for halvings in range(_MOST_HALVINGS):
        try:
            trial = evaluate(point.parameters + step / 2**halvings)
        except np.linalg.LinAlgError:
            continue
        if trial.deviance < point.deviance - _ARMIJO * decrement / 2**halvings + point.rounding:
            return trial
    return None
