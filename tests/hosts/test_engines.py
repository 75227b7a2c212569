"""What Spark and Flink do with every kind of model. The tests that run them are in engines/."""

import copy
import pickle
import subprocess
import sys

import pytest
from numpy.testing import assert_allclose
from samples import MERGEABLE, MODELS, coarse_grids, figures, linear_table

import bayestream as bs
from bayestream._hosts.engines import Learner, fitted_to
from bayestream._models import interface

pytestmark = coarse_grids

TABLE, PROBE = linear_table(100)[:90], linear_table(100)[90:]


def sent(thing):
    return pickle.loads(pickle.dumps(thing))


@pytest.mark.parametrize("new", MERGEABLE.values(), ids=MERGEABLE)
def test_parts_count_the_starting_model_once(new):
    start = new().learn(TABLE[:20], weight="w")
    learner = sent(Learner(start, list(TABLE), "w"))
    rows = TABLE[learner.columns]
    first = learner.learn([rows[40:60]], sent(learner.learn([rows[20:30], rows[30:40]])))
    parts = [learner.learn([rows[60:]]), learner.learn([]), first]
    found, whole = learner.finish(start, learner.merge(parts)), new().learn(TABLE, weight="w")
    assert (start.rows, found.rows) == (20, 90)
    assert_allclose(figures(found.predict(PROBE)), figures(whole.predict(PROBE)), 1e-5, 1e-6)


@pytest.mark.parametrize("new", MODELS.values(), ids=MODELS)
def test_a_model_that_knows_only_its_columns_travels_and_learns_as_a_new_one(new):
    design = interface.describe(fitted_to(new(), list(TABLE), None).learn(TABLE)).design
    found = copy.deepcopy(sent(interface.blank(new(), like=design))).learn(TABLE)
    expected = new().learn(TABLE)
    assert_allclose(figures(found.predict(PROBE)), figures(expected.predict(PROBE)), 1e-7, 1e-8)


def test_every_key_takes_the_columns_that_a_dot_stood_for():
    start = bs.PerKey(bs.Regression("y ~ ."), "shop")
    table = TABLE[["shop", "a", "b", "y"]]
    learner = sent(Learner(start, list(table), None))
    found = learner.finish(start, learner.learn([table]))
    assert_allclose(figures(found.predict(PROBE)), figures(start.learn(table).predict(PROBE)))


def test_a_worker_s_own_print_neither_stops_numba_nor_is_touched():
    code = """
import builtins
class Logger:
    def print(self, *values): pass
builtins.print = own = Logger().print
import bayestream as bs
assert bs.Regression().learn([[1.0], [2.0], [4.0]], [1, 2, 3]).rows == 3
import numba
assert numba.njit(lambda x: x + 1)(1) == 2
assert builtins.print is own and "print" not in globals()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
