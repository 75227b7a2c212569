"""What the user asks of a live host, besides predicting and learning."""

from dataclasses import dataclass

DEFAULT_HOLD = 1_000_000


@dataclass(frozen=True)
class Rules:
    """How rows are learned.

    Attributes:
        weight: The column of weights.
        id: The column that ties an actual to its prediction.
        hold: The most rows that wait for their actuals.
        alert: The tail under which an outcome is an alert.
        skip_alerts: How many alerts in a row, for a key, are not learned.
        longest_id: In characters. An answer repeats its id, and must fit in a Kafka message.
    """

    weight: str | None = None
    id: str | None = None
    hold: int = DEFAULT_HOLD
    alert: float | None = None
    skip_alerts: int = 0
    longest_id: int | None = 1024

    @property
    def are_plain(self) -> bool:
        return self.id is None and self.alert is None
