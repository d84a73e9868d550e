"""A run of JPEGs as `Pictures`, of which only the parts that windows need are decoded."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from jaxdata.imaging.jpeg import decoder
from jaxdata.imaging.jpeg.decoder import HEIGHT, OUT, REDUCTION, WIDTH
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

# Enough to spread the cost of calling the decoder and the resampler, which start under the GIL.
_BYTES_DECODED_AT_ONCE = 16 << 20

IndexOpener = Callable[[], SeekIndex]  # called only if some file takes marks


def open_jpegs(
    files: Blobs,
    examples: Integers,
    color: str,
    exif: bool,
    marks: IndexOpener | Blobs,
    sums: Keys | None = None,
) -> tuple[list[tuple[Integers, Jpegs]], Integers]:
    """Picks out the files that `Jpegs` can hold, and returns them and the numbers of the rest.

    Each `Jpegs` comes with its files' numbers. There are two if grey and colour files each keep
    their own channels. The arguments are those of `Jpegs`.
    """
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
            run = Jpegs(
                files.select(numbers), headers[numbers], examples[numbers], name, exif, own,
                None if sums is None else sums[numbers],
            )  # fmt: skip
            jpegs.append((numbers, run))
    return jpegs, (~ready).nonzero()[0]


class Jpegs(Pictures):
    """JPEG files whose headers are `READY`. Our decoder takes those it can, and libjpeg the rest.

    Args:
        files: The files' bytes.
        headers: Each file's header.
        examples: Each file's number in the seek index.
        color: "rgb", "bgr" or "gray".
        exif: Whether to turn images upright by their EXIF orientation.
        marks: The files' marks, or a function that opens the seek index.
        sums: The files' checksums, if they are already known.
    """

    def __init__(
        self,
        files: Blobs,
        headers: Headers,
        examples: Integers,
        color: str,
        exif: bool,
        marks: IndexOpener | Blobs,
        sums: Keys | None = None,
    ) -> None:
        self._files, self._headers, self._examples, self._marks = files, headers, examples, marks
        self._color, self._exif, self._sums = color, exif, sums
        self._stored_sizes = self.sizes = np.column_stack([headers["height"], headers["width"]])
        self._orientations = headers["orientation"] * exif
        if len(turned := np.flatnonzero(self._orientations > 1)):
            transposed = self._orientations[:, None] >= FIRST_TRANSPOSED
            self.sizes = np.where(transposed, self._stored_sizes[:, ::-1], self._stored_sizes)
        self._turned: set[int] = set(turned.tolist())
        if (reducible := headers["height"] * headers["width"] >= MIN_REDUCIBLE_PIXELS).any():
            self.reducible = reducible

    @classmethod
    def of(cls, pictures: Sequence[JpegPicture], examples: Integers, marks: IndexOpener) -> Jpegs:
        """Gathers pictures that have the same `family`."""
        files, own = Blobs.of([p.data for p in pictures]), Blobs.of([p.marks for p in pictures])
        color, exif = pictures[0].color, pictures[0].exif
        return cls(
            files, read_headers(files), examples, color, exif, own if len(own.memory) else marks
        )

    @functools.cached_property
    def take_marks(self) -> Flags:
        """Whether marks are kept for each file."""
        return takes_marks(self._headers)

    def marks(self, finds: bool) -> Blobs:
        """Each file's marks. With `finds`, those that the index lacks are computed and added."""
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
            if canvas and self._turned:  # those must be made upright before they are resampled
                canvas = canvas._replace(rows=np.where(self._orientations > 1, -1, canvas.rows))
            regions = self._regions(boxes, reductions)
            for patches in self._decode_regions(regions, revisited, canvas, is_done):
                yield from self._upright(patches)
        if len(numbers := (~is_done).nonzero()[0]):
            yield from self._decode_by_libjpeg(numbers, boxes, reductions)

    def _decode_regions(
        self, regions: Integers, revisited: bool, canvas: Canvas | None, is_done: Flags
    ) -> Iterator[Patches]:
        """Runs our decoder on as many regions at a time as fit in one array, and sets `is_done`.

        The array is overwritten when the caller asks for the next patches. Regions that go onto the
        canvas are not yielded, so they all share the array's start.
        """
        channels, lookup = COLORS[self._color], self._look_up(regions, revisited)
        spacing = usual_spacing(self._headers) * lookup.are_wanted
        regions[self._headers["is_common"] == 0, HEIGHT : WIDTH + 1] = 1  # left to libjpeg
        sizes = regions[:, HEIGHT] * regions[:, WIDTH] * channels + decoder.ROOM_AFTER
        is_kept = canvas.rows < 0 if canvas else np.ones(len(sizes), np.bool_)
        shared, sizes = sizes.max(where=~is_kept, initial=0), sizes * is_kept
        room = max(_BYTES_DECODED_AT_ONCE - shared, 0)
        ends, first, out = sizes.cumsum(), 0, memory.empty((_BYTES_DECODED_AT_ONCE,))
        while first < len(sizes):
            start = ends[first] - sizes[first]
            stop = max(int(ends.searchsorted(start + room, "right")), first + 1)
            part, first = slice(first, stop), stop
            own, needed = regions[part], int(shared + ends[stop - 1] - start)
            own[:, OUT] = (shared + ends[part] - sizes[part] - start) * is_kept[part]
            if self.reducible is not None:  # some are large
                budget.claim(needed + decoder.working_bytes(own))
            if needed > len(out):
                out = memory.empty((needed,))
            is_done[part], new_marks = decoder.decode(
                self._files.memory, self._headers[part], own, self._color, out,
                lookup.marks.select(part), spacing[part],
                canvas and canvas._replace(windows=canvas.windows[part], rows=canvas.rows[part]),
            )  # fmt: skip
            lookup.store(part, new_marks)
            if len(kept := (is_done[part] & is_kept[part]).nonzero()[0]):
                layouts = decoder.layouts_of(own[kept], channels)
                yield Patches(kept + part.start, out, channels, layouts)

    def _regions(self, boxes: Integers, reductions: Integers) -> Integers:
        """The regions of the stored images that cover upright `boxes`. Each has a pixel or more."""
        boxes, reductions = boxes.copy(), reductions[:, None]
        for number in self._turned:
            boxes[number] = stored_box(boxes[number].tolist(), *self._stored_as(number))
        corners = np.minimum(boxes[:, :2], self._stored_sizes - 1) // reductions
        sizes = np.maximum(-(-boxes[:, 2:] // reductions) - corners, 1)
        return np.hstack([corners, sizes, reductions, np.zeros_like(reductions)])

    def _look_up(self, regions: Integers, revisited: bool) -> Lookup:
        """Looks up the files' marks, unless every region is a whole image and so needs none."""
        if isinstance(self._marks, Blobs):
            return Lookup.of(self._marks)
        full_sizes = regions[:, HEIGHT : WIDTH + 1] * regions[:, REDUCTION, None]
        is_cropped = full_sizes < self._stored_sizes
        if not (np.count_nonzero(is_cropped) and np.count_nonzero(self.take_marks)):
            return Lookup.of(Blobs.empty(len(regions)))
        return self._marks().look_up(
            self._examples, self._files, self.take_marks, revisited, self._sums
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
        """An image's size as it is stored, and its orientation."""
        return tuple(self._stored_sizes[number].tolist()), int(self._orientations[number])
