"""Folders in the cache for the unpacked copy of compressed shards, while they are packed."""

from __future__ import annotations

import contextlib
import pathlib
import shutil
import tempfile
from collections.abc import Iterator

import filelock

_PREFIX, _LOCK = "unpacked-", ".in-use"


@contextlib.contextmanager
def scratch_folder(cache: pathlib.Path) -> Iterator[str]:
    cache.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        with _turn(cache):  # so that nobody takes the new folder for an abandoned one
            folder = tempfile.mkdtemp(prefix=_PREFIX, dir=cache)
            stack.enter_context(filelock.FileLock(pathlib.Path(folder, _LOCK)))
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder


def remove_abandoned(cache: pathlib.Path) -> None:
    """Removes the folders of commands that were killed."""
    for folder in cache.glob(_PREFIX + "?" * 8):
        with contextlib.suppress(OSError), _turn(cache):  # a lock's timeout is an OSError
            if {entry.name for entry in folder.iterdir()} <= {_LOCK, "shards", "offsets", "seek"}:
                with filelock.FileLock(folder / _LOCK, timeout=0):
                    shutil.rmtree(folder)


def _turn(cache: pathlib.Path) -> filelock.BaseFileLock:
    return filelock.FileLock(cache / ".unpacking.lock")
