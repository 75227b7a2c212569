"""Reading a command's files with a progress bar: a block at a time, or all into memory."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from bayestream._cli.messages import progress_bar
from bayestream._core.errors import DataError
from bayestream._evaluation.replay import joined_column
from bayestream._formula.columns import Column, read_column
from bayestream._formula.table import Table, as_table
from bayestream._formula.targets import ANSWERS
from bayestream._hosts.reading import remember
from bayestream._models.interface import describe
from bayestream._tables.blocks import FileBatch, Origins
from bayestream._tables.options import ReadOptions, Request
from bayestream._tables.problems import FileError, names_of
from bayestream._tables.reader import read_batches


@contextmanager
def batches_of(
    verb: str, paths: Sequence[str], request: Request, reading: ReadOptions
) -> Iterator[Iterator[FileBatch]]:
    """The batches that have rows. The bar goes with the block, so no error is written over it."""
    with progress_bar(verb) as progress:
        yield filter(len, read_batches(paths, request, reading, progress))


@contextmanager
def whole_table(
    paths: Sequence[str], request: Request, reading: ReadOptions, learner: Any = None
) -> Iterator[Table]:
    """The columns asked for, from every file. An error about a row names its file and place.

    A `learner` is a model that will learn the rows, and so notes how they were read.
    """
    parts: dict[str, list[Any]] = {}
    origins, is_typed = Origins(), False
    with batches_of("Reading", paths, request, reading) as batches:
        for batch in batches:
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


def _as_whole_numbers(keys: Column) -> Column:
    """A sheet has no types, so its keys are numbers if all are written as plain ones."""
    labels = [label for label in keys.distinct or () if label is not None]
    if not (labels and all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", str(label)) for label in labels)):
        return keys
    return replace(keys, distinct=[label and int(label) for label in keys.distinct or ()])


@contextmanager
def advising_on_yes_or_no(model: Any) -> Iterator[None]:
    """If a file's target is refused for being a yes or a no, say which model takes those."""
    try:
        yield
    except FileError as error:
        is_answer = (error.cell or "").lower() in {*ANSWERS, *ANSWERS.values()}
        if not (is_answer and error.column == describe(model).target):
            raise
        cause = f"{error.cell!r} is not a number. For a yes/no target, give --likelihood bernoulli."
        raise FileError(cause, error.source, error.row, error.column) from None
