"""What the kinds share that have a place in the image, and so follow its geometry."""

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
    follows = True  # which only a second image may decline

    @abc.abstractmethod
    def opened(self, value: Any, size: Extent, exif: bool) -> Values:
        """What `convert` gave, as transforms get it beside an image of `size`."""

    @abc.abstractmethod
    def move(
        self, key: str, examples: Sequence[Example], sizes: Sequence[Extent], move: Move
    ) -> None:
        """Replaces each example's `key` by what `move` makes of it. `sizes` are their images'."""

    def check(self, value: Values, size: Extent) -> None:
        """Raises `DataError` if it cannot belong to an image of `size`."""

    @property
    def companions(self) -> list[str]:
        """The keys of other fields that `move` changes too."""
        return []

    def options(self) -> dict[str, Any]:
        """The arguments, after the column, of a field that treats opened values in the same way."""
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
    """A dict keeps its key when a transform sets another value, which is then unmarked."""

    kind: Spatial


def with_marks(example: Example, fields: SpatialFields) -> Example:
    """Its arrays get the marks themselves, so they must be its own."""
    result = {key: value for key, value in example.items() if key not in fields}
    for name, kind in fields.items():
        (key := _MarkedKey(name)).kind = kind
        result[key] = _marked(np.asanyarray(example[name]), kind)
    return result


def marked_in(example: Mapping[str, Any]) -> SpatialFields:
    marks = ((key, key if isinstance(key, _MarkedKey) else v) for key, v in example.items())
    return {key: m.kind for key, m in marks if isinstance(m, Marked | _MarkedKey) and m.kind}


def spatial_among(fields: Mapping[str, Field]) -> SpatialFields:
    return {
        key: field for key, field in fields.items() if isinstance(field, Spatial) and field.follows
    }


def independent_among(fields: Mapping[str, Field]) -> SpatialFields:
    return {key: own for key, own in fields.items() if isinstance(own, Spatial) and not own.follows}


def moving_keys(fields: SpatialFields) -> list[str]:
    return [name for key, field in fields.items() for name in (key, *field.companions)]


def open_fields(fields: SpatialFields, values: Example, size: Extent, exif: bool) -> Example:
    """The values of `moving_keys`. They may be the source's own arrays: never write to them."""
    opened = {key: values[key] for key in moving_keys(fields)}
    for key, field in fields.items():
        try:
            opened[key] = field.opened(values[key], size, exif)
        except DataError as error:
            raise field_error(key, error) from None
    return opened


def check_fit(fields: SpatialFields, example: Example, when: str) -> None:
    """For fields that a user's transform has had its hands on."""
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
