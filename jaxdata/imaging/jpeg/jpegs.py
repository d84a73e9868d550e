"""A run of JPEGs, of which only the windows are decoded."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from jaxdata.errors import DataError
from jaxdata.imaging.jpeg import decode
from jaxdata.imaging.jpeg.header import READY, Headers, read_headers
from jaxdata.imaging.jpeg.marks import takes_marks
from jaxdata.imaging.jpeg.splice import splice
from jaxdata.imaging.orientation import FIRST_TRANSPOSED, stored_box, upright
from jaxdata.imaging.picture import Picture
from jaxdata.imaging.pictures import Patches, Pictures, Unreadable
from jaxdata.imaging.pixels import COLORS
from jaxdata.keys import Flags, Integers
from jaxdata.system import memory
from jaxdata.system.blobs import Blobs

# Few enough to be in the CPU's cache still when they are resampled.
_BYTES_DECODED_AT_ONCE = 4 << 20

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
        self._turned: list[int] = turned.tolist()
        if (reducible := headers["height"] * headers["width"] >= decode.MIN_REDUCIBLE_PIXELS).any():
            self.reducible = reducible

    @classmethod
    def of(cls, pictures: Sequence[decode.JpegPicture], examples: Integers, marks: Marks) -> Jpegs:
        """`pictures` are of one family."""
        files, own = Blobs.of([p.data for p in pictures]), Blobs.of([p.marks for p in pictures])
        color, exif = pictures[0].color, pictures[0].exif
        return cls(
            files, read_headers(files), examples, color, exif, own if len(own.memory) else marks
        )

    @property
    def take_marks(self) -> Flags:
        return takes_marks(self._headers)

    def marks(self, finds: bool) -> Blobs:
        if isinstance(self._marks, Blobs):
            return self._marks
        if not self.take_marks.any():
            return Blobs.empty(len(self._headers))
        return self._marks(self._examples, self._files, self._headers, finds)

    def __getitem__(self, number: int) -> Picture:
        return decode.JpegPicture(
            self._files.at(number), self._headers[number], self._color, self._exif
        )

    def decode(
        self, boxes: Integers, reductions: Integers, revisited: bool = False
    ) -> Iterator[Patches | Unreadable]:
        is_cropped = bool((boxes[:, 2:] - boxes[:, :2] < self.sizes).any())
        marks = self.marks(revisited) if is_cropped else Blobs.empty(len(boxes))
        boxes = boxes.copy()
        for number in self._turned:
            boxes[number] = stored_box(boxes[number].tolist(), *self._stored_as(number))
        jpegs, frames = splice(self._files.memory, self._headers, marks, boxes, reductions)

        channels, layout = COLORS[self._color], np.empty((len(boxes), 7), np.int64)
        layout[:, 2:4], layout[:, 4:6] = -(-frames[:, 2:] // reductions[:, None]), frames[:, :2]
        layout[:, 1], layout[:, 6] = layout[:, 3] * channels, reductions
        lengths = layout[:, 1] * layout[:, 2]
        ends, first = lengths.cumsum(), 0
        out = memory.empty((max(min(int(ends[-1]), _BYTES_DECODED_AT_ONCE), int(lengths.max())),))
        while first < len(boxes):
            before = ends[first] - lengths[first]
            part = slice(first, int(ends.searchsorted(before + len(out), "right")))
            layout[part, 0] = ends[part] - lengths[part] - before
            yield from self._decode(
                jpegs, Patches(np.arange(first, part.stop), out, channels, layout[part])
            )
            first = part.stop

    def _decode(self, jpegs: Blobs, patches: Patches) -> Iterator[Patches | Unreadable]:
        """Fills `patches`, whose memory is then used again."""
        numbers, data, out = patches.numbers.tolist(), jpegs.memory.data, patches.memory.data
        apart: dict[int, Patches | Unreadable] = {}
        spans, layouts = jpegs.spans[patches.numbers].tolist(), patches.layout.tolist()
        for number, (start, end), layout in zip(numbers, spans, layouts, strict=True):
            at, stride, height, width, _, _, reduction = layout
            try:
                pixels = out[at : at + height * stride]
                decode.decode_into(
                    pixels, data[start:end], height, width, self._color, reduction > 1
                )
            except DataError as error:
                apart[number] = Unreadable(number, error)
        for number in self._turned:
            if numbers[0] <= number <= numbers[-1] and number not in apart:
                patch = upright(patches.patch(number - numbers[0]), *self._stored_as(number))
                apart[number] = Patches.of(number, patch)
        yield from apart.values()
        if len(apart) < len(numbers):
            yield patches.part(np.array([n not in apart for n in numbers])) if apart else patches

    def _stored_as(self, number: int) -> tuple[tuple[int, ...], int]:
        return tuple(self._stored[number].tolist()), int(self._orientations[number])
