"""What `Regression` and `GLM` do alike about their prior and their forgetting."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

from bayestream._core.errors import MergeError
from bayestream._formula.rows import Rows
from bayestream._formula.table import Table
from bayestream._models.description import Description
from bayestream._models.effects import Effects
from bayestream._models.forgetting import Forgetting
from bayestream._models.priors import Prior, is_by_position, prior_from_json


class LinearModel(Effects):
    """A model with a linear predictor, a prior on its coefficients, and rows that may fade."""

    _prior: Prior
    _forgetting: Forgetting

    @property
    @abstractmethod
    def effective_rows(self) -> float:
        """The weight still in memory."""

    @abstractmethod
    def _check(self, rows: Rows, in_order: bool = True) -> None:
        """Raise or warn of anything in rows to learn. Only a replay takes them in order."""

    def _learn_table(self, table: Table, y: Any, weight: Any) -> None:
        rows = self._read(table, (y, weight))
        self._check(rows, in_order=False)
        self._adopt(rows.design)
        self._learn(rows)
        self._count(rows, needs_targets=True)

    def _description(self) -> Description:
        return replace(super()._description(), forgetting=self._forgetting)

    def _why_not_mergeable(self) -> str | None:
        return self._forgetting.why_not_mergeable()

    def _check_merge(self, other: Self) -> None:
        super()._check_merge(other)
        reordered = self._design.formula.terms != other._design.formula.terms
        if reordered and not self._design.formula.has_dot and is_by_position(self._prior):
            raise MergeError("The prior goes by position, and the formulas' terms differ.")
        mine, theirs = (
            [group.name for group in design.groups] for design in (self._design, other._design)
        )
        if mine != theirs:
            raise MergeError(f"The models have different groups: {mine} and {theirs}.")

    def _warn_of_merge(self, other: Self) -> None:
        if (time := self._design.time) is not None and self.rows and other.rows:
            earlier, later = sorted(
                [
                    (self._latest_time(), self.effective_rows),
                    (other._latest_time(), other.effective_rows),
                ]
            )
            self._forgetting.warn_of_erasing_merge(earlier, later, self._design.kinds[time])

    @classmethod
    def _from_settings(cls, settings: Mapping[str, Any], likelihood: Any = None) -> Self:
        return cls(**{**settings, "prior": prior_from_json(settings["prior"])})

    def _repr_parts(self) -> list[str]:
        settings = self._settings() | {"formula": None, "prior": self._prior}
        shown = {
            name: value
            for name, value in settings.items()
            if value not in (None, False, "auto", "skip")
        }
        return [
            f"{name}={value:g}" if isinstance(value, float) else f"{name}={value!r:.60}"
            for name, value in shown.items()
        ]
