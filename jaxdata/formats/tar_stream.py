"""Streams the regular files of a tar archive, which may be compressed or cut short."""

from __future__ import annotations

import gzip
import lzma
import tarfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

from jaxdata.errors import DataError

_MAX_MEMBER_BYTES = 1 << 30
_DAMAGE = (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError)


class ArchivedFile(NamedTuple):
    name: str
    size: int
    read: Callable[[], bytes]  # works only until the next member is taken


def members(stream: IO[Any], path: object) -> Iterator[ArchivedFile]:
    """The archive's files. Links and devices are left out, so that none points outside it."""

    def damaged(error: object) -> DataError:
        reason = str(error).partition("\n")[0].rstrip(":")
        return DataError(f"this is not a whole tar archive ({reason})", path)

    def read() -> bytes:
        if info.size > _MAX_MEMBER_BYTES:
            raise DataError(f"{info.name} is over the limit of {_MAX_MEMBER_BYTES:,} bytes", path)
        try:
            content = archive.extractfile(info)
            return b"" if content is None else content.read()
        except _DAMAGE as error:
            raise damaged(error) from None

    try:
        with tarfile.open(fileobj=stream, mode="r:*") as archive:
            for info in archive:
                if info.isfile():
                    yield ArchivedFile(info.name, info.size, read)
            # tarfile takes a missing or damaged header for the end, and gzip's checksum is last.
            assert archive.fileobj is not None
            if archive.fileobj.read(1 << 20)[: tarfile.BLOCKSIZE] != bytes(tarfile.BLOCKSIZE):
                raise damaged("it is truncated or damaged: it has no end marker")
    except _DAMAGE as error:
        raise damaged(error) from None
