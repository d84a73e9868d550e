"""Sources that have one image file for each example."""

from __future__ import annotations

import functools
import os

import numpy as np

from jaxdata.keys import Integers
from jaxdata.sources.base import open_example
from jaxdata.sources.encoded import EncodedSource
from jaxdata.sources.names import Names
from jaxdata.sources.runs import Opened, Reading, Run, one_by_one
from jaxdata.system import storage
from jaxdata.system.blobs import Blobs


class FileSource(EncodedSource):
    """`names` are relative to `path`."""

    names: Names

    def __len__(self) -> int:
        return len(self.names)

    def locate(self, index: int) -> str:
        name = self.names[index]
        return name if "://" in name else os.path.join(self.path, name)

    def _read(self, index: int) -> bytes:
        return storage.read_bytes(self.locate(index))

    def files(self, indices: Integers) -> list[str]:
        return [self.locate(index) for index in indices.tolist()]

    def _start_cache(self) -> None:
        self.is_local = not storage.is_remote(self.path) and b"://" not in self.names.buffer
        super()._start_cache()

    def read_run(self, indices: Integers) -> Reading:
        own = type(self)._read, type(self)._decode
        if self._cache or not self.is_local or own != (FileSource._read, FileSource._decode):
            yield from super().read_run(indices)
            return
        from jaxdata.imaging.jpeg.jpegs import open_jpegs
        from jaxdata.system.local_reads import WHOLE, read_ranges

        ranges = np.zeros((len(indices), 3), np.int64)
        ranges[:, 0], ranges[:, 2] = self.names.starts[indices], WHOLE
        for part, files in read_ranges(self.path, self.names.memory, ranges):
            jpegs, others = open_jpegs(files, indices[part], self.color, self.exif, self._marks)
            for numbers, pictures in jpegs:
                yield Run(part[numbers], pictures, self.held_values(indices[part[numbers]]))
            if len(others):
                numbers_read = dict(
                    zip(indices[part[others]].tolist(), others.tolist(), strict=True)
                )
                open_at = functools.partial(self._open_read, files, numbers_read)
                yield from one_by_one(indices, part[others], open_at, self._marks)

    def _open_read(self, files: Blobs, numbers: dict[int, int], index: int) -> Opened:
        if data := files.at(numbers[index]):
            return self._decode(data), self._values_at(index)
        return open_example(self, index)  # which says why the read failed, or tries it again
