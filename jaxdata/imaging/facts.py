"""Facts about a picture's file that its loaded pixels do not show, for inspecting datasets."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, ImageMode

from jaxdata.errors import DataError
from jaxdata.imaging import png
from jaxdata.imaging.decode import JPEG_SIGNATURE, open_by_pillow, open_image
from jaxdata.imaging.picture import Picture
from jaxdata.imaging.pixels import NATIVE, Pixels

_DARK = 16  # the highest 8-bit level of a 16-bit image that uses only 12 bits


class _Facts(NamedTuple):
    bits: int  # of one sample
    has_alpha: bool
    frames: int


def facts(picture: Picture) -> _Facts:
    """The bit depth, alpha and number of frames of a picture as it is stored."""
    if (data := picture.encoded()) is not None:
        with contextlib.suppress(Exception):  # such as for metadata that loading leaves out
            image = open_by_pillow(data)
            bits = 8 * np.dtype(ImageMode.getmode(image.mode).typestr).itemsize
            bits = data[png.DEPTH] if data.startswith(png.SIGNATURE) else bits
            bits = np.max(getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, bits))
            return _Facts(int(bits), image.has_transparency_data, getattr(image, "n_frames", 1))
    return _Facts(8 * picture.read((0, 0, 1, 1)).pixels.itemsize, False, 1)


def verify(picture: Picture) -> None:
    """Raises `DataError` for damage that loading tolerates."""
    if (data := picture.encoded() or b"").startswith(JPEG_SIGNATURE):
        from jaxdata.imaging.jpeg import damage

        damage.verify(data)


def why_blank(picture: Picture, pixels: Pixels) -> str | None:
    """The reason why a picture's `pixels` are blank or nearly so, or None if they are not."""
    if pixels.dtype != np.uint8:
        return None
    is_dark = pixels.max() <= _DARK
    if not is_dark and (pixels[0] != pixels[0, 0]).any():
        return None
    if (data := picture.encoded()) is not None:
        with contextlib.suppress(DataError, ImportError):
            stored = open_image(data, NATIVE, False).pixels()
            is_even = (pixels == pixels[0, 0]).all()
            if is_even and stored.shape[2] in (2, 4) and np.ptp(stored[..., -1]):
                return 'its picture is in the alpha channel, which only color="native" keeps'
            if is_dark and stored.dtype == np.uint16 and stored.any():
                return (
                    f"it uses {int(stored.max()).bit_length()} of its 16 bits. Read it with "
                    'color="native", and give Normalize its scale='
                )
    return f"it is black or nearly so: its highest level is {pixels.max()}" if is_dark else None
