"""Pairs the names in a table with files.

Names are compared by their 64-bit hashes, as a set of millions of strings would take a gigabyte.
"""

from __future__ import annotations

import itertools
import posixpath
from collections.abc import Iterable

import numpy as np

from jaxdata.keys import Integers
from jaxdata.sources.file_names import is_example
from jaxdata.sources.names import Names
from jaxdata.system.numeric import Values
from jaxdata.system.texts import canonical

NOWHERE, SEVERAL = -1, -2

_ODD = (b"\\", b"//", b"./")  # a path without any of these is normal
_PARTS = 16


def normal_paths(paths: Names) -> Names:
    """The paths with forward slashes, and without "." or doubled slashes."""
    if not any(mark in paths.buffer for mark in _ODD):
        return paths
    slashed = (path.replace("\\", "/") for path in paths)
    return Names.of(path if "://" in path else posixpath.normpath(path) for path in slashed)


def join(names: Names, files: Names) -> Integers:
    """For each name, the number of its file, or `NOWHERE` or `SEVERAL`.

    A file of exactly that name wins. Failing that, letter case is ignored, and the name may lack
    the file's extension.
    """
    found = _look_up(_hashes(files), _hashes(names))
    if (is_other := found == NOWHERE).any():
        wanted = _hashes(map(_folded, itertools.compress(names, is_other)))
        other = _look_up(_hashes(itertools.chain.from_iterable(map(_spellings, files))), wanted)
        found[is_other] = np.where(other < 0, other, other // 2)
    return found


def alike(name: str, files: Names) -> list[str]:
    """The files that a name could mean, where `join` has given `SEVERAL`."""
    return sorted(file for file in files if _folded(name) in _spellings(file))


def _spellings(file: str) -> tuple[str, str]:
    """The two names that a file goes by: with its extension and, for an example, without."""
    return (name := _folded(file)), name.rpartition(".")[0] if is_example(name) else "\0"


def _folded(path: str) -> str:
    return path.lower() if path.isascii() else canonical(path).casefold()


def _hashes(texts: Iterable[str]) -> Integers:
    return np.fromiter(map(hash, texts), np.int64)


def _look_up(known: Integers, wanted: Integers) -> Values:
    """The position of each wanted hash among the known ones, or `NOWHERE` or `SEVERAL`."""
    order = np.argsort(known).astype(np.int32) if len(known) else np.zeros(1, np.int32)
    known, places = np.sort(known), np.empty(len(wanted), np.int32)
    # Searching in order stays within the CPU's cache.
    for part in np.array_split(np.argsort(wanted), _PARTS):
        first, after = (np.searchsorted(known, wanted[part], side) for side in ("left", "right"))
        found = order.take(first, mode="clip")
        places[part] = np.where(after - first > 1, SEVERAL, np.where(after > first, found, NOWHERE))
    return places
