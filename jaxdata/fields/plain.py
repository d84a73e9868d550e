"""The kinds of field that geometry leaves alone."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import numbers
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

import numpy as np
import numpy.typing as npt

from jaxdata.errors import DataError
from jaxdata.fields.base import Field
from jaxdata.system import checks
from jaxdata.system.numeric import Values, as_array, common_type, fitted
from jaxdata.system.texts import from_json


@dataclasses.dataclass(frozen=True, eq=False)
class Array(Field):
    """A field of numbers that have the same shape in every example.

    Geometry leaves it alone. A value of another shape, or one that does not fit `dtype`, raises
    `DataError` for its example.

    Example:
        >>> import jaxdata as jd
        >>> import numpy as np
        >>> images = np.zeros((2, 4, 4, 3), np.uint8)
        >>> tokens = jd.fields.Array([[5, 6, 7], [8]], length=4, fill=-1)
        >>> jd.ArraySource(images, fields={"tokens": tokens})[1]["tokens"]
        array([ 8, -1, -1, -1], dtype=int32)

    Args:
        column: A column, a list of columns to stack, or the values themselves for `ArraySource`.
        fill: Stands in for missing values, and pads to `length`. By default, a missing value is an
            error, and padding is 0.
        dtype: By default an array's own, and int32 or float32 for plain numbers.
        length: Pads the first axis to this length, for values whose lengths differ.
    """

    _: KW_ONLY
    dtype: Any = None
    length: int | None = None
    shape: tuple[int, ...] = dataclasses.field(default=(), init=False)
    is_stated: bool = dataclasses.field(default=True, init=False)  # false if it was `Inferred`

    def __post_init__(self) -> None:
        if self.dtype is not None:
            object.__setattr__(self, "dtype", np.dtype(self.dtype))
            as_array(np.zeros((), self.dtype))
        if self.length is not None:
            checks.integer("length", self.length)
        if not isinstance(self.fill, numbers.Real | np.bool_ | None):
            raise TypeError(f"fill must be a number, not {self.fill!r}")

    def settled(self, values: Sequence[Any]) -> Array:
        present = [value for value in values if value is not None]
        arrays = [as_array(self._filled_in(value)) for value in present if not self._has_gap(value)]
        if not arrays:
            raise DataError("no example has a value for it")
        arrays = [array for array in arrays if array.size] or arrays  # [] has no type or axes
        if self.length and all(isinstance(value, list) and not value for value in present):
            arrays = [np.zeros(0, np.int32)]  # such as the labels of images without boxes
        shape = arrays[0].shape if self.length is None else (self.length, *arrays[0].shape[1:])
        types = {array.dtype for array in arrays}
        if isinstance(self.fill, float) and not self.fill.is_integer():
            types.add(np.dtype(np.float32))
        if self.length is not None and (self.fill or 0) < 0:
            types.add(np.dtype(np.int8))
        return self.shaped(shape, common_type(types) if self.dtype is None else self.dtype)

    def shaped(self, shape: Sequence[int], dtype: npt.DTypeLike, is_stated: bool = True) -> Array:
        """This field with a known shape and type."""
        field = dataclasses.replace(self, dtype=dtype)
        return field.changed(shape=tuple(shape), is_stated=is_stated and self.is_stated)

    def convert(self, value: Any) -> Values:
        if self.fill is None and (value is None or self._has_gap(value)):
            raise DataError("its value is missing. Give fields.Array a fill= to stand in for it")
        if value is None:
            return np.full(self.shape, fitted(self.fill, self.dtype))
        array = fitted(self._filled_in(value), self.dtype)
        if self.length is not None and (array.shape[1:] == self.shape[1:] or not array.size):
            array = array.reshape(-1, *self.shape[1:])
            if len(array) > self.length:
                raise DataError(f"it has {len(array)} values, more than length={self.length}")
            padded = np.full(self.shape, fitted(self.fill or 0, self.dtype))
            padded[: len(array)] = array
            return padded
        if array.shape != self.shape:
            raise DataError(
                f"it has shape {array.shape} here, and {self.shape} for other examples. "
                "Give fields.Array a length= to pad to"
            )
        return array

    def _has_gap(self, value: Any) -> bool:
        """Whether a list has a missing value, and no `fill` stands in for it."""
        return self.fill is None and isinstance(value, list) and any(v is None for v in value)

    def _filled_in(self, value: Any) -> Any:
        return [self.fill if v is None else v for v in value] if isinstance(value, list) else value

    def __repr__(self) -> str:
        return f"Array({self.dtype}{list(self.shape)})" if self.dtype is not None else "Array()"


@dataclasses.dataclass(frozen=True, eq=False)
class Text(Field):
    """A field that holds one string for each example, such as a caption.

    Transforms get a `str`, and `host_batches` has an array of them. Text never goes to a device, so
    make numbers of it with `ops.Apply`.

    Example:
        >>> import jaxdata as jd
        >>> import numpy as np
        >>> from jaxdata import fields, ops
        >>> images = np.zeros((8, 4, 4, 3), np.uint8)
        >>> captions = fields.Text(["a red ant", None] * 4, fill="")
        >>> source = jd.ArraySource(images, fields={"text": captions})
        >>> count = ops.Apply(lambda text: len(text.split()), input="text", output="words")
        >>> batch = jd.Loader(source, [count], batch_size=8).host_batches[0]
        >>> batch["text"][:2].tolist(), batch["words"][:2].tolist()
        (['a red ant', ''], [3, 0])

    Args:
        column: A column, or the strings themselves for `ArraySource`.
        fill: Stands in for missing values, which are otherwise an error.
    """

    shape = ()
    dtype = np.dtype(object)

    def __post_init__(self) -> None:
        if not isinstance(self.fill, str | None):
            raise TypeError(f"fill must be a string, not {self.fill!r}")

    def convert(self, value: Any) -> str:
        if (value := self.fill if value is None else value) is None:
            raise DataError("its value is missing. Give fields.Text a fill= to stand in for it")
        if not isinstance(value, str | bytes | numbers.Integral):
            raise DataError(f"{value!r:.60} is not text")
        try:
            data = value if isinstance(value, bytes) else str(value).encode()
            text = data.decode()
        except UnicodeError as error:
            raise DataError(f"it is not valid text ({error})") from None
        if "\0" in text:
            raise DataError("text cannot hold a zero byte")
        return text

    def __repr__(self) -> str:
        return "Text()"


@dataclasses.dataclass(frozen=True, eq=False)
class Json(Field):
    """A field that holds any value that JSON can, such as a list of captions.

    Transforms get the value, and `host_batches` has an array of objects. It never goes to a device.

    Example:
        >>> import jaxdata as jd
        >>> import numpy as np
        >>> images = np.zeros((2, 4, 4, 3), np.uint8)
        >>> captions = jd.fields.Json([["a smile", "a grin"], None], fill=[])
        >>> source = jd.ArraySource(images, fields={"captions": captions})
        >>> source[0]["captions"], source[1]["captions"]
        (['a smile', 'a grin'], [])

    Args:
        column: A column, or the values themselves for `ArraySource`.
        fill: Stands in for missing values, which are otherwise None.
    """

    shape = ()
    dtype = np.dtype(object)

    def convert(self, value: Any) -> Any:
        value = plain_value(self.fill if value is None else value)
        try:
            return from_json(json.dumps(value, default=_as_json))  # which makes a deep copy
        except (TypeError, RecursionError) as error:
            raise DataError(f"it has no form in JSON ({error})") from None

    def __repr__(self) -> str:
        return "Json()"


class JsonText(bytes):
    """The bytes of a file that holds a JSON object."""


def plain_value(value: Any) -> Any:
    """A stored value with its bytes decoded, where they are JSON or UTF-8 text."""
    if isinstance(value, JsonText):
        return from_json(value)
    if isinstance(value, list) and value and isinstance(value[0], bytes):
        return list(map(plain_value, value))
    with contextlib.suppress(UnicodeError):
        return value.decode() if isinstance(value, bytes) else value
    return value


def _as_json(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"{value!r:.60}")
    return value.tolist()


@dataclasses.dataclass(frozen=True, eq=False)
class Inferred(Field):
    """A column that was named without a kind. Its values make it an `Array` or a `Text`."""

    def settled(self, values: Sequence[Any]) -> Field:
        are_text = [isinstance(value, str | bytes) for value in values if value is not None]
        if are_text and 2 * sum(are_text) >= len(are_text):
            return Text(self.column).settled(values)
        return Array(self.column).changed(is_stated=False).settled(values)

    def convert(self, value: Any) -> Any:
        return self.settled([value]).convert(value)
