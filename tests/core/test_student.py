import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import bayestream as bs
from bayestream._distributions.predictive import Predictive
from bayestream._distributions.student import StudentT

DEGREES = np.array([0.7, 2, 3.5, 30, 400, 4_999, 5_001, 1e7, np.inf])
OURS = StudentT(np.full(len(DEGREES), 1.5), np.full(len(DEGREES), 0.4), DEGREES)
THEIRS = stats.t(DEGREES, 1.5, 0.4)


@pytest.mark.parametrize("q", [1e-12, 1e-4, 0.05, 0.5, 0.8])
def test_quantiles_and_densities_equal_scipy(q):
    points = THEIRS.ppf(q)
    assert_allclose(OURS.quantile(q), points, 1e-10)
    assert_allclose(OURS.cdf(points), THEIRS.cdf(points), 1e-9)
    assert_allclose(OURS.logpdf(points), THEIRS.logpdf(points), 1e-7, 1e-8)


def test_the_standard_deviation_is_infinite_at_two_degrees_or_fewer():
    assert_allclose(OURS.std, [np.inf, np.inf, *THEIRS.std()[2:]])


def test_the_crps_equals_its_integral():
    def integral(degrees):
        curve = stats.t(degrees, 1.5, 0.4)
        below = integrate.quad(lambda y: curve.cdf(y) ** 2, -np.inf, 2.2)[0]
        return below + integrate.quad(lambda y: curve.sf(y) ** 2, 2.2, np.inf)[0]

    expected, y = list(map(integral, DEGREES[2:])), np.full(len(DEGREES), 2.2)
    assert_allclose(OURS._crps(y)[2:], expected, 1e-6)
    assert_allclose(Predictive._crps(OURS, y)[2:], expected, 1e-3)


def test_a_table_of_one_column_is_an_outcome_for_each_row():
    assert_allclose(OURS.cdf(DEGREES[:, None]), THEIRS.cdf(DEGREES))


def test_wrong_arguments_are_refused():
    with pytest.raises(bs.Error, match="between 0 and 1"):
        OURS.interval(95)
    with pytest.raises(bs.DataError, match="each of 9 rows"):
        OURS.cdf([1, 2])
