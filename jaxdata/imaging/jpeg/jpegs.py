"""A run of JPEGs, of which only the windows are decoded."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from jaxdata.errors import DataError
from jaxdata.imaging.jpeg.decode import (
    MIN_REDUCIBLE_PIXELS,
    JpegPicture,
    decode_into,
    working_bytes,
)
from jaxdata.imaging.jpeg.header import READY, Headers, read_headers
from jaxdata.imaging.jpeg.marks import find_marks, takes_marks
from jaxdata.imaging.jpeg.splice import splice
from jaxdata.imaging.orientation import FIRST_TRANSPOSED, stored_box, upright
from jaxdata.imaging.picture import Patch, Picture
from jaxdata.imaging.pictures import Patches, Pictures, Unreadable
from jaxdata.imaging.pixels import COLORS
from jaxdata.keys import Flags, Integers
from jaxdata.system import budget, memory
from jaxdata.system.blobs import Blobs

# Enough to spread the cost of a call to the resampler, which holds the GIL at its start.
_BYTES_DECODED_AT_ONCE = 16 << 20
_COST_OF_MARKS = 0.4  # of finding them and splicing, as a share of decoding the same rows

# Looks up the marks of some examples' files. The flag says whether to find those that are missing.
Marks = Callable[[Integers, Blobs, Headers, bool], Blobs]


def open_jpegs(
    files: Blobs, examples: Integers, color: str, exif: bool, marks: Marks | Blobs
) -> tuple[list[tuple[Integers, Jpegs]], Integers]:
    """The JPEGs among `files`, with their numbers, and the numbers of all the other files."""
    headers = read_headers(files)
    ready = headers["status"] == READY
    is_gray = headers["components"] == 1
    groups = (
        {color: ready} if color in COLORS else {"gray": ready & is_gray, "rgb": ready & ~is_gray}
    )
    jpegs = []
    for name, chosen in groups.items():
        if len(numbers := chosen.nonzero()[0]):
            own = marks.select(numbers) if isinstance(marks, Blobs) else marks
            run = Jpegs(files.select(numbers), headers[numbers], examples[numbers], name, exif, own)
            jpegs.append((numbers, run))
    return jpegs, (~ready).nonzero()[0]


class Jpegs(Pictures):
    """Files whose headers are `READY`, with their marks or a way to look them up."""

    def __init__(
        self,
        files: Blobs,
        headers: Headers,
        examples: Integers,
        color: str,
        exif: bool,
        marks: Marks | Blobs,
    ) -> None:
        self._files, self._headers, self._examples, self._marks = files, headers, examples, marks
        self._color, self._exif = color, exif
        self._stored = self.sizes = np.column_stack([headers["height"], headers["width"]])
        self._orientations = headers["orientation"] * exif
        if len(turned := np.flatnonzero(self._orientations > 1)):
            transposed = self._orientations[:, None] >= FIRST_TRANSPOSED
            self.sizes = np.where(transposed, self._stored[:, ::-1], self._stored)
        self._turned: set[int] = set(turned.tolist())
        if (reducible := headers["height"] * headers["width"] >= MIN_REDUCIBLE_PIXELS).any():
            self.reducible = reducible

    @classmethod
    def of(cls, pictures: Sequence[JpegPicture], examples: Integers, marks: Marks) -> Jpegs:
        """`pictures` are of one family."""
        files, own = Blobs.of([p.data for p in pictures]), Blobs.of([p.marks for p in pictures])
        color, exif = pictures[0].color, pictures[0].exif
        return cls(
            files, read_headers(files), examples, color, exif, own if len(own.memory) else marks
        )

    @functools.cached_property
    def take_marks(self) -> Flags:
        return takes_marks(self._headers)

    def marks(self, finds: bool) -> Blobs:
        if isinstance(self._marks, Blobs):
            return self._marks
        if not np.count_nonzero(self.take_marks):
            return Blobs.empty(len(self._headers))
        return self._marks(self._examples, self._files, self._headers, finds)

    def __getitem__(self, number: int) -> Picture:
        return JpegPicture(self._files.at(number), self._headers[number], self._color, self._exif)

    def decode(
        self, boxes: Integers, reductions: Integers, revisited: bool = False
    ) -> Iterator[Patches | Unreadable]:
        boxes = boxes.copy()
        for number in self._turned:
            boxes[number] = stored_box(boxes[number].tolist(), *self._stored_as(number))
        marks = self._marks_for(boxes, revisited)
        jpegs, frames = splice(self._files.memory, self._headers, marks, boxes, reductions)

        return self._decode(jpegs, frames.tolist(), reductions.tolist())

    def _marks_for(self, boxes: Integers, revisited: bool) -> Blobs:
        """Where none are stored, finding those above a small window beats decoding whole rows."""
        if not np.count_nonzero(boxes[:, 2:] - boxes[:, :2] - self._stored):
            return Blobs.empty(len(boxes))
        marks = self.marks(revisited)
        if not len(lacking := (self.take_marks & (marks.sizes == 0)).nonzero()[0]):
            return marks
        top, left, bottom, right = (boxes[lacking] / np.tile(self._stored[lacking], 2)).T
        chosen = lacking[(bottom - top) * (right - left) + _COST_OF_MARKS * bottom < bottom]
        found = find_marks(self._files.memory, self._headers[chosen], bottoms=boxes[chosen, 2])
        return marks.replaced(chosen, found)

    def _decode(
        self, jpegs: Blobs, frames: list[list[int]], reductions: list[int]
    ) -> Iterator[Patches | Unreadable]:
        """Into one array, which is used again once its patches have been taken."""
        out, channels, filled = memory.empty((_BYTES_DECODED_AT_ONCE,)), COLORS[self._color], 0
        data, room = jpegs.memory.data, out.data
        numbers: list[int] = []
        layouts: list[tuple[int, ...]] = []
        for number, (start, end) in enumerate(jpegs.spans.tolist()):
            (top, left, height, width), reduction = frames[number], reductions[number]
            height, width = -(-height // reduction), -(-width // reduction)
            size = height * width * channels
            if self.reducible is not None:  # some are large
                budget.claim(size + working_bytes(self._headers[number]))
            if filled + size > len(room):
                if numbers:
                    yield Patches(np.array(numbers), out, channels, np.array(layouts))
                if size > len(room):
                    room = (out := memory.empty((size,))).data
                filled, numbers, layouts = 0, [], []
            try:
                part = room[filled : filled + size]
                decode_into(part, data[start:end], height, width, self._color, reduction)
            except DataError as error:
                yield Unreadable(number, error)
                continue
            if number in self._turned:
                pixels = out[filled : filled + size].reshape(height, width, channels)
                yield Patches.of(
                    {number: upright(Patch(pixels, top, left, reduction), *self._stored_as(number))}
                )
            else:
                numbers.append(number)
                layouts.append((filled, width * channels, height, width, top, left, reduction))
                filled += size
        if numbers:
            yield Patches(np.array(numbers), out, channels, np.array(layouts))

    def _stored_as(self, number: int) -> tuple[tuple[int, ...], int]:
        return tuple(self._stored[number].tolist()), int(self._orientations[number])
