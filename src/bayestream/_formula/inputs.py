"""The columns of numbers that the kernel reads: the raw ones, then those derived from them."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from bayestream._core.warning import warn
from bayestream._formula.coding import looked_up
from bayestream._formula.expressions import Expression, columns_in, derived_in, label
from bayestream._formula.formula import Formula
from bayestream._formula.groups import Group
from bayestream._formula.kinds import BOOLEANS, folded

# The level of a missing label, when being missing has an effect of its own.
MISSING = "(missing)"
# Stands for any level that a design has not seen. No label can equal it, as labels are trimmed.
UNSEEN = " "
OFFSET: Expression = ("offset",)
CLUSTER: Expression = ("cluster",)


class Inputs:
    """Says what each input register holds.

    Attributes:
        keys: In order: each `("column", name)`; the calendar functions and tests of labels in
            arithmetic; `("codes", function)` for each calendar category; `("group", position)`
            for each group; `OFFSET`, if there is one; and `CLUSTER`, if rows have clusters.
        raw: How many are raw columns.
        calendar: The function behind each calendar category, by its name.
    """

    def __init__(
        self,
        names: Iterable[str],
        formula: Formula,
        groups: Sequence[Group],
        gaps: Collection[str],
        is_clustered: bool,
    ) -> None:
        self.keys: list[Expression] = [("column", name) for name in names]
        self.raw, self._gaps = len(self.keys), gaps
        factors = formula.factors
        numeric = [factor.argument for factor in factors if not factor.is_calendar_category]
        self.calendar = {f.name: f.argument for f in factors if f.is_calendar_category}
        self.keys += dict.fromkeys(derived_in(*numeric, formula.offset))
        self.keys += [("codes", function) for function in self.calendar.values()]
        self.keys += [("group", position) for position in range(len(groups))]
        self.keys += [] if formula.offset is None else [OFFSET]
        self.keys += [CLUSTER] if is_clustered else []

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def positions(self) -> Mapping[Expression, int]:
        return {key: position for position, key in enumerate(self.keys)}

    @cached_property
    def optional(self) -> frozenset[int]:
        """The positions of those that a sound row may lack."""
        return frozenset(
            position
            for position, key in enumerate(self.keys)
            if key == CLUSTER
            or (
                key[0] not in ("codes", "group", "offset")
                and any(name in self._gaps for name in columns_in(key))
            )
        )

    def position_of_codes(self, category: str) -> int:
        function = self.calendar.get(category)
        return self.positions[("codes", function) if function else ("column", category)]


def name_of(key: Expression) -> str:
    """What messages call an input."""
    if key[0] in ("group", "offset", "cluster"):
        return str(key[0])
    return label(key[1] if key[0] == "codes" else key)


def passes(test: Expression, level: str | None) -> float:
    """1 if the level passes a test such as `kind == 'new'`, and 0 if not; NaN if it is missing."""
    if level is None:
        return math.nan
    head, _, (_, text) = test
    same = BOOLEANS.get(level.lower(), level) == BOOLEANS.get(text.lower(), text)
    return float(same == (head == "is"))


def tested(test: Expression, codes: np.ndarray, levels: Sequence[str | None]) -> np.ndarray:
    """`passes` for each row, with a warning if the label seems to be misspelt."""
    _, (_, name), (_, text) = test
    results = [passes(test, level) for level in levels]
    if float(test[0] == "is") not in results and (
        twin := next((one for one in levels if one and folded(one) == folded(text)), None)
    ):
        message = (
            f"Column {name!r} has {twin!r}, but the formula compares it with {text!r}, which "
            "differs in case, spacing or a full stop, and so does not match. Spell them alike."
        )
        warn(message)
    return looked_up(codes, results)


def mixed_level(levels: Sequence[str]) -> str:
    """The level of `a:b`, from those of its parts. No two mixes get the same."""
    if len(levels) == 1:
        return levels[0]
    return ":".join(level.replace("\\", "\\\\").replace(":", "\\:") for level in levels)
