"""A SIMD vector of float32 for numba kernels, whose speed then does not hang on the auto-vectoriser.

A value holds LANES numbers, and arithmetic acts on each. Scalars mix freely with such values.
"""

import math
import operator
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending
from numba.core import cgutils, codegen, types
from numba.extending import lower_builtin, models, register_model, type_callable

from aiida_msml.engine.arrays import Floats

# Two hardware vectors, so that there are always two independent chains of instructions.
LANES = 32 if "+avx512f" in codegen.get_host_cpu_features() else 16
# `exp` stays within e^-30 and e^30, so that products of its results are not denormal, which is slow.
EXPONENT_LIMIT = 30.0
CACHE_LINE = 64

type Lanes = Any
# Callers leave out an intrinsic's first parameter, which numba's own annotations do not allow for.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic

# The files with parts that kernels in other files use.
_SOURCES = map(Path.read_bytes, [Path(__file__), *sorted(Path(__file__).parent.glob("potentials/learned/*.py"))])
_SOURCES_CHECKSUM = zlib.crc32(b"".join(source for source in _SOURCES if b"@kernel" in source or b"@part" in source))
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_lanes = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile without the GIL, and keep the result on disk if numba finds a folder to write to."""
    # numba watches only a kernel's own file, and would serve stale code after a change to one of its parts.
    function.__qualname__ += f"_{_SOURCES_CHECKSUM:08x}"
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:
        return numba.njit(**options)(function)


def part(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call. It must not allocate: it skips reference counting."""
    options: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(error_model="numpy", forceinline=True, **options)(function)


def aligned_zeros(*shape: int) -> Floats:
    """A float32 array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    memory = np.zeros(size + CACHE_LINE // 4, np.float32)
    start = -memory.ctypes.data % CACHE_LINE // 4
    return memory[start : start + size].reshape(shape)


def _vectors(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """The arguments as vectors, with each scalar repeated in every lane."""
    vectors = []
    for value, kind in zip(arguments, signature.args, strict=True):
        if kind != _lanes:
            scalar = context.cast(builder, value, kind, types.float32)
            first = builder.insert_element(_FLOATS(ir.Undefined), scalar, ir.IntType(32)(0))
            value = builder.shuffle_vector(first, first, _INTEGERS(None))
        vectors.append(value)
    return vectors


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, *call: emit(builder, *_vectors(context, builder, *call))


def _define_operator(instruction: str, *operations: Any) -> None:
    def result_type(left: Any, right: Any) -> Any:
        return _lanes if _lanes in (left, right) else None

    # `contract` lets a product and a sum fuse into one instruction.
    emit = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",)))
    for operation in operations:
        type_callable(operation)(lambda context: result_type)
        for operands in ((_lanes, _lanes), (_lanes, types.Number), (types.Number, _lanes)):
            lower_builtin(operation, *operands)(emit)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array_type, index_type = signature.args[:2]
    if isinstance(index_type, types.Tuple | types.UniTuple):
        given = list(zip(cgutils.unpack_tuple(builder, arguments[1]), index_type.types, strict=True))
    else:
        given = [(arguments[1], index_type)]
    index = [context.cast(builder, value, kind, types.intp) for value, kind in given]
    index += [context.get_constant(types.intp, 0)] * (array_type.ndim - len(index))
    array = context.make_array(array_type)(context, builder, arguments[0])
    return cgutils.get_item_pointer(context, builder, array_type, array, index)


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The LANES numbers from `array[index]` on, in a contiguous float32 array. Missing indices are 0."""

    def emit(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load(builder.bitcast(_address(context, builder, *call), _FLOATS.as_pointer()), align=4)

    return _lanes(array, index), emit


@intrinsic
def load_one(typing: Any, array: Any, index: Any) -> Any:
    """`array[index]`, without the test for negative indices that would slow an inner loop."""
    return array.dtype(array, index), lambda context, builder, *call: builder.load(_address(context, builder, *call))


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        builder.store(arguments[2], builder.bitcast(address, _FLOATS.as_pointer()), align=4)

    return types.void(array, index, _lanes), emit


@intrinsic
def spread(typing: Any, value: Any) -> Any:
    """One number in every lane."""
    return _lanes(value), _lanewise(lambda builder, vector: vector)


@intrinsic
def where_below(typing: Any, value: Any, limit: Any, then: Any, otherwise: Any) -> Any:
    def emit(builder: Any, value: Any, limit: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", value, limit), then, otherwise)

    return _lanes(value, limit, then, otherwise), _lanewise(emit)


@intrinsic
def any_below(typing: Any, value: Any, limit: Any) -> Any:
    def emit(builder: Any, value: Any, limit: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", value, limit), ir.IntType(LANES))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(value, limit), _lanewise(emit)


@intrinsic
def add_lanes(typing: Any, value: Any) -> Any:
    """The sum over the lanes, in float64."""

    def emit(builder: Any, vector: Any) -> Any:
        vector = builder.fpext(vector, ir.VectorType(ir.DoubleType(), LANES))
        while half := vector.type.count // 2:
            picks = ir.VectorType(ir.IntType(32), half)
            halves = (builder.shuffle_vector(vector, vector, picks(list(range(k, k + half)))) for k in (0, half))
            vector = builder.fadd(*halves)
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float64(value), _lanewise(emit)


def _call_llvm(builder: Any, name: str, vector: Any) -> Any:
    form = ir.FunctionType(_FLOATS, [_FLOATS])
    function = cgutils.get_or_insert_function(builder.module, form, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, [vector])


@intrinsic
def sqrt(typing: Any, value: Any) -> Any:
    return _lanes(value), _lanewise(lambda builder, vector: _call_llvm(builder, "sqrt", vector))


@intrinsic
def rounded(typing: Any, value: Any) -> Any:
    return _lanes(value), _lanewise(lambda builder, vector: _call_llvm(builder, "rint", vector))


@intrinsic
def _power_of_two(typing: Any, whole: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        exponent = builder.add(builder.fptosi(vector, _INTEGERS), _INTEGERS([127] * LANES))
        return builder.bitcast(builder.shl(exponent, _INTEGERS([23] * LANES)), _FLOATS)

    return _lanes(whole), _lanewise(emit)


@part
def add_to(array: Floats, index: Any, value: Lanes) -> None:
    store(array, index, load(array, index) + value)


@part
def exp(x: Lanes) -> Lanes:
    """e^x = 2^n e^r with |r| <= ln(2)/2, where a short Taylor series is as exact as float32."""
    x = where_below(x, EXPONENT_LIMIT, x, EXPONENT_LIMIT)
    x = where_below(-EXPONENT_LIMIT, x, x, -EXPONENT_LIMIT)
    n = rounded(x * (1 / math.log(2)))
    r = x - n * math.log(2)
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * _power_of_two(n)


@part
def sine(x: Lanes) -> Lanes:
    """The Taylor series of sin x, for |x| <= pi/2."""
    square, series = x * x, spread(1.0)
    for order in range(12, 0, -2):
        series = 1 - square * series * (1 / (order * (order + 1)))
    return x * series
