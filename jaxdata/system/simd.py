"""Vector code for kernels, written with Python's operators and compiled to LLVM's portable vectors.

A function under `vector_code` runs once, while a kernel is compiled. Its loops and lists are
unrolled, and only what it does to `Vector`s and `Memory` is left in the kernel.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from jaxdata.system.kernels import address, inlined

_BYTES = ir.IntType(8).as_pointer()
_HALF_BITS = 128  # x86 shuffles within halves of this size, and ARM's vectors are this size


def _binary(instruction: str) -> Callable[[Vector, Vector | int], Vector]:
    def apply(self: Vector, other: Vector | int) -> Vector:
        return self._wrap(getattr(self.builder, instruction)(self.value, self.like(other).value))

    return apply


class Vector:
    """Signed integers of one width, whose arithmetic wraps. A scalar has a `count` of 0."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value
        self.count = getattr(value.type, "count", 0)
        self.bits: int = getattr(value.type, "element", value.type).width

    __add__, __sub__, __mul__ = _binary("add"), _binary("sub"), _binary("mul")
    __and__, __or__, __xor__ = _binary("and_"), _binary("or_"), _binary("xor")
    __lshift__, __rshift__, shifted_in_zeros = _binary("shl"), _binary("ashr"), _binary("lshr")

    def _wrap(self, value: Any) -> Vector:
        return Vector(self.builder, value)

    def like(self, other: Vector | int | Sequence[int]) -> Vector:
        """Numbers as a constant of this vector's type. A short list is repeated."""
        if isinstance(other, Vector):
            return other
        if not self.count:
            return self._wrap(self.value.type(other))
        values = [other] if isinstance(other, int) else list(other)
        return self._wrap(self.value.type(values * (self.count // len(values))))

    def _of_width(self, bits: int) -> Any:
        return ir.VectorType(ir.IntType(bits), self.count) if self.count else ir.IntType(bits)

    def resized(self, bits: int, *, signed: bool = True) -> Vector:
        """The same elements, extended or truncated to `bits`."""
        widen = self.builder.sext if signed else self.builder.zext
        change = widen if bits > self.bits else self.builder.trunc
        return self._wrap(change(self.value, self._of_width(bits)))

    def viewed(self, bits: int) -> Vector:
        """The same bytes, as elements of another width."""
        kind = ir.VectorType(ir.IntType(bits), self.count * self.bits // bits)
        return self._wrap(self.builder.bitcast(self.value, kind))

    def picked(self, places: Iterable[int], other: Vector | None = None) -> Vector:
        """The elements at `places`, where the elements of `other` are numbered after its own."""
        order = ir.Constant(ir.VectorType(ir.IntType(32), len(listed := list(places))), listed)
        return self._wrap(self.builder.shuffle_vector(self.value, (other or self).value, order))

    def compared(self, test: str, other: Vector | int) -> Vector:
        """A truth value for each element, from a signed `test` such as "<" or "=="."""
        return self._wrap(self.builder.icmp_signed(test, self.value, self.like(other).value))

    def choose(self, if_set: Vector, otherwise: Vector) -> Vector:
        """The elements of `if_set` where these truth values are set, and else of `otherwise`."""
        return self._wrap(self.builder.select(self.value, if_set.value, otherwise.value))

    def __abs__(self) -> Vector:
        return self.compared("<", 0).choose(self.like(0) - self, self)

    def saturated_sum(self, other: Vector) -> Vector:
        """The sum as unsigned numbers, which stops at their maximum."""
        total = self + other
        has_wrapped = self._wrap(self.builder.icmp_unsigned("<", total.value, self.value))
        return has_wrapped.choose(self.like(-1), total)

    def clipped(self, least: int, most: int) -> Vector:
        raised = self.compared("<", least).choose(self.like(least), self)
        return raised.compared(">", most).choose(self.like(most), raised)

    def any(self) -> Vector:
        """Whether any of these truth values is set."""
        return self.as_number().compared("!=", 0)

    def as_number(self) -> Vector:
        """These truth values as the bits of one number, from the lowest up."""
        return self._wrap(self.builder.bitcast(self.value, ir.IntType(self.count)))

    def swapped_bytes(self) -> Vector:
        return self._wrap(self.builder.bswap(self.value))

    def trailing_zeros(self) -> Vector:
        return self._wrap(self.builder.cttz(self.value, ir.IntType(1)(0)))

    def expected_false(self) -> Vector:
        """The same truth value, with a hint to the compiler that it is rarely set."""
        kind = ir.FunctionType(self.value.type, [self.value.type] * 2)
        hint = cgutils.get_or_insert_function(self.builder.module, kind, "llvm.expect.i1")
        return self._wrap(self.builder.call(hint, [self.value, self.value.type(0)]))


def interleaved(first: Vector, second: Vector, group: int = 1) -> list[Vector]:
    """Two vectors that take `group` elements from `first` and from `second` in turn.

    As with x86's unpack instructions, one has the lower elements of every 128 bits, and the other
    has the upper ones.
    """
    half = _HALF_BITS // first.bits
    return [
        first.picked(
            (
                side * first.count + start + place
                for top in range(upper, first.count, half)
                for start in range(top, top + half // 2, group)
                for side in (0, 1)
                for place in range(group)
            ),
            second,
        )
        for upper in (0, half // 2)
    ]


def packed(lower: Vector, upper: Vector) -> Vector:
    """Joins two vectors that `interleaved` split, saturating each element to half its width."""
    half, bits = _HALF_BITS // lower.bits, lower.bits // 2
    starts = (side * lower.count + top for top in range(0, lower.count, half) for side in (0, 1))
    both = lower.picked((start + place for start in starts for place in range(half)), upper)
    return both.clipped(-1 << bits - 1, (1 << bits - 1) - 1).resized(bits)


def paired(low: Vector, high: Vector) -> Vector:
    """Interleaves the low 16 bits of two vectors of 32-bit elements, without a shuffle."""
    return (low & 0xFFFF | high << 16).viewed(16)


def weighed(pairs: Vector, first: int, second: int) -> Vector:
    """`a * first + b * second` in 32 bits, for each pair `a, b` of 16-bit elements."""
    wide = pairs.resized(32)
    products = wide * wide.like([first, second])
    return products.picked(range(0, pairs.count, 2)) + products.picked(range(1, pairs.count, 2))


class Memory:
    """One of a kernel's arrays. Positions count its elements, and negative ones do not wrap."""

    def __init__(self, context: Any, builder: Any, kind: Any, array: Any) -> None:
        self._array, self._builder = (context, builder, kind, array), builder
        self.bits: int = kind.dtype.bitwidth

    def _pointer(self, at: Vector | int, kind: Any, bits: int, skipped: int = 0) -> Any:
        place = ir.IntType(64)(at) if isinstance(at, int) else at.value
        pointer = address(*self._array, place, -(-(bits + 8 * skipped) // self.bits))
        pointer = self._builder.gep(self._builder.bitcast(pointer, _BYTES), [place.type(skipped)])
        return self._builder.bitcast(pointer, kind.as_pointer())

    def load(self, at: Vector | int, count: int = 0, bits: int = 0, skipped: int = 0) -> Vector:
        """Loads `count` elements from `at`, or a scalar if `count` is 0.

        `bits` is their width, if not the array's own. `skipped` bytes are added to the address.
        """
        element = ir.IntType(bits or self.bits)
        kind = ir.VectorType(element, count) if count else element
        pointer = self._pointer(at, kind, max(count, 1) * element.width, skipped)
        return Vector(self._builder, self._builder.load(pointer, align=1))

    def prefetch(self, at: Vector) -> None:
        """Asks for a cache line that will soon be used. Any position is safe."""
        context, builder, kind, array = self._array
        start = context.make_array(kind)(context, builder, array).data
        flag = ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [_BYTES, flag, flag, flag])
        hint = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        place = builder.bitcast(builder.gep(start, [at.value]), _BYTES)
        builder.call(hint, [place, flag(0), flag(3), flag(1)])

    def store(self, at: Vector | int, vector: Vector) -> None:
        pointer = self._pointer(at, vector.value.type, max(vector.count, 1) * vector.bits)
        self._builder.store(vector.value, pointer, align=1)


def vector_code(function: Callable[..., Vector | None]) -> Any:
    """A decorator that lets kernels call a function of `Memory` and `Vector`s.

    Kernels pass arrays and integers, which arrive as `Memory` and as 64-bit scalars. The return
    annotation says what they get back: `None`, a `Flag`, or else a 64-bit scalar.
    """
    parameters = inspect.signature(function).parameters
    result = {"None": types.void, "Flag": types.boolean}.get(
        function.__annotations__["return"], types.int64
    )

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = (
            Vector(builder, value) if kind == types.int64 else Memory(context, builder, kind, value)
            for kind, value in zip(signature.args, values, strict=True)
        )
        returned = function(*arguments)
        return returned and returned.value

    def typed(_: Any, *kinds: Any) -> Any:
        return result(*(k if isinstance(k, types.Array) else types.int64 for k in kinds)), generate

    context = inspect.Parameter("context", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    typed.__name__ = function.__name__
    typed.__signature__ = inspect.Signature([context, *parameters.values()])  # type: ignore[attr-defined]
    return intrinsic(typed)


Flag = Vector  # one truth value


@vector_code
def get(array: Memory, at: Vector) -> Vector:
    """`array[at]` as a signed number, without Numba's test for a negative position."""
    return array.load(at).resized(64)


@vector_code
def get_unsigned(array: Memory, at: Vector) -> Vector:
    return array.load(at).resized(64, signed=False)


@vector_code
def put(array: Memory, at: Vector, value: Vector) -> None:
    array.store(at, value.resized(array.bits))


@vector_code
def prefetch(array: Memory, at: Vector) -> None:
    array.prefetch(at)


@vector_code
def top_bits(word: Vector, unwanted: Vector) -> Vector:
    """`word` shifted right by `unwanted` modulo 64, with zeros shifted in."""
    return word.shifted_in_zeros(unwanted & 63)


@vector_code
def is_rarely_zero(number: Vector) -> Flag:
    """Whether `number` is 0, with a hint to the compiler that it rarely is."""
    return number.compared("==", 0).expected_false()


@inlined
def fill(array: Any, start: int, count: int, value: int) -> None:
    for at in range(start, start + count):
        put(array, at, value)
