"""For kernels: whole words at any position in an array of bytes, on a little-endian CPU."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from jaxdata.system.kernels import address


def _pointer(context: Any, builder: Any, signature: Any, values: Any, size: int) -> Any:
    pointer = address(context, builder, signature.args[0], values[0], values[1], size)
    return builder.bitcast(pointer, ir.IntType(8 * size).as_pointer())


def _loader(size: int, swaps: bool) -> Any:
    def load(_: Any, data: Any, at: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            word = builder.load(_pointer(context, builder, signature, values, size), align=1)
            return builder.zext(builder.bswap(word) if swaps else word, ir.IntType(64))

        return types.uint64(data, types.int64), generate

    return intrinsic(load)


def _storer(swaps: bool) -> Any:
    def store(_: Any, data: Any, at: Any, word: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            word = builder.bswap(values[2]) if swaps else values[2]
            builder.store(word, _pointer(context, builder, signature, values, 8), align=1)

        return types.void(data, types.int64, types.uint64), generate

    return intrinsic(store)


load_32, load_64, load_big_endian = _loader(4, False), _loader(8, False), _loader(8, True)
store_64, store_big_endian = _storer(False), _storer(True)
