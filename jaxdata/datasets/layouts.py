"""How people lay out the splits of a dataset in one folder: as folders, or as lists."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from posixpath import basename, dirname
from typing import Any, NamedTuple

import numpy as np

from jaxdata.datasets import label_tables
from jaxdata.errors import DataError
from jaxdata.fields import declared
from jaxdata.sources import file_names
from jaxdata.sources.base import Source
from jaxdata.sources.formats.folder.source import FolderSource
from jaxdata.sources.formats.lists.records import Records, Wanted
from jaxdata.sources.formats.lists.rows import UnlabelledError
from jaxdata.sources.labels import checked_classes, numbered_classes
from jaxdata.sources.listing import list_folder
from jaxdata.sources.names import canonical
from jaxdata.system import storage

Openers = dict[str, Callable[..., Source]]
Paths = dict[str, str]  # by split


class Folder(NamedTuple):
    path: str
    folders: list[str]
    files: list[str]

    @classmethod
    def at(cls, path: str) -> Folder:
        return cls(path, *list_folder(path))


def by_split(path: str, stems: dict[str, str]) -> dict[str, str]:
    """The name that stands for each split, given the part of each name that tells."""
    found: dict[str, str] = {}
    for name, stem in stems.items():
        if (split := file_names.split_name(stem)) and found.setdefault(split, name) != name:
            raise DataError(f"both {found[split]} and {name} could be its {split} split", path)
    return found


def _named_folders(folder: Folder) -> Paths:
    if storage.exists(f"{folder.path}/.train.partial"):
        raise DataError("it is still being prepared; run the same command again", folder.path)
    names = by_split(folder.path, file_names.split_folders(folder.folders))
    return {split: _unwrapped(f"{folder.path}/{name}") for split, name in names.items()}


def _unwrapped(path: str) -> str:
    """An archive unpacked into a folder of its own name gives train/train/."""
    if not storage.is_folder(inner := f"{path}/{basename(path)}"):
        return path
    folders, files = list_folder(path)
    return path if len(folders) > 1 or any(map(file_names.is_image, files)) else inner


def split_folders(folder: Folder) -> dict[str, tuple[str, str | None]]:
    """Each split's folder, and the training folder whose classes it takes."""
    parts = _named_folders(folder)
    return {
        split: (path, None if split == "train" else parts.get("train"))
        for split, path in (parts or {"train": folder.path}).items()
    }


def open_images(folder: Folder, train: str | None, **options: Any) -> Source:
    """Labelled by its class folders, or else by a table that lies in it."""
    if not options.get("labeled", True) or options.get("numeric_labels"):
        return FolderSource(folder.path, **{"labeled": bool(folder.folders), **options})
    if train is not None and "classes" not in options:
        options["classes"] = _classes_of(Folder.at(train))
    classes = checked_classes(options.get("classes"))
    tables = label_tables.find(folder.path, folder.files)
    is_stray = len(folder.folders) == 1 and canonical(folder.folders[0]) not in (classes or ())
    if not folder.folders or (is_stray and tables):
        if (source := _labelled_by_table(folder, tables, options)) is not None:
            return source
    elif is_stray and train is not None and classes and _is_flat(folder):
        return FolderSource(folder.path, **{"labeled": False, **options})
    source = FolderSource(folder.path, **options)
    _warn_of_other_labels(source, tables)
    return source


def _is_flat(folder: Folder) -> bool:
    """Whether it is a test split whose one folder holds the images, as in test/unknown/."""
    return (
        "test" in basename(folder.path).lower()
        and not (list_folder(f"{folder.path}/{folder.folders[0]}")[0])
    )


def _classes_of(train: Folder) -> list[str] | None:
    if len(train.folders) > 1 or not label_tables.find(train.path, train.files):
        return train.folders or None
    with warnings.catch_warnings(action="ignore"):  # opening that split gives them
        return _named_classes(open_images(train, None))


def _named_classes(source: Source) -> list[str] | None:
    """Another split may have a number that this one lacks."""
    return None if source.classes == numbered_classes(len(source.classes or ())) else source.classes


def _labelled_by_table(folder: Folder, tables: list[str], options: dict[str, Any]) -> Source | None:
    """None if its one folder is a class after all, as the table has no labels."""
    source = FolderSource(folder.path, **{**options, "labeled": False})
    if "label" in declared(options.get("fields")):
        return source
    roots = [folder.path, *(f"{folder.path}/{name}" for name in folder.folders)]
    found, doubts = {}, []
    for table in tables:
        try:
            found[table] = label_tables.read(table, source, roots, source.classes)
        except UnlabelledError:
            continue
        except DataError as error:
            doubts.append(f"{error}. If it has the labels, read it with jd.load({table!r}, ...)")
    if len(found) == 1:
        source.labels, source.classes = found.popitem()[1]
        return source
    if found:
        doubts = [f"each of {list(found)} has labels. Read one with jd.load({min(found)!r})"]
    if doubts and not source.fields:
        advice = f"{doubts[0]}; otherwise pass labeled=False"
        if folder.folders:
            raise DataError(f"its one folder is no class, and {advice}", folder.path)
        warnings.warn(f"{folder.path} is opened without labels: {advice}", stacklevel=5)
    is_unlabelled = source.fields or (not folder.folders and "labeled" not in options)
    return source if is_unlabelled else None


def _warn_of_other_labels(source: Source, tables: list[str]) -> None:
    """Folders such as part_1/ and part_2/ are no classes if a table sorts the images otherwise."""
    for table in tables if source.labels is not None else ():
        try:
            labels, _ = label_tables.read(table, source, [str(source.path)], None)
        except DataError:
            continue
        pairs = np.unique(np.column_stack([np.asarray(source.labels), labels]), axis=0)
        if len(pairs) > len(np.unique(pairs[:, 0])):
            warnings.warn(
                f"{source.path}: its folders are taken as the classes, but {basename(table)} gives "
                f"other labels. For those, use jd.load({table!r}); for these, jd.FolderSource",
                stacklevel=5,
            )


def split_lists(folder: Folder) -> Openers:
    """Class folders win. Lists give the labels where there are none, as in train.csv and train/."""
    stems = {file: file.rpartition(".")[0] for file in filter(file_names.is_list, folder.files)}
    parts = _named_folders(folder)
    train = parts.get("train", "")
    if file_names.split_name(basename(train)) and list_folder(train)[0]:
        return {}
    lists = {split: f"{folder.path}/{n}" for split, n in by_split(folder.path, stems).items()}
    return {
        split: functools.partial(_open_list, split, lists, parts)
        for split in lists
        if "train" in lists
    }


def _open_list(split: str, lists: Paths, parts: Paths, **options: Any) -> Source:
    file = lists[split]
    # Paths start either inside the split's folder, or with its name.
    roots = [parts[split]] if split in parts and "root" not in options else []
    open_as = functools.partial(label_tables.open_list, file, [*roots, dirname(file)])
    if split == "train" or not options.get("labeled", True):
        return open_as(**options)
    train = _open_list("train", lists, parts, **{**options, "cache": None})
    options.setdefault("classes", _named_classes(train))
    wanted = Wanted(
        False, options.get("path_column"), encoding=options.get("encoding", "utf-8-sig")
    )
    titles = Records(file, wanted).titles
    # With a header that has only training's other columns, none of them is a label.
    if (
        not titles
        or len({*titles} - {"", *train.columns}) > 1
        or options.get("labels_from_folders")
    ):
        try:
            return open_as(**options)
        except UnlabelledError:
            if "labeled" in options:
                raise
    return open_as(**{**options, "labeled": False, "label_column": None})
