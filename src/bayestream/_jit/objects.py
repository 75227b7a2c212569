"""Python's own objects as arguments of a kernel, which must keep the interpreter's lock.

Packing a row's numbers into bytes in Python takes longer than learning the row does.
"""

import math
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, intrinsic, models, register_model, unbox

# Where, in bytes, any object has its type, a float its value, and a tuple its items. A call into
# Python for each of them would take as long as the arithmetic.
_TYPE, _VALUE = object.__basicsize__ - tuple.__itemsize__, float.__basicsize__ - 8
_ITEMS = tuple.__basicsize__


class _Object(types.Opaque):
    """A reference that is borrowed for the length of a call."""


OBJECT = _Object("object")
register_model(_Object)(models.OpaqueModel)
unbox(_Object)(lambda _, pointer, context: NativeValue(pointer))


class AnyObject:
    """Among the examples of an `entry_point`, it stands for an argument of any Python type."""

    _numba_type_ = OBJECT


def _field(builder: Any, pointer: Any, offset: int, kind: Any) -> Any:
    return cgutils.pointer_add(builder, pointer, offset, kind.as_pointer())


@intrinsic
def length_of(_: Any, values: Any) -> Any:
    """That of a tuple. Nothing checks that it is one."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_python_api(builder).tuple_size(*arguments)

    return types.intp(OBJECT), generate


@intrinsic
def item_of(_: Any, values: Any, position: Any) -> Any:
    """The object at a position of a tuple. Nothing checks either."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        items = _field(builder, arguments[0], _ITEMS, arguments[0].type)
        return builder.load(builder.gep(items, [arguments[1]]))

    return OBJECT(OBJECT, types.intp), generate


@intrinsic
def number_in(_: Any, value: Any) -> Any:
    """`float(0.0 + value)`, or infinity if that raises.

    The sum refuses text, and NumPy's dates, which `float` alone takes as counts of nanoseconds.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        python, [given] = context.get_python_api(builder), arguments
        number = cgutils.alloca_once(builder, python.double)
        kind = builder.load(_field(builder, given, _TYPE, given.type))
        is_float = builder.icmp_unsigned("==", kind, python.get_c_object("PyFloat_Type"))
        with builder.if_else(is_float, likely=True) as (if_float, otherwise):
            with if_float:
                builder.store(builder.load(_field(builder, given, _VALUE, python.double)), number)
            with otherwise:
                zero = python.float_from_double(python.double(0.0))
                added = python.number_add(zero, given)
                with builder.if_then(cgutils.is_not_null(builder, added)):
                    builder.store(python.float_as_double(added), number)
                python.decref(zero)
                python.decref(added)
                with builder.if_then(python.c_api_error()):
                    python.err_clear()
                    builder.store(python.double(math.inf), number)
        return builder.load(number)

    return types.float64(OBJECT), generate
