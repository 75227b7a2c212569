"""Rows of the working model: their sites, from the family's plug-in, and their sums."""

import math

import numpy as np

from bayestream._distributions.families.base import Family
from bayestream._distributions.families.sockets import (
    CENTRE,
    LOG_NOISE,
    SITE,
    SKEW,
    VARIANCE,
    Nuisance,
    site_at,
)
from bayestream._jit.compiler import kernel
from bayestream._jit.vectors import LANES, load, store
from bayestream._linear.kernels.cholesky import STRIP, TILE_WIDTH, add_tile

# Rows staged at a time: few enough to stay in the first-level cache.
STAGED_ROWS = 64


@kernel
def _fill_sites(
    site: int, nuisance: Nuisance, y: np.ndarray, predictors: np.ndarray, sites: np.ndarray
) -> None:
    shape, floor, reference = nuisance
    for row in range(len(y)):
        centre, variance = predictors[CENTRE, row], predictors[VARIANCE, row]
        log_noise = predictors[LOG_NOISE, row] if len(predictors) > LOG_NOISE else 0.0
        found = site_at(site, y[row], centre, variance, log_noise, shape, floor, reference)
        for place in range(len(predictors)):
            sites[place, row] = found[place]
        sites[len(predictors), row] = found[SKEW]


def sites_of(
    family: Family, y: np.ndarray, predictors: np.ndarray, nuisance: Nuisance
) -> np.ndarray:
    """For a weight of 1: a score and an information for each predictor, and last the skew."""
    sites = np.empty((len(predictors) + 1, len(y)))
    _fill_sites(SITE.address(family.site), nuisance, y, np.ascontiguousarray(predictors), sites)
    return sites


@kernel
def add_working_rows(
    products: np.ndarray,
    staged: np.ndarray,
    origin: np.ndarray,
    matrix: np.ndarray,
    size: int,
    weights: np.ndarray,
    targets: np.ndarray,
) -> None:
    """Give the engine's tiles [`size` columns less the origin, the targets, ones], weighted.

    The first three arrays are padded alike. Only the upper triangle of `products` is whole.
    """
    count = 0
    for row in range(len(weights)):
        if weights[row] > 0.0:
            root = math.sqrt(weights[row])
            for column in range(0, matrix.shape[1], LANES):
                lanes = load(matrix, (row, column)) - load(origin, column)
                store(staged, (count, column), root * lanes)
            staged[count, size] = root * targets[row]
            staged[count, size + 1] = root
            count += 1
        if count == STAGED_ROWS or row == len(weights) - 1:
            for top in range(0, size + 2, STRIP):
                for left in range(top & -LANES, staged.shape[1], TILE_WIDTH):
                    add_tile(products, staged[:count], top, left)
            count = 0
