"""A model's `prior`, as the tuning of a quadratic summary takes it."""

from functools import partial

import numpy as np

from bayestream._core.errors import SettingError
from bayestream._formula.design import Design
from bayestream._linear import tuning
from bayestream._models import priors
from bayestream._models.priors import NormalInverseGammaPrior, NormalPrior


def quadratic_prior(prior: priors.Prior) -> tuning.Prior:
    return prior if isinstance(prior, str) else partial(_stated, prior)


def _stated(prior: NormalPrior | NormalInverseGammaPrior, design: Design) -> tuning.Stated:
    """The prior speaks for the plain columns. Smooths and groups learn their own variances."""
    if design.smooths and priors.is_by_position(prior):
        raise SettingError("Beside s(), give the prior as numbers or by name, not by position.")
    is_plain = np.ones(design.size, dtype=bool)
    for smooth in design.smooths:
        is_plain[smooth.columns] = False
    rows = priors.pseudo_observations(prior, design)[is_plain]
    if isinstance(prior, NormalPrior):
        return tuning.Stated(rows)
    return tuning.Stated(rows, False, 2 * prior.shape, 2 * prior.scale)
