"""Crops, pads and flips many same-sized images in a few array operations."""

from __future__ import annotations

import math
import threading
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxdata.imaging.picture import Pixels, aligned_empty, flip
from jaxdata.imaging.render import checked_fill
from jaxdata.imaging.window import Fill, Window
from jaxdata.keys import Integers

_MAX_PADDED_BYTES = 512 << 20


class Paddings:
    """Padded copies of all of a source's images. They make pad-and-crop half again as fast."""

    def __init__(self) -> None:
        self._copies: dict[tuple[int, Fill], Pixels] = {}
        self._lock = threading.Lock()

    def of(self, images: Pixels, pad: int, fill: Fill) -> Pixels | None:
        """None if there is no room for another."""
        with self._lock:
            if (pad, fill) not in self._copies:
                held = sum(copy.nbytes for copy in self._copies.values())
                if held + math.prod(_padded_shape(images, pad)) > _MAX_PADDED_BYTES:
                    return None
                self._copies[pad, fill] = _padded(images, pad, fill)
            return self._copies[pad, fill]

    def __reduce__(self) -> tuple[object, ...]:
        return Paddings, ()


class Stack(NamedTuple):
    """`images[rows]`, not yet copied."""

    images: Pixels
    rows: Integers
    paddings: Paddings | None = None  # where `images` will not change

    @property
    def size(self) -> tuple[int, ...]:
        return self.images.shape[1:3]

    def pixels(self) -> Pixels:
        out = aligned_empty((len(self.rows), *self.images.shape[1:]), self.images.dtype)
        return self.images.take(self.rows, 0, out, mode="clip")  # "raise" would copy once more

    def cut(self, window: Window) -> Stack:
        """Carries out a window that resamples nothing."""
        offset, (height, width) = window.origin + window.offset, window.size[0].tolist()
        if (height, width) == self.size and not offset.any() and not window.flip.any():
            return self
        images, rows, _ = self._pad(window.padding, window.fill) if window.padding else self
        # Those to mirror come last, where one call flips them all.
        order = np.argsort(window.flip[:, 1], kind="stable")
        top, left = (offset[order] + window.padding).T
        # With channels folded into columns, each row of a crop is copied as one run.
        channels, lines = images.shape[3], images.reshape(*images.shape[:2], -1)
        windows = sliding_window_view(lines, (height, width * channels), axis=(1, 2))
        crops = windows[rows[order], top, left * channels].reshape(-1, height, width, channels)
        if mirrored := np.count_nonzero(window.flip[:, 1]):
            tall = crops[-mirrored:].reshape(-1, width, channels)
            flip(tall, False, True, tall)
        if (upside_down := window.flip[order, 0]).any():
            crops[upside_down] = crops[upside_down, ::-1]
        return Stack(crops, order.argsort())

    def _pad(self, pad: int, fill: Fill) -> Stack:
        if self.paddings and (images := self.paddings.of(self.images, pad, fill)) is not None:
            return Stack(images, self.rows)
        return Stack(_padded(self.pixels(), pad, fill), np.arange(len(self.rows)))


def _padded_shape(images: Pixels, pad: int) -> tuple[int, ...]:
    count, height, width, channels = images.shape
    return count, height + 2 * pad, width + 2 * pad, channels


def _padded(images: Pixels, pad: int, fill: Fill) -> Pixels:
    shape = _padded_shape(images, pad)
    # The fill is spread over a row first: NumPy would copy one pixel's bytes at a time.
    canvas = np.full(shape, np.full(shape[2:], checked_fill(fill, shape[3]), images.dtype))
    canvas[:, pad:-pad, pad:-pad] = images
    return canvas
