"""Runs a kernel's own source as plain Python, for a small job that is not worth compiling for.

Compiling a regression takes many seconds, and a small table takes a fraction of one without it.
Results agree with the compiled ones up to rounding.
"""

import ctypes
import math
from collections.abc import Callable, Mapping
from functools import cache
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from bayestream._jit.vectors import LANES

# A call's work is counted as the numbers in its arrays, each of which takes a few microseconds.
_LARGEST_CALL = 60_000
_allowance = 600_000


def always_compile() -> None:
    """From now on, let no kernel be interpreted."""
    global _allowance
    _allowance = 0


def is_worthwhile(arguments: tuple[Any, ...]) -> bool:
    """Whether to interpret a call. A process that goes on making them is better off compiling."""
    global _allowance
    work = _numbers_in(arguments)
    _allowance = _allowance - work if work <= _LARGEST_CALL else 0
    return _allowance > 0


def _numbers_in(value: Any) -> int:
    return sum(map(_numbers_in, value)) if isinstance(value, tuple) else int(np.size(value))


def run(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a kernel's Python function, with everything that it reaches in Python too."""
    with np.errstate(all="ignore"):
        return _plain(function)(*map(_as_kernels_see, arguments))


def _as_kernels_see(value: Any) -> Any:
    """Records with their fields as attributes, and numbers that do not raise on division by 0."""
    if isinstance(value, tuple):
        parts = map(_as_kernels_see, value)
        return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
    if isinstance(value, np.ndarray) and value.dtype.names:
        return value.view(np.recarray)
    return np.float64(value) if isinstance(value, float) else value


class _Pointer:
    def __init__(self, address: int) -> None:
        self._numbers = ctypes.cast(int(address), ctypes.POINTER(ctypes.c_double))

    def __getitem__(self, at: int) -> np.float64:
        return np.float64(self._numbers[at])

    def __setitem__(self, at: int, value: float) -> None:
        self._numbers[at] = value


def _lanes_at(array: np.ndarray, index: Any) -> np.ndarray:
    row, start = (array[index[:-1]], index[-1]) if isinstance(index, tuple) else (array, index)
    return row[start : start + LANES]


def _gather(sources: tuple[tuple[int, int], ...], row: int) -> np.ndarray:
    at = ctypes.c_double.from_address
    return np.array([at(int(address + 8 * step * row)).value for address, step in sources])


def _running_sums(lanes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sums = lanes.cumsum()
    return np.concatenate(([0.0], sums[:-1])), np.full(LANES, sums[-1])


_INTRINSICS: dict[str, Any] = {
    "load": lambda array, index: _lanes_at(array, index).copy(),
    "store": lambda array, index, lanes: np.copyto(_lanes_at(array, index), lanes),
    "broadcast": lambda number: np.full(LANES, number),
    "total": np.sum,
    "where_less": lambda left, right, then, otherwise: np.where(left < right, then, otherwise),
    "gather": _gather,
    "running_sums": _running_sums,
    "prefetch": lambda source, row: None,
    "numbers_at": _Pointer,
}
# NumPy's functions give NaN or infinity where those of `math` would raise. Its unsigned index would
# turn into a float at the first sum with a signed one.
_REPLACED: dict[ModuleType, dict[str, Any]] = {
    math: {
        name: getattr(np, name) for name in ("sqrt", "log", "log1p", "log10", "exp", "sin", "cos")
    },
    np: {"uintp": int},
}


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(part) for part in code.co_consts if isinstance(part, CodeType))
    return set(code.co_names).union(*inner)


def _translated(namespace: Mapping[str, Any], names: set[str]) -> dict[str, Any]:
    """What each of these names stands for without the compiler."""
    found = {name: namespace[name] for name in names & namespace.keys()}
    for name, value in found.items():
        if isinstance(value, ModuleType):
            members = vars(value) | _REPLACED.get(value, {})
            found[name] = SimpleNamespace(**_translated(members, names - {name}))
        elif hasattr(value, "py_func"):
            found[name] = _plain(value.py_func)
        else:
            found[name] = _INTRINSICS.get(name, value)
    return found


@cache
def _plain(function: Any) -> Callable[..., Any]:
    code = function.__code__
    return FunctionType(code, _translated(function.__globals__, _names_in(code)))
