"""Every row's quadratic approximation, from the family's plug-in."""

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
