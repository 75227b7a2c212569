"""Kernels that solve a factor exactly, and predict from it."""

import math

import numpy as np

from bayestream._formula.expansion import NO_INPUT
from bayestream._jit.compiler import kernel
from bayestream._linear.kernels.givens import forward_substitute, leverage_of
from bayestream._linear.kernels.layout import (
    CENTRES,
    CHUNK,
    FIRST,
    PIVOTS,
    SOLVED,
    Columns,
    Parameters,
    Scratch,
    States,
)
from bayestream._linear.kernels.rls import solve_aged
from bayestream._linear.kernels.rows import centre, clear
from bayestream._linear.kernels.solve import noise_of, solve, spread_of


@kernel(interpretable=True)
def solve_factor(
    summary: np.ndarray,
    columns: Columns,
    parameters: Parameters,
    posterior: np.ndarray,
    counters: np.ndarray,
    scratch: Scratch,
) -> tuple[float, float]:
    """Fill in a posterior factor. Returns the noise's variance and degrees of freedom."""
    solve(summary, columns, parameters, posterior, counters[0], scratch)
    return noise_of(posterior, counters[0], parameters, 1.0)


@kernel
def solve_each(
    factors: np.ndarray,
    columns: Columns,
    parameters: Parameters,
    means: np.ndarray,
    roots: np.ndarray,
    scratch: Scratch,
) -> None:
    """Fill in each factor's posterior mean, and U⁻¹D^-½. There are at most CHUNK columns."""
    solved, size = scratch.factors[SOLVED][: factors.shape[1]], means.shape[1]
    inverse = scratch.rows[:size]
    for model in range(factors.shape[0]):
        solve(factors[model], columns, parameters, solved, scratch.counters[0], scratch)
        clear(inverse)
        for row in range(size):
            inverse[row, row] = 1.0
        forward_substitute(solved, inverse, size)
        for column in range(size):
            means[model, column] = -inverse[column, size]
            scale = 1.0 / math.sqrt(solved[PIVOTS, column])
            for row in range(size):
                roots[model, row, column] = scale * inverse[row, column]


@kernel(interpretable=True)
def whiten(solved: np.ndarray, rows: np.ndarray, raw: np.ndarray, leverages: np.ndarray) -> None:
    """Multiply centred rows by U⁻¹ in place, and find their leverages.

    `raw` is what they were before centring, which tells how much of them may be rounding.
    """
    for first in range(0, rows.shape[0], CHUNK):
        forward_substitute(solved, rows[first : first + CHUNK], solved.shape[0] - FIRST - 1)
    for row in range(rows.shape[0]):
        leverages[row] = leverage_of(solved, rows, row, raw, row)


@kernel(interpretable=True)
def predict_solved(
    solved: np.ndarray,
    counters: np.ndarray,
    columns: Columns,
    parameters: Parameters,
    matrix: np.ndarray,
    status: np.ndarray,
    noise: bool,
    results: np.ndarray,
    start: int,
    spare: np.ndarray,
) -> None:
    """Write each row's mean, scale and degrees in `results`, from column `start` on."""
    target = solved.shape[0] - FIRST - 1
    for first in range(0, matrix.shape[0], CHUNK):
        reduced = spare[: min(CHUNK, matrix.shape[0] - first)]
        for row in range(reduced.shape[0]):
            centre(solved, columns, matrix, first + row, reduced, row)
            reduced[row, target] = 0.0
        forward_substitute(solved, reduced, target)
        for row in range(reduced.shape[0]):
            leverage = leverage_of(solved, reduced, row, matrix, first + row)
            scale, degrees = spread_of(solved, counters[0], parameters, 1.0, leverage, noise)
            mean = solved[CENTRES, target] - reduced[row, target]
            if status[first + row] == NO_INPUT:
                mean = scale = math.nan
            at = start + first + row
            results[0, at], results[1, at], results[2, at] = mean, scale, degrees


@kernel(interpretable=True)
def predict_each(
    states: States,
    columns: Columns,
    parameters: Parameters,
    owners: np.ndarray,
    fadings: np.ndarray,
    matrix: np.ndarray,
    status: np.ndarray,
    noise: bool,
    results: np.ndarray,
    start: int,
    scratch: Scratch,
) -> None:
    """Predict rows by their owners, faded as given: one solution for each run of equals."""
    solved = scratch.factors[SOLVED][: states.summaries.shape[1]]
    first = 0
    while first < matrix.shape[0]:
        model, fading, stop = owners[first], fadings[first], first + 1
        while stop < matrix.shape[0] and owners[stop] == model and fadings[stop] == fading:
            stop += 1
        solve_aged(states, model, columns, parameters, fading, scratch)
        rows, state, at = matrix[first:stop], status[first:stop], start + first
        counters, spare = scratch.counters, scratch.rows
        predict_solved(
            solved, counters, columns, parameters, rows, state, noise, results, at, spare
        )
        first = stop
