"""A folder as `jd.load` opens it: with the labels of its folders, of a table in it, or none."""

from __future__ import annotations

import contextlib
import dataclasses
import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields import label
from jaxdata.fields.stored import PictureField
from jaxdata.formats.folder import accounting
from jaxdata.formats.folder.classes import way_to_ignore
from jaxdata.formats.folder.source import FolderSource, read_folder, scanned
from jaxdata.formats.tables.labels import parse_labels
from jaxdata.formats.tables.records import (
    Records,
    Wanted,
    first_lines,
    is_label_title,
    names_an_image,
)
from jaxdata.formats.tables.rows import (
    CLASS_COLUMNS,
    Rows,
    UnlabelledError,
    is_json,
    open_table,
    refuse_boxes,
)
from jaxdata.formats.tables.sheets import METADATA
from jaxdata.keys import Integers
from jaxdata.sources.file_names import is_list, says_images
from jaxdata.sources.join import join, normal_paths
from jaxdata.sources.names import Names
from jaxdata.sources.opening import Inventory, Options
from jaxdata.system.places import Place
from jaxdata.system.texts import canonical

TABLE_OPTIONS = ("path_column", "label_column", "label_separator", "encoding")

_SAYS_LABELS = re.compile("label|annot|class|list|truth|train|val|test", re.IGNORECASE)
_SAYS_SPLITS = re.compile("partition|split|fold", re.IGNORECASE)
_MOST_TABLES = 20  # more are notes on each image, such as captions or boxes
_GLANCE = 2000  # rows, of a table that is only compared with the folders


class _UntitledError(DataError):
    """A table has more columns, and no title says that one holds labels."""


def folder_as_it_lies(
    root: Place, above: Sequence[Place], is_train: bool, /, **given: Any
) -> FolderSource:
    """The source for a folder of images, after its other files have been accounted for.

    Class folders win over a table, unless an option is about tables. The files `above` lie beside
    the splits. With `format="folder"`, nothing is accounted for.
    """
    is_forced = given.pop("format", None) is not None
    asked = {name: given.pop(name) for name in TABLE_OPTIONS if name in given}
    own = {name: given.pop(name) for name in ("numeric_labels", "decimal") if name in given}
    options = Options.of(FolderSource, given)
    tree, unlabelled = scanned(root, options), dataclasses.replace(options, labeled=False)
    unlabelled.borrowed = options.borrowed

    def read(wanted: Options) -> Inventory:
        return read_folder(tree, wanted, above=above, **own)

    if not options.labeled:
        return FolderSource.of(read(options), options)
    folders, names = [folder for folder, n in tree.counts.items() if folder and n], tree.files.names
    is_stated = is_forced or bool(options.classes and {*options.classes} & {*folders})
    has_pictures = any(isinstance(kind, PictureField) for kind in options.kinds.values())
    is_of_image_files = options.has_images and not options.image_column
    if names and is_of_image_files and not (is_stated or has_pictures):
        accounting.refuse_unexplained(tree, options.taken)
        unread = [file.name for file in above if not tables_among(file.parent, [file.name])]
        accounting.refuse_files(above[0].parent if above else root, unread, names, len(folders))
    inside = tables_among(root, [name for name in tree.others if "/" not in name])
    outside = tables_among(above[0].parent, [file.name for file in above]) if above else []
    tables = [] if is_forced and not asked else inside + outside
    if asked and not tables and is_train:
        raise DataError(f"it holds no table for {', '.join(asked)}= to apply to", root)
    only_holds = len(folders) == 1 and says_images(folders[0]) and not options.classes
    may_be_class = len(folders) == 1 and not only_holds
    known = {name.casefold() for name in options.known_classes() or ()} if may_be_class else {}
    is_class = own.get("numeric_labels") or (folders and canonical(folders[0]).casefold() in known)
    is_lone = len(folders) == 1 and not is_class and (only_holds or not is_forced)
    is_sharded = not (is_stated or own.get("numeric_labels")) and accounting.is_sharded(tree)
    if folders and not is_lone and not is_sharded and not (asked and tables):
        source = FolderSource.of(read(options), options)
        for table in tables if not (is_stated and options.classes) else ():
            _refuse_other_labels(table, source, root)
    else:
        found = read(unlabelled)
        if "label" not in options.kinds:
            found.labels = _labels_in(tables, found, options, asked)
        if not found.labels and ("labeled" in given or (is_lone and known and not _is_test(root))):
            found = read(options)  # its one folder is a class after all, or the error says why not
        elif not found.labels and (is_lone or is_sharded):
            found.former = "labeled=True"
        source = FolderSource.of(found, options)
    if options.first_label and not tables:
        raise ValueError("first_label is for labels in a table, and this folder's are not")
    return source


def _is_test(root: Place) -> bool:
    """Whether this is a test split, whose one folder may be no class, as in test/unknown/."""
    return "test" in root.name.lower()


def tables_among(folder: Place, files: Sequence[str]) -> list[Place]:
    """The tables among a folder's `files` that may say something about each image."""
    names = [name for name in files if is_list(name) or name.lower() == "metadata.jsonl"]
    if len(names) > _MOST_TABLES:
        names = [name for name in names if not name.lower().endswith(".txt")][:_MOST_TABLES]
    return [folder / name for name in names if _is_about_images(folder / name, name)]


def _is_about_images(file: Place, name: str) -> bool:
    if "submission" in name.lower():  # Kaggle's, whose labels only show the form
        return False
    if re.search(r"label|annot|\.(csv|tsv|jsonl)$", name, re.IGNORECASE):
        return True
    with contextlib.suppress(DataError):
        lines = [line for line in first_lines(file, 20, Wanted()) if line.strip()]
        return 2 * sum(map(names_an_image, lines)) > len(lines)
    return False


def _labels_in(
    tables: list[Place], images: Inventory, options: Options, asked: dict[str, Any]
) -> label.Parsed | None:
    """The labels from the one table that has any, or None if none has."""
    found, doubts, names = {}, [], images.names or Names(b"")
    for table in tables:
        try:
            if not (asked or options.kinds):
                refuse_boxes(table, "utf-8-sig")
            found[table.path] = _read(table, images, options, Wanted.of(**asked))
        except UnlabelledError:
            continue
        except DataError as error:
            is_metadata = isinstance(error, _UntitledError) and table.name.lower() in METADATA
            if asked or (not is_metadata and accounting.is_about(table, names)):
                doubts.append(str(error))
    if len(found) == 1 and (asked or not doubts):
        return found.popitem()[1]
    if len(found) > 1:
        doubts = [f"each of {list(found)} has labels. Read one with jd.load({min(found)!r})"]
    if doubts:
        raise DataError(f"{doubts[0]}. For no labels, pass labeled=False")
    return None


def _read(file: Place, images: Inventory, options: Options, wanted: Wanted) -> label.Parsed:
    """The labels that a table gives `images`, in their order. Any doubt is an error."""
    rows, names, root = _rows(file, wanted, options), images.names or Names(b""), images.places[0]
    assert rows.labels is not None
    parsed = parse_labels(
        rows, rows.labels, options.known_classes(), wanted.label_separator, options.first_label
    )
    numbers, is_above = _match(rows, root, names), file.parent.path != root.path
    if is_above and (numbers < 0).all():
        raise UnlabelledError("it is about another split", file)
    if len(lacking := np.flatnonzero(numbers < 0)):
        some = f"{len(lacking)} of {len(names)} images"
        cause = f"{some} have no row of their own, such as {names[lacking[0]]!r}"
        call = _call_as_list(rows, root, names, numbers)
        raise DataError(f"{cause}. For only the images in it, use {call}" if call else cause, file)
    if (left := len(rows.paths) - len(numbers)) and not is_above:
        warnings.warn(f"{file}: left out {left} rows that name no image", stacklevel=6)
    (labels := parsed.labels[numbers]).flags.writeable = False  # type: ignore[index]
    return label.Parsed(labels, parsed.classes)


def _refuse_other_labels(file: Place, images: FolderSource, root: Place) -> None:
    """Refuses to take folders for classes if a table sorts the images otherwise."""
    try:
        rows = _rows(file, Wanted(), Options(), _GLANCE)
    except DataError:
        return
    assert images.labels is not None and images.names is not None and rows.labels is not None
    is_listed = (numbers := _match(rows, root, images.names)) >= 0
    own, listed = images.labels[is_listed], rows.labels.codes[numbers[is_listed]]
    pairs = np.unique(np.column_stack([own, listed]), axis=0)
    if not len(pairs) == len(np.unique(own)) == len(np.unique(listed)):
        call = _call_as_list(rows, root, images.names, numbers)
        way = f"use {call}" if call else f"pass label_column={(*rows.label_titles, 1)[0]!r}"
        cause = f"{file} gives other labels than its folders. For the table's, {way}"
        raise DataError(f"{cause}. {way_to_ignore(images.names)}", root)


def _rows(file: Place, wanted: Wanted, options: Options, most: int | None = None) -> Rows:
    """A table's rows with their labels, for which no column of a field is taken."""
    if is_json(file):
        taken = [c for c in options.taken if isinstance(c, str) and is_label_title(c)]
        return open_table(file, wanted.with_fields(taken)).rows(most)
    titles = Records(file, wanted).titles or []
    is_named = wanted.labels or file.name == CLASS_COLUMNS
    if len(titles) > 1 and not (is_named or any(map(is_label_title, {*titles} - {*options.taken}))):
        raise (UnlabelledError if options.taken else _UntitledError)(
            f"none of its columns is titled as labels are. Set label_column= to one of {titles}",
            file,
        )
    rows = open_table(file, wanted, options.known_classes() or ()).rows(most)
    if rows.labels is None or not any(rows.labels.first_rows()):
        raise UnlabelledError("it has only paths", file)
    says_labels = _SAYS_LABELS.search(file.name) and not _SAYS_SPLITS.search(file.name)
    if not (titles or is_named or says_labels):
        raise _UntitledError("neither a header nor its name says labels. Set label_column=1", file)
    return rows


def _match(rows: Rows, root: Place, names: Names) -> Integers:
    """For each image, the row whose path is the end of its own, or -1 if none is its alone."""
    paths, found = normal_paths(rows.paths), np.full(len(names), -1)
    depths = np.array([path.count("/") + 1 for path in paths])
    for depth in np.unique(depths).tolist():
        ends = Names.of("/".join(f"{root}/{name}".split("/")[-depth:]) for name in names)
        images = join(paths.take(own := np.flatnonzero(depths == depth)), ends)
        is_only = (images >= 0) & (np.bincount(images + 2)[images + 2] == 1)
        found[images[is_only]] = own[is_only]
    return found


def _call_as_list(rows: Rows, root: Place, names: Names, numbers: Integers) -> str | None:
    """The call that opens the table itself, if its paths all start from one folder."""
    paths = normal_paths(rows.paths)
    roots = {
        f"{root}/{names[image]}".rsplit("/", paths[numbers[image]].count("/") + 1)[0]
        for image in np.flatnonzero(numbers >= 0)[:_GLANCE].tolist()
    }
    if len(roots) != 1 or is_json(rows.file) or rows.file.outermost is not rows.file:
        return None
    given = "" if roots == {rows.file.parent.path} else f", root={roots.pop()!r}"
    return f"jd.load({rows.file.path!r}{given})"
