"""`bayestream compile`."""

from bayestream._cli.messages import say
from bayestream._core.errors import SettingError, suggestion
from bayestream._models import precompile
from bayestream._models.precompile import KINDS


def run(kinds: tuple[str, ...]) -> None:
    known = {kind.lower(): kind for kind in KINDS}
    for name in kinds:
        if name.lower() not in known:
            raise SettingError(
                f"there is no kind of model {name!r:.40}.{suggestion(name, KINDS)} The kinds are "
                f"{', '.join(KINDS)}."
            )
    if not precompile.has_cache():
        raise SettingError(
            "there is nowhere to keep what is compiled. Set NUMBA_CACHE_DIR to a folder that this "
            "user can write, now and in later runs."
        )
    for kind in dict.fromkeys(known[name.lower()] for name in kinds or known):
        say(f"Compiling {kind}.")
        precompile.rehearse(kind)
    say("Done. Later runs on this machine will not wait.")
