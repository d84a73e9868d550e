"""Many strings of bytes in one array, which is how kernels take them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from jaxdata.keys import Flags, Integers

Bytes = npt.NDArray[np.uint8]


class Blobs(NamedTuple):
    memory: Bytes
    spans: Integers  # (n, 2): where each starts and ends

    @classmethod
    def of(cls, parts: Sequence[bytes | memoryview]) -> Blobs:
        ends = np.cumsum([0, *map(len, parts)])
        return cls(np.frombuffer(b"".join(parts), np.uint8), np.column_stack([ends[:-1], ends[1:]]))

    @classmethod
    def empty(cls, count: int) -> Blobs:
        return cls(np.empty(0, np.uint8), np.zeros((count, 2), np.int64))

    @property
    def sizes(self) -> Integers:
        return self.spans[:, 1] - self.spans[:, 0]

    def at(self, number: int) -> bytes:
        return self.memory[slice(*self.spans[number].tolist())].tobytes()

    def select(self, chosen: Integers | Flags | slice) -> Blobs:
        return Blobs(self.memory, self.spans[chosen])

    def replaced(self, numbers: Integers, others: Blobs) -> Blobs:
        """These blobs, with `others` in place of the ones at `numbers`."""
        spans, used = self.spans.copy(), self.spans.max()
        spans[numbers] = others.spans + used
        return Blobs(np.concatenate([self.memory[:used], others.memory]), spans)
