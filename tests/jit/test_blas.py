"""BLAS is held to one thread during small solves, and always gets its own number back."""

import threading

import numpy as np
import pytest
import scipy.linalg  # noqa: F401 - it brings a second BLAS.
from threadpoolctl import threadpool_info, threadpool_limits

import bayestream as bs
from bayestream._jit import blas


def counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def _two_threads():
    with threadpool_limits(2, "blas"):
        yield


def test_calls_that_overlap_restore_the_limit_and_hide_it_from_our_own_threads():
    entered, may_leave = threading.Event(), threading.Event()

    def hold():
        with blas.one_thread():
            entered.set()
            may_leave.wait(30)

    other = threading.Thread(target=hold)
    with blas.one_thread():
        other.start()
        entered.wait(30)
        assert (counts(), set(blas.limits())) == ({1}, {2})
    may_leave.set()
    other.join()
    assert counts() == {2}


def test_a_large_job_keeps_its_threads():
    with blas.one_thread(when=False):
        assert counts() == {2}


def test_fits_and_failures_leave_the_threads_as_they_were():
    x = np.linspace(0, 9, 200)
    model = bs.GLM("y ~ s(x)", likelihood="poisson")
    model.predict_then_learn({"x": x, "y": np.round(x)})
    assert model.posterior.smooths
    with pytest.raises(ZeroDivisionError), blas.one_thread():
        _ = 1 / 0
    assert counts() == {2}
