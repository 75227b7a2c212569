"""Learning each partition's rows on its executor, and combining what the partitions send."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark import StorageLevel, cloudpickle
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, functions, types

from bayestream._core.errors import DataError, DataWarning, Error, MergeError, SettingError
from bayestream._core.warning import warn
from bayestream._formula.kinds import Kind
from bayestream._hosts import engines
from bayestream._hosts.engines import Learner
from bayestream._models import interface
from bayestream._models.base import AnyModel, Model
from bayestream._models.description import Passes

# Every partition may have its own wording of the same warning.
_MOST_WARNINGS = 5
# Parts are combined in this many groups on the executors, and the groups on the driver.
_GROUPS = 32
# What a group sends comes in rows of this size, as Spark Connect limits a message to 128 MiB.
_PIECE_BYTES = 1 << 20


class _Outcome(NamedTuple):
    """What partitions send back. Raised on an executor, an error would be retried and wrapped."""

    part: Any = None
    remarks: Sequence[str] = ()
    error: Error | None = None


def names_of(dataframe: Any) -> list[str]:
    if not isinstance(dataframe, DataFrame):
        raise SettingError(f"Expected a Spark DataFrame, but got {type(dataframe).__name__}.")
    return list(dataframe.columns)


def _named_column(name: str) -> Column:
    return functions.col(f"`{name.replace('`', '``')}`")


def chosen_columns(model: Model, dataframe: DataFrame, names: Sequence[str]) -> list[Column]:
    """The named columns, under plain names that no step of Spark's will try to parse."""
    kinds, columns = interface.describe(model).columns(learning=True), []
    for place, name in enumerate(names):
        column = _named_column(name)
        is_decimal = isinstance(dataframe.schema[name].dataType, types.DecimalType)
        # Python reads decimals slowly, but as labels they must keep every digit.
        if is_decimal and kinds.get(name) is not Kind.CATEGORY:
            column = column.cast("double")
        columns.append(column.alias(f"column{place}"))
    return columns


def learn_in_parts(model: AnyModel, dataframe: DataFrame, weight: str | None) -> AnyModel:
    names = names_of(dataframe)
    learner, description = Learner(model, names, weight), interface.describe(model)
    if description.merges_by_key:
        return _learn_series(model, dataframe, learner)
    chosen = dataframe.select(chosen_columns(model, dataframe, learner.columns))
    passes = interface.passes(engines.fitted_to(model, names, weight))
    if passes is None:
        return learner.finish(model, _total(chosen, learner.columns, learner.learn, learner.merge))
    read, combine = partial(_read_once, passes, weight), partial(reduce, passes.combine)
    learned: AnyModel | None = None
    with _cached(chosen, dataframe):
        while learned is None:
            learned = passes.advance(_total(chosen, learner.columns, read, combine))
    return learned


def _learn_series(model: AnyModel, dataframe: DataFrame, learner: Learner) -> AnyModel:
    """Learn each key's rows in one partition, in the order of their times."""
    description = interface.describe(model)
    keys = [_named_column(name) for name in description.keys]
    times = [_named_column(description.time)] if description.time else []
    ordered = dataframe.repartition(*keys).sortWithinPartitions(*keys, *times)
    chosen = ordered.select(chosen_columns(model, dataframe, learner.columns))
    part = _total(chosen, learner.columns, learner.learn, learner.merge)
    try:
        return learner.finish(model, part)
    except MergeError as error:
        raise MergeError(
            f"The series cannot join those of the starting model. {error} Start from a new model "
            "with all the rows, or give the new rows to the model's own learn."
        ) from None


@contextmanager
def _cached(chosen: DataFrame, whole: DataFrame) -> Iterator[None]:
    """Keep the chosen columns for the while, unless the user already does, or Spark will not."""
    try:
        is_ours = all(frame.storageLevel == StorageLevel.NONE for frame in (chosen, whole))
        if is_ours:
            chosen.persist()
    except PySparkException:
        # Serverless Spark has no cache. Each pass then reads the source again.
        is_ours = False
    try:
        yield
    finally:
        if is_ours:
            chosen.unpersist()


def _read_once(passes: Passes, weight: str | None, tables: Iterable[Any]) -> Any:
    return reduce(lambda part, table: passes.read(part, table, weight), tables, None)


def _total(
    rows: DataFrame, names: list[str], read: Callable[..., Any], combine: Callable[..., Any]
) -> Any:
    """What `read` makes of each partition's tables, all combined; None for no rows.

    `combine` takes a list of parts, so that a growing total is not written and opened for each.
    """

    def read_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        outcome = _attempt(read, (batch.rename_columns(names) for batch in batches))
        yield pa.record_batch({"outcome": [cloudpickle.dumps(outcome)]})

    def combine_group(table: pa.Table) -> pa.Table:
        outcome = _combined(combine, table["outcome"].to_pylist())
        blob = cloudpickle.dumps(outcome)
        starts = list(range(0, len(blob), _PIECE_BYTES))
        pieces = [blob[start : start + _PIECE_BYTES] for start in starts]
        place = [table["place"][0].as_py()] * len(starts)
        return pa.table({"place": place, "start": starts, "piece": pieces})

    sent = rows.mapInArrow(read_partition, "outcome binary")
    groups = sent.withColumn("place", functions.spark_partition_id() % _GROUPS).groupBy("place")
    results = groups.applyInArrow(combine_group, "place long, start long, piece binary").collect()
    by_group = groupby(sorted(results, key=itemgetter("place", "start")), itemgetter("place"))
    outcome = _combined(combine, (b"".join(row.piece for row in rows) for _, rows in by_group))
    if outcome.error:
        raise outcome.error
    for remark in outcome.remarks:
        warn(remark)
    return outcome.part


def _attempt(work: Callable[..., Any], *arguments: Any) -> _Outcome:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        try:
            part = work(*arguments)
        except Error as error:
            return _Outcome(error=error.at(None) if isinstance(error, DataError) else error)
    return _Outcome(part, [str(one.message) for one in caught if one.category is DataWarning])


def _combined(combine: Callable[..., Any], blobs: Iterable[bytes]) -> _Outcome:
    outcomes = [cloudpickle.loads(blob) for blob in blobs]
    if failed := [outcome for outcome in outcomes if outcome.error]:
        return failed[0]
    parts = [outcome.part for outcome in outcomes if outcome.part is not None]
    total = _attempt(combine, parts) if parts else _Outcome()
    remarks = dict.fromkeys(remark for one in (*outcomes, total) for remark in one.remarks)
    return total._replace(remarks=list(remarks)[:_MOST_WARNINGS])
