"""All the rows of some files in memory, for work that cannot take them a block at a time."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from bayestream._cli.messages import progress_bar
from bayestream._cli.reading import remember
from bayestream._core.errors import DataError
from bayestream._tables.options import ReadOptions, Request
from bayestream._tables.problems import names_of

if TYPE_CHECKING:
    from bayestream._formula.columns import Column
    from bayestream._formula.table import Table


@contextmanager
def whole_table(
    paths: Sequence[str], request: Request, reading: ReadOptions, learner: Any = None
) -> Iterator["Table"]:
    """The columns asked for, from every file. An error about a row names its file and place.

    A `learner` is a model that will learn the rows, and so notes how they were read.
    """
    from bayestream._evaluation.replay import joined_column
    from bayestream._formula.columns import read_column
    from bayestream._formula.table import as_table
    from bayestream._tables.blocks import Origins
    from bayestream._tables.reader import read_batches

    parts: dict[str, list[Any]] = {}
    origins, is_typed = Origins(), False
    with progress_bar("Reading") as progress:
        for batch in filter(len, read_batches(paths, request, reading, progress)):
            origins.add(batch.block)
            is_typed |= not batch.block.from_sheet
            for name, values in batch.data.items():
                parts.setdefault(name, []).append(read_column(name, values))
            if learner is not None:
                remember(learner, reading, batch.spellings)
    if not parts:
        raise DataError(f"{names_of(paths)}: there are no rows.")
    columns = {name: joined_column(parts.pop(name)) for name in list(parts)}
    for key in () if is_typed or reading.known.series is None else reading.known.series.keys:
        columns[key] = _as_whole_numbers(columns[key])
    with origins.located():
        yield as_table(columns)


def _as_whole_numbers(keys: "Column") -> "Column":
    """A sheet has no types, so its keys are numbers if all are written as plain ones."""
    labels = [label for label in keys.distinct or () if label is not None]
    if not (labels and all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", str(label)) for label in labels)):
        return keys
    return replace(keys, distinct=[label and int(label) for label in keys.distinct or ()])
