"""Calls that are all or nothing.

Inside `all_or_nothing`, code says what it is about to change. If anything is then raised, Ctrl-C
included, all of it is put back. The record belongs to the calling thread, so say what will change
before handing the work to other threads.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np


class _Record(threading.local):
    steps: list[Callable[[], Any]] | None = None
    afterwards: tuple[Callable[[], Any], ...] = ()


_record = _Record()


@contextmanager
def all_or_nothing() -> Iterator[None]:
    """An inner block that succeeds is still undone if an outer one fails."""
    outer = _record.steps
    steps = [] if outer is None else outer
    start = len(steps)
    try:
        _record.steps = steps
        yield
    except BaseException:
        while len(steps) > start:
            steps.pop()()
        _record.afterwards = ()
        raise
    finally:
        _record.steps = outer
    if outer is None:
        afterwards, _record.afterwards = _record.afterwards, ()
        for step in afterwards:
            step()


def on_success(step: Callable[[], Any]) -> None:
    """Run this, unless the call fails, once nothing can be undone any more."""
    _record.afterwards += (step,)


def on_failure(step: Callable[[], Any]) -> None:
    """Run this if the call fails. The latest steps run first."""
    if _record.steps is not None:
        _record.steps.append(step)


def keep_attributes(owner: object) -> None:
    """Point the owner's attributes back at the objects that they hold now."""
    on_failure(partial(setattr, owner, "__dict__", vars(owner)))
    # The owner goes on with the copy, from which Python also reads attributes faster.
    owner.__dict__ = dict(vars(owner))


def keep_arrays(arrays: Any, where: Any = ...) -> None:
    """Put back the values of an array, or of those in nested tuples; or only some, by index."""
    if isinstance(arrays, tuple):
        for part in arrays:
            keep_arrays(part, where)
    elif isinstance(arrays, np.ndarray) and _record.steps is not None:
        on_failure(partial(arrays.__setitem__, where, np.array(arrays[where])))


def keep_items(table: dict[Any, Any], keys: Iterable[Any]) -> None:
    """Put back what a dict has under these keys, and take out any of them that it lacks now."""
    for key in keys:
        on_failure(
            partial(table.__setitem__, key, table[key])
            if key in table
            else partial(table.pop, key, None)
        )
