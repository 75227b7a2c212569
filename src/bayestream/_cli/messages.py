"""What the command line prints and says on standard error, and how it ends."""

import json
import math
import os
import re
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import click

from bayestream._core.errors import DataWarning, Error
from bayestream._core.words import counted
from bayestream._tables.problems import FileWarning

BAD_INPUT = 2
# What a shell adds to the number of the signal that ended a program, and its sum for SIGPIPE.
ENDED_BY_SIGNAL, _PIPE_CLOSED = 128, 141
# A process that runs for months says a like warning again after this long.
_QUIET_SECONDS, _MOST_REMEMBERED = 600, 1000
_FIGURES = re.compile(r"\d[-\d.,:T]*")
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """The text with control characters spelled out, so that a label cannot drive the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def say(message: str) -> None:
    """Write a line to standard error."""
    print(printable(message), file=sys.stderr, flush=True)


def print_lines(lines: Iterable[str]) -> None:
    click.echo(printable("\n".join(lines)))


def print_json(result: object) -> None:
    click.echo(json.dumps(result, indent=2))


class _WarningLines:
    """Says each warning once, though a model gives it for every block, with new figures."""

    def __init__(self) -> None:
        self._said: dict[str, tuple[str, float]] = {}

    def show(self, message: Warning | str, *_: object, **__: object) -> None:
        text, now = str(message), time.monotonic()
        # The reader warns once a file itself, and files often differ only in a number.
        gist = text if isinstance(message, FileWarning) else _FIGURES.sub("", text)
        earlier, when = self._said.get(gist, ("", -math.inf))
        if text != earlier and now - when > _QUIET_SECONDS:
            if len(self._said) >= _MOST_REMEMBERED:
                self._said.clear()
            self._said[gist] = text, now
            say(f"Warning: {text}")


def end_quietly_on_signals() -> None:
    """Let Ctrl-C and SIGTERM unwind the command, so that no half-written file stays behind."""
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda number, _frame: sys.exit(ENDED_BY_SIGNAL + number))


@cache
def announce_compiling() -> None:
    """On a terminal, explain the wait if Numba comes to compile a kernel. This imports Numba."""
    if not sys.stderr.isatty():
        return
    from bayestream._jit.notice import on_first_compilation

    on_first_compilation(
        lambda: say(
            "Compiling for this machine, which can take a minute. The result is kept, so the next "
            "run starts at once."
        )
    )


@contextmanager
def reporting() -> Iterator[None]:
    """Show warnings as plain lines, and end on bad input with a message and no traceback."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", DataWarning)
            warnings.showwarning = _WarningLines().show
            yield
            sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes standard output again as it exits, and would complain of the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(_PIPE_CLOSED)
    except Error as error:
        say(f"Error: {error}")
        sys.exit(BAD_INPUT)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        say(f"Error: {where}{error.strerror or error}")
        sys.exit(BAD_INPUT)


@contextmanager
def progress_bar(verb: str, *, shown: bool = True) -> Iterator[Callable[[int, float | None], None]]:
    """A function to call with the rows done and their share of all. On a terminal, it draws."""
    if not (shown and sys.stderr.isatty()):
        yield lambda rows, share: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(verb, total=None)
        yield lambda rows, share: bar.update(
            task,
            description=f"{verb} {counted(rows, 'row')}",
            completed=share,
            total=None if share is None else 1,
        )


def has_room_for_bar(output: Path | None) -> bool:
    """Whether rows go elsewhere than the terminal, where a bar would be drawn among them."""
    return bool(output) or not sys.stdout.isatty()
