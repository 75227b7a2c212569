"""The fields that every host gives for a prediction."""

from dataclasses import dataclass
from typing import Any

from bayestream._distributions.predictive import Predictive, field_names, fields_of, reported


@dataclass(frozen=True)
class Outputs:
    """What the user asked a host to report. It raises at once if that is out of range.

    Attributes:
        level: The probability between `lower` and `upper`.
        quantiles: Each adds a field, such as `q97_5`.
        original_scale: Whether to undo the formula's function of the target.
    """

    level: float = 0.95
    quantiles: tuple[float, ...] = ()
    original_scale: bool = False

    def __post_init__(self) -> None:
        field_names(self.level, self.quantiles)

    @property
    def names(self) -> list[str]:
        return field_names(self.level, self.quantiles)

    def fields(self, prediction: Predictive) -> dict[str, Any]:
        """By name: arrays for a table, and floats for one row."""
        shown = reported(prediction)
        shown = shown.on_original_scale() if self.original_scale else shown
        return fields_of(shown, self.level, self.quantiles)
