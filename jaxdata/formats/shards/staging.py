"""Local, uncompressed copies of shards, in the cache folder."""

from __future__ import annotations

import bz2
import contextlib
import gzip
import hashlib
import lzma
import pathlib
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any

import filelock
import xxhash

from jaxdata.errors import DataError, StoreError
from jaxdata.system import progress, storage
from jaxdata.system.disk_cache import DiskCache
from jaxdata.system.places import File, Place
from jaxdata.system.threads import parallel_map

_HEAD_BYTES = 512
_THREADS, _CHUNK = 8, 1 << 24
_OPENERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_ZLIB = (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda")
_ZSTANDARD = b"\x28\xb5\x2f\xfd"


class CompressedError(DataError):
    """The error for a compressed shard, which `stage=True` could read."""


def refuse_compressed(head: bytes) -> None:
    """Raises if `head`, which is not how its format starts, starts a compressed file."""
    if head.startswith((*_OPENERS, *_ZLIB)):
        raise CompressedError(
            "it is compressed, so it cannot be read at any place. Run `jaxdata pack` on it, or "
            "pass stage=True to unpack a copy into the cache folder"
        )
    if head.startswith(_ZSTANDARD):
        raise DataError("it is compressed with Zstandard; unpack it with `zstd -d`")


def stage(
    files: Sequence[File],
    disk: DiskCache,
    is_plain: Callable[[bytes], bool] = lambda _: True,
    keys: Sequence[object] | None = None,
    is_sound: Callable[[int, File], bool] | None = None,
) -> list[File]:
    """Returns local, uncompressed copies of `files`, and makes those that are missing.

    Args:
        files: The originals.
        disk: Where the copies go.
        is_plain: Whether a file's first bytes are the format's own, and so not compressed.
        keys: What identifies each file's content. By default, its version.
        is_sound: Checks a copy, which is made again until it passes or comes out the same. By
            default it must have the MD5 that its store tells.
    """
    is_sound = is_sound or (lambda number, copy: _has_md5_of(files[number], copy))
    keys = keys or [file.key for file in files]
    targets = [
        disk.path("shards", key or file.place.address) / file.place.name
        for file, key in zip(files, keys, strict=True)
    ]
    # A file without a version may have changed unseen, so it is copied each time.
    missing = [n for n, target in enumerate(targets) if not (keys[n] and target.exists())]

    def copy(number: int) -> None:
        (target := targets[number]).parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(target.parent / ".lock"):
            if keys[number] and target.exists():
                return
            storage.remove_partials(target.parent)
            with storage.replacing(target) as partial:
                storage.confirmed(
                    lambda: _write(files[number], partial, is_plain),
                    lambda _: not is_sound(number, Place(partial).file()),
                )

    copies = parallel_map(copy, missing, _THREADS)
    for _ in progress.track(copies, "Copying shards", len(missing), show=bool(missing)):
        pass
    return [Place(target).file() for target in targets]


def _has_md5_of(original: File, copy: File) -> bool:
    """Whether a copy may be right. One that was unpacked has passed its own checksum."""
    if not original.stat.md5 or original.stat.size != copy.size:
        return True
    with open(copy.place.path, "rb") as stream:
        digest = hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False))
    return digest.hexdigest() == original.stat.md5


def _write(file: File, target: pathlib.Path, is_plain: Callable[[bytes], bool]) -> int:
    """Writes an uncompressed copy of `file`, and returns its checksum."""
    total = xxhash.xxh3_64()
    with target.open("wb") as out, file.open() as stream, _damage_named(file.place):
        head = stream.read(_HEAD_BYTES)
        stream.seek(0)
        head = b"" if is_plain(head) else head
        openers = (opener for magic, opener in _OPENERS.items() if head.startswith(magic))
        plain = next(openers, lambda own: own)(stream)
        chunks = iter(lambda: plain.read(_CHUNK), b"")
        for chunk in _inflated(chunks) if head.startswith(_ZLIB) else chunks:
            out.write(chunk)
            total.update(chunk)
    if file.place.is_on_disk:
        file.check_unchanged()
    return total.intdigest()


def _inflated(chunks: Iterator[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj()
    for chunk in chunks:
        while chunk:
            yield inflater.decompress(chunk, _CHUNK)
            chunk = inflater.unconsumed_tail
    yield inflater.flush()
    if not inflater.eof:
        raise EOFError("it is cut short")


@contextlib.contextmanager
def _damage_named(place: Place) -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        # gzip and bz2 report damage as an `OSError` without an errno.
        if isinstance(error, StoreError | DataError) or getattr(error, "errno", None):
            raise
        raise DataError(f"it cannot be unpacked ({error})", place) from None
