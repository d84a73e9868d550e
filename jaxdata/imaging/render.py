"""Turns planned windows into pixels."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from jaxdata.imaging.picture import Patch
from jaxdata.imaging.pictures import Canvas, Patches
from jaxdata.imaging.pixels import Pixels, clipped, flip
from jaxdata.imaging.window import INTERPOLATIONS, Window, checked_fill
from jaxdata.keys import Integers
from jaxdata.system import memory

_DEEP_TYPES = np.uint16, np.float32, np.float64  # the types besides uint8 that have a kernel
_MAX_UNNARROWED_PIXELS = 1 << 20  # smaller results stay whole: one size for all is faster to make


class Renderer:
    """Carries out a window on patches of the pictures that it was planned for."""

    def __init__(self, window: Window) -> None:
        self.window = window
        self.sizes: list[list[int]] = window.size.tolist()
        self.has_one_size = self.sizes.count(self.sizes[0]) == len(self.sizes)
        self._resampled = (window.extent != window.scaled).any(axis=1)
        self._resamples_any = bool(np.count_nonzero(self._resampled))
        self._radius = INTERPOLATIONS[window.interpolation or "nearest"]

    @functools.cached_property
    def boxes(self) -> Integers:
        """The source pixels that each result depends on: top, left, bottom and right."""
        origin, extent, scaled, offset, size = self.window[:5]
        reach = (self._radius * extent // scaled + self._radius + 1) * self._resampled[:, None]
        edges = np.array(
            [offset * extent // scaled - reach, (offset + size) * extent // scaled + reach]
        )
        return np.concatenate(origin + np.minimum(np.maximum(edges, 0), extent), axis=1)

    def reductions(self) -> Integers:
        """How much a decoder may shrink each image, leaving a factor of 2 or more to resample."""
        half_scale = (self.window.extent // (2 * self.window.scaled)).min(axis=1)
        if self.window.interpolation != "bilinear":
            return np.ones_like(half_scale)
        return np.array([1, 1, 2, 2, 4, 4, 4, 4, 8])[np.minimum(half_scale, 8)]

    @functools.cached_property
    def _for_kernels(self) -> Integers:
        """The window as one array, in the form that `taps` describes."""
        return np.hstack([*self.window[:4], self.window.flip], dtype=np.int64).reshape(-1, 5, 2)

    def paint(self, patches: Patches, out: Pixels, rows: Integers) -> None:
        """Writes the result for each of `patches` to one of the `rows` of `out`."""
        if out.dtype == np.uint8 and self._resamples_any:
            self._resample(patches, self._for_kernels.take(patches.numbers, 0), out, rows)
            return
        if out.dtype in _DEEP_TYPES and self._resamples_any and patches.memory.flags.aligned:
            chosen = self._resampled[patches.numbers]
            self._resample(
                patches.part(chosen), self._for_kernels[patches.numbers[chosen]], out, rows[chosen]
            )
            patches, rows = patches.part(~chosen), rows[~chosen]
        for number, row, patch in zip(
            patches.numbers.tolist(), rows.tolist(), patches.each(), strict=True
        ):
            (self._as_floats if self._resampled[number] else self._copy)(number, patch, out[row])

    def canvas(self, out: Pixels, rows: Integers) -> Canvas | None:
        """The canvas on which a decoder can do the work of `paint`, or None if it cannot."""
        is_one_call = out.dtype == np.uint8 and self._resamples_any
        return Canvas(self._for_kernels, self._radius, out, rows) if is_one_call else None

    def images(self, patches: Patches) -> list[Pixels]:
        """The result for each of `patches`, in arrays of their own."""
        count, size = len(patches.numbers), self.sizes[patches.numbers[0]]
        if count > 1 and not self.has_one_size:
            return [self.images(patches.part(slice(i, i + 1)))[0] for i in range(count)]
        out = memory.empty((count, *size, patches.channels), patches.memory.dtype)
        self.paint(patches, out, np.arange(count))
        return list(out)

    @functools.cached_property
    def _copies(self) -> list[list[int]]:
        """Each image's box, the box's corner in the result, and its flips, for `_copy`."""
        start = self.window.origin + self.window.offset
        return list(np.hstack([self.boxes, self.boxes[:, :2] - start, self.window.flip]).tolist())

    def _copy(self, number: int, patch: Patch, out: Pixels) -> None:
        """Crops, pads and flips an image that is not resampled."""
        top, left, bottom, right, y, x, vertical, horizontal = self._copies[number]
        pixels = patch.crop((top, left, bottom, right)).pixels
        if pixels.shape != out.shape:
            out[...] = checked_fill(self.window.fill, out.shape[-1])
            out[y:, x:][: bottom - top, : right - left] = pixels if pixels.size else 0
            pixels = out
        if vertical or horizontal:
            flip(pixels, bool(vertical), bool(horizontal), out)
        elif pixels is not out:
            out[...] = pixels

    def _resample(self, patches: Patches, windows: Integers, out: Pixels, rows: Integers) -> None:
        from jaxdata.imaging import resample, resample_deep

        is_bytes = out.dtype == np.uint8
        kernel = resample.resample_bytes if is_bytes else getattr(resample_deep, out.dtype.name)
        lines = out.reshape(*out.shape[:2], -1)
        kernel(patches.memory, patches.layout, patches.channels, windows, self._radius, lines, rows)

    def _as_floats(self, number: int, patch: Patch, out: Pixels) -> None:
        """Resamples pixels of a type that has no kernel."""
        patch = patch.crop(self.boxes[number].tolist())
        floats = Patches.of({0: patch._replace(pixels=patch.pixels.astype(np.float64, "C"))})
        result = np.empty((1, *out.shape))
        self._resample(floats, self._for_kernels[number : number + 1], result, floats.numbers)
        is_whole = out.dtype.kind in "iu"
        out[...] = clipped(np.floor(result[0] + 0.5), out.dtype) if is_whole else result[0]


def narrowed(windows: Sequence[Window]) -> list[Window]:
    """The same chain of windows, with each large result cropped to what the next window reads."""
    *earlier, last = windows
    if not earlier:
        return [last]
    if (before := earlier[-1]).size.prod(axis=1).max() > _MAX_UNNARROWED_PIXELS:
        boxes = Renderer(last).boxes
        corner = np.minimum(boxes[:, :2], before.size - 1)
        earlier[-1] = before.crop(corner, np.maximum(boxes[:, 2:] - corner, 1))
        last = last._replace(origin=last.origin - corner)
    return [*narrowed(earlier), last]


def rendered(window: Window, image: Pixels) -> Pixels:
    """What a window makes of one image."""
    return rendered_each(window, [image])[0]


def rendered_each(window: Window, images: Sequence[Pixels]) -> list[Pixels]:
    """What a window makes of each of its images."""
    renderer = Renderer(window)
    if (patches := Patches.of_images(images)) is not None:
        return renderer.images(patches)
    return [renderer.images(Patches.of({n: Patch(image)}))[0] for n, image in enumerate(images)]
