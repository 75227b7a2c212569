"""Every command's options and help.

The module that does a command's work is imported only when it runs, so that `--help` does not wait
for NumPy.
"""

from importlib import import_module
from pathlib import Path
from typing import Any

import click

from bayestream._cli import options
from bayestream._cli.messages import reporting
from bayestream._cli.settings import as_typed, one_target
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


def _work(module: str) -> Any:
    return import_module(f"bayestream._cli.{module}")


@command_line.command()
@options.data_argument
@options.output_option("Save the model.", "MODEL")
@options.from_option("Go on from a saved model.")
@options.model_options
@options.level_option
@options.json_option
@options.reading_options
def fit(**given: Any) -> None:
    """Learn from files, and print the coefficients.

    DATA is CSV, TSV, JSON Lines, xlsx, Parquet or a folder of Parquet; text may be gzipped. With -
    or no file, it is standard input.
    """
    _work("fit").run(**given)


@command_line.command()
@options.model_argument
@options.data_argument
@options.output_option("Write to a .csv, .tsv, .jsonl or .parquet file. Text may end in .gz.")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["csv", "tsv", "jsonl", "parquet"], case_sensitive=False),
    help="The output's format.  [default: by the suffix of -o, or csv]",
)
@click.option("--prefix", default="", help="Put this before the name of each new column.")
@options.output_options
@click.option(
    "--explain",
    is_flag=True,
    help="Add the baseline and each term's effect, which sum to the curve.",
)
@options.alert_option
@options.reading_options
def predict(**given: Any) -> None:
    """Add a prediction and its interval to each row.

    The output has the columns of DATA, then mean, std, lower and upper. With - or no file, DATA is
    standard input.
    """
    _work("predict").run(**given)


@command_line.command()
@options.data_argument
@click.option(
    "-f",
    "--formula",
    metavar="FORMULA",
    callback=options.parsed_by(one_target),
    help='The target, as in sales; or with inputs that are known ahead, "sales ~ price".',
)
@click.option("--time", metavar="COLUMN", help="The column of dates or whole numbers.")
@options.by_option
@click.option(
    "--horizon", type=click.IntRange(min=1), metavar="STEPS", help="Forecast so many steps ahead."
)
@click.option(
    "--future",
    type=options.DATA_FILE,
    metavar="FILE",
    help="Forecast these rows, which have the keys, the time and any inputs.",
)
@click.option(
    "--origin",
    type=click.Choice(["own", "latest"]),
    help="Start each series after its own last row, or after the latest of any.  [default: own; "
    "latest with --absent zero or --total]",
)
@click.option(
    "--total",
    "totals",
    multiple=True,
    metavar="COLUMN,...|all",
    help="Add rows for the sum of each value of these --by columns, or of all series. Repeatable.",
)
@options.series_options
@options.output_options
@options.output_option(
    "Write to a .csv, .tsv, .jsonl or .parquet file.  [default: CSV on standard output]"
)
@click.option(
    "--plot", type=options.OUTPUT_FILE, metavar="FILE", help="Draw a .png, .svg or .pdf fan chart."
)
@click.option("--save", type=options.OUTPUT_FILE, metavar="MODEL", help="Save the model.")
@options.from_option("Go on from a saved model.")
@options.wide_option
@options.reading_options
def forecast(**given: Any) -> None:
    """Forecast one series, or many, with a band.

    \b
    bayestream forecast sales.csv -f sales --time month --by item --horizon 12

    DATA may be in any order. The output has the keys, the time, then mean, std, lower and upper.
    With --from, DATA is optional, and holds only the rows that are new.
    """
    _work("forecast").run(**given)


@command_line.command()
@click.argument("paths", metavar="MODEL...", nargs=-1, required=True, type=options.MODEL_FILE)
@options.output_option("Where to save the merged model.", "MODEL", required=True)
def merge(**given: Any) -> None:
    """Combine models into one that has seen all their rows."""
    _work("merge").run(**given)


@command_line.command()
@options.model_argument
@options.key_option
@click.option(
    "--difference",
    nargs=2,
    metavar="A B",
    callback=options.parsed_by(options.inputs),
    help="Print the curve at the inputs A less that at B, as in arm=B arm=A. Commas part inputs.",
)
@click.option(
    "--over",
    type=options.DATA_FILE,
    metavar="FILE",
    help="Average the difference over these rows, on the outcome's own scale.",
)
@click.option("--relative", is_flag=True, help="Give the difference as a share of B: the lift.")
@click.option("--anytime", is_flag=True, help="Give intervals that hold however often you look.")
@click.option(
    "--effects",
    metavar="GROUP",
    help="Print the effect of each level of a term such as (1 | GROUP).",
)
@options.level_option
@options.json_option
@options.reading_options
def show(**given: Any) -> None:
    """Print a saved model, a difference, or a group's effects."""
    _work("show").run(**given)


@command_line.command(short_help="Replay rows, and say how well the intervals held.")
@options.data_argument
@options.from_option("Start from a saved model, which is left as it is.")
@options.rival_model_options
@click.option(
    "--warm-up",
    type=click.IntRange(min=0),
    default=0,
    metavar="ROWS",
    help="Learn the first rows without scoring them.",
)
@click.option(
    "--split", metavar="COLUMN", help="Give the scores for each label of this column too."
)
@click.option(
    "--horizon",
    type=click.IntRange(min=1),
    metavar="STEPS",
    help="Back-test a forecaster from rolling origins, at each lead up to this.",
)
@click.option(
    "--report", type=options.OUTPUT_FILE, metavar="FILE.html", help="Write a page of pictures too."
)
@options.output_option(
    "Write every forecast of a back-test to a .csv, .tsv, .jsonl or .parquet file."
)
@options.level_option
@options.original_scale_option
@options.json_option
@options.wide_option
@options.reading_options
def evaluate(**given: Any) -> None:
    """Predict each row before learning it, and say how well the intervals held.

    The rows must be in the order they happened. --delay works with any model here. With - or no
    file, DATA is standard input.
    """
    _work("evaluate").run(**given)


@command_line.command(short_help="Draw a saved model.")
@options.model_argument
@options.data_argument
@options.output_option("The picture: a .png, .svg or .pdf file.", required=True)
@click.option(
    "--kind",
    type=click.Choice(
        ["band", "effects", "curves", "likelihoods", "coefficients", "grid"], case_sensitive=False
    ),
    default="band",
    show_default=True,
    help="What to draw. For coefficients and grid, give no DATA.",
)
@options.view_options
@click.option(
    "--term",
    "terms",
    multiple=True,
    metavar="NAME",
    help="With --kind effects, a term or a group to draw. Repeatable.",
)
@options.key_option
@options.level_option
@click.option(
    "--dpi", type=click.IntRange(20, 1200), default=200, show_default=True, help="Pixels an inch."
)
@options.reading_options
def plot(**given: Any) -> None:
    """Draw a saved model: by default, its mean and bands among the rows of DATA.

    One input varies, and the rest stay at their typical values in DATA; over time, each row has its
    own. With - or no file, DATA is standard input.
    """
    _work("pictures").plot(**given)


@command_line.command()
@options.data_argument
@options.output_option(
    "The film: a .mp4 or .gif file, or NAME.png for frames NAME-0001.png and so on.", required=True
)
@options.from_option("Start from a saved model, such as a Grid. The file is not changed.")
@options.model_options
@options.view_options
@options.level_option
@click.option("--frames", default=48, show_default=True, metavar="N", help="The most frames.")
@click.option("--fps", default=6.0, show_default=True, metavar="N", help="Frames a second.")
@click.option("--dpi", default=100, show_default=True, metavar="N", help="Pixels an inch.")
@click.option("--curves", default=0, metavar="N", help="Draw this many posterior curves too.")
@options.reading_options
def animate(**given: Any) -> None:
    """Film a model's band tightening as it learns the rows of DATA.

    There is a frame for each early row and then ever fewer, so a million rows make a short film.
    With - or no file, DATA is standard input.
    """
    _work("pictures").animate(**given)


@command_line.command()
@click.argument("path", metavar="MODEL", type=options.OUTPUT_FILE)
@click.option(
    "--input",
    "source",
    callback=options.file_or_topic(click.Path(exists=True, dir_okay=False)),
    default="-",
    metavar="SOURCE",
    help="A file of CSV or JSON Lines, or kafka://HOST:PORT/TOPIC.  [default: standard input]",
)
@click.option(
    "-o",
    "--output",
    callback=options.file_or_topic(options.OUTPUT_FILE),
    default="-",
    metavar="SINK",
    help="A file or a Kafka topic for the predictions, as JSON Lines.  [default: standard output]",
)
@click.option("--follow", is_flag=True, help="At the end of the input, wait for more rows.")
@click.option(
    "--rejects",
    type=options.OUTPUT_FILE,
    metavar="FILE",
    help="Write bad rows here and go on, instead of stopping at the first.",
)
@click.option(
    "--checkpoint-rows",
    type=click.IntRange(min=1),
    default=1_000_000,
    show_default=True,
    metavar="N",
    help="Save after this many rows.",
)
@click.option(
    "--checkpoint-seconds",
    type=float,
    default=5,
    show_default=True,
    metavar="S",
    help="Save after this long, if there are new rows.",
)
@click.option(
    "--allow-rotation",
    is_flag=True,
    help="Read a replaced input from its start, and begin a moved or emptied output afresh.",
)
@click.option(
    "--kafka-config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="FILE",
    help="The Kafka client's properties, such as its password, as lines of name=value.",
)
@options.rules_options
@options.model_options
@options.output_options
@options.reading_options
def stream(**given: Any) -> None:
    """Predict each row, then learn it, for as long as rows come.

    Writes a JSON line for each row: row, mean, std, lower and upper. MODEL is created if need be,
    and saved as the stream goes. From a file or a topic to a file, the same command goes on after
    any crash, with no row lost or repeated.
    """
    _work("stream").run(**given)


@command_line.command(short_help="Learn and predict over HTTP.")
@click.argument("path", metavar="MODEL", type=options.OUTPUT_FILE)
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. Any but loopback needs a token in BAYESTREAM_TOKEN.",
)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 picks one."
)
@options.rules_options
@options.model_options
@options.output_options
def serve(**given: Any) -> None:
    """Learn and predict over HTTP, and lose no row that was acknowledged.

    MODEL is made if it does not exist, and otherwise goes on from where it was, even after a crash.
    POST {"rows": [{...}]} to /learn or /predict, or open / in a browser.
    """
    _work("serve").run(**given)


@command_line.command("compile", short_help="Compile the models now, so that no later run waits.")
@click.argument("kinds", metavar="[KIND]...", nargs=-1)
def compile_kernels(**given: Any) -> None:
    """Compile the models for this machine now, so that no later run waits.

    Run it while building a container's image. KIND is Regression, GLM, Adaptive, Forecaster or
    Grid; by default, all of them. The result is kept in NUMBA_CACHE_DIR, if that is set.
    """
    _work("compiling").run(**given)
