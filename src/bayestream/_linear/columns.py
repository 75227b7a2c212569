"""How a design's columns are related, in the form that the kernels read."""

from functools import lru_cache

import numpy as np

from bayestream._formula.design import Design
from bayestream._formula.expressions import Atom
from bayestream._formula.layout import Block, centred_atoms, indicator_of
from bayestream._linear.kernels.layout import (
    BLOCK,
    BOUNDED,
    CENTRED,
    EXHAUSTIVE,
    INDICATOR,
    LEVELLED,
    PRODUCT,
    ROLE,
    TERM,
    Columns,
)

# Below this share of non-zero entries, scattering a row's products beats multiplying it whole.
_SPARSE_SHARE = 1 / 12


def _term_of(block: Block) -> object:
    """What the blocks that share a variance have in common, however the formula spells them.

    Plain slopes are one term, and so are the products of different inputs. So is each category,
    each basis, the higher powers of each input, and each interaction with a category or a basis.
    The indicators of missing numbers are one more.
    """
    sources = frozenset(
        (atom.shape.replace("cos", "sin"), atom.argument, atom.parameters, power > 1)
        for atom, power in block.powers.items()
    )
    is_linear = all(atom.shape == "plain" and power == 1 for atom, power in block.powers.items())
    if is_linear and not block.categories:
        return "products" if len(block.powers) > 1 else "slopes"
    if not block.categories and len(block.indicators) == len(block.powers):
        return "gaps"
    return sources, block.categories


def _where_missing(design: Design, block: Block, atom: Atom) -> int:
    """The start of the block that stands for this one where its atom is missing, or 0."""
    indicator = indicator_of(atom.argument, design.gaps) if design.gaps else None
    if indicator is None or block.powers[atom] > 1:
        return 0
    others = [pair for pair in block.powers.items() if pair[0] != atom]
    return design.starts.get(Block((*others, (indicator, 1), *block.categories)).identity, 0)


@lru_cache(maxsize=16)
def columns_of(design: Design) -> Columns:
    start_of = design.starts
    atoms = {
        atom: start_of[frozenset([(atom, 1)]), frozenset()] for atom in centred_atoms(design.blocks)
    }
    target = design.size
    traits = np.zeros((target + 1, 6), dtype=np.intp)
    traits[target, BLOCK], traits[target, TERM] = target, -1
    terms: dict[object, int] = {}
    products: list[tuple[int, int, int]] = []
    # Each with its place in the order: by atom, then pass, then from the highest power down.
    shifts: list[tuple[tuple[int, int, int], tuple[int, int, int, int]]] = []
    if design.has_intercept:
        traits[target, ROLE] = CENTRED
        shifts.append(((target, 0, 0), (target, target, 0, 0)))
    for block, start in zip(design.blocks, start_of.values(), strict=True):
        size = block.size(design.levels)
        of_block = traits[start : start + size]
        of_block[:, BLOCK] = start
        of_block[:, LEVELLED] = bool(block.categories or block.indicators)
        of_block[:, EXHAUSTIVE] = (
            design.has_intercept and bool(block.categories) and not block.powers
        )
        has_term = block.parts and size
        of_block[:, TERM] = terms.setdefault(_term_of(block), len(terms)) if has_term else -1
        centred = sorted(block.powers.keys() & atoms.keys(), key=atoms.__getitem__)
        if not centred:
            if all(atom.shape != "plain" for atom in block.powers):
                of_block[:, ROLE] = BOUNDED
        elif start == atoms[centred[0]] and not block.categories:
            of_block[:, ROLE] = CENTRED
            of_block[:, INDICATOR] = _where_missing(design, block, centred[0])
        else:
            of_block[:, ROLE] = PRODUCT
            parent = start_of[block.lowered(centred[0])]
            products += [(start + cell, atoms[centred[0]], parent + cell) for cell in range(size)]
        for atom in centred:
            lower, power = start_of[block.lowered(atom)], block.powers[atom]
            gap = _where_missing(design, block, atom)
            shifts += [
                (
                    (atoms[atom], turn, -power),
                    (atoms[atom], start + cell, lower + cell, gap and gap + cell),
                )
                for turn in range(power)
                for cell in range(size)
            ]
    return Columns(
        traits,
        np.array(products, dtype=np.intp).reshape(-1, 3),
        np.array([shift for _, shift in sorted(shifts)], dtype=np.intp).reshape(-1, 4),
        design.has_intercept,
        _is_sparse(len(design.blocks), design.size),
        bool(traits[:, INDICATOR].any()),
        bool(design.levels) or design.missing == "indicate",
    )


@lru_cache(maxsize=16)
def fixed_columns_of(design: Design) -> Columns:
    """Those of X and the target. The smooths' columns, which come after X, are left out."""
    columns, size = columns_of(design), fixed_size(design)
    if size == design.size:
        return columns
    traits = np.vstack([columns.traits[:size], columns.traits[-1:]])
    shifts = columns.shifts[(columns.shifts[:, 1] < size) | (columns.shifts[:, 1] == design.size)]
    traits[size, BLOCK], shifts[shifts == design.size] = size, size
    return columns._replace(
        traits=traits,
        products=columns.products[columns.products[:, 0] < size],
        shifts=shifts,
        sparse=_is_sparse(sum(not block.knots for block in design.blocks), size),
    )


def fixed_size(design: Design) -> int:
    """How many columns X has."""
    return min((smooth.columns.start for smooth in design.smooths), default=design.size)


def _is_sparse(blocks: int, size: int) -> bool:
    return blocks + 1 < _SPARSE_SHARE * size
