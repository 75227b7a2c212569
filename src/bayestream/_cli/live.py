"""`bayestream stream` and `serve`. Each imports its host, and neither loads the other's."""

import os
import signal
import sys
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from bayestream._cli.files import check_distinct, check_output
from bayestream._cli.messages import ENDED_BY_SIGNAL, say
from bayestream._cli.model_options import ModelOptions
from bayestream._cli.models import note_pooling, note_scale
from bayestream._core.errors import SettingError
from bayestream._core.words import counted
from bayestream._hosts.live.model import LiveModel
from bayestream._hosts.live.rules import Rules
from bayestream._hosts.outputs import Outputs
from bayestream._hosts.stream.job import Job
from bayestream._hosts.stream.kafka.address import Topic, read_properties
from bayestream._jit import interpreter
from bayestream._models.interface import describe
from bayestream._store.journal import refuse_if_pending
from bayestream._store.locking import sole_writer


def stream(
    path: Path, model_options: ModelOptions, kafka_config: Path | None, **given: Any
) -> None:
    from bayestream._cli.reading import advising_on_yes_or_no
    from bayestream._hosts.reading import recall
    from bayestream._hosts.stream.checkpoints import Checkpoints
    from bayestream._hosts.stream.runner import Runner
    from bayestream._tables.feeds import is_pipe

    if extra := click.get_current_context().args:
        raise click.UsageError(f"Give only MODEL here, and the rows as --input {extra[0]}.")
    if os.name != "posix":
        raise SettingError("stream needs Linux or macOS. On Windows, run it under WSL.")
    job = Job(**given, say=say)
    if kafka_config and not (isinstance(job.source, Topic) or isinstance(job.output, Topic)):
        raise SettingError(
            "--kafka-config needs an --input or --output of kafka://HOST:PORT/TOPIC."
        )
    _check_job(path, job)
    with sole_writer(path):
        refuse_if_pending(path)
        model = _model(path, model_options, job.rules, job.outputs)
        properties = read_properties(kafka_config) if kafka_config else {}
        job = replace(job, reading=recall(model, job.reading), kafka=properties)
        checkpoints = Checkpoints(path, model, job.rules)
        _warn_of_held_rows(checkpoints, job.rules)
        runner = Runner(job, checkpoints)
        with advising_on_yes_or_no(model):
            runner.run()
    _summarise(runner.counts, job.rules, checkpoints)
    # SIGTERM is how an endless stream is meant to end, but it leaves a backlog unfinished.
    is_endless = job.follow or (not isinstance(job.source, Topic) and is_pipe(job.source))
    if job.stop.signal and not (job.stop.signal == signal.SIGTERM and is_endless):
        sys.exit(ENDED_BY_SIGNAL + job.stop.signal)


def serve(
    path: Path, host: str, port: int, rules: Rules, model_options: ModelOptions, outputs: Outputs
) -> None:
    from bayestream._hosts.service import server
    from bayestream._hosts.service.batches import ServerOptions
    from bayestream._hosts.service.durable_model import DurableModel

    check_output(path)
    token, options = server.read_token(), ServerOptions(rules, outputs)
    with sole_writer(path), server.listen(host, port, token) as listener:
        durable = DurableModel(path, _model(path, model_options, rules, outputs), options)
        with closing(durable):
            if durable.recovered:
                say(f"Recovered {counted(durable.recovered, 'request')} from the journal.")
            _warn_of_held_rows(durable, rules)
            rows = counted(durable.model.rows, "row")
            with server.application(durable, host, token) as app:
                server.run(app, listener, lambda url: say(f"Serving {path} ({rows}) at {url}"))
        say(f"Saved {path} ({counted(durable.model.rows, 'row')}).")


def _model(path: Path, options: ModelOptions, rules: Rules, outputs: Outputs) -> Any:
    """The model in the file, or a new one, provided that it can do what is asked."""
    if not path.exists() and "formula" not in options.given:
        raise SettingError(f'{path} does not exist. To start it, give a formula, as in -f "y ~ x".')
    model = options.start(path if path.exists() else None)
    # Interpreted kernels round differently, and a restart must give the same answers to the bit.
    interpreter.always_compile()
    target = describe(model).target
    if target is None and not rules.are_plain:
        raise SettingError('--id and --alert need a formula with a target, as in "y ~ x".')
    if rules.id is not None and rules.id in (target, rules.weight):
        raise SettingError(
            f"--id {rules.id} is also the target or the weight. Name another column."
        )
    note_scale(model, outputs.original_scale)
    return model


def _warn_of_held_rows(live: LiveModel, rules: Rules) -> None:
    if rules.id is None and len(live.held):
        rows = counted(len(live.held), "row")
        say(f"Warning: {live.path} holds {rows}, which no actual can join without --id COLUMN.")


def _check_job(model: Path, job: Job) -> None:
    if not job.checkpoint_seconds > 0:
        raise SettingError("--checkpoint-seconds must be more than 0.")
    if isinstance(job.source, Topic) and job.source == job.output:
        raise SettingError(f"--input and --output are the same topic, {job.source}.")
    if model == Path("-") or (model.exists() and not model.is_file()):
        raise SettingError(f"{model} cannot hold a model, since it is not a file.")
    if job.rejects == Path("-"):
        raise SettingError("--rejects needs a file. For standard error, give /dev/stderr.")
    source, output = (one if isinstance(one, Path) else None for one in (job.source, job.output))
    for path in (model, output, job.rejects):
        check_output(path)
    check_distinct(
        {"MODEL": model, "--input": source, "--output": output, "--rejects": job.rejects}
    )
    if output and output.suffix.lower() in (".csv", ".tsv", ".parquet", ".xlsx", ".gz"):
        say(f"Warning: {output} gets plain JSON Lines, whatever its name.")


def _summarise(counts: Counter[str], rules: Rules, live: LiveModel) -> None:
    rejected = f", and rejected {counts['rejected']:,}" if counts["rejected"] else ""
    say(f"Answered {counted(counts['answered'], 'row')}, learned {counts['learned']:,}{rejected}.")
    if rules.alert:
        left_out = f", of which {counts['left_out']:,} went unlearned" * bool(rules.skip_alerts)
        say(f"Raised {counted(counts['alerts'], 'alert')}{left_out}.")
    if rules.id is not None:
        totals = f"{live.held.joined:,} joined and {live.held.dropped:,} dropped in all"
        say(f"Holding {counted(len(live.held), 'row')}, with {totals}.")
    note_pooling(live.model)
