"""Bayes' rule on every cell of a grid, a row at a time.

Arrays of cells are flat, and padded to whole vectors with cells that the prior rules out. Each
row's logs are taken relative to their largest, so that a wild row cannot swamp the earlier ones.
"""

import math
from typing import NamedTuple

import numpy as np

from bayestream._jit.compiler import inlined, kernel, routine
from bayestream._jit.elementary import (
    LEAST_EXPONENT,
    exp_above,
    highest,
    larger,
    log_add_exp,
    where_less,
)
from bayestream._jit.vectors import LANES, broadcast, load, store, total
from bayestream._models.grid.kernels.densities import Cells, log_likelihood

# What the state holds: summed log-likelihoods; or with changes, the posterior or its log, unscaled.
SUM, CHANGE, CHANGE_IN_LOGS = range(3)
# CHANGE needs a third of the exponentials and logs. It serves while a change gives each possible
# cell at least this log-probability, next to which all that it rounds to zero is under e⁻⁸⁰.
LEAST_LOG_FLOOR = -200.0
_LEAST_LOG_RATIO = -480.0


class Rule(NamedTuple):
    """How a row changes the state.

    Attributes:
        kind: SUM, CHANGE or CHANGE_IN_LOGS.
        keep: The probability of no change before a row.
        floor: The probability of a change times the prior, in logs if the state is.
    """

    kind: int
    keep: float
    floor: np.ndarray


@inlined
def _peak(logs: np.ndarray, support: np.ndarray, impossible: float) -> float:
    """The largest of the logs, among cells whose `support` is more than `impossible`."""
    nothing = broadcast(-math.inf)
    top = nothing
    for at in range(0, len(support), LANES):
        possible = where_less(broadcast(impossible), load(support, at), load(logs, at), nothing)
        top = larger(top, possible)
    return highest(top)


@inlined
def _add(state: np.ndarray, logs: np.ndarray, peak: float, weight: float) -> None:
    zero = broadcast(0.0)
    for at in range(0, len(state), LANES):
        # Only a cell that is ruled out can lie above the peak, and it must stay at -inf.
        gap = load(logs, at) - peak
        store(state, at, load(state, at) + weight * where_less(gap, zero, gap, zero))


@inlined
def _change(
    rule: Rule, state: np.ndarray, logs: np.ndarray, peak: float, weight: float, mass: float
) -> float:
    """Takes the state's sum, and returns the new one, which spares a pass over the cells."""
    zero = summed = broadcast(0.0)
    keep = rule.keep / mass
    for at in range(0, len(state), LANES):
        gap = load(logs, at) - peak
        ratio = exp_above(weight * where_less(gap, zero, gap, zero), _LEAST_LOG_RATIO)
        store(state, at, (keep * load(state, at) + load(rule.floor, at)) * ratio)
        summed += load(state, at)
    return total(summed)


@inlined
def _mass(rule: Rule, state: np.ndarray) -> float:
    """What `_absorb` needs to begin with: to the last bit what it returned at the row before."""
    if rule.kind != CHANGE:
        return 1.0
    summed = broadcast(0.0)
    for at in range(0, len(state), LANES):
        summed += load(state, at)
    return total(summed)


@inlined
def _mix_logs(rule: Rule, state: np.ndarray) -> None:
    top, mass = _peak(state, state, -math.inf), broadcast(0.0)
    for at in range(0, len(state), LANES):
        mass += exp_above(load(state, at) - top, LEAST_EXPONENT)
    log_keep = np.log(rule.keep / total(mass))
    for at in range(0, len(state), LANES):
        store(state, at, log_add_exp(load(state, at) - top + log_keep, load(rule.floor, at)))


@routine
def _absorb(rule: Rule, state: np.ndarray, logs: np.ndarray, weight: float, mass: float) -> float:
    """Learn a row, and return the state's new `_mass`, which is 0 if the row is impossible."""
    if weight == 0:
        logs[:] = 0.0
    if rule.kind == CHANGE_IN_LOGS:
        _mix_logs(rule, state)
    peak = _peak(logs, rule.floor, 0.0) if rule.kind == CHANGE else _peak(logs, state, -math.inf)
    if peak == -math.inf:
        return 0.0
    if rule.kind == CHANGE:
        return _change(rule, state, logs, peak, weight, mass)
    _add(state, logs, peak, weight)
    return 1.0


@kernel
def absorb_logs(rule: Rule, state: np.ndarray, logs: np.ndarray, weight: float) -> bool:
    """Learn one row from its log-likelihoods. False, with the state spoilt, if it is impossible."""
    return _absorb(rule, state, logs, weight, _mass(rule, state)) > 0


@kernel
def absorb_rows(
    rule: Rule,
    state: np.ndarray,
    density: int,
    degrees: float,
    cells: Cells,
    rows: np.ndarray,
    weights: np.ndarray,
    work: np.ndarray,
    logs: np.ndarray,
) -> int:
    """Learn rows of a built-in family. Returns the first that is impossible, or -1."""
    mass = _mass(rule, state)
    for index in range(len(rows)):
        log_likelihood(density, degrees, cells, rows[index], work, logs)
        mass = _absorb(rule, state, logs, weights[index], mass)
        if mass == 0:
            return index
    return -1
