"""`bayestream serve`."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from bayestream._cli import live_options, options
from bayestream._cli.messages import say
from bayestream._cli.models import ModelOptions
from bayestream._core.errors import SettingError
from bayestream._core.words import counted
from bayestream._store.locking import sole_writer

if TYPE_CHECKING:
    from bayestream._hosts.live.rules import Rules
    from bayestream._hosts.outputs import Outputs


@click.command(short_help="Learn and predict over HTTP.")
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
@live_options.rules_options
@options.model_options
@options.output_options
def serve(
    path: Path,
    host: str,
    port: int,
    rules: "Rules",
    model_options: ModelOptions,
    outputs: "Outputs",
) -> None:
    """Learn and predict over HTTP, and lose no row that was acknowledged.

    MODEL is made if it does not exist, and otherwise goes on from where it was, even after a crash.
    POST {"rows": [{...}]} to /learn or /predict, or open / in a browser.
    """
    try:
        from bayestream._hosts.service import server
    except ImportError as error:
        raise SettingError(str(error)) from None
    from bayestream._hosts.service.batches import ServerOptions
    from bayestream._hosts.service.durable_model import DurableModel

    options.check_output(path)
    token = server.read_token()
    with sole_writer(path), server.listen(host, port, token) as listener:
        model = model_options.resume_or_build(path)
        live_options.prepare(rules, outputs, model)
        with closing(DurableModel(path, model, ServerOptions(rules, outputs))) as durable:
            del model
            if durable.recovered:
                say(f"Recovered {counted(durable.recovered, 'request')} from the journal.")
            rows = counted(durable.model.rows, "row")
            with server.application(durable, host, token) as app:
                server.run(app, listener, lambda url: say(f"Serving {path} ({rows}) at {url}"))
        say(f"Saved {path} ({counted(durable.model.rows, 'row')}).")
