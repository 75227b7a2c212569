"""What a user asked of a design, and all that follows from that without any rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayestream._core.errors import FormulaError, SettingError, setting
from bayestream._formula import targets
from bayestream._formula.expressions import Expression, kinds_in, label, label_tests_in
from bayestream._formula.formula import Formula, parse
from bayestream._formula.groups import Group, groups_of
from bayestream._formula.kinds import Kind


@dataclass(frozen=True, eq=False)
class Specification:
    """A formula, with the options that say how rows are read under it.

    Attributes:
        text: The formula as it was given.
        time: The column that times the rows, if any. It need not be in the formula.
        dot: The columns that `.` stands for, once rows have shown them.
        missing: `"skip"` or `"indicate"`.
        yes_no: Whether the target may be words for yes and no.
        subtracts_offset: Whether the matrix has the target less the offset, as a linear model
            needs, or the target itself.
        noise_formula: Terms for the size of the noise, such as `"~ s(x)"`.
        is_noise: Whether the matrix is that of those terms.
        bare_smooths: Whether `s(x)` is just the column x, for a model that makes its own curves.
        combines_rows: Whether several rows are made into one before the design reads them.
        cluster: The column that says which rows may depend on each other. Only learning reads it.
        robust: Whether each row is a cluster of its own.
    """

    text: str | None
    time: str | None = None
    dot: tuple[str, ...] | None = None
    missing: str = "skip"
    yes_no: bool = False
    subtracts_offset: bool = True
    noise_formula: str | None = None
    is_noise: bool = False
    bare_smooths: bool = False
    combines_rows: bool = False
    cluster: str | None = None
    robust: bool = False

    def __post_init__(self) -> None:
        for text in (self.text, self.noise_formula):
            if not isinstance(text, str | None):
                raise FormulaError(f"A formula is text such as 'y ~ a + b', not {text!r:.80}.")
        if self.missing not in ("skip", "indicate"):
            raise SettingError(f"missing must be 'skip' or 'indicate', not {self.missing!r:.80}.")
        if not isinstance(self.robust, bool | np.bool_):
            raise SettingError(f"robust is True or False; got {self.robust!r:.80}.")
        if self.cluster is None:
            return
        if isinstance(self.cluster, list | tuple):
            raise SettingError(
                f"cluster is the name of one column, as there is no two-way clustering; got "
                f"{self.cluster!r:.80}. If one kind of cluster lies within the other, name the "
                "larger kind."
            )
        if not isinstance(self.cluster, str) or self.cluster == self.formula.target_column:
            is_column = hasattr(self.cluster, "shape")
            given = "the column itself" if is_column else f"{self.cluster!r:.80}"
            raise SettingError(
                f"cluster is the name of a column other than the target; got {given}."
            )
        if self.robust:
            raise SettingError(
                f"{setting('cluster', self.cluster)} already allows for unequal noise, so leave "
                f"out {setting('robust', True)}."
            )

    def require_plain(self, model: str) -> None:
        """Refuse smooths, groups and offsets, for a model that has none."""
        formula = self.formula
        if formula.has_smooths and not self.bare_smooths:
            what, instead = "smooths, s()", "write spline(x, lower, upper, n)"
        elif formula.groups:
            what, instead = "groups, (1 | g)", "add the category as a term, or use PerKey (--by)"
        elif formula.offset:
            what, instead = "offset()", "subtract it from the target"
        else:
            return
        raise FormulaError(f"{model} has no {what}. Use Regression or GLM, or {instead}.")

    @cached_property
    def formula(self) -> Formula:
        return parse(self.text, self.dot or (), self.noise_formula)

    @property
    def awaits_dot(self) -> bool:
        return self.dot is None and self.formula.has_dot

    @property
    def target_label(self) -> str | None:
        """What is predicted: `y`, or `log(y)`."""
        return label(self.formula.target) if self.formula.target else None

    @property
    def target_function(self) -> str | None:
        """`"log"` for `log(y)`, the whole label for `log(y + 1)`, and None for a plain target."""
        match self.formula.target:
            case None | ("column", _):
                return None
            case (function, ("column", _)):
                return str(function)
        return self.target_label

    @cached_property
    def combined_target(self) -> Expression | None:
        """What is worked out in each row before rows are combined, if it is more than a column."""
        if not (self.combines_rows and self.formula.target):
            return None
        part = targets.of_each_row(self.formula.target)
        return None if part[0] == "column" else part

    @property
    def is_target_derived(self) -> bool:
        """Whether the kernel gets the target's final values."""
        return targets.is_derived(self.formula.target) or self.combined_target is not None

    @cached_property
    def target_kinds(self) -> dict[str, Kind]:
        """What each column of the target holds. Yes and no may be numbers, booleans or words."""
        target = self.formula.target
        if target is not None and targets.is_derived(target):
            return kinds_in(target)
        return dict.fromkeys(self.formula.target_columns, self.target_kind)

    @cached_property
    def target_kind(self) -> Kind:
        """What the outcome holds, whether it comes in its column or as `y`."""
        target = self.formula.target
        if targets.is_derived(target):
            return self.target_kinds[str(self.formula.target_column)]
        is_bare = target is None or target[0] == "column"
        return Kind.UNKNOWN if self.yes_no and is_bare else Kind.NUMBER

    @cached_property
    def compared_labels(self) -> dict[str, set[str]]:
        """The quoted labels with which the formula compares each column, the target's too."""
        found: dict[str, set[str]] = {}
        tests = label_tests_in(*self.formula.expressions, self.formula.target)
        for _, (_, name), (_, text) in tests:
            found.setdefault(name, set()).add(text)
        return found

    @property
    def has_intercept(self) -> bool:
        return () in (self.formula.noise if self.is_noise else self.formula.terms)[:1]

    @property
    def has_offset(self) -> bool:
        return self.formula.offset is not None and not self.is_noise

    @property
    def is_clustered(self) -> bool:
        return self.cluster is not None or bool(self.robust)

    @property
    def groups(self) -> tuple[Group, ...]:
        return () if self.is_noise else groups_of(self.formula)

    @property
    def meaning(self) -> object:
        """A value that is equal for designs whose formulas differ only in their order."""
        return self.formula.meaning
