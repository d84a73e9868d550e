"""The resampler's vector instructions, as LLVM's portable vectors: any CPU gives the same bits.

Positions and strides count elements of the flattened arrays.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from jaxdata.system.kernels import address

VECTOR = 16  # elements in a vector, and so rows in a strip
SPAN = 2 * VECTOR  # bytes of each row that are transposed at once
PRECISION = 22  # fractional bits of a weight, as in Pillow

_BYTE, _INT = ir.IntType(8), ir.IntType(32)
_AT = types.int64


def _constant(values: list[int]) -> Any:
    return ir.Constant(ir.VectorType(_INT, len(values)), values)


class _Bytes:
    """Loads and stores vectors in one of an intrinsic's arrays."""

    def __init__(self, context: Any, builder: Any, kind: Any, array: Any, at: Any) -> None:
        self._array, self._builder, self._at = (context, builder, kind, array), builder, at

    def _pointer(self, offset: Any, count: int) -> Any:
        offset = self._at.type(offset) if isinstance(offset, int) else offset
        pointer = address(*self._array, self._builder.add(self._at, offset), count)
        return self._builder.bitcast(pointer, ir.VectorType(_BYTE, count).as_pointer())

    def load(self, offset: Any, count: int) -> Any:
        return self._builder.load(self._pointer(offset, count), align=1)

    def store(self, offset: Any, vector: Any) -> None:
        self._builder.store(vector, self._pointer(offset, vector.type.count), align=1)


def _transposed(builder: Any, vectors: list[Any]) -> list[Any]:
    """Transposes the 16x16 squares that lie side by side, by interleaving four times."""
    half = VECTOR // 2
    orders = [
        _constant(
            [i // VECTOR * VECTOR + i % VECTOR // 2 + start + i % 2 * SPAN for i in range(SPAN)]
        )
        for start in (0, half)
    ]
    for _ in range(4):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [builder.shuffle_vector(*pair, order) for pair in pairs for order in orders]
    return vectors


@intrinsic  # type: ignore[untyped-decorator]
def rows_to_columns(
    _: Any, rows: Any, at: Any, stride: Any, count: Any, columns: Any, to: Any
) -> Any:
    """Transposes `SPAN` bytes of `count` rows, so that each column is one vector.

    If there are too few rows to fill a vector, the last is repeated.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        source = _Bytes(context, builder, signature.args[0], *values[:2])
        target = _Bytes(context, builder, signature.args[4], *values[4:])
        stride, count = values[2:4]
        offset, vectors = stride.type(0), []
        for row in range(1, VECTOR + 1):
            vectors.append(source.load(offset, SPAN))
            has_next = builder.icmp_signed("<", count.type(row), count)
            offset = builder.select(has_next, builder.add(offset, stride), offset)
        for column, vector in enumerate(_transposed(builder, vectors)):
            for start in range(0, SPAN, VECTOR):
                places = _constant(list(range(start, start + VECTOR)))
                target.store(
                    (start + column) * VECTOR, builder.shuffle_vector(vector, vector, places)
                )

    return types.void(rows, _AT, _AT, _AT, columns, _AT), generate


@intrinsic  # type: ignore[untyped-decorator]
def columns_to_rows(_: Any, columns: Any, at: Any, rows: Any, to: Any, stride: Any) -> Any:
    """The reverse of `rows_to_columns`, for all `VECTOR` rows."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        source = _Bytes(context, builder, signature.args[0], *values[:2])
        target = _Bytes(context, builder, signature.args[2], *values[2:4])
        joined = [
            builder.shuffle_vector(
                source.load(column * VECTOR, VECTOR),
                source.load((column + VECTOR) * VECTOR, VECTOR),
                _constant(list(range(SPAN))),
            )
            for column in range(VECTOR)
        ]
        for row, vector in enumerate(_transposed(builder, joined)):
            target.store(builder.mul(values[4], values[4].type(row)), vector)

    return types.void(columns, _AT, rows, _AT, _AT), generate


def _convolver(vectors: int) -> Any:
    def convolve(
        _: Any,
        source: Any,
        at: Any,
        stride: Any,
        weights: Any,
        first: Any,
        taps: Any,
        out: Any,
        to: Any,
    ) -> Any:
        """Weighs `taps` runs of bytes that lie `stride` apart, and rounds their sum to bytes."""

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            source = _Bytes(context, builder, signature.args[0], *values[:2])
            target = _Bytes(context, builder, signature.args[6], *values[6:])
            zero, top = _constant([0] * VECTOR), _constant([255] * VECTOR)
            half = _constant([1 << (PRECISION - 1)] * VECTOR)
            sums = [cgutils.alloca_once_value(builder, half) for _ in range(vectors)]
            with cgutils.for_range(builder, values[5]) as loop:
                at = builder.add(values[4], loop.index)
                weight = builder.load(
                    address(context, builder, signature.args[3], values[3], at, 1)
                )
                weight = builder.insert_element(zero, weight, _INT(0))
                weight = builder.shuffle_vector(weight, weight, zero)
                offset = builder.mul(values[2], loop.index)
                for number, total in enumerate(sums):
                    levels = source.load(builder.add(offset, offset.type(number * VECTOR)), VECTOR)
                    product = builder.mul(builder.zext(levels, zero.type), weight)
                    builder.store(builder.add(builder.load(total), product), total)
            for number, total in enumerate(sums):
                level = builder.ashr(builder.load(total), _constant([PRECISION] * VECTOR))
                level = builder.select(builder.icmp_signed("<", level, zero), zero, level)
                level = builder.select(builder.icmp_signed(">", level, top), top, level)
                target.store(number * VECTOR, builder.trunc(level, ir.VectorType(_BYTE, VECTOR)))

        return types.void(source, _AT, _AT, weights, _AT, _AT, out, _AT), generate

    return intrinsic(convolve)


convolve_one, convolve_three = _convolver(1), _convolver(3)


@intrinsic  # type: ignore[untyped-decorator]
def weigh_floats(
    _: Any,
    source: Any,
    at: Any,
    stride: Any,
    weights: Any,
    first: Any,
    taps: Any,
    out: Any,
    to: Any,
) -> Any:
    """Like `convolve_one`, but sums unsigned integers or floats in float64, and does not round."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def pointer(argument: int, at: Any, count: int) -> Any:
            first = address(context, builder, signature.args[argument], values[argument], at, count)
            element = context.get_data_type(signature.args[argument].dtype)
            return builder.bitcast(first, ir.VectorType(element, count).as_pointer())

        zero = ir.VectorType(ir.DoubleType(), VECTOR)(None)
        total = cgutils.alloca_once_value(builder, zero)
        with cgutils.for_range(builder, values[5]) as loop:
            weight = builder.load(pointer(3, builder.add(values[4], loop.index), 1))
            weight = builder.shuffle_vector(weight, weight, _constant([0] * VECTOR))
            run = pointer(0, builder.add(values[1], builder.mul(values[2], loop.index)), VECTOR)
            widen = builder.fpext if isinstance(source.dtype, types.Float) else builder.uitofp
            product = builder.fmul(widen(builder.load(run, align=1), zero.type), weight)
            # Zero times a NaN would spread it.
            product = builder.select(builder.fcmp_ordered("!=", weight, zero), product, zero)
            builder.store(builder.fadd(builder.load(total), product), total)
        builder.store(builder.load(total), pointer(6, values[7], VECTOR), align=1)

    return types.void(source, _AT, _AT, weights, _AT, _AT, out, _AT), generate
