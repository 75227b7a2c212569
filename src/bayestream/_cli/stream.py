"""`bayestream stream`."""

import os
import signal
import sys
from collections import Counter
from pathlib import Path

from bayestream._cli.files import check_distinct, check_output
from bayestream._cli.messages import ENDED_BY_SIGNAL, say
from bayestream._cli.model_options import ModelOptions
from bayestream._cli.models import note_pooling, prepare_live
from bayestream._core.errors import SettingError
from bayestream._core.words import counted
from bayestream._hosts.live.rules import Rules
from bayestream._hosts.outputs import Outputs
from bayestream._hosts.reading import recall
from bayestream._hosts.stream.checkpoints import Checkpoints
from bayestream._hosts.stream.job import Job
from bayestream._hosts.stream.kafka.address import Topic, read_properties
from bayestream._hosts.stream.runner import Runner
from bayestream._store.journal import refuse_if_pending
from bayestream._store.locking import sole_writer
from bayestream._tables.feeds import is_pipe
from bayestream._tables.options import ReadOptions


def run(
    path: Path,
    source: Path | Topic | None,
    output: Path | Topic | None,
    follow: bool,
    rejects: Path | None,
    checkpoint_rows: int,
    checkpoint_seconds: float,
    allow_rotation: bool,
    kafka_config: Path | None,
    rules: Rules,
    model_options: ModelOptions,
    outputs: Outputs,
    reading: ReadOptions,
) -> None:
    if os.name != "posix":
        raise SettingError("stream needs Linux or macOS. On Windows, run it under WSL.")
    if not checkpoint_seconds > 0:
        raise SettingError("--checkpoint-seconds must be more than 0.")
    _check_topics(source, output, kafka_config)
    source_file, output_file = (one if isinstance(one, Path) else None for one in (source, output))
    _check_files(path, source_file, output_file, rejects)
    if output_file and output_file.suffix.lower() in (".csv", ".tsv", ".parquet", ".xlsx", ".gz"):
        say(f"Warning: {output} gets plain JSON Lines, whatever its name.")
    with sole_writer(path):
        refuse_if_pending(path)
        model = model_options.resume_or_build(path)
        prepare_live(rules, outputs, model)
        job = Job(
            source=source,
            output=output,
            rejects=rejects,
            follow=follow,
            allow_rotation=allow_rotation,
            checkpoint_rows=checkpoint_rows,
            checkpoint_seconds=checkpoint_seconds,
            outputs=outputs,
            rules=rules,
            reading=recall(model, reading),
            say=say,
            kafka=read_properties(kafka_config) if kafka_config else {},
        )
        checkpoints = Checkpoints(path, model, holds=rules.id is not None)
        runner = Runner(job, checkpoints)
        runner.run()
    _summarise(runner.counts, rules, checkpoints)
    # SIGTERM is how an endless stream is meant to end, but it leaves a backlog unfinished.
    is_endless = follow or (not isinstance(source, Topic) and is_pipe(source))
    if job.stop.signal and not (job.stop.signal == signal.SIGTERM and is_endless):
        sys.exit(ENDED_BY_SIGNAL + job.stop.signal)


def _summarise(counts: Counter[str], rules: Rules, checkpoints: Checkpoints) -> None:
    rejected = f", and rejected {counts['rejected']:,}" if counts["rejected"] else ""
    say(f"Answered {counted(counts['answered'], 'row')}, learned {counts['learned']:,}{rejected}.")
    if rules.alert:
        left_out = f", of which {counts['left_out']:,} went unlearned" * bool(rules.skip_alerts)
        say(f"Raised {counted(counts['alerts'], 'alert')}{left_out}.")
    if rules.id is not None:
        held = checkpoints.memory.held
        totals = f"{held.joined:,} joined and {held.dropped:,} dropped in all"
        say(f"Holding {counted(len(held), 'row')}, with {totals}.")
    note_pooling(checkpoints.model)


def _check_topics(source: object, output: object, kafka_config: Path | None) -> None:
    if isinstance(source, Topic) and source == output:
        raise SettingError(f"--input and --output are the same topic, {source}.")
    if kafka_config and not (isinstance(source, Topic) or isinstance(output, Topic)):
        raise SettingError(
            "--kafka-config needs an --input or --output of kafka://HOST:PORT/TOPIC."
        )


def _check_files(
    model: Path, source: Path | None, output: Path | None, rejects: Path | None
) -> None:
    """Refuse files that have no folder, or of which one would overwrite another."""
    if model == Path("-") or (model.exists() and not model.is_file()):
        raise SettingError(f"{model} cannot hold a model, since it is not a file.")
    if rejects == Path("-"):
        raise SettingError("--rejects needs a file. For standard error, give /dev/stderr.")
    for path in (model, output, rejects):
        check_output(path)
    check_distinct({"MODEL": model, "--input": source, "--output": output, "--rejects": rejects})
