"""`bayestream serve`."""

from contextlib import closing
from pathlib import Path

from bayestream._cli.files import check_output
from bayestream._cli.messages import say
from bayestream._cli.model_options import ModelOptions
from bayestream._cli.models import prepare_live
from bayestream._core.errors import SettingError
from bayestream._core.words import counted
from bayestream._hosts.live.rules import Rules
from bayestream._hosts.outputs import Outputs
from bayestream._store.locking import sole_writer


def run(
    path: Path,
    host: str,
    port: int,
    rules: Rules,
    model_options: ModelOptions,
    outputs: Outputs,
) -> None:
    try:
        from bayestream._hosts.service import server
    except ImportError as error:
        raise SettingError(str(error)) from None
    from bayestream._hosts.service.batches import ServerOptions
    from bayestream._hosts.service.durable_model import DurableModel

    check_output(path)
    token = server.read_token()
    with sole_writer(path), server.listen(host, port, token) as listener:
        model = model_options.resume_or_build(path)
        prepare_live(rules, outputs, model)
        with closing(DurableModel(path, model, ServerOptions(rules, outputs))) as durable:
            del model
            if durable.recovered:
                say(f"Recovered {counted(durable.recovered, 'request')} from the journal.")
            rows = counted(durable.model.rows, "row")
            with server.application(durable, host, token) as app:
                server.run(app, listener, lambda url: say(f"Serving {path} ({rows}) at {url}"))
        say(f"Saved {path} ({counted(durable.model.rows, 'row')}).")
