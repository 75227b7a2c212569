"""Learning each batch of a streaming query into a model file, exactly once."""

import io
import threading
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

from pyspark.sql import DataFrame, SparkSession, is_remote
from pyspark.sql.streaming import StreamingQuery

from bayestream._core import container
from bayestream._core.errors import SettingError
from bayestream._core.files import opening
from bayestream._core.schema import COUNT, Maybe, read_json
from bayestream._models import interface
from bayestream._models.base import Model
from bayestream._store import checkpoint
from bayestream._store.locking import sole_writer
from bayestream.spark._parts import learn_in_parts

# The key in a model file's header that says which batch of which query was learned last.
_PROGRESS = "spark"
_QUERY_ID = "sql.streaming.queryId"
_PRINTING = threading.Lock()


class RunningQuery(NamedTuple):
    """What finds a running query: the session that started it, and a name in its plan."""

    session: SparkSession
    mark: str

    def find_id(self) -> str:
        """A query keeps its id for as long as it keeps its checkpoint.

        Spark does not hand it to a batch, and the thread's properties lack it under Spark Connect
        or with PYSPARK_PIN_THREAD=false.
        """
        if not is_remote() and (found := self.session.sparkContext.getLocalProperty(_QUERY_ID)):
            return str(found)
        queries = self.session.streams.active
        if len(queries) > 1:
            queries = [query for query in queries if self.mark in _plan_of(query)]
        if len(queries) != 1:
            raise SettingError(
                "The query's id cannot be told, so rows could be lost or learned twice. Start only "
                "one query from each call of learn_stream."
            )
        return str(queries[0].id)


def _plan_of(query: StreamingQuery) -> str:
    # Spark only prints it.
    with _PRINTING, redirect_stdout(io.StringIO()) as plan:
        query.explain(extended=True)
    return plan.getvalue()


def resumed(start: Model, file: Path) -> tuple[Model, dict[str, Any]]:
    """The model to go on from, and its file's header."""
    if not file.parent.is_dir():
        raise SettingError(
            f"The folder of {file} does not exist. The model file must be on a disk that the "
            "driver has mounted."
        )
    if not file.exists():
        return start, {}
    given = interface.contents(start)[0]
    with opening(file):
        header, arrays = container.unpack(file.read_bytes())
        read_json(Maybe({"query": Maybe(str), "batch": COUNT}), header.get(_PROGRESS), _PROGRESS)
        is_like = (header["kind"], header["settings"]) == (given["kind"], given["settings"])
        model = interface.restored(interface.blank(start), header, arrays) if is_like else None
    if model is None:
        raise SettingError(f"{file} holds a model with other settings. Choose another file.")
    if _PROGRESS not in header and start.rows and start.to_bytes() != model.to_bytes():
        raise SettingError(
            f"{file} and the model given have learned different rows, and one of them would be "
            "lost. Merge them first, or choose another file."
        )
    return model, header


def learn_batch(
    start: Model, file: Path, weight: str | None, query: RunningQuery, batch: DataFrame, number: int
) -> None:
    progress = {"query": query.find_id(), "batch": number}
    with sole_writer(file):
        model, header = resumed(start, file)
        last = header.get(_PROGRESS, progress | {"batch": -1})
        if last["query"] is None and number:
            # Release 0.1 could fail to get the id. A new query would be at batch 0.
            last = last | {"query": progress["query"]}
        if last == progress:
            # Learned, but Spark failed before noting it. Operators upstream still have to see
            # the rows, to commit their own state.
            batch.write.format("noop").mode("overwrite").save()
            return
        _check_follows(file, last, progress)
        notes = checkpoint.progress_in(header) | {_PROGRESS: progress}
        checkpoint.write(file, checkpoint.pack(learn_in_parts(model, batch, weight), notes))


def _check_follows(file: Path, last: dict[str, Any], progress: dict[str, Any]) -> None:
    if last["query"] != progress["query"]:
        raise SettingError(
            f"{file} was written by a query with another checkpoint, so rows could be learned "
            "twice. Use that query's checkpointLocation. To learn other rows on top of it, start "
            "from bs.load of this file, and write to a new one."
        )
    if last["batch"] + 1 != progress["batch"]:
        raise SettingError(
            f"The checkpoint is at batch {progress['batch']}, but {file} needs batch "
            f"{last['batch'] + 1} next: one of them was deleted or replaced. Restore it, or start "
            "again with a new checkpoint and a new file."
        )
