"""The same models on Apache Flink, kept in its keyed state and its checkpoints."""

import copy
from collections.abc import Iterable
from typing import Any

from bayestream._core.extras import importing

with importing("flink", "This connector needs PyFlink, and Java 17"):
    from pyflink.common import Types
    from pyflink.datastream import DataStream
    from pyflink.datastream.window import MergingWindowAssigner, WindowAssigner

from bayestream._core.errors import SettingError
from bayestream._distributions.predictive import list_of
from bayestream._hosts import engines
from bayestream._hosts.engines import Learner
from bayestream._hosts.outputs import Outputs
from bayestream._models import interface
from bayestream._models.base import Model
from bayestream.flink import _timers
from bayestream.flink._keyed import PredictThenLearn
from bayestream.flink._rows import Reader, schema_of
from bayestream.flink._windows import END_OF_TIME, Deal, LearnParts, MergeParts

__all__ = ["learn", "predict_then_learn"]


def predict_then_learn(
    stream: DataStream,
    model: Model,
    *,
    level: float = 0.95,
    quantiles: Iterable[float] = (),
    original_scale: bool = False,
    weight: str | None = None,
    prefix: str = "",
    uid: str | None = None,
) -> DataStream:
    """Each row with `mean`, `std`, `lower` and `upper` added, from the rows before it alone.

    Args:
        stream: Rows, typed with `Types.ROW_NAMED`. One without a target is predicted only.
        model: Where to start; it is not changed. A `PerKey` is spread over the subtasks by its
            key, and has no pooled model to fall back on. Any other model runs as a single key.
        level: The probability between `lower` and `upper`.
        quantiles: Each adds a field: `[0.05, 0.975]` adds `q5` and `q97_5`.
        original_scale: For a target such as `log(y)`, predict `y` itself.
        weight: The name of a field of weights.
        prefix: Goes before the names of the new fields.
        uid: Names the step's state, so that a savepoint restores into a job that has changed.
    """
    outputs = Outputs(level, tuple(list_of(quantiles)), original_scale)
    names, kinds = schema_of(stream)
    start = engines.fitted_to(model, names, weight)
    outputs.fields(start.predict(engines.no_rows(names)))
    added = engines.added_names(names, outputs, prefix, str)
    reader = Reader(
        names, kinds, [*interface.describe(start).columns(learning=True), weight], start
    )
    output = Types.ROW_NAMED([*names, *added], [*kinds, *[Types.DOUBLE()] * len(added)])
    keyed = stream.key_by(reader.key, Types.STRING())
    step = PredictThenLearn(start, reader, outputs, weight, [*names, *added])
    return _named(keyed.process(step, output), "predict, then learn", uid)


def learn(
    stream: DataStream,
    model: Model,
    *,
    window: WindowAssigner | None = None,
    weight: str | None = None,
    uid: str | None = None,
) -> DataStream:
    """The bytes of a model for each window, or of one at the end of a bounded stream.

    Rows are learned in parallel, and the parts are merged. Open the bytes with `bs.from_bytes`.

    Args:
        stream: Rows, typed with `Types.ROW_NAMED`.
        model: Any model that can merge. Each result is this model with its window's rows learned.
        window: Tumbling or sliding windows in event time, such as
            `TumblingEventTimeWindows.of(Time.hours(1))`. A result's timestamp is its window's last
            millisecond.
        weight: The name of a field of weights.
        uid: Names the steps' state, so that a savepoint restores into a job that has changed.

    Raises:
        MergeError: The model depends on the order of its rows.
    """
    names, kinds = schema_of(stream)
    learner = Learner(model, names, weight)
    engines.refuse_series(model, "flink.predict_then_learn")
    if window is not None and not _is_same_for_every_part(window):
        raise SettingError(
            "window must be tumbling or sliding in event time, such as "
            "TumblingEventTimeWindows.of(Time.hours(1)): sessions, counts and processing time "
            f"would end at a different row in each parallel part. Got {window!r:.80}."
        )
    environment = stream.get_execution_environment()
    reader = Reader(names, kinds, learner.columns, model)
    dealt = stream.process(Deal(reader, window, environment.get_parallelism()))
    by_part = _named(dealt, "deal rows", None).key_by(lambda value: value[0], Types.INT())
    parts = _named(_timers.process(by_part, LearnParts(learner)), "learn parts", uid)
    if window is None:
        # With this, a stream of no rows too ends with a model.
        once = _named(environment.from_collection([0], Types.INT()), "start", uid)
        nothing = once.map(lambda _: (END_OF_TIME, None))
        if uid is not None:
            # Otherwise it would join its source's task only at parallelism 1, and Flink would
            # refuse to restore across that change. Without a uid, the graph must stay as it was.
            nothing = _named(nothing, "no part", uid).start_new_chain()
        parts = parts.union(nothing)
    together = parts.key_by(lambda _: 0, Types.INT())
    merged = _timers.process(together, MergeParts(learner, copy.deepcopy(model)))
    return _named(merged, "merge parts", uid).set_parallelism(1)


def _named(step: DataStream, name: str, uid: str | None) -> DataStream:
    step = step.name(f"bayestream: {name}")
    return step if uid is None else step.uid(f"{uid}: {name}")


def _is_same_for_every_part(window: Any) -> bool:
    fixed = isinstance(window, WindowAssigner) and not isinstance(window, MergingWindowAssigner)
    return fixed and bool(window.is_event_time())
