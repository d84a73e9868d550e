"""Finds the files that a list names, from one listing of each folder.

Names are compared by their 64-bit hashes, as a set of millions of strings would take a gigabyte.
"""

from __future__ import annotations

import itertools
import os
import posixpath
from collections.abc import Iterable, Iterator

import numpy as np

from jaxdata.errors import DataError
from jaxdata.keys import Integers
from jaxdata.sources import file_names
from jaxdata.sources.formats.lists.rows import Rows
from jaxdata.sources.listing import list_folder
from jaxdata.sources.names import Names, canonical
from jaxdata.system import storage

_ODD = (b"\\", b"//", b"./", b"/\0", b".\0")  # which a normal path has none of


class MissingFileError(DataError):
    row = 0


def find_files(root: str, rows: Rows) -> tuple[Names, set[str]]:
    """Each row's file, spelt as in its folder, and those folders, each with a final slash."""
    paths = rows.paths
    if any(mark in paths.buffer for mark in _ODD):
        paths = Names.of(map(_normal, paths))
    folders = {path[: path.rfind("/") + 1] for path in paths}
    wanted = _hashes(paths)
    present = np.sort(_hashes(_files(root, folders)))
    if (
        len(present)
        and (present[_places(present, wanted).clip(max=len(present) - 1)] == wanted).all()
    ):
        return paths, folders
    del present
    return _by_any_spelling(root, rows, paths, Names.of(_files(root, folders))), folders


def _by_any_spelling(root: str, rows: Rows, paths: Names, files: Names) -> Names:
    """Where no file has the very name, an image in any letter case, or without its extension."""
    found, counts = _look_up(_hashes(files), _hashes(paths))
    others = np.flatnonzero(counts == 0)
    images = np.flatnonzero(np.fromiter(map(file_names.is_image, files), np.bool_))
    folded = Names.of(map(_folded, files.take(images)))
    spellings = np.concatenate([_hashes(folded), _hashes(n.rpartition(".")[0] for n in folded)])
    del folded
    wanted = _hashes(map(_folded, paths))[others]
    places, counts = _look_up(spellings, wanted)
    if (counts != 1).any():
        first = int(np.argmax(counts != 1))
        row, alike = int(others[first]), np.tile(images, 2)[spellings == wanted[first]]
        raise _not_found(root, rows, row, files.take(alike))
    found[others] = images[places % len(images)]
    return files.take(found)


def _not_found(root: str, rows: Rows, row: int, alike: Names) -> DataError:
    if alike:
        return rows.error(f"{rows.paths[row]!r} could be any of {sorted(alike)}", row)
    error = MissingFileError(
        f"there is no file {rows.paths[row]!r} in {root}. If the images are elsewhere, "
        "set root=; if this is not a path, set path_column=",
        rows.place(row),
    )
    error.row = row
    return error


def _look_up(known: Integers, wanted: Integers) -> tuple[Integers, Integers]:
    """Where in `known` each is, and how often."""
    order = np.argsort(known)
    first, after = (_places(known[order], wanted, side) for side in ("left", "right"))
    return np.append(order, 0)[first], after - first


def _places(ascending: Integers, wanted: Integers, side: str = "left") -> Integers:
    # Searching in order stays within the CPU's cache.
    order, places = np.argsort(wanted), np.empty_like(wanted)
    places[order] = np.searchsorted(ascending, wanted[order], side)  # type: ignore[call-overload]
    return places


def _hashes(texts: Iterable[str]) -> Integers:
    return np.fromiter(map(hash, texts), np.int64)


def _normal(path: str) -> str:
    path = path.replace("\\", "/")
    return path if "://" in path else posixpath.normpath(path)


def _folded(path: str) -> str:
    folder, slash, name = path.rpartition("/")
    return folder + slash + (name.lower() if name.isascii() else canonical(name).casefold())


def _files(root: str, folders: set[str]) -> Iterator[str]:
    return itertools.chain.from_iterable(map(f.__add__, _files_in(root, f)) for f in folders)


def _files_in(root: str, folder: str) -> Iterator[str]:
    path = folder if "://" in folder else posixpath.join(root, folder)
    if storage.is_remote(path):
        yield from list_folder(path.rstrip("/"))[1] if storage.is_folder(path.rstrip("/")) else ()
    elif os.path.isdir(path):
        with os.scandir(path) as entries:
            yield from (
                e.name for e in entries if e.is_file(follow_symlinks=False) or os.path.isfile(e)
            )
