"""Many opened images, and the decoded parts of them, held as arrays."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxdata.errors import DataError
from jaxdata.imaging.picture import ArrayPicture, Patch, Picture
from jaxdata.imaging.pixels import Pixels
from jaxdata.keys import Flags, Integers

_MAX_JOINED_BYTES = 1 << 16  # copying a patch this small costs less than a renderer's call for it


class Patches(NamedTuple):
    """Patches that lie in one flat array, so that one kernel call can go through them all."""

    numbers: Integers  # which picture each patch is from
    memory: Pixels
    channels: int
    # A row for each patch: its start in `memory`, the distance between its rows, its height and
    # width, and then its top, left and reduction, as in `Patch`.
    layout: Integers

    @classmethod
    def of(cls, patches: Mapping[int, Patch]) -> Patches:
        """Joins patches of one type and number of channels, keyed by their pictures' numbers."""
        layout, start = [], 0
        for pixels, *position in patches.values():
            height, width, channels = pixels.shape
            layout.append((start, width * channels, height, width, *position))
            start += pixels.size
        flat = [patch.pixels.ravel() for patch in patches.values()]
        memory = np.concatenate(flat) if len(flat) > 1 else flat[0]
        return cls(np.array(list(patches)), memory, channels, np.array(layout))

    @classmethod
    def of_images(cls, images: Sequence[Pixels]) -> Patches | None:
        """Whole images as patches, or None if they differ in type or in number of channels."""
        if len({(image.dtype, image.shape[2]) for image in images}) != 1:
            return None
        return cls.of(dict(enumerate(map(Patch, images))))

    @classmethod
    def whole(cls, memory: Pixels, channels: int, starts: Integers, sizes: Integers) -> Patches:
        """Patches that are whole images of `sizes`, which lie at `starts` in `memory`."""
        layout = np.zeros((len(starts), 7), np.int64)
        layout[:, 0], layout[:, 1] = starts, sizes[:, 1] * channels
        layout[:, 2:4], layout[:, 6] = sizes, 1
        return cls(np.arange(len(starts)), memory, channels, layout)

    def each(self) -> Iterator[Patch]:
        for start, stride, height, width, top, left, reduction in self.layout.tolist():
            rows = self.memory[start : start + height * stride]
            yield Patch(rows.reshape(height, width, self.channels), top, left, reduction)

    def patch(self, place: int) -> Patch:
        return next(self.part(slice(place, place + 1)).each())

    def part(self, places: slice | Flags | Integers) -> Patches:
        return self._replace(numbers=self.numbers[places], layout=self.layout[places])


class Canvas(NamedTuple):
    """A batch that a decoder may resample its pictures into, and how to resample each."""

    windows: Integers  # in the form that `taps` describes
    radius: int  # of the filter
    batch: Pixels
    rows: Integers  # each picture's row of `batch`, or -1 to have its patch yielded


class Unreadable(NamedTuple):
    """A picture that could not be opened or decoded, by its number in the run."""

    number: int
    error: DataError


class Pictures(abc.ABC):
    """A run of opened images, which are decoded together."""

    sizes: Integers  # (n, 2): height and width
    reducible: Flags | None = None  # as `Picture.reducible`; None if none is

    @abc.abstractmethod
    def __getitem__(self, number: int) -> Picture: ...

    @abc.abstractmethod
    def decode(
        self, boxes: Integers, reductions: Integers, revisited: bool = False
    ) -> Iterator[Patches | Unreadable]:
        """Yields patches that cover each picture's box, a few at a time and in any order.

        Use each result before asking for the next, which may overwrite it. `revisited` says that
        the same images will be read again, so that finding their marks will pay.
        """

    def decode_onto(
        self, canvas: Canvas, boxes: Integers, reductions: Integers, revisited: bool
    ) -> Iterator[Patches | Unreadable]:
        """Like `decode`, but may resample pictures onto `canvas` instead of yielding them."""
        return self.decode(boxes, reductions, revisited)


class PictureList(Pictures):
    """Pictures of any kind, decoded one by one."""

    def __init__(self, pictures: Sequence[Picture]) -> None:
        self._pictures = pictures
        self.sizes = np.array([(p.height, p.width) for p in pictures], np.int64).reshape(-1, 2)
        if any(picture.reducible for picture in pictures):
            self.reducible = np.array([picture.reducible for picture in pictures])

    def __getitem__(self, number: int) -> Picture:
        return self._pictures[number]

    def decode(
        self, boxes: Integers, reductions: Integers, revisited: bool = False
    ) -> Iterator[Patches | Unreadable]:
        small: dict[object, dict[int, Patch]] = {}
        for number, (box, reduction) in enumerate(
            zip(boxes.tolist(), reductions.tolist(), strict=True)
        ):
            try:
                patch = self._pictures[number].read(box, reduction)
            except DataError as error:
                yield Unreadable(number, error)
                continue
            if (pixels := patch.pixels).nbytes <= _MAX_JOINED_BYTES:
                small.setdefault((pixels.dtype, pixels.shape[2]), {})[number] = patch
            else:
                yield Patches.of({number: patch if pixels.flags.c_contiguous else patch.crop(box)})
        yield from map(Patches.of, small.values())


class RawPictures(Pictures):
    """Whole images that lie, as pixels, at `starts` in one flat array."""

    def __init__(
        self, memory: Pixels, channels: int, starts: Integers, sizes: Integers, format: str
    ) -> None:
        self._patches = Patches.whole(memory, channels, starts, sizes)
        self.sizes, self._format = sizes, format

    @classmethod
    def of(cls, images: Sequence[Pixels]) -> RawPictures | None:
        """Joins images, or returns None if they differ in type or in number of channels."""
        if (patches := Patches.of_images(images)) is None:
            return None
        return cls(
            patches.memory, patches.channels, patches.layout[:, 0], patches.layout[:, 2:4], "raw"
        )

    def __getitem__(self, number: int) -> Picture:
        return ArrayPicture(self._patches.patch(number).pixels, self._format)

    def decode(
        self, boxes: Integers, reductions: Integers, revisited: bool = False
    ) -> Iterator[Patches | Unreadable]:
        yield self._patches
