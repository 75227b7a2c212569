"""What the user says about how files are written, and what a model asks of them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from bayestream._formula.kinds import Kind

if TYPE_CHECKING:
    from bayestream._formula.data_warnings import ClockTerm


class Series(NamedTuple):
    """The columns that make a forecaster's series."""

    target: str
    time: str
    keys: tuple[str, ...]


@dataclass(frozen=True)
class Known:
    """What a model knows that bears on how its files are read.

    Attributes:
        labels: For each category or key, the labels that it has had. Those stay as they are.
        time: The column that says when each row happened.
        decimal_marks: Those of the files that taught it. They settle only ambiguous cells.
        date_orders: Their orders of day and month, likewise.
        date_format: The `--date-format` that they were read with.
        clock_terms: The terms that read a column's clock in UTC, by that column.
        series: For a forecaster, its columns. Its times keep their offsets.
    """

    labels: Mapping[str, Collection[str]] = field(default_factory=dict)
    time: str | None = None
    decimal_marks: Collection[str] = ()
    date_orders: Collection[str] = ()
    date_format: str | None = None
    clock_terms: Mapping[str, "ClockTerm"] = field(default_factory=dict)
    series: Series | None = None


@dataclass(frozen=True)
class ReadOptions:
    """The reading options of the command line. What is None is found from the file."""

    na: tuple[str, ...] = ()
    decimal: str | None = None
    delimiter: str | None = None
    skip_rows: int | None = None
    date_format: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    keep_totals: bool = False
    names: tuple[str, ...] | None = None
    keep_rows: range | None = None
    wide: bool = False
    known: Known = field(default_factory=Known)

    @property
    def format_of_dates(self) -> str:
        """The `date_format` given now, or else when the model was fitted; empty if neither."""
        return self.date_format or self.known.date_format or ""


@dataclass(frozen=True)
class Request:
    """The columns to read.

    Attributes:
        kinds: What each column must hold, by its name in the formula.
        every_column: Whether the other named columns are wanted too, as for `y ~ .`.
        learning: Whether the rows will be learned, so that totals must be kept out.
        left_out: The columns that `every_column` does not take, as in `y ~ . - id`.
    """

    kinds: Mapping[str, Kind]
    every_column: bool = False
    learning: bool = True
    left_out: tuple[str, ...] = ()
