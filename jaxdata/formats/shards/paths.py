"""Finds the shards that a file, a folder, a glob, a range in braces or a list of them names."""

from __future__ import annotations

import fnmatch
import itertools
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator
from posixpath import commonprefix, dirname
from typing import NamedTuple

import braceexpand

from jaxdata.errors import DataError, RefusedError
from jaxdata.formats.shards import naming
from jaxdata.formats.shards.naming import MAX_SHARDS
from jaxdata.sources.opening import Options
from jaxdata.system import storage
from jaxdata.system.places import File, Listing, Place
from jaxdata.system.texts import check_name
from jaxdata.system.threads import parallel_map

_MISSING = "there is no such file or folder: this shard is missing"
_WEB_GLOB = "a web server lists no files, so name them by a range, as in {000..099}.tar, or a list"
_ASKED_AT_ONCE, _MOST_BRACES = 32, 32
_WILDCARD = re.compile(r"[*?[]")
_RANGE = re.compile(r"\{-?(\d+)\.\.-?(\d+)(?:\.\.-?(\d+))?\}")


class Found(NamedTuple):
    """The shards that some paths name."""

    files: list[File]
    root: Place  # the folder that was named, or the only shard, or the folder above them all
    places: list[Place]  # that folder, or else the shards


Paths = storage.PathLike | Place | Iterable[storage.PathLike | Place] | Found


def is_pattern(place: Place) -> bool:
    """Whether a path has wildcards or a range in braces."""
    path = check_name(place.path)
    return bool(_WILDCARD.search(path) or re.search(r"\{.*(\.\.|,).*\}", path))


def is_glob(place: Place) -> bool:
    return not place.is_on_web and bool(_WILDCARD.search(place.path)) and not place.exists()


def find(
    paths: Paths,
    options: Options,
    is_shard: Callable[[str], bool],
    split: str | None = None,
    has_splits: bool = True,
) -> Found:
    """The shards that `paths` name.

    `is_shard` picks files by name from a folder or a glob. Of those, the shards of `split` are
    kept, by default training's, unless `has_splits` is false.
    """
    if isinstance(paths, Found):
        return paths if split is None else _of_split(paths, split)
    if isinstance(paths, set | frozenset | bytes):
        raise TypeError(f"paths must be a path or a list of them, not a {type(paths).__name__}")
    listed = [paths] if isinstance(paths, str | os.PathLike | Place) else list(paths)
    if not all(listed) or not listed:
        raise ValueError("the shards' path, or their list, is empty")
    given, finder = list(map(options.place, listed)), _Finder(is_shard)
    if len(given) == 1 and _could_be_folder(given[0]) and given[0].is_folder():
        return Found(finder.files(finder.in_folder(given[0], split, has_splits)), given[0], given)
    named = [place for one in given for place in finder.named_by(one)]
    found = gathered(finder.files(named))
    picks = split is not None or (has_splits and len(given) == 1 and is_glob(given[0]))
    return _of_split(found, split) if picks else found


def gathered(files: list[File]) -> Found:
    """Some files as `Found`, with the folder above them all as its root."""
    places = [file.place for file in files]
    above = Place(dirname(commonprefix([place.path for place in places])) or "/")
    return Found(files, places[0] if len(places) == 1 else above, places)


def _by_inner_path(found: Found) -> dict[str, File]:
    above = dirname(commonprefix([file.place.path for file in found.files]))
    return {file.place.path.removeprefix(f"{above}/"): file for file in found.files}


def splits_among(found: Found) -> list[str]:
    return list(naming.by_split(list(_by_inner_path(found)), found.root.path))


def _of_split(found: Found, split: str | None) -> Found:
    """The shards of one split, among those that a glob or a list names."""
    files = _by_inner_path(found)
    return gathered([files[name] for name in naming.picked(list(files), found.root.path, split)[1]])


def _could_be_folder(place: Place) -> bool:
    return not is_pattern(place) or place.is_on_disk


class _Finder:
    """Resolves paths to shards. It lists each folder once, and asks nothing for each shard."""

    def __init__(self, is_shard: Callable[[str], bool]) -> None:
        self._is_shard, self._listings = is_shard, dict[str, Listing]()

    def _listing(self, folder: Place) -> Listing:
        if folder.path not in self._listings:
            self._listings[folder.path] = folder.listing()
        return self._listings[folder.path]

    def in_folder(self, folder: Place, split: str | None, has_splits: bool = True) -> list[Place]:
        _, files, broken, _ = self._listing(folder)
        if not (names := list(filter(self._is_shard, files + broken))):
            raise DataError("there are no shards of this format in it", folder)
        chosen = naming.whole_set(names, folder.path, split) if has_splits else names
        return [folder / name for name in chosen]

    def named_by(self, place: Place) -> list[Place]:
        if not is_pattern(place) or (not place.is_on_web and place.exists()):
            # Spark names folders like shards, but asking a store about each shard would be slow.
            is_folder = not (place.is_remote and self._is_shard(place.name)) and place.is_folder()
            return self.in_folder(place, None) if is_folder else [place]
        parts = [Place(address, place.options) for address in _expanded(place)]
        if place.is_on_web or not _WILDCARD.search(place.path) or parts[0].exists():
            return parts
        return [found for part in parts for found in self._matches(part)]

    def _matches(self, pattern: Place) -> list[Place]:
        folder, parts = pattern, list[str]()
        while _WILDCARD.search(folder.path):
            folder, parts = folder.parent, [folder.name, *parts]
        if not (places := sorted(self._glob(folder, parts), key=str)):
            raise DataError("there is no such file or folder: nothing matches it", pattern)
        places = [place for place in places if self._is_shard(place.name)] or places
        naming.check_counts([place.path for place in places], pattern.path)
        skips_numbers = "[" in pattern.path or re.search(r"[*?]\d", pattern.name)
        if not skips_numbers:
            naming.refuse_gap([place.name for place in places], folder.path)
        return places

    def _glob(self, folder: Place, parts: list[str]) -> Iterator[Place]:
        (first, *rest), listing = parts, self._listing(folder)
        if first == "**":
            yield from self._glob(folder, rest or ["*"])
            first, rest = "*", parts
        for name in listing.folders if rest else listing.files:
            if fnmatch.fnmatchcase(name, first):
                yield from self._glob(folder / name, rest) if rest else [folder / name]

    def files(self, places: list[Place]) -> list[File]:
        def file(place: Place) -> File:
            try:
                is_listed = place.is_remote and not place.is_on_web and len(places) > 1
                stat = self._listing(place.parent).stats.get(place.name) if is_listed else None
                stat = stat or place.stat()
            except RefusedError as error:
                raise DataError(str(error)) from None
            if stat is None or stat.is_folder:
                is_web_glob = place.is_on_web and "*" in place.path
                raise DataError(_WEB_GLOB if is_web_glob else _MISSING, place)
            return File(place, stat)

        is_on_web = any(place.is_on_web for place in places)
        return list(parallel_map(file, places, _ASKED_AT_ONCE) if is_on_web else map(file, places))


def _expanded(pattern: Place) -> list[str]:
    """The addresses that braces stand for, counted first since braceexpand builds them all."""
    counts = (
        abs(int(last) - int(first)) // max(int(step or 1), 1) + 1
        for first, last, step in _RANGE.findall(pattern.address)
    )
    parts = None
    if pattern.address.count("{") <= _MOST_BRACES and math.prod(counts) <= MAX_SHARDS:
        try:
            parts = list(itertools.islice(braceexpand.braceexpand(pattern.address), MAX_SHARDS + 1))
        except ValueError:  # unbalanced braces
            parts = [pattern.address]
    if parts is None or len(parts) > MAX_SHARDS:
        limit = f"{MAX_SHARDS:,} shards, or of {_MOST_BRACES} braces"
        raise DataError(f"it names more than the limit of {limit}", pattern)
    return parts
