"""The compiler, and what kernels are written in. Only this folder leans on Numba's internals."""

import builtins
from importlib import import_module
from types import MethodType
from typing import Any

_given_print = print


def _print(*values: Any, **options: Any) -> None:
    _given_print(*values, **options)


# As it loads, Numba refuses a `print` that it cannot look up by name in its module, such as the
# method that PyFlink's workers put there. So it is shown a plain function for that moment.
if isinstance(_given_print, MethodType):
    builtins.print = _print
    try:
        import_module("numba.core.typing.builtins")
    finally:
        builtins.print = _given_print
