"""A category's contrasts: which coefficients a posterior shows, and what they are measured from."""

import math

import numpy as np

from bayestream._formula.design import Design


def reported_columns(design: Design, used: np.ndarray, drop_first_levels: bool) -> np.ndarray:
    """The columns that a posterior reports, in the users' order.

    Args:
        design: It may have levels that this model has not seen, or no longer holds.
        used: Whether each column has been anything but zero.
        drop_first_levels: Whether to leave out the cells that simpler terms already span.
    """
    if not (design.levels or design.smoothed or design.gaps):
        return design.display_order
    seen = design.levels_in(used)
    first = {
        name: next((level for level in levels if level in seen[name]), None)
        for name, levels in design.levels.items()
    }
    order = design.display_order.tolist()
    blocks = [
        block for block in dict.fromkeys(design.columns[at][0] for at in order) if not block.knots
    ]
    spanned: set[object] = set()
    kept: set[int] = set()
    for block in sorted(blocks, key=lambda block: len(block.categories)):
        powers, brought = block.identity[0], set()
        for cell in block.cells(design.levels):
            pairs = list(zip(block.categories, cell, strict=False))
            contrast = powers, frozenset(name for name, level in pairs if level != first[name])
            if all(level in seen[name] for name, level in pairs) and contrast not in spanned:
                kept.add(design.positions[block.identity, cell])
                brought.add(contrast)
        if drop_first_levels:
            spanned |= brought
    kept -= set(np.flatnonzero(design.indicators & ~used[: design.size]).tolist())
    return np.array([at for at in order if at in kept], dtype=np.intp)


def as_deviations(design: Design, used: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """The same curve, with each category's coefficients measured from their average level.

    Rows cannot tell a rise in every level from a rise in the intercept, so raw coefficients all
    share the prior's doubt about it. The average moves to the block without the category: to the
    intercept from `g`, and to `x` from `x:g`. Where the formula has no such block, it stays.

    Args:
        design: Its columns lie along the first axis of `coefficients`.
        used: Whether each column has been anything but zero. Only seen levels are averaged.
        coefficients: Those of the raw columns: a mean, a root of the covariance, or draws.
    """
    result, seen = np.array(coefficients, dtype=float, order="C"), design.levels_in(used)
    views, start, rest = {}, 0, result.shape[1:]
    for block in design.blocks:
        size = block.size(design.levels)
        shape = [len(design.levels[name]) for name in block.categories]
        if size and size == math.prod(shape):
            views[block.identity] = result[start : start + size].reshape((*shape, *rest))
        start += size
    for block in sorted(design.blocks, key=lambda block: -len(block.categories)):
        for axis, name in enumerate(block.categories):
            if seen[name] and {block.identity, block.without(name)} <= views.keys():
                effects = views[block.identity]
                chosen = [x in seen[name] for x in design.levels[name]]
                average = effects.compress(chosen, axis).mean(axis)
                effects -= np.expand_dims(average, axis)
                views[block.without(name)] += average
    return result
