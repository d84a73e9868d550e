"""A mask for each box, from COCO's polygons and run lengths."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields.base import Example
from jaxdata.fields.stored import PictureField, Stored, other_size
from jaxdata.imaging.moves import Move, moved
from jaxdata.imaging.pixels import INDICES, Extent, Pixels
from jaxdata.system.numeric import Values
from jaxdata.system.texts import from_json

_FARTHEST_CORNER = 4  # times the image's longer side; pycocotools allocates by a polygon's length


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class BoxMasks(PictureField):
    """A field with a mask for each box: bool (max_count, H, W), in the rows of the boxes.

    It is stored as the JSON of the boxes' segmentations, or as one picture of their masks, one
    below the other.
    """

    max_count: int = 100

    def options(self) -> dict[str, Any]:
        return {"max_count": self.max_count}

    def decoded(self, stored: Stored, exif: bool) -> Pixels:
        return stored.pixels(INDICES, False)[..., 0]

    def opened(self, value: Stored, size: Extent, exif: bool) -> Pixels:
        masks = np.zeros((self.max_count, *size), np.bool_)
        if (data := value.encoded() or b"").startswith(b"["):
            for number, segmentation in enumerate(from_json(data)):
                masks[number] = _drawn(segmentation, size)
        else:
            rows = self.decoded(value, exif).reshape(-1, *size)
            masks[: len(rows)] = rows
        return masks

    def check(self, value: Values, size: Extent) -> None:
        if value.shape != (self.max_count, *size):
            raise DataError(f"it has shape {value.shape}, and not {(self.max_count, *size)}")

    def move(
        self, key: str, examples: Sequence[Example], sizes: Sequence[Extent], move: Move
    ) -> None:
        for number, example in enumerate(examples):
            # Nothing is blended, so eight masks can move as the bits of one channel.
            rows = filled_rows(np.asarray(example[key], np.bool_))
            bits = np.ascontiguousarray(np.packbits(rows, axis=0).transpose(1, 2, 0))
            own = move.part(np.array([number]))._replace(interpolation="nearest", fill=0)
            (result,) = moved(own, [bits])
            example[key] = masks = np.zeros((self.max_count, *result.shape[:2]), np.bool_)
            masks[: len(rows)] = np.unpackbits(result, 2, len(rows)).transpose(2, 0, 1)


def filled_rows(masks: Values) -> Values:
    """The masks up to the last one that is not empty, and at least one."""
    return masks[: np.flatnonzero(masks.any(axis=(1, 2))).max(initial=0) + 1]


def _drawn(segmentation: Any, size: Extent) -> Any:
    """The mask of one COCO segmentation, or False if its polygons have no area."""
    from pycocotools import mask as coco

    if not segmentation:
        raise DataError("one of its boxes has no segmentation")
    try:
        if isinstance(segmentation, dict):
            if tuple(segmentation["size"]) != tuple(size):
                raise other_size(segmentation["size"], size)
            is_packed = isinstance(segmentation["counts"], str)
            if not is_packed and sum(segmentation["counts"]) != size[0] * size[1]:
                raise ValueError("its run lengths do not add up to the image")
            runs = segmentation if is_packed else coco.frPyObjects(segmentation, *size)
        elif polygons := [polygon for polygon in segmentation if len(polygon) >= 6]:
            if not np.abs(np.concatenate(polygons)).max() <= _FARTHEST_CORNER * max(size):
                raise ValueError("a polygon lies far outside the image")
            runs = coco.merge(coco.frPyObjects(polygons, *size))
        else:
            return False
        return coco.decode(runs)
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(f"a segmentation cannot be drawn ({error})") from None
