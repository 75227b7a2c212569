"""Wild inputs, which a GLM refuses."""

from collections.abc import Iterable

import numpy as np

from bayestream._core.errors import DataError
from bayestream._formula.arithmetic import evaluate
from bayestream._formula.expansion import COMPLETE
from bayestream._formula.expressions import Expression, columns_in, label
from bayestream._formula.layout import Block
from bayestream._formula.rows import Rows

# An input is wild if it is this many times further from the median than nine in ten are. One such
# row would fix its coefficient at 0 for ever.
_WILD = 1e6
# That is judged on about this many rows. If fewer than so many differ from the median, an input is
# wild only when it leaves a typical one's distance no digit.
_JUDGED_ON, _FEW, _WILD_AMONG_FEW = 256, 20, 1e16


def check_inputs(rows: Rows, earlier: Rows) -> None:
    """Raise for a wild input, such as 3.4e38 standing for a missing one."""
    has_earlier = len(earlier) and earlier.design.inputs.keys == rows.design.inputs.keys
    numbers = _numbers_in(rows)
    if not (numbers and len(rows)):
        return
    parts = (rows, earlier) if has_earlier else (rows,)
    medians, reaches = _medians_and_reaches(np.hstack([_thinned(part, numbers) for part in parts]))
    extremes = rows.extremes()
    for (expression, column), median, reach in zip(numbers.items(), medians, reaches, strict=True):
        if column is not None and not np.abs(extremes[:, column] - median).max() > reach:
            continue
        values = rows.values_of(expression)
        wild = (np.abs(values - median) > reach) & (rows.status == COMPLETE) & (rows.weights > 0)
        for row in np.flatnonzero(wild).tolist():
            cause = (
                f"{label(expression)} is {values[row]:g}, over a million times further from "
                f"its median of {median:g} than most rows are, and would decide its effect "
                "alone. Make it missing, or if it is real, use its log."
            )
            raise DataError(cause, columns_in(expression)[0], row)


def _thinned(rows: Rows, expressions: Iterable[Expression]) -> np.ndarray:
    """Each expression's values in some of the rows."""
    step = len(rows) // _JUDGED_ON + 1
    known = {key: values[::step] for key, values in rows.known.items()}
    return np.array([evaluate(expression, known) for expression in expressions])


def _medians_and_reaches(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row of values, its median, and the distance from it past which one is wild."""
    values, each = np.sort(np.where(values < np.inf, values, np.nan)), np.arange(len(values))
    medians = values[each, np.count_nonzero(values < np.inf, axis=1) // 2]
    gaps = np.abs(values - medians[:, None])
    gaps = np.sort(np.where(gaps > 0, gaps, np.nan))
    counts = np.count_nonzero(gaps > 0, axis=1)
    few, many = gaps[each, (counts - 1) // 2], gaps[each, counts * 9 // 10]
    reaches = np.where(counts < _FEW, _WILD_AMONG_FEW * few, _WILD * many)
    return medians, np.where(counts < 2, np.inf, reaches)


def _numbers_in(rows: Rows) -> dict[Expression, int | None]:
    """What the terms multiply or smooth without bound, each with any column that is just that."""
    found: dict[Expression, int | None] = {}
    for design in filter(None, [rows.design, rows.design.noise]):
        for atom in (atom for block in design.blocks for atom in block.powers):
            if atom.shape == "plain":
                found[atom.argument] = rows.design.starts.get(Block(((atom, 1),)).identity)
            elif atom.shape == "smooth":
                found = dict.fromkeys(atom.argument[1:]) | found
    return found
