"""The Numba types and the LLVM code of the operations in `simd`. Importing this module registers them."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from voxfactor.jit import simd

_FLOAT, _INT32 = ir.FloatType(), ir.IntType(32)
_MANTISSA_BITS = 23
_SQRT_HALF_BITS = int(np.float32(np.sqrt(0.5)).view(np.int32))


class VectorType(types.Type):
    """`lane_count` values of float32, or of bool if `is_mask`."""

    def __init__(self, lane_count: int, *, is_mask: bool = False) -> None:
        self.lane_count, self.is_mask = lane_count, is_mask
        super().__init__(f"{'mask' if is_mask else 'vector'}{lane_count}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        lane_type = ir.IntType(1) if vector_type.is_mask else _FLOAT
        super().__init__(manager, vector_type, ir.VectorType(lane_type, vector_type.lane_count))


class _Call:
    """One call in a kernel, with the builder that emits its instructions."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> None:
        self.context, self.builder, self.signature, self.arguments = context, builder, signature, arguments
        vector_type = _find_vector_type(signature.return_type, *signature.args)
        self.lane_count = vector_type.lane_count if vector_type else simd.LANE_COUNT

    def get_integer(self, position: int) -> Any:
        return self.context.cast(self.builder, self.arguments[position], self.signature.args[position], types.intp)

    def get_vector(self, position: int) -> Any:
        """Return the argument at `position`, broadcast to every lane if it is a scalar."""
        value, value_type = self.arguments[position], self.signature.args[position]
        if isinstance(value_type, VectorType):
            return value
        value = self.context.cast(self.builder, value, value_type, types.float32)
        vector = self.builder.insert_element(ir.VectorType(_FLOAT, 1)(ir.Undefined), value, _INT32(0))
        return self.shuffle(vector, vector, [0] * self.lane_count)

    def get_pointer(self, position: int, offset: Any = None) -> Any:
        """Return a vector's address in the array at `position`: at a flat `offset`, or at the remaining arguments."""
        array_type = self.signature.args[position]
        if array_type.dtype != types.float32 or array_type.layout != "C":
            raise TypeError(f"vectors need a C-contiguous array of float32, but the array is {array_type}")
        array = self.context.make_array(array_type)(self.context, self.builder, self.arguments[position])
        if offset is None:
            index = [self.get_integer(later) for later in range(position + 1, len(self.arguments))]
            index += [cgutils.intp_t(0)] * (array_type.ndim - len(index))
            pointer = cgutils.get_item_pointer(self.context, self.builder, array_type, array, index)
        else:
            pointer = self.builder.gep(array.data, [offset])
        return self.builder.bitcast(pointer, ir.VectorType(_FLOAT, self.lane_count).as_pointer())

    def shuffle(self, left: Any, right: Any, lanes: Sequence[int]) -> Any:
        return self.builder.shuffle_vector(left, right, ir.VectorType(_INT32, len(lanes))(list(lanes)))


def _find_vector_type(*argument_types: Any) -> VectorType | None:
    lane_counts = {item.lane_count for item in argument_types if isinstance(item, VectorType)}
    return VectorType(lane_counts.pop()) if len(lane_counts) == 1 else None


def _find_mask_type(*argument_types: Any) -> VectorType | None:
    vector_type = _find_vector_type(*argument_types)
    return vector_type and VectorType(vector_type.lane_count, is_mask=True)


def _make_vector_type(lane_count: Any) -> VectorType | None:
    return VectorType(lane_count.literal_value) if isinstance(lane_count, types.IntegerLiteral) else None


def _register(function: Any, infer_type: Callable[..., Any], emit: Callable[[_Call], Any]) -> None:
    """Compile calls of `function` with `emit`. `infer_type` maps argument types to the result's type, or to None."""

    @infer_global(function)
    class Template(AbstractTemplate):
        def generic(self, argument_types: Any, keyword_types: Any) -> Any:
            return_type = infer_type(*argument_types)
            return None if return_type is None else return_type(*argument_types)

    def lower(context: Any, *call: Any) -> Any:
        result = emit(_Call(context, *call))
        return context.get_dummy_value() if isinstance(result, ir.StoreInstr) else result

    patterns: list[Any] = [(types.VarArg(types.Any),)]
    if function.__module__ != simd.__name__:  # An operator keeps its implementations for other types.
        patterns = [(VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)]
    for pattern in patterns:
        lower_builtin(function, *pattern)(lower)


def _emit_arithmetic(instruction: str, call: _Call) -> Any:
    return getattr(call.builder, instruction)(call.get_vector(0), call.get_vector(1))


def _emit_comparison(comparison: str, call: _Call) -> Any:
    return call.builder.fcmp_ordered(comparison, call.get_vector(0), call.get_vector(1))


def _emit_extremum(comparison: str, call: _Call) -> Any:
    return call.builder.select(_emit_comparison(comparison, call), call.get_vector(0), call.get_vector(1))


def _emit_reduction(combine: Callable[[Any, Any, Any], Any], call: _Call) -> Any:
    """Combine the two halves of a vector until one lane remains."""
    vector = call.arguments[0]
    while half := vector.type.count // 2:
        operands = (call.shuffle(vector, vector, range(start, start + half)) for start in (0, half))
        vector = combine(call.builder, *operands)
    return call.builder.extract_element(vector, _INT32(0))


def _emit_maximum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _emit_store(call: _Call) -> Any:
    """The fence stops LLVM from merging a selection into a masked store, which is very slow on AMD processors."""
    vector = call.arguments[0]
    name, function_type = f"llvm.arithmetic.fence.v{call.lane_count}f32", ir.FunctionType(vector.type, [vector.type])
    fence = cgutils.get_or_insert_function(call.builder.module, function_type, name)
    return call.builder.store(call.builder.call(fence, [vector]), call.get_pointer(1), align=4)


def _emit_transpose(call: _Call) -> Any:
    """Swap the off-diagonal blocks of each square of size 2, then of size 4, and so on."""
    builder, lanes = call.builder, range(simd.LANE_COUNT)

    def get_row_pointer(position: int, row: int) -> Any:
        row_offset = builder.mul(call.get_integer(position + 2), cgutils.intp_t(row))
        return call.get_pointer(position, builder.add(call.get_integer(position + 1), row_offset))

    rows = [builder.load(get_row_pointer(0, row), align=4) for row in lanes]
    for size in (1 << exponent for exponent in range(simd.LANE_COUNT.bit_length() - 1)):
        first_blocks = [lane - size + simd.LANE_COUNT if lane & size else lane for lane in lanes]
        second_blocks = [lane + size for lane in first_blocks]
        rows = [
            call.shuffle(rows[row & ~size], rows[row | size], second_blocks if row & size else first_blocks)
            for row in lanes
        ]
    return [builder.store(rows[row], get_row_pointer(3, row), align=4) for row in lanes][-1]


def _emit_split_exponent(call: _Call) -> Any:
    builder, vector, integers = call.builder, call.arguments[0], ir.VectorType(_INT32, call.lane_count)
    bits = builder.bitcast(vector, integers)
    exponent = builder.ashr(builder.sub(bits, integers(_SQRT_HALF_BITS)), integers(_MANTISSA_BITS))
    mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, integers(_MANTISSA_BITS))), vector.type)
    return cgutils.pack_array(builder, [mantissa, builder.sitofp(exponent, vector.type)])


def _emit_pack_bits(call: _Call) -> Any:
    return call.builder.zext(call.builder.bitcast(call.arguments[0], ir.IntType(call.lane_count)), ir.IntType(64))


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _operator in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _register(_operator, _find_vector_type, partial(_emit_arithmetic, _instruction))
_register(operator.lt, _find_mask_type, partial(_emit_comparison, "<"))
_register(operator.ge, _find_mask_type, partial(_emit_comparison, ">="))
_register(operator.and_, _find_mask_type, lambda call: call.builder.and_(*call.arguments))
_register(simd.fill, lambda _, lane_count: _make_vector_type(lane_count), lambda call: call.get_vector(0))
_register(
    simd.load, lambda *_: VectorType(simd.LANE_COUNT), lambda call: call.builder.load(call.get_pointer(0), align=4)
)
_register(
    simd.load_wide,
    lambda lane_count, *_: _make_vector_type(lane_count),
    lambda call: call.builder.load(call.get_pointer(1), align=4),
)
_register(simd.store, lambda *_: types.none, _emit_store)
_register(simd.transpose, lambda *_: types.none, _emit_transpose)
_register(simd.minimum, _find_vector_type, partial(_emit_extremum, "<"))
_register(simd.maximum, _find_vector_type, partial(_emit_extremum, ">"))
_register(
    simd.where,
    _find_vector_type,
    lambda call: call.builder.select(call.arguments[0], call.get_vector(1), call.get_vector(2)),
)
_register(simd.sum_lanes, lambda _: types.float32, partial(_emit_reduction, ir.IRBuilder.fadd))
_register(simd.max_lanes, lambda _: types.float32, partial(_emit_reduction, _emit_maximum))
_register(simd.split_exponent, lambda vector_type: types.UniTuple(vector_type, 2), _emit_split_exponent)
_register(simd.pack_bits, lambda _: types.uint64, _emit_pack_bits)
_register(
    simd.count_trailing_zeros, lambda _: types.intp, lambda call: call.builder.cttz(call.arguments[0], cgutils.true_bit)
)
