"""One video file for each record."""

from __future__ import annotations

import contextlib
import importlib.util
import itertools
from collections.abc import Iterator, Sequence
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import xxhash

from jaxdata.errors import ChangedError, DataError
from jaxdata.imaging.picture import ArrayPicture, Picture
from jaxdata.imaging.pictures import PictureList, Unreadable
from jaxdata.imaging.pixels import COLORS, Pixels
from jaxdata.keys import Integers
from jaxdata.sources.reader import Reading, Run
from jaxdata.sources.store import IMAGE, Bulk, Decoding, Item
from jaxdata.sources.stores.files import Files
from jaxdata.sources.stores.frames import FrameStore
from jaxdata.system.disk_cache import DiskCache
from jaxdata.system.places import File, stream_checksum

if TYPE_CHECKING:
    from jaxdata.imaging.video.decoding import Timeline

_PIXELS_HELD = 1 << 23


class Videos(Files, FrameStore):
    """Video files. An item's image is its record's number, since a video is never read whole."""

    def __init__(self, files: Files, disk: DiskCache) -> None:
        if importlib.util.find_spec("av") is None:
            raise DataError("videos need jaxdata's `video` extra (PyAV)", files.root)
        super().__init__(files.root, files.names, files.stats, files.absent)
        self._disk = disk

    def pays_to_fetch(self, as_block: bool) -> bool:
        return False

    def read_many(self, records: Integers, columns: Sequence[Any]) -> Iterator[Bulk]:
        return iter(())

    def read(
        self, records: Integers, columns: Sequence[Any], as_block: bool = False
    ) -> list[Item | DataError]:
        items = super().read(records, [column for column in columns if column != IMAGE])
        return [
            item if isinstance(item, DataError) else {**item, IMAGE: record}
            for record, item in zip(records.tolist(), items, strict=True)
        ]

    def open(self, image: int, decoding: Decoding) -> Picture:
        (first,) = self._frames(image, np.zeros(1, np.int64), decoding)
        return ArrayPicture(first, self.names[image].rpartition(".")[2].upper())

    def frame_count(self, record: int) -> int:
        with self._file(record) as file:
            return len(self._timeline(record, file).frames)

    def read_frames(
        self, records: Integers, numbers: Integers, decoding: Decoding | None
    ) -> Reading:
        assert decoding is not None
        for clip, (record, own) in enumerate(zip(records.tolist(), numbers, strict=True)):
            distinct, which = np.unique(own, return_inverse=True)
            frames, done = self._frames(record, distinct, decoding), 0
            try:
                for first in frames:
                    some = [first, *itertools.islice(frames, _PIXELS_HELD // first[..., 0].size)]
                    places = np.flatnonzero((done <= which) & (which < done + len(some)))
                    pictures = [ArrayPicture(some[number]) for number in which[places] - done]
                    yield Run(clip * len(own) + places, PictureList(pictures), {})
                    done += len(some)
            except DataError as error:
                yield Unreadable(clip * len(own), error)

    def _frames(self, record: int, numbers: Integers, decoding: Decoding) -> Iterator[Pixels]:
        from jaxdata.imaging.video.decoding import frames

        color = decoding.color if decoding.color in COLORS else "rgb"
        with self._file(record) as file:
            timeline = self._timeline(record, file)
            with file.open() as stream:
                yield from frames(stream, timeline, numbers, color or "rgb", decoding.exif)

    @contextlib.contextmanager
    def _file(self, record: int) -> Iterator[File]:
        """A record's file. Bad content is a `ChangedError` if the file is newer than the source."""
        listed = self._as_listed(record)
        place = listed.place
        if self._is_missing(record):
            raise DataError("there is no such file", place)
        if (stat := place.stat()) is None and self._note_if_dead_link(record, listed):
            raise DataError("there is no such file", place)
        if stat is None or not stat.agrees_with(listed.stat):
            raise ChangedError.of(place)
        try:
            yield place.file(stat)
        except DataError:
            self.check_unchanged(record)
            raise

    def _timeline(self, record: int, file: File) -> Timeline:
        """A file's timeline, after a check that its content is what the first read found."""
        from jaxdata.imaging.video.decoding import Timeline, scan

        if entry := self._disk.get("videos", file.key):
            checksum, parts = entry
            timeline = Timeline(*(np.frombuffer(part, np.int64) for part in parts))
        else:
            with file.open() as stream:
                timeline, checksum = scan(stream), _checksum(file, stream)
            self._disk.put("videos", file.key, checksum, [own.tobytes() for own in timeline])
        if not self._are_as_first_read(record, checksum):
            raise ChangedError.of(file.place)
        return timeline


def _checksum(file: File, stream: IO[bytes]) -> int:
    """A number that changes with a file's content. A store's version spares a second download."""
    if file.place.is_remote and file.stat.version:
        return xxhash.xxh64_intdigest(file.stat.version.encode())
    stream.seek(0)
    return stream_checksum(stream)
