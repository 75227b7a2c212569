"""Public holidays, as a table that a model keeps.

The `holidays` package changes between versions: Sweden's Sundays were once holidays, and now are
not. So a model saves the table under which it learned, and asks the package only for later years.
"""

import re
import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from bayestream._core.errors import DataError
from bayestream._core.extras import importing
from bayestream._core.schema import MapOf, Range, require
from bayestream._core.warning import warn
from bayestream._formula import calendars
from bayestream._formula.values import EPOCH, moment

FIRST_YEAR, LAST_YEAR = 1900, 2100

_YEAR = Range(FIRST_YEAR, LAST_YEAR, whole=True)
SCHEMA = {"years": [_YEAR, _YEAR], "days": MapOf(str)}

_PLACE = re.compile(r"([A-Z]{2,3})(?:-([\w ]+))?")
_ADVICE = "Write a country's ISO code, with a region's if need be: 'US', 'GB-ENG' or 'AU-VIC'."
_DELTAS = re.compile(r"-?\d{1,5}(?: [1-9]\d{0,4})*", re.ASCII)
# Such as "(estimated)" or "(substituted from 01/04/2020)", which would split one holiday into many.
_REMARK = re.compile(r" \((?!observed)[^)]*\)|, estimated(?=\))")


@dataclass(frozen=True)
class Holidays:
    """The public holidays of one place.

    Attributes:
        place: As the formula names it.
        years: The first and the last for which they are known.
        deltas: Each holiday's name, and its days since 1970, delta-encoded as text.
    """

    place: str
    years: tuple[int, int]
    deltas: tuple[tuple[str, str], ...]

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.deltas)

    @cached_property
    def _first_day(self) -> int:
        return _new_year(self.years[0])

    @cached_property
    def _code_of_day(self) -> np.ndarray:
        codes = np.full(_new_year(self.years[1] + 1) - self._first_day, -1, dtype=np.int32)
        for code, (_, deltas) in enumerate(self.deltas):
            places = np.cumsum(np.array(deltas.split(), dtype=np.int64)) - self._first_day
            require((places >= 0) & (places < len(codes)), "a holiday lies outside its years")
            codes[places] = code
        return codes

    def codes(self, days: np.ndarray) -> np.ndarray:
        """For each time, its holiday's position in `names`; -1 on any other day, and for NaN.

        Raises:
            DataError: A time lies outside `years`.
        """
        is_given, places = np.isfinite(days), calendars.dates(days) - self._first_day
        is_known = (places >= 0) & (places < len(self._code_of_day))
        if (unknown := is_given & ~is_known).any():
            row = int(np.argmax(unknown.ravel()))
            year = moment(float(places.flat[row] + self._first_day)).year
            raise DataError(
                f"the holidays of {self.place!r} are known from {self.years[0]} to "
                f"{self.years[1]}, but this time is in {year}. Leave such rows out, or give the "
                "holidays as a column of your own.",
                row=row,
            )
        return np.where(is_given, self._code_of_day.take(places, mode="clip"), -1)

    def flags(self, days: np.ndarray) -> np.ndarray:
        """1 on a holiday, 0 on any other day, and NaN for NaN."""
        return (self.codes(days) >= 0) + 0.0 * days

    def by_day(self) -> dict[int, str]:
        """Each holiday's name, by its day since 1970."""
        places = np.flatnonzero(self._code_of_day >= 0).tolist()
        return {self._first_day + at: self.names[self._code_of_day[at]] for at in places}

    def warn_if_unlike(self, other: "Holidays") -> None:
        """For a merge: warn of days, in the years that both know, that only one has."""
        first, last = max(self.years[0], other.years[0]), min(self.years[1], other.years[1])
        days = np.arange(_new_year(first), _new_year(last + 1), dtype=float)
        if len(days := days[self.flags(days) != other.flags(days)]):
            message = (
                f"The models learned under different lists of the holidays of {self.place!r}: "
                f"{len(days):,} days differ, such as {moment(days[-1]).date()}. The merged "
                "model keeps the first one's list."
            )
            warn(message)

    def state(self) -> dict[str, Any]:
        return {"years": self.years, "days": dict(self.deltas)}


def _new_year(year: int) -> int:
    return (EPOCH.replace(year=year) - EPOCH).days


def restored(place: str, state: Any) -> Holidays:
    """From a `state` that fits `SCHEMA`."""
    saved = _checked(Holidays(place, tuple(state["years"]), tuple(state["days"].items())))
    # Some governments name their holidays only a year or two ahead.
    return saved if saved.years[1] == LAST_YEAR else _continued(saved, installed(place))


# Each key's model brings the same table, which is then checked and held only once.
@lru_cache(maxsize=64)
def _checked(holidays: Holidays) -> Holidays:
    is_sound = all(_DELTAS.fullmatch(deltas) for _, deltas in holidays.deltas)
    require(is_sound and holidays.years[0] <= holidays.years[1], "its holidays are impossible")
    holidays.codes(np.empty(0))
    return holidays


@lru_cache(maxsize=64)
def _continued(saved: Holidays, newer: Holidays) -> Holidays:
    """The saved table, followed by the years that only the newer one has."""
    if not newer.years[0] <= saved.years[1] < newer.years[1]:
        return saved
    end = _new_year(saved.years[1] + 1)
    later = {day: name for day, name in newer.by_day().items() if day >= end}
    return _tabled(saved.place, (saved.years[0], newer.years[1]), saved.by_day() | later)


def _tabled(place: str, years: tuple[int, int], names: dict[int, str]) -> Holidays:
    days_of = defaultdict(list)
    for day, name in sorted(names.items()):
        days_of[name].append(day)
    deltas = {name: " ".join(map(str, np.diff(days, prepend=0))) for name, days in days_of.items()}
    return Holidays(place, years, tuple(sorted(deltas.items())))


@lru_cache(maxsize=64)
def installed(place: str) -> Holidays:
    """As the installed package has them; ValueError if it does not know the place."""
    calendar, years, names_on = empty_calendar(place), [], {}
    for year in range(max(calendar.start_year, FIRST_YEAR), min(calendar.end_year, LAST_YEAR) + 1):
        # The package fills in a year when it is asked of one, and warns if it knows only a part.
        with warnings.catch_warnings(record=True, action="always") as heard:
            calendar.get(EPOCH.date().replace(year=year))
        if not any(warning.category in (UserWarning, Warning) for warning in heard):
            years.append(year)
    for date in list(calendar):
        if years[0] <= date.year <= years[-1]:
            names = [_REMARK.sub("", name) for name in calendar.get_list(date)]
            names_on[(date - EPOCH.date()).days] = names
    counts = Counter(name for names in names_on.values() for name in names)
    # Of two holidays on one day, the rarer says more: Christmas rather than Sunday.
    rarest = {day: min(names, key=counts.__getitem__) for day, names in names_on.items()}
    return _tabled(place, (years[0], years[-1]), rarest)


def empty_calendar(place: str) -> Any:
    """The package's calendar, with no year filled in; ValueError if it does not know the place."""
    with importing("holidays", "holiday() needs an extra", ValueError):
        import holidays
    if not (codes := _PLACE.fullmatch(place)):
        raise ValueError(f"{place!r} is not a place for holidays. {_ADVICE}")
    try:
        # Left to itself, it names them in the language of the machine.
        return holidays.country_holidays(codes[1], subdiv=codes[2], language="en_US")
    except NotImplementedError:
        raise ValueError(f"No holidays are known for {place!r}. {_ADVICE}") from None
