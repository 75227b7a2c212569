"""A model that is always its last snapshot plus its journal, whenever the process ends."""

import hashlib
import json
import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bayestream._core import container, undo
from bayestream._core.errors import Error
from bayestream._core.files import opening
from bayestream._core.words import counted
from bayestream._formula.table import as_table
from bayestream._hosts.live.model import LiveModel
from bayestream._hosts.outputs import Outputs
from bayestream._hosts.row_warnings import RowWarnings, categories
from bayestream._hosts.service import views
from bayestream._hosts.service.batches import ScoredRows, ServerOptions, Submission, replay
from bayestream._hosts.service.messages import RefusalError, Row, as_json, parse_rows
from bayestream._models import interface
from bayestream._models.base import Model
from bayestream._models.loading import model_from
from bayestream._store.journal import Entry, Journal, JournalError, Receipt

# A snapshot is due when the journal is this large, or as large as the model if that is more.
JOURNAL_BYTES = 4 << 20
# The least that a batch counts for, as replaying even one row takes time.
_BATCH_BYTES = 2048
# About the least that a row with an id takes in a request.
_ROW_BYTES = 16
# Where a model file says which journal it goes with, and how much of it the file holds.
_STAMP = "serve"
LOG = logging.getLogger("bayestream")


class DurableModel(LiveModel):
    """Recovers a model, and keeps it durable. For the model's sole writer, one thread at a time.

    A batch is learned first and journalled second, so the journal holds only what has been seen
    to work. If it then cannot be written, the learning is undone.

    Args:
        path: The model's file, which is made if it does not exist.
        new: The model to start from in that case.
        options: The server's options.

    Attributes:
        model: The model with every batch that is on disk, and no other.
        recovered: How many batches the journal held beyond the file at the start.
        pending_bytes: What the batches since the last snapshot count for.
        saved_at: When that snapshot was written, in Unix time.
    """

    def __init__(self, path: Path, new: Model, options: ServerOptions) -> None:
        # A model that cannot be opened is refused before any file is made.
        with opening(path):
            header, arrays = container.unpack(
                path.read_bytes() if path.exists() else new.to_bytes()
            )
            super().__init__(path, model_from(header, arrays), header, options.rules)
        self.options = options
        self._warnings = RowWarnings(LOG.warning)
        self._journal = Journal(path)
        try:
            self._recover(self._position_of(header.get(_STAMP)))
            self.snapshot()
        except BaseException:
            self._journal.close()
            raise

    def _position_of(self, stamp: Any) -> int:
        """How much of the journal the model's file holds."""
        journal = self._journal
        match stamp:
            case {"journal": journal.id, "position": int(position)} if (
                journal.folded <= position <= journal.last
            ):
                return position
        if waiting := journal.last - journal.folded:
            state = "is not the file that they follow" if self.path.exists() else "is gone"
            batches = counted(waiting, "accepted batch", "accepted batches")
            raise JournalError(
                f"{journal.path} holds {batches} of rows, but {self.path} {state}. Put that file "
                "back, or delete the journal to give those rows up."
            )
        journal.start_again()
        return 0

    def _recover(self, start: int) -> None:
        self._position, self.recovered = self._journal.last, self._journal.last - start
        for position, entry in self._journal.after(start):
            try:
                replay(entry, self)
            except Error as error:
                raise JournalError(f"{self._journal.path}, batch {position}: {error}") from None

    def settle(self, batches: Sequence[Submission]) -> bool:
        """Group commit: take each batch whole or not at all. False if nothing was written."""
        if self.pending_bytes >= max(JOURNAL_BYTES, self._model_bytes):
            self.snapshot()
        if self.options.rules.id is not None:
            self.held.reserve(sum(len(batch.body) for batch in batches) // _ROW_BYTES)
        before = self._position
        with undo.all_or_nothing(), self._journal.transaction():
            undo.keep_attributes(self)
            results = [self._take(batch) for batch in batches]
        for batch, (outcome, scored_rows) in zip(batches, results, strict=True):
            batch.outcome, batch.scored_rows = outcome, scored_rows
        return self._position > before

    def _take(self, batch: Submission) -> tuple[Receipt | list[Row] | Error, ScoredRows | None]:
        try:
            with undo.all_or_nothing():
                rows = parse_rows(batch.body)
                if batch.outputs is not None:
                    return self._predict_and_hold(rows, batch.outputs), None
                return self._learn(batch, rows)
        except Error as error:
            return error, None

    def predict(self, body: bytes, outputs: Outputs) -> list[Row]:
        """Predict rows, and hold none."""
        predictions = views.predictions(self.model, rows := parse_rows(body), outputs)
        self._warn_of_labels(rows)
        return predictions

    def _predict_and_hold(self, rows: list[Row], outputs: Outputs) -> list[Row]:
        predictions, entry = self.options.predict_and_hold(self, rows, outputs)
        if entry is not None:
            self._append(entry)
        self._warn_of_labels(rows)
        return predictions

    def _warn_of_labels(self, rows: list[Row]) -> None:
        known = categories(interface.describe(self.model)) if self.model.rows else {}
        # Reading a column would add much to the time of one row, and is seldom needed.
        if any(row.get(name) not in seen for name, seen in known.items() for row in rows):
            self._warnings.of_new_labels(known, as_table(rows))

    def _learn(self, batch: Submission, rows: list[Row]) -> tuple[Receipt, ScoredRows | None]:
        model, options, now = self.model, self.options, time.time()
        fingerprint = _fingerprint(rows) if batch.key else b""
        # The first journals have each key as it was sent, perhaps in quotes.
        for spelling in (batch.key, json.dumps(batch.key)) if batch.key else ():
            if earlier := self._journal.receipt(_digest(spelling), now):
                if earlier.fingerprint != fingerprint:
                    raise RefusalError(409, "This Idempotency-Key has been used for other rows.")
                return earlier, None
        learned, skipped, before = model.rows, model.skipped, interface.describe(model)
        scored_rows = options.learn(self, rows)
        if model.rows - learned < len(rows):
            self._warnings.of_unlearned(before, model, scored_rows.answers.table)
        if model.rows > learned:
            table = scored_rows.answers.table
            self._warnings.of_yes_or_no(model, table, lambda name, at: rows[at].get(name))
        scores = (
            None if options.rules.are_plain else as_json(options.scores(rows, scored_rows.answers))
        )
        counts = model.rows - learned, model.skipped - skipped, model.rows
        receipt = Receipt(fingerprint, *counts, scores)
        self._append(options.entry(batch.body, rows, before, model))
        if batch.key:
            self._journal.keep(_digest(batch.key), now, receipt)
        return receipt, scored_rows

    def _append(self, entry: Entry) -> None:
        self._position += 1
        self.pending_bytes += max(len(entry.body), _BATCH_BYTES)
        self._journal.append(self._position, entry)

    def snapshot(self) -> None:
        """Replace the model's file, and then empty the journal.

        The file says how far into the journal it reaches, so the two commit as one.
        """
        stamp = {"journal": self._journal.id, "position": self._position}
        self.commit(packed := self._packed_with({_STAMP: stamp}))
        self._model_bytes, self.saved_at = len(packed.blob), time.time()
        self._journal.fold(self._position, self.saved_at)
        self.pending_bytes = 0

    def close(self) -> None:
        try:
            if self.pending_bytes:
                self.snapshot()
        finally:
            self._journal.close()


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()[:16]


def _fingerprint(rows: list[Row]) -> bytes:
    """The same for a retry that spaces its JSON or orders its columns otherwise."""
    return _digest(json.dumps(rows, sort_keys=True))
