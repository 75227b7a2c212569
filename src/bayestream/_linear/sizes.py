"""How many levels a summary may have, and how many rows and threads are at work at a time."""

import math
from contextlib import AbstractContextManager

import numpy as np

from bayestream._core.errors import DataError
from bayestream._formula.design import Design
from bayestream._jit import blas
from bayestream._linear.columns import fixed_size

# Effects of all groups but the largest. They are solved together, at the cube of their number.
MAX_OTHER_EFFECTS = 4_096
# Numbers that the levels of all groups keep: 4 GiB.
MAX_LEVEL_NUMBERS = 2**29
# Newton's method keeps a few copies of the equations for each variance and correlation of the
# groups. With this many numbers in one of each, they take 2.5 GiB.
MAX_HESSIAN_NUMBERS = 110_000_000
# Numbers in a block of rows. BLAS needs a few thousand rows at a time to reach its speed.
_BLOCK_NUMBERS, _LEAST_BLOCK = 2**17, 2_048
# Past these, BLAS's threads may repay their waiting: the first for the sums of a few thousand rows,
# and the second for factoring equations. On two cores, one thread was quicker for both up to there.
_SMALL_DESIGN, _SMALL_EQUATIONS = 512, 1_500


def threads_for_rows(design: Design) -> AbstractContextManager[None]:
    """For a long run of small sums and solves, as in a replay or in IRLS."""
    return blas.one_thread(when=design.size <= _SMALL_DESIGN)


def threads_for_equations(columns: int) -> AbstractContextManager[None]:
    return blas.one_thread(when=columns <= _SMALL_EQUATIONS)


def block_size(width: int) -> int:
    return max(_BLOCK_NUMBERS // (width + 1), _LEAST_BLOCK)


def check_room(design: Design, levels: list[int]) -> None:
    """Refuse more levels, given for each group, than can be kept and solved."""
    if not levels:
        return
    effects = [count * len(group.names) for count, group in zip(levels, design.groups, strict=True)]
    order = np.argsort(effects)[::-1]
    largest = design.groups[order[0]]
    if (others := sum(effects) - max(effects)) > MAX_OTHER_EFFECTS:
        second = design.groups[order[1]]
        raise DataError(
            f"with its {levels[order[1]]:,} levels, the groups besides the largest, "
            f"{largest.name!r}, would have {others:,} effects, and the limit is "
            f"{MAX_OTHER_EFFECTS:,}. Leave one out, or pool its rare levels.",
            second.columns[-1],
        )
    if (numbers := sum(effects) * (design.size + 2)) > MAX_LEVEL_NUMBERS:
        raise DataError(
            f"its {levels[order[0]]:,} levels beside {design.size:,} columns would take "
            f"{numbers / 2**27:,.1f} GiB, and the limit is {MAX_LEVEL_NUMBERS // 2**27} GiB. Use "
            "fewer columns, or write a category with many levels as a group.",
            largest.columns[-1],
        )
    parameters = sum(
        math.comb(len(block) + 1, 2) for one in design.groups for block in one.correlated
    )
    each = (others + fixed_size(design)) ** 2 + max(effects) * len(largest.names)
    if parameters * each > MAX_HESSIAN_NUMBERS:
        raise DataError(
            f"the groups would have {parameters:,} variances and correlations for "
            f"{sum(effects):,} effects, and there is room to estimate "
            f"{MAX_HESSIAN_NUMBERS // each:,}. Use fewer groups or slopes, or write (x || g) for "
            "slopes that are not correlated.",
            largest.columns[-1],
        )
