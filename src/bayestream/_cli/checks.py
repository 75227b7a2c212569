"""What `fit` tells the user about a model that it has learned, from a sample of the rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayestream._cli.messages import say
from bayestream._cli.models import known_labels
from bayestream._cli.settings import as_typed
from bayestream._cli.summary import finding_lines
from bayestream._core.errors import DataError
from bayestream._core.words import counted
from bayestream._evaluation.replay import joined_column
from bayestream._evaluation.scores import Scores
from bayestream._formula.clusters import hashed
from bayestream._formula.columns import Column, read_column
from bayestream._formula.expressions import quoted
from bayestream._formula.table import as_table
from bayestream._models import interface
from bayestream._models.counts import RowCounts
from bayestream._models.interface import describe
from bayestream._report.advice import can_forget
from bayestream._report.assumptions import Assumptions
from bayestream._tables.arrays import from_numpy
from bayestream._tables.blocks import FileBatch
from bayestream._tables.problems import names_of

_SAMPLED_ROWS = 10_000
# Below this, a label for nearly every row is only a small table.
_MANY_LABELS = 20
# Least squares adds p / (n − p) to the squared error of a prediction: a quarter at five rows to a
# column. With only a few columns, the user is after their effects.
_ROWS_PER_COLUMN, _MANY_COLUMNS = 5, 10
_FEW_CLUSTERS = 10


class Reservoir:
    """A uniform sample of a stream of unknown length, thinned as the stream grows.

    Attributes:
        table: The rows.
        is_complete: Set it once the stream has ended, and further passes over it are ignored.
    """

    def __init__(self) -> None:
        self.is_complete, self._rows, self._generator = False, 0, np.random.default_rng(0)
        self._draws, self.table = np.empty(0), as_table({})

    def add(self, batch: FileBatch) -> None:
        """Each row has one uniform draw, and stays while that is under the sampling rate."""
        if self.is_complete:
            return
        self._rows += len(batch)
        rate, draws = _SAMPLED_ROWS / self._rows, self._generator.random(len(batch))
        old, new = np.flatnonzero(self._draws < rate), np.flatnonzero(draws < rate)
        columns = {name: read_column(name, _take(one, new)) for name, one in batch.data.items()}
        if len(old):
            columns = {
                name: joined_column([self.table.column(name).take(old), column])
                for name, column in columns.items()
            }
        self._draws = np.append(self._draws[old], draws[new])
        self.table = as_table(columns)


def _take(values: Any, rows: np.ndarray) -> Any:
    # Arrow would import pandas to convert the positions itself.
    return values.take(rows if isinstance(values, np.ndarray) else from_numpy(rows))


def advise(model: Any, sample: Reservoir, weight: str | None) -> None:
    """Say whatever suggests another formula or other options."""
    _warn_of_row_names(model)
    _suggest_ridge(model)
    if not len(table := sample.table):
        return
    about, assumptions = describe(model), Assumptions(weight)
    targets, weights = interface.outcomes(model, table, None, weight)
    learned = ~np.isnan(targets) & (weights > 0)
    if (name := about.design.cluster) is not None:
        _count_clusters(table.column(name).take(np.flatnonzero(learned)), model.rows)
    # A model that forgets has not tried to fit its earlier rows.
    if Assumptions.need_errors(about) and about.forgetting and about.forgetting.keeps_everything:
        assumptions.add(about, table, Scores(model.predict(table), targets, weights, about))
    else:
        assumptions.add_outcomes(targets[learned], weights[learned])
    for finding in assumptions.findings(about):
        say("\n".join(finding_lines(finding)))


def _count_clusters(sampled: Column, rows: int) -> None:
    count, bound = len(np.unique(hashed(sampled))), "at least " * (len(sampled) < rows)
    advice = " Few clusters make wide intervals. Cluster by what was sampled, not by a treatment."
    clusters = f"{bound}{counted(count, 'cluster')} of {sampled.name!r}"
    say(f"The intervals rest on {clusters}.{advice * (count < _FEW_CLUSTERS)}")


def _warn_of_row_names(model: Any) -> None:
    """Warn of a category or key with a label for nearly every row. Groups are meant to be many."""
    for name, labels in known_labels(model).items():
        if len(labels) > max(_MANY_LABELS, model.rows / 2):
            say(
                f"Warning: {name!r} has {len(labels):,} different labels in {model.rows:,} rows, "
                "too few rows each to learn from. If it only names the rows, leave it out. If "
                f"they are many small groups, write (1 | {quoted(name)})."
            )


def _suggest_ridge(model: Any) -> None:
    about = describe(model)
    is_unshrunk = about.settings.get("prior", "auto") in ("auto", "flat") and can_forget(about)
    # Smooths and groups are shrunk already.
    if not is_unshrunk or about.design.smooths or about.design.groups:
        return
    columns = about.design.size
    rows = model.rows / max(len(model), 1) if about.keys else model.effective_rows
    if columns >= _MANY_COLUMNS and rows < _ROWS_PER_COLUMN * columns:
        say(
            f"There are only {rows:,.0f} rows{' to a key' * bool(about.keys)} for {columns:,} "
            "columns. To predict, --prior ridge is likely to do better, though it biases effects. "
            "bayestream evaluate can compare the two."
        )


def report_rows(model: Any, before: RowCounts, paths: Sequence[str]) -> None:
    """Say which rows of the files were skipped, and raise if none was learned."""
    new = interface.counts(model) - before
    if new.skipped:
        columns = ", ".join(f"{name} ({count:,})" for name, count in new.by_column.most_common())
        say(f"Skipped {counted(new.skipped, 'row')} for a missing value in: {columns}.")
    if not new.learned:
        empty = [name for name, count in new.by_column.items() if count >= new.skipped]
        advice = "".join(_without_empty(model, name) for name in empty[:1])
        rows = "complete rows" if new.skipped else "rows"
        raise DataError(f"{names_of(paths)}: there are no {rows} to learn.{advice}")


def _without_empty(model: Any, name: str) -> str:
    """The way past a column that has no values."""
    about = describe(model)
    if name == about.time:
        way = "Name another with --time."
    elif name in about.keys:
        way = f"Leave out {as_typed('by', name)}."
    elif name == about.target:
        way = "Name another target with -f."
    elif name in (about.design.dot or ()):
        way = f"Leave it out: {as_typed('formula', f'{about.formula} - {quoted(name)}')}."
    else:
        way = "Take it out of the formula." if name in about.design.kinds else "Do without it."
    return f" The column {name!r} is empty. {way}"
