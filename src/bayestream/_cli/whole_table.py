"""All the rows of some files in memory, for work that cannot take them a block at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from bayestream._cli.messages import progress_bar
from bayestream._cli.reading import remember
from bayestream._core.errors import DataError
from bayestream._tables.options import ReadOptions, Request
from bayestream._tables.problems import names_of

if TYPE_CHECKING:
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
    origins = Origins()
    with progress_bar("Reading") as progress:
        for batch in filter(len, read_batches(paths, request, reading, progress)):
            origins.add(batch.block)
            for name, values in batch.data.items():
                parts.setdefault(name, []).append(read_column(name, values))
            if learner is not None:
                remember(learner, reading, batch.spellings)
    if not parts:
        raise DataError(f"{names_of(paths)}: there are no rows.")
    with origins.located():
        yield as_table({name: joined_column(parts.pop(name)) for name in list(parts)})
