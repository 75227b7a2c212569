"""A slow seller's seasonal indices, by credibility (Bühlmann and Straub, 1970).

Its rows say too little for a filter's drifting season, but years of them can show a steady one.
Each season is cut into parts, such as weekdays or months, and each visit to a part is one
observation. With r a part's mean over its w rows, and m the mean over all parts,

    index = 1 + Z (r / m − 1),        Z = w / (w + s² / τ²),

where s² is the variance between visits to one part, and τ² that between the parts' true means. A
burst that came once adds as much to the first as to the second, and so gives no index.

The level that the indices multiply is the smoothed value over the same smoothing of the indices.
That is worked out from today's indices, so the two always agree.
"""

import math

import numpy as np

from bayestream._jit.compiler import inlined, routine
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.kernels.layout import Plan, Scratch

# What a visit keeps of its weight at each later one to the same part.
_DISCOUNT = 0.98
# The variance between the parts must pass what chance would give by so many standard errors.
_CAUTION = 2.5
_LEAST_VISITS = 1.5
# An off season says little of the level. Where the smoothed index is under this, the mean over all
# parts makes up the rest.
_LEAST_EXPOSURE = 0.25


@inlined
def _part_at(plan: Plan, entry: int) -> int:
    return at.SCALARS + at.PER_VISIT * len(plan.indices) + at.PER_PART * entry


@inlined
def learn(plan: Plan, record: np.ndarray, value: float, gain: float, scratch: Scratch) -> None:
    for season in range(len(plan.indices)):
        visit, entry = record[at.SCALARS + at.PER_VISIT * season :], scratch.index_entries[season]
        for other in at.entries_of(plan.indices[season]):
            place = _part_at(plan, other) + at.PART_WEIGHT
            # A weight that only faded would become subnormal, and slow.
            record[place] += gain * (max(other == entry, 1e-30) - record[place])
        if visit[at.PART_ROWS] and visit[at.VISITED_PART] != entry:
            part = record[_part_at(plan, int(visit[at.VISITED_PART])) :]
            for field in range(at.PART_WEIGHT):
                part[field] *= _DISCOUNT
            part[at.PART_ROWS] += visit[at.PART_ROWS]
            part[at.PART_SUM] += visit[at.PART_SUM]
            part[at.PART_SQUARES] += visit[at.PART_SUM] ** 2 / visit[at.PART_ROWS]
            part[at.PART_VISITS] += 1
            visit[at.PART_ROWS] = visit[at.PART_SUM] = 0.0
        visit[at.VISITED_PART] = entry
        visit[at.PART_ROWS] += 1
        visit[at.PART_SUM] += min(max(value, -1e50), 1e50)


@inlined
def _variances(plan: Plan, record: np.ndarray, season: int) -> tuple[float, float]:
    """m and s² / τ². The second is infinite if the parts do not clearly differ."""
    rows = total = squared_rows = between = within = visits = parts = 0.0
    for entry in at.entries_of(plan.indices[season]):
        part = record[_part_at(plan, entry) :]
        if part[at.PART_ROWS]:
            explained = part[at.PART_SUM] ** 2 / part[at.PART_ROWS]
            rows, total = rows + part[at.PART_ROWS], total + part[at.PART_SUM]
            between, within = between + explained, within + part[at.PART_SQUARES] - explained
            squared_rows += part[at.PART_ROWS] ** 2
            visits, parts = visits + part[at.PART_VISITS], parts + 1
    if visits < _LEAST_VISITS * parts or parts < 2:
        return 0.0, math.inf
    mean, noise = total / rows, max(within, 0.0) / (visits - parts)
    by_chance = 1 + _CAUTION * math.sqrt(2 / (parts - 1) + 2 / (visits - parts))
    excess = between - mean * total - by_chance * (parts - 1) * noise
    if not (excess > 1e-9 * between and mean > 0):
        return 0.0, math.inf
    return mean, noise * (rows - squared_rows / rows) / excess


@routine
def _index(plan: Plan, record: np.ndarray, season: int, wanted: int) -> tuple[float, float, float]:
    """One part's index; the smoothed index; and m."""
    mean, ratio = _variances(plan, record, season)
    if not mean:
        return 1.0, 1.0, 0.0
    found = exposure = weight = 0.0
    for entry in at.entries_of(plan.indices[season]):
        part, index = record[_part_at(plan, entry) :], 1.0
        if part[at.PART_ROWS]:
            excess = max(part[at.PART_SUM], 0.0) / mean - part[at.PART_ROWS]
            index += excess / (part[at.PART_ROWS] + ratio)
        exposure, weight = exposure + part[at.PART_WEIGHT] * index, weight + part[at.PART_WEIGHT]
        if entry == wanted:
            # A peak that came once may not return.
            found = index if part[at.PART_VISITS] > _LEAST_VISITS else min(index, 1.0)
    return found, exposure / (weight or 1.0), mean


@inlined
def expected(plan: Plan, record: np.ndarray, scratch: Scratch, effects: np.ndarray) -> float:
    """The level times the indices of the row at hand. `effects` gets what each of those adds."""
    exposure, usual = 1.0, 0.0
    for season in range(len(plan.indices)):
        part = scratch.index_entries[season]
        effects[season], smoothed, mean = _index(plan, record, season, part)
        exposure, usual = exposure * smoothed, mean or usual
    lacking = max(_LEAST_EXPOSURE - exposure, 0.0)
    level = (record[at.SMOOTHED] + lacking * usual) / (exposure + lacking)
    for season in range(len(plan.indices)):
        effects[season] = level * (effects[season] - 1)
        level += effects[season]
    return float(level)
