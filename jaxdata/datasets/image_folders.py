"""One split's folder of images: whether its labels come from its folders, a table or nowhere."""

from __future__ import annotations

import warnings
from posixpath import basename
from typing import Any

from jaxdata.datasets import label_tables
from jaxdata.datasets.layouts import Folder, Split
from jaxdata.errors import DataError
from jaxdata.fields import declared
from jaxdata.sources.base import Source
from jaxdata.sources.formats.folder import not_classes
from jaxdata.sources.formats.folder.source import FolderSource
from jaxdata.sources.formats.lists.records import Wanted
from jaxdata.sources.formats.lists.rows import UnlabelledError
from jaxdata.sources.labels import checked_classes
from jaxdata.sources.listing import list_folder
from jaxdata.sources.names import canonical


def open_images(folder: Folder, split: Split, **options: Any) -> Source:
    """Class folders win over a table, unless an option is about tables."""
    asked = {name: options.pop(name) for name in label_tables.OPTIONS if name in options}
    if not options.get("labeled", True):
        return FolderSource(folder.path, **options)
    if split.train is not None and "classes" not in options and not options.get("numeric_labels"):
        options["classes"] = _classes_of(Folder.at(split.train), asked)
    classes = [name.casefold() for name in checked_classes(options.get("classes")) or ()]
    tables = label_tables.find(folder.path, folder.files)
    if asked and not (tables or split.train):
        raise DataError(f"it holds no table for {', '.join(asked)}= to apply to", folder.path)
    is_stray = len(folder.folders) == 1 and canonical(folder.folders[0]).casefold() not in classes
    is_stray = is_stray and not options.get("numeric_labels")
    source = None
    if not folder.folders or (tables and (is_stray or asked)):
        source, tables = _labelled_by_table(folder, tables, asked, options), []
    elif is_stray and split.train is not None and classes and _is_flat(folder):
        source = FolderSource(folder.path, **{"labeled": False, **options})
    source = source or FolderSource(folder.path, **options)
    if source.labels is None or not asked:
        _warn_of_other_labels(source, tables + split.tables())
    return source


def _is_flat(folder: Folder) -> bool:
    """Whether it is a test split whose one folder holds the images, as in test/unknown/."""
    return (
        "test" in basename(folder.path).lower()
        and not (list_folder(f"{folder.path}/{folder.folders[0]}")[0])
    )


def _classes_of(train: Folder, asked: dict[str, Any]) -> list[str] | None:
    is_plain = len(train.folders) > 1 and not any(map(not_classes.says_images, train.folders))
    if is_plain and not asked:
        return train.folders
    if not (train.folders or label_tables.find(train.path, train.files)):
        return None
    with warnings.catch_warnings(action="ignore"):  # opening that split gives them
        return open_images(train, Split(train.path), **asked).classes


def _labelled_by_table(
    folder: Folder, tables: list[str], asked: dict[str, Any], options: dict[str, Any]
) -> Source | None:
    """None if its one folder is a class after all, as the table has no labels."""
    source = FolderSource(folder.path, **{**options, "labeled": False})
    if "label" in declared(options.get("fields")):
        return source
    found, doubts = {}, []
    for table in tables:
        try:
            found[table] = label_tables.read(table, source, Wanted.of(**asked))
        except UnlabelledError:
            continue
        except DataError as error:
            doubts.append(str(error))
    if len(found) == 1:
        source.labels, source.classes = found.popitem()[1]
        return source
    if found:
        doubts = [f"each of {list(found)} has labels. Read one with jd.load({min(found)!r})"]
    if doubts:
        advice = f"{doubts[0]}. For no labels, pass labeled=False"
        if asked:
            raise DataError(advice)
        if folder.folders and not source.fields:
            raise DataError(f"its one folder is no class, and {advice}", folder.path)
        warnings.warn(f"{folder.path} is opened without labels: {advice}", stacklevel=5)
    is_unlabelled = source.fields or (not folder.folders and "labeled" not in options)
    return source if is_unlabelled else None


def _warn_of_other_labels(source: Source, tables: list[str]) -> None:
    """Folders such as part_1/ and part_2/ are no classes if a table sorts the images otherwise."""
    for table in tables:
        if (way := label_tables.other_labels(table, source)) is None:
            continue
        if source.labels is None:
            problem, other_way = f"it is opened without labels, but {table} has", "labeled=False"
        else:
            problem = f"its folders are taken as the classes, but {table} gives other"
            other_way = "jd.FolderSource"
        warnings.warn(
            f"{source.path}: {problem} labels. For those, {way}; if not, use {other_way}",
            stacklevel=5,
        )
