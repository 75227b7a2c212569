"""A slow seller's seasonal indices, by credibility (Bühlmann and Straub, 1970).

Its rows say too little for a filter's drifting season, but years of them can show a steady one.
Each season is cut into parts, such as weekdays or months, and each visit to a part is one
observation. With r a part's mean over its w rows, and m the mean over all parts,

    index = 1 + Z (r / m − 1),        Z = w / (w + s² / τ²),

where s² is the variance between visits to one part, and τ² that between the parts' true means. A
burst that came once adds as much to the first as to the second, and so gives no index.
"""

import numpy as np

from bayestream._jit.compiler import inlined, routine
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.kernels.layout import Plan, Scratch

# What a visit keeps of its weight at each later one to the same part.
_DISCOUNT = 0.98
# The parts must differ by this many times what chance would give.
_CAUTION = 2.0
_LEAST_VISITS = 1.5


@inlined
def _part_at(plan: Plan, entry: int) -> int:
    return at.SCALARS + at.PER_VISIT * len(plan.indices) + at.PER_PART * entry


@inlined
def learn(plan: Plan, record: np.ndarray, value: float, scratch: Scratch) -> None:
    for season in range(len(plan.indices)):
        visit, entry = record[at.SCALARS + at.PER_VISIT * season :], scratch.index_entries[season]
        if visit[at.PART_ROWS] and visit[at.VISITED_PART] != entry:
            part = record[_part_at(plan, int(visit[at.VISITED_PART])) :]
            for field in range(at.PER_PART):
                part[field] *= _DISCOUNT
            part[at.PART_ROWS] += visit[at.PART_ROWS]
            part[at.PART_SUM] += visit[at.PART_SUM]
            part[at.PART_SQUARES] += visit[at.PART_SUM] ** 2 / visit[at.PART_ROWS]
            part[at.PART_VISITS] += 1
            visit[at.PART_ROWS] = visit[at.PART_SUM] = 0.0
        visit[at.VISITED_PART] = entry
        visit[at.PART_ROWS] += 1
        visit[at.PART_SUM] += min(max(value, -1e50), 1e50)


@routine
def index_of(plan: Plan, record: np.ndarray, season: int, scratch: Scratch) -> float:
    """That of the row at hand, in one season."""
    own = record[_part_at(plan, scratch.index_entries[season]) :]
    if own[at.PART_VISITS] < _LEAST_VISITS:
        return 1.0
    _, count, before = plan.indices[season]
    rows = total = squared_rows = between = within = visits = parts = 0.0
    for entry in range(int(before), int(before + count)):
        part = record[_part_at(plan, entry) :]
        if part[at.PART_ROWS]:
            explained = part[at.PART_SUM] ** 2 / part[at.PART_ROWS]
            rows, total = rows + part[at.PART_ROWS], total + part[at.PART_SUM]
            between, within = between + explained, within + part[at.PART_SQUARES] - explained
            squared_rows, visits = (
                squared_rows + part[at.PART_ROWS] ** 2,
                visits + part[at.PART_VISITS],
            )
            parts += 1
    if visits < _LEAST_VISITS * parts or parts < 2:
        return 1.0
    mean, noise = total / rows, max(within, 0.0) / (visits - parts)
    excess = between - mean * total - _CAUTION * (parts - 1) * noise
    if not (excess > 1e-9 * between and mean > 0):
        return 1.0
    spread = excess / (rows - squared_rows / rows)
    credibility = own[at.PART_ROWS] / (own[at.PART_ROWS] + noise / spread)
    return float(1 + credibility * (max(own[at.PART_SUM], 0.0) / own[at.PART_ROWS] / mean - 1))
