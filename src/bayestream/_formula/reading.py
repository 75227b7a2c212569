"""From a table's columns to a design's inputs, and to a design with room for them."""

from collections.abc import Mapping, Sequence

import numpy as np

from bayestream._core.errors import DataError
from bayestream._formula import calendars
from bayestream._formula.arithmetic import evaluate
from bayestream._formula.coding import Coded, factorise, looked_up
from bayestream._formula.columns import Column
from bayestream._formula.design import Design
from bayestream._formula.expressions import LABEL_TESTS, Expression, columns_in, label
from bayestream._formula.groups import groups_of
from bayestream._formula.inputs import (
    CLUSTER,
    MISSING,
    OFFSET,
    UNSEEN,
    mixed_level,
    name_of,
    tested,
)
from bayestream._formula.kinds import SETTLED, Kind
from bayestream._formula.table import Table


def read_inputs(design: Design, table: Table, every_level: bool) -> tuple[Design, list[Column]]:
    """The design, widened by the rows' kinds, levels and gaps, and its `inputs` in these rows."""
    columns = {name: table.column(name) for name in design.kinds}
    kinds = {
        name: kind if kind in SETTLED else columns[name].kind(kind)
        for name, kind in design.kinds.items()
    }
    design = design.with_levels({name: kind for name, kind in kinds.items() if kind in SETTLED}, {})
    known: dict[Expression, np.ndarray] = {}
    coded: dict[str, Coded] = {}
    for name, kind in kinds.items():
        if kind is Kind.CATEGORY:
            coded[name] = columns[name].category_levels(design.codes.get(name, ()))
        else:
            known["column", name] = columns[name].quantities(kind)
    for name, function in design.inputs.calendar.items():
        coded[name] = _calendar_levels(design, function, known)
    seen = {}
    for name in design.categories:
        function = design.inputs.calendar.get(name, ("column", name))
        if design.indicated.issuperset(columns_in(function)):
            coded[name] = _with_missing_level(coded[name])
        seen[name] = coded[name][1]
        if not every_level:
            old = design.codes[name]
            seen[name] = [text if text is None or text in old else UNSEEN for text in seen[name]]
    for name in coded.keys() - design.categories:
        # For a label with no column in the matrix, the kernel needs only whether it is missing.
        codes, texts = coded[name]
        known["column", name] = looked_up(codes, [np.nan if one is None else 0.0 for one in texts])
    gaps = design.indicated - design.categories - design.gaps
    gaps = frozenset(name for name in gaps if np.isnan(known["column", name]).any())
    design = design.with_levels({}, seen, gaps)
    for name, labels in seen.items():
        positions = [design.codes[name].get(text or "", np.nan) for text in labels]
        key = design.inputs.keys[design.inputs.position_of_codes(name)]
        known[key] = looked_up(coded[name][0], positions)
    inputs = [_input(columns[name], name, known["column", name], kinds[name]) for name in kinds]
    for key in design.inputs.keys[len(inputs) :]:
        if key[0] == "group":
            inputs.append(_group_column(design, key[1], columns, coded, known))
            continue
        if key == CLUSTER:
            # A placeholder, which `read_rows` fills in for rows that are to be learned.
            known[key] = np.broadcast_to(0.0, len(table))
        elif key[0] in LABEL_TESTS:
            known[key] = tested(key, *coded[key[1][1]])
        elif key[0] != "codes":
            known[key] = _derived(design, (key == OFFSET and design.formula.offset) or key, known)
        inputs.append(Column(name_of(key), known[key], Kind.NUMBER))
    return design, inputs


def _input(given: Column, name: str, numbers: np.ndarray, kind: Kind) -> Column:
    written = given.distinct if given.zone else None
    return Column(name, numbers, kind, zone=given.zone, written=written or ())


def _with_missing_level(coded: Coded) -> Coded:
    codes, labels = coded
    named = [MISSING if text is None else text for text in labels]
    if codes.min(initial=0) >= 0:
        return codes, named
    return np.where(codes < 0, len(named), codes), [*named, MISSING]


def _calendar_levels(
    design: Design, function: Expression, known: Mapping[Expression, np.ndarray]
) -> Coded:
    names = {number: name for name, number in calendars.LEVELS[function[0]].items()}
    codes, used = factorise(np.fmax(_evaluated(design, function, known), -1).astype(np.intp))
    return codes, [names.get(number) for number in used]


def _evaluated(
    design: Design, expression: Expression, known: Mapping[Expression, np.ndarray]
) -> np.ndarray:
    try:
        return evaluate(expression, known, design.holidays)
    except DataError as error:
        raise DataError(error.cause, columns_in(expression)[0], error.row) from None


def _derived(
    design: Design, expression: Expression, known: Mapping[Expression, np.ndarray]
) -> np.ndarray:
    """An expression's values, with infinity where it is undefined, which the kernel refuses."""
    values = _evaluated(design, expression, known)
    if (undefined := np.isnan(values)).any():
        for name in columns_in(expression):
            undefined &= ~np.isnan(known["column", name])
        return np.where(undefined, np.inf, values)
    return values


def _group_column(
    design: Design,
    position: int,
    columns: Mapping[str, Column],
    coded: Mapping[str, Coded],
    known: Mapping[Expression, np.ndarray],
) -> Column:
    group = groups_of(design.formula)[position]
    parts = []
    for part in group.factor:
        if label(part) in coded:
            levels = coded[label(part)]
        elif part[0] == "column":
            levels = columns[part[1]].levels()
        else:
            levels = _calendar_levels(design, part, known)
        is_indicated = design.indicated.issuperset(columns_in(part))
        parts.append(_with_missing_level(levels) if is_indicated else levels)
    codes, labels = parts[0] if len(parts) == 1 else _mixed(parts)
    if None not in labels and codes.min(initial=0) >= 0:
        return Column(group.name, codes.astype(float), Kind.CATEGORY, labels)
    numbers = [np.nan if text is None else code for code, text in enumerate(labels)]
    named = [text or "" for text in labels]
    return Column(group.name, looked_up(codes, numbers), Kind.CATEGORY, named)


def _mixed(parts: Sequence[Coded]) -> Coded:
    """A level for each mix of the parts' levels that a row has."""
    codes = np.zeros(len(parts[0][0]), dtype=np.intp)
    mixes: list[tuple[str | None, ...]] = [()]
    for part_codes, labels in parts:
        names = [None, *labels]
        codes, used = factorise(codes * len(names) + part_codes + 1)
        mixes = [(*mixes[code // len(names)], names[code % len(names)]) for code in used]
    return codes, [None if None in mix else mixed_level(list(map(str, mix))) for mix in mixes]
