"""How many threads BLAS may use, and holding it to one while it has only small jobs.

NumPy's and SciPy's wheels each bring a BLAS, whose idle threads spin for a while after every call.
A fit that goes back and forth between the two then waits on them: on two cores, a smooth's replay
took four times as long.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from weakref import WeakValueDictionary


class _Limits(list[int]):
    """Each library's number of threads, in a list that can be held weakly."""


# The limit is mostly the whole process's. If two calls set it, the later might restore the
# earlier's 1 for good. So only one call does, and it notes the user's limits here. They are held
# weakly, so that they go with that call even if it is interrupted as it ends.
_noted: WeakValueDictionary[str, _Limits] = WeakValueDictionary()
_lock = threading.Lock()


@cache
def _libraries(_has_scipy: bool) -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _loaded() -> Any:
    return _libraries("scipy.linalg" in sys.modules)


def limits() -> list[int]:
    """The threads that the user has left each library."""
    return _noted.get("user") or [library.num_threads for library in _loaded().lib_controllers]


@contextmanager
def one_thread(*, when: bool = True) -> Iterator[None]:
    with _lock:
        if is_first := when and not _noted:
            _noted["user"] = _given = _Limits(limits())
    if not is_first:
        yield
        return
    try:
        with _loaded().limit(limits=1):
            yield
    finally:
        _noted.clear()
