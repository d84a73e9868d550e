"""Turns users' values into arrays without changing them."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
import numpy.typing as npt

from jaxdata.errors import DataError

Values = npt.NDArray[Any]


def is_numeric(dtype: np.dtype[Any]) -> bool:
    return np.can_cast(dtype, np.complex128, "same_kind")


def exact_array(value: Any) -> Values:
    """`np.asarray`, but for a list of integers with some of 64 bits, which that makes floats."""
    array = np.asarray(value)
    if isinstance(value, list | tuple) and array.dtype.kind == "f" and (array >= 2**63).any():
        numbers = [np.asarray(one).item() for one in np.array(value, object).flat]
        if all(isinstance(one, int) for one in numbers):
            return np.array(numbers, object if min(numbers) < 0 else np.uint64).reshape(array.shape)
    return array


def _numbers(value: Any) -> Values:
    try:
        array = exact_array(value)
    except ValueError:
        raise DataError(f"the rows of {value!r:.60} differ in length") from None
    if not is_numeric(array.dtype):
        raise DataError(f"{value!r:.60} is not a number of up to 64 bits, or an array of them")
    return array


def as_array(value: Any) -> Values:
    """A value as an array. Arrays keep their type, and Python's numbers get JAX's, if they fit."""
    array = _numbers(value)
    if hasattr(value, "__array__") or array.dtype.itemsize < 8:
        return array
    if array.dtype.kind == "f":
        return fitted(array, np.dtype(np.float32))
    narrow = array.astype(np.int32) if array.dtype.kind == "i" else array
    return narrow if (narrow == array).all() else array


def common_type(types: Collection[np.dtype[Any]]) -> np.dtype[Any]:
    """The type that holds all of `types`. Unlike in NumPy, integers do not widen floats."""
    return promoted([dtype for dtype in types if dtype.kind not in "biu"] or types)


def promoted(types: Collection[np.dtype[Any]]) -> np.dtype[Any]:
    """NumPy's common type, except that uint64 and a signed type do not give floats."""
    found = np.result_type(*types)
    is_rounded = found.kind == "f" and all(dtype.kind in "biu" for dtype in types)
    return np.dtype(np.uint64) if is_rounded else found


def fitted(value: Any, dtype: np.dtype[Any]) -> Values:
    """`value` in `dtype`. Floats may be rounded, but nothing else may change."""
    array = _numbers(value)
    if array.dtype == dtype:
        return array
    with np.errstate(invalid="ignore", over="ignore"):
        result = array.astype(dtype)
    rounds = dtype.kind not in "biu"
    changed = np.isfinite(array) & ~np.isfinite(result) if rounds else result != array
    if changed.any():
        raise DataError(f"{array[changed][0]} does not fit in {dtype}")
    return result


def as_bytes(value: Any) -> bytes:
    """A value's shape and content as bytes, for digests. Packs and states rely on this form."""
    try:
        array = np.asarray(value)
    except ValueError:  # lists of several lengths
        return ascii(value).encode()
    content = ascii(array.tolist()).encode() if array.dtype.kind in "OU" else array.tobytes()
    return repr(array.shape).encode() + content
