"""Turns planned windows into pixels."""

from __future__ import annotations

import functools

import numpy as np

from jaxdata.imaging.picture import Patch
from jaxdata.imaging.pictures import Patches
from jaxdata.imaging.pixels import Pixels, flip
from jaxdata.imaging.window import INTERPOLATIONS, Window, checked_fill
from jaxdata.keys import Integers
from jaxdata.system import memory


class Renderer:
    """Carries out one window for each of some pictures."""

    def __init__(self, window: Window) -> None:
        self.window = window
        self._resampled = (window.extent != window.scaled).any(axis=1)
        self._radius = INTERPOLATIONS.get(window.interpolation or "", 0)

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
        """How much a decoder may shrink each image. The resampler keeps at least 2x to do."""
        half_scale = (self.window.extent // (2 * self.window.scaled)).min(axis=1)
        if self.window.interpolation != "bilinear":
            return np.ones_like(half_scale)
        return np.array([1, 1, 2, 2, 4, 4, 4, 4, 8])[np.minimum(half_scale, 8)]

    @functools.cached_property
    def _table(self) -> Integers:
        """For the kernels: each image's origin, extent, scaled size, offset and flip, by axis."""
        return np.hstack([*self.window[:4], self.window.flip], dtype=np.int64).reshape(-1, 5, 2)

    def paint(self, patches: Patches, out: Pixels, rows: Integers) -> None:
        """Writes the result for each of `patches` to one of the `rows` of `out`."""
        numbers = patches.numbers
        if (
            not (self.window.size[numbers] == out.shape[1:3]).all()
            or patches.channels != out.shape[3]
        ):
            raise ValueError(f"the windows do not give images of shape {out.shape[1:]}")
        if out.dtype == np.uint8 and self._resampled[numbers].any():
            from jaxdata.imaging.resample import resample_bytes

            lines, cuts = out.reshape(*out.shape[:2], -1), self._table[numbers]
            resample_bytes(
                patches.memory, patches.layout, patches.channels, cuts, self._radius, lines, rows
            )
            return
        for place, (number, row) in enumerate(zip(numbers.tolist(), rows.tolist(), strict=True)):
            patch = patches.patch(place).crop(self.boxes[number].tolist())
            (self._resample if self._resampled[number] else self._copy)(number, patch, out[row])

    def images(self, patches: Patches) -> list[Pixels]:
        """The result for each of `patches`, in arrays of their own."""
        sizes = self.window.size[patches.numbers]
        if (sizes != sizes[0]).any():
            return [self.images(patches.part(slice(i, i + 1)))[0] for i in range(len(sizes))]
        out = memory.empty((len(sizes), *sizes[0].tolist(), patches.channels), patches.memory.dtype)
        self.paint(patches, out, np.arange(len(sizes)))
        return list(out)

    def _copy(self, number: int, patch: Patch, out: Pixels) -> None:
        pixels, top, left, _ = patch
        if pixels.shape == out.shape:
            out[...] = pixels
        else:
            out[...] = checked_fill(self.window.fill, out.shape[-1])
            if pixels.size:
                y, x = (top, left) - self.window.origin[number] - self.window.offset[number]
                out[y : y + pixels.shape[0], x : x + pixels.shape[1]] = pixels
        vertical, horizontal = self.window.flip[number].tolist()
        if vertical or horizontal:
            flip(out, vertical, horizontal, out)

    def _resample(self, number: int, patch: Patch, out: Pixels) -> None:
        """For pixels that are not bytes."""
        from jaxdata.imaging.resample import resample_floats

        (height, width, channels), rows = out.shape, len(patch.pixels)
        pixels = np.ascontiguousarray(patch.pixels, np.float64)
        plan = (
            Patches.of(0, patch._replace(pixels=pixels)).layout[0],
            self._table[number],
            self._radius,
        )
        between, result = np.zeros((rows, width, channels)), np.zeros((1, height, width * channels))
        resample_floats(pixels, *plan, 1, between)
        resample_floats(between.reshape(1, rows, -1), *plan, 0, result)
        if out.dtype.kind in "iu":
            limits = np.iinfo(out.dtype)
            result = np.floor(result + 0.5).clip(limits.min, np.nextafter(limits.max + 1.0, 0))
        out[...] = result.reshape(out.shape)


def rendered(window: Window, image: Pixels) -> Pixels:
    """What a window makes of one image."""
    return Renderer(window).images(Patches.of(0, Patch(image)))[0]
