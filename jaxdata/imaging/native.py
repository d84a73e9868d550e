"""Reads files at their own depth and with all their channels, where Pillow would give 8 bits."""

from __future__ import annotations

import cv2
import numpy as np
from PIL import Image, ImageFile

from jaxdata.imaging import png
from jaxdata.imaging.pixels import Pixels, with_channels

# Which of OpenCV's channels a PNG has, by its colour type.
_PNG_CHANNELS = {2: [2, 1, 0], 4: [0, 3], 6: [2, 1, 0, 3]}


def pixels(image: Image.Image, data: bytes | None) -> Pixels:
    """An image's pixels as stored. `data` is the file that it was opened from, if there is one."""
    if image.format == "PPM" and image.mode == "I":
        return _pgm_numbers(image, data, np.uint16)
    image.load()
    if data is not None and (deep := _deep_color(image, data)) is not None:
        return deep
    if image.mode == "1":
        image = image.convert("L")
    elif image.mode not in ("L", "LA", "RGB", "RGBA", "F") and not image.mode.startswith("I"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    array = np.asarray(image)
    return with_channels(array.astype(array.dtype.newbyteorder("=")))


def _deep_color(image: Image.Image, data: bytes) -> Pixels | None:
    """The pixels of a colour image with more than 8 bits, or None for any other image.

    OpenCV decodes these, since Pillow keeps only the top byte.
    """
    is_png = image.format == "PNG"
    may_be_deep = data[png.DEPTH] == 16 if is_png else image.format in ("PPM", "JPEG2000", "AVIF")
    if not may_be_deep or image.mode not in ("RGB", "RGBA", "LA"):
        return None
    deep = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if deep is None or deep.dtype == np.uint8:
        return None
    order = _PNG_CHANNELS[data[png.COLOR_TYPE]] if is_png else [2, 1, 0, 3][: deep.shape[2]]
    return deep[..., order]


def _pgm_numbers(image: Image.Image, data: bytes | None, dtype: type[np.integer]) -> Pixels:
    """The numbers that a PGM file stores, without Pillow's scaling of them to the type's range."""
    stated = full = np.iinfo(dtype).max
    # An image that we opened is not yet loaded, so its decoder's arguments give the maximum.
    if data is not None and isinstance(image, ImageFile.ImageFile):
        decoder, _, _, arguments = image.tile[0]
        if decoder != "raw" and isinstance(arguments, tuple):
            stated = arguments[-1]
    return with_channels(np.rint(np.asarray(image) * (stated / full)).astype(dtype))


def indices(image: Image.Image, data: bytes | None) -> Pixels:
    """The numbers that a file stores, such as palette indices, not the levels they stand for."""
    if image.mode in ("P", "PA"):
        return with_channels(np.asarray(image))
    if image.format == "PPM" and image.mode == "L":
        return _pgm_numbers(image, data, np.uint8)
    is_gray_png = image.format == "PNG" and image.mode == "L"
    bits = 1 if image.mode == "1" else data[png.DEPTH] if data and is_gray_png else 8
    levels = pixels(image, data)
    return levels // (255 // (2**bits - 1)) if bits < 8 else levels
