"""The command line: `commands` parses, and the other modules call and print."""

import atexit
import gc
import io
import os
import sys
from pathlib import Path

from bayestream._cli.commands import command_line
from bayestream._cli.messages import end_quietly_on_signals


def main() -> None:
    """Run the command in `sys.argv`, and exit."""
    end_quietly_on_signals()
    # Importing Numba and SciPy makes many objects that last. Searching them for garbage, as they
    # come and again on leaving, would take a fifth of a short run.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        # A supervisor may start a program with these closed.
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A label that the terminal's encoding lacks must not cost the user the result.
        sys.stdout.reconfigure(errors="backslashreplace")
    command_line(prog_name="bayestream")
