"""One way to compile a kernel, so that all share their options and their cache."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache

Function = TypeVar("Function", bound=Callable[..., Any])


@cache
def _fingerprint(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted({*folder.glob("*.py"), *Path(__file__).parent.glob("*.py")}):
        digest.update(path.read_bytes())
    return digest.hexdigest()


class _FolderCache(FunctionCache):
    """A cache that lapses when any kernel of the folder, or any shared one, changes.

    Numba's own looks only at the file of the function called, so after an upgrade it would go on
    running old copies of the functions that this one calls in other files.
    """

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        folder = Path(self._py_func.__code__.co_filename).parent
        return (*super()._index_key(signature, codegen), _fingerprint(folder))


def _compiled(function: Function, **options: Any) -> Any:
    # `contract` allows fused multiply-adds and nothing else: NaN and infinity keep their meaning.
    # Kernels allocate nothing, so they need no reference counts, which cost more than a small row.
    defaults = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
    return numba.njit(no_cfunc_wrapper=True, **defaults | options)(function)


def kernel(function: Function | None = None, /, **options: Any) -> Any:
    """Compile a function that Python calls, on first use, and keep the result on disk.

    Keyword arguments go to Numba.
    """
    if function is None:
        return lambda function: kernel(function, **options)
    dispatcher = _compiled(function, **{"nogil": True} | options)
    try:
        dispatcher._cache = _FolderCache(function)
    except RuntimeError:
        # Neither the install nor the user's cache folder is writable: compile in each process.
        return dispatcher
    return dispatcher


def routine(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast(Function, _compiled(function, no_cpython_wrapper=True))


def inlined(function: Function) -> Function:
    """A routine so small and hot that the cost of calling it would show."""
    return cast(Function, _compiled(function, no_cpython_wrapper=True, forceinline=True))


def entry_point(dispatcher: Any, *arguments: Any) -> Callable[..., Any]:
    """The kernel's compiled code for arguments of these types, without Numba's check of them.

    The check takes longer than learning a row does. The caller must keep to the same types.
    """
    return cast(Callable[..., Any], dispatcher.compile(tuple(map(numba.typeof, arguments))))
