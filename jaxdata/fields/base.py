"""What all kinds of field share."""

from __future__ import annotations

import abc
import copy
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Any, Self

from jaxdata.errors import DataError

Example = dict[str, Any]


class _BgrKey(str):
    """The key "image", marked to say that the image is BGR.

    A dict keeps its key through `{**example, ...}`, so ops in a Grain pipeline can see the mark.
    """


BGR_IMAGE = _BgrKey("image")


def has_bgr_image(example: Mapping[str, Any]) -> bool:
    return any(isinstance(key, _BgrKey) for key in example)


@dataclasses.dataclass(frozen=True, eq=False)
class Field(abc.ABC):
    """A kind of field: the column that holds it, and how a stored value becomes an example's.

    Each field in `source.fields` also has the `shape` and `dtype` of what `convert` gives.
    """

    column: Any
    _: KW_ONLY
    fill: Any = None

    if TYPE_CHECKING:
        shape: tuple[int, ...] = dataclasses.field(init=False)
        dtype: Any = dataclasses.field(init=False)

    @property
    def columns(self) -> list[Any]:
        return list(self.column) if isinstance(self.column, list | tuple) else [self.column]

    def changed(self, **attributes: Any) -> Self:
        """A copy with other attributes. Unlike `dataclasses.replace`, it keeps settled ones."""
        field = copy.copy(self)
        vars(field).update(attributes)
        return field

    def settled(self, values: Sequence[Any]) -> Field:
        """This field with its open properties, such as shape and type, taken from some values."""
        return self

    @abc.abstractmethod
    def convert(self, value: Any) -> Any:
        """A stored value in the form that a source gives. None stands for a missing one."""


def field_error(key: str, error: DataError, path: object = None) -> DataError:
    """`error` with the field's key in its message."""
    return type(error)(f"field {key!r}: {error.cause}", error.path or path)
