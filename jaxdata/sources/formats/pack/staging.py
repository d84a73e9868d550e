"""Copies a pack's shards from object storage to the cache folder."""

from __future__ import annotations

import hashlib
import os
import pathlib
import shutil

import filelock
from etils import epath

from jaxdata.sources.formats.pack.manifest import Manifest, Shard
from jaxdata.system import progress, storage
from jaxdata.system.threads import parallel_map

_THREADS = 8


def is_whole(file: storage.PathLike, shard: Shard) -> bool:
    return os.path.isfile(file) and os.path.getsize(file) == shard.bytes


def stage(
    remote: epath.Path, manifest: Manifest, cache_dir: storage.PathLike | None
) -> pathlib.Path:
    """Copies those that are not here yet, and returns their folder."""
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
        missing = [shard for shard in manifest.shards if not is_whole(local / shard.file, shard)]
        storage.remove_partials(local)
        copies = parallel_map(lambda s: storage.retried(copy, s), missing, _THREADS)
        for _ in progress.track(copies, f"Copying {remote}", len(missing), show=bool(missing)):
            pass
    return local
