"""Arguments that are converted for a kernel once, rather than at each of many calls.

Numba takes every array of a tuple apart at each call, which for one row of a small model is most of
the call's time.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from bayestream._jit.compiler import entry_point, kernel

# Bytes for a converted value. An array takes about 70.
_ROOM = 4_096
_entry_points: dict[Any, tuple[Callable[..., Any], Any]] = {}


def _place(context: Any, builder: Any, address: Any, kind: Any) -> Any:
    layout = context.get_value_type(kind)
    if context.get_abi_sizeof(layout) > _ROOM:
        raise TypeError(f"{kind} is too large to pin.")
    return builder.inttoptr(address, layout.as_pointer())


@intrinsic
def _write(_: Any, address: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[1], _place(context, builder, arguments[0], value))
        return context.get_dummy_value()

    return types.none(address, value), generate


@intrinsic
def pinned_at(_: Any, address: Any, kind: Any) -> Any:
    """The value of the `Pinned` with this address and kind. Nothing checks either."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_place(context, builder, arguments[0], kind.instance_type))

    return kind.instance_type(address, kind), generate


@kernel
def _pin(address: int, value: Any) -> None:
    _write(address, value)


class Pinned:
    """Nested tuples of arrays and numbers, in the form that kernels work on.

    Attributes:
        address: For `pinned_at`. It holds for as long as this object lives.
    """

    def __init__(self, value: tuple[Any, ...]) -> None:
        self._value, self._memory = value, np.empty(_ROOM // 8)
        self.address: int = self._memory.__array_interface__["data"][0]
        _pin(self.address, value)

    @property
    def kind(self) -> Any:
        """Numba's type of the value, for `pinned_at`."""
        return numba.typeof(self._value)

    def bound_to(self, dispatcher: Any, *examples: Any) -> Callable[..., Any]:
        """The `entry_point` of a kernel that takes the address, the kind and then such values.

        All values that are pinned for one kernel must be of one kind, which is slow to find.
        """
        if dispatcher not in _entry_points:
            kind = self.kind
            _entry_points[dispatcher] = entry_point(dispatcher, 0, kind, *examples), kind
        function, kind = _entry_points[dispatcher]
        bound = partial(function, self.address, kind)
        # The address holds only while this object lives.
        vars(bound)["pinned"] = self
        return bound
