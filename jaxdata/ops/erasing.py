"""Random erasing (Zhong et al., arXiv:1708.04896), on the device."""

from __future__ import annotations

import functools
import math
from dataclasses import KW_ONLY
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdata import keys
from jaxdata.keys import Draws
from jaxdata.ops.base import DeviceBatch, DeviceOp, Range, as_tuple, op
from jaxdata.ops.resized_crop import BOX_TRIES, box_sides, check_box_ranges, first_fit
from jaxdata.system import checks

_Value = float | tuple[float, ...] | str


@op
class RandomErasing(DeviceOp):
    """Fills a random box of an image with probability `p`, on the device, as torchvision's op does.

    An image stays whole if none of ten random boxes fits in it. A clip's frames share one box.

    Example:
        >>> import numpy as np
        >>> import jaxdata as jd
        >>> from jaxdata import ops
        >>> white = jd.ArraySource(np.full((8, 16, 16), 255, np.uint8))
        >>> erase = ops.RandomErasing(p=1, scale=(0.25, 0.25), ratio=(1, 1))
        >>> images = np.asarray(jd.Loader(white, [erase], batch_size=8)[0]["image"])
        >>> float((images == 0).mean())
        0.25

    Args:
        p: The probability of erasing, for each image.
        scale: The range of the box's share of the image's area.
        ratio: The range of the box's height over its width.
        value: One number, one for each channel, or "random" for noise. That has mean 0 and
            variance 1 in float images, as after `Normalize`, and else levels from 0 to 255.
    """

    p: float = 0.5
    _: KW_ONLY
    scale: Range = (0.02, 0.33)
    ratio: Range = (0.3, 3.3)
    value: _Value = 0
    draws = 4 + 2 * BOX_TRIES  # for whether to erase, the corner, the noise and the tries
    honours_fields = needs_grid = True

    def _check(self) -> None:
        checks.number("p", self.p, 0, 1)
        check_box_ranges(self.scale, self.ratio)
        if self.value != "random":
            for level in as_tuple(self.value):
                checks.number("value", level, -math.inf)

    def _check_pixels(self, channels: int, dtype: np.dtype[Any]) -> None:
        if np.size(self.value) not in (1, channels):
            raise ValueError(f"{self} does not suit images with {channels} channels")
        if self.value != "random" and dtype.kind in "iu":
            levels, limits = np.array(self.value), np.iinfo(dtype)
            if ((levels < limits.min) | (levels > limits.max) | (levels > 0) & (levels < 1)).any():
                raise ValueError(f"{self} needs levels of {dtype}, unless it follows Normalize")

    def apply_to_batch(self, batch: DeviceBatch, draws: Draws) -> DeviceBatch:
        rows, columns, channels = batch.image.shape[-3:]
        self._check_pixels(channels, batch.image.dtype)
        widths, heights = box_sides(np.array(rows * columns), draws[:, 4:], self.scale, self.ratio)
        size, found = first_fit(heights, widths, (heights < rows) & (widths < columns))
        size *= found & (draws[:, :1] < self.p)
        corner = keys.below(draws[:, 1:3], np.array([rows, columns]) - size + 1)
        boxes = np.hstack([corner, corner + size]).astype(np.int32)
        seeds = keys.below(draws[:, 3], 2**32).astype(np.uint32)
        erased = _erase(batch.image, batch.put(boxes), batch.put(seeds), self.value)
        return batch._replace(image=erased)


def inside_boxes(boxes: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """A mask of the pixels in each row's (top, left, bottom, right), for a batch of `shape`."""
    height, width, channels = shape[-3:]
    top, left, bottom, right = (boxes[:, side, None, None] for side in range(4))
    y, x = jnp.arange(height)[:, None], jnp.arange(width * channels)
    inside = (y >= top) & (y < bottom) & (x >= left * channels) & (x < right * channels)
    return inside.reshape(-1, *[1] * (len(shape) - 4), *shape[-3:])


@functools.partial(jax.jit, static_argnums=3, donate_argnums=0)
def _erase(image: jax.Array, boxes: jax.Array, seeds: jax.Array, value: _Value) -> jax.Array:
    if value == "random":
        shape = (*[1] * (image.ndim - 4), *image.shape[-3:])  # a clip's frames share the noise
        filler = _noise(seeds, shape, jnp.issubdtype(image.dtype, jnp.floating))
    else:
        filler = jnp.asarray(value)
    return jnp.where(inside_boxes(boxes, image.shape), filler.astype(image.dtype), image)


def _noise(seeds: jax.Array, shape: tuple[int, ...], normal: bool) -> jax.Array:
    """Noise by integer hashing, which `jax.random`'s settings and versions cannot change."""
    counters = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    bits = seeds.reshape(-1, *[1] * len(shape)) + counters * np.uint32(0x9E3779B9)
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)  # MurmurHash3's finaliser
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    bits = bits ^ (bits >> 16)
    if not normal:
        return bits >> 24
    # The sum of four uniform bytes is close to normal.
    total = (bits & 255) + ((bits >> 8) & 255) + ((bits >> 16) & 255) + (bits >> 24)
    return (total.astype(jnp.int32) - 510) * np.float32(math.sqrt(3 / (256**2 - 1)))
