"""How a pack stores fields. A record has its arrays, then its pictures, and then its texts."""

from __future__ import annotations

import json
import math
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields import Array, Boxes, Field, Image, Json, Points, Segmentation, Text
from jaxdata.fields.box_masks import BoxMasks
from jaxdata.fields.spatial import Spatial
from jaxdata.fields.stored import PictureField
from jaxdata.fields.to_original import ToOriginal
from jaxdata.system.texts import from_json

_FieldsByKey = Mapping[str, Field]

_KINDS = {
    kind.__name__: kind
    for kind in (Array, Text, Json, Image, Segmentation, Boxes, Points, BoxMasks, ToOriginal)
}
_SIZE = struct.Struct("<Q")


def describe_fields(fields: _FieldsByKey) -> list[dict[str, Any]]:
    """The fields as plain JSON."""
    return [{"key": key, **_description(field)} for key, field in fields.items()]


def _description(field: Field) -> dict[str, Any]:
    kind = {"kind": next(name for name, known in _KINDS.items() if isinstance(field, known))}
    if isinstance(field, Array):
        return {**kind, "dtype": field.dtype.name, "shape": list(field.shape)}
    options: dict[str, Any] = field.options() if isinstance(field, Spatial) else {}
    if isinstance(field, Boxes):
        return {**kind, **options, "fills": field.fills}
    if isinstance(field, Points):
        return {**kind, **options, "shape": list(field.shape)}
    return {**kind, **options}


def with_stated_kinds(
    descriptions: list[dict[str, Any]], fields: _FieldsByKey
) -> list[dict[str, Any]]:
    """The descriptions, with the marks that only the manifest has.

    `is_stated` marks an array that looks like a picture and was declared to be none. `binary` marks
    a mask as packed with its final values, which those of older packs need not be.
    """
    stated = [k for k, f in fields.items() if isinstance(f, Array) and f.is_stated and f.shape[1:]]
    marks = {key: {"is_stated": True} for key in stated}
    marks |= {key: {"binary": False} for key, f in fields.items() if isinstance(f, Segmentation)}
    return [own | marks.get(own["key"], {}) for own in descriptions]


def described_fields(descriptions: list[dict[str, Any]]) -> dict[str, Field]:
    """The fields that a manifest describes."""
    return {description["key"]: _described(**description) for description in descriptions}


def _described(key: str, kind: str, **options: Any) -> Field:
    if kind == "Array":
        return Array(key).shaped(**{"is_stated": False, **options})
    settled = {"fills": options.pop("fills")} if kind == "Boxes" else {}
    settled |= {"shape": tuple(options.pop("shape"))} if kind == "Points" else {}
    field: Field = _KINDS[kind](key, **options)
    return field.changed(**settled)


def encode_fields(fields: _FieldsByKey, values: Mapping[str, Any]) -> bytes:
    """The fields' part of one record. A picture's value must be its file's bytes."""
    arrays, pictures, texts = [], [], []
    for key, field in fields.items():
        if isinstance(field, Text | Json):
            text = json.dumps(values[key]) if isinstance(field, Json) else values[key]
            texts.append(text.encode() + b"\0")
        elif isinstance(field, PictureField):
            pictures += [_SIZE.pack(len(values[key])), values[key]]
        else:
            arrays.append(np.asarray(values[key], field.dtype).tobytes())
    return b"".join(arrays + pictures + texts)


def decode_fields(fields: _FieldsByKey, stored: memoryview) -> dict[str, Any]:
    """The values in the fields' part of one record."""
    values, at = dict[str, Any](), 0

    def take(key: str, size: int) -> bytes:
        nonlocal at
        if at + size > len(stored):
            raise DataError(f"a record lacks the field {key!r}")
        return bytes(stored[at : (at := at + size)])

    for key, field in fields.items():
        if not field.dtype.hasobject:
            data = take(key, math.prod(field.shape) * field.dtype.itemsize)
            values[key] = np.ndarray(field.shape, field.dtype, data)
    for key, field in fields.items():
        if isinstance(field, PictureField):
            values[key] = take(key, *_SIZE.unpack(take(key, _SIZE.size)))
    keys = [key for key in fields if key not in values]
    for key, text in zip(keys, bytes(stored[at:]).split(b"\0"), strict=False):
        values[key] = from_json(text) if isinstance(fields[key], Json) else text.decode()
    return values
