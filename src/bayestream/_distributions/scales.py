"""Functions of a target that can be undone."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Scale(NamedTuple):
    """A rising function of the raw target.

    Attributes:
        forward: The function.
        inverse: What undoes it.
        log_slope: The log of its derivative.
        lowest: The lowest raw value that it takes.
    """

    forward: Callable[[Any], Any]
    inverse: Callable[[Any], Any]
    log_slope: Callable[[Any], Any]
    lowest: float = 0.0


def _logarithm(base: float) -> Scale:
    unit = math.log(base)
    return Scale(
        lambda y: np.log(y) / unit, lambda z: np.exp(z * unit), lambda y: -np.log(y * unit)
    )


SCALES = {
    "log": _logarithm(math.e),
    "log2": _logarithm(2),
    "log10": _logarithm(10),
    "log1p": Scale(np.log1p, np.expm1, lambda y: -np.log1p(y), lowest=-1.0),
    # What is predicted below zero has no square of its own, and counts as zero.
    "sqrt": Scale(np.sqrt, lambda z: np.maximum(z, 0) ** 2, lambda y: -np.log(4 * y) / 2),
}
