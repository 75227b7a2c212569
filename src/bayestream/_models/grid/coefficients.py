"""Which column of a design each axis multiplies."""

import re
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from bayestream._core.errors import DataError, Error, SettingError, suggestion
from bayestream._formula.design import Design
from bayestream._formula.kinds import Kind
from bayestream._formula.layout import Block
from bayestream._formula.rows import RowBlock, Rows
from bayestream._formula.values import level_order

# Stands for a level in a coefficient's name.
_ANY_LEVEL = "…"


def terms_of(rows: Rows, axes: tuple[str, ...]) -> Iterator[RowBlock]:
    """Blocks that may be kept, whose matrix has each axis's term and then the target."""
    if not len(rows):
        return
    columns = np.array([*columns_of(rows.design, axes, DataError), rows.design.size])
    for block in rows.blocks():
        matrix = block.matrix.take(columns, axis=1)
        matrix[:, columns < 0] = 0.0
        yield block._replace(matrix=matrix, weights=block.weights.copy())


@lru_cache(maxsize=64)
def columns_of(
    design: Design, axes: tuple[str, ...], error: type[Error] = SettingError
) -> list[int]:
    """The design's column for each axis, or -1 for a level that no row has had.

    Raises:
        Error: Of the given class, if the axes are not the design's coefficients.
    """
    unsettled = [name for name, kind in design.kinds.items() if kind is Kind.UNKNOWN]
    hinted = [name for name in unsettled if any(f":{name}[" in f":{axis}" for axis in axes)]
    expected = design.with_levels(dict.fromkeys(hinted, Kind.CATEGORY), {})
    named = {block: _levels_named(block, axes) for block in expected.blocks}
    _check_names(expected, axes, named, error)
    _check_levels(expected, axes, named)
    return [design.names.index(axis) if axis in design.names else -1 for axis in axes]


def _template(block: Block) -> str:
    return block.name((_ANY_LEVEL,) * len(block.categories))


def _levels_named(block: Block, axes: tuple[str, ...]) -> dict[str, dict[str, str]]:
    """The axes that are coefficients of this block, each with its level of each category."""
    categories = list(dict.fromkeys(part for part in block.parts if isinstance(part, str)))

    matches = filter(None, (re.fullmatch(block.pattern, axis) for axis in axes))
    return {match[0]: dict(zip(categories, match.groups(), strict=False)) for match in matches}


def _check_names(
    design: Design,
    axes: tuple[str, ...],
    named: dict[Block, dict[str, dict[str, str]]],
    error: type[Error],
) -> None:
    lacking = [_template(block) for block, found in named.items() if not found]
    spare = [axis for axis in axes if not any(axis in found for found in named.values())]
    listing = f"The coefficients are {', '.join(map(_template, design.blocks[:12]))}."
    if spare:
        hint = f" Did you mean {lacking[0]!r}?" if len(lacking) == 1 else ""
        hint = suggestion(spare[0], [*lacking, "noise_std"]) or hint
        raise error(f"The axis {spare[0]!r} is not a coefficient of the formula.{hint} {listing}")
    if lacking:
        remedy = "end the formula with - 1" if lacking[0] == "Intercept" else "drop the term"
        raise error(f"The coefficient {lacking[0]!r} has no axis: add one, or {remedy}. {listing}")


def _check_levels(
    design: Design, axes: tuple[str, ...], named: dict[Block, dict[str, dict[str, str]]]
) -> None:
    """Every level needs an axis but the reference: the first in sorted order, as in R."""
    known = {name: set(levels) for name, levels in design.levels.items()}
    for levels in (levels for found in named.values() for levels in found.values()):
        for category, level in levels.items():
            known[category].add(level)
    reference = {name: min(levels, key=level_order, default=None) for name, levels in known.items()}
    present = {block.identity for block in design.blocks}
    for name, (block, cell) in zip(design.names, design.columns, strict=True):
        pairs = zip(block.categories, cell, strict=True)
        if name not in axes and not any(
            level == reference[category] and block.without(category) in present
            for category, level in pairs
        ):
            raise DataError(
                f"the coefficient {name!r} has no axis.{suggestion(name, axes)} Every level needs "
                "one, except that the first in sorted order may be left to the intercept.",
                block.categories[0],
            )
