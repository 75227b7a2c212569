"""A design from a model file, whose checksum may be right though its contents cannot be."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from bayestream._core.container import require
from bayestream._core.errors import DataError, FormatError, FormulaError
from bayestream._formula.expansion import LARGEST_VALUE
from bayestream._formula.kinds import SETTLED, Kind
from bayestream._formula.targets import ANSWERS

if TYPE_CHECKING:
    from bayestream._formula.design import Design


def restored(design: "Design", state: Any) -> "Design":
    is_whole = isinstance(state, Mapping) and {"dot", "kinds", "levels"} <= state.keys()
    require(is_whole, "its design lacks a part")
    kinds, levels, spans = state["kinds"], state["levels"], state.get("spans", {})
    require(all(isinstance(part, Mapping) for part in (kinds, levels, spans)), "its design is odd")
    dot, gaps, yes = state["dot"], state.get("gaps", []), state.get("yes")
    require(dot is None or _are_names(dot), "its columns are not distinct names")
    require(all(kind in SETTLED for kind in kinds.values()), "a column has an unknown kind")
    require(all(map(_are_names, levels.values())), "a category's levels are not distinct labels")
    require(all(map(all, levels.values())), "a level is blank")
    require(_are_names(gaps), "its columns with missing values are not distinct names")
    require(all(map(_is_span, spans.values())), "a smooth's range is impossible")
    require(yes is None or (design.yes_no and yes in list(ANSWERS)), "its word for yes is unknown")
    try:
        design = design if dot is None else design.with_dot(dot)
        kinds = {name: Kind(kind) for name, kind in kinds.items()}
        for name, kind in kinds.items():
            require(_can_be(design.kinds.get(name), kind), f"column {name!r:.80} is no {kind}")
        require(design.indicated.issuperset(gaps), "it has an effect for a value that it skips")
        design = design.with_levels(kinds, levels, gaps)
        require(spans.keys() <= design.smoothed.keys(), "it has a range for no smooth")
        design = design.with_spans({name: (float(a), float(b)) for name, (a, b) in spans.items()})
    except (DataError, FormulaError) as error:
        raise FormatError(f"The model file is malformed: {error}") from None
    for name, labels in levels.items():
        saved = set(labels)
        in_order = [label for label in design.levels.get(name, ()) if label in saved]
        require(in_order == list(labels), f"the levels of {name!r:.80} are not its own, in order")
    return design.with_yes(yes)


def _are_names(names: Any) -> bool:
    is_text = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    return is_text and len(set(names)) == len(names)


def _is_span(ends: Any) -> bool:
    is_pair = isinstance(ends, list | tuple) and [type(end) for end in ends] == [float, float]
    # The knots reach a little past the rows.
    return is_pair and bool(-2 * LARGEST_VALUE <= ends[0] <= ends[1] <= 2 * LARGEST_VALUE)


def _can_be(implied: Kind | None, kind: Kind) -> bool:
    if implied is Kind.QUANTITY:
        return kind is not Kind.CATEGORY
    return implied in (Kind.UNKNOWN, kind)
