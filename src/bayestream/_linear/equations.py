"""Henderson's mixed-model equations, with the largest factor eliminated a level at a time.

Every variance is in units of the noise's.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayestream._linear import stacks
from bayestream._linear.largest import Largest
from bayestream._linear.variances import Variances


@dataclass(frozen=True)
class Noise:
    """What is known of the noise before any row.

    Attributes:
        variance: Its variance, if that is known.
        degrees: The degrees of freedom of an inverse gamma prior.
        squares: That prior's sum of squares.
    """

    variance: float | None = None
    degrees: float = 0.0
    squares: float = 0.0


@dataclass(frozen=True, eq=False)
class Equations:
    """A summary and a prior, in the form that each trial of the variances starts from.

    The dense columns are the target, then the fixed columns, then the effects of every factor but
    the largest, level by level.

    Attributes:
        products: The dense columns' cross-products.
        largest: The largest factor's sums, if there is a factor.
        others: For each other factor, its place among the factors and its dense columns.
        penalties: Each fixed column's prior precision, besides what the variances give it.
        stated: The cross-products of a stated prior's pseudo-observations, if the noise's variance
            is a parameter and must multiply them.
        weight: The rows' total.
        flat: How many fixed columns have no prior.
    """

    products: np.ndarray
    largest: Largest | None
    others: tuple[tuple[int, slice], ...]
    penalties: np.ndarray
    stated: np.ndarray | None
    variances: Variances
    noise: Noise
    weight: float
    flat: int

    @property
    def degrees(self) -> float:
        return self.weight - self.flat + self.noise.degrees


class Reduction:
    """The equations at given parameters, with the largest factor integrated out.

    Attributes:
        roots: For each factor, a square root of its effects' prior covariance.
        level_roots: For each level of the largest factor, R such that RᵀR is the covariance of its
            effects, given the dense ones.
        reduced: What is left of the dense columns' cross-products.
    """

    def __init__(self, equations: Equations, parameters: np.ndarray) -> None:
        self.equations, self.parameters = equations, parameters
        variances, largest = equations.variances, equations.largest
        self.roots = variances.roots(parameters)
        self.reduced, self._log_determinant = equations.products, 0.0
        if largest is not None:
            found = stacks.conditioned(self.roots[largest.place], largest.own)
            self.level_roots, self._log_determinant = found
            self.reduced = self.reduced - largest.products(self.level_covariances)
        if equations.stated is not None:
            size, self.reduced = len(equations.stated), self.reduced.copy()
            self.reduced[:size, :size] += math.exp(parameters[-1]) * equations.stated

    @cached_property
    def level_covariances(self) -> np.ndarray:
        return stacks.product(stacks.transposed(self.level_roots), self.level_roots)

    def with_priors(self) -> np.ndarray:
        """`reduced`, with the factors' effects in units of their roots and every prior added."""
        if self.equations.others:
            system = self._times_roots(self._times_roots(self.reduced).T)
        else:
            system = self.reduced.copy()
        diagonal = np.ones(len(system))
        diagonal[0] = 0.0
        diagonal[1 : 1 + len(self.precisions)] = self.precisions
        system[np.diag_indices(len(system))] += diagonal
        return system

    @cached_property
    def precisions(self) -> np.ndarray:
        """Each fixed column's prior precision."""
        return self.equations.penalties + self.equations.variances.precisions(self.parameters)

    def _times_roots(self, matrix: np.ndarray, transpose: bool = False) -> np.ndarray:
        """The matrix with the columns of each level multiplied by the root of its factor."""
        scales, wider = np.ones(matrix.shape[1]), []
        for place, columns in self.equations.others:
            root = self.roots[place]
            if len(root) == 1:
                scales[columns] = root[0, 0]
            else:
                wider.append((columns, root.T if transpose else root))
        scaled: np.ndarray = matrix * scales
        for columns, root in wider:
            part = matrix[:, columns]
            scaled[:, columns] = (part.reshape(-1, len(root)) @ root).reshape(part.shape)
        return scaled
