"""A tree of class folders."""

from __future__ import annotations

import functools
import itertools
import re
import warnings
from collections.abc import Iterable, Sequence

import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields import Fields, declared
from jaxdata.imaging.decode import reads_heic
from jaxdata.sources import file_names
from jaxdata.sources.files import FileSource
from jaxdata.sources.formats.folder import metadata, not_classes, tree_cache
from jaxdata.sources.formats.lists.cells import DECIMALS
from jaxdata.sources.labels import MAX_CLASSES, checked_classes, checked_labels, numbered_classes
from jaxdata.sources.names import Names, canonical
from jaxdata.system import checks, storage


class FolderSource(FileSource):
    """Images at `root/<class>/**/<image>`.

    Args:
        root: A local folder, or one on object storage.
        classes: Class names in label order, such as the training set's. By default, the names
            of the folders, sorted as text.
        labeled: If false, every image under `root` is an example, with no label.
        numeric_labels: Each folder's name is its label: "0", "1", "2", "10".
        color: "rgb", "bgr", "gray", or "native" for each file's own depth and channels.
        exif: Turns images upright by their EXIF orientation.
        cache: Keeps "bytes" or "pixels" in memory.
        cache_dir: Where the listing of a large tree and the seek index are kept.
        fields: Columns of the `metadata.jsonl` or `metadata.csv` in `root`.
        decimal: "." or ",", where the numbers in `metadata.csv` do not tell.
    """

    def __init__(
        self,
        root: storage.PathLike,
        *,
        classes: Iterable[str] | None = None,
        labeled: bool = True,
        numeric_labels: bool = False,
        color: str = "rgb",
        exif: bool = True,
        cache: str | None = None,
        cache_dir: storage.PathLike | None = None,
        fields: Fields = None,
        decimal: str | None = None,
    ) -> None:
        super().__init__(root, color, exif, cache)
        checks.one_of("decimal", decimal, DECIMALS)
        self._cache_dir, kinds = cache_dir, declared(fields)
        self.classes = checked_classes(classes)
        if not storage.is_folder(self.path):
            problem = "this is a file; pass it to jd.load" if storage.exists(self.path) else ""
            raise DataError(problem or "there is no such folder", self.path)
        if labeled:
            not_classes.refuse_splits(self.path, self.classes or ())
        listing = tree_cache.index(self.path, cache_dir)
        self.names = Names(listing.names)
        self._warn_about("links that lead nowhere", [k for k, v in listing.stamps.items() if not v])
        keep = self._readable()
        if labeled:
            not_classes.refuse_wrappers(self.path, listing.counts, self.classes or ())
            if self.classes is None and self.names and self.names[-1].count("/") > 1:
                not_classes.warn_of_variants(self.path, listing.counts)
            labels = self._label(listing.counts, numeric_labels)
            keep &= labels >= 0
            self.labels, _ = checked_labels(labels[keep], int(keep.sum()), self.classes)
        if not keep.all():
            self.names = Names.of(itertools.compress(self.names, keep))
        if not self.names:
            raise DataError("there are no images that can be read in this folder", self.path)
        if kinds:
            if (file := metadata.find(self.path)) is None:
                raise DataError("fields= needs a metadata.jsonl or a metadata.csv in it", self.path)
            self._declare(metadata.read_fields(file, self.names, kinds, decimal))
        self._start_cache()

    @functools.cached_property
    def columns(self) -> Sequence[str]:
        file = metadata.find(self.path)
        return [] if file is None else metadata.column_names(file)

    def _readable(self) -> np.ndarray:
        keep = np.ones(len(self.names), np.bool_)
        if not reads_heic() and re.search(rb"\.[hH][eE][iI][cCfF]\0", self.names.buffer):
            keep[:] = [not name.lower().endswith(file_names.HEIC_SUFFIXES) for name in self.names]
            self._warn_about(
                "HEIC images, which need jaxdata's `heic` extra (pillow-heif)",
                list(itertools.compress(self.names, ~keep)),
            )
        return keep

    def _label(self, counts: dict[str, int], numeric: bool) -> np.ndarray:
        """Sets `classes` and returns each file's label, which is -1 outside any class folder."""
        folders = {canonical(folder): count for folder, count in counts.items() if folder}
        if len(folders) < len(counts) - 1:
            raise DataError("two class folders differ only in how accents are stored", self.path)
        if counts[""] and not any(folders.values()):
            raise DataError(
                "its images are not in class folders. Pass labeled=False to read them unlabelled, "
                "or pass the table that has their labels to jd.load",
                self.path,
            )
        self._warn_about("images that are in no class folder", self.names[: counts[""]])
        if numeric:
            numbers = {folder: self._number(folder) for folder in folders}
            self.classes = self.classes or numbered_classes(max(numbers.values(), default=0) + 1)
        else:
            if self.classes is None:
                self.classes = list(folders)
                self._warn_if_numbered(self.classes)
            numbers = {name: label for label, name in enumerate(self.classes)}
        if extra := [folder for folder in folders if folders[folder] and folder not in numbers]:
            raise DataError(
                f"it has classes that are not among those given: {_some(extra)}", self.path
            )
        if empty := [folder for folder in folders if not folders[folder] and folder in numbers]:
            message = f"{self.path}: empty class folders keep their label numbers: {_some(empty)}"
            warnings.warn(message, stacklevel=3)
        labels = [-1, *(numbers.get(folder, -1) for folder in folders)]
        return np.repeat(np.array(labels, np.int32), list(counts.values()))

    def _number(self, folder: str) -> int:
        if not (folder.isdecimal() and int(folder) < MAX_CLASSES):
            raise DataError(f"numeric_labels=True, but a folder is named {folder!r}", self.path)
        return int(folder)

    def _warn_if_numbered(self, classes: list[str]) -> None:
        if all(map(str.isdecimal, classes)) and classes != sorted(classes, key=int):
            warnings.warn(
                f"{self.path}: its numbered folders are sorted as text ({_some(classes)}), so "
                "labels differ from their names. Pass numeric_labels=True to use the numbers",
                stacklevel=4,
            )

    def _warn_about(self, what: str, names: list[str]) -> None:
        if names:
            warnings.warn(
                f"{self.path}: left out {len(names)} {what}: {_some(names)}", stacklevel=3
            )


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (", ..." if len(names) > 5 else "")
