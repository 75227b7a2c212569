"""Each compiled kernel equals a plain NumPy twin."""

import numba
import numpy as np
import pytest
from models.grid.dense import DEGREES, FAMILIES, Case, log_density, rows
from numpy.testing import assert_allclose
from scipy import special

from bayestream._distributions.families import FOR_GRIDS, Student
from bayestream._distributions.families.sockets import LOG_DENSITY
from bayestream._jit import elementary
from bayestream._jit.vectors import LANES, aligned_zeros, load, padded, store
from bayestream._models.grid.kernels import updates
from bayestream._models.grid.kernels.factor import rotate_in
from bayestream._models.grid.lattice import Lattice


def lanes_of(values, filler=0.0):
    array = aligned_zeros(padded(np.size(values)))
    array[:] = filler
    array[: np.size(values)] = np.ravel(values)
    return array


@numba.njit
def elementary_functions(left, right, results):
    for at in range(0, len(left), LANES):
        store(results, (0, at), elementary.exp(load(left, at)))
        store(results, (1, at), elementary.log1p(load(results, (0, at))))
        store(results, (2, at), elementary.log_add_exp(load(left, at), load(right, at)))


def test_exponentials_and_logarithms_are_right_to_rounding():
    rng = np.random.default_rng(0)
    left = lanes_of([*rng.uniform(-700, 700, 500), *rng.normal(size=500), -800, -np.inf, -np.inf])
    right = lanes_of([*left[:1000] + rng.normal(0, 10, 1000), -np.inf, 2, -np.inf])
    results = aligned_zeros(3, len(left))
    elementary_functions(left, right, results)
    assert_allclose(results[0], np.exp(left), rtol=1e-13)
    assert_allclose(results[1], np.log1p(results[0]), rtol=1e-14)
    assert_allclose(results[2], np.logaddexp(left, right), rtol=1e-14, atol=2e-15)


def test_rotations_keep_the_weighted_cross_products():
    rng = np.random.default_rng(1)
    matrix, weights = rng.normal(size=(50, 4)), rng.uniform(0, 3, 50)
    matrix[:5, 0], weights[7] = 0, 0
    factor = np.zeros((4, 4))
    rotate_in(factor, matrix, weights, np.empty(4))
    assert_allclose(factor, np.linalg.cholesky((matrix.T * weights) @ matrix).T)


def plain_step(keep, prior, belief, logs, weight):
    with np.errstate(divide="ignore"):
        return special.softmax(np.log(keep * belief + (1 - keep) * prior) + weight * logs)


def start(kind, keep, prior):
    """A rule, its first state, and the function from a state to probabilities."""
    with np.errstate(divide="ignore"):
        if kind == updates.CHANGE:
            rule = updates.Rule(kind, keep, lanes_of((1 - keep) * prior))
            return rule, lanes_of(prior), lambda state: state / state.sum()
        rule = updates.Rule(kind, keep, lanes_of(np.log((1 - keep) * prior), -np.inf))
        return rule, lanes_of(np.log(prior), -np.inf), special.softmax


every_rule = pytest.mark.parametrize(
    ("kind", "keep"), [(updates.SUM, 1.0), (updates.CHANGE, 0.9), (updates.CHANGE_IN_LOGS, 0.9)]
)


@every_rule
def test_absorbing_logs(kind, keep):
    rng = np.random.default_rng(2)
    belief = prior = np.append(0, rng.dirichlet(np.ones(12)))
    rule, state, probabilities = start(kind, keep, prior)
    for weight in (1.0, 0.3, 0.0, 4.0):
        # The likeliest cell is the one that the prior rules out.
        logs = np.append(5000, rng.normal(-900, 3, 12))
        assert updates.absorb_logs(rule, state, lanes_of(logs), weight)
        belief = plain_step(keep, prior, belief, logs, weight)
        assert_allclose(probabilities(state)[:13], belief, rtol=1e-10)
    assert not updates.absorb_logs(rule, state, lanes_of([0] + [-np.inf] * 12), 1.0)


@every_rule
@pytest.mark.parametrize("name", FAMILIES)
def test_absorbing_rows(name, kind, keep):
    case, table = Case(name, noise_axis=name in FAMILIES[:3]), rows(name, 6)
    lattice, family = (
        Lattice(case.axes),
        Student(DEGREES) if name == "student" else FOR_GRIDS[name](),
    )
    belief = prior = np.random.default_rng(3).dirichlet(np.ones(lattice.size))
    for row in table.itertuples():
        belief = plain_step(keep, prior, belief, log_density(case.law(row.x), row.y).ravel(), row.w)
    rule, state, probabilities = start(kind, keep, prior)
    matrix = np.column_stack([table.x, np.ones(6), table.y])
    scratch = np.empty((3, lattice.cells.places.shape[1])), aligned_zeros(len(state) + LANES)
    density = LOG_DENSITY.address(family.log_density)
    arguments = density, family.degrees, lattice.cells, matrix, np.array(table.w), *scratch
    assert updates.absorb_rows(rule, state, *arguments) == -1
    assert_allclose(probabilities(state)[: lattice.size], belief, rtol=1e-9)
