"""Eight doubles at a time, for kernels.

Numba vectorises a loop only after tests and a prologue that outlast the short rows of a
regression. With rows padded to whole vectors, explicit lanes need neither. LLVM splits them to
fit whatever the processor has. Nothing here checks bounds.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
# How many vectors of sums a loop can keep in registers: AVX-512 has four times the room of AVX2.
# Numba keys its cache by the processor's features, so a kernel never meets another value.
ACCUMULATORS = 8 if "+avx512f" in (config.CPU_FEATURES or get_host_cpu_features()) else 4
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_LANE_INDEX = ir.IntType(32)


def padded(size: int) -> int:
    """The width of a row that holds `size` numbers in whole vectors."""
    return -(-size // LANES) * LANES


def aligned_zeros(*shape: int) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    spare = np.zeros(size + LANES)
    start = -(spare.__array_interface__["data"][0] // spare.itemsize) % LANES
    return spare[start : start + size].reshape(shape)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


LANES_TYPE = _Lanes()


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    if isinstance(index_type, types.BaseTuple):
        pairs = zip(cgutils.unpack_tuple(builder, arguments[1]), index_type, strict=True)
    else:
        pairs = zip([arguments[1]], [index_type], strict=True)
    index = [context.cast(builder, value, kind, types.intp) for value, kind in pairs]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(pointer, _VECTOR.as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The lanes that start at `array[index]`; the last axis must be contiguous."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        return builder.load(address, align=8, typ=_VECTOR)

    return LANES_TYPE(array, index), generate


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Write the lanes from `array[index]` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)
        return context.get_dummy_value()

    return types.none(array, index, lanes), generate


def _spread(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == LANES_TYPE:
        return value
    number = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(_VECTOR(ir.Undefined), number, _LANE_INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_LANE_INDEX, LANES)([0] * LANES))


@intrinsic
def broadcast(_: Any, number: Any) -> Any:
    """The number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _spread(context, builder, arguments[0], signature.args[0])

    return LANES_TYPE(number), generate


def _row_of(builder: Any, source: Any, row: Any) -> Any:
    address, step = cgutils.unpack_tuple(builder, source)
    first = builder.inttoptr(address, ir.DoubleType().as_pointer())
    return builder.gep(first, [builder.mul(step, row)])


@intrinsic
def gather(_: Any, sources: Any, row: Any) -> Any:
    """One row's number from each of eight sources, given as pairs of address and step."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = _VECTOR(ir.Undefined)
        for lane, source in enumerate(cgutils.unpack_tuple(builder, arguments[0])):
            number = builder.load(_row_of(builder, source, arguments[1]))
            lanes = builder.insert_element(lanes, number, _LANE_INDEX(lane))
        return lanes

    return LANES_TYPE(sources, types.intp), generate


@intrinsic
def load_from(_: Any, source: Any, row: Any) -> Any:
    """As `gather`, if the seven other sources are the numbers that follow this one in memory."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.bitcast(_row_of(builder, *arguments), _VECTOR.as_pointer())
        return builder.load(pointer, align=8, typ=_VECTOR)

    return LANES_TYPE(source, types.intp), generate


@intrinsic
def prefetch(_: Any, source: Any, row: Any) -> Any:
    """Ask for a source's row to be cached. It is only a hint, so the row need not exist."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _row_of(builder, *arguments)
        read, second_level, data = _LANE_INDEX(0), _LANE_INDEX(2), _LANE_INDEX(1)
        call = [builder.bitcast(pointer, cgutils.voidptr_t), read, second_level, data]
        prototype = ir.FunctionType(ir.VoidType(), [argument.type for argument in call])
        builder.call(
            cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0"), call
        )
        return context.get_dummy_value()

    return types.none(source, types.intp), generate


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        parts = [builder.extract_element(arguments[0], _LANE_INDEX(i)) for i in range(LANES)]
        while len(parts) > 1:
            half = len(parts) // 2
            parts = [builder.fadd(parts[i], parts[half + i]) for i in range(half)]
        return parts[0]

    return types.float64(lanes), generate


@intrinsic
def running_sums(_: Any, lanes: Any) -> Any:
    """In each lane, the sum of the lanes before it; and in every lane, the sum of all.

    Nothing of a lane, not even its rounding, reaches the first result there or earlier.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        totals, places = arguments[0], ir.VectorType(ir.IntType(32), LANES)
        zeros, before = totals.type(None), None
        for size in (1 << power for power in range(LANES.bit_length() - 1)):
            # Each lane holds the total of its block of this size, and blocks join in pairs.
            partners = [lane ^ size for lane in range(LANES)]
            earlier = [lane ^ size if lane & size else LANES + lane for lane in range(LANES)]
            added = builder.shuffle_vector(totals, zeros, places(earlier))
            before = added if before is None else builder.fadd(before, added)
            totals = builder.fadd(totals, builder.shuffle_vector(totals, zeros, places(partners)))
        return context.make_tuple(builder, signature.return_type, (before, totals))

    return types.UniTuple(lanes, 2)(lanes), generate


@intrinsic
def copy_into(_: Any, target: Any, source: Any) -> Any:
    """Copy as fast as memory allows. Both arrays are contiguous, and of one type and shape."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        new, old = (context.make_array(source)(context, builder, array) for array in arguments)
        cgutils.raw_memcpy(builder, new.data, old.data, old.nitems, old.itemsize)

    return types.void(target, source), generate


@intrinsic
def numbers_at(_: Any, address: Any) -> Any:
    """A pointer to the doubles at an address."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], ir.DoubleType().as_pointer())

    return types.CPointer(types.float64)(address), generate


def _define(instruction: str, *operators: Callable[..., Any]) -> None:
    """Let the operators take lanes on one side, and lanes or a number on the other."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        operands = [_spread(context, builder, value, kind) for value, kind in pairs]
        return getattr(builder, instruction)(*operands, flags=("contract",))

    def result_type(_: Any) -> Any:
        return lambda left, right: LANES_TYPE if LANES_TYPE in (left, right) else None

    for function in operators:
        type_callable(function)(result_type)
        for pair in ((_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes)):
            lower_builtin(function, *pair)(generate)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul, operator.imul)
_define("fdiv", operator.truediv, operator.itruediv)
