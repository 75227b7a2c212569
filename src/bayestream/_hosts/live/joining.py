"""A batch with each actual joined to the inputs that were held for it."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bayestream._core.errors import DataError
from bayestream._formula.table import Table
from bayestream._hosts.live import arrays
from bayestream._hosts.live.arrays import Columns
from bayestream._hosts.live.held import INPUT, NOWHERE, HeldRows, Matches
from bayestream._hosts.live.rules import Rules
from bayestream._models.description import Description


class Joined(NamedTuple):
    """A batch that the model can learn.

    Attributes:
        columns: The inputs, the target, and the columns beside it.
        ids: Each row's id as a label; None if it has none.
        matches: Which rows are actuals, and of which held rows.
        is_early: Which rows have an id and no target yet.
        recalled: What was kept with the actuals' rows, for those held before this batch.
    """

    columns: Columns
    ids: list[str | None]
    matches: Matches
    is_early: np.ndarray
    recalled: Columns


def ids_in(table: Table, rules: Rules) -> list[str | None]:
    """Ids are labels, as keys are: 7, 7.0 and "7" are one id."""
    name = str(rules.id)
    if name not in table:
        return [None] * len(table)
    codes, labels = table.column(name).levels()
    ids: list[str | None] = np.fromiter([*labels, None], object, len(labels) + 1)[codes].tolist()
    if (most := rules.longest_id) and max(map(len, filter(None, labels)), default=0) > most:
        for row in (row for row, one in enumerate(ids) if len(one or "") > most):
            raise DataError(f"an id may have {most:,} characters at most.", name, row)
    return ids


def beside_target(about: Description, rules: Rules) -> list[str]:
    """The columns that only learning needs, such as the weight. They may come with the actual."""
    return list(dict.fromkeys([*about.beside_target, *filter(None, [rules.weight])]))


def input_names(about: Description, rules: Rules, others: Iterable[str]) -> list[str]:
    """The columns that a row needs to be predicted. Until a `.` is settled, those are any."""
    names = list(about.columns(learning=False))
    if about.takes_every_column:
        no_inputs = about.target, rules.id, *beside_target(about, rules)
        names += [name for name in others if name not in no_inputs]
    return list(dict.fromkeys(names))


def arrays_of(table: Table, names: Iterable[str]) -> Columns:
    """Copies of some columns. One that the table lacks is missing throughout."""
    return {
        name: np.array(arrays.array_of(table.column(name)))
        if name in table
        else np.full(len(table), np.nan)
        for name in names
    }


def join(table: Table, held: HeldRows, about: Description, rules: Rules) -> Joined:
    """Match the ids, and fill in each actual's inputs. An actual may bring its own weight.

    Raises:
        DataError: An actual's id is not held, or an id is too long.
    """
    kept = [name.removeprefix(INPUT) for name in held.names if name.startswith(INPUT)]
    inputs, target = input_names(about, rules, [*kept, *table.names]), str(about.target)
    beside = beside_target(about, rules)
    columns = arrays_of(table, [*inputs, target, *beside])
    ids, has_target = ids_in(table, rules), ~arrays.is_missing(columns[target])
    is_blank = _lack_inputs(columns, inputs, about, rules)
    matches = held.match(ids, has_target, is_blank & bool(inputs), rules.hold)
    has_id = True if all(ids) else ~arrays.is_missing(np.array(ids, dtype=object))
    for row in np.flatnonzero(has_id & has_target & is_blank & (matches.partners == NOWHERE)):
        raise DataError(_why_not_held(str(ids[row]), held), rules.id, int(row))

    recalled = held.read(matches.partners[matches.of_earlier])
    for name in columns.keys() - {target}:
        given = columns[name]
        joined = _from_partners(given, recalled.get(INPUT + name), matches)
        if name in beside:
            rows = np.flatnonzero(~arrays.is_missing(given))
            joined = arrays.put(joined, rows, given[rows])
        columns[name] = joined
    return Joined(columns, ids, matches, has_id & ~has_target, recalled)


def _from_partners(column: np.ndarray, recalled: np.ndarray | None, matches: Matches) -> np.ndarray:
    """A copy of a batch's column, in which each actual has its held row's value."""
    partners, column = matches.partners, column.copy()
    here = np.flatnonzero(partners >= matches.first)
    column[here] = column[partners[here] - matches.first]
    earlier = matches.of_earlier
    if recalled is None:
        recalled = arrays.missing_like(column, len(earlier))
    return arrays.put(column, earlier, recalled)


def _lack_inputs(
    columns: Columns, inputs: list[str], about: Description, rules: Rules
) -> np.ndarray:
    """Which rows have no inputs. Keys and the time do not count, as an actual may repeat them."""
    others = [name for name in inputs if name not in (*about.keys, about.time, rules.id)]
    missing = [arrays.is_missing(columns[name]) for name in others or inputs]
    if not missing:
        return np.ones(len(columns[str(about.target)]), bool)
    lacking: np.ndarray = np.all(missing, axis=0) if others else np.any(missing, axis=0)
    return lacking


def _why_not_held(name: str, held: HeldRows) -> str:
    causes = ["its row has not been predicted"]
    if held.joined:
        causes.append("its actual has come before")
    if held.dropped:
        causes.append(f"it was among the {held.dropped:,} oldest, dropped to stay within --hold")
    return f"the id {name!r:.80} is not held: {', or '.join(causes)}."
