"""Finding a header among the first rows, and a formula's columns in it."""

import re
import unicodedata
from collections.abc import Collection, Container, Iterable, Sequence

from bayestream._core.errors import suggestion
from bayestream._formula.kinds import BOOLEANS, resembles_date, resembles_number
from bayestream._tables.dates import is_date
from bayestream._tables.options import ReadOptions, Series
from bayestream._tables.problems import FileError, excerpt

# Titles and notes above a header; instruments write dozens of lines of them.
HEADER_SEARCH_ROWS = 200
_NAMES_LISTED, _FEWEST_WIDE = 12, 3
_GAPS = re.compile(r"[\s_-]+")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f"))


def folded_name(name: str) -> str:
    """A name without the differences of case and spacing that people don't mean."""
    plain = unicodedata.normalize("NFKC", name).translate(_INVISIBLE).casefold()
    # NumPy and many instruments write the header as a comment.
    return _GAPS.sub("", plain.strip().removeprefix("#")) or plain.strip()


def folded_names(names: Iterable[str]) -> set[str]:
    """The names folded, with one that joins columns, as `Date+Time` does, as its parts."""
    return {part for name in names for part in folded_name(name).split("+") if part}


def header_rank(cells: Sequence[str], wanted: Collection[str]) -> tuple[int, bool, bool]:
    """How much a row looks like the header, given the folded names wanted. Higher is likelier."""
    filled = [cell for cell in cells if cell.strip()]
    found = len(folded_names(filled).intersection(wanted))
    return found, len(filled) > 1, not any(map(is_value, filled))


def is_value(cell: str) -> bool:
    """Whether the cell looks like data, and not like a name or a unit."""
    if resembles_number(cell) or resembles_date(cell) or cell.lower() in BOOLEANS:
        return True
    return bool(re.search(r"\d{4}", cell)) and is_date(cell)


def is_comment(cells: Sequence[str]) -> bool:
    """Whether the row starts with a # of its own, as `#1` and `#N/A` do not."""
    return bool(cells) and bool(re.match(r"#+(?:\s|$)", cells[0]))


def find_start(
    rows: Sequence[Sequence[str]], wanted: Collection[str], options: ReadOptions
) -> tuple[list[str], int] | None:
    """The columns' names and the position of the first row of data; None if every row is empty.

    The header is the first of the rows that name most of the wanted columns, or the first row with
    anything in it after `skip_rows`. With `names` there is none, and only titles are passed over.
    """
    start = options.skip_rows or 0
    candidates = [
        position
        for position, cells in enumerate(rows[start : start + HEADER_SEARCH_ROWS], start)
        if any(cell.strip() for cell in cells)
    ]
    if not candidates:
        return None
    if options.names:
        data = (at for at in candidates if _may_be_data(rows[at], len(options.names)))
        return list(options.names), next(data, candidates[-1] + 1)
    header = (
        candidates[0] if options.skip_rows is not None else _likeliest(rows, candidates, wanted)
    )
    return list(rows[header]), header + 1


def _may_be_data(cells: Sequence[str], width: int) -> bool:
    filled = [cell for cell in cells if cell.strip()]
    has_width = len(cells) == width and len(filled) > (width > 1)
    return not is_comment(cells) and (has_width or 2 * sum(map(is_value, filled)) >= len(filled))


def _likeliest(
    rows: Sequence[Sequence[str]], candidates: list[int], wanted: Collection[str]
) -> int:
    names = folded_names(wanted)
    best, best_rank = candidates[0], header_rank(rows[candidates[0]], names)
    for position in candidates[1:]:
        # A comment may mention every column. Of several such, the last is the header.
        gives_way = best_rank[0] == len(names) > 0 and all(map(is_comment, rows[best:position]))
        if best_rank == (len(names), True, True) and not gives_way:
            break
        rank = header_rank(rows[position], names)
        if rank > best_rank or (gives_way and rank == best_rank):
            best, best_rank = position, rank
    return best


def match_columns(names: Sequence[str], wanted: Collection[str], source: str) -> dict[str, int]:
    """The position in the header of each wanted column that it has. An exact name comes first.

    A name that joins columns, as `Date+Time` does, has the position of the first of them.
    """
    by_folded: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        by_folded.setdefault(folded_name(name), []).append(position)
    exact_names = set(wanted)
    positions = {}
    for name in wanted:
        alike = by_folded.get(folded_name(name), [])
        found = [position for position in alike if names[position].strip() == name] or [
            # `X` does not stand in for `x` when the formula has both.
            position
            for position in alike
            if names[position].strip() not in exact_names
        ]
        if len(found) > 1:
            numbers = " and ".join(str(position + 1) for position in found[:2])
            raise FileError(f"columns {numbers} are both named {name!r}. Rename one.", source)
        if found:
            positions[name] = found[0]
        elif parts := joined_columns(names, name, source):
            positions[name] = parts[0]
    return positions


def joined_columns(names: Sequence[str], name: str, source: str) -> list[int]:
    """The positions of the columns that a name such as `Date+Time` joins, if it does."""
    if "+" not in name or folded_name(name) in map(folded_name, names):
        return []
    parts = [part.strip() for part in name.split("+")]
    found = match_columns(names, parts, source)
    return list(found.values()) if all(parts) and len(found) == len(parts) else []


def miscounted_names(names: int, cells: int, source: str) -> FileError:
    """The error for rows that have another width than their names."""
    cause = (
        f"there are {names} names for a row of {cells} cells, so it is not clear which is which."
    )
    return FileError(f"{cause} Name every column, in order, with --names A,B,C.", source)


def require_columns(
    wanted: Iterable[str],
    found: Container[str],
    names: Sequence[str],
    source: str,
    series: Series | None = None,
) -> None:
    """Raise for the first wanted column that was not found among the header's names."""
    if (name := next((one for one in wanted if one not in found), None)) is None:
        return
    named = [cell.strip() for cell in names if cell.strip()]
    listed = ", ".join(map(excerpt, named[:_NAMES_LISTED])) or "none"
    if len(named) > _NAMES_LISTED:
        listed += f" and {len(named) - _NAMES_LISTED} more"
    # A header often adds a unit, as in "Mass (g)".
    longer = [cell for cell in named if folded_name(cell.partition("(")[0]) == folded_name(name)]
    hint = f" Did you mean `{longer[0]}`?" if longer else suggestion(name, named)
    if folded_name(name) in map(folded_name, named):
        hint = " It is asked for in two spellings; use one throughout the formula and options."
    elif series and not hint and (wide := _wide_advice(name, named, series)):
        hint = wide
    elif any(map(is_value, named)) and not _has_dates_across(named):
        hint += " The file needs a header row that names its columns, or --names A,B,C."
    elif len(named) == 1 and not hint:
        hint = " If that is misread, give --delimiter or --skip-rows."
    raise FileError(f"there is no column {name!r}. The columns are {listed}.{hint}", source)


def _has_dates_across(names: Sequence[str]) -> bool:
    times = sum(is_date(one) or bool(re.fullmatch(r"(?:19|20)\d\d", one)) for one in names)
    return times >= _FEWEST_WIDE


def _wide_advice(name: str, names: Sequence[str], series: Series) -> str:
    """The way through for a table that may have a column for each date, or for each series."""
    if _has_dates_across(names):
        return " If it has a column for each date, give --wide."
    has_time = folded_names([series.time]) <= folded_names(names)
    if has_time and len(names) >= _FEWEST_WIDE and name in (series.target, *series.keys):
        return (
            f" If it has a column for each series, give --wide{' --by series' * (not series.keys)}."
        )
    return ""
