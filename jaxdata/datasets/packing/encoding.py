"""Encodes one example as a pack's record."""

from __future__ import annotations

import contextlib
import io

import cv2
import numpy as np

from jaxdata.datasets.packing.plan import Plan, color_of_pack
from jaxdata.errors import DataError
from jaxdata.fields import Image, Segmentation
from jaxdata.fields.box_masks import BoxMasks, filled_rows
from jaxdata.fields.spatial import move_fields, spatial_among
from jaxdata.formats.pack import records
from jaxdata.formats.pack.fields import encode_fields
from jaxdata.imaging.decode import open_image
from jaxdata.imaging.pixels import NATIVE, Pixels, to_color
from jaxdata.imaging.render import rendered
from jaxdata.imaging.window import Window
from jaxdata.sources.base import Source, with_fields_open
from jaxdata.sources.reader import Opened
from jaxdata.system.blobs import Blobs

_MAX_JPEG_SIDE = 65_000
_PNG_LEVEL = 6


def encode_example(source: Source, example: Opened, plan: Plan) -> bytes:
    picture = example[0]
    pixels = picture.pixels()  # for "original" too, to catch bad files
    shrinking = _shrinking(pixels.shape[:2], plan.max_side)
    image: bytes | Pixels
    if plan.encoding == "original":
        image = _original(source, picture.encoded(), pixels)
    else:
        if source.gives_bgr:
            pixels = to_color(pixels, "bgr")  # packs hold RGB, and swapping is its own inverse
        pixels = pixels if shrinking is None else rendered(shrinking, pixels)
        image = pixels if plan.quality is None else _as_jpeg(pixels, plan.quality)
    marks = _marks(image) if isinstance(image, bytes) else b""
    return records.encode(image, marks, _encoded_fields(source, example, shrinking))


def is_shrunk(example: Opened, plan: Plan) -> bool:
    return _shrinking((example[0].height, example[0].width), plan.max_side) is not None


def _original(source: Source, file: bytes | None, pixels: Pixels) -> bytes:
    """The example's own file if the pack will decode it to `pixels`, or else a PNG of them."""
    # Only a source that has one way to decode all its files is sure to do it as the pack will.
    if file is not None and source.byte_channels and not any(s.is_foreign for s in source.stores):
        return file
    color = color_of_pack(source) or records.plain_color(pixels.dtype, pixels.shape[2]) or NATIVE
    with contextlib.suppress(DataError):
        if file and np.array_equal(open_image(file, color, source.exif).pixels(), pixels, True):
            return file
    if pixels.dtype not in (np.uint8, np.uint16) or pixels.shape[2] not in (1, 3):
        raise ValueError(
            f"some of its {pixels.dtype} images with {pixels.shape[2]} channels have no file to "
            'keep, and fit no PNG. Use encoding="raw"'
        )
    is_rgb = pixels.shape[2] == 3 and not source.gives_bgr
    return _as_png(pixels[..., ::-1] if is_rgb else pixels)  # OpenCV takes BGR


def _as_png(levels: Pixels) -> bytes:
    return cv2.imencode(".png", levels, (cv2.IMWRITE_PNG_COMPRESSION, _PNG_LEVEL))[1].tobytes()


def _encoded_fields(source: Source, example: Opened, shrinking: Window | None) -> bytes:
    (picture, values), spatial = with_fields_open(source, example), spatial_among(source.fields)
    if shrinking is not None:
        move_fields(spatial, [values], [(picture.height, picture.width)], shrinking)
    for key, field in source.fields.items():
        if isinstance(field, Image):
            own = None if shrinking and field.follows else example[1][key].encoded()
            is_swapped = field.color == "bgr"
            values[key] = own or _as_npy(to_color(values[key], "bgr" if is_swapped else None))
        elif isinstance(field, Segmentation):
            values[key] = _mask_file(values[key])
        elif isinstance(field, BoxMasks):
            values[key] = _as_png(np.concatenate(filled_rows(values[key])).view(np.uint8))
    return encode_fields(source.fields, values)


def _mask_file(mask: Pixels) -> bytes:
    if mask.dtype != np.uint8 and (mask >> 16).any():
        return _as_npy(mask)
    return _as_png(mask if mask.dtype == np.uint8 else mask.astype(np.uint16))


def _as_npy(pixels: Pixels) -> bytes:
    if pixels.dtype.kind not in "iuf":
        raise ValueError(f"a pack cannot hold a field of {pixels.dtype} pixels; use float32")
    np.save(file := io.BytesIO(), pixels)
    return file.getvalue()


def _shrinking(sides: tuple[int, ...], max_side: int | None) -> Window | None:
    if max_side is None or max(sides) <= max_side:
        return None
    size = [max(1, round(side * max_side / max(sides))) for side in sides]
    return Window.whole(np.array([sides])).resize(np.array([size]), "bilinear")


def _as_jpeg(pixels: Pixels, quality: int) -> bytes:
    if (color := records.plain_color(pixels.dtype, pixels.shape[2])) is None:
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
    from jaxdata.imaging.jpeg.decoder import find_marks
    from jaxdata.imaging.jpeg.header import read_headers
    from jaxdata.imaging.jpeg.marks import takes_marks

    headers = read_headers(file := Blobs.of([image]))
    return find_marks(file.memory, headers).at(0) if takes_marks(headers)[0] else b""
