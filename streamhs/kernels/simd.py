"""Eight floats in one register, for the loops that must run at the speed of memory.

LLVM vectorises those loops unaided, but badly for short rows, and it cannot share the final sums
among rows. The vectors here are LLVM's portable ones, so they compile for any CPU.
Arrays must be C-contiguous and are indexed as if flat. Numba has no float16, so an array of
uint16 stands for the bits of one.
"""

import operator
import platform
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import types
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, overload, register_model

LANES = 8

_WORD, _BYTES = ir.IntType(32), ir.IntType(8).as_pointer()
_FAST = ("reassoc", "contract")

instruction: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, LANES))


@instruction
def load(_: Any, array: Any, index: Any) -> Any:
    """The eight values from `index` on, as floats."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        stored = builder.load(_address(context, builder, array, arguments, LANES), align=1)
        return _widen(builder, stored, array.dtype)

    return Vector(_float_for(array.dtype))(array, index), generate


@instruction
def load_one(_: Any, array: Any, index: Any) -> Any:
    """The value at `index`, as a float."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        stored = builder.load(_address(context, builder, array, arguments, 1), align=1)
        return builder.extract_element(_widen(builder, stored, array.dtype), _WORD(0))

    return _float_for(array.dtype)(array, index), generate


@instruction
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        address = _address(context, builder, array, arguments, LANES)
        builder.store(arguments[2], address, align=1)

    return types.void(array, index, vector), generate


@instruction
def store_totals(_: Any, array: Any, index: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Write the sum of each of four vectors to the four places from `index` on."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        def fold(left: Any, right: Any, *halves: list[int]) -> Any:
            return builder.fadd(*(builder.shuffle_vector(left, right, _mask(h)) for h in halves))

        even, odd = [0, 2, 8, 10, 4, 6, 12, 14], [1, 3, 9, 11, 5, 7, 13, 15]
        quads = fold(fold(*arguments[2:4], even, odd), fold(*arguments[4:], even, odd), even, odd)
        totals = fold(quads, quads, [0, 1, 2, 3], [4, 5, 6, 7])
        builder.store(totals, _address(context, builder, array, arguments, 4), align=1)

    return types.void(array, index, a, b, c, d), generate


@instruction
def spread(_: Any, value: Any) -> Any:
    """`value` in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        empty = context.get_value_type(signature.return_type)(None)
        first = builder.insert_element(empty, arguments[0], _WORD(0))
        return builder.shuffle_vector(first, empty, _mask([0] * LANES))

    return Vector(value)(value), generate


@instruction
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to load the value at `index` into the cache, for reads that the CPU cannot foresee."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        address = builder.bitcast(_address(context, builder, array, arguments, 1), _BYTES)
        kind = ir.FunctionType(ir.VoidType(), [_BYTES, _WORD, _WORD, _WORD])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [_BYTES], kind)
        builder.call(hint, [address, _WORD(0), _WORD(3), _WORD(1)])  # To read, keep near, data.

    return types.void(array, index), generate


def _define(operation: Callable[[Any, Any], Any], opcode: str) -> None:
    @instruction
    def apply(_: Any, a: Any, b: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            wide = context.get_value_type(signature.return_type)
            operands = (x if x.type == wide else builder.fpext(x, wide) for x in arguments)
            return getattr(builder, opcode)(*operands, flags=_FAST)

        return (a if a.dtype == types.float64 else b)(a, b), generate

    def implement(a, b):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        return (
            (lambda a, b: apply(a, b)) if isinstance(a, Vector) and isinstance(b, Vector) else None
        )

    overload(operation)(implement)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


def _float_for(dtype: Any) -> Any:
    return types.float64 if dtype == types.float64 else types.float32


def _mask(lanes: list[int]) -> Any:
    return ir.VectorType(_WORD, len(lanes))(lanes)


def _address(context: Any, builder: Any, array: Any, arguments: Any, lanes: int) -> Any:
    value, index = arguments[:2]
    first = builder.gep(context.make_array(array)(context, builder, value).data, [index])
    lane = context.get_data_type(array.dtype)
    return builder.bitcast(first, ir.VectorType(lane, lanes).as_pointer())


def _widen(builder: Any, stored: Any, dtype: Any) -> Any:
    lanes = stored.type.count
    singles = ir.VectorType(ir.FloatType(), lanes)
    if isinstance(dtype, types.Float):
        return stored
    if dtype != types.uint16:
        return (builder.sitofp if dtype.signed else builder.uitofp)(stored, singles)
    if _has_half_instructions():
        return builder.fpext(builder.bitcast(stored, ir.VectorType(ir.HalfType(), lanes)), singles)

    words = ir.VectorType(_WORD, lanes)
    bits = builder.zext(stored, words)
    sign = builder.shl(builder.and_(bits, words(0x8000)), words(16))
    magnitude = builder.shl(builder.and_(bits, words(0x7FFF)), words(13))
    # Multiplying moves the exponent's bias from 15 to 127, and normalises subnormal values.
    finite = builder.fmul(builder.bitcast(magnitude, singles), singles(2.0**112))
    is_special = builder.icmp_unsigned(">=", magnitude, words(0x7C00 << 13))
    special = builder.or_(magnitude, words(0x7F800000))
    unsigned = builder.select(is_special, special, builder.bitcast(finite, words))
    return builder.bitcast(builder.or_(unsigned, sign), singles)


def _has_half_instructions() -> bool:
    features = cpu_target.target_context.codegen().magic_tuple()[2]
    return "+f16c" in features or platform.machine() in ("arm64", "aarch64")
