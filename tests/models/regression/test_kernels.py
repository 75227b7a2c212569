"""The kernels' building blocks beside plain NumPy twins."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayestream._formula.design import Design
from bayestream._jit.compiler import _compiled
from bayestream._jit.vectors import aligned_zeros, padded
from bayestream._linear.columns import columns_of
from bayestream._linear.kernels import (
    bidiagonal,
    cholesky,
    givens,
    ridge,
    updating,
)
from bayestream._linear.kernels.layout import (
    FIRST,
    PIVOTS,
    RUN_LEVERAGES,
    RUN_MEANS,
    RUN_SQUARES,
    RUN_WEIGHTS,
    SPARE,
)
from bayestream._linear.workspace import new_factors, new_scratch

# Routines are compiled for kernels alone; these copies can be called from Python.
absorb = _compiled(givens.absorb.py_func)
update = _compiled(updating.update.py_func)
add_cross_products = _compiled(cholesky.add_cross_products.py_func)
factor_cross_products = _compiled(cholesky.factor_cross_products.py_func)
bidiagonalise = _compiled(bidiagonal.bidiagonalise.py_func)
ridge_terms = _compiled(ridge.ridge_terms.py_func)


def problem(size, rows=120):
    """A design of `size` columns, and its rows [1 X y] with weights."""
    generator = np.random.default_rng(size)
    design = Design(None).with_dot(f"x{at}" for at in range(size - 1))
    matrix = aligned_zeros(rows, padded(size + 1))
    matrix[:, 0], matrix[:, 1 : size + 1] = 1, generator.normal(size=(rows, size))
    return design, matrix, generator.uniform(0.1, 4, rows)


def factor_by_cross_products(factor, columns, matrix, weights, scratch):
    add_cross_products(factor, columns, matrix, weights, scratch)
    return factor_cross_products(factor, columns, scratch)


def assert_is_qr(factor, matrix, weights, size):
    twin = np.linalg.qr(np.sqrt(weights)[:, None] * matrix[:, : size + 1], mode="r")
    assert_allclose(factor[PIVOTS, : size + 1], np.diag(twin) ** 2)
    unit = factor[FIRST : FIRST + size + 1, : size + 1]
    assert_allclose(unit, twin / np.diag(twin)[:, None], atol=1e-12)


@pytest.mark.parametrize("size", [2, 7, 8, 21])
def test_rotations_and_cross_products_both_give_the_qr_factor(size):
    design, matrix, weights = problem(size)
    rotated, scratch = new_factors(design, 1)[0], new_scratch(design, 0)
    absorb(rotated, matrix.copy(), weights.copy())
    assert_is_qr(rotated, matrix, weights, size)
    multiplied = scratch.factors[SPARE]
    assert factor_by_cross_products(multiplied, columns_of(design), matrix, weights, scratch)
    assert_is_qr(multiplied, matrix, weights, size)


@pytest.mark.parametrize(("gap", "safe"), [(0.1, True), (1e-3, False), (0, False)])
def test_cross_products_give_way_when_columns_are_nearly_dependent(gap, safe):
    design, matrix, weights = problem(5)
    matrix[:, 3] = matrix[:, 1] - matrix[:, 2] + gap * matrix[:, 3]
    scratch = new_scratch(design, 0)
    arguments = scratch.factors[SPARE], columns_of(design), matrix, weights, scratch
    assert factor_by_cross_products(*arguments) == safe


def learn(factor, design, matrix, weights):
    run = new_scratch(design, 0).vectors
    run[RUN_WEIGHTS, : len(weights)] = weights
    update(factor, matrix.copy(), run, matrix)
    factor[PIVOTS, design.size] += run[RUN_SQUARES].sum()
    return run[[RUN_MEANS, RUN_LEVERAGES], : len(weights)].T


@pytest.mark.parametrize("size", [3, 6, 8, 21])
@pytest.mark.parametrize("run", [7, 8, 64])
def test_learning_rows_gives_their_predictions_and_a_negative_weight_undoes_one(size, run):
    design, matrix, weights = problem(size)
    weights[-5] = 1e4
    factor, x, y = new_factors(design, 1)[0], matrix[:, :size], matrix[:, size]
    absorb(factor, matrix[:-run].copy(), weights[:-run].copy())
    for row, ours in enumerate(learn(factor, design, matrix[-run:], weights[-run:]), -run):
        weighted = x[:row].T * weights[:row]
        direction = np.linalg.solve(weighted @ x[:row], x[row])
        assert_allclose(ours, (direction @ weighted @ y[:row], direction @ x[row]))
    assert_is_qr(factor, matrix, weights, size)
    learn(factor, design, matrix[-1:], -weights[-1:])
    assert_is_qr(factor, matrix[:-1], weights[:-1], size)


@pytest.mark.parametrize("penalty", [1e-6, 0.3, 40])
def test_the_recurrence_of_the_evidence_equals_the_dense_ridge(penalty):
    bands = np.random.default_rng(0).normal(size=(2, 6))
    whole = np.diag(bands[0]) + np.diag(bands[1, :-1], 1)
    y, m = whole[:, 0], whole[:, 1:]
    covariance = np.eye(6) + m @ m.T / penalty
    coefficients = np.linalg.solve(m.T @ m + penalty * np.eye(5), m.T @ y)
    twin = (
        np.linalg.slogdet(covariance)[1],
        6 - np.trace(np.linalg.inv(covariance)),
        y @ np.linalg.solve(covariance, y),
        penalty * coefficients @ coefficients,
    )
    assert_allclose(ridge_terms(bands, 6, penalty), twin, 1e-6)


@pytest.mark.parametrize("size", [1, 2, 8, 13, 128, 129])
@pytest.mark.parametrize("flaw", [None, "no target", "twin columns"])
def test_the_bidiagonal_form_keeps_the_ridge_of_its_square(size, flaw):
    square = np.random.default_rng(size).normal(size=(size, size))
    if flaw == "no target":
        square[:, 0] = 0
    if flaw == "twin columns":
        square[:, -1] = square[:, size // 2]
    # Scratch space holds whatever its last user left.
    matrix, bands, work = (np.full((rows, padded(size)), np.nan) for rows in (size, 4, 64))
    matrix[:, :size] = square.T
    bidiagonalise(matrix, size, bands, work)
    y, m = square[:, 0], square[:, 1:]
    covariance = np.eye(size) + m @ m.T / 0.7
    twin = np.linalg.slogdet(covariance)[1], y @ np.linalg.solve(covariance, y)
    assert_allclose(ridge_terms(bands, size, 0.7)[::2], twin, 1e-10)
