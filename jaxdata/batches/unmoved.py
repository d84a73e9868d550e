"""Refuses arrays that look like pictures, and that geometry would leave behind."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxdata.batches.stacking import leaves
from jaxdata.errors import DataError
from jaxdata.fields import Array, Boxes
from jaxdata.fields.base import Example
from jaxdata.fields.spatial import SpatialFields
from jaxdata.ops.apply import Apply
from jaxdata.ops.base import DeviceOp, GeometryOp, HostOp, each_op
from jaxdata.sources.base import Source

_TRIES = 8  # to find an example that can be read
_LARGEST_MATRIX = 4  # an array with longer sides, if made from a picture, is taken for a picture


def moves_pixels(op: Any) -> bool:
    return isinstance(op, GeometryOp) or (isinstance(op, HostOp) and type(op).moves != HostOp.moves)


def refuse_inferred(source: Source, ops: Iterable[Any]) -> None:
    """Raises if a field without a stated kind has the image's size, and `ops` would not move it.

    Mixing moves no field but "label".
    """
    ops = list(each_op(ops))
    moves = any(map(moves_pixels, ops))
    mixes = any(isinstance(op, DeviceOp) and op.mixes for op in ops)
    for key, field in source.fields.items():
        is_inferred = isinstance(field, Array) and not field.is_stated and len(field.shape) > 1
        is_left = moves or (mixes and key != "label")
        if is_inferred and is_left and _has_size(field.shape, _image_size(source)):
            raise _unstated_error(key)


def _image_size(source: Source) -> tuple[int, ...]:
    for index in range(min(len(source), _TRIES)):
        with contextlib.suppress(DataError, OSError):
            return (picture := source.picture(index)).height, picture.width
    return ()


def _has_size(shape: Sequence[int], size: Sequence[int]) -> bool:
    """Whether two neighbouring axes of `shape` are the image's height and width."""
    return any(pair == tuple(size) and min(pair) > 1 for pair in itertools.pairwise(shape))


def before_geometry(ops: Sequence[Any]) -> list[Any]:
    """The `Apply`s and user's transforms in the first of `ops` that some geometry follows."""
    own, every = list(each_op(ops[:1])), list(each_op(ops))
    return [
        op
        for place, op in enumerate(own)
        if not isinstance(op, HostOp | DeviceOp) and any(map(moves_pixels, every[place:]))
    ]


def all_before_geometry(ops: Sequence[Any]) -> list[Any]:
    """The `Apply`s and user's transforms, anywhere in `ops`, that some geometry follows."""
    return [op for place in range(len(ops)) for op in before_geometry(ops[place:])]


def is_made_of_picture(op: Any, fields: SpatialFields) -> bool:
    """Whether `op` is an `Apply` that makes a new key from the image or a field that follows it."""
    moving = ("image", *fields)
    return isinstance(op, Apply) and op.input in moving and op.writes not in moving


def refuse_made(
    ops: Sequence[Any], known: set[str], example: Example, fields: SpatialFields
) -> None:
    """Raises if `ops`, which geometry follows, have made something that it should move.

    `known` has the keys that `example` had before them.
    """
    for op in ops:
        if not isinstance(op, Apply):
            new = {key: example[key] for key in example.keys() - known}
            left = next(_of_size(new, example["image"].shape[:2]), None)
        elif is_made_of_picture(op, fields) and op.writes in example:
            left = op.writes if _needs_moving(op, example, fields) else None
        else:
            continue
        if left is not None:
            name = op if isinstance(op, Apply) else type(op).__name__
            raise ValueError(
                f"the geometry after {name} will not move {left!r}. Put it after the geometry. "
                "For the image as it was before, add a view: a dict of two lists of ops"
            )


def _needs_moving(op: Apply, example: Example, fields: SpatialFields) -> bool:
    """Whether what `op` has made looks like a picture, or has a value for each box."""
    shapes = [_shape(value) for _, value in leaves((), example[op.writes])]
    if isinstance(fields.get(op.input), Boxes):  # geometry also drops boxes
        return any(shapes)
    sides = itertools.chain.from_iterable(map(itertools.pairwise, shapes))
    size = example[op.input].shape[:2]
    return any(min(pair) > _LARGEST_MATRIX or _has_size(pair, size) for pair in sides)


def made_apart(ops: Sequence[Any], fields: SpatialFields) -> list[Apply]:
    """The `Apply`s before geometry that get no picture, but may load one, as by its name."""
    early = all_before_geometry(ops)
    return [op for op in early if isinstance(op, Apply) and not op.touches(["image", *fields])]


def refuse_made_apart(op: Apply, example: Example, size: Sequence[int]) -> None:
    """Raises if one of the `made_apart` ops has made an array of the image's size."""
    if op.writes in example and any(_of_size({op.writes: example[op.writes]}, size)):
        raise ValueError(
            f"{op.writes!r} from {op} has the image's size, and would not follow it. To move it "
            "too, give it to the source in fields=, as fields.Segmentation or fields.Image. To "
            "leave it alone, put the Apply after the geometry"
        )


def refuse_undeclared(values: Example, size: Sequence[int]) -> None:
    """Raises if a value that the source gave without declaring it has the image's size."""
    if (key := next(_of_size(values, size), None)) is not None:
        raise _unstated_error(key)


def _unstated_error(key: str) -> ValueError:
    return ValueError(
        f"{key!r} has the image's size, and would not follow it. Declare it in the source's "
        "fields= as fields.Segmentation or fields.Image to move it too, or as fields.Array to "
        "leave it alone"
    )


def _of_size(values: Example, size: Sequence[int]) -> Iterator[str]:
    """The keys of the values that have the image's size."""
    return (path[0] for path, value in leaves((), values) if _has_size(_shape(value), size))


def _shape(value: Any) -> tuple[int, ...]:
    try:
        return np.shape(value)
    except ValueError:  # it is ragged
        return (len(value),)
