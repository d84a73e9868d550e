"""How people lay out the splits of a dataset in one folder: as folders, or as lists."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from etils import epath

from jaxdata.errors import DataError
from jaxdata.sources import file_names
from jaxdata.sources.base import Source
from jaxdata.sources.formats.folder.source import FolderSource
from jaxdata.sources.formats.lists.source import ListSource
from jaxdata.sources.labels import numbered_classes
from jaxdata.sources.listing import list_folder

Openers = dict[str, Callable[..., Source]]
Paths = dict[str, epath.Path]  # by split


class Folder(NamedTuple):
    path: epath.Path
    folders: list[str]
    files: list[str]

    @classmethod
    def at(cls, path: epath.Path) -> Folder:
        return cls(path, *list_folder(str(path)))


def is_list(name: str) -> bool:
    return name.lower().endswith((".txt", ".csv", ".tsv", ".lst", ".list"))


def by_split(path: epath.Path, stems: dict[str, str]) -> dict[str, str]:
    """The name that stands for each split, given the part of each name that tells."""
    found: dict[str, str] = {}
    for name, stem in stems.items():
        if (split := file_names.split_name(stem)) and found.setdefault(split, name) != name:
            raise DataError(f"both {found[split]} and {name} could be its {split} split", path)
    return found


def _paths_by_split(path: epath.Path, stems: dict[str, str]) -> Paths:
    return {split: path / name for split, name in by_split(path, stems).items()}


def _named_folders(folder: Folder) -> Paths:
    if (folder.path / ".train.partial").exists():
        raise DataError("it is still being prepared; run the same command again", folder.path)
    return _paths_by_split(
        folder.path, {name: name for name in file_names.split_folders(folder.folders)}
    )


def split_folders(folder: Folder) -> dict[str, tuple[epath.Path, epath.Path]]:
    """Each split's folder, and the folder whose classes it takes."""
    if parts := _named_folders(folder):
        return {split: (path, parts.get("train", path)) for split, path in parts.items()}
    labels = [file for file in filter(is_list, folder.files) if "label" in file.lower()]
    if labels and len(folder.folders) == 1:  # which would otherwise be read as the only class
        raise DataError(f"its labels seem to be in {labels[0]}; load that file", folder.path)
    return {"train": (folder.path, folder.path)}


def open_images(folder: Folder, train: epath.Path, **options: Any) -> Source:
    if not folder.folders:
        options.setdefault("labeled", False)
    elif folder.path != train and not options.get("numeric_labels"):
        options.setdefault("classes", list_folder(str(train))[0] or None)
    return FolderSource(folder.path, **options)


def split_lists(folder: Folder) -> Openers:
    """Class folders win. Lists give the labels where there are none, as in train.csv and train/."""
    parts = _named_folders(folder)
    if "train" in parts and list_folder(str(parts["train"]))[0]:
        return {}
    lists = _paths_by_split(
        folder.path, {file: file.rpartition(".")[0] for file in filter(is_list, folder.files)}
    )
    return {
        split: functools.partial(_open_list, split, lists, parts)
        for split in lists
        if "train" in lists
    }


def _open_list(split: str, lists: Paths, parts: Paths, **options: Any) -> Source:
    if split != "train" and "classes" not in options and options.get("labeled", True):
        classes = _open_list("train", lists, parts, **{**options, "cache": None}).classes
        if classes != numbered_classes(len(classes or ())):
            options["classes"] = classes
    if split in parts and "root" not in options:
        # Paths start either with the name of the split's folder, or inside it.
        name = parts[split].name.encode()
        if not re.search(rb"\b" + name + rb"[/\\]", lists[split].read_bytes()):
            options["root"] = parts[split]
    return ListSource(lists[split], **options)
