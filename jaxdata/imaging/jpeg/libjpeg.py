"""Decodes one whole JPEG with libjpeg-turbo, at full size or shrunk in the DCT."""

from __future__ import annotations

import io

import numpy as np
import simplejpeg
from PIL.JpegImagePlugin import JpegImageFile

from jaxdata.errors import DataError
from jaxdata.imaging.jpeg.header import (
    BAD_SIZE,
    CUT_IN_HEADER,
    NO_END,
    NO_FRAME,
    NOT_8_BITS,
    READY,
    Header,
    read_headers,
)
from jaxdata.imaging.orientation import FIRST_TRANSPOSED, upright
from jaxdata.imaging.picture import Box, Patch, Picture
from jaxdata.imaging.pixels import COLORS, Pixels, check_extent, to_color, with_channels
from jaxdata.system import budget
from jaxdata.system.blobs import Blobs

# Smaller images are always decoded at full size, so their cached pixels give the same batches.
MIN_REDUCIBLE_PIXELS = 1_000_000

_CANARY = b"\x01\xfe\x7f\x03\xfc\x81\x05\xfa\x7d\x07\xf8\x83"
_Encoded = bytes | bytearray | memoryview

_FAULTS = {
    CUT_IN_HEADER: "the JPEG is truncated: it ends inside its header",
    NO_FRAME: "the JPEG has no frame header",
    NO_END: "the JPEG is truncated: it has no end marker",
    NOT_8_BITS: "{}-bit JPEG is not supported; convert it to PNG",
}


def decode(data: _Encoded, height: int, width: int, color: str, reduction: int = 1) -> Pixels:
    """Decodes a whole frame of `height` x `width`, shrunk by a `reduction` of 1, 2, 4 or 8."""
    height, width = -(-height // reduction), -(-width // reduction)
    result = np.empty((height, width, COLORS[color]), np.uint8)
    out = result.ravel().data
    # A fatal error that follows a warning can pass for a warning and leave rows unwritten.
    tail = out[-len(_CANARY) :]
    tail[:] = _CANARY[: len(tail)]
    try:
        # simplejpeg takes the smallest scale that reaches a size, which would shrink tiny frames.
        pixels = simplejpeg.decode_jpeg(
            data,
            color,
            min_height=height * (reduction > 1),
            min_width=width * (reduction > 1),
            buffer=out,
            strict=False,
        )
    except ValueError:  # also for rare subsampling, and for any oddity in the header
        pixels = _decode_by_pillow(data, color, reduction)
        if pixels.size == len(out):
            out[:] = pixels.tobytes()
    if tail == _CANARY or pixels.shape[:2] != (height, width):
        raise DataError("the JPEG is damaged: decoding stopped before its last row")
    return result


def _decode_by_pillow(data: _Encoded, color: str, reduction: int) -> Pixels:
    try:
        image = JpegImageFile(io.BytesIO(data))
        check_extent(image.height, image.width)
        size = max(image.width // reduction, 1), max(image.height // reduction, 1)
        image.draft("L" if color == "gray" else "RGB", size)
        return to_color(with_channels(np.asarray(image)), color)
    except MemoryError:
        raise
    except Exception as error:  # Pillow raises many types for bad content
        raise DataError(f"the JPEG cannot be decoded ({error})") from None


def _working_bytes(header: Header) -> int:
    """The memory that libjpeg needs for coefficients, which it keeps if there are several scans."""
    samples = header["height"] * header["width"] * header["components"]
    return 0 if header["single_scan"] else 2 * int(samples)


def open_jpeg(data: bytes, color: str, exif: bool) -> JpegPicture | None:
    """Opens a JPEG by its header. Returns None for the rare kinds that are left to Pillow."""
    (header,) = read_headers(Blobs(np.frombuffer(data, np.uint8), np.array([[0, len(data)]])))
    if (status := header["status"]) == READY:
        return JpegPicture(data, header, color, exif)
    if status == BAD_SIZE:
        check_extent(int(header["height"]), int(header["width"]))
    if status in _FAULTS:
        raise DataError(_FAULTS[status].format(header["precision"]))
    return None


class JpegPicture(Picture):
    """One JPEG, which libjpeg-turbo decodes whole.

    Our decoder is faster only with several streams, so the loader gathers these into `Jpegs`.
    """

    format = "JPEG"

    def __init__(self, data: bytes, header: Header, color: str, exif: bool) -> None:
        self.data = self._encoded = data
        self.color = color if color in COLORS else "gray" if header["components"] == 1 else "rgb"
        self.exif, self._header = exif, header
        self._size = int(header["height"]), int(header["width"])
        self._orientation = int(header["orientation"]) if exif else 1
        self.height, self.width = self._size[:: -1 if self._orientation >= FIRST_TRANSPOSED else 1]
        self.family = self.color, exif
        self.reducible = self.height * self.width >= MIN_REDUCIBLE_PIXELS

    def read(self, box: Box, reduction: int = 1) -> Patch:
        budget.claim(3 * self.height * self.width // reduction**2 + _working_bytes(self._header))
        pixels = decode(self.data, *self._size, self.color, reduction)
        return upright(Patch(pixels, 0, 0, reduction), self._size, self._orientation)
