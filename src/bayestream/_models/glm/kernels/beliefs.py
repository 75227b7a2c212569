"""A Normal belief about coefficients, read and updated a row at a time.

The update is Potter's square-root form of the Kalman filter, which keeps every variance positive.
A level of a group is held given the coefficients, so a row costs the same however many there are.
That is exact for one grouping factor; with more, it leaves out how their levels bear on each other.
"""

import math
from typing import NamedTuple

import numpy as np

from bayestream._jit.compiler import inlined, kernel, routine
from bayestream._jit.vectors import LANES, broadcast, load, store, total

# The rows of a belief's workspace: a row's regressors once its levels are allowed for, those that
# are not zero, and the regressors times the root.
_REGRESSORS, _NONZERO, _LOADINGS = range(3)
WORK_ROWS = 3
# With this many columns or fewer, looking for a row's zeros takes longer than multiplying by them.
_NARROW = 32


class Belief(NamedTuple):
    """Coefficients are `mean + root @ e`, for standard Normal `e`.

    A level's effects are `level_means + level_gains @ coefficients + level_roots @ e`, for an `e`
    of its own. The rows of `root` and of `work` are padded to whole vectors.
    """

    mean: np.ndarray
    root: np.ndarray
    level_means: np.ndarray
    level_gains: np.ndarray
    level_roots: np.ndarray
    work: np.ndarray


class Regressors(NamedTuple):
    """Rows. A predictor is its base, plus what the coefficients and its levels' effects give.

    Attributes:
        matrix: What multiplies the coefficients. Any further columns are passed over.
        bases: One number a row.
        levels: Of shape (rows, factors): where the belief holds each row's levels.
        values: Of shape (rows, factors, effects): what multiplies their effects.
    """

    matrix: np.ndarray
    bases: np.ndarray
    levels: np.ndarray
    values: np.ndarray


@inlined
def _level_loading(belief: Belief, level: int, values: np.ndarray, column: int) -> float:
    loading = 0.0
    for effect in range(len(values)):
        loading += values[effect] * belief.level_roots[level, effect, column]
    return loading


@inlined
def _level_variance(belief: Belief, level: int, values: np.ndarray) -> float:
    variance = 0.0
    for column in range(len(values)):
        variance += _level_loading(belief, level, values, column) ** 2
    return variance


@routine
def _allow_for_levels(belief: Belief, rows: Regressors, row: int) -> tuple[float, float]:
    """Fill in the regressors. Returns what the row's levels add to its mean and its variance."""
    regressors, mean, variance = belief.work[_REGRESSORS], 0.0, 0.0
    for column in range(len(belief.mean)):
        regressors[column] = rows.matrix[row, column]
    for group in range(rows.levels.shape[1]):
        level, values = rows.levels[row, group], rows.values[row, group]
        variance += _level_variance(belief, level, values)
        for effect in range(len(values)):
            mean += values[effect] * belief.level_means[level, effect]
            for column in range(len(belief.mean)):
                regressors[column] += values[effect] * belief.level_gains[level, effect, column]
    return mean, variance


@inlined
def moments(belief: Belief, rows: Regressors, row: int) -> tuple[float, float, float]:
    """A predictor's mean and variance, and the part of that variance that is its levels' own."""
    regressors, mean, of_levels = rows.matrix[row], 0.0, 0.0
    if rows.levels.shape[1]:
        mean, of_levels = _allow_for_levels(belief, rows, row)
        regressors = belief.work[_REGRESSORS]
    nonzero, count = belief.work[_NONZERO].view(np.uintp), 0
    for column in range(len(belief.mean)):
        mean += regressors[column] * belief.mean[column]
        nonzero[np.uintp(count)] = column
        count += regressors[column] != 0.0
    squares = broadcast(0.0)
    for start in range(0, belief.root.shape[1], LANES):
        loadings = broadcast(0.0)
        for index in range(count):
            loadings += regressors[nonzero[index]] * load(belief.root, (nonzero[index], start))
        store(belief.work, (_LOADINGS, start), loadings)
        squares += loadings * loadings
    return rows.bases[row] + mean, total(squares) + of_levels, of_levels


@inlined
def _shrinkage(precision: float, variance: float) -> float:
    """Potter's multiplier."""
    growth = 1.0 + precision * variance
    return precision / (growth + math.sqrt(growth))


@routine
def _update_levels(
    belief: Belief, rows: Regressors, row: int, of_levels: float, score: float, precision: float
) -> None:
    regressors, work = belief.work[_REGRESSORS], belief.work[_NONZERO]
    for column in range(len(belief.mean)):
        score += precision * regressors[column] * belief.mean[column]
    share = 1.0 / (1.0 + precision * of_levels)
    for group in range(rows.levels.shape[1]):
        level, values = rows.levels[row, group], rows.values[row, group]
        root, variance = belief.level_roots[level], _level_variance(belief, level, values)
        shrinkage = _shrinkage(precision / (1.0 + precision * (of_levels - variance)), variance)
        for column in range(len(values)):
            work[column] = _level_loading(belief, level, values, column)
        for effect in range(len(values)):
            gain = 0.0
            for column in range(len(values)):
                gain += root[effect, column] * work[column]
            for column in range(len(values)):
                root[effect, column] -= shrinkage * gain * work[column]
            belief.level_means[level, effect] += gain * share * score
            weighted = gain * share * precision
            for column in range(len(belief.mean)):
                belief.level_gains[level, effect, column] -= weighted * regressors[column]


@inlined
def update(
    belief: Belief,
    rows: Regressors,
    row: int,
    variances: tuple[float, float],
    score: float,
    precision: float,
) -> None:
    """Learn from the row whose `moments` were taken last.

    Its log-likelihood is a quadratic in the predictor, with this score at the predictor's mean.
    """
    variance, of_levels = variances
    if rows.levels.shape[1]:
        _update_levels(belief, rows, row, of_levels, score, precision)
    step = score / (1.0 + precision * variance)
    shrinkage = _shrinkage(precision / (1.0 + precision * of_levels), variance - of_levels)
    root, work, size = belief.root, belief.work, np.uintp(len(belief.mean))
    gains = work[_NONZERO]
    for column in range(size):
        sums = broadcast(0.0)
        for start in range(0, root.shape[1], LANES):
            sums += load(root, (column, start)) * load(work, (_LOADINGS, start))
        gain = total(sums)
        gains[column] = gain
        belief.mean[column] += step * gain
    for start in range(0, root.shape[1], LANES):
        lanes = shrinkage * load(work, (_LOADINGS, start))
        for column in range(size):
            store(root, (column, start), load(root, (column, start)) - gains[column] * lanes)


@routine
def _prepare_fours(belief: Belief) -> None:
    """List every column, and note where each vector of the root's columns ends in zeros.

    A fit's root is a triangle, so that saves up to half of the work.
    """
    nonzero, depths = belief.work[_NONZERO].view(np.uintp), belief.work[_LOADINGS].view(np.uintp)
    for column in range(len(belief.mean)):
        nonzero[column] = column
    for start in range(0, belief.root.shape[1], LANES):
        depth = len(belief.mean)
        while depth and _is_zero(belief.root[depth - 1, start : start + LANES]):
            depth -= 1
        depths[start] = depth


@inlined
def _is_zero(numbers: np.ndarray) -> bool:
    count = 0
    for place in range(len(numbers)):
        count += numbers[place] != 0.0
    return count == 0


@inlined
def _fill_four(
    belief: Belief, rows: Regressors, top: int, means: np.ndarray, variances: np.ndarray
) -> None:
    """Four rows with no levels. One alone would keep the processor waiting on its own sums."""
    matrix, root, size = rows.matrix, belief.root, len(belief.mean)
    a, b = matrix[np.uintp(top)], matrix[np.uintp(top + 1)]
    c, d = matrix[np.uintp(top + 2)], matrix[np.uintp(top + 3)]
    nonzero, depths = belief.work[_NONZERO].view(np.uintp), belief.work[_LOADINGS].view(np.uintp)
    count = np.uintp(size)
    if size > _NARROW:
        count = np.uintp(0)
        for column in range(np.uintp(size)):
            nonzero[count] = column
            count += np.uintp(a[column] != 0 or b[column] != 0 or c[column] != 0 or d[column] != 0)
    mean_a = mean_b = mean_c = mean_d = 0.0
    for index in range(count):
        column = nonzero[index]
        mean = belief.mean[column]
        mean_a, mean_b = mean_a + a[column] * mean, mean_b + b[column] * mean
        mean_c, mean_d = mean_c + c[column] * mean, mean_d + d[column] * mean
    square_a = square_b = square_c = square_d = broadcast(0.0)
    for start in range(0, root.shape[1], LANES):
        of_a = of_b = of_c = of_d = broadcast(0.0)
        for index in range(min(count, depths[start])):
            column = nonzero[index]
            lanes = load(root, (column, start))
            of_a, of_b = of_a + a[column] * lanes, of_b + b[column] * lanes
            of_c, of_d = of_c + c[column] * lanes, of_d + d[column] * lanes
        square_a, square_b = square_a + of_a * of_a, square_b + of_b * of_b
        square_c, square_d = square_c + of_c * of_c, square_d + of_d * of_d
    means[top], variances[top] = rows.bases[top] + mean_a, total(square_a)
    means[top + 1], variances[top + 1] = rows.bases[top + 1] + mean_b, total(square_b)
    means[top + 2], variances[top + 2] = rows.bases[top + 2] + mean_c, total(square_c)
    means[top + 3], variances[top + 3] = rows.bases[top + 3] + mean_d, total(square_d)


@kernel
def fill_moments(
    belief: Belief, rows: Regressors, means: np.ndarray, variances: np.ndarray
) -> None:
    in_fours = 0 if rows.levels.shape[1] else len(means) & -4
    if in_fours:
        _prepare_fours(belief)
    for top in range(0, in_fours, 4):
        _fill_four(belief, rows, top, means, variances)
    for row in range(in_fours, len(means)):
        means[row], variances[row], _ = moments(belief, rows, row)
