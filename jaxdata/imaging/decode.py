"""Opens encoded images by their content, whatever their names say."""

from __future__ import annotations

import functools
import importlib.util
import io

import numpy as np
from PIL import Image, UnidentifiedImageError

from jaxdata.errors import DataError
from jaxdata.imaging.header import START_OF_IMAGE, read_header
from jaxdata.imaging.jpeg import JpegPicture
from jaxdata.imaging.orientation import ORIENTATION_TAG, upright
from jaxdata.imaging.picture import (
    ArrayPicture,
    Picture,
    Pixels,
    check_size,
    to_color,
    with_channels,
)

# Pillow knows more, some through outside programs. A dataset has no business starting those.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "JPEG2000", "AVIF", "HEIF")


def reads_heic() -> bool:
    return importlib.util.find_spec("pillow_heif") is not None


@functools.cache
def _formats() -> tuple[str, ...]:
    if reads_heic():
        importlib.import_module("pillow_heif").register_heif_opener()
    Image.init()
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def open_image(data: bytes, color: str = "rgb", exif: bool = True) -> Picture:
    if data.startswith(START_OF_IMAGE):
        header = read_header(data)
        if header.precision != 8:
            raise DataError(f"{header.precision}-bit JPEG is not supported; convert it to PNG")
        if header.components in (1, 3):
            return upright(JpegPicture(data, header, color), exif and header.orientation)
    try:
        image = Image.open(io.BytesIO(data), formats=_formats())
    except UnidentifiedImageError:
        raise DataError(_describe_non_image(data)) from None
    except Exception as error:
        raise DataError(f"the image cannot be opened ({error})") from None
    return from_pillow(image, color, exif)


def from_pillow(image: Image.Image, color: str, exif: bool) -> Picture:
    check_size(image.height, image.width)
    try:
        pixels = _eight_bit_pixels(image)
        orientation = exif and image.getexif().get(ORIENTATION_TAG)
    except (DataError, MemoryError):
        raise
    except Exception as error:  # Pillow's plugins raise a dozen types for bad content
        raise DataError(f"the image cannot be decoded ({error})") from None
    return upright(ArrayPicture(to_color(pixels, color), image.format or "array"), orientation)


def _eight_bit_pixels(image: Image.Image) -> Pixels:
    if image.mode.startswith("I") or image.mode == "F":
        # `convert` would clip these to white.
        deep = np.asarray(image)
        if image.mode == "F" or deep.min() < 0 or deep.max() > 0xFFFF:
            raise DataError("float, signed or 32-bit pixels have no known range; save 8 or 16 bits")
        return ((deep.astype(np.uint32) + 128) // 257).astype(np.uint8)[..., None]
    if image.mode not in ("L", "LA", "RGB", "RGBA"):
        image = image.convert("RGBA" if image.mode == "P" else "RGB")
    return with_channels(np.asarray(image))


def _describe_non_image(data: bytes) -> str:
    if not data:
        return "the file is empty"
    if data.lstrip()[:1] == b"<":
        return "this is an HTML or XML page, not an image"
    if data[4:11] in (b"ftyphei", b"ftypmif") and not reads_heic():
        return "HEIC images need jaxdata's `heic` extra (pillow-heif)"
    return f"this is not an image in a known format (it starts with {data[:12]!r})"
