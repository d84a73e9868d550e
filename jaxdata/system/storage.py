"""Files, local or on object storage: reading, retrying, and writing without half-done results."""

from __future__ import annotations

import contextlib
import os
import pathlib
import time
import uuid
from collections.abc import Callable, Iterator
from typing import TypeVar

import fsspec
import platformdirs
from etils import epath

PathLike = str | os.PathLike[str]

RETRY_DELAYS = (0.1, 0.4, 1.6)

T = TypeVar("T")


def is_remote(path: PathLike) -> bool:
    return "://" in os.fspath(path)


def absolute(path: PathLike) -> epath.Path:
    """A path that still means the same after `chdir` or in a worker."""
    return epath.Path(path if is_remote(path) else os.path.abspath(os.path.expanduser(path)))


def read_bytes(path: str) -> bytes:
    if not is_remote(path):
        # epath costs several times as much for each file, all of it under the GIL.
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    with remote_errors(path):
        return epath.Path(path).read_bytes()


def read_range(path: str, start: int, end: int) -> bytes:
    if not is_remote(path):
        with open(path, "rb") as file:
            file.seek(start)
            return file.read(max(end - start, 0))
    with remote_errors(path):
        store, name = fsspec.url_to_fs(path)
        return bytes(store.cat_file(name, start=start, end=end)) if start < end else b""


@contextlib.contextmanager
def remote_errors(path: PathLike) -> Iterator[None]:
    """Turns the exceptions of each store's client into `OSError`, which is retried."""
    try:
        yield
    except OSError:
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


def refuse_inside(target: PathLike, dataset: PathLike | None) -> None:
    if dataset is not None and is_inside(target, dataset):
        raise ValueError(f"{target} lies inside the dataset {dataset}; choose a place outside it")


def is_folder(path: PathLike) -> bool:
    """Whether `path` is a folder. A store that cannot be asked raises, and is not taken as "no"."""
    if not is_remote(path):
        return os.path.isdir(path)

    def ask() -> bool:
        with remote_errors(path), contextlib.suppress(FileNotFoundError):
            return bool(epath.Path(path).stat().is_directory)
        return False

    return retried(ask)
