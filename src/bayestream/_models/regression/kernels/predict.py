"""Exact predictions for many rows, each model solved afresh from its summary."""

import math

import numpy as np

from bayestream._formula.expansion import NO_INPUT
from bayestream._jit.compiler import kernel
from bayestream._linear.traits import Columns
from bayestream._models.regression.kernels.rotations import drop_pivot, leverage_of, reduce
from bayestream._models.regression.kernels.rows import (
    centre,
)
from bayestream._models.regression.kernels.solve import noise_of, spread_of
from bayestream._models.regression.kernels.state import (
    CENTRES,
    FIRST,
    GROUP,
    GROUP_WEIGHTS,
    PIVOTS,
    SOLVED,
    Parameters,
    Scratch,
    States,
)
from bayestream._models.regression.kernels.steps import refresh, solve_aged


@kernel(interpretable=True)
def solve_one(
    states: States, model: int, columns: Columns, parameters: Parameters, scratch: Scratch
) -> tuple[float, float]:
    """Bring a posterior factor up to date. Returns the noise's variance and degrees of freedom."""
    refresh(states, model, columns, parameters, scratch)
    return noise_of(states.posterior[model], states.counters[model], parameters, 1.0)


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
    for first in range(0, matrix.shape[0], GROUP):
        reduced = spare[: min(GROUP, matrix.shape[0] - first)]
        for row in range(reduced.shape[0]):
            centre(solved, columns, matrix, first + row, reduced, row)
            reduced[row, target] = 0.0
        reduce(solved, reduced, target)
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


@kernel(interpretable=True)
def leave_out(summary: np.ndarray, unwanted: np.ndarray, scratch: Scratch) -> None:
    """Make the summary that of the same rows with zeros in the unwanted columns."""
    for column in unwanted:
        if summary[PIVOTS, column] > 0.0:
            drop_pivot(summary, column, scratch.rows, scratch.vectors[GROUP_WEIGHTS])
        for row in range(column):
            summary[FIRST + row, column] = 0.0


@kernel(interpretable=True)
def centre_all(factor: np.ndarray, columns: Columns, matrix: np.ndarray) -> None:
    """Measure raw rows from the factor's centres, in place."""
    for row in range(matrix.shape[0]):
        centre(factor, columns, matrix, row, matrix, row)
