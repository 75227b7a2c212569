"""Routines that a kernel calls by their address, so that it is compiled once for all of them."""

from functools import cache
from typing import Any

import numba
from numba.core import cgutils
from numba.extending import intrinsic

FLOAT, ARRAY, NOTHING = numba.float64, numba.float64[::1], numba.types.none


def floats(count: int) -> Any:
    """The type of a tuple of this many."""
    return numba.types.UniTuple(FLOAT, count)


class Socket:
    """A signature, which any `shared` routine that has it can be plugged into.

    Attributes:
        call: For kernels: `call(address, *arguments)`.
        address: For Python: that of a routine, which it compiles or loads. It holds only in this
            process, so it must not be saved.
    """

    def __init__(self, result: Any, *kinds: Any) -> None:
        @intrinsic
        def call(_: Any, address: Any, *arguments: Any) -> Any:
            def generate(context: Any, builder: Any, _: Any, given: Any) -> Any:
                prototype = context.call_conv.get_function_type(result, kinds)
                callee = builder.inttoptr(given[0], prototype.as_pointer())
                found = zip(cgutils.unpack_tuple(builder, given[1]), arguments, kinds, strict=True)
                values = [context.cast(builder, *each) for each in found]
                return context.call_conv.call_function(builder, callee, result, kinds, values)[1]

            return result(address, numba.types.StarArgTuple.from_types(arguments)), generate

        @cache
        def address(routine: Any) -> int:
            routine.dispatcher.compile(kinds)
            compiled = routine.dispatcher.overloads[kinds]
            assert compiled.signature.return_type == result
            return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))

        self.call, self.address = call, address
