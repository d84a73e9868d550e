"""Crops, pads and flips many same-sized images at once."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxdata.imaging.picture import ArrayPicture, Picture
from jaxdata.imaging.pictures import Patches, Pictures, Unreadable
from jaxdata.imaging.pixels import Pixels
from jaxdata.imaging.window import Fill, Window, checked_fill
from jaxdata.keys import Integers
from jaxdata.system import memory, turns

# Above this, copying whole images to crop them costs more than handling them one by one.
MAX_GATHERED_PIXELS = 128 * 128


class Cuts(NamedTuple):
    """The crops and flips of a window that resamples nothing and gives every image one size."""

    places: Integers  # for each image, the top, the left, and whether to mirror each axis
    size: tuple[int, int]
    fill: Fill

    @classmethod
    def of(cls, window: Window) -> Cuts:
        places = np.hstack([window.origin + window.offset, window.flip]).astype(np.int64, "C")
        return cls(places, tuple(window.size[0].tolist()), window.fill)


class Stack(Pictures):
    """The pictures `images[rows]`, not yet copied out of the contiguous array `images`."""

    def __init__(self, images: Pixels, rows: Integers) -> None:
        self.images, self.rows = images, rows
        self.size = images.shape[1:3]

    @property
    def sizes(self) -> Integers:  # type: ignore[override]
        return np.full((len(self.rows), 2), self.size)

    def __getitem__(self, number: int) -> Picture:
        return ArrayPicture(self.images[self.rows[number]])

    def decode(
        self, boxes: Integers, reductions: Integers, revisited: bool = False
    ) -> Iterator[Patches | Unreadable]:
        starts, channels = self.rows * self.images[0].size, self.images.shape[3]
        yield Patches.whole(self.images.ravel(), channels, starts, self.sizes)

    def pixels(self) -> Pixels:
        """A copy of the images, as one array."""
        out = memory.empty((len(self.rows), *self.images.shape[1:]), self.images.dtype)
        with turns.given_up():
            return self.images.take(self.rows, 0, out, mode="clip")  # "raise" would copy once more

    def cut(self, cuts: Cuts, part: slice) -> Pixels:
        """The images, cropped, padded and flipped by the rows `part` of `cuts`."""
        places, (_, _, _, channels) = cuts.places[part], self.images.shape
        if cuts.size == self.size and not places.any():
            return self.pixels()
        from jaxdata.imaging.cut import cut_images

        fill = np.full(
            (cuts.size[1], channels), checked_fill(cuts.fill, channels), self.images.dtype
        )
        out = memory.empty((len(self.rows), *cuts.size, channels), self.images.dtype)
        images, rows = self.images.view(np.uint8), np.ascontiguousarray(self.rows, np.int64)
        with turns.given_up():
            cut_images(images, rows, places, fill.view(np.uint8).ravel(), out.view(np.uint8))
        return out
