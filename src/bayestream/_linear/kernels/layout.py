"""How the kernels' state is laid out in arrays.

A *factor* holds a weighted matrix Z = [X y] as Z'WZ = U'DU, where U is unit upper triangular: a QR
factorisation without its square roots. Its first rows are vectors with an entry for each column;
U follows from row `FIRST`. Where a pivot in D is zero, so is that row of U.

Z is measured from *centres*, which follow the columns' means, and powers and products are formed
from the centred values. So an offset in the data costs no digits.

Each model has two factors. Its *summary* holds the rows alone. Its *posterior* factor adds the
prior, and so can predict; it is updated row by row and refitted from the summary now and then.
"""

from typing import NamedTuple

import numpy as np

PIVOTS, CENTRES = 0, 1
# In a summary: each raw column's mean and sum of squared deviations, which never fade, and TOTALS.
MEANS, SQUARES, TOTALS = 2, 3, 4
# In TOTALS: the weight in the factor, and the weight behind the moments.
FADED, UNFADED = 0, 1
# In a posterior factor: each column's scale; the size below which what is left of a column is
# rounding; and each pivot's peak since the refit.
SCALES, THRESHOLDS, PEAKS = 2, 3, 4
# And under the default prior, σ² over the prior variance of each scaled coefficient, and the same
# for a new level of its term.
PENALTIES, NEW_PENALTIES = 5, 6
FIRST = 7

AUTO, RIDGE, FLAT, NORMAL, CONJUGATE = range(5)
# What a posterior factor has: only its vectors, as after loading; all but the prior of the columns
# that have just been added; or everything.
UNBUILT, WIDENED, BUILT = range(3)

# Rows rotated or multiplied together, so that a row of the factor is fetched once for all of them.
CHUNK = 64

COUNTERS = np.dtype(
    [
        ("rows", np.int64),
        # Rows waiting to be folded into the summary, or those in the window.
        ("held", np.int64),
        # Rows since the posterior factor's refit; how many are allowed; and how many must pass
        # before a surprise may bring the next one forward.
        ("since_refit", np.int64),
        ("refit_after", np.int64),
        ("least_interval", np.int64),
        # UNBUILT, WIDENED or BUILT.
        ("built", np.int64),
        ("clock", np.float64),
        # Ageing multiplies these two and not the factors: a true weight is a stored one times this.
        ("summary_unit", np.float64),
        ("posterior_unit", np.float64),
        # The weight of the prior's rows in the posterior factor, and of the data's.
        ("penalty", np.float64),
        ("weight", np.float64),
        # The posterior unit below which the prior, which fades there with the data, is too weak.
        ("floor", np.float64),
        # The target's pivot at the refit.
        ("baseline", np.float64),
        # What the prior adds to the noise's degrees of freedom and to its sum of squares.
        ("extra_degrees", np.float64),
        ("extra_squares", np.float64),
    ]
)


# A column's ROLE says where its scale comes from: its own spread, its bounds, or its two factors.
# BLOCK numbers the sets of columns that differ only in their levels. LEVELLED marks the columns
# that exist only once rows call for them, those of a level or a missing number, and EXHAUSTIVE
# those whose block sums to the intercept. Columns of one TERM share a variance under the default
# prior; the intercept and the target have -1. INDICATOR is the column that is 1 where a centred
# input is missing, or 0. A missing number stands at its centre.
ROLE, BLOCK, LEVELLED, EXHAUSTIVE, TERM, INDICATOR = range(6)
FREE, CENTRED, BOUNDED, PRODUCT = range(4)


class Columns(NamedTuple):
    """How a design's columns are related; the target is the last.

    Attributes:
        traits: For each column, its ROLE, BLOCK, LEVELLED, EXHAUSTIVE, TERM and INDICATOR.
        products: Rows of column, atom and parent: centred, the first is the product of the others.
        shifts: Rows of atom, column, lower power and gap. To move the centres, take from each
            column in turn its lower power times its atom's move. A gap other than 0 is the part of
            the lower power in rows that lack the atom, which is left out.
        intercept: Whether column 0 is the constant. Without it, nothing is centred.
        sparse: Whether most entries of a row are zeros.
        has_gaps: Whether any column has an INDICATOR.
        grows: Whether later rows may call for more columns.
    """

    traits: np.ndarray
    products: np.ndarray
    shifts: np.ndarray
    intercept: bool
    sparse: bool
    has_gaps: bool
    grows: bool


class Parameters(NamedTuple):
    """A model's prior and forgetting.

    Attributes:
        prior: AUTO, RIDGE, FLAT, NORMAL or CONJUGATE.
        pseudo_observations: For the last two, the prior as pseudo-observations of raw [X y].
        variance: The noise's, or 0 if it is learned.
        prior_degrees: Twice the shape of a conjugate prior.
        prior_squares: Twice its scale.
        effect_variance: The default prior's v, or 0 to take the target's variance. It is given
            when the weights are the curvatures of a likelihood that is not Normal.
        fade: What each row multiplies earlier weights by.
        half_life: In event time, or 0.
        window: The rows kept, or 0 for all.
    """

    prior: int
    pseudo_observations: np.ndarray
    variance: float
    prior_degrees: float
    prior_squares: float
    effect_variance: float
    fade: float
    half_life: float
    window: int


class States(NamedTuple):
    """The state of a batch of models, each along the first axis.

    Attributes:
        counters: Of type COUNTERS.
        summaries: Factors.
        posterior: Factors.
        held: Raw rows not yet in the summary. Under a window, a ring of all that count.
        held_weights: Their weights as given, and as stored.
    """

    counters: np.ndarray
    summaries: np.ndarray
    posterior: np.ndarray
    held: np.ndarray
    held_weights: np.ndarray


class Scratch(NamedTuple):
    """Room for one thread to work in, since kernels allocate nothing.

    Attributes:
        factors: One each for SUMMARY, SOLVED, SPARE and NULL_SPACE, with a square U.
        rows: CHUNK staged rows, then room for a copy of held rows.
        vectors: As wide as the held rows are many, and at least as wide as a row.
        counters: For the SOLVED factor.
    """

    factors: np.ndarray
    rows: np.ndarray
    vectors: np.ndarray
    counters: np.ndarray


FACTORS = 4
SUMMARY, SOLVED, SPARE, NULL_SPACE = range(FACTORS)
# The uses of Scratch.vectors.
MOVE, ORIGIN, SUMS, NORMS, GROWTH, CHUNK_WEIGHTS, GIVEN_WEIGHTS, STORED_WEIGHTS = range(8)
# A solve marks the columns that `find_active` finds where a fold keeps the growth of rounding.
ACTIVE = GROWTH
# For each row of a run: its weight, and its prediction's centred mean and leverage; and what it
# adds to the sum of squares.
RUN_WEIGHTS, RUN_MEANS, RUN_LEVERAGES, RUN_SQUARES = range(8, 12)
# The rest serve the default prior at one time, and the update of a run at another.
WORK = 12
VECTORS = WORK + 9
