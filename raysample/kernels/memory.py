"""Machine instructions that Numba lacks: prefetches, and reads and writes by address.

A kernel finds each partition's arrays in a table of addresses. One compiled loop then serves any
number of partitions, and local ones need no splitting or merging. Whoever builds such a table
keeps the arrays alive.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

AHEAD = 32  # iterations between a prefetch and the read that it serves
LINE = 64  # bytes in a cache line

_BYTE, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


@intrinsic
def address(typing_context: Any, array: Any) -> Any:
    """Where `array` starts, as an int64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, args[0]).data, _I64)

    return types.int64(array), emit


def _prefetcher(locality: int) -> Any:
    @intrinsic
    def start_loading(typing_context: Any, at: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pointer = _BYTE.as_pointer()
            call = ir.FunctionType(ir.VoidType(), [pointer, _I32, _I32, _I32])
            function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], call)
            line = builder.inttoptr(args[0], pointer)
            builder.call(function, [line, _I32(0), _I32(locality), _I32(1)])
            return context.get_dummy_value()

        return types.void(types.int64), emit

    return start_loading


# Each starts loading the line at an address, and any address is safe. The far one stops at the
# second-level cache, which can wait for several times as many lines at once as the first.
prefetch, prefetch_far = _prefetcher(3), _prefetcher(2)


@intrinsic
def load(typing_context: Any, at: Any, like: Any) -> Any:
    """The value at address `at`. `like` is its NumPy type, or an array of that type."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(
            builder.inttoptr(args[0], context.get_data_type(like.dtype).as_pointer())
        )

    return like.dtype(types.int64, like), emit


@intrinsic
def copy(typing_context: Any, target: Any, source: Any, size: Any) -> Any:
    """Copy `size` bytes between addresses."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        to, start = (builder.inttoptr(at, _BYTE.as_pointer()) for at in args[:2])
        cgutils.raw_memcpy(builder, to, start, args[2], 1)
        return context.get_dummy_value()

    return types.void(types.int64, types.int64, types.int64), emit


def _line_copier(is_streamed: bool) -> Any:
    @intrinsic
    def copy_bits(typing_context: Any, target: Any, source: Any, mask: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            line = ir.VectorType(_I64, LINE // 8).as_pointer()
            to, start, bits = (builder.inttoptr(at, line) for at in args)
            value = builder.and_(builder.load(start, align=1), builder.load(bits, align=1))
            store = builder.store(value, to, align=LINE if is_streamed else 1)
            if is_streamed:
                store.set_metadata("nontemporal", builder.module.add_metadata([_I32(1)]))
            return context.get_dummy_value()

        return types.void(types.int64, types.int64, types.int64), emit

    return copy_bits


# Each copies one line's bytes between addresses, with only the bits that are set at the address
# `mask`. Streaming goes past the cache, needs an aligned target, and must end with a `fence`.
copy_line, stream_line = _line_copier(False), _line_copier(True)


@intrinsic
def fence(typing_context: Any) -> Any:
    """Make streamed lines visible to other threads."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.fence("seq_cst")
        return context.get_dummy_value()

    return types.void(), emit


@intrinsic
def multiply_high(typing_context: Any, left: Any, right: Any) -> Any:
    """The upper half of the 128-bit product of two unsigned numbers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(builder.zext(args[0], wide), builder.zext(args[1], wide))
        return builder.trunc(builder.lshr(product, wide(64)), _I64)

    return types.int64(types.int64, types.int64), emit


@intrinsic
def select(typing_context: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """One of two int64s, without a branch. The compiler would turn arithmetic on a condition into
    one, which is missed half of the time."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chosen = builder.select(*args)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return types.int64(types.boolean, types.int64, types.int64), emit
