"""Spreading kernels over the cores that the user has left us."""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import numba

Result = TypeVar("Result")

# Numbers in a job, below which starting a thread costs more than it saves.
_WORTH_A_THREAD = 2**18


@cache
def _linear_algebra_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def thread_count(numbers: int) -> int:
    """How many threads a job of this size may use: no more than NumPy or Numba would.

    So OMP_NUM_THREADS, OPENBLAS_NUM_THREADS, NUMBA_NUM_THREADS, the process's affinity and
    threadpoolctl all limit us too.
    """
    if numbers < 2 * _WORTH_A_THREAD:
        return 1
    limits = [pool.num_threads for pool in _linear_algebra_pools().lib_controllers]
    return int(min(numbers // _WORTH_A_THREAD, numba.config.NUMBA_NUM_THREADS, *limits))


def spans(count: int, parts: int) -> list[range]:
    """The rows cut into runs of equal length."""
    return [range(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def run_all(jobs: Sequence[Callable[[], Result]], threads: int) -> list[Result]:
    """The jobs' results in order. If several raise, the earliest one's error is raised."""
    if threads == 1 or len(jobs) == 1:
        return [job() for job in jobs]
    with ThreadPoolExecutor(threads) as pool:
        futures = [pool.submit(_run_apart, job, place) for place, job in enumerate(jobs)]
        return [future.result() for future in futures]


def _run_apart(job: Callable[[], Result], place: int) -> Result:
    """Start the job on a core of its own, and then leave the system free to move it.

    For a while after any NumPy product, BLAS's idle threads spin on the other cores. Linux takes
    those for busy, and would start all our threads on one.
    """
    if sys.platform == "linux":
        with suppress(OSError):
            cores = sorted(os.sched_getaffinity(0))
            os.sched_setaffinity(0, [cores[(os.getpid() + place) % len(cores)]])
            os.sched_setaffinity(0, cores)
    return job()
