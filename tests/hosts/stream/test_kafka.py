"""Kafka as a source and a sink, on a mock cluster."""

import json
import os
import random
import signal
import time
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from hosts.orders import MODELS, answers_of, assert_same_answers, assert_same_model, events, orders
from hosts.stream.samples import PATIENCE, count_lines, lines, read, until, write

import bayestream as bs

CODES = pytest.importorskip("confluent_kafka").KafkaError

from hosts.stream.cluster import FETCH, PRODUCE, Cluster  # noqa: E402

PLAIN = ("-f", "y ~ x + shop", "--prior", "flat")
KAFKA = "bayestream._hosts.stream.kafka"


@pytest.fixture
def cluster():
    with closing(Cluster()) as cluster:
        yield cluster


def assert_learned(rows):
    assert_same_model(bs.load("m.bayes"), MODELS["plain"]().learn(rows))


def test_each_run_reads_every_partition_from_its_offset_to_its_end(stream, cluster):
    topic, rows = cluster.create("rows", 3), orders(90)
    stream(*PLAIN, source=topic)
    for start, partition in ((0, 0), (30, 2), (60, 0)):
        cluster.send("rows", rows[start : start + 30], partition)
        assert "Answered 30 rows" in stream(*PLAIN, source=topic)
    assert "Answered 0 rows" in stream(source=topic)
    assert_learned(rows)
    places = [(one["partition"], one["offset"]) for one in read()]
    assert places == [(p, at + o) for p, o in ((0, 0), (2, 0), (0, 30)) for at in range(30)]
    assert [one["row"] for one in read()] == list(range(90))


def test_kills_at_random_moments_learn_and_answer_each_message_once(start, stream, cluster):
    topic, rows = cluster.create("rows", 4), orders(6000)
    cluster.send("rows", events(rows, lateness=300))
    options = (*PLAIN, "--id", "order", "--alert", 0.01, "--checkpoint-rows", 40)
    rng = random.Random(0)
    for _ in range(3):
        process, before = start("--input", topic, "--output", "out.jsonl", *options), count_lines()
        until(lambda: count_lines() > before + 100)  # noqa: B023
        time.sleep(rng.uniform(0, 0.05))
        process.kill()
        process.wait()
    assert count_lines() < 12_000
    stream(*PLAIN, "--id", "order", source=topic)
    assert_learned(rows)
    answers = pd.DataFrame(read())
    assert len(answers.drop_duplicates(["partition", "offset"])) == len(answers) == 12_000
    assert (answers.groupby("id")["mean"].nunique(dropna=False) == 1).all()


def test_a_message_is_one_row_or_a_tombstone_or_bad(stream, cluster):
    topic, rows = cluster.create("rows", 1), orders(20)
    one = json.dumps(rows[0]).encode()
    bad = [b"x,y", b"\x00\x00\x00\x00\x07\xff\n\x02", b"[1, 2]", one + b"\n" + one, one[:-4]]
    spread_out = json.dumps(rows[10], indent=1).replace("\n", "\r\n").encode()
    cluster.send("rows", [None, *rows[:10], None, *bad, spread_out, b"", *rows[11:], None])
    said = stream(*PLAIN, source=topic, status=2)
    assert "partition 0, offset 12" in said
    assert_learned(rows[:10])
    said = stream("--rejects", "bad.jsonl", source=topic)
    assert "tombstones" in said
    assert [one["offset"] for one in read("bad.jsonl")] == list(range(12, 17))
    assert_learned(rows)
    assert "tombstones" not in stream(source=topic)


def test_offsets_lost_to_retention_are_named_and_passed_only_if_allowed(stream, cluster):
    topic, rows = cluster.create("rows", 1), orders(60)
    cluster.send("rows", rows[:20])
    stream(*PLAIN, source=topic)
    cluster.send("rows", rows[20:40])
    cluster.send("rows", rows[40:])
    cluster.delete_before("rows", 40)
    assert "no longer has offsets 20 to 39" in stream(source=topic, status=2)
    assert "Warning" in stream("--allow-rotation", source=topic)
    assert_learned(rows[:20] + rows[40:])


def test_offsets_lost_while_it_follows_are_named_too(start, cluster):
    topic, rows = cluster.create("rows", 1), orders(60)
    cluster.send("rows", rows[:20])
    process = start(*PLAIN, "--input", topic, "--output", "out.jsonl", "--follow")
    until(lambda: count_lines() == 20)
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    cluster.send("rows", rows[20:40])
    cluster.send("rows", rows[40:])
    cluster.delete_before("rows", 40)
    process.send_signal(signal.SIGCONT)
    assert process.wait(PATIENCE) == 2
    assert b"no longer has offsets 20 to 39" in process.stderr.read()
    assert_learned(rows[:20])


def test_a_partition_that_is_added_is_followed_too(stream, cluster, monkeypatch):
    from bayestream._hosts.stream.kafka.client import Client

    topic, rows, real, looks = cluster.create("rows", 2), orders(30), Client.metadata, []
    cluster.send("rows", rows[:10], 0)
    cluster.send("rows", rows[10:], 1)

    # The mock cannot add a partition, so the first look is not shown one.
    def metadata(client, seconds=None):
        looks.append(found := real(client))
        if len(looks) == 1:
            del found.topics["rows"].partitions[1]
        elif count_lines() == 30:
            signal.raise_signal(signal.SIGTERM)
        return found

    monkeypatch.setattr(Client, "metadata", metadata)
    monkeypatch.setattr(f"{KAFKA}.source.REFRESH_SECONDS", 0.1)
    stream(*PLAIN, "--follow", source=topic)
    assert_learned(rows)


def test_a_refresh_that_fails_takes_no_message(stream, cluster, monkeypatch):
    from bayestream._hosts.stream.kafka import client

    topic, rows, refreshes = cluster.create("rows", 1), orders(10), []
    cluster.send("rows", rows[:5])

    class Slow(client.kafka.Consumer):
        """Messages arrive while it waits in vain for metadata."""

        def list_topics(self, *arguments, **settings):
            if not self.assignment():
                return super().list_topics(*arguments, **settings)
            refreshes.append(None)
            if len(refreshes) == 1:
                cluster.send("rows", rows[5:])
                time.sleep(1.5)
            elif read() and read()[-1]["offset"] == 9:
                signal.raise_signal(signal.SIGTERM)
            raise client.kafka.KafkaException(CODES(CODES._TIMED_OUT))

    monkeypatch.setattr(client.kafka, "Consumer", Slow)
    monkeypatch.setattr(f"{KAFKA}.source.REFRESH_SECONDS", 0.1)
    stream(*PLAIN, "--follow", source=topic)
    assert_learned(rows)


def test_a_backlog_outlasts_a_passing_fault_but_not_a_lasting_one(stream, cluster, monkeypatch):
    topic, rows = cluster.create("rows", 1), orders(30)
    cluster.send("rows", rows[:20])
    cluster.refuse_next(FETCH, CODES.NOT_LEADER_FOR_PARTITION, CODES.REQUEST_TIMED_OUT)
    stream(*PLAIN, source=topic)
    cluster.send("rows", rows[20:])
    cluster.refuse_next(FETCH, *[CODES.NOT_LEADER_FOR_PARTITION] * 1000)
    monkeypatch.setattr(f"{KAFKA}.source.OUTAGE_SECONDS", 0.5)
    assert "giving up" in stream(source=topic, status=2)
    assert_learned(rows[:20])


def test_another_cluster_s_topic_of_the_same_name_is_not_taken_for_it(stream, cluster):
    rows = orders(30)
    topic = cluster.create("rows", 1)
    cluster.send("rows", rows[:10])
    stream(*PLAIN, source=topic)
    with closing(Cluster()) as other:
        topic = other.create("rows", 1)
        other.send("rows", rows[10:])
        assert "not the cluster" in stream(source=topic, status=2)
        stream("--allow-rotation", source=topic)
    assert_learned(rows)


def test_a_followed_topic_waits_for_its_broker_to_come_back(start, cluster):
    topic, rows = cluster.create("rows", 2), orders(40)
    cluster.send("rows", rows[:20])
    process = start(*PLAIN, "--input", topic, "--output", "out.jsonl", "--follow")
    until(lambda: count_lines() == 20)
    cluster.go_down()
    assert any(b"no broker is answering" in line for line in process.stderr)
    cluster.come_back()
    cluster.send("rows", rows[20:])
    until(lambda: count_lines() == 40)
    process.terminate()
    assert process.wait() == 0
    assert b"answering again" in process.stderr.read()
    assert_learned(rows)


def test_a_broker_that_is_down_or_refuses_the_topic_is_an_error(stream, cluster, monkeypatch):
    topic = cluster.create("rows", 1)
    cluster.refuse("rows", CODES.TOPIC_AUTHORIZATION_FAILED)
    assert "authorization failed" in stream(*PLAIN, source=topic, status=2)
    monkeypatch.setattr(f"{KAFKA}.client.ANSWER_SECONDS", 0.5)
    cluster.go_down()
    write(lines(orders(3)))
    assert "no broker answered" in stream(*PLAIN, source=topic, status=2)
    assert "no broker answered" in stream(*PLAIN, output=topic, status=2)
    assert not Path("m.bayes").exists()


def test_answers_go_to_a_topic_keyed_by_their_ids(stream, cluster):
    source, sink, rows = cluster.create("in", 1), cluster.create("out", 3), events(orders(30))
    cluster.send("in", rows)
    stream(*PLAIN, "--id", "order", source=source, output=sink)
    messages = cluster.received("out", 3)
    answers = [json.loads(message.value()) for message in messages]
    assert [message.key().decode() for message in messages] == [one["id"] for one in answers]
    answers.sort(key=lambda one: one["offset"])
    assert_same_answers(answers, answers_of(MODELS["plain"](), rows))


def test_no_checkpoint_counts_an_answer_that_was_not_delivered(stream, cluster):
    sink, rows = cluster.create("out", 1), orders(30)
    write(lines(rows))
    cluster.refuse_next(PRODUCE, CODES.TOPIC_AUTHORIZATION_FAILED)
    assert "not delivered" in stream(*PLAIN, output=sink, status=2)
    assert bs.load("m.bayes").rows == 0
    stream(output=sink)
    assert {json.loads(one.value())["row"] for one in cluster.received("out", 1)} == set(range(30))
    assert_learned(rows)


def test_a_named_group_is_told_the_offsets_but_never_asked(stream, cluster):
    topic = cluster.create("rows", 1)
    cluster.send("rows", orders(12))
    write("# For the dashboard.\ngroup.id = watchers\nauto.offset.reset=latest\n", "client.txt")
    for model in ("m.bayes", "other.bayes"):
        options = (*PLAIN, "--kafka-config", "client.txt")
        stream(*options, source=topic, model=model, output=f"{model}.jsonl")
        assert bs.load(model).rows == 12
    assert cluster.committed("watchers", "rows") == 12


@pytest.mark.parametrize(
    ("more", "status"),
    [
        ("debug=all", 0),
        ("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN", 2),
        ("security.protocol=hunter2", 2),
        ("hunter2", 2),
        ("hunter2=", 2),
    ],
)
def test_a_password_is_never_shown_or_saved(stream, cluster, capfd, monkeypatch, more, status):
    if status:
        monkeypatch.setattr(f"{KAFKA}.client.ANSWER_SECONDS", 0.5)
    topic = cluster.create("rows", 1)
    cluster.send("rows", orders(5))
    write(f"sasl.username=ann\nsasl.password=hunter2\n{more}\n", "client.txt")
    said = stream(*PLAIN, "--kafka-config", "client.txt", source=topic, status=status)
    Path("client.txt").unlink()
    assert "hunter2" not in said + "".join(capfd.readouterr())
    assert not any(b"hunter2" in file.read_bytes() for file in Path().iterdir())


def test_an_address_takes_no_password_and_a_topic_is_not_its_own_output(stream, cluster):
    said = stream(*PLAIN, source=f"kafka://ann:hunter2@{cluster.brokers}/rows", status=2)
    assert "--kafka-config" in said
    assert "hunter2" not in said
    topic = cluster.create("rows", 1)
    assert "the same topic" in stream(*PLAIN, source=topic, output=topic, status=2)
