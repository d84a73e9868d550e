"""One example as a record."""

from __future__ import annotations

import cv2
import numpy as np

from jaxdata.datasets.packing.plan import Plan
from jaxdata.errors import DataError
from jaxdata.imaging.pixels import Pixels, to_color
from jaxdata.imaging.render import rendered
from jaxdata.imaging.window import Window
from jaxdata.sources.base import Source
from jaxdata.sources.formats.pack import records
from jaxdata.sources.runs import Opened
from jaxdata.system.blobs import Blobs

_MAX_JPEG_SIDE = 65_000


def encode_example(source: Source, example: Opened, plan: Plan) -> bytes:
    picture, values = example
    pixels = picture.pixels()  # for "original" too, to catch bad files
    image: bytes | Pixels | None
    if plan.encoding == "original":
        if (image := picture.encoded()) is None:
            raise ValueError(f'{source} has no image files to keep; use encoding="raw"')
    else:
        if source.color == "bgr":
            pixels = to_color(pixels, "bgr")  # packs hold RGB, and swapping is its own inverse
        pixels = _shrunk(pixels, plan.max_side)
        image = pixels if plan.quality is None else _as_jpeg(pixels, plan.quality)
    return records.encode(
        image, _marks(image) if isinstance(image, bytes) else b"", source.fields, values
    )


def plain_color(pixels: Pixels) -> str | None:
    """The colour that a JPEG could hold them in."""
    return {1: "gray", 3: "rgb"}.get(pixels.shape[2]) if pixels.dtype == np.uint8 else None


def _shrunk(pixels: Pixels, max_side: int | None) -> Pixels:
    sides = pixels.shape[:2]
    if max_side is None or max(sides) <= max_side:
        return pixels
    size = [max(1, round(side * max_side / max(sides))) for side in sides]
    return rendered(Window.whole(np.array([sides])).resize(np.array([size]), "bilinear"), pixels)


def _as_jpeg(pixels: Pixels, quality: int) -> bytes:
    if (color := plain_color(pixels)) is None:
        raise ValueError(
            f"a JPEG holds 8-bit grey or RGB, not {pixels.dtype} with {pixels.shape[2]} channels. "
            'Use encoding="raw" to keep them, or set color= on the source'
        )
    if max(pixels.shape) > _MAX_JPEG_SIDE:
        raise DataError(f"a JPEG holds at most {_MAX_JPEG_SIDE:,} pixels a side")
    options = (
        *(cv2.IMWRITE_JPEG_QUALITY, quality),
        *(cv2.IMWRITE_JPEG_OPTIMIZE, 1),
        *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_420),
    )
    pixels = to_color(pixels, "bgr") if color == "rgb" else pixels
    return cv2.imencode(".jpg", pixels, options)[1].tobytes()


def _marks(image: bytes) -> bytes:
    from jaxdata.imaging.jpeg.header import read_headers
    from jaxdata.imaging.jpeg.marks import find_marks, takes_marks

    headers = read_headers(file := Blobs.of([image]))
    return find_marks(file.memory, headers).at(0) if takes_marks(headers)[0] else b""
