"""Many file names in one buffer: a million Python strings would be copied into every worker."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

import numpy as np

from jaxdata.keys import Integers
from jaxdata.system.texts import canonical

_CHUNK = 1 << 18
_TAKEN_AT_ONCE = 1 << 13


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


class Names(Sequence[str]):
    """A read-only list of strings in one buffer, such as the paths of a source's examples.

    Make one with `Names.of(strings)`. It equals a list of the same strings. No string may hold a
    zero byte.

    Attributes:
        memory: The strings as UTF-8, with a zero byte after each.
        starts: The offset of each string in `memory`, and then the length of `memory`.
    """

    def __init__(self, buffer: bytes | bytearray) -> None:
        # Both are arrays, so that workers share them and kernels read them.
        self.memory = np.frombuffer(buffer, np.uint8)
        self.starts: Any = np.zeros(
            buffer.count(0) + 1, np.int64 if len(buffer) >> 31 else np.int32
        )
        at = 1
        for chunk in range(0, len(buffer), _CHUNK):
            ends = np.flatnonzero(self.memory[chunk : chunk + _CHUNK] == 0)
            self.starts[at : (at := at + len(ends))] = ends + (chunk + 1)

    @property
    def buffer(self) -> bytes:
        """`memory` as bytes, for searching all strings at once."""
        is_whole = isinstance(base := self.memory.base, bytes) and len(base) == len(self.memory)
        return base if is_whole else self.memory.tobytes()  # type: ignore[return-value]

    @classmethod
    def of(cls, names: Iterable[str]) -> Names:
        """Packs some strings."""
        remaining, parts = iter(names), []
        while part := list(itertools.islice(remaining, _TAKEN_AT_ONCE)):
            parts.append(encode("\0".join([*part, ""])))
        return cls(b"".join(parts))

    def __len__(self) -> int:
        return len(self.starts) - 1

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        position = range(len(self))[index]
        if isinstance(position, range):
            return [self[i] for i in position]
        return decode(self.memory[self.starts[position] : self.starts[position + 1] - 1].tobytes())

    def take(self, indices: Integers) -> Names:
        """The strings at these positions, which may not be negative."""
        parts = []
        for part in np.array_split(indices, len(indices) // _TAKEN_AT_ONCE + 1):
            ends = self.starts[part + 1]
            lengths = ends - self.starts[part]
            places = np.repeat(ends - lengths.cumsum(), lengths) + np.arange(lengths.sum())
            parts.append(self.memory[places].tobytes())
        return Names(b"".join(parts))

    def _parts(self) -> Iterator[bytes]:
        edges = [*self.starts[:-1:_TAKEN_AT_ONCE], self.starts[-1]]
        return (self.memory[start:end].tobytes() for start, end in itertools.pairwise(edges))

    def __iter__(self) -> Iterator[str]:
        return itertools.chain.from_iterable(decode(p[:-1]).split("\0") for p in self._parts())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Names | list | tuple) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(self[:20])[:-1] + (", ...]" if len(self) > 20 else "]")

    def canonical_parts(self) -> Iterator[bytes]:
        """Yields the buffer a part at a time, with accents spelt in one way."""
        for part in self._parts():
            yield part if part.isascii() else encode(canonical(decode(part)))
