"""Warnings that a term reads UTC's clock, though its column's times are in another zone."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from bayestream._formula import calendars, zones
from bayestream._formula.expressions import CALENDAR, parts_of, quoted, render
from bayestream._formula.formula import Formula

_ABBREVIATION = re.compile(r":\d\d(?:\.\d+)? ?([A-Z]{3,4})\s*$")
_UTC = {"+00:00", "-00:00", "UTC", "GMT"}


class ClockTerm(NamedTuple):
    """A term that reads a column's clock in UTC. A wave takes a fixed offset into its phase."""

    name: str
    column: str
    is_wave: bool

    def for_zone(self, zone: str, days: np.ndarray) -> str | None:
        """The warning for times in a named zone, if they need one."""
        months = np.fmax.reduce(days[: zones.SAMPLE]) + np.arange(0.0, 365, 30)
        offsets = calendars.local(months, zone) - months
        if not abs(offsets - self.is_wave * offsets[0]).max() > 1e-6:
            return None
        why = "which has daylight saving" if self.is_wave else "whose clocks are not UTC's"
        return self._message(f"is in the zone {zone}, {why}", zone)

    def for_offsets(self, times: Sequence[Any]) -> str | None:
        """The warning for times that each give their own offset, if they need one."""
        offsets = sorted({_offset(times[at]) for at in zones.spread_over(len(times))} - {""})
        if _UTC.issuperset(offsets) or (self.is_wave and len(offsets) == 1):
            return None
        cause = f"has times at {' and '.join(offsets[:2])}"
        return f"{self._message(cause, 'Europe/Paris')[:-1]}, with the name of your own zone."

    def _message(self, cause: str, zone: str) -> str:
        return (
            f"Column {self.column!r} {cause}, but {self.name} follows UTC. For the wall clock, "
            f"write local({quoted(self.column)}, {zone!r}) in its place."
        )


def _offset(time: Any) -> str:
    """As it is written, such as `+01:00` or `CET`; empty if the time has none."""
    named = _ABBREVIATION.search(time) if isinstance(time, str) else None
    return named[1] if named else zones.offset_of(time) or ""


@lru_cache(maxsize=64)
def clock_terms(formula: Formula) -> Mapping[str, ClockTerm]:
    """For each column whose clock is read in UTC, the term that minds that most."""
    found = {}
    for factor in formula.factors:
        if factor.basis == "fourier" and factor.argument[0] == "column":
            period, harmonics = factor.parameters
            cycles_a_day = np.arange(1, harmonics + 1) / period
            if np.isclose(cycles_a_day, np.maximum(cycles_a_day.round(), 1), atol=0).any():
                found[factor.argument[1]] = ClockTerm(factor.name, factor.argument[1], True)
    for part in parts_of(*formula.expressions):
        if part[0] in CALENDAR and part[0] != "local" and part[1][0] == "column":
            found[part[1][1]] = ClockTerm(render(part), part[1][1], False)
    return found
