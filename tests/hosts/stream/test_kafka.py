"""Kafka as a source and a sink, on a mock cluster."""

import json
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from hosts.orders import MODELS, answers_of, assert_same_answers, assert_same_model, events, orders
from hosts.stream.samples import PATIENCE, append, count_lines, lines, read, until, write

import bayestream as bs
from bayestream._core import container

CODES = pytest.importorskip("confluent_kafka").KafkaError

from hosts.stream.cluster import (  # noqa: E402
    COMMIT,
    FETCH,
    LIST_OFFSETS,
    PRODUCE,
    QUICK_FETCHES,
    QUICK_RETRIES,
    Cluster,
)

from bayestream._hosts.stream.kafka.client import _DEFAULTS, Admin  # noqa: E402

PLAIN = ("-f", "y ~ x + shop", "--prior", "flat")
KAFKA = "bayestream._hosts.stream.kafka"


@pytest.fixture
def cluster():
    with closing(Cluster()) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def with_quick_fetches(monkeypatch):
    for name, value in QUICK_FETCHES.items():
        monkeypatch.setitem(_DEFAULTS, name, value)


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


def test_kills_at_random_moments_learn_and_answer_each_message_once(fork, stream, cluster):
    topic, rows = cluster.create("rows", 4), orders(6000)
    cluster.send("rows", events(rows, lateness=300))
    options = (*PLAIN, "--id", "order", "--alert", 0.01, "--checkpoint-rows", 40)
    rng = random.Random(0)
    for _ in range(3):
        process, before = fork("--input", topic, "--output", "out.jsonl", *options), count_lines()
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
    topic, rows, real, looks = cluster.create("rows", 2), orders(30), Admin.metadata, []
    cluster.send("rows", rows[:10], 0)
    cluster.send("rows", rows[10:], 1)

    # The mock cannot add a partition, so the first look is not shown one.
    def metadata(admin):
        looks.append(found := real(admin))
        if count_lines() == 30:
            signal.raise_signal(signal.SIGTERM)
        return found._replace(partitions=[0]) if len(looks) == 1 else found

    monkeypatch.setattr(Admin, "metadata", metadata)
    monkeypatch.setattr(f"{KAFKA}.source.REFRESH_SECONDS", 0.1)
    stream(*PLAIN, "--follow", source=topic)
    assert_learned(rows)


@pytest.mark.parametrize("seed", [0, 1])
def test_every_offset_is_answered_once_while_the_broker_slows_and_stops(
    stream, cluster, monkeypatch, seed
):
    topic, rows, rng = cluster.create("rows", 3), orders(240), random.Random(seed)
    write([f"{name}={value}\n" for name, value in QUICK_RETRIES.items()], "client.txt")
    append("group.id=watchers\n", "client.txt")
    cluster.send("rows", rows[:40])
    producer, is_over = cluster.producer(), threading.Event()

    def trouble():
        try:
            until(lambda: count_lines() or is_over.is_set())
            # From now on the stream looks at the topic all the time, and often in vain.
            monkeypatch.setattr(f"{KAFKA}.client.ANSWER_SECONDS", 0.2)
            for start in range(40, 240, 10):
                for row in rows[start : start + 10]:
                    producer.produce("rows", json.dumps(row), row["order"])
                cluster.delay(rng.choice([0, 0, 50, 300]))
                rng.choice([cluster.go_down, *[cluster.come_back] * 3])()
                if rng.random() < 0.2:
                    cluster.refuse_next(FETCH, CODES.LEADER_NOT_AVAILABLE, CODES._TRANSPORT)
                if rng.random() < 0.2:
                    cluster.elect("rows")
                time.sleep(rng.uniform(0.05, 0.5))
            cluster.delay(0)
            cluster.come_back()
            assert producer.flush(60) == 0
            until(lambda: len(cluster.received("rows", 3)) <= count_lines() or is_over.is_set())
        finally:
            if not is_over.is_set():
                signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(f"{KAFKA}.source.REFRESH_SECONDS", 0.05)
    options = ("--follow", "--kafka-config", "client.txt", "--checkpoint-seconds", 0.3)
    with ThreadPoolExecutor(1) as pool:
        troubled = pool.submit(trouble)
        try:
            stream(*PLAIN, *options, source=topic)
        finally:
            is_over.set()
    troubled.result()
    sent = cluster.received("rows", 3)
    answered = sorted((one["partition"], one["offset"]) for one in read())
    assert answered == sorted((one.partition(), one.offset()) for one in sent)
    assert len(sent) >= len(rows)
    assert_learned([json.loads(one.value()) for one in sent])


def test_a_topic_that_is_made_again_is_not_taken_for_the_old_one(stream, cluster):
    topic, rows = cluster.create("rows", 1), orders(40)
    cluster.send("rows", rows[:10])
    stream(*PLAIN, source=topic)
    cluster.delete("rows")
    cluster.create("rows", 1)
    cluster.send("rows", rows[10:])
    assert "deleted and made again" in stream(source=topic, status=2)
    stream("--allow-rotation", source=topic)
    assert "Answered 0 rows" in stream(source=topic)
    assert_learned(rows)


def test_a_followed_topic_that_is_made_again_is_noticed(stream, cluster, monkeypatch):
    topic, rows, real, steps = cluster.create("rows", 1), orders(40), Admin.metadata, []
    cluster.send("rows", rows[:10])

    def metadata(admin):
        if count_lines() == 10 and not steps:
            steps.append(cluster.delete("rows"))
            cluster.create("rows", 1)
            cluster.send("rows", rows[10:15])
        elif count_lines() == 15:
            signal.raise_signal(signal.SIGTERM)
        return real(admin)

    monkeypatch.setattr(Admin, "metadata", metadata)
    monkeypatch.setattr(f"{KAFKA}.source.REFRESH_SECONDS", 0.1)
    assert "made again" in stream(*PLAIN, "--follow", "--allow-rotation", source=topic)
    assert_learned(rows[:15])


@pytest.mark.parametrize("regrown", [3, 20])
def test_a_log_that_was_cut_back_goes_on_from_where_it_parted(stream, cluster, regrown):
    # The mock cannot truncate a log, so a second topic stands for what the new leader has.
    topic, rows = cluster.create("rows", 2), orders(35 + regrown)
    cluster.send("rows", rows[:30], 0)
    stream(*PLAIN, source=topic)
    cluster.delete("rows")
    cluster.create("rows", 2)
    cluster.send("rows", rows[:20], 0)
    cluster.elect("rows")
    cluster.send("rows", rows[30:-5], 0)
    # A checkpoint for these must not forget the other partition's epoch.
    cluster.send("rows", rows[-5:], 1)
    header, arrays = container.unpack(Path("m.bayes").read_bytes())
    header["stream"]["topics"]["rows"]["topic_id"] = None
    Path("m.bayes").write_bytes(container.pack(header, arrays))
    for _ in range(2):
        assert "cut back to offset 20" in stream(source=topic, status=2)
    stream("--allow-rotation", source=topic)
    assert_learned(rows)


def test_a_clean_election_loses_nothing(stream, cluster):
    topic, rows = cluster.create("rows", 1), orders(30)
    for start in (0, 10, 20):
        cluster.send("rows", rows[start : start + 10])
        cluster.elect("rows")
        assert "Warning" not in stream(*PLAIN, source=topic)
    assert_learned(rows)


def test_a_schema_registry_s_json_is_read_and_its_avro_is_named(stream, cluster):
    topic, rows, frame = cluster.create("rows", 1), orders(9), b"\0\0\0\0\n"
    cluster.send("rows", [*(frame + json.dumps(row).encode() for row in rows), frame + b"\x02a"])
    assert "offset 9: it starts with a zero byte, as Avro" in stream(*PLAIN, source=topic, status=2)
    assert_learned(rows)


def test_a_topic_without_a_leader_is_waited_for(stream, cluster):
    topic, rows = cluster.create("rows", 1), orders(9)
    cluster.send("rows", rows)
    cluster.refuse("rows", CODES.LEADER_NOT_AVAILABLE)
    cluster.refuse_next(LIST_OFFSETS, *[CODES.LEADER_NOT_AVAILABLE] * 4)
    (election := threading.Timer(1, cluster.refuse, ("rows", 0))).start()
    try:
        stream(*PLAIN, source=topic)
    finally:
        election.join()
    assert_learned(rows)


def test_a_mistyped_output_topic_is_not_made(stream, cluster):
    write(lines(orders(3)))
    for _ in range(2):
        assert "Unknown topic" in stream(*PLAIN, output=f"kafka://{cluster.brokers}/typo", status=2)


def test_a_fatal_error_is_a_message_without_secrets(stream, cluster):
    sink = cluster.create("out", 1)
    write(lines(orders(3)))
    # A password that the library's own words for this error happen to hold.
    write("sasl.password=sequence\n", "client.txt")
    cluster.refuse_next(PRODUCE, CODES.OUT_OF_ORDER_SEQUENCE_NUMBER)
    said = stream(*PLAIN, "--kafka-config", "client.txt", output=sink, status=2)
    assert "not delivered" in said
    assert "…" in said
    assert "sequence" not in said
    assert bs.load("m.bayes").rows == 0


def test_another_program_s_group_is_left_alone(stream, cluster):
    topic = cluster.create("rows", 1)
    cluster.send("rows", orders(12))
    cluster.commit("billing", "rows", 5)
    write("group.id=billing\n", "client.txt")
    assert "another program's" in stream(*PLAIN, "--kafka-config", "client.txt", source=topic)
    assert (cluster.committed("billing", "rows"), bs.load("m.bayes").rows) == (5, 12)


def test_a_refused_commit_is_warned_of(stream, cluster):
    topic = cluster.create("rows", 1)
    cluster.send("rows", orders(12))
    cluster.refuse_next(COMMIT, *[CODES.GROUP_AUTHORIZATION_FAILED] * 9)
    write("group.id=watchers\n", "client.txt")
    assert "commit failed" in stream(*PLAIN, "--kafka-config", "client.txt", source=topic)


def test_a_signal_does_not_wait_for_a_broker_that_is_down(start, cluster):
    topic = cluster.create("rows", 1)
    cluster.send("rows", orders(12))
    write("group.id=watchers\nsession.timeout.ms=250000\n", "client.txt")
    options = ("--follow", "--kafka-config", "client.txt", "--checkpoint-seconds", "inf")
    process = start(*PLAIN, "--input", topic, "--output", "out.jsonl", *options)
    until(lambda: count_lines() == 12)
    cluster.go_down()
    assert any(b"no broker is answering" in line for line in process.stderr)
    process.terminate()
    # The library's own wait for the commit would outlast this.
    assert process.wait(PATIENCE) == 0
    assert bs.load("m.bayes").rows == 12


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
