"""Pillow's colour adjustments on uint8 grey or RGB pixels, at OpenCV's speed."""

from __future__ import annotations

import math

import cv2
import numpy as np

from jaxdata.imaging.pixels import Pixels, to_color, with_channels

_LEVELS = np.arange(256)
_SIGMAS_REACHED = 3.5  # a Gaussian's tails beyond this add at most an eighth of a level
_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13


def _look_up(image: Pixels, table: Pixels) -> Pixels:
    """Maps levels through a table of shape (256,) or (256, channels)."""
    levels = table.clip(0, 255).astype(np.uint8, order="C").reshape(256, 1, -1)
    return with_channels(cv2.LUT(image, levels))


def _blend(base: Pixels, image: Pixels, factor: float) -> Pixels:
    # OpenCV rounds where Pillow truncates.
    return with_channels(cv2.addWeighted(base, 1 - factor, image, factor, -0.499))


def _histograms(image: Pixels) -> Pixels:
    counts = [cv2.calcHist([image], [c], None, [256], [0, 256]) for c in range(image.shape[2])]
    return np.stack([count.ravel() for count in counts]).astype(np.int64)


def _gray_as_rgb(image: Pixels) -> Pixels:
    return cv2.cvtColor(to_color(image, "gray"), cv2.COLOR_GRAY2RGB)


def brightness(image: Pixels, factor: float) -> Pixels:
    return _look_up(image, _LEVELS * factor)


def contrast(image: Pixels, factor: float) -> Pixels:
    mean = int(cv2.mean(to_color(image, "gray"))[0] + 0.5)
    return _look_up(image, mean + (_LEVELS - mean) * factor)


def saturation(image: Pixels, factor: float) -> Pixels:
    if image.shape[2] == 1:
        return image
    return _blend(_gray_as_rgb(image), image, factor)


def hue(image: Pixels, turns: float) -> Pixels:
    if image.shape[2] == 1:
        return image
    hsv: Pixels = cv2.cvtColor(image.astype(np.float32), cv2.COLOR_RGB2HSV)
    hsv[..., 0] += 360 * (turns % 1)  # OpenCV wraps angles past 360 degrees
    return cv2.convertScaleAbs(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB))


def sharpness(image: Pixels, factor: float) -> Pixels:
    smooth = with_channels(cv2.filter2D(image, -1, _SMOOTH))
    smooth[0], smooth[-1] = image[0], image[-1]
    smooth[:, 0], smooth[:, -1] = image[:, 0], image[:, -1]
    return _blend(smooth, image, factor)


def posterize(image: Pixels, bits: int) -> Pixels:
    return image & np.uint8(0xFF00 >> bits & 0xFF)


def solarize(image: Pixels, threshold: float) -> Pixels:
    return _look_up(image, np.where(threshold > _LEVELS, _LEVELS, 255 - _LEVELS))


def solarize_add(image: Pixels, amount: int) -> Pixels:
    return _look_up(image, np.where(_LEVELS < 128, _LEVELS + amount, _LEVELS))


def invert(image: Pixels) -> Pixels:
    return ~image


def autocontrast(image: Pixels) -> Pixels:
    tables = []
    for counts in _histograms(image):
        low, high = np.flatnonzero(counts)[[0, -1]].tolist()
        scale = 255 / max(high - low, 1)
        tables.append(_LEVELS * scale - low * scale if low < high else _LEVELS)
    return _look_up(image, np.stack(tables, axis=1))


def equalize(image: Pixels) -> Pixels:
    tables = []
    for counts in _histograms(image):
        step = counts[counts > 0][:-1].sum() // 255
        tables.append((counts.cumsum() - counts + step // 2) // step if step else _LEVELS)
    return _look_up(image, np.stack(tables, axis=1))


def grayscale(image: Pixels) -> Pixels:
    """The image in grey, with as many channels as it had."""
    return image if image.shape[2] == 1 else _gray_as_rgb(image)


def blur(image: Pixels, size: tuple[int, int], sigma: float) -> Pixels:
    """Blurs with a Gaussian kernel of `size`, width first. The image is mirrored at its edges."""
    needed = 2 * math.ceil(_SIGMAS_REACHED * sigma) + 1
    x, y = (cv2.getGaussianKernel(min(side, needed), sigma, cv2.CV_32F) for side in size)
    return with_channels(cv2.sepFilter2D(image, -1, x, y, borderType=cv2.BORDER_REFLECT_101))
