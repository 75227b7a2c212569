"""Every command's options and help.

The module that does a command's work is imported only when it runs, so that `--help` does not wait
for NumPy.
"""

from functools import partial
from pkgutil import resolve_name
from typing import Any

import click

from bayestream._cli import options
from bayestream._cli.messages import reporting
from bayestream._cli.options import DATA_FILE, INPUT_FILE, OUTPUT_FILE, POSITIVE_COUNT, Option
from bayestream._cli.settings import as_typed, one_target, whole_number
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


def _command(name: str, work: str, text: str, *params: click.Parameter, **more: Any) -> None:
    """Add a command. `work` names a module of this package, and the function there to call."""

    def run(**given: Any) -> None:
        for group, maker in options.GROUPS.items():
            if names := [str(p.name) for p in command.params if getattr(p, "group", "") == group]:
                given[group] = resolve_name(maker)(**{name: given.pop(name) for name in names})
        resolve_name(f"bayestream._cli.{work}")(**given)

    command = click.Command(name, callback=run, params=list(params), help=text, **more)
    command_line.add_command(command)


_GO_ON = Option("--from saved MODEL", "Go on from a saved model.", INPUT_FILE)

_command(
    "fit",
    "fit:run",
    """Learn from files, and print the coefficients.

    DATA is CSV, TSV, JSON Lines, xlsx, Parquet or a folder of Parquet; text may be gzipped. With -
    or no file, it is standard input.
    """,
    options.DATA,
    Option("-o --output MODEL", "Save the model.", OUTPUT_FILE),
    _GO_ON,
    *options.MODEL,
    options.LEVEL,
    options.JSON,
    *options.READING,
)
_command(
    "predict",
    "predict:run",
    """Add a prediction and its interval to each row.

    The output has the columns of DATA, then mean, std, lower and upper. With - or no file, DATA is
    standard input.
    """,
    options.SAVED_MODEL,
    options.DATA,
    Option(
        "-o --output FILE",
        "Write to a .csv, .tsv, .jsonl or .parquet file. Text may end in .gz.",
        OUTPUT_FILE,
    ),
    Option(
        "--format output_format csv|tsv|jsonl|parquet",
        "The output's format.  [default: by the suffix of -o, or csv]",
    ),
    Option("--prefix TEXT", "Put this before the name of each new column.", default=""),
    *options.OUTPUTS,
    Option("--explain", "Add the baseline and each term's effect, which sum to the curve."),
    options.ALERT,
    *options.READING,
)
_command(
    "forecast",
    "forecast:run",
    """Forecast one series, or many, with a band.

    \b
    bayestream forecast sales.csv -f sales --time month --by item --horizon 12

    DATA may be in any order. The output has the keys, the time, then mean, std, lower and upper.
    With --from, DATA is optional, and holds only the rows that are new.
    """,
    options.DATA,
    *options.grouped(
        "model_options",
        Option(
            "-f --formula FORMULA",
            'The target, as in sales; or with inputs that are known ahead, "sales ~ price".',
            one_target,
        ),
        Option("--time COLUMN", "The column of dates or whole numbers."),
        options.BY,
    ),
    Option("--horizon STEPS", "Forecast so many steps ahead.", options.STEPS),
    Option(
        "--future FILE",
        "Forecast these rows, which have the keys, the time and any inputs.",
        DATA_FILE,
    ),
    Option(
        "--origin own|latest",
        "Start each series after its own last row, or after the latest of any.  [default: own; "
        "latest with --absent zero or --total]",
    ),
    Option(
        "--total totals COLUMN,...|all",
        "Add rows for the sum of each value of these --by columns, or of all series. Repeatable.",
        str,
        multiple=True,
    ),
    *options.grouped("model_options", *options.SERIES),
    *options.OUTPUTS,
    Option(
        "-o --output FILE",
        "Write to a .csv, .tsv, .jsonl or .parquet file.  [default: CSV on standard output]",
        OUTPUT_FILE,
    ),
    Option("--plot FILE", "Draw a .png, .svg or .pdf fan chart.", OUTPUT_FILE),
    Option("--save MODEL", "Save the model.", OUTPUT_FILE),
    _GO_ON,
    *options.WIDE,
    *options.READING,
)
_command(
    "merge",
    "merge:run",
    "Combine models into one that has seen all their rows.",
    click.Argument(["paths"], metavar="MODEL...", nargs=-1, required=True, type=INPUT_FILE),
    Option("-o --output MODEL", "Where to save the merged model.", OUTPUT_FILE, required=True),
)
_command(
    "show",
    "show:run",
    "Print a saved model, a difference, or a group's effects.",
    options.SAVED_MODEL,
    options.KEY,
    Option(
        "--difference A B",
        "Print the curve at the inputs A less that at B, as in arm=B arm=A. Commas part inputs.",
        options.inputs,
        nargs=2,
    ),
    Option(
        "--over FILE",
        "Average the difference over these rows, on the outcome's own scale.",
        DATA_FILE,
    ),
    Option("--relative", "Give the difference as a share of B: the lift."),
    Option("--anytime", "Give intervals that hold however often you look."),
    Option("--effects GROUP", "Print the effect of each level of a term such as (1 | GROUP)."),
    options.LEVEL,
    options.JSON,
    *options.READING,
)
_command(
    "evaluate",
    "evaluate:run",
    """Predict each row before learning it, and say how well the intervals held.

    The rows must be in the order they happened. --delay works with any model here. With - or no
    file, DATA is standard input.
    """,
    options.DATA,
    Option("--from saved MODEL", "Start from a saved model, which is left as it is.", INPUT_FILE),
    options.FORMULAS,
    *options.MODEL_BUT_FORMULA,
    Option(
        "--warm-up ROWS", "Learn the first rows without scoring them.", options.COUNT, default=0
    ),
    Option("--split COLUMN", "Give the scores for each label of this column too."),
    Option(
        "--horizon STEPS",
        "Back-test from rolling origins, at each lead up to this. It implies --forecaster.",
        options.STEPS,
        is_eager=True,  # A formula's check depends on it.
    ),
    Option("--report FILE.html", "Write a page of pictures too.", OUTPUT_FILE),
    Option(
        "-o --output FILE",
        "Write every forecast of a back-test to a .csv, .tsv, .jsonl or .parquet file.",
        OUTPUT_FILE,
    ),
    options.LEVEL,
    options.ORIGINAL_SCALE,
    options.JSON,
    *options.WIDE,
    *options.READING,
    short_help="Replay rows, and say how well the intervals held.",
)
_command(
    "plot",
    "pictures:plot",
    """Draw a saved model: by default, its mean and bands among the rows of DATA.

    One input varies, and the rest stay at their typical values in DATA; over time, each row has its
    own. With - or no file, DATA is standard input.
    """,
    options.SAVED_MODEL,
    options.DATA,
    Option(
        "-o --output FILE", "The picture: a .png, .svg or .pdf file.", OUTPUT_FILE, required=True
    ),
    Option(
        "--kind band|effects|curves|likelihoods|coefficients|grid",
        "What to draw. For coefficients and grid, give no DATA.",
        default="band",
    ),
    *options.VIEW,
    Option(
        "--term terms NAME",
        "With --kind effects, a term or a group to draw. Repeatable.",
        multiple=True,
    ),
    options.KEY,
    options.LEVEL,
    Option("--dpi N", "Pixels an inch.", whole_number(20, 1200), default=200),
    *options.READING,
    short_help="Draw a saved model.",
)
_command(
    "animate",
    "pictures:animate",
    """Film a model's band tightening as it learns the rows of DATA.

    There is a frame for each early row and then ever fewer, so a million rows make a short film.
    With - or no file, DATA is standard input.
    """,
    options.DATA,
    Option(
        "-o --output FILE",
        "The film: a .mp4 or .gif file, or NAME.png for frames NAME-0001.png and so on.",
        OUTPUT_FILE,
        required=True,
    ),
    Option(
        "--from saved MODEL",
        "Start from a saved model, such as a Grid. The file is not changed.",
        INPUT_FILE,
    ),
    *options.MODEL,
    *options.VIEW,
    options.LEVEL,
    Option("--frames N", "The most frames.", default=48),
    Option("--fps N", "Frames a second.", default=6.0),
    Option("--dpi N", "Pixels an inch.", default=100),
    Option("--curves N", "Draw this many posterior curves too.", default=0),
    *options.READING,
)
_command(
    "stream",
    "live:stream",
    """Predict each row, then learn it, for as long as rows come.

    Writes a JSON line for each row: row, mean, std, lower and upper. MODEL is created if need be,
    and saved as the stream goes. From a file or a topic to a file, the same command goes on after
    any crash, with no row lost or repeated.
    """,
    options.LIVE_MODEL,
    Option(
        "--input source SOURCE",
        "A file of CSV or JSON Lines, or kafka://HOST:PORT/TOPIC.  [default: standard input]",
        partial(options.file_or_topic, INPUT_FILE),
    ),
    Option(
        "-o --output SINK",
        "A file or a Kafka topic for the predictions, as JSON Lines.  [default: standard output]",
        partial(options.file_or_topic, OUTPUT_FILE),
    ),
    Option("--follow", "At the end of the input, wait for more rows."),
    Option(
        "--rejects FILE",
        "Write bad rows here and go on, instead of stopping at the first.",
        OUTPUT_FILE,
    ),
    Option("--checkpoint-rows N", "Save after this many rows.", POSITIVE_COUNT, default=1_000_000),
    Option("--checkpoint-seconds S", "Save after this long, if there are new rows.", default=5.0),
    Option(
        "--allow-rotation",
        "Read a replaced input from its start, and begin a moved or emptied output afresh.",
    ),
    Option(
        "--kafka-config FILE",
        "The Kafka client's properties, such as its password, as lines of name=value.",
        INPUT_FILE,
    ),
    *options.RULES,
    *options.MODEL,
    *options.OUTPUTS,
    *options.READING,
    # They are refused later, with advice.
    context_settings={"allow_extra_args": True},
)
_command(
    "serve",
    "live:serve",
    """Learn and predict over HTTP, and lose no row that was acknowledged.

    MODEL is made if it does not exist, and otherwise goes on from where it was, even after a crash.
    POST {"rows": [{...}]} to /learn or /predict, or open / in a browser.
    """,
    options.LIVE_MODEL,
    Option(
        "--host ADDRESS",
        "The address to listen on. Any but loopback needs a token in BAYESTREAM_TOKEN.",
        default="127.0.0.1",
    ),
    Option("--port N", "0 picks one.", whole_number(0, 65535), default=8000),
    *options.RULES,
    *options.MODEL,
    *options.OUTPUTS,
    short_help="Learn and predict over HTTP.",
)
_command(
    "compile",
    "compiling:run",
    """Compile the models for this machine now, so that no later run waits.

    Run it while building a container's image. KIND is Regression, GLM, Adaptive, Forecaster or
    Grid; by default, all of them. The result is kept in NUMBA_CACHE_DIR, if that is set.
    """,
    click.Argument(["kinds"], metavar="[KIND]...", nargs=-1),
    short_help="Compile the models now, so that no later run waits.",
)
