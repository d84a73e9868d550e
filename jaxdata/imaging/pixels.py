"""Arrays of pixels: their limits, colours and mirroring."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np
import numpy.typing as npt

from jaxdata.errors import DataError

Pixels = npt.NDArray[Any]  # height x width x channels
Extent = tuple[int, ...]  # height and width

MAX_PIXELS = 250_000_000
COLORS = {"rgb": 3, "bgr": 3, "gray": 1}  # each colour's number of uint8 channels
NATIVE = "native"  # in place of a colour: the depth and channels that an image is stored with
INDICES = "indices"  # like NATIVE, but applies no palette and does not scale 1, 2 or 4 bits to 8


def check_extent(height: int, width: int) -> None:
    """Raises `DataError` for an image with no pixels, or with too many."""
    if height <= 0 or width <= 0:
        raise DataError(f"the image has no pixels ({width}x{height})")
    if height * width > MAX_PIXELS:
        raise DataError(f"{width}x{height} is more than the limit of {MAX_PIXELS:,} pixels")


def is_real(dtype: np.dtype[Any]) -> bool:
    """Whether `dtype` holds integers or floats, which include JAX's bfloat16."""
    return dtype.kind != "b" and np.can_cast(dtype, np.float64, "same_kind")


def clipped(levels: Pixels, dtype: np.dtype[Any]) -> Pixels:
    """Clips floats to an integer type's range, so that casting them cannot overflow.

    The upper limit is the float just under the maximum plus 1, since no float equals a 64-bit
    maximum.
    """
    limits = np.iinfo(dtype)
    return levels.clip(limits.min, np.nextafter(limits.max + 1.0, 0))


def with_channels(pixels: Pixels) -> Pixels:
    """Restores the channel axis that OpenCV and Pillow drop from grey images."""
    return pixels[..., None] if pixels.ndim == 2 else pixels


def suits_opencv(pixels: Pixels) -> bool:
    return bool(pixels.dtype == np.uint8 and pixels.shape[-1] <= 4)


def flip(pixels: Pixels, vertical: bool, horizontal: bool, out: Pixels | None = None) -> Pixels:
    """Mirrors along one or both axes."""
    if suits_opencv(pixels):  # many times faster than copying a reversed view
        code = -1 if vertical and horizontal else int(horizontal)
        return with_channels(cv2.flip(pixels, code, out))
    out = np.empty(pixels.shape, pixels.dtype) if out is None else out
    out[...] = pixels[:: -1 if vertical else 1, :: -1 if horizontal else 1]
    return out


def to_color(pixels: Pixels, color: str | None) -> Pixels:
    """Converts uint8 grey or RGB pixels, of one image or many, to `color`, and drops alpha.

    Any `color` that is not in `COLORS` leaves them as they are.
    """
    if color not in COLORS:
        return pixels
    if not suits_opencv(pixels):
        raise DataError(
            f"color={color!r} is for uint8 images of up to 4 channels, and these are "
            f'{pixels.dtype} with {pixels.shape[-1]}. Pass color="native" to keep them as they are'
        )
    if pixels.shape[-1] < 3:
        grey = pixels[..., :1]
        return grey if color == "gray" else np.repeat(grey, 3, axis=-1)
    if color == "rgb":
        return pixels[..., :3]
    rows = pixels.reshape(-1, *pixels.shape[-2:])
    converted = cv2.cvtColor(rows, cv2.COLOR_RGB2GRAY if color == "gray" else cv2.COLOR_RGB2BGR)
    return converted.reshape(*pixels.shape[:-1], -1)
