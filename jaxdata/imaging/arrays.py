"""Checks and converts the arrays that users give as images."""

from __future__ import annotations

import io

import ml_dtypes
import numpy as np

from jaxdata.errors import DataError
from jaxdata.imaging.pixels import Pixels, is_real, to_color

NPY_MAGIC = b"\x93NUMPY"


def from_npy(data: bytes | bytearray | memoryview) -> Pixels:
    """The array in the bytes of a .npy file."""
    try:
        return with_bfloat16(np.load(io.BytesIO(data), allow_pickle=False))
    except Exception as error:  # NumPy raises many types for a damaged header
        raise DataError(f"it holds no plain array ({error})") from None


def with_bfloat16(array: Pixels) -> Pixels:
    """The array viewed as bfloat16 if it has two untyped bytes, which is how NumPy saves that."""
    return array.view(ml_dtypes.bfloat16) if array.dtype == np.dtype("V2") else array


def as_images(pixels: Pixels, channels_first: bool | None, path: object = None) -> Pixels:
    """A stack of images as NHWC, without copying it."""
    if pixels.dtype != np.uint8 and not is_real(pixels.dtype):
        raise DataError(f"pixels must be integers or floats, not {pixels.dtype}", path)
    if pixels.ndim not in (3, 4):
        raise DataError(
            f"an image is (height, width) or (height, width, channels), not {pixels.shape[1:]}",
            path,
        )
    if not pixels.size:
        raise DataError(f"there are no pixels in an array of shape {pixels.shape}", path)
    if pixels.ndim == 3:
        return pixels[..., None]
    first, middle, last = pixels.shape[1:]
    looks_planar = middle == last or first <= max(4, min(middle, last) // 2)
    if channels_first is None and last > 4 and first != middle and looks_planar:
        raise DataError(
            f"images of shape {pixels.shape[1:]} could have {first} channels or {last}. "
            f"Pass channels_first=True for {first}, or channels_first=False for {last}",
            path,
        )
    return np.moveaxis(pixels, 1, -1) if channels_first else pixels


def converted(images: Pixels, color: str | None) -> Pixels:
    """The images as a contiguous array in `color`, and in this machine's byte order."""
    return np.ascontiguousarray(to_color(images, color), images.dtype.newbyteorder("="))
