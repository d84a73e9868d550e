"""Antialiased resampling of a fractional box."""

from __future__ import annotations

import math

import cv2
import numpy as np
from PIL import Image

from jaxdata.imaging.picture import Pixels

FloatBox = tuple[float, float, float, float]  # top, left, bottom, right

_PILLOW_FILTERS = {"bicubic": Image.Resampling.BICUBIC, "nearest": Image.Resampling.NEAREST}
INTERPOLATIONS = ("bilinear", *_PILLOW_FILTERS)

# Below this much shrinking, a blur changes the result by less than rounding does.
_MIN_BLURRED_SCALE = 1.25
_MAX_BLURRED_SCALE = 6.0

# With Intel's kernels a warp takes a third less time than a resize. Without, it takes longer.
_WARPS_FASTER = cv2.ipp.useIPP() and cv2.getVersionMajor() >= 5


def resample(pixels: Pixels, box: FloatBox, out: Pixels, interpolation: str) -> None:
    """Fills `out` from `box`. The filter reads past the box, as far as `pixels` goes."""
    if interpolation == "bilinear":
        _bilinear(pixels, box, out)
    else:
        _pillow(pixels, box, out, _PILLOW_FILTERS[interpolation])


def _bilinear(pixels: Pixels, box: FloatBox, out: Pixels) -> None:
    """Close to Pillow's bilinear at a third of its cost: a small blur, then plain interpolation."""
    top, left, bottom, right = box
    height, width = out.shape[:2]
    scale_y, scale_x = (bottom - top) / height, (right - left) / width
    if scale_y > _MAX_BLURRED_SCALE or scale_x > _MAX_BLURRED_SCALE:
        # A wide blur is slow, so average blocks of pixels first.
        rows, columns = pixels.shape[:2]
        size = round(columns / max(scale_x / 3, 1)), round(rows / max(scale_y / 3, 1))
        x, y = size[0] / columns, size[1] / rows
        smaller = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
        _bilinear(smaller, (top * y, left * x, bottom * y, right * x), out)
        return
    if scale_y > _MIN_BLURRED_SCALE or scale_x > _MIN_BLURRED_SCALE:
        (taps_y, sigma_y), (taps_x, sigma_x) = _blur(scale_y), _blur(scale_x)
        pixels = cv2.GaussianBlur(
            pixels, (taps_x, taps_y), sigma_x, None, sigma_y, cv2.BORDER_REPLICATE
        )
    if not _WARPS_FASTER and box == (0, 0, *pixels.shape[:2]):
        cv2.resize(pixels, (width, height), out, interpolation=cv2.INTER_LINEAR)
        return
    matrix = [[scale_x, 0, left + (scale_x - 1) / 2], [0, scale_y, top + (scale_y - 1) / 2]]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    cv2.warpAffine(pixels, np.array(matrix), (width, height), out, flags, cv2.BORDER_REPLICATE)


def _blur(scale: float) -> tuple[int, float]:
    """Taps and sigma of the Gaussian that widens interpolation into a triangle of `scale`."""
    variance = (scale * scale - 1) / 6
    if variance <= 0.01:
        return 1, 1.0
    if variance <= 0.5:
        # Three taps cut the Gaussian short, so solve for the sigma that leaves this variance.
        return 3, math.sqrt(0.5 / math.log(2 * (1 - variance) / variance))
    sigma = math.sqrt(variance)
    return 2 * math.ceil(1.8 * sigma) + 1, 1.05 * sigma


def _pillow(pixels: Pixels, box: FloatBox, out: Pixels, method: Image.Resampling) -> None:
    rows, columns, channels = pixels.shape
    size = out.shape[1], out.shape[0]
    inside = max(box[1], 0), max(box[0], 0), min(box[3], columns), min(box[2], rows)
    if channels == 3 and pixels.dtype == np.uint8:
        out[...] = Image.fromarray(np.ascontiguousarray(pixels)).resize(size, method, inside)
        return
    for channel in range(channels):  # Pillow would take a second or fourth channel for alpha
        out[..., channel] = Image.fromarray(pixels[..., channel]).resize(size, method, inside)
