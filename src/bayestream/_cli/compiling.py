"""`bayestream compile`."""

import click

from bayestream._cli.messages import say
from bayestream._core.errors import SettingError, suggestion


@click.command("compile", short_help="Compile the models now, so that no later run waits.")
@click.argument("kinds", metavar="[KIND]...", nargs=-1)
def compile_kernels(kinds: tuple[str, ...]) -> None:
    """Compile the models for this machine now, so that no later run waits.

    Run it while building a container's image. KIND is Regression, GLM, Adaptive, Forecaster or
    Grid; by default, all of them. The result is kept in NUMBA_CACHE_DIR, if that is set.
    """
    from bayestream._models.precompile import KINDS, has_cache, rehearse

    known = {kind.lower(): kind for kind in KINDS}
    for name in kinds:
        if name.lower() not in known:
            raise SettingError(
                f"there is no kind of model {name!r:.40}.{suggestion(name, KINDS)} The kinds are "
                f"{', '.join(KINDS)}."
            )
    if not has_cache():
        raise SettingError(
            "there is nowhere to keep what is compiled. Set NUMBA_CACHE_DIR to a folder that this "
            "user can write, now and in later runs."
        )
    for kind in dict.fromkeys(known[name.lower()] for name in kinds or known):
        say(f"Compiling {kind}.")
        rehearse(kind)
    say("Done. Later runs on this machine will not wait.")
