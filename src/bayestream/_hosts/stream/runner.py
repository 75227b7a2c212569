"""The loop: take a block, predict and learn it, write its lines, and commit now and then.

A checkpoint is taken only between blocks, when the model, the source and the sinks agree.
"""

import time
from collections import Counter
from functools import partial
from pathlib import Path

from bayestream._core.errors import Error, SettingError, setting
from bayestream._core.files import PRIVATE
from bayestream._formula.table import as_table
from bayestream._hosts.live import learner
from bayestream._hosts.live.model import Packed
from bayestream._hosts.row_warnings import RowWarnings
from bayestream._hosts.stream.checkpoints import Checkpoints
from bayestream._hosts.stream.job import Job
from bayestream._hosts.stream.kafka.address import Topic
from bayestream._hosts.stream.sinks import FileSink, PipeSink, Sink, answer_lines, reject_line
from bayestream._hosts.stream.sources import Source, open_file
from bayestream._models import interface
from bayestream._tables.blocks import FileBatch, FileBlock
from bayestream._tables.feeds import is_pipe
from bayestream._tables.header import match_columns
from bayestream._tables.problems import FileError

# Blocks grow while they take less than this, so that a slow model too can stop and commit in time.
_BLOCK_SECONDS = 0.25
_FIRST_LINES, _MOST_LINES = 1 << 8, 1 << 16


def _cell(block: FileBlock, name: str, row: int) -> str:
    position = match_columns(block.names, [name], block.source).get(name)
    return "" if position is None else block.cells(row)[position]


class Runner:
    """One run of a stream.

    Attributes:
        counts: How many rows of this run were `answered`, `learned` and `rejected`; and how many
            were `alerts`, of which some may be `left_out`.
    """

    def __init__(self, job: Job, checkpoints: Checkpoints) -> None:
        if interface.describe(checkpoints.model).combines_rows:
            raise SettingError(
                f"With {setting('combine')}, the rows of a step must come together, which a stream "
                "cannot promise. Use bayestream forecast --from, or send each step to serve."
            )
        self.counts: Counter[str] = Counter()
        self._job, self._checkpoints, self._stop = job, checkpoints, job.stop
        self._warnings = RowWarnings(job.say)
        self._source = self._open_source()
        self._sinks = {"output": self._open_sink(job.output)}
        if job.rejects:
            self._sinks["rejects"] = self._open_sink(job.rejects)
        # Committed before the first line is written, so that a restart knows the files as its own.
        # Until then nothing is saved: a mistyped formula must not leave a model behind.
        self._opening: Packed | None = self._pack()
        self._unsaved_rows, self._has_moved, self._saved_at = 0, False, time.monotonic()
        self._block_lines, self._is_stopping = _FIRST_LINES, False
        # The row that the last failed block was refused for, before which the next block ends.
        self._suspect: int | None = None

    def run(self) -> None:
        """Go on until the input ends or a signal comes, and commit."""
        try:
            with self._stop.listening():
                self._run_and_commit()
        finally:
            self._source.feed.close()
            for sink in self._sinks.values():
                sink.close()

    def _run_and_commit(self) -> None:
        try:
            while self._step():
                self._commit_if_due()
        except Error:
            self._commit()
            raise
        except BrokenPipeError:
            # The model is ahead of its answers. A file's rows can come again; a pipe's cannot.
            if not self._source.can_replay:
                self._commit()
            raise
        self._begin()
        self._commit()

    def _step(self) -> bool:
        """Deal with a block, or wait a moment for one. False when there is no more to do."""
        source = self._source
        if self._stop.signal and source.can_replay:
            return False
        if not self._is_stopping:
            # A pipe is read once more after the signal, for the rows that were sent before it.
            self._is_stopping = bool(self._stop.signal)
            source.top_up()
        is_stopping = self._is_stopping
        if data := source.peek(self._lines_to_take(), is_stopping=bool(self._stop.signal)):
            self._check_sinks()
            self._take(data)
            return True
        if not is_stopping and source.wait():
            return True
        if warning := source.leftover():
            self._job.say(f"Warning: {warning}")
        if is_stopping or not source.feed.changed:
            return False
        self._commit()
        self._source, self._suspect = self._open_source(), None
        source.feed.close()
        return True

    def _lines_to_take(self) -> int:
        lines = min(self._block_lines, self._job.checkpoint_rows - self._unsaved_rows)
        if self._suspect is not None and self._suspect >= self._source.position.file_row:
            lines = min(lines, self._suspect - self._source.position.file_row)
        return max(lines, 1)

    def _take(self, data: bytes) -> None:
        """Answer and learn the records. If one is bad, bisect until it is alone."""
        source, started = self._source, time.monotonic()
        earlier = self._pack(with_earlier=False) if source.may_grow(data) else None
        try:
            batch = source.convert(data)
            lines = self._answer(batch) if len(batch) else b""
        except FileError as fault:
            if data == source.peek(1):
                self._reject(data, fault)
                self._checkpoints.earlier = earlier
            else:
                self._suspect = fault.row
                self._block_lines = max(min(self._block_lines, len(data.splitlines())) // 2, 1)
            return
        source.accept(data, batch)
        self._checkpoints.earlier, self._has_moved = earlier, True
        self._resize_blocks(len(batch), time.monotonic() - started)
        self._write("output", lines, len(batch))

    def _answer(self, batch: FileBatch) -> bytes:
        job, model = self._job, self._checkpoints.model
        before, about = model.rows, interface.describe(model)
        with batch.located(), interface.in_arrival_order():
            table = as_table(batch.data)
            answers = learner.learn(self._checkpoints, table, job.rules, job.outputs.fields)
        if model.rows - before < len(batch):
            self._warnings.of_unlearned(about, model, answers.table)
        if model.rows > before:
            self._warnings.of_yes_or_no(model, answers.table, partial(_cell, batch.block))
        alerts, left_out = len(answers.alerts(job.rules)), int(answers.is_left_out.sum())
        self.counts.update(answered=len(batch), learned=model.rows - before)
        self.counts.update(alerts=alerts, left_out=left_out)
        origins = self._source.origins(batch)
        return answer_lines(self._source.position.rows, origins, batch, answers, job.rules)

    def _resize_blocks(self, rows: int, seconds: float) -> None:
        if seconds > 2 * _BLOCK_SECONDS:
            self._block_lines = max(self._block_lines // 2, 1)
        elif seconds < _BLOCK_SECONDS:
            self._block_lines = min(max(self._block_lines, 2 * rows), _MOST_LINES)

    def _reject(self, record: bytes, fault: FileError) -> None:
        """Send a bad row to the rejects file, or stop at it."""
        if not fault.is_about_a_row:
            raise fault
        row, cell = self._source.position.rows, fault.cell
        fault, place = self._source.placed(fault)
        if "rejects" not in self._sinks:
            advice = (
                f" (This is output row {row}. Those before it are kept. Mend it, or set bad rows "
                "aside with --rejects FILE.)"
            )
            raise FileError(fault.cause + advice, fault.source, fault.row, fault.column, cell)
        if not self.counts["rejected"]:
            self._job.say(f"Warning: {fault} This and other bad rows go to {self._job.rejects}.")
        self._source.pass_over(record)
        self.counts.update(rejected=1)
        self._write("rejects", reject_line(row, place, record, fault), 1)

    def _open_source(self) -> Source:
        if isinstance(self._job.source, Topic):
            from bayestream._hosts.stream.kafka.source import TopicSource

            return TopicSource(self._job.source, self._job, self._checkpoints)
        return open_file(self._job.source, self._job, self._checkpoints)

    def _open_sink(self, path: Path | Topic | None) -> Sink:
        if isinstance(path, Topic):
            from bayestream._hosts.stream.kafka.sink import TopicSink

            return TopicSink(path, self._job)
        if path is None or is_pipe(path):
            return PipeSink(path, self._stop)
        # Rejects are the user's rows as they came.
        mode = PRIVATE if path == self._job.rejects else 0o666
        return FileSink(path, self._checkpoints.mark_in(path), self._job.allow_rotation, mode)

    @property
    def _files(self) -> list[FileSink]:
        return [sink for sink in self._sinks.values() if isinstance(sink, FileSink)]

    def _check_sinks(self) -> None:
        """Open again any file that has been moved or cut, which raises unless that is allowed."""
        for role, sink in self._sinks.items():
            if isinstance(sink, FileSink) and not sink.is_intact():
                self._commit()
                self._sinks[role] = self._open_sink(sink.path)
                sink.close()
                self._opening = self._pack()

    def _write(self, role: str, lines: bytes, rows: int) -> None:
        if not rows:
            return
        self._begin()
        self._unsaved_rows += rows
        sink = self._sinks[role]
        if isinstance(sink, PipeSink) and not self._source.can_replay:
            # From pipe to pipe, the answer to a checkpoint's last row is its receipt.
            self._commit_if_due()
        sink.write(lines)

    def _begin(self) -> None:
        if self._opening is not None:
            self._checkpoints.commit(self._opening)
            self._opening = None
            for file in self._files:
                file.truncate()

    def _pack(self, with_earlier: bool = True) -> Packed:
        self._source.note(self._checkpoints)
        for file in self._files:
            self._checkpoints.note_output(file.path, file.mark)
        return self._checkpoints.pack(with_earlier)

    def _commit_if_due(self) -> None:
        is_late = time.monotonic() - self._saved_at >= self._job.checkpoint_seconds
        if is_late or self._unsaved_rows >= self._job.checkpoint_rows:
            self._commit()

    def _commit(self) -> None:
        # Records that are no rows, such as tombstones, move the position too.
        if self._unsaved_rows or (self._has_moved and self._checkpoints.path.exists()):
            self._begin()
            for sink in self._sinks.values():
                sink.sync()
            self._checkpoints.commit(self._pack())
            self._source.commit()
        self._unsaved_rows, self._has_moved, self._saved_at = 0, False, time.monotonic()
