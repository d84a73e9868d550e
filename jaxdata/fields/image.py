"""A second image, such as a target or a depth map."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields.base import Example
from jaxdata.fields.stored import PictureField, Stored, other_size
from jaxdata.imaging.moves import Move, moved
from jaxdata.imaging.pixels import COLORS, NATIVE, Extent, Pixels, with_channels
from jaxdata.imaging.window import INTERPOLATIONS
from jaxdata.system import checks
from jaxdata.system.numeric import Values

_LARGEST_DENOMINATOR = 64


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Image(PictureField):
    """A field that holds a second image, such as a target or a depth map, as HxWxC.

    It has the main image's size or a scale of it, and follows it through every geometry op at that
    scale. Colour ops leave it alone, and `Normalize(..., field=key)` normalizes it.

    Example:
        >>> import jaxdata as jd
        >>> import numpy as np
        >>> from jaxdata import fields, ops
        >>> small, large = np.zeros((8, 16, 16, 3), np.uint8), np.zeros((8, 64, 64, 3), np.uint8)
        >>> source = jd.ArraySource(small, fields={"target": fields.Image(large)})
        >>> batch = jd.Loader(source, [ops.RandomCrop(8)], batch_size=8).host_batches[0]
        >>> batch["image"].shape, batch["target"].shape
        ((8, 8, 8, 3), (8, 32, 32, 3))

    Args:
        column: A column of files or arrays, or the values themselves for `ArraySource`.
        fill: Must be None, since a missing image is an error.
        color: "rgb", "bgr" or "gray". By default, each image keeps its depth and channels.
        interpolation: "bilinear", "bicubic" or "nearest". By default, it is that of each op.
        follows: If false, the image may have any size, and geometry leaves it alone. `ops.Of`
            makes a view from it. If no view does, a batch has it as it is.
    """

    _: KW_ONLY
    color: str = NATIVE
    interpolation: str | None = None
    follows: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.one_of("color", self.color, (*COLORS, NATIVE))
        checks.one_of("interpolation", self.interpolation, (None, *INTERPOLATIONS))
        checks.flag("follows", self.follows)

    def options(self) -> dict[str, Any]:
        options = {"color": self.color, "interpolation": self.interpolation}
        return options if self.follows else {**options, "follows": False}

    def decoded(self, stored: Stored, exif: bool) -> Pixels:
        return stored.pixels(self.color, exif)

    def check(self, value: Values, size: Extent) -> None:
        if value.ndim not in (2, 3):
            raise DataError(f"it has shape {value.shape}, and an image has 2 or 3 axes")
        if self.follows:
            _scale(*value.shape[:2], *size)

    def move(
        self, key: str, examples: Sequence[Example], sizes: Sequence[Extent], move: Move
    ) -> None:
        for number, (example, size) in enumerate(zip(examples, sizes, strict=True)):
            pixels = with_channels(np.asarray(example[key]))
            own = move.part(np.array([number]))
            own = own.at_scale(_scale(*pixels.shape[:2], *size), pixels.shape[:2])
            takes_fill = pixels.dtype == np.uint8 and np.shape(own.fill) in [(), pixels.shape[2:]]
            own = own._replace(
                interpolation=own.interpolation and (self.interpolation or own.interpolation),
                fill=own.fill if takes_fill else 0,
            )
            (example[key],) = moved(own, [pixels])


@functools.lru_cache(4096)
def _scale(height: int, width: int, image_height: int, image_width: int) -> float:
    """A field's scale to its image: the simplest fraction that gives both sides, once rounded."""
    sides = (height, image_height), (width, image_width)
    for denominator in range(1, _LARGEST_DENOMINATOR + 1):
        nearest = denominator * (height + width) // (image_height + image_width)
        for numerator in range(max(nearest, 1), nearest + 2):
            errors = (abs(own * denominator - side * numerator) for own, side in sides)
            if max(errors) < max(numerator, denominator):
                return numerator / denominator
    raise other_size((height, width), (image_height, image_width))
