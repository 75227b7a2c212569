from contextlib import contextmanager

import pytest
from engines.cases import MERGEABLE
from engines.shops import assert_same_model, shops
from pyspark.errors import StreamingQueryException

import bayestream as bs
import bayestream.spark
from bayestream._core.files import atomic_write
from bayestream._store import checkpoint

TABLE = shops(800).drop(columns="time")
SCHEMA = "id long, shop string, price double, sales double, visits double"
make = MERGEABLE["static"]


@pytest.fixture
def stream(spark, tmp_path):
    (tmp_path / "rows").mkdir()
    return spark.readStream.schema(SCHEMA).parquet(str(tmp_path / "rows"))


def arrive(folder, start, stop):
    TABLE[start:stop].to_parquet(folder / "rows" / f"{start}.parquet", index=False)


def run(model, stream, folder, location="checkpoint"):
    writer = bayestream.spark.learn_stream(model, stream, folder / "model.bayes", weight="visits")
    writer.option("checkpointLocation", str(folder / location)).trigger(availableNow=True)
    assert writer.start().awaitTermination(600)
    return bs.load(folder / "model.bayes")


@pytest.mark.parametrize("saved", [False, True], ids=["before saving", "after saving"])
def test_a_failed_batch_is_repeated_and_counts_once(stream, tmp_path, monkeypatch, saved):
    @contextmanager
    def failing_write(path, mode):
        with atomic_write(path if saved else tmp_path / "lost") as file:
            yield file
        raise OSError("The driver failed.")

    start = make().learn(TABLE[:200], weight="visits")
    # An operator with state of its own, which must commit even when the batch is passed over.
    stream = stream.dropDuplicates(["id"])
    arrive(tmp_path, 200, 400)
    run(start, stream, tmp_path)

    arrive(tmp_path, 400, 600)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "atomic_write", failing_write)
        with pytest.raises(StreamingQueryException, match="The driver failed"):
            run(start, stream, tmp_path)
    assert (
        bs.load(tmp_path / "model.bayes").rows
        == make().learn(TABLE[: 600 if saved else 400], weight="visits").rows
    )

    arrive(tmp_path, 550, 800)
    assert_same_model(run(start, stream, tmp_path), make().learn(TABLE, weight="visits"), TABLE)


def test_a_file_and_a_checkpoint_that_do_not_match_are_refused(stream, tmp_path):
    arrive(tmp_path, 0, 100)
    learned = run(make(), stream, tmp_path).to_bytes()
    with pytest.raises(StreamingQueryException, match="another checkpoint"):
        run(make(), stream, tmp_path, location="other")
    assert bs.load(tmp_path / "model.bayes").to_bytes() == learned

    (tmp_path / "model.bayes").unlink()
    arrive(tmp_path, 100, 200)
    with pytest.raises(StreamingQueryException, match="needs batch 0 next"):
        run(make(), stream, tmp_path)


def test_a_model_in_the_file_is_continued_and_never_lost(stream, tmp_path):
    make().learn(TABLE[:100], weight="visits").save(tmp_path / "model.bayes")
    arrive(tmp_path, 100, 800)
    with pytest.raises(bs.Error, match="other settings"):
        run(MERGEABLE["per key"](), stream, tmp_path)
    with pytest.raises(bs.Error, match="learned different rows"):
        run(make().learn(TABLE[:5]), stream, tmp_path)
    assert_same_model(run(make(), stream, tmp_path), make().learn(TABLE, weight="visits"), TABLE)


def test_mistakes_are_refused_before_a_query_starts(spark, stream, tmp_path):
    with pytest.raises(bs.MergeError, match="order of its rows"):
        run(bs.Adaptive("sales ~ price"), stream, tmp_path)
    with pytest.raises(bs.MergeError, match="each key's model depends on the order"):
        run(bs.PerKey(bs.Forecaster("sales", time="id"), "shop"), stream, tmp_path)
    with pytest.raises(bs.Error, match="disk that the driver has mounted"):
        bayestream.spark.learn_stream(make(), stream, "s3://bucket/model.bayes")
    with pytest.raises(bs.Error, match="Use learn_stream"):
        bayestream.spark.learn(make(), stream)
    with pytest.raises(bs.Error, match="not a stream"):
        run(make(), spark.createDataFrame([], SCHEMA), tmp_path)
