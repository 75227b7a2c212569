"""The write-ahead log of `serve`: batches not yet in the model's file, and idempotency keys.

docs/live-files.md gives the layout.
"""

import secrets
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from bayestream._core.errors import Error

KEY_SECONDS, MOST_KEYS = 24 * 60 * 60, 1_000_000

# Only the model's sole writer opens the journal, so SQLite can do without shared memory.
_CONNECTION = """
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA journal_size_limit = 1048576;
    PRAGMA wal_autocheckpoint = 256;
"""
# Each script makes the next version from the one before.
_LAYOUTS = (
    """
    PRAGMA auto_vacuum = FULL;
    PRAGMA journal_mode = WAL;
    BEGIN;
    CREATE TABLE origin (id TEXT NOT NULL, folded INTEGER NOT NULL);
    INSERT INTO origin VALUES ('', 0);
    CREATE TABLE batches (position INTEGER PRIMARY KEY, body BLOB NOT NULL, weight TEXT);
    CREATE TABLE receipts (
        key BLOB UNIQUE, time REAL, fingerprint BLOB, learned INTEGER, skipped INTEGER, rows INTEGER
    );
    PRAGMA user_version = 1;
    COMMIT;
""",
    """
    BEGIN;
    ALTER TABLE batches ADD COLUMN terms TEXT;
    ALTER TABLE receipts ADD COLUMN scores BLOB;
    PRAGMA user_version = 2;
    COMMIT;
""",
)


class JournalError(Error):
    """The journal cannot be read or written, or does not go with the model's file."""


class Entry(NamedTuple):
    """A batch in the journal.

    Attributes:
        body: The request's, or rows that were predicted and held.
        weight: The column of weights.
        terms: As JSON, any further options that it was taken under.
    """

    body: bytes
    weight: str | None
    terms: str | None


class Receipt(NamedTuple):
    """What became of a batch.

    Attributes:
        fingerprint: A hash of its rows, to tell a retry from another use of the same key.
        learned: How many of its rows were learned.
        skipped: How many were passed over for a missing value.
        rows: The model's rows afterwards.
        scores: The answer's `scores` as JSON, if it had them.
    """

    fingerprint: bytes
    learned: int
    skipped: int
    rows: int
    scores: bytes | None


def journal_of(model: Path) -> Path:
    target = model.resolve()
    return target.with_name(f"{target.name}.journal")


def refuse_if_pending(model: Path) -> None:
    """Raise if a `serve` that has ended left acknowledged rows that the model's file lacks."""
    path = journal_of(model)
    if not path.exists() or not path.stat().st_size:
        return
    # With no log to recover, looking needs no right to write.
    with closing(Journal(model, frozen=not Path(f"{path}-wal").exists())) as journal:
        if journal.last > journal.folded:
            raise JournalError(
                f"{journal.path} holds rows that bayestream serve accepted, and that are not yet "
                f"in {model}. Start serve on the model and stop it again, to save them. To give "
                "them up, delete the journal."
            )


class Journal:
    """Batches in the order they were learned, numbered from 1. For one thread at a time.

    Args:
        model: The model's file.
        frozen: Only read the journal, and take no lock.

    Attributes:
        id: Made anew whenever the journal starts on another model.
        folded: The position of the last batch that a saved model took over.
    """

    def __init__(self, model: Path, frozen: bool = False) -> None:
        self.path = journal_of(model)
        if not self.path.exists():
            # It holds raw rows, so it is the owner's alone. SQLite gives its log the same mode.
            self.path.touch(0o600)
        address = f"{self.path.as_uri()}?immutable={frozen:d}"
        with self._explained():
            self._database = sqlite3.connect(
                address, uri=True, timeout=1, isolation_level=None, check_same_thread=False
            )
            try:
                self._open(frozen)
            except BaseException:
                self._database.close()
                raise

    def _open(self, frozen: bool) -> None:
        self._database.executescript(_CONNECTION)
        (version,) = self._database.execute("PRAGMA user_version").fetchone()
        if version > len(_LAYOUTS):
            raise JournalError(f"{self.path} is from a newer release. Upgrade bayestream.")
        for script in () if frozen and version else _LAYOUTS[version:]:
            self._database.executescript(script)
        self.id, self.folded = self._database.execute("SELECT id, folded FROM origin").fetchone()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise JournalError(f"{self.path}: {error}.") from error

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All that is written in the block is on disk when it ends, or else none of it is."""
        with self._explained(), self._database:
            self._database.execute("BEGIN")
            yield

    @property
    def last(self) -> int:
        """The position of the latest batch."""
        with self._explained():
            (last,) = self._database.execute("SELECT max(position) FROM batches").fetchone()
        return int(last or self.folded)

    def after(self, position: int) -> list[tuple[int, Entry]]:
        """Each later batch, with its position."""
        query = "SELECT position, body, weight, terms FROM batches WHERE position > ? ORDER BY 1"
        with self._explained():
            return [(at, Entry(*rest)) for at, *rest in self._database.execute(query, [position])]

    def append(self, position: int, entry: Entry) -> None:
        """Within a transaction, add a batch."""
        self._database.execute("INSERT INTO batches VALUES (?, ?, ?, ?)", [position, *entry])

    def receipt(self, key: bytes, now: float) -> Receipt | None:
        """Within a transaction, what became of the batch that came with this key."""
        query = f"SELECT {', '.join(Receipt._fields)} FROM receipts WHERE key = ? AND time > ?"
        found = self._database.execute(query, [key, now - KEY_SECONDS]).fetchone()
        if found is None:
            return None
        receipt = Receipt(*found)
        return receipt._replace(scores=receipt.scores and zlib.decompress(receipt.scores))

    def keep(self, key: bytes, now: float, receipt: Receipt) -> None:
        """Within a transaction, note what became of the batch that came with this key."""
        scores = receipt.scores and zlib.compress(receipt.scores, level=1)
        statement = "INSERT OR REPLACE INTO receipts VALUES (?, ?, ?, ?, ?, ?, ?)"
        self._database.execute(statement, [key, now, *receipt[:-1], scores])

    def fold(self, position: int, now: float) -> None:
        """Drop the batches up to a position, which a saved model now holds, and the old keys."""
        # Receipts lie in the order of their times, so this reads only those that it drops.
        oldest_kept = """max(
            coalesce((SELECT rowid FROM receipts WHERE time > ? ORDER BY rowid LIMIT 1), 1e18),
            (SELECT max(rowid) FROM receipts) - ? + 1
        )"""
        with self.transaction():
            self._database.execute("DELETE FROM batches WHERE position <= ?", [position])
            self._database.execute("UPDATE origin SET folded = ?", [position])
            self._database.execute(
                f"DELETE FROM receipts WHERE rowid < {oldest_kept}", [now - KEY_SECONDS, MOST_KEYS]
            )
        self.folded = position

    def start_again(self) -> None:
        """Begin on another model, which has not seen the batches that the keys stand for."""
        new = secrets.token_hex(16)
        with self.transaction():
            self._database.execute("DELETE FROM receipts")
            self._database.execute("UPDATE origin SET id = ?, folded = 0", [new])
        self.id, self.folded = new, 0

    def close(self) -> None:
        self._database.close()
