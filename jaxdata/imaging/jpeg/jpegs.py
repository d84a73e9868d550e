"""A run of JPEGs, of which only the windows are decoded."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from jaxdata.imaging.jpeg import decoder
from jaxdata.imaging.jpeg.header import READY, Headers, read_headers
from jaxdata.imaging.jpeg.libjpeg import MIN_REDUCIBLE_PIXELS, JpegPicture
from jaxdata.imaging.jpeg.marks import takes_marks, usual_spacing
from jaxdata.imaging.jpeg.seek_index import Lookup, SeekIndex
from jaxdata.imaging.orientation import FIRST_TRANSPOSED, stored_box, upright
from jaxdata.imaging.picture import Picture
from jaxdata.imaging.pictures import Canvas, Patches, PictureList, Pictures, Unreadable
from jaxdata.imaging.pixels import COLORS, Extent
from jaxdata.keys import Flags, Integers, Keys
from jaxdata.system import budget, memory
from jaxdata.system.blobs import Blobs

# Enough to spread the cost of the calls to both kernels, which hold the GIL at their start.
_BYTES_DECODED_AT_ONCE = 16 << 20

Marks = Callable[[], SeekIndex]  # which is opened only if some file takes marks


def open_jpegs(
    files: Blobs,
    examples: Integers,
    color: str,
    exif: bool,
    marks: Marks | Blobs,
    sums: Keys | None = None,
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
            run.checksums = None if sums is None else sums[numbers]
            jpegs.append((numbers, run))
    return jpegs, (~ready).nonzero()[0]


class Jpegs(Pictures):
    """Files whose headers are `READY`, with their marks or a way to look them up."""

    checksums: Keys | None = None  # of the files, if their reader had them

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
        self._stored_sizes = self.sizes = np.column_stack([headers["height"], headers["width"]])
        self._orientations = headers["orientation"] * exif
        if len(turned := np.flatnonzero(self._orientations > 1)):
            transposed = self._orientations[:, None] >= FIRST_TRANSPOSED
            self.sizes = np.where(transposed, self._stored_sizes[:, ::-1], self._stored_sizes)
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
        """With `finds`, the index is first given those that it lacks."""
        if isinstance(self._marks, Blobs):
            return self._marks
        if not np.count_nonzero(self.take_marks):
            return Blobs.empty(len(self._headers))
        return self._marks().marks(self._examples, self._files, self._headers, finds)

    def __getitem__(self, number: int) -> Picture:
        return JpegPicture(self._files.at(number), self._headers[number], self._color, self._exif)

    def decode(
        self, boxes: Integers, reductions: Integers, revisited: bool = False
    ) -> Iterator[Patches | Unreadable]:
        return self.decode_onto(None, boxes, reductions, revisited)

    def decode_onto(
        self, canvas: Canvas | None, boxes: Integers, reductions: Integers, revisited: bool
    ) -> Iterator[Patches | Unreadable]:
        is_done = np.zeros(len(boxes), np.bool_)
        if np.count_nonzero(self._headers["is_common"]) and decoder.is_ready():
            if canvas and self._turned:
                canvas = canvas._replace(rows=np.where(self._orientations > 1, -1, canvas.rows))
            windows = self._windows(boxes, reductions)
            for patches in self._decode_windows(windows, revisited, canvas, is_done):
                yield from self._upright(patches)
        if len(numbers := (~is_done).nonzero()[0]):
            yield from self._decode_by_libjpeg(numbers, boxes, reductions)

    def _decode_windows(
        self, windows: Integers, revisited: bool, canvas: Canvas | None, is_done: Flags
    ) -> Iterator[Patches]:
        """As many at a time as fit in one array, which is used again once they have been taken.

        Those that go onto the canvas are not kept, so they all pass through its start.
        """
        channels, lookup = COLORS[self._color], self._look_up(windows, revisited)
        spacing = usual_spacing(self._headers) * lookup.are_wanted
        windows[self._headers["is_common"] == 0, 2:4] = 1  # so that the others are given no room
        sizes = windows[:, 2] * windows[:, 3] * channels + decoder.ROOM_AFTER
        is_kept = canvas.rows < 0 if canvas else np.ones(len(sizes), np.bool_)
        passing, sizes = sizes.max(where=~is_kept, initial=0), sizes * is_kept
        ends, first, out = sizes.cumsum(), 0, memory.empty((_BYTES_DECODED_AT_ONCE,))
        while first < len(sizes):
            start = ends[first] - sizes[first]
            fitting = int(
                ends.searchsorted(start + max(_BYTES_DECODED_AT_ONCE - passing, 0), "right")
            )
            part = slice(first, first := max(fitting, first + 1))
            own, needed = windows[part], int(passing + ends[first - 1] - start)
            own[:, 5] = (passing + ends[part] - sizes[part] - start) * is_kept[part]
            if self.reducible is not None:  # some are large
                budget.claim(needed + decoder.working_bytes(own))
            if needed > len(out):
                out = memory.empty((needed,))
            is_done[part], found = decoder.decode(
                self._files.memory, self._headers[part], own, self._color, out,
                lookup.marks.select(part), spacing[part],
                canvas and canvas._replace(cuts=canvas.cuts[part], rows=canvas.rows[part]),
            )  # fmt: skip
            lookup.store(part, found)
            if len(kept := (is_done[part] & is_kept[part]).nonzero()[0]):
                yield Patches(
                    kept + part.start, out, channels, decoder.layouts_of(own[kept], channels)
                )

    def _windows(self, boxes: Integers, reductions: Integers) -> Integers:
        """As `decoder.decode` takes them. Each has a pixel at least."""
        boxes, reductions = boxes.copy(), reductions[:, None]
        for number in self._turned:
            boxes[number] = stored_box(boxes[number].tolist(), *self._stored_as(number))
        corners = np.minimum(boxes[:, :2], self._stored_sizes - 1) // reductions
        sizes = np.maximum(-(-boxes[:, 2:] // reductions) - corners, 1)
        return np.hstack([corners, sizes, reductions, reductions])

    def _look_up(self, windows: Integers, revisited: bool) -> Lookup:
        """Marks would save nothing where every window is its whole image."""
        if isinstance(self._marks, Blobs):
            return Lookup.of(self._marks)
        is_cropped = windows[:, 2:4] * windows[:, 4:5] < self._stored_sizes
        if not (np.count_nonzero(is_cropped) and np.count_nonzero(self.take_marks)):
            return Lookup.of(Blobs.empty(len(windows)))
        return self._marks().look_up(
            self._examples, self._files, self.take_marks, revisited, self.checksums
        )

    def _decode_by_libjpeg(
        self, numbers: Integers, boxes: Integers, reductions: Integers
    ) -> Iterator[Patches | Unreadable]:
        pictures = PictureList([self[number] for number in numbers.tolist()])
        for result in pictures.decode(boxes[numbers], reductions[numbers]):
            if isinstance(result, Unreadable):
                yield result._replace(number=int(numbers[result.number]))
            else:
                yield result._replace(numbers=numbers[result.numbers])

    def _upright(self, patches: Patches) -> Iterator[Patches]:
        if not self._turned:
            yield patches
            return
        is_plain = ~np.isin(patches.numbers, list(self._turned))
        turned = patches.part(~is_plain)
        for number, patch in zip(turned.numbers.tolist(), turned.each(), strict=True):
            yield Patches.of({number: upright(patch, *self._stored_as(number))})
        if is_plain.any():
            yield patches.part(is_plain)

    def _stored_as(self, number: int) -> tuple[Extent, int]:
        return tuple(self._stored_sizes[number].tolist()), int(self._orientations[number])
