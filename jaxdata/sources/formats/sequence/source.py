"""The SequenceFiles that BigDL writes for ImageNet."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable

import numpy as np

from jaxdata.errors import DataError
from jaxdata.imaging.picture import ArrayPicture, Picture
from jaxdata.imaging.pixels import check_size, to_color
from jaxdata.keys import Integers
from jaxdata.sources.encoded import EncodedSource
from jaxdata.sources.formats.sequence import hadoop
from jaxdata.sources.labels import checked_classes, checked_labels
from jaxdata.sources.listing import list_folder
from jaxdata.sources.names import Names, decode
from jaxdata.system import storage

_SIZE = struct.Struct(">ii")  # width, height
_KEY = re.compile(r"(?:([^\n\0]*)\n)?([0-9]{1,9})(?:\.0)?")


def is_sequence_file(name: str) -> bool:
    return name.lower().endswith(".seq")


class SequenceFileSource(EncodedSource):
    """BigDL's Hadoop SequenceFiles. Their labels count from 1 and ours from 0.

    Args:
        path: One file, or a folder of `.seq` files.
        classes: Class names in label order.
        color: "rgb", "bgr" or "gray".
        cache: Keeps "bytes" or "pixels" in memory.
    """

    def __init__(
        self,
        path: storage.PathLike,
        *,
        classes: Iterable[str] | None = None,
        color: str = "rgb",
        cache: str | None = None,
    ) -> None:
        super().__init__(path, color, True, cache)
        self._paths = [self.path]
        if storage.is_folder(self.path):
            found = filter(is_sequence_file, list_folder(self.path)[1])
            self._paths = [f"{self.path}/{name}" for name in found]
        elif not storage.exists(self.path):
            raise DataError("there is no such file or folder", self.path)
        names, labels, places = [], [], []
        for number, file in enumerate(self._paths):
            try:
                with storage.open_file(file) as stream:
                    for key, place in hadoop.records(stream, storage.size(file)):
                        if not (match := _KEY.fullmatch(decode(key))) or not int(match[2]):
                            raise DataError(f"key {key[:80]!r} does not end in a label from 1")
                        names.append(match[1])
                        labels.append(int(match[2]) - 1)
                        places.append((number, *place))
            except DataError as error:
                raise error.at(file) from None
        if not places:
            raise DataError("there are no SequenceFile records here", self.path)
        self._places = np.array(places, np.int64)
        self.names = Names.of(names) if all(names) else None
        self.labels, self.classes = checked_labels(
            labels, len(places), checked_classes(classes), self.path
        )
        self.is_local = not storage.is_remote(self.path)
        self._start_cache()

    def __len__(self) -> int:
        return len(self._places)

    def locate(self, index: int) -> str:
        file = self._places[index, 0]
        return f"{self._paths[file]}, record {index - np.searchsorted(self._places[:, 0], file)}"

    def files(self, indices: Integers) -> list[str]:
        return self._paths

    def _read(self, index: int) -> bytes:
        file, *place = self._places[index].tolist()
        with storage.open_file(self._paths[file]) as stream:
            return hadoop.read_value(stream, hadoop.Place(*place))

    def _decode(self, data: bytes) -> Picture:
        width, height = _SIZE.unpack_from(data.ljust(_SIZE.size, b"\0"))
        check_size(height, width)
        if len(data) != _SIZE.size + 3 * height * width:
            raise DataError(f"the record's {len(data):,} bytes are not {width}x{height} BGR pixels")
        pixels = np.frombuffer(data, np.uint8, offset=_SIZE.size).reshape(height, width, 3)
        if self.color != "bgr":
            pixels = to_color(to_color(pixels, "bgr"), self.color)  # swapping is its own inverse
        return ArrayPicture(pixels, "raw")
