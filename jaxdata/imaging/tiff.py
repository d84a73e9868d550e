"""TIFFs, of which only the tiles or strips under a box are read. Pillow takes rarer kinds."""

from __future__ import annotations

import contextlib
import importlib.util
import io
import itertools
import math
import operator
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from PIL.ExifTags import Base as Tag

from jaxdata.errors import DataError
from jaxdata.imaging.orientation import FIRST_TRANSPOSED, stored_box, upright
from jaxdata.imaging.picture import Box, Patch, Picture
from jaxdata.imaging.pixels import COLORS, Pixels, check_extent, is_real, to_color
from jaxdata.system import budget

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_MAX_BYTES = 4 << 30  # of one decoded patch
MIN_PIXELS = 1 << 20  # Pillow decodes the whole of a smaller image in a few milliseconds
_PILLOWS_LIMIT = 178_956_970  # pixels
_GRAY, _RGB, _YCBCR, _JPEG, _PLAIN_ALPHA = 1, 2, 6, 7, 2  # values of TIFF tags


def open_tiff(file: bytes | str, color: str, exif: bool) -> Picture | None:
    """Opens a TIFF from its bytes or its path. Returns None for a file that is left to Pillow.

    Those are other formats, palettes, CMYK and the like, and small images that are wanted in 8-bit
    colour.
    """
    import tifffile

    with _opened(file) as stream, _decoding():
        try:
            tiff = tifffile.TiffFile(stream)
            page = tiff.pages.first
        except Exception:
            if color in COLORS or isinstance(file, str):  # Pillow may yet read it
                return None
            raise
        has_samples = page.bitspersample != 1 and page.photometric in (_GRAY, _RGB)
        if not (_is_large_picture(page) if color in COLORS else has_samples):
            return None
        is_built_in = page.compression in tifffile.TIFF.DECOMPRESSORS
        if not (is_built_in or importlib.util.find_spec("imagecodecs")):
            if color in COLORS and page.imagelength * page.imagewidth <= _PILLOWS_LIMIT:
                return None
            raise ImportError("this TIFF's compression needs jaxdata's `tiff` extra")
        if color not in COLORS and len(tiff.pages) > 1 and len(tiff.series[0].pages) > 1:
            raise DataError("it is a stack of pages; save the channels as samples of one page")
        if page.axes not in ("YX", "YXS", "SYX") or page.dtype is None or not is_real(page.dtype):
            raise DataError(f"it holds {page.dtype} along the axes {page.axes}, which is no image")
        if max(map(operator.add, page.dataoffsets, page.databytecounts)) > tiff.filehandle.size:
            raise DataError("the TIFF cannot be decoded (it is truncated)")
        return _TiffPicture(file, page, tiff.byteorder, color, exif)


def _opened(file: bytes | str) -> BinaryIO:
    return io.BytesIO(file) if isinstance(file, bytes) else open(file, "rb")


@contextlib.contextmanager
def _decoding() -> Iterator[None]:
    """Turns the errors of tifffile and its codecs into `DataError`."""
    try:
        yield
    except (DataError, MemoryError, ImportError):
        raise
    except Exception as error:  # tifffile and its codecs raise many types for bad content
        raise DataError(f"the TIFF cannot be decoded ({error})") from None


def _is_large_picture(page: Any) -> bool:
    """Whether a page is large, and of a kind whose raw samples are the pixels that Pillow gives."""
    kind = page.photometric, page.samplesperpixel, *page.extrasamples
    is_jpeg = kind == (_YCBCR, 3) and page.compression == _JPEG and page.planarconfig == 1
    return bool(
        page.imagelength * page.imagewidth >= MIN_PIXELS
        and page.axes in ("YX", "YXS", "SYX")
        and (is_jpeg or kind in ((_GRAY, 1), (_RGB, 3), (_RGB, 4, _PLAIN_ALPHA)))
        and (page.bitspersample, page.dtype) in ((8, np.uint8), (16, np.uint16))
        and (page.bitspersample == 8 or Tag.MaxSampleValue not in page.tags)
    )


def _check_size(height: int, width: int, page: Any) -> None:
    """Refuses a part of a page that is too large, and claims memory for any other."""
    check_extent(height, width)
    if (size := height * width * page.samplesperpixel * page.dtype.itemsize) > _MAX_BYTES:
        raise DataError(f"its pixels take more than the limit of {_MAX_BYTES:,} bytes")
    budget.claim(2 * size)


class _TiffPicture(Picture):
    format = "TIFF"

    def __init__(self, file: bytes | str, page: Any, order: str, color: str, exif: bool) -> None:
        self._file, self._page, self._byte_order, self._color = file, page, order, color
        self._decode, self._size = page.decode, (page.imagelength, page.imagewidth)
        if 0 in self._size:
            check_extent(*self._size)
        stated = int(page.tags.valueof(Tag.Orientation, 1))
        self._orientation = stated if exif and 1 <= stated <= 8 else 1
        self.height, self.width = self._size[:: -1 if self._orientation >= FIRST_TRANSPOSED else 1]

    def encoded(self) -> bytes:
        with _opened(self._file) as stream:
            return stream.read()

    def read(self, box: Box, reduction: int = 1) -> Patch:
        if self._orientation > 1:
            box = stored_box(box, self._size, self._orientation)
        top, left = min(box[0], self._size[0] - 1), min(box[1], self._size[1] - 1)
        box = top, left, max(box[2], top + 1), max(box[3], left + 1)
        _check_size(box[2] - top, box[3] - left, self._page)
        with _opened(self._file) as stream, _decoding():
            pixels = self._samples(stream, box)
        if self._color in COLORS and pixels.dtype == np.uint16:
            # Grey is rounded and colour is truncated, as in the files that Pillow reads.
            is_gray = pixels.shape[2] == 1
            pixels = ((pixels + np.uint32(128)) // 257 if is_gray else pixels >> 8).astype(np.uint8)
        patch = Patch(to_color(pixels, self._color), top, left)
        return upright(patch, self._size, self._orientation)

    def _samples(self, stream: BinaryIO, box: Box) -> Pixels:
        page, (top, left, bottom, right) = self._page, box
        pixels = np.empty((bottom - top, right - left, page.samplesperpixel), page.dtype)
        for part, y, x, c in (self._rows if page.is_final else self._segments)(stream, box):
            part = part[max(top - y, 0) : bottom - y, max(left - x, 0) : right - x]
            place = pixels[max(y - top, 0) :, max(x - left, 0) :, c:]
            place[tuple(map(slice, part.shape))] = part
        return pixels

    def _rows(self, stream: BinaryIO, box: Box) -> Iterator[tuple[Pixels, int, int, int]]:
        """Yields the uncompressed rows under `box`, with their top, left and first channel.

        They are read by position, since such a file is often one strip however large it is.
        """
        planes, _, height, width, channels = self._page.shaped
        dtype = self._page.dtype.newbyteorder(self._byte_order)
        step = max(MIN_PIXELS // width, 1)
        _check_size(step, width, self._page)
        for plane, y in itertools.product(range(planes), range(box[0], box[2], step)):
            line, rows = width * channels * dtype.itemsize, min(step, box[2] - y)
            stream.seek(self._page.dataoffsets[0] + (plane * height + y) * line)
            samples = np.frombuffer(stream.read(rows * line), dtype)
            yield samples.reshape(rows, width, -1), y, 0, plane

    def _segments(self, stream: BinaryIO, box: Box) -> Iterator[tuple[Pixels, int, int, int]]:
        """Yields each decoded tile or strip under `box`, with its top, left and first channel."""
        page, (height, width) = self._page, self._size
        tall = page.tilelength if page.is_tiled else min(page.rowsperstrip, height)
        wide = page.tilewidth if page.is_tiled else width
        _check_size(tall, wide, page)
        down, across = math.ceil(height / tall), math.ceil(width / wide)
        rows = range(box[0] // tall, math.ceil(box[2] / tall))
        columns = range(box[1] // wide, math.ceil(box[3] / wide))
        for plane, row, column in itertools.product(range(page.shaped[0]), rows, columns):
            number = (plane * down + row) * across + column
            offset, size = page.dataoffsets[number], page.databytecounts[number]
            stream.seek(offset)
            data = stream.read(size) if offset and size else None  # a sparse file leaves some out
            samples, _, shape = self._decode(
                data, number, jpegtables=page.jpegtables, jpegheader=page.jpegheader
            )
            samples = np.full(shape, page.nodata, page.dtype) if samples is None else samples
            yield samples[0], row * tall, column * wide, plane
