"""Opens encoded images by their content, whatever their names say."""

from __future__ import annotations

import functools
import importlib.util
import io

import numpy as np
from PIL import Image, UnidentifiedImageError

from jaxdata.errors import DataError
from jaxdata.imaging import native
from jaxdata.imaging.orientation import ORIENTATION_TAG, upright
from jaxdata.imaging.picture import ArrayPicture, Patch, Picture
from jaxdata.imaging.pixels import NATIVE, Pixels, check_size, to_color, with_channels

# Pillow knows more, some through outside programs. A dataset has no business starting those.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "JPEG2000", "AVIF", "HEIF")
_JPEG = b"\xff\xd8\xff"
_KEEP_THEM = 'pass color="native" to keep them as they are'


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
    if data.startswith(_JPEG):
        from jaxdata.imaging.jpeg.decode import open_jpeg

        if (picture := open_jpeg(data, color, exif)) is not None:
            return picture
    if color == NATIVE and (tiff := native.read_tiff(data)) is not None:
        return _picture(tiff[0], exif and tiff[1], "TIFF", data)
    try:
        image = Image.open(io.BytesIO(data), formats=_formats())
    except UnidentifiedImageError:
        raise DataError(_describe_non_image(data)) from None
    except Exception as error:
        raise DataError(f"the image cannot be opened ({error})") from None
    return from_pillow(image, color, exif, data)


def from_pillow(image: Image.Image, color: str, exif: bool, data: bytes | None = None) -> Picture:
    check_size(image.height, image.width)
    try:
        pixels = native.pixels(image, data) if color == NATIVE else _eight_bit_pixels(image)
        orientation = exif and image.getexif().get(ORIENTATION_TAG)
    except (DataError, MemoryError):
        raise
    except Exception as error:  # Pillow's plugins raise a dozen types for bad content
        raise DataError(f"the image cannot be decoded ({error})") from None
    return _picture(to_color(pixels, color), orientation, image.format or "array", data)


def _picture(pixels: Pixels, orientation: object, format: str, data: bytes | None) -> Picture:
    return ArrayPicture(upright(Patch(pixels), pixels.shape, orientation).pixels, format, data)


def _eight_bit_pixels(image: Image.Image) -> Pixels:
    if image.mode.startswith("I") or image.mode == "F":
        # `convert` would clip these to white.
        deep = np.asarray(image)
        if image.mode == "F" or deep.min() < 0 or deep.max() > 0xFFFF:
            raise DataError(f"float, signed or 32-bit pixels have no known range; {_KEEP_THEM}")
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
    if data.startswith(native.TIFF):
        return f"this TIFF is damaged, or its channels make no picture; if so, {_KEEP_THEM}"
    return f"this is not an image in a known format (it starts with {data[:12]!r})"
