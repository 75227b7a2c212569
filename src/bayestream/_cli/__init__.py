"""The command line. Each command is a module that imports what is heavy only when it runs."""

import atexit
import gc
import io
import os
import sys
from pathlib import Path
from typing import Any

import click

from bayestream._cli import (
    animate,
    compiling,
    evaluate,
    fit,
    forecast,
    merge,
    options,
    plot,
    predict,
    serve,
    show,
    stream,
)
from bayestream._cli.messages import end_quietly_on_signals, reporting
from bayestream._cli.settings import as_typed
from bayestream._core.errors import spelling_settings


class _Commands(click.Group):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if command := super().get_command(ctx, cmd_name):
            options.offer_registered_kinds(command)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        # Not `ctx.with_resource`: click 8.2 does not show a resource the exception.
        with spelling_settings(as_typed), reporting():
            return super().invoke(ctx)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="bayestream", message="%(package)s %(version)s")
def command_line() -> None:
    """Bayesian regression on streams: fit a file, predict with intervals, merge and resume.

    \b
    bayestream fit sales.csv -f "sales ~ price + store" -o sales.bayes
    bayestream predict sales.bayes next_week.csv
    """


command_line.add_command(fit.fit)
command_line.add_command(predict.predict)
command_line.add_command(forecast.forecast)
command_line.add_command(merge.merge)
command_line.add_command(show.show)
command_line.add_command(evaluate.evaluate)
command_line.add_command(plot.plot)
command_line.add_command(animate.animate)
command_line.add_command(stream.stream)
command_line.add_command(serve.serve)
command_line.add_command(compiling.compile_kernels)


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
