"""Rows to learn that a model holds on to, raw, so that any later design can expand them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayestream._core.container import Arrays
from bayestream._core.schema import WEIGHT, Array, Range, opening, read_arrays, require
from bayestream._formula.columns import Column
from bayestream._formula.design import Design
from bayestream._formula.expansion import COMPLETE
from bayestream._formula.inputs import name_of
from bayestream._formula.level_index import LevelIndex
from bayestream._formula.rows import Rows


def joined(parts: Sequence[Rows], design: Design) -> Rows:
    """The rows under a design that has their levels, in memory of their own."""
    parts = [part if part.design is design else part.under(design) for part in parts]
    inputs = [
        Column(pieces[0].name, np.concatenate([one.array for one in pieces]), pieces[0].declared)
        for pieces in zip(*(part.inputs for part in parts), strict=True)
    ]
    for group in range(len(design.groups)):
        index, position = LevelIndex(), design.inputs.positions["group", group]
        codes = np.concatenate([index.add(part.group_labels(group)) for part in parts])
        array = np.where(codes < 0, np.nan, codes)
        inputs[position] = replace(inputs[position], array=array, distinct=index.labels)
    return Rows(design, inputs, sum(map(len, parts)))


def under_knots_of(rows: Rows, design: Design) -> Rows:
    """The rows with their own levels, and with the design's knots."""
    if rows.design is design:
        return rows
    moved = rows.design.with_knots_of(design)
    # The design itself has compiled its programs already.
    return Rows(design if moved.state() == design.state() else moved, rows.inputs, len(rows))


def without_knots(design: Design) -> Design:
    return replace(design, spans={}) if design.spans else design


def arrays_of(rows: Rows, prefix: str) -> Arrays:
    arrays = {f"{prefix}inputs": rows.as_numbers()}
    for group in range(len(rows.design.groups)):
        arrays[f"{prefix}levels{group}"] = LevelIndex(rows.group_labels(group).labels).to_array()
    return arrays


def restored(design: Design, arrays: Arrays, prefix: str, count: int) -> Rows:
    """This many complete rows from `arrays_of`, or a `FormatError`."""
    names = [*map(name_of, design.inputs.keys), design.formula.target_column or "y", "weight"]
    # Expanding the rows checks their values.
    schema = {"inputs": Array(len(names), count, of=Range(-np.inf, np.inf, nan=True))}
    numbers = read_arrays(schema, arrays, prefix)["inputs"]
    inputs = [Column(name, array, None) for name, array in zip(names, numbers, strict=True)]
    sizes = {design.inputs.position_of_codes(name): len(one) for name, one in design.levels.items()}
    for group in range(len(design.groups)):
        labels = LevelIndex.from_array(arrays[f"{prefix}levels{group}"]).labels
        position = design.inputs.positions["group", group]
        inputs[position], sizes[position] = replace(inputs[position], distinct=labels), len(labels)
    for position, size in sizes.items():
        require(bool(np.isin(numbers[position], np.arange(size)).all()), "a row has no such level")
    require(Array(of=WEIGHT).holds(numbers[-1]), "a weight is impossible")
    rows = Rows(design, inputs, count)
    with opening():
        rows.check()
    require(bool((rows.status == COMPLETE).all()), "a row that it holds is incomplete")
    return rows
