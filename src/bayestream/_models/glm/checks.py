"""Rows that a GLM refuses."""

import numpy as np

from bayestream._core.errors import DataError
from bayestream._distributions.families import Family
from bayestream._formula.expansion import COMPLETE
from bayestream._formula.expressions import Expression, columns_in, label
from bayestream._formula.layout import Block
from bayestream._formula.rows import Rows
from bayestream._models.glm.sketch import targets_of

# An input is wild if it is this many times further from the median than nine in ten are. One such
# row would fix its coefficient at 0 for ever.
_WILD = 1e6
# That is judged on about this many rows. If fewer than so many differ from the median, an input is
# wild only when it leaves a typical one's distance no digit.
_JUDGED_ON, _FEW, _WILD_AMONG_FEW = 256, 20, 1e16


def check_targets(rows: Rows, family: Family) -> None:
    """Raise for an invalid row, or for a target that cannot be."""
    rows.check()
    y = targets_of(rows)
    wrong = ~family.allows(y, rows.weights) & (rows.status == COMPLETE)
    if wrong.any():
        row = int(np.argmax(wrong))
        cause = f"a {family.name} target is {family.targets}, but this is {y[row]:.15g}."
        raise DataError(cause, rows.design.formula.target_column or "y", row)


def check_inputs(rows: Rows, earlier: Rows) -> None:
    """Raise for a wild input, such as 3.4e38 standing for a missing one."""
    has_earlier = len(earlier) and earlier.design.inputs.keys == rows.design.inputs.keys
    extremes = rows.extremes()
    for expression, column in _numbers_in(rows).items():
        values = rows.values_of(expression)
        parts = (values, earlier.values_of(expression)) if has_earlier else (values,)
        usual = np.sort(np.concatenate([own[:: len(own) // _JUDGED_ON + 1] for own in parts]))
        usual = usual[: np.searchsorted(usual, np.inf)]
        median = usual[len(usual) // 2] if len(usual) else 0.0
        if len(gaps := np.sort(np.abs(usual[usual != median] - median))) < 2:
            continue
        few = _WILD_AMONG_FEW * gaps[(len(gaps) - 1) // 2]
        reach = few if len(gaps) < _FEW else _WILD * gaps[len(gaps) * 9 // 10]
        if column is None or np.abs(extremes[:, column] - median).max() > reach:
            wild = (
                (np.abs(values - median) > reach) & (rows.status == COMPLETE) & (rows.weights > 0)
            )
            for row in np.flatnonzero(wild).tolist():
                cause = (
                    f"{label(expression)} is {values[row]:g}, over a million times further from "
                    f"its median of {median:g} than most rows are, and would decide its effect "
                    "alone. Make it missing, or if it is real, use its log."
                )
                raise DataError(cause, columns_in(expression)[0], row)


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
