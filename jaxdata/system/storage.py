"""Files, local or on object storage: reading, retrying, and writing without half-done results."""

from __future__ import annotations

import contextlib
import hashlib
import os
import pathlib
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, TypeVar

import fsspec
import platformdirs

from jaxdata.errors import DataError

PathLike = str | os.PathLike[str]

RETRY_DELAYS = (0.1, 0.4, 1.6)

T = TypeVar("T")


def is_remote(path: PathLike) -> bool:
    return "://" in os.fspath(path)


def absolute(path: PathLike) -> str:
    """A path that still means the same after `chdir` or in a worker."""
    text = os.fspath(path)
    return text.rstrip("/") if is_remote(text) else os.path.abspath(os.path.expanduser(text))


def store_of(url: str) -> Any:
    return fsspec.filesystem(url.partition("://")[0])


def read_bytes(path: str) -> bytes:
    if not is_remote(path):
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    with remote_errors(path):
        return bytes(store_of(path).cat_file(path))


def read_range(path: str, start: int, end: int) -> bytes:
    if not is_remote(path):
        with open(path, "rb") as file:
            file.seek(start)
            return file.read(max(end - start, 0))
    with remote_errors(path):
        return bytes(store_of(path).cat_file(path, start=start, end=end)) if start < end else b""


def open_file(path: str) -> IO[bytes]:
    if not is_remote(path):
        return open(path, "rb")
    with remote_errors(path):
        stream: IO[bytes] = store_of(path).open(path, "rb")
    return stream


def _ask_store(url: str) -> dict[str, Any]:
    """Empty if nothing is there. A store that cannot be asked raises."""
    with remote_errors(url), contextlib.suppress(FileNotFoundError):
        (store := store_of(url)).invalidate_cache()
        return dict(store.info(url))
    return {}


def exists(path: str) -> bool:
    return bool(retried(_ask_store, path)) if is_remote(path) else os.path.exists(path)


def is_folder(path: str) -> bool:
    if not is_remote(path):
        return os.path.isdir(path)
    return retried(_ask_store, path).get("type") == "directory"


def size(path: str) -> int:
    return int(
        retried(_ask_store, path).get("size", 0) if is_remote(path) else os.stat(path).st_size
    )


def stamp(files: Iterable[str]) -> str | None:
    """Changes when any of these files does. None on object storage, which is slow to ask."""
    digest = hashlib.sha256()
    for file in files:
        if is_remote(file):
            return None
        digest.update(os.fsencode(file))
        with contextlib.suppress(OSError):
            status = os.stat(file)
            digest.update(b" %d %d %d\0" % (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return digest.hexdigest()


@contextlib.contextmanager
def remote_errors(path: PathLike) -> Iterator[None]:
    """Turns the exceptions of each store's client into `OSError`, which is retried."""
    try:
        yield
    except (OSError, DataError):
        raise
    except ImportError as error:
        raise ImportError(f"{path}: install jaxdata's `s3` or `gcs` extra ({error})") from error
    except Exception as error:
        raise OSError(f"{path}: {error}") from error


def retried(function: Callable[..., T], *args: object) -> T:
    """Calls `function`, again after an I/O error, and raises the last such error."""
    for delay in RETRY_DELAYS:
        try:
            return function(*args)
        except OSError:
            time.sleep(delay)
    return function(*args)


def cache_root(cache_dir: PathLike | None = None) -> pathlib.Path:
    """Where downloads, folder indexes, statistics and staged shards are kept."""
    chosen = cache_dir or os.environ.get("JAXDATA_CACHE_DIR")
    return pathlib.Path(chosen or platformdirs.user_cache_dir("jaxdata")).expanduser()


@contextlib.contextmanager
def replacing(path: pathlib.Path, *, sync: bool = True) -> Iterator[pathlib.Path]:
    """Yields a hidden path to write to, which becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:12]}.partial")
    try:
        yield partial
        if sync:
            with partial.open("rb") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partials(folder: pathlib.Path, name: str = "*") -> None:
    """Removes what a killed `replacing` left. Nobody else may be writing these files."""
    for partial in folder.glob(f".{name}.*.partial"):
        partial.unlink(missing_ok=True)


def write_text(path: pathlib.Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def is_inside(path: PathLike, folder: PathLike) -> bool:
    return pathlib.Path(path).resolve().is_relative_to(pathlib.Path(folder).resolve())


def refuse_inside(target: PathLike, dataset: PathLike) -> None:
    if is_inside(target, dataset):
        raise inside_error(target, dataset)


def inside_error(target: PathLike, dataset: object) -> ValueError:
    return ValueError(f"{target} lies inside the dataset {dataset}; choose a place outside it")
