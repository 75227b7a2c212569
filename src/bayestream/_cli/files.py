"""The files that a command is given: checked before any work, and models opened and saved."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import Any, NoReturn

import click

import bayestream as bs
from bayestream._cli.messages import announce_compiling, say
from bayestream._core import container
from bayestream._core.errors import FormatError, SettingError
from bayestream._store import checkpoint
from bayestream._store.journal import JournalError, journal_of, refuse_if_pending
from bayestream._store.locking import InUseError, refuse_if_held
from bayestream._tables.feeds import Format

_TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx")


def files_or_pipe(paths: Sequence[str]) -> list[str]:
    """The files given, or standard input if there are none and something is piped in."""
    if not paths and sys.stdin.isatty():
        raise click.UsageError("Give a DATA file, or pipe one in.")
    if paths.count("-") > 1:
        raise click.UsageError("Standard input (-) can be read only once.")
    for path in filter(_is_model, map(Path, paths)):
        raise SettingError(f"{path}: this is a saved model, and not a table.{_where_files_go()}")
    warn_of_repeats(paths)
    return list(paths) or ["-"]


def _is_model(path: Path) -> bool:
    # To look into a pipe would use up its rows. /dev/stdin may be a link to a file.
    if not path.is_file() or path.is_relative_to("/dev"):
        return False
    with path.open("rb") as file:
        return Format.of(file.read(container.OPENING_BYTES)) is Format.MODEL


def _where_files_go() -> str:
    """How this command takes a model and its rows."""
    ways = {
        "source": " MODEL is where the model is kept. Give the rows with --input.",
        "saved": " Give a model with --from, and rows as DATA.",
        "data": " MODEL comes first, and then DATA.",
    }
    return next((ways[name] for name in ways if name in click.get_current_context().params), "")


def warn_of_repeats(paths: Sequence[str | Path]) -> None:
    """Say if a file is given twice, as patterns that overlap will do."""
    for path, count in Counter(Path(path).resolve() for path in paths).most_common(1):
        if count > 1:
            say(f"Warning: {path.name} is given twice, so its rows count twice.")


def check_output(output: Path | None, *inputs: str | Path | None) -> None:
    """Refuse an output that has no folder, or would replace an input."""
    if output is None:
        return
    if not output.parent.is_dir():
        raise SettingError(f"{output}: there is no folder {str(output.parent)!r} to write it in.")
    for path in (Path(one) for one in inputs if one):
        if output.is_file() and path.is_file() and output.samefile(path):
            raise SettingError(f"{output} is also an input, and would be lost. Write it elsewhere.")
        if path.is_dir() and output.resolve().is_relative_to(path.resolve()):
            raise SettingError(
                f"{output} is inside the input {path}, so the next run would read it as data. "
                "Write it elsewhere."
            )


def load_model(path: Path) -> Any:
    """A saved model. A `Grid` with a user's likelihood opens too, but cannot learn."""

    def absent_likelihood(*_: object) -> NoReturn:
        raise SettingError(f"{path} needs its own likelihood function, so only Python can use it.")

    announce_compiling()
    try:
        return bs.load(path)
    except FormatError as error:
        try:
            return bs.load(path, likelihood=absent_likelihood)
        except FormatError:
            raise FormatError(f"{error}{_where_files_go() * (not _is_model(path))}") from None


def check_up_to_date(path: Path | None) -> None:
    """Refuse a model that lacks rows which a killed `serve` had accepted."""
    # While its writer lives, the file is a fair snapshot, and the journal is not ours to open.
    with suppress(InUseError):
        if path:
            refuse_if_held(path)
            refuse_if_pending(path)


def warn_if_behind(path: Path | None) -> None:
    """Say if `serve` may hold rows that the file lacks. A reader takes no lock to find out."""
    if path is None:
        return
    # While SQLite's log is there, only the writer may open the journal.
    if Path(f"{journal_of(path)}-wal").exists():
        say(
            f"Warning: {path} may lack the latest rows: bayestream serve is running on it, and "
            "saves every few seconds, or was killed, and saves when it is started again."
        )
        return
    try:
        refuse_if_pending(path)
    except JournalError as error:
        say(f"Warning: {error}")


def check_model_output(path: Path | None, *inputs: str | None) -> None:
    """Refuse to save a model under a table's name, or over one that `stream` or `serve` needs."""
    if path is None:
        return
    check_output(path, *inputs)
    if path.name == "-" or path.name.lower().removesuffix(".gz").endswith(_TABLE_SUFFIXES):
        raise SettingError(
            f"{path} would hold the model, which is not a table. Name it like model.bayes. "
            "For the coefficients, see --json; for predictions, bayestream predict."
        )
    refuse_if_held(path)
    refuse_if_pending(path)


def save_model(model: Any, path: Path, *sources: Path | None) -> None:
    """Replace a model file, unless a running `stream` or `serve` holds it.

    If the file is among the `sources` of the model, it keeps what those commands noted there, such
    as how far they had read: without it, they would learn the same rows again.
    """
    refuse_if_held(path)
    continues_it = path.resolve() in (source.resolve() for source in sources if source)
    notes = checkpoint.progress_in(container.unpack(path.read_bytes())[0]) if continues_it else {}
    checkpoint.write(path, checkpoint.pack(model, notes))


def check_distinct(roles: Mapping[str, Path | None]) -> None:
    """Refuse files, by their options' names, of which one would overwrite another."""
    files = {
        role: path for role, path in roles.items() if path and (path.is_file() or not path.exists())
    }
    for (role, one), (other_role, other) in combinations(files.items(), 2):
        both_exist = one.exists() and other.exists()
        if one.samefile(other) if both_exist else one.resolve() == other.resolve():
            raise SettingError(
                f"{role} and {other_role} are the same file, {one}. They each need a file of their "
                "own."
            )
