"""The cache folder, which holds listings, offsets, columns, sizes, statistics and staged shards.

An entry is a CRC-32, a line of JSON, and then its parts one after another. Hosts that race each
rename a whole file into place, and an entry that is damaged or cannot be written only costs time.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import pathlib
import zlib
from collections.abc import Sequence
from typing import Any

from jaxdata.system import storage

_VERSION = 4


class DiskCache:
    """The entries in a cache folder, by kind and key.

    It writes nothing if the folder lies in the `dataset`, a list of files and folders.
    """

    def __init__(self, cache_dir: storage.PathLike | None, dataset: Sequence[str]) -> None:
        self.root = storage.cache_root(cache_dir).absolute()
        self.is_usable = storage.place_of(self.root, dataset) is None

    def path(self, kind: str, key: object) -> pathlib.Path:
        """The file of an entry. `key` must hold all that the entry depends on."""
        name = hashlib.sha256(ascii((_VERSION, key)).encode()).hexdigest()
        return self.root / f"{kind}/{name[:2]}/{name[2:32]}"

    def get(self, kind: str, key: object) -> tuple[Any, list[memoryview]] | None:
        """An entry's notes and parts, or None if it is missing or damaged."""
        try:
            data = (file := self.path(kind, key)).read_bytes()
        except OSError:
            return None
        if (view := memoryview(data))[:4] != _checksum(file, view[4:]):
            return None
        notes, sizes = json.loads(data[4 : (at := data.index(b"\n", 4) + 1)])
        return notes, [view[at : (at := at + size)] for size in sizes]

    def put(self, kind: str, key: object, notes: Any, parts: Sequence[Any] = ()) -> bool:
        """Writes an entry, and returns whether it is kept. With the key None, it is not."""
        if key is None or not self.is_usable:
            return False
        head = json.dumps([notes, [memoryview(part).nbytes for part in parts]]).encode()
        file, content = self.path(kind, key), b"".join([head, b"\n", *parts])
        with contextlib.suppress(OSError):
            with storage.replacing(file, sync=False) as partial:
                partial.write_bytes(_checksum(file, content) + content)
            return True
        return False

    def remove(self, kind: str, key: object) -> None:
        with contextlib.suppress(OSError):
            self.path(kind, key).unlink()


def _checksum(file: pathlib.Path, content: bytes | memoryview) -> bytes:
    """The checksum of an entry's content and name, so that no entry passes for another."""
    return zlib.crc32(content, zlib.crc32(file.name.encode())).to_bytes(4, "little")
