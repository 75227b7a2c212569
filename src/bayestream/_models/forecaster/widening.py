"""States, records and pools moved to a plan with more inputs, as when a new category comes."""

import numpy as np

from bayestream._jit.vectors import LANES, aligned_zeros
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.kernels.layout import Plan
from bayestream._models.forecaster.plan import covariances_at, input_records, tables_at

# States are copied for so many series at a time, which bounds the memory.
_BATCH_SERIES = 256


def columns(matrix: np.ndarray, places: np.ndarray, width: int) -> np.ndarray:
    """The columns at these places among zeros. One with a negative place is dropped."""
    result = np.zeros((len(matrix), width))
    result[:, places[places >= 0]] = matrix[:, places >= 0]
    return result


def states(narrow: np.ndarray, plan: Plan, wider: Plan, places: np.ndarray) -> np.ndarray:
    """The states under a plan with more inputs, in which the old ones are at these places.

    A new input has been zero so far, so its coefficient still has its prior.
    """
    kept = np.flatnonzero(places >= 0)
    source, target = _numbers_of(plan, kept), _numbers_of(wider, places[kept])
    result = aligned_zeros(*narrow.shape[:2], int(wider.starts[-1]))
    for start in range(0, len(narrow), _BATCH_SERIES):
        batch = slice(start, start + _BATCH_SERIES)
        result[batch, :, target] = narrow[batch, :, source]
    for group, size in enumerate(wider.sizes):
        for state in at.FIRST_COEFFICIENT + np.setdiff1d(np.arange(wider.inputs), places):
            first = wider.starts[group] + LANES * covariances_at(size, state, state)
            result[..., first : first + LANES] = wider.priors[group, state]
    return result


def _numbers_of(plan: Plan, inputs: np.ndarray) -> np.ndarray:
    """The places in a series' state of all but its other inputs."""
    scalings = at.FACTS + at.PER_INPUT * inputs[:, None] + np.arange(at.PER_INPUT)
    found = [np.arange(at.FACTS), scalings.ravel()]
    for size, start, end in zip(plan.sizes, plan.starts, plan.starts[1:], strict=False):
        rest = np.arange(at.FIRST_COEFFICIENT + plan.inputs, size)
        kept = np.concatenate([range(at.FIRST_COEFFICIENT), at.FIRST_COEFFICIENT + inputs, rest])
        vectors = [
            np.arange(at.MEANS),
            (at.MEANS + size * np.arange(at.SCALES)[:, None] + kept).ravel(),
            covariances_at(size, *(kept[side] for side in np.tril_indices(len(kept)))),
            np.arange(tables_at(size), (end - start) // LANES),
        ]
        found.append((start + LANES * np.concatenate(vectors)[:, None] + np.arange(LANES)).ravel())
    return np.concatenate(found)


def records(
    narrow: np.ndarray, rows: np.ndarray, plan: Plan, wider: Plan, places: np.ndarray
) -> np.ndarray:
    """The records that go with those `states`, which have had so many rows."""
    result, shared = np.zeros((len(narrow), wider.sections.end)), plan.sections.inputs
    result[:, :shared] = narrow[:, :shared]
    inputs, is_kept = input_records(result, wider), places >= 0
    inputs[..., at.INPUT_ROWS] = rows[:, None]
    inputs[:, places[is_kept]] = input_records(narrow, plan)[:, is_kept]
    return result


def pool(narrow: np.ndarray, plan: Plan, wider: Plan, places: np.ndarray) -> np.ndarray:
    evidence, effects = np.split(narrow, [plan.sections.inputs - plan.sections.evidence])
    moments = effects.reshape(-1, at.MEASURES * at.MOMENTS).T
    return np.append(evidence, columns(moments, places, wider.inputs).T)
