"""Files inside archives, by the chained URLs that Hugging Face gives: `zip://a.jpg::/data.zip`."""

from __future__ import annotations

import functools
import os
import threading
import zipfile
import zlib

from jaxdata.errors import DataError
from jaxdata.system import storage

_ZIP = "zip://"
_OPEN_ARCHIVES = 32
_opening = threading.Lock()


def read_bytes(url: str) -> bytes:
    """It takes a plain path or URL too."""
    inner, is_chained, outer = url.partition("::")
    if not (is_chained and inner.startswith(_ZIP)):
        return storage.read_bytes(url)
    try:
        with _opening:
            archive = _archive(outer, os.getpid())
        return archive.read(inner.removeprefix(_ZIP))
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError) as error:
        raise DataError(f"it cannot be read from its archive ({error})", url) from None


@functools.lru_cache(_OPEN_ARCHIVES)
def _archive(path: str, process: int) -> zipfile.ZipFile:
    """Kept open, since opening reads the whole directory. Processes cannot share a position."""
    return zipfile.ZipFile(storage.open_file(path) if storage.is_remote(path) else path)
