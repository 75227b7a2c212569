"""What the runner asks of an input, and where in a file a stream goes on from."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from bayestream._formula.kinds import Kind
from bayestream._hosts.live.joining import beside_target
from bayestream._hosts.reading import remember, request_for
from bayestream._hosts.stream.checkpoints import Checkpoints
from bayestream._hosts.stream.job import Job
from bayestream._models import interface
from bayestream._tables.blocks import FileBatch
from bayestream._tables.feeds import Feed, FileFeed, PipeFeed, WatchedFeed, is_pipe
from bayestream._tables.options import ReadOptions, Request
from bayestream._tables.problems import FileError
from bayestream._tables.streaming import Roles, StreamReader
from bayestream._tables.text import Position


class Source(StreamReader):
    """A reader whose position goes in the checkpoints.

    This one is of a file or a pipe. Another kind of input is a `Feed` of lines, and a subclass that
    says where each came from.

    Attributes:
        can_replay: Whether rows past a checkpoint can be read again after a crash.
    """

    def __init__(self, feed: Feed, position: Position, job: Job, checkpoints: Checkpoints) -> None:
        super().__init__(feed, position, *_needs(job, checkpoints))
        self._job, self.can_replay = job, not isinstance(feed, PipeFeed)

    def origins(self, batch: FileBatch) -> dict[str, Any]:
        """Further fields for the answers of the rows last converted: where each came from."""
        return {}

    def placed(self, fault: FileError) -> tuple[FileError, dict[str, Any]]:
        """The next record's fault with its place, and that place as fields for the rejects file."""
        row = self.position.file_row
        return FileError(fault.cause, fault.source, row, fault.column), {"file_row": row}

    def note(self, checkpoints: Checkpoints) -> None:
        """Put the position in the next checkpoint."""
        remember(checkpoints.model, self._job.reading, self.position.decisions.spellings)
        if isinstance(self.feed, FileFeed):
            checkpoints.note_input(self.feed.path, self.position)

    def commit(self) -> None:
        """Called once the position is on disk."""


def open_file(path: Path | None, job: Job, checkpoints: Checkpoints) -> Source:
    """A file or a pipe, at the first row that the model has not had.

    This may take the model back a row, if the file's last line has grown.
    """
    if path is None or is_pipe(path):
        return Source(PipeFeed(path, job.reading.encoding), Position(), job, checkpoints)
    return Source(*_resume(job, path, checkpoints), job, checkpoints)


def _resume(job: Job, path: Path, checkpoints: Checkpoints) -> tuple[Feed, Position]:
    saved, latest = checkpoints.position_in(path), checkpoints.latest_position()
    # A file that begins with all that was read of the latest input is that input, renamed.
    known = filter(None, [latest] if latest == saved else [latest, saved])
    for position in sorted(known, key=lambda one: one.mark, reverse=True):
        feed = WatchedFeed(path, job.reading.encoding, job.follow)
        if not position.mark.is_reached_by(feed.take):
            feed.close()
            continue
        feed.fill(1)
        if position is latest and checkpoints.earlier and (feed.pending or job.follow):
            feed.close()
            checkpoints.go_back()
            return _resume(job, path, checkpoints)
        job.say(f"Going on from row {position.rows:,} of {path}.")
        return feed, position
    if saved and not job.allow_rotation:
        raise FileError(
            f"it has been replaced, truncated or edited since its first {saved.rows:,} rows were "
            "read. If it now holds new rows, give --allow-rotation to read it from its start.",
            str(path),
        )
    if latest:
        job.say(f"Reading {path} from its start, as a new input.")
    return WatchedFeed(path, job.reading.encoding, job.follow), Position()


def _needs(job: Job, checkpoints: Checkpoints) -> tuple[Request, ReadOptions, Roles]:
    """What to read of an input and how, for the model as it now stands."""
    model, rules, reading = checkpoints.model, job.rules, job.reading
    request = request_for(model, learning=True, weight=rules.weight)
    if rules.id is not None:
        kinds = {**request.kinds, rules.id: request.kinds.get(rules.id, Kind.CATEGORY)}
        left_out = tuple(name for name in request.left_out if name != rules.id)
        request = replace(request, kinds=kinds, left_out=left_out)
        # An actual, with its blank inputs, may happen to equal the sum of those above it.
        reading = replace(reading, keep_totals=True)
    about = interface.describe(model)
    outcome = [*filter(None, [about.target]), *beside_target(about, rules)]
    is_trained = model.rows > 0 or len(checkpoints.held) > 0
    return request, reading, Roles(outcome, rules.id, is_trained)
