"""Opens encoded images by their content, whatever their names say."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import io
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
from jaxdata.system import budget, checks

JPEG_SIGNATURE = b"\xff\xd8\xff"

# Pillow knows more formats, but runs outside programs for some, which data must never cause.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "JPEG2000", "AVIF", "HEIF")
_KNOWN_COLORS = (*COLORS, NATIVE, INDICES)
_BYTES_A_PIXEL = 10  # while Pillow's image, its bytes and our array all exist
_WHITE_IS_ZERO, _SIGNED = 0, (2,)  # values of TIFF tags
_KEEP_THEM = 'pass color="native" to keep them as they are'
_NO_RANGE = f"float, signed or 32-bit pixels have no known range; {_KEEP_THEM}"


def reads_heic() -> bool:
    """Whether the package that decodes HEIC is installed."""
    return importlib.util.find_spec("pillow_heif") is not None


@functools.cache
def _formats() -> tuple[str, ...]:
    if reads_heic():
        importlib.import_module("pillow_heif").register_heif_opener()
    Image.init()
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def open_image(data: bytes, color: str = "rgb", exif: bool = True) -> Picture:
    """Opens an image file's bytes as a `Picture`, which is what a source's `picture` returns.

    The format is told from the content: JPEG, PNG, WebP, GIF, BMP, TIFF, PPM, JPEG 2000, AVIF, or
    HEIC with the `heic` extra. Of an animation, the first frame is taken. Most JPEGs and large
    TIFFs have only their headers read here, so that the loader can decode just the part that it
    needs. Damage further into such a file is raised when its pixels are read.

    Example:
        >>> import io
        >>> from PIL import Image
        >>> from jaxdata.imaging.decode import open_image
        >>> Image.new("RGBA", (40, 30), "red").save(file := io.BytesIO(), "PNG")
        >>> picture = open_image(file.getvalue())
        >>> picture.format, picture.height, picture.width
        ('PNG', 30, 40)
        >>> picture.pixels()[0, 0].tolist()
        [255, 0, 0]
        >>> open_image(file.getvalue(), "native").pixels().shape
        (30, 40, 4)

    Args:
        data: The whole file.
        color: "rgb", "bgr" or "gray" for uint8 pixels without alpha, or "native" for the file's
            own bit depth and channels.
        exif: Whether to turn the image upright by its EXIF orientation.

    Raises:
        DataError: If the bytes are no image, or a damaged one.
    """
    if color not in _KNOWN_COLORS:
        checks.one_of("color", color, (*COLORS, NATIVE))
    if data.startswith(JPEG_SIGNATURE) and color != INDICES:
        from jaxdata.imaging.jpeg.libjpeg import open_jpeg

        if (picture := open_jpeg(data, color, exif)) is not None:
            return picture
    if data.startswith(tiff.SIGNATURES):
        with contextlib.suppress(DataError):  # such as for a size past Pillow's limit
            image = open_by_pillow(data) if color in COLORS else None
            if image is not None and image.height * image.width < tiff.MIN_PIXELS:
                return from_pillow(image, color, exif, data)
        if (tiff_picture := tiff.open_tiff(data, color, exif)) is not None:
            return tiff_picture
    *fuller, plainest = png.versions(data) if data.startswith(png.SIGNATURE) else [data]
    for version in fuller:
        with contextlib.suppress(DataError):  # Pillow may refuse a PNG's metadata
            return from_pillow(open_by_pillow(version), color, exif, data)
    return from_pillow(open_by_pillow(plainest), color, exif, data)


def upright_size(data: bytes, exif: bool) -> tuple[int, int] | None:
    """The height and width from the header of a file that `open_image` would decode whole.

    Returns None for other formats, and for a file that may have an orientation.
    """
    if not re.match(rb"\x89PNG|GIF8|BM|RIFF", data) or (re.search(rb"(?i)exif|xmp", data) and exif):
        return None
    return (image := open_by_pillow(data)).height, image.width


def open_by_pillow(data: bytes) -> Image.Image:
    """Opens a file with Pillow, which reads only its header."""
    try:
        return Image.open(io.BytesIO(data), formats=_formats())
    except UnidentifiedImageError:
        raise DataError(_describe_non_image(data)) from None
    except Exception as error:
        raise DataError(f"the image cannot be opened ({error})") from None


def from_pillow(image: Image.Image, color: str, exif: bool, data: bytes | None = None) -> Picture:
    """Decodes a Pillow image. `data` is the file that it was opened from, if there is one."""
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
    """An image's pixels as uint8 grey or RGB, with alpha if it has any."""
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
    """The level of white in a deep grey image, whose brightest pixel is `highest`.

    A TIFF's MaxSampleValue counts only if it is all ones, since some writers put the image's own
    maximum there.
    """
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
