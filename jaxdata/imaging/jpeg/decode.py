"""One JPEG, decoded by libjpeg-turbo, at full size or shrunk in the DCT."""

from __future__ import annotations

import re

import numpy as np
import simplejpeg

from jaxdata.errors import DataError
from jaxdata.imaging.jpeg import header as headers
from jaxdata.imaging.orientation import FIRST_TRANSPOSED, upright
from jaxdata.imaging.picture import Box, Patch, Picture
from jaxdata.imaging.pixels import COLORS, Pixels, check_size
from jaxdata.system.blobs import Blobs

# Smaller images are always decoded at full size, so their cached pixels give the same batches.
MIN_REDUCIBLE_PIXELS = 1_000_000

_CANARY = b"\x01\xfe\x7f\x03\xfc\x81\x05\xfa\x7d\x07\xf8\x83"
_FAULTS = {
    headers.CUT_IN_HEADER: "the JPEG is truncated: it ends inside its header",
    headers.NO_FRAME: "the JPEG has no frame header",
    headers.NO_END: "the JPEG is truncated: it has no end marker",
    headers.NOT_8_BITS: "{}-bit JPEG is not supported; convert it to PNG",
}


def decode_into(
    out: memoryview,
    data: bytes | bytearray | memoryview,
    height: int,
    width: int,
    color: str,
    reduced: bool,
) -> None:
    """Decodes to `height` x `width`: the frame's size or, if `reduced`, 1/2, 1/4 or 1/8 of it."""
    # A fatal error that follows a warning can pass for a warning and leave rows unwritten.
    tail = out[-len(_CANARY) :]
    tail[:] = _CANARY[: len(tail)]
    try:
        # The smallest scale that reaches a size is taken, and for tiny frames that is not 1.
        pixels = simplejpeg.decode_jpeg(
            data,
            color,
            min_height=height * reduced,
            min_width=width * reduced,
            buffer=out,
            strict=False,
        )
    except ValueError as error:
        raise DataError(f"the JPEG cannot be decoded ({error})") from None
    if tail == _CANARY or pixels.shape[:2] != (height, width):
        raise DataError("the JPEG is damaged: decoding stopped before its last row")


def decode(
    data: bytes | bytearray, height: int, width: int, color: str, reduction: int = 1
) -> Pixels:
    pixels = np.empty((-(-height // reduction), -(-width // reduction), COLORS[color]), np.uint8)
    decode_into(pixels.ravel().data, data, *pixels.shape[:2], color, reduction > 1)
    return pixels


def open_jpeg(data: bytes, color: str, exif: bool) -> JpegPicture | None:
    """None for the rare kinds that are left to Pillow."""
    (header,) = headers.read_headers(
        Blobs(np.frombuffer(data, np.uint8), np.array([[0, len(data)]]))
    )
    if (status := header["status"]) == headers.READY:
        return JpegPicture(data, header, color, exif)
    if status == headers.BAD_SIZE:
        check_size(int(header["height"]), int(header["width"]))
    if status in _FAULTS:
        raise DataError(_FAULTS[status].format(header["precision"]))
    return None


class JpegPicture(Picture):
    """It is always decoded whole. To decode windows, the loader gathers these into `Jpegs`."""

    format = "JPEG"

    def __init__(self, data: bytes, header: headers.Header, color: str, exif: bool) -> None:
        self.data = self._encoded = data
        self.color = color if color in COLORS else "gray" if header["components"] == 1 else "rgb"
        self.exif, self._scan = exif, int(header["scan"] - header["start"])
        self._size = int(header["height"]), int(header["width"])
        self._orientation = int(header["orientation"]) if exif else 1
        self.height, self.width = self._size[:: -1 if self._orientation >= FIRST_TRANSPOSED else 1]
        self.family = self.color, exif
        self.reducible = self.height * self.width >= MIN_REDUCIBLE_PIXELS

    def read(self, box: Box, reduction: int = 1) -> Patch:
        pixels = decode(self.data, *self._size, self.color, reduction)
        return upright(Patch(pixels, 0, 0, reduction), self._size, self._orientation)

    def verify(self) -> None:
        try:
            simplejpeg.decode_jpeg(self.data, "gray", min_height=1, min_width=1, strict=True)
        except ValueError as error:
            if not self._is_harmless(str(error)):
                raise DataError(f"the JPEG is damaged ({error})") from None

    def _is_harmless(self, warning: str) -> bool:
        """libjpeg's warnings reach Python only as text."""
        spare = re.search(r"(\d+) extraneous bytes before marker 0x(..)", warning)
        if spare is None:
            return not re.search("corrupt|premature|inconsistent", warning, re.IGNORECASE)
        if spare[2] != "d9":  # between header segments, unless it is a restart marker
            return not "d0" <= spare[2] <= "d7"
        # Writers leave zeros or text before the end marker. A decoder that lost its place
        # leaves compressed data there.
        end = self.data.find(b"\xff\xd9", self._scan)
        return self.data[end - int(spare[1]) : end].isascii()
