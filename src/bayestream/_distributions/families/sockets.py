"""What kernels may ask of a family. They import only this, so a new family recompiles none.

`site(y, centre, variance, log_noise, shape, floor, reference)` is one row's quadratic
approximation, for a weight of 1, where its linear predictor is a Normal with that centre and
variance. The last three are a `Nuisance`. It returns the numbers named below.

`log_density(y, line, 1 / noises, degrees)` turns the predictors in a line of a grid's cells into
their log-likelihoods, less the log of 1 / noise and any constant. A line is whole vectors.
"""

from typing import NamedTuple

from bayestream._jit.plugins import ARRAY, FLOAT, NOTHING, Socket, floats

# The rows of an array of predictors: the linear predictor's mean and variance, then the log
# noise's.
CENTRE, VARIANCE, LOG_NOISE, NOISE_VARIANCE = range(4)
# A site: the log-likelihood's score and information along each predictor, and the skew, which is
# how fast the log of the first information rises along its predictor.
SCORE, INFORMATION, NOISE_SCORE, NOISE_INFORMATION, SKEW = range(5)

SITE = Socket(floats(5), *[FLOAT] * 7)
LOG_DENSITY = Socket(NOTHING, FLOAT, ARRAY, ARRAY, FLOAT)
site_at, log_density_at = SITE.call, LOG_DENSITY.call

# No row's information is less, nor less than this share of its score, or its working response
# would be too far away to sum with the others.
LEAST_INFORMATION, LEAST_SHARE = 1e-30, 1e-4
# A log rate or a log noise is held within this, so that its square is still a float.
LARGEST_LOG = 300.0
# A row always leaves this much of itself to the noise, which would otherwise grow without end while
# there are no more rows than coefficients.
LEAST_SPARE = 0.002


class Support(NamedTuple):
    """The values that a target may have, with both ends included."""

    lowest: float
    highest: float
    is_whole: bool


class Nuisance(NamedTuple):
    """What a GLM's likelihood has besides its predictors.

    Attributes:
        shape: Its own parameter, such as a negative binomial's dispersion; 0 if it has none.
        floor: The least noise to believe in.
        reference: The mean of all the targets, at which an amount's noise is stated.
    """

    shape: float
    floor: float = 0.0
    reference: float = 1.0
