"""The same models on Apache Spark: partitions learn apart, and only their summaries travel."""

import os
import uuid
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from bayestream._core.extras import importing

with importing("spark", "This connector needs PySpark 4.1 or later, and Java 17"):
    from pyspark import cloudpickle
    from pyspark.sql import DataFrame, functions, is_remote, types
    from pyspark.sql.functions import arrow_udf
    from pyspark.sql.streaming import DataStreamWriter

import pyarrow as pa

from bayestream._core.errors import SettingError
from bayestream._core.renumbering import renumbering_rows
from bayestream._distributions.predictive import list_of
from bayestream._hosts import engines
from bayestream._hosts.engines import Learner
from bayestream._hosts.outputs import Outputs
from bayestream._models import interface
from bayestream._models.base import AnyModel, Model
from bayestream.spark._batches import RunningQuery, learn_batch, resumed
from bayestream.spark._parts import chosen_columns, learn_in_parts, names_of

__all__ = ["learn", "learn_stream", "predict"]


def learn(model: AnyModel, dataframe: DataFrame, *, weight: str | None = None) -> AnyModel:
    """A new model that has learned the DataFrame's rows, as well as any that `model` had.

    Args:
        model: Any model that can merge. It is not changed.
        dataframe: The rows. Only the columns that the model uses are read. A `GLM` reads them
            several times, so they are cached meanwhile, if Spark allows that.
        weight: The name of a column of weights.

    Raises:
        MergeError: The model depends on the order of its rows.
        DataError: A column is absent, or a value is infinite or of the wrong kind.
    """
    if isinstance(dataframe, DataFrame) and dataframe.isStreaming:
        raise SettingError("The DataFrame is a stream, which has no end. Use learn_stream.")
    return learn_in_parts(model, dataframe, weight)


def predict(
    model: Model,
    dataframe: DataFrame,
    *,
    level: float = 0.95,
    quantiles: Iterable[float] = (),
    original_scale: bool = False,
    prefix: str = "",
) -> DataFrame:
    """The DataFrame with `mean`, `std`, `lower` and `upper` added, worked out on the executors.

    Args:
        model: Any model. It is taken as it stands now; what it learns later changes nothing.
        dataframe: The rows, which may be a stream. One with a missing input gets NaN.
        level: The probability between `lower` and `upper`.
        quantiles: Each adds a column: `[0.05, 0.975]` adds `q5` and `q97_5`.
        original_scale: For a target such as `log(y)`, predict `y` itself.
        prefix: Goes before the names of the new columns.
    """
    description = interface.describe(model)
    outputs = Outputs(level, tuple(list_of(quantiles)), original_scale)
    names = names_of(dataframe)
    # Spark does not tell names apart by their case.
    added = engines.added_names(names, outputs, prefix, str.lower)
    outputs.fields(model.predict(engines.no_rows(names)))
    needed = names if description.takes_every_column else list(description.columns(learning=False))
    frozen = cloudpickle.dumps(model)

    def fields(batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
        thawed = cloudpickle.loads(frozen)
        for batch in batches:
            counter, *arrays = batch.flatten()
            table = dict(zip(needed, arrays, strict=True)) or {"row": counter}
            with renumbering_rows(lambda _: None):
                found = outputs.fields(thawed.predict(table))
            yield pa.StructArray.from_arrays(list(found.values()), list(found))

    kind = types.StructType([types.StructField(name, types.DoubleType()) for name in outputs.names])
    # The constant gives the count of rows to a model that reads no column.
    inputs = functions.struct(functions.lit(0), *chosen_columns(model, dataframe, needed))
    result = arrow_udf(fields, kind)(inputs)
    renamed = (result[field].alias(name) for field, name in zip(outputs.names, added, strict=True))
    return dataframe.select("*", *renamed)


def learn_stream(
    model: Model, dataframe: DataFrame, path: str | os.PathLike[str], *, weight: str | None = None
) -> DataStreamWriter:
    """A writer that learns each batch of a stream into a model file, exactly once.

    Give it a `checkpointLocation`, and start it. After a failure, run the same code again.

    Args:
        model: Any model that can merge. It is the start if the file does not exist yet.
        dataframe: A streaming DataFrame.
        path: The model file, on a disk of the driver. It is replaced whole after each batch.
        weight: The name of a column of weights.
    """
    names = names_of(dataframe)
    if not dataframe.isStreaming:
        raise SettingError("The DataFrame is not a stream. Use learn.")
    file, start = Path(path).absolute(), engines.fitted_to(model, names, weight)
    Learner(start, names, weight)
    engines.refuse_series(start, "learn on all the rows, or bayestream stream")
    # Under Spark Connect, the batches run on the server, whose disks are not in sight from here.
    if not is_remote():
        Learner(resumed(start, file)[0], names, weight)
    query = RunningQuery(dataframe.sparkSession, f"bayestream_{uuid.uuid4().hex}")
    writer = dataframe.alias(query.mark).writeStream
    return writer.foreachBatch(partial(learn_batch, start, file, weight, query))
