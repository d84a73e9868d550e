"""Tells apart sources whose examples have no names, by what some of them hold."""

from __future__ import annotations

import zlib
from typing import Any, NamedTuple

import numpy as np

from jaxdata.errors import DataError
from jaxdata.order import permutation
from jaxdata.sources.base import Source, open_example

_SIZE = 32


class Sample(NamedTuple):
    """A checksum for each sampled example, or None where that cannot be known."""

    labels: list[str | None]
    pixels: list[str | None]

    @classmethod
    def of(cls, source: Source) -> Sample:
        indices = [] if source.names else permutation.sample(len(source), _SIZE).tolist()
        reads = np.array([_checksums(source, index) for index in 2 * indices], object)
        first, second = reads.reshape(2, len(indices), 2)
        first[:, (first != second).any(axis=0)] = None  # the dataset augments by itself
        return cls(*first.T.tolist())

    @property
    def repeats_pixels(self) -> bool:
        return not self.pixels or any(self.pixels)


def _checksums(source: Source, index: int) -> tuple[str | None, str | None]:
    try:
        picture, values = open_example(source, index)
        label = np.asarray(values.get("label", ()), np.float64).ravel()
        # A pack fills up short lists with -1.
        return _checksum(label[label != -1]), _checksum(picture.pixels())
    except (DataError, OSError):
        return None, None


def _checksum(array: Any) -> str:
    layout = zlib.crc32(f"{array.shape} {array.dtype.name}".encode())
    return f"{zlib.crc32(array.tobytes(), layout):08x}"
