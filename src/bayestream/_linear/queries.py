"""Rows in the terms that the equations are solved in, and what one fit says of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayestream._linear import stacks
from bayestream._linear.factor_sums import effects_matrix
from bayestream._linear.fit import Fit
from bayestream._linear.loadings import Loadings, Own


class Membership(NamedTuple):
    """Rows' places in one factor.

    Attributes:
        codes: Each row's level, or -1 if it is unseen.
        keys: What tells levels apart, the unseen ones too.
        values: The factor's own columns, centred.
    """

    codes: np.ndarray
    keys: np.ndarray
    values: np.ndarray


@dataclass(frozen=True, eq=False)
class Query:
    """Combinations of coefficients and effects, one a row.

    Attributes:
        fixed: The fixed columns.
        known: What is added to each for certain: the target's centre.
        members: By each factor's place. One that is absent adds nothing.
        hinges: By each curve's place, the variance of its bends and their columns past its ends.
    """

    fixed: np.ndarray
    known: np.ndarray
    members: Mapping[int, Membership] = field(default_factory=dict)
    hinges: Mapping[int, tuple[int, np.ndarray]] = field(default_factory=dict)


def level_effects(fit: Fit) -> dict[int, np.ndarray]:
    """By each factor's place, its mean effects as (levels, terms), and last the 0 of the unseen."""
    equations = fit.equations
    effects = {
        place: -fit.residual[columns].reshape(-1, len(fit.roots[place]))
        for place, columns in equations.others
    }
    if (largest := equations.largest) is not None:
        left = largest.times(fit.residual)[:, None]
        effects[largest.place] = stacks.product(fit.level_covariances, left)[:, 0].T
    return {place: np.vstack([own, np.zeros(own.shape[1])]) for place, own in effects.items()}


def loadings_of(fit: Fit, query: Query, kept: np.ndarray) -> Loadings:
    """Given the dense coefficients, a level of the largest factor is independent of the rest.

    So its effects are written as a combination of those, and a remainder of its own.
    """
    equations, count, largest = fit.equations, len(query.fixed), fit.equations.largest
    width = len(fit.reduced) if largest is None else largest.full.shape[1]
    full, scattered = np.zeros((count, width)), []
    full[:, 1 : 1 + len(kept)] = query.fixed * kept
    own: dict[object, Own] = {}
    for place, (codes, keys, values) in query.members.items():
        seen = np.flatnonzero(codes >= 0)
        remainder = values @ fit.roots[place]
        own[place] = Own(keys, remainder)
        if not len(seen):
            continue
        levels, values = codes[seen], values[seen]
        if largest is not None and place == largest.place:
            roots = fit.level_roots[:, :, levels]
            turned = np.einsum("abr,rb->ar", roots, values)
            remainder[seen] = turned.T
            first, rest = largest.rows(levels, np.einsum("abr,ar->br", roots, turned))
            full[seen] -= first
            scattered += [] if rest is None else [(seen, width, -rest)]
        else:
            remainder[seen] = 0.0
            columns, terms = dict(equations.others)[place], values.shape[1]
            if columns.stop <= width:
                effects = columns.start + levels[:, None] * terms + np.arange(terms)
                full[seen[:, None], effects] += values
            else:
                matrix = effects_matrix(levels, values, (columns.stop - columns.start) // terms)
                scattered.append((seen, columns.start, sparse.csr_array(matrix)))
    mean, shared = query.known - full @ fit.residual[:width], full @ fit.root[:width]
    for seen, start, part in scattered:
        mean[seen] -= part @ fit.residual[start : start + part.shape[1]]
        shared[seen] += part @ fit.root[start : start + part.shape[1]]
    for place, (variance, hinges) in query.hinges.items():
        spread = np.exp(fit.parameters[variance] / 2)
        own["bends", place] = Own(np.zeros(count, dtype=np.int8), spread * hinges)
    return Loadings(mean, shared, own, np.zeros(count, dtype=bool), np.zeros((count, 0)))
