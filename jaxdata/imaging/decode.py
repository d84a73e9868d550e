"""Opens encoded images by their content, whatever their names say."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import io
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from jaxdata.errors import DataError
from jaxdata.imaging import native, png, tiff
from jaxdata.imaging.orientation import ORIENTATION_TAG, undoing, upright
from jaxdata.imaging.picture import ArrayPicture, Patch, Picture
from jaxdata.imaging.pixels import (
    COLORS,
    INDICES,
    NATIVE,
    Pixels,
    check_extent,
    to_color,
    with_channels,
)
from jaxdata.system import budget

JPEG_SIGNATURE = b"\xff\xd8\xff"

# Pillow knows more, some through outside programs. A dataset has no business starting those.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "JPEG2000", "AVIF", "HEIF")
_BYTES_A_PIXEL = 10  # while Pillow's image, its bytes and our array all exist
_WHITE_IS_ZERO, _SIGNED = 0, (2,)  # values of a TIFF's tags
_KEEP_THEM = 'pass color="native" to keep them as they are'
_NO_RANGE = f"float, signed or 32-bit pixels have no known range; {_KEEP_THEM}"


def reads_heic() -> bool:
    return importlib.util.find_spec("pillow_heif") is not None


@functools.cache
def _formats() -> tuple[str, ...]:
    if reads_heic():
        importlib.import_module("pillow_heif").register_heif_opener()
    Image.init()
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def open_image(data: bytes, color: str = "rgb", exif: bool = True) -> Picture:
    """`color` is "rgb", "bgr" or "gray", or "native" for the file's own depth and channels."""
    if data.startswith(JPEG_SIGNATURE) and color != INDICES:
        from jaxdata.imaging.jpeg.libjpeg import open_jpeg

        if (picture := open_jpeg(data, color, exif)) is not None:
            return picture
    if data.startswith(tiff.SIGNATURES):
        with contextlib.suppress(DataError):  # such as for a size past Pillow's limit
            if (
                color in COLORS
                and math.prod((small := open_by_pillow(data)).size) < tiff.MIN_PIXELS
            ):
                return from_pillow(small, color, exif, data)
        if (picture_of_parts := tiff.open_tiff(data, color, exif)) is not None:
            return picture_of_parts
    *fuller, plainest = png.versions(data) if data.startswith(png.SIGNATURE) else [data]
    for version in fuller:
        with contextlib.suppress(DataError):
            return from_pillow(open_by_pillow(version), color, exif, data)
    return from_pillow(open_by_pillow(plainest), color, exif, data)


def upright_size(data: bytes, exif: bool) -> tuple[int, int] | None:
    """The height and width from a header, for the formats that `open_image` would decode whole."""
    if not re.match(rb"\x89PNG|GIF8|BM|RIFF", data) or (re.search(rb"(?i)exif|xmp", data) and exif):
        return None
    return (image := open_by_pillow(data)).height, image.width


def open_by_pillow(data: bytes) -> Image.Image:
    """Only its header is read."""
    try:
        return Image.open(io.BytesIO(data), formats=_formats())
    except UnidentifiedImageError:
        raise DataError(_describe_non_image(data)) from None
    except Exception as error:
        raise DataError(f"the image cannot be opened ({error})") from None


def from_pillow(image: Image.Image, color: str, exif: bool, data: bytes | None = None) -> Picture:
    check_extent(image.height, image.width)
    budget.claim(_BYTES_A_PIXEL * image.height * image.width)
    # Pillow turns a TIFF upright as it loads it, unasked, and then forgets its orientation.
    turned_by = data is not None and image.format == "TIFF" and _orientation(image)
    try:
        as_stored = {NATIVE: native.pixels, INDICES: native.indices}.get(color)
        pixels = as_stored(image, data) if as_stored else _eight_bit_pixels(image)
    except (DataError, MemoryError):
        raise
    except Exception as error:  # Pillow's plugins raise a dozen types for bad content
        raise DataError(f"the image cannot be decoded ({error})") from None
    orientation = _orientation(image) if exif else undoing(turned_by)
    patch = upright(Patch(to_color(pixels, color)), pixels.shape, orientation)
    return ArrayPicture(patch.pixels, image.format or "array", data)


def _orientation(image: Image.Image) -> object:
    try:
        return image.getexif().get(ORIENTATION_TAG)
    except Exception:  # broken metadata, which viewers ignore too
        return None


def _eight_bit_pixels(image: Image.Image) -> Pixels:
    tags = getattr(image, "tag_v2", {})
    is_signed = tags.get(ExifTags.Base.SampleFormat) == _SIGNED
    if is_signed and image.mode == "L" and np.asarray(image).max() > 127:  # Pillow wraps them
        raise DataError(_NO_RANGE)
    if image.mode.startswith("I") or image.mode == "F":
        # `convert` would clip these to white.
        deep = np.asarray(image)
        if image.mode == "F" or deep.min() < 0 or deep.max() > 0xFFFF:
            raise DataError(_NO_RANGE)
        levels, top = deep.astype(np.uint32), _top_level(tags, int(deep.max()))
        if tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
            levels = top - levels  # Pillow does this only for 8 bits
        return ((levels * 255 + top // 2) // top).astype(np.uint8)[..., None]
    if image.mode not in ("L", "LA", "RGB", "RGBA"):
        image = image.convert("RGBA" if image.mode == "P" else "RGB")
    return with_channels(np.asarray(image))


def _top_level(tags: Mapping[int, Any], highest: int) -> int:
    """The level of white. Some writers give one image's own maximum, which is no range."""
    (stated, *_), (bits, *_) = (
        np.ravel(tags.get(tag, 16)).tolist()
        for tag in (ExifTags.Base.MaxSampleValue, ExifTags.Base.BitsPerSample)
    )
    is_range = isinstance(stated, int) and stated > 255 and not stated & stated + 1
    return int(stated if is_range and highest <= stated <= 0xFFFF else 2 ** min(bits, 16) - 1)


def _describe_non_image(data: bytes) -> str:
    if not data:
        return "the file is empty"
    if data.lstrip()[:1] == b"<":
        return "this is an HTML or XML page, not an image"
    if data[4:11] in (b"ftyphei", b"ftypmif") and not reads_heic():
        return "HEIC images need jaxdata's `heic` extra (pillow-heif)"
    if data.startswith(tiff.SIGNATURES):
        return f"this TIFF is damaged, or its channels make no picture; if so, {_KEEP_THEM}"
    return f"this is not an image in a known format (it starts with {data[:12]!r})"
