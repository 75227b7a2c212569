"""The default prior of any model that can be put as a quadratic: `penalties`, for NumPy callers."""

from typing import NamedTuple

import numpy as np

from bayestream._formula.design import Design
from bayestream._jit.vectors import aligned_zeros, padded
from bayestream._linear import penalties, traits
from bayestream._linear.columns import columns_of
from bayestream._linear.ridge_fit import PENALTY, square_height


class Penalties(NamedTuple):
    """A tuned prior, whose means are zero.

    Attributes:
        penalties: Each coefficient's precision, in its own units, times the noise's variance.
        variance: The noise's, from the residuals and the degrees of freedom that the fit leaves.
    """

    penalties: np.ndarray
    variance: float


def terms_of(design: Design) -> np.ndarray:
    """For each column, the number of the term whose variance it shares; -1 for the intercept."""
    return columns_of(design).traits[:-1, traits.TERM]


def column_scales(design: Design, means: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """The unit of each column, given the raw columns' means and standard deviations.

    It is the standard deviation, or without an intercept the root mean square. Indicators and
    basis functions have 1, and a product of centred inputs has the product of theirs.
    """
    columns, sizes = columns_of(design), np.abs(means[: design.size])
    spreads = spreads[: design.size]
    scales = spreads if columns.intercept else np.hypot(spreads, sizes)
    scales = np.where(scales > 32 * np.finfo(float).eps * sizes, scales, np.minimum(sizes, 1.0))
    scales[(scales == 0) | (columns.traits[:-1, traits.ROLE] == traits.BOUNDED)] = 1.0
    for column, atom, parent in columns.products.tolist():
        scales[column] = scales[atom] * scales[parent]
    return scales


def penalties_for(
    products: np.ndarray,
    terms: np.ndarray,
    scales: np.ndarray,
    seen: np.ndarray,
    weight: float,
    variance: float | None = None,
    *,
    tolerance: float = penalties.TOLERANCE,
) -> Penalties:
    """Tune the default prior to the cross-products of some columns and, last, the target.

    Args:
        products: Of columns that are centred near their means, if there is an intercept.
        terms: Each column's, from `terms_of`. A column with -1 has a flat prior.
        scales: Each column's, from `column_scales`.
        seen: False for a level with no rows, which gets the penalty of a new level of its term.
        weight: The rows' total, less any flat coefficients that are already integrated out.
        variance: The noise's, if it is known.
        tolerance: With 0 the count of steps is fixed, which suits an iteration around this one.
    """
    flat, tuned = np.flatnonzero(terms < 0), np.flatnonzero((terms >= 0) & seen)
    order, count = np.concatenate([flat, tuned, [len(terms)]]), int(terms.max(initial=0)) + 1
    units, width = np.append(scales, 1.0)[order], padded(max(len(order), count))
    scaled = aligned_zeros(len(order), width)
    scaled[:, : len(order)] = products[np.ix_(order, order)] / units / units[:, None]
    squares = aligned_zeros(3, square_height(len(tuned)), width)
    vectors = aligned_zeros(penalties.VECTORS, width)
    vectors[penalties.TERM, : len(tuned)] = terms[tuned]
    counts = len(flat), len(tuned), count
    numbers = float(weight), float(variance or 0.0), float(tolerance)
    variance = penalties.tune_products(squares, vectors, scaled, *counts, *numbers)
    found = np.where(terms < 0, 0.0, vectors[penalties.UNSEEN, terms])
    found[tuned] = vectors[PENALTY, : len(tuned)]
    return Penalties(found * scales**2, variance)
