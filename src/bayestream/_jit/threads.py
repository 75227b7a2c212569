"""Spreading kernels over the cores that the user has left us."""

import ctypes
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import TypeVar

import numba

from bayestream._jit import blas

Result = TypeVar("Result")

# Numbers in a job, below which waking a thread costs more than it saves.
_WORTH_A_THREAD = 2**18


def thread_count(numbers: int) -> int:
    """How many threads a job of this size may use: no more than NumPy or Numba would.

    So OMP_NUM_THREADS, OPENBLAS_NUM_THREADS, NUMBA_NUM_THREADS, the process's affinity and
    threadpoolctl all limit us too.
    """
    if numbers < 2 * _WORTH_A_THREAD:
        return 1
    return int(min(numbers // _WORTH_A_THREAD, numba.config.NUMBA_NUM_THREADS, *blas.limits()))


def spans(rows: int, threads: int, shortest: int) -> list[range]:
    """The rows cut into equal runs: several a thread, so that a slow thread holds up little."""
    parts = threads if threads == 1 else threads * min(max(rows // (threads * shortest), 1), 4)
    return [range(rows * part // parts, rows * (part + 1) // parts) for part in range(parts)]


def run_all(jobs: Sequence[Callable[[], Result]], threads: int) -> list[Result]:
    """The jobs' results in order. If several raise, the earliest one's error is raised.

    The caller is one of the threads, so it never waits for helpers that other calls are using.
    """
    if threads == 1 or len(jobs) == 1:
        return [job() for job in jobs]
    waiting = deque(enumerate(jobs))
    results: dict[int, Result] = {}
    errors: dict[int, Exception] = {}

    def work() -> None:
        with suppress(IndexError):
            while not errors:
                place, job = waiting.popleft()
                try:
                    results[place] = job()
                except Exception as error:
                    errors[place] = error

    def help_from(cores: Sequence[int], busy: threading.Lock) -> None:
        _move_to(cores)
        with busy:
            work()

    helpers = [(cores, threading.Lock()) for cores in _places(min(threads, len(jobs)) - 1)]
    try:
        for helper in helpers:
            _helpers().submit(help_from, *helper)
        work()
    finally:
        # After Ctrl-C the call is undone, and no job may still be writing by then.
        waiting.clear()
        for _, busy in helpers:
            with busy:
                pass
    if errors:
        raise errors[min(errors)]
    return [results[place] for place in range(len(jobs))]


@cache
def _helpers() -> ThreadPoolExecutor:
    """Kept between calls: a new thread can wait milliseconds for its first turn."""
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, thread_name_prefix="bayestream")


if sys.platform != "win32":
    # A forked process has none of its parent's threads.
    os.register_at_fork(after_in_child=_helpers.cache_clear)


def _places(helpers: int) -> list[list[int]]:
    """For each helper, the cores that it may use, led by one that no other thread starts on.

    For a while after any NumPy product, BLAS's idle threads spin on the other cores. Linux takes
    those for busy, and would start all our threads on one.
    """
    if sys.platform != "linux":
        return [[]] * helpers
    cores, current = sorted(os.sched_getaffinity(0)), _c_library().sched_getcpu()
    first = sum(core <= current for core in cores)
    return [[cores[(first + helper) % len(cores)], *cores] for helper in range(helpers)]


@cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def _move_to(cores: Sequence[int]) -> None:
    """Go to the first core, and then leave the system free to move this thread among them all."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.sched_setaffinity(0, cores[:1])
            os.sched_setaffinity(0, cores)
