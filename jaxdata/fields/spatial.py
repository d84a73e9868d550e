"""The base of the kinds of field that follow the image's geometry, and functions on such fields."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields.base import Example, Field, field_error
from jaxdata.imaging.moves import Move
from jaxdata.imaging.pixels import Extent
from jaxdata.system.numeric import Values


class Spatial(Field):
    """A field that has a place in the image, such as a mask or boxes."""

    follows = True  # only a `fields.Image` can turn this off

    @abc.abstractmethod
    def opened(self, value: Any, size: Extent, exif: bool) -> Values:
        """The array that transforms get, from what `convert` gave and the image's `size`."""

    @abc.abstractmethod
    def move(
        self, key: str, examples: Sequence[Example], sizes: Sequence[Extent], move: Move
    ) -> None:
        """Applies `move` to each example's `key`. `sizes` are those of the images before it."""

    def check(self, value: Values, size: Extent) -> None:
        """Raises `DataError` if `value` cannot belong to an image of `size`."""

    @property
    def companions(self) -> list[str]:
        """The keys of other fields that `move` changes too."""
        return []

    def options(self) -> dict[str, Any]:
        """The arguments that still matter once values are opened. Packs store them."""
        return {}

    def __repr__(self) -> str:
        options = (f"{name}={value!r}" for name, value in self.options().items())
        return f"{type(self).__name__}({', '.join(options)})"


SpatialFields = Mapping[str, Spatial]


class Marked(np.ndarray[Any, Any]):
    """An array that knows its kind, so that ops in a Grain pipeline can move it."""

    kind: Spatial | None = None
    outlines: Values | None = None  # of boxes that have been turned

    def __array_finalize__(self, origin: Any) -> None:
        if isinstance(origin, Marked) and origin.shape == self.shape:
            self.kind = origin.kind

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if array.shape == self.shape:
            return super().__array_wrap__(array, context, False)
        return np.asarray(array)[()]

    def __reduce__(self) -> tuple[Any, ...]:
        return _marked, (np.asarray(self), self.kind)


def _marked(value: Values, kind: Spatial | None) -> Marked:
    result = value if isinstance(value, Marked) else value.view(Marked)
    result.kind = kind
    return result


class _MarkedKey(str):
    """A key that knows its field's kind. It outlasts a transform that replaces the array."""

    kind: Spatial


def with_marks(example: Example, fields: SpatialFields) -> Example:
    """The example with the keys and arrays of `fields` marked. `Marked` arrays change in place."""
    result = {key: value for key, value in example.items() if key not in fields}
    for name, kind in fields.items():
        (key := _MarkedKey(name)).kind = kind
        result[key] = _marked(np.asanyarray(example[name]), kind)
    return result


def marked_in(example: Mapping[str, Any]) -> SpatialFields:
    """The fields whose key or array is marked."""
    marks = ((key, key if isinstance(key, _MarkedKey) else v) for key, v in example.items())
    return {key: m.kind for key, m in marks if isinstance(m, Marked | _MarkedKey) and m.kind}


def spatial_among(fields: Mapping[str, Field]) -> SpatialFields:
    """The fields that follow the main image."""
    return {
        key: field for key, field in fields.items() if isinstance(field, Spatial) and field.follows
    }


def independent_among(fields: Mapping[str, Field]) -> SpatialFields:
    """The second images that do not follow the main one."""
    return {key: own for key, own in fields.items() if isinstance(own, Spatial) and not own.follows}


def moving_keys(fields: SpatialFields) -> list[str]:
    """The keys that change when `fields` move: their own, and those of boxes' labels."""
    return [name for key, field in fields.items() for name in (key, *field.companions)]


def open_fields(fields: SpatialFields, values: Example, size: Extent, exif: bool) -> Example:
    """One example's values of `moving_keys`, as transforms get them.

    They may be the source's own arrays, so never write to them.
    """
    opened = {key: values[key] for key in moving_keys(fields)}
    for key, field in fields.items():
        try:
            opened[key] = field.opened(values[key], size, exif)
        except DataError as error:
            raise field_error(key, error) from None
    return opened


def check_fit(fields: SpatialFields, example: Example, when: str) -> None:
    """Raises if a user's transform has left a field that does not fit the image."""
    for key, field in fields.items():
        try:
            field.check(np.asarray(example[key]), example["image"].shape[:2])
        except DataError as error:
            raise ValueError(
                f"{when}, {key!r} does not fit the image: {error.cause}. A transform that moves "
                "the image must move its fields too"
            ) from None


def move_fields(
    fields: SpatialFields, examples: Sequence[Example], sizes: Sequence[Extent], move: Move
) -> None:
    for key, field in fields.items():
        try:
            field.move(key, examples, sizes, move)
        except DataError as error:
            raise field_error(key, error) from None
