"""Finds the files under a folder. The listing of a large local tree is kept until it changes."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import pathlib

from jaxdata.errors import DataError
from jaxdata.sources.file_names import ANNOTATION_SUFFIXES
from jaxdata.sources.names import Names, encode
from jaxdata.sources.stores.files import Files, stat_text
from jaxdata.system import resources, storage
from jaxdata.system.disk_cache import DiskCache
from jaxdata.system.places import Listing, Place, tidy
from jaxdata.system.texts import MAX_NESTING
from jaxdata.system.threads import parallel_map

_MIN_FILES = 1000  # smaller trees are listed in a few milliseconds

_Stamp = list[int] | None


@dataclasses.dataclass
class Tree:
    """The files of one kind under a root. Those directly in it come first, as the folder ""."""

    files: Files
    counts: dict[str, int]  # of files under each top-level folder, in order
    stamps: dict[str, _Stamp]  # of every local folder that was listed, and None for broken links
    others: Names  # the files that may be annotations


def scan(root: Place, suffixes: tuple[str, ...], disk: DiskCache) -> Tree:
    """The files under `root` with these endings, from the cache if no folder has changed."""
    if not root.is_folder():
        problem = "there is no such folder"
        problem = "this is a file; pass it to jd.load" if root.exists() else problem
        raise DataError(problem, root)
    if root.is_on_disk and (entry := disk.get("listings", (root.path, suffixes))):
        (counts, stamps), (names, others) = entry
        if all(_stamp(os.path.join(root.path, folder)) == old for folder, old in stamps.items()):
            return Tree(Files(root, Names(bytes(names))), counts, stamps, Names(bytes(others)))
    tree = _walk(root, suffixes)
    if root.is_on_disk and tree.files.count >= _MIN_FILES:
        parts = tree.files.names.memory, tree.others.memory
        disk.put("listings", (root.path, suffixes), (tree.counts, tree.stamps), parts)
    return tree


def _walk(root: Place, suffixes: tuple[str, ...]) -> Tree:
    counts, stamps, others = dict[str, int](), dict[str, _Stamp](), list[str]()
    names, stats, listings = list[bytes](), list[bytes](), _list_all(root) if root.is_remote else {}

    def visit(folder: str, ancestors: frozenset[str]) -> None:
        place, prefix = (root / folder, f"{folder}/") if folder else (root, "")
        if (real := os.path.realpath(place.path) if root.is_on_disk else place.path) in ancestors:
            return
        _check_depth(folder, root)
        if root.is_on_disk:
            stamps[folder] = _stamp(place.path)
            with contextlib.suppress(OSError):  # so that any later change alters the stamp
                storage.wait_for_tick(os.stat(place.path))
        folders, files, broken, found = listings.pop(folder) if listings else place.listing()
        # A broken link to an image fails when it is read.
        every = tidy(files + broken) if broken else files
        own = [name for name in every if name.lower().endswith(suffixes)]
        stamps.update({prefix + name: None for name in broken if name not in own})
        top = folder.partition("/")[0]
        counts[top] = counts.get(top, 0) + len(own)
        names.append(encode("".join(f"{prefix}{name}\0" for name in own)))
        stats.append(Names.of(stat_text(found[name]) for name in own if found).buffer)
        rest = [n for n in files if not n.lower().endswith(suffixes)] if files != own else []
        others.extend(prefix + n for n in rest if n.lower().endswith(ANNOTATION_SUFFIXES))
        for name in folders:
            visit(prefix + name, ancestors | {real})

    # A link to a folder above the root is a cycle too, and would bring in the other splits.
    above = pathlib.Path(root.path).resolve().parents if root.is_on_disk else ()
    visit("", frozenset(map(str, above)))
    known = Names(b"".join(stats)) if root.is_remote else None
    return Tree(Files(root, Names(b"".join(names)), known), counts, stamps, Names.of(others))


def _check_depth(folder: str, root: Place) -> None:
    if folder.count("/") >= MAX_NESTING:
        raise DataError(f"its folders nest deeper than the limit of {MAX_NESTING}", root)


def _stamp(path: str) -> _Stamp:
    """Numbers that change whenever an entry of a folder is added, removed or renamed."""
    with contextlib.suppress(OSError):
        return [(status := os.stat(path)).st_ino, status.st_mtime_ns, status.st_ctime_ns]
    return None


def _list_all(root: Place) -> dict[str, Listing]:
    """The listing of every folder under a remote root. Those of one depth are made at once."""
    listings, level = dict[str, Listing](), [""]
    while level:
        _check_depth(level[0], root)
        places = (root / folder for folder in level)
        found = parallel_map(Place.listing, places, resources.requests_at_once())
        listings.update(zip(level, found, strict=True))
        level = [f"{at}/{name}".removeprefix("/") for at in level for name in listings[at].folders]
    return listings
