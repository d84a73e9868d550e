"""Copies a pack's shards from object storage to the cache folder."""

from __future__ import annotations

import hashlib
import os
import pathlib
import shutil

import filelock

from jaxdata.sources.formats.pack.manifest import MANIFEST, Manifest, Shard
from jaxdata.system import progress, storage
from jaxdata.system.threads import parallel_map

_THREADS = 8


def is_whole(file: storage.PathLike, shard: Shard) -> bool:
    return os.path.isfile(file) and os.path.getsize(file) == shard.bytes


def _check_copy(remote: str, manifest: Manifest, copies: list[pathlib.Path]) -> None:
    """Shards of a pack that was replaced while they were copied must not be kept."""
    try:
        manifest.check_unchanged(remote)
    except OSError:
        for copy in copies:
            copy.unlink()
        raise


def stage(remote: str, manifest: Manifest, cache_dir: storage.PathLike | None) -> pathlib.Path:
    """Copies those that are not here yet, and returns their folder."""
    key = hashlib.sha256(manifest.to_json().encode()).hexdigest()[:32]
    local = storage.cache_root(cache_dir) / "packs" / key
    local.mkdir(parents=True, exist_ok=True)

    def copy(shard: Shard) -> None:
        with (
            storage.remote_errors(f"{remote}/{shard.file}"),
            storage.replacing(local / shard.file) as partial,
            storage.open_file(f"{remote}/{shard.file}") as source,
            partial.open("wb") as target,
        ):
            shutil.copyfileobj(source, target, 1 << 24)

    with filelock.FileLock(local / ".lock"):
        missing = [shard for shard in manifest.shards if not is_whole(local / shard.file, shard)]
        storage.remove_partials(local)
        if not (local / MANIFEST).exists():
            storage.write_text(local / MANIFEST, manifest.to_json())
        copies = parallel_map(lambda s: storage.retried(copy, s), missing, _THREADS)
        for _ in progress.track(copies, f"Copying {remote}", len(missing), show=bool(missing)):
            pass
        if missing:
            _check_copy(remote, manifest, [local / shard.file for shard in missing])
    return local
