"""Paths, retries, and writing local files whole or not at all."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import itertools
import os
import pathlib
import random
import stat
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import platformdirs

from jaxdata.errors import BusyError, StoreError

PathLike = str | os.PathLike[str]

RETRY_DELAYS = (0.1, 0.4, 1.6)
_MORE_FOR_BUSY_STORES = (2, 4, 8)  # times the last delay
_LONGEST_DELAY = 300
_LONGEST_STEM = 200  # bytes of a name, so that its partial's name fits in 255

_jitter = random.SystemRandom()

T = TypeVar("T")


def is_remote(path: PathLike) -> bool:
    return "://" in os.fspath(path)


def absolute(path: PathLike) -> str:
    """The path in a form that means the same after `chdir`, or in a worker."""
    if not is_remote(text := os.fspath(path)):
        return os.path.abspath(os.path.expanduser(text))
    return text if "?" in text else text.rstrip("/")


def stamp(files: Iterable[str], opened_at: float) -> str | None:
    """A text that changes when any of these local files does.

    It is None if one has changed since `opened_at`, as a source may still hold the old content.
    """
    digest = hashlib.sha256()
    for file in files:
        digest.update(os.fsencode(file))
        with contextlib.suppress(OSError):
            if (status := os.stat(file)).st_ctime > opened_at:
                return None
            digest.update(b" %d %d %d\0" % (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return digest.hexdigest()


def tick_of(status: os.stat_result) -> float:
    """The seconds by which the clock of a file's file system may lag."""
    return 2.0 if status.st_mtime_ns % 10**9 == 0 else 0.02


def wait_for_tick(status: os.stat_result) -> None:
    """Waits until the file system's clock has ticked, so that a later change alters file times."""
    tick = tick_of(status)
    if abs(age := time.time() - status.st_ctime) < tick:
        time.sleep(tick - age)


def retried(function: Callable[..., T], *args: object) -> T:
    """Calls `function`, and tries a few more times after an `OSError` before it raises that."""
    for attempt in itertools.count():
        try:
            return function(*args)
        except OSError as error:
            more = _MORE_FOR_BUSY_STORES if isinstance(error, BusyError) else ()
            delays = [*RETRY_DELAYS, *(times * RETRY_DELAYS[-1] for times in more)]
            # A user's source may read through one of ours, which has already tried again.
            if attempt >= len(delays) or hasattr(error, "was_retried"):
                error.was_retried = True  # type: ignore[attr-defined]
                raise
            asked = min(getattr(error, "seconds", 0), _LONGEST_DELAY)
        # Requests that have failed together should not all come back together.
        time.sleep(max(delays[attempt] * _jitter.uniform(0.7, 1.3), asked))
    raise AssertionError


def confirmed(read: Callable[[], T], shows_damage: Callable[[T], bool]) -> T:
    """Reads until the result is sound, or the same twice: a wrong reply can look like damage."""
    earlier: list[T] = []

    def attempt() -> T:
        if shows_damage(result := read()) and result not in earlier:
            earlier.append(result)
            raise StoreError("each read of it gives other bytes")
        return result

    return retried(attempt)


def cache_root(cache_dir: PathLike | None = None) -> pathlib.Path:
    chosen = cache_dir or os.environ.get("JAXDATA_CACHE_DIR")
    return pathlib.Path(chosen or platformdirs.user_cache_dir("jaxdata")).expanduser()


@contextlib.contextmanager
def replacing(path: pathlib.Path, *, sync: bool = True) -> Iterator[pathlib.Path]:
    """Yields a hidden path to write to, which becomes `path` only if the block succeeds.

    A file that it replaces passes on its owner and permissions.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    name = os.fsencode(path.name)[:_LONGEST_STEM].decode(errors="ignore")
    partial = path.with_name(f".{name}.{uuid.uuid4().hex[:12]}.partial")
    try:
        with partial.open("xb") as file:
            with contextlib.suppress(OSError):  # some file systems have no locks
                fcntl.flock(file, fcntl.LOCK_EX)  # tells `remove_partials` that it is in use
            _copy_access(path, partial, also=stat.S_IRUSR | stat.S_IWUSR)
            yield partial
            if sync:
                os.fsync(file.fileno())
            _copy_access(path, partial)
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _copy_access(original: pathlib.Path, copy: pathlib.Path, also: int = 0) -> None:
    with contextlib.suppress(OSError):  # there is no original, or the store keeps no owners
        status = original.stat()
        copy.chmod(stat.S_IMODE(status.st_mode) | also)
        os.chown(copy, -1, status.st_gid)
        os.chown(copy, status.st_uid, -1)


def remove_partials(folder: pathlib.Path, name: str = "*") -> None:
    """Removes what a killed `replacing` left. It spares the files of writers that still run."""
    for partial in folder.glob(f".{name}.{'[0-9a-f]' * 12}.partial"):
        with contextlib.suppress(OSError), partial.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            partial.unlink()


def write_text(path: pathlib.Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def place_of(path: PathLike, places: Iterable[PathLike]) -> PathLike | None:
    """The first of these files and folders that `path` is or lies in, by any name or link."""
    routes = map(pathlib.Path, (os.path.abspath(path), os.path.realpath(path)))
    around = {_inode(step) for route in routes for step in (route, *route.parents)} - {None}
    return next((place for place in places if _inode(place) in around), None)


def _inode(path: PathLike) -> tuple[int, int] | None:
    try:
        return (status := os.stat(path)).st_dev, status.st_ino
    except (OSError, ValueError):
        return None


def refuse_inside(target: PathLike, places: Iterable[PathLike]) -> None:
    if (place := place_of(target, places)) is not None:
        raise ValueError(f"{target} lies inside the dataset {place}; choose a place outside it")
