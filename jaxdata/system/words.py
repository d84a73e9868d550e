"""Loads and stores unsigned words at any position in a kernel's bytes, on a little-endian CPU."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from jaxdata.system.kernels import address


def _pointer(context: Any, builder: Any, signature: Any, values: Any, size: int) -> Any:
    pointer = address(context, builder, signature.args[0], values[0], values[1], size)
    return builder.bitcast(pointer, ir.IntType(8 * size).as_pointer())


def _loader(size: int) -> Any:
    def load(_: Any, data: Any, at: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            word = builder.load(_pointer(context, builder, signature, values, size), align=1)
            return builder.zext(word, ir.IntType(64))

        return types.uint64(data, types.int64), generate

    return intrinsic(load)


load_32, load_64 = _loader(4), _loader(8)


@intrinsic  # type: ignore[untyped-decorator]
def store_64(_: Any, data: Any, at: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _pointer(context, builder, signature, values, 8), align=1)

    return types.void(data, types.int64, types.uint64), generate
