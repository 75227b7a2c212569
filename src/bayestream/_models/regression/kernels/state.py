"""How the kernels' state is laid out in arrays.

A *factor* holds a weighted matrix Z = [X y] as Z'WZ = U'DU, where U is unit upper triangular: a QR
factorisation without its square roots. Its first rows are vectors with an entry for each column;
U follows from row `FIRST`. Where a pivot in D is zero, so is that row of U.

Z is measured from *centres*, which follow the columns' means, and powers and products are formed
from the centred values. So an offset in the data costs no digits.

Each model has two factors. Its *summary* holds the rows alone. Its *posterior* factor adds the
prior, and so can predict; it is updated row by row and rebuilt from the summary now and then.
"""

from typing import NamedTuple

import numpy as np

from bayestream._linear import penalties

PIVOTS, CENTRES = 0, 1
# In a summary: each raw column's mean and sum of squared deviations, which never fade, and TOTALS.
MEANS, SQUARES, TOTALS = 2, 3, 4
# In TOTALS: the weight in the factor, and the weight behind the moments.
FADED, UNFADED = 0, 1
# In a posterior factor: the scale that a tuned prior gives each column; the size below which a flat
# prior takes what is left of a column for rounding; and each pivot's peak since the rebuild.
SCALES, THRESHOLDS, PEAKS = 2, 3, 4
# And under the default prior, each column's penalty and that of a new level of its term. They
# multiply the counters' penalty, and 0 stands for 1.
PENALTIES, NEW_PENALTIES = 5, 6
FIRST = 7

AUTO, RIDGE, FLAT, NORMAL, CONJUGATE = range(5)
# What a posterior factor has: only its vectors, as after loading; all but the prior of the columns
# that have just been added; or everything.
UNBUILT, WIDENED, BUILT = range(3)

# Rows rotated or multiplied together, so that a row of the factor is fetched once for all of them.
GROUP = 64

COUNTERS = np.dtype(
    [
        ("rows", np.int64),
        # Rows waiting to be folded into the summary, or those in the window.
        ("held", np.int64),
        # Rows since the posterior factor's rebuild; how many are allowed; and how many must pass
        # before a surprise may bring the next one forward.
        ("since", np.int64),
        ("planned", np.int64),
        ("gap", np.int64),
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
        # The target's pivot at the rebuild.
        ("baseline", np.float64),
        # What the prior adds to the noise's degrees of freedom and to its sum of squares.
        ("extra_degrees", np.float64),
        ("extra_squares", np.float64),
    ]
)


class Parameters(NamedTuple):
    """A model's prior and forgetting.

    Attributes:
        prior: AUTO, RIDGE, FLAT, NORMAL or CONJUGATE.
        pseudo_observations: For the last two, the prior as pseudo-observations of raw [X y].
        variance: The noise's, or 0 if it is learned.
        prior_degrees: Twice the shape of a conjugate prior.
        prior_squares: Twice its scale.
        fade: What each row multiplies earlier weights by.
        half_life: In event time, or 0.
        window: The rows kept, or 0 for all.
    """

    prior: int
    pseudo_observations: np.ndarray
    variance: float
    prior_degrees: float
    prior_squares: float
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
        factors: One each for SUMMARY, SOLVED and SPARE, with as many rows in U as columns. From
            SPARE on they are also the squares in which the default prior is tuned.
        rows: GROUP staged rows, then room for a copy of held rows.
        vectors: As wide as the held rows are many, and at least as wide as a row.
        counters: For the SOLVED factor.
    """

    factors: np.ndarray
    rows: np.ndarray
    vectors: np.ndarray
    counters: np.ndarray


SUMMARY, SOLVED, SPARE = range(3)
FACTORS = SPARE + 3
# The uses of Scratch.vectors.
MOVE, ORIGIN, SUMS, NORMS, GROWTH, GROUP_WEIGHTS, GIVEN_WEIGHTS, STORED_WEIGHTS = range(8)
# For each row of a run: its weight, and its prediction's centred mean and leverage; and what it
# adds to the sum of squares.
RUN_WEIGHTS, RUN_MEANS, RUN_LEVERAGES, RUN_SQUARES = range(8, 12)
# From here on they serve the tuning of the default prior.
TUNING = 12
VECTORS = TUNING + penalties.VECTORS
