"""Finds the files that a list names, from one listing of each folder.

Names are compared by their 64-bit hashes, as a set of millions of strings would take a gigabyte.
"""

from __future__ import annotations

import itertools
import operator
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
from jaxdata.system.numeric import Values

_ODD = (b"\\", b"//", b"./")  # which a normal path has none of
_PARTS = 16
_BLOCK = 500


class MissingFileError(DataError):
    row = 0


def find_files(root: str, rows: Rows) -> tuple[Names, set[str]]:
    """Each row's file, spelt as in its folder, and those folders, each with a final slash."""
    paths = rows.paths
    if any(mark in paths.buffer for mark in _ODD):
        paths = Names.of(map(normal_path, paths))
    parts = map(str.rpartition, paths, itertools.repeat("/"))
    folders = set(map("".join, set(map(operator.itemgetter(0, 1), parts))))
    if file_names.is_image(paths[0]) and _are_all_there(paths, _files(root, folders)):
        return paths, folders
    files = Names.of(_files(root, folders))
    return files.take(_by_any_spelling(root, rows, paths, files)), folders


def _are_all_there(paths: Names, files: Iterable[str]) -> bool:
    wanted, present = np.sort(_hashes(paths)), np.sort(_hashes(files))
    places = np.searchsorted(present, wanted)
    return bool(places[-1] < len(present) and (present[places] == wanted).all())


def _by_any_spelling(root: str, rows: Rows, paths: Names, files: Names) -> Integers:
    """Where no file has the very name, an image in any letter case, or without its extension."""
    found, counts = _look_up(_hashes(files), _hashes(paths))
    is_other, spellings = counts == 0, np.fromiter(_spellings(files), np.int64, 2 * len(files))
    wanted = _hashes(map(_folded, itertools.compress(paths, is_other)))
    places, counts = _look_up(spellings, wanted)
    if (counts != 1).any():
        first = np.argmax(counts != 1)
        alike = files.take(np.flatnonzero(spellings == wanted[first]) // 2)
        raise _not_found(root, rows, int(np.flatnonzero(is_other)[first]), alike)
    found[is_other] = places // 2
    return found


def _spellings(files: Names) -> Iterator[int]:
    """Two hashes for each file. No text hashes to -1, which stands for one that is no image."""
    for name in map(_folded, files):
        is_image = name.endswith(file_names.IMAGE_SUFFIXES)
        yield hash(name) if is_image else -1
        yield hash(name.rpartition(".")[0]) if is_image else -1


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


def _look_up(known: Integers, wanted: Integers) -> tuple[Values, Values]:
    """Where in `known` each is, and how often."""
    order = np.argsort(known).astype(np.uint32) if len(known) else np.zeros(1, np.uint32)
    known = np.sort(known)
    places, counts = np.empty((2, len(wanted)), np.uint32)
    # Searching in order stays within the CPU's cache.
    for part in np.array_split(np.argsort(wanted), _PARTS):
        first, after = (np.searchsorted(known, wanted[part], side) for side in ("left", "right"))
        places[part], counts[part] = order.take(first, mode="clip"), after - first
    return places, counts


def _hashes(texts: Iterable[str]) -> Integers:
    return np.fromiter(map(hash, texts), np.int64)


def normal_path(path: str) -> str:
    path = path.replace("\\", "/")
    return path if "://" in path else posixpath.normpath(path)


def _folded(path: str) -> str:
    folder, slash, name = path.rpartition("/")
    return folder + slash + (name.lower() if name.isascii() else canonical(name).casefold())


def _files(root: str, folders: set[str]) -> Iterator[str]:
    return itertools.chain.from_iterable(b for folder in folders for b in _blocks_in(root, folder))


def _blocks_in(root: str, folder: str) -> Iterator[list[str]]:
    path = folder if "://" in folder else posixpath.join(root, folder)
    if storage.is_remote(path):
        if storage.is_folder(path := path.rstrip("/")):
            yield [folder + name for name in list_folder(path)[1]]
    elif os.path.isdir(path):
        with os.scandir(path) as entries:
            while block := list(itertools.islice(entries, _BLOCK)):
                yield [
                    folder + entry.name
                    for entry in block
                    if entry.is_file(follow_symlinks=False) or os.path.isfile(entry)
                ]
