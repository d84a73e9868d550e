"""Reads what `jaxdata pack` wrote."""

from __future__ import annotations

import bisect
import hashlib
import io
import itertools
import os
import pathlib
import shutil
from typing import Any

import filelock
import numpy as np
from array_record.python.array_record_module import ArrayRecordReader
from etils import epath

from jaxdata import machine, progress, storage
from jaxdata.errors import DataError
from jaxdata.imaging.picture import Picture
from jaxdata.keys import Integers
from jaxdata.sources import pack_format
from jaxdata.sources.encoded import EncodedSource
from jaxdata.sources.labels import checked_labels
from jaxdata.sources.names import Names
from jaxdata.sources.pack_format import Manifest, Shard

_RANDOM_ACCESS = "readahead_buffer_size:0,max_parallelism:0"
_READ_BUFFER = 1 << 15
_STAGING_THREADS = 8
# ArrayRecord raises RuntimeError for everything, so only its words tell damage from I/O.
_DAMAGE = ("corrupt", "truncated", "out of bound", "mismatch", "invalid", "riegeli")


class PackedSource(EncodedSource):
    """A pack.

    Args:
        path: Its folder. `gs://` is read directly, and other stores are first copied here.
        color: "rgb", "bgr" or "gray". By default, that of the source that was packed.
        cache: Keeps "bytes" or "pixels" in memory.
        cache_dir: Where shards from object storage are copied to.
    """

    def __init__(
        self,
        path: storage.PathLike,
        *,
        color: str | None = None,
        cache: str | None = None,
        cache_dir: storage.PathLike | None = None,
    ) -> None:
        folder = storage.absolute(path)
        manifest = Manifest.read(folder)
        super().__init__(folder, color or manifest.color, manifest.exif, cache)
        self._encoding, self.classes = manifest.encoding, manifest.classes
        self._starts = [0, *itertools.accumulate(shard.examples for shard in manifest.shards)]
        if (names := manifest.read_checked(folder, pack_format.NAMES)) is not None:
            self.names = Names(names)
        if (labels := manifest.read_checked(folder, pack_format.LABELS)) is not None:
            self.labels, self.classes = checked_labels(
                np.load(io.BytesIO(labels)), len(self), self.classes, folder
            )
        if storage.is_remote(folder) and not self.path.startswith("gs://"):
            folder = epath.Path(_stage(folder, manifest, cache_dir))
        self._shards = [str(folder / shard.file) for shard in manifest.shards]
        if not storage.is_remote(folder):
            for file, shard in zip(self._shards, manifest.shards, strict=True):
                if not _is_whole(file, shard):
                    raise DataError(f"the shard is missing, or not {shard.bytes:,} bytes", file)
        self._readers: dict[int, Any] = {}
        self._start_cache()

    def __len__(self) -> int:
        return self._starts[-1]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_readers": {}}

    def locate(self, index: int) -> str:
        shard = bisect.bisect_right(self._starts, index) - 1
        name = f" ({self.names[index]})" if self.names else ""
        return f"{self._shards[shard]}, record {index - self._starts[shard]}{name}"

    def files(self, indices: Integers) -> list[str]:
        return self._shards

    def encoded(self, index: int) -> bytes | None:
        return self._read(index) if self._encoding == "original" else None

    def _read(self, index: int) -> bytes:
        shard = bisect.bisect_right(self._starts, index) - 1
        try:
            reader = self._readers.get(shard)
            if reader is None:
                reader = self._readers[shard] = ArrayRecordReader(
                    self._shards[shard], _RANDOM_ACCESS, file_reader_buffer_size=_READ_BUFFER
                )
            record: bytes = reader.read([index - self._starts[shard]])[0]
        except RuntimeError as error:
            self._readers.pop(shard, None)
            reason = str(error).replace(self._shards[shard], "")
            if any(word in reason.lower() for word in _DAMAGE):
                raise DataError(f"the record is damaged ({reason})") from None
            raise OSError(str(error)) from None
        return record

    def _decode(self, data: bytes) -> Picture:
        return pack_format.open_record(data, self._encoding, self.color, self.exif)


def _is_whole(file: storage.PathLike, shard: Shard) -> bool:
    return os.path.isfile(file) and os.path.getsize(file) == shard.bytes


def _stage(
    remote: epath.Path, manifest: Manifest, cache_dir: storage.PathLike | None
) -> pathlib.Path:
    """Copies the shards that are not here yet, since ArrayRecord cannot read this store."""
    key = hashlib.sha256(manifest.to_json().encode()).hexdigest()[:32]
    local = storage.cache_root(cache_dir) / "packs" / key
    local.mkdir(parents=True, exist_ok=True)

    def copy(shard: Shard) -> None:
        with (
            storage.remote_errors(remote / shard.file),
            storage.replacing(local / shard.file) as partial,
            (remote / shard.file).open("rb") as source,
            partial.open("wb") as target,
        ):
            shutil.copyfileobj(source, target, 1 << 24)

    with filelock.FileLock(local / ".lock"):
        missing = [shard for shard in manifest.shards if not _is_whole(local / shard.file, shard)]
        storage.remove_partials(local)
        copies = machine.parallel_map(lambda s: storage.retried(copy, s), missing, _STAGING_THREADS)
        for _ in progress.track(copies, f"Copying {remote}", len(missing), show=bool(missing)):
            pass
    return local
