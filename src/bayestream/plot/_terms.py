"""A term's partial effect at synthetic rows: along its numbers, and for each mix of its levels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayestream._formula import calendars
from bayestream._formula.columns import Column
from bayestream._formula.expressions import Atom, Expression, columns_in, label, parts_of
from bayestream._formula.inputs import MISSING
from bayestream._formula.kinds import Kind
from bayestream._formula.rows import Rows
from bayestream._formula.terms import Term
from bayestream._models import interface
from bayestream.plot import _inputs

MAX_CURVES = 8
# Places along a curve, and along each side of a surface.
_PLACES, _PLACES_A_BEND, _MOST_PLACES, _SIDE = 200, 16, 2_000, 41
# These are 0 or 1, so they are drawn as levels.
_FLAGS = ("holiday", "is", "is not")
# A wave that repeats more often than this over the data is drawn once.
_MOST_CYCLES = 3


class Effect(NamedTuple):
    """Some terms' sum, as a distance from its average.

    Attributes:
        axes: Up to two inputs that vary, with their values in the data.
        places: The values of each at which the effect is taken.
        factors: The names of what has levels.
        cells: For each mix of levels that is drawn, a label for each factor.
        heights: The mean, the lower and the upper end, of shape (3, cells, *places).
        remarks: What is held still or left out.
    """

    axes: list[Column]
    places: list[np.ndarray]
    factors: list[str]
    cells: list[tuple[str, ...]]
    heights: np.ndarray
    remarks: list[str]


def effect_of(
    model: Any, terms: Sequence[Term], rows: Rows, columns: Mapping[str, Column], level: float
) -> Effect:
    """The effect of some terms together, over the range of complete rows and their raw columns."""
    atoms = [atom for term in terms for block in term.blocks for atom in block.powers]
    parts = list(parts_of(*(atom.argument for atom in atoms), stop=_FLAGS))
    numbers = [columns[name] for head, name, *_ in parts if head == "column"]
    numbers = list({column.name: column for column in numbers if column.distinct is None}.values())
    axes = [column for column in numbers if len(np.unique(_inputs.present_in(column))) > 2]
    axes, still = axes[:2], axes[2:]
    varied = {column.name for column in axes + still}

    factors = _factors(terms, parts, rows, varied)
    factors |= {one.name: _as_levels(one) for one in numbers if one.name not in varied}
    examples, counts = _examples(list(factors.values()), len(rows))
    most, remarks = (len(examples), MAX_CURVES, 1)[len(axes)], []
    if len(examples) > most:
        remarks += [f"the {most} commonest of {len(examples):,}"] * (most > 1)
        examples = examples[np.sort(np.argsort(-counts, kind="stable")[:most])]
    cells = [tuple(_label(one, row) for one in factors.values()) for row in examples]

    places = [_places(axis, atoms, len(axes)) for axis in axes]
    shape = (len(examples), *map(len, places))
    chosen, *grids = (part.ravel() for part in np.meshgrid(examples, *places, indexing="ij"))
    made = {name: column.take(chosen) for name, column in columns.items()}
    made |= {axis.name: replace(axis, array=grid) for axis, grid in zip(axes, grids, strict=True)}
    for column in still:
        value = _inputs.typical(column, is_clock=False)
        made[column.name] = replace(column, array=np.full(len(chosen), value))
        remarks.append(f"{column.name} = {_inputs.written(column, value)}")
    with _inputs.synthetic_table(made, len(chosen)) as table:
        band = interface.term_band(model, table, [term.name for term in terms])
    heights = np.reshape([band.mean, *band.interval(level)], (3, *shape))
    return Effect(axes, places, list(factors), cells, heights, remarks)


def _factors(
    terms: Sequence[Term], parts: Sequence[Expression], rows: Rows, varied: set[str]
) -> dict[str, Column]:
    """The codes and labels of whatever has levels, unless it moves with an input that varies."""
    design, found = rows.design, {}
    for name in (name for term in terms for block in term.blocks for name in block.categories):
        function = design.inputs.calendar.get(name)
        codes = rows.inputs[design.inputs.position_of_codes(name)].array
        if function is None:
            found[name] = Column(name, codes, Kind.CATEGORY, design.levels[name])
        elif varied.isdisjoint(columns_in(function)):
            # In the calendar's order, and not the alphabet's.
            order = list(calendars.LEVELS[function[0]])
            ranks = [order.index(one) if one in order else np.nan for one in design.levels[name]]
            ranked = np.array([*ranks, np.nan])[np.fmax(codes, -1).astype(np.intp)]
            found[name] = Column(name, ranked, Kind.CATEGORY, order)
    for part in parts:
        if part[0] in _FLAGS and varied.isdisjoint(columns_in(part)):
            found[label(part)] = Column("", rows.values_of(part), Kind.CATEGORY, ("no", "yes"))
    return found


def _as_levels(column: Column) -> Column:
    """A number that has just one or two values."""
    distinct = np.unique(_inputs.present_in(column))
    codes = np.where(np.isnan(column.array), np.nan, np.searchsorted(distinct, column.array))
    labels = [_inputs.written(column, value) for value in distinct]
    return Column(column.name, codes, Kind.CATEGORY, labels)


def _examples(factors: Sequence[Column], count: int) -> tuple[np.ndarray, np.ndarray]:
    """A row for each mix of levels, in the levels' order, and how many rows have that mix."""
    mixes = np.zeros(count, dtype=np.intp)
    for factor in factors:
        size = len(factor.distinct or ())
        codes = np.nan_to_num(factor.array, nan=size).astype(np.intp)
        mixes = np.unique(mixes * (size + 1) + codes, return_inverse=True)[1]
    _, examples, counts = np.unique(mixes, return_index=True, return_counts=True)
    return examples, counts


def _label(factor: Column, row: int) -> str:
    code = factor.array[row]
    return MISSING if np.isnan(code) else str((factor.distinct or ())[int(code)])


def _places(axis: Column, atoms: Sequence[Atom], dimensions: int) -> np.ndarray:
    lower, upper = _inputs.range_of(axis)
    atoms = [a for a in atoms if axis.name in columns_in(a.argument) and a.shape != "missing"]
    # A period is in the units of the wave's argument, which may be any function of the input.
    waves = [one for one in atoms if one.shape in ("sin", "cos") and _is_time_itself(one.argument)]
    if waves and len(waves) == len(atoms):
        period = max(wave.parameters[0] for wave in waves)
        if upper - lower > _MOST_CYCLES * period:
            upper = period * np.floor(upper / period)
            lower = upper - period
    bends = [(upper - lower) * wave.number / wave.parameters[0] for wave in waves] + [len(atoms)]
    count = np.clip(_PLACES_A_BEND * max(bends), _PLACES, _MOST_PLACES)
    return np.linspace(lower, upper, _SIDE if dimensions > 1 else int(count))


def _is_time_itself(argument: Expression) -> bool:
    return argument[0] == "column" or (argument[0] == "local" and argument[1][0] == "column")
