"""States, records and pools moved to a plan with more inputs, as when a new category comes."""

import numpy as np

from bayestream._jit.vectors import LANES, aligned_zeros
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.kernels.layout import Plan
from bayestream._models.forecaster.plan import input_records

# States are copied for so many series at a time, which bounds the memory.
_BATCH_SERIES = 256


def widened(states: np.ndarray, plan: Plan, wider: Plan, places: np.ndarray) -> np.ndarray:
    """The states under a plan with more inputs, in which the old ones are at these places.

    A new input has been zero so far, so its coefficient still has its prior.
    """
    sources, targets = [np.arange(at.FACTS)], [np.arange(at.FACTS)]
    kept = np.flatnonzero(places >= 0)
    for layout, inputs, found in ((plan, kept, sources), (wider, places[kept], targets)):
        found.append((at.FACTS + at.PER_INPUT * inputs[:, None] + np.arange(at.PER_INPUT)).ravel())
        for group, size in enumerate(layout.sizes.tolist()):
            waves = np.arange(at.FIRST_COEFFICIENT + layout.inputs, size)
            own = np.concatenate(
                [range(at.FIRST_COEFFICIENT), at.FIRST_COEFFICIENT + inputs, waves]
            )
            row, column = (own[side] for side in np.tril_indices(len(own)))
            triangle, (start, end) = at.MEANS + at.SCALES * size, layout.starts[group : group + 2]
            vectors = [
                np.arange(at.MEANS),
                (at.MEANS + size * np.arange(at.SCALES)[:, None] + own).ravel(),
                triangle + row * (row + 1) // 2 + column,
                np.arange(triangle + size * (size + 1) // 2, (end - start) // LANES),
            ]
            firsts = start + LANES * np.concatenate(vectors)
            found.append((firsts[:, None] + np.arange(LANES)).ravel())
    result = aligned_zeros(*states.shape[:2], int(wider.starts[-1]))
    source, target = np.concatenate(sources), np.concatenate(targets)
    for start in range(0, len(states), _BATCH_SERIES):
        batch = slice(start, start + _BATCH_SERIES)
        result[batch, :, target] = states[batch, :, source]
    for group in range(len(wider.sizes)):
        size = int(wider.sizes[group])
        for state in at.FIRST_COEFFICIENT + np.setdiff1d(np.arange(wider.inputs), places):
            vector = at.MEANS + at.SCALES * size + state * (state + 3) // 2
            first = wider.starts[group] + LANES * vector
            result[..., first : first + LANES] = wider.priors[group, state]
    return result


def widened_records(
    records: np.ndarray, rows: np.ndarray, plan: Plan, wider: Plan, places: np.ndarray
) -> np.ndarray:
    """The records that go with `widened` states, which have had so many rows."""
    result, shared = np.zeros((len(records), wider.sections.end)), plan.sections.inputs
    result[:, :shared] = records[:, :shared]
    inputs, is_kept = input_records(result, wider), places >= 0
    inputs[..., at.INPUT_ROWS] = rows[:, None]
    inputs[:, places[is_kept]] = input_records(records, plan)[:, is_kept]
    return result


def widened_pool(pool: np.ndarray, plan: Plan, wider: Plan, places: np.ndarray) -> np.ndarray:
    evidence, effects = np.split(pool, [plan.sections.inputs - plan.sections.evidence])
    result = np.zeros((wider.inputs, at.MEASURES * at.MOMENTS))
    result[places[places >= 0]] = effects.reshape(-1, result.shape[1])[places >= 0]
    return np.append(evidence, result)
