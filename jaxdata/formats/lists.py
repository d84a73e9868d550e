"""A text file or a table that lists images and their labels."""

from __future__ import annotations

import collections
import posixpath
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields.stored import PictureField
from jaxdata.formats.folder.source import store_for
from jaxdata.formats.tables.cells import DECIMALS
from jaxdata.formats.tables.labels import labels_of_folders, parse_labels
from jaxdata.formats.tables.records import (
    PATH_TITLES,
    ColumnName,
    Records,
    Wanted,
    is_label_title,
    title_key,
)
from jaxdata.formats.tables.rows import Rows, UnlabelledError, open_table, refuse_boxes
from jaxdata.formats.tables.sheets import TableSheet
from jaxdata.sources.join import SEVERAL, alike, normal_paths
from jaxdata.sources.names import Names
from jaxdata.sources.opening import FormatSource, Inventory, Options
from jaxdata.sources.stores.files import BESIDE, Files, listed
from jaxdata.system import checks, storage
from jaxdata.system.places import Place
from jaxdata.system.secrets import without_secrets


class MissingFileError(DataError):
    """The file that a list names in `row` is not there."""

    row = 0


class ListSource(FormatSource):
    """The images that a text file lists, as lines of `path label[,label...]` or as a CSV or TSV.

    The header, the separator and the columns are found from the first lines. A column is named by
    its title, or by its number from 0. With several labels for an image, `labels` has shape (n, k),
    and -1 fills up shorter rows. `label_column` may also list a column of 0 and 1 for each class.

    Example:
        >>> import pathlib
        >>> import jaxdata as jd
        >>> print(pathlib.Path("pets/labels.csv").read_text(), end="")
        file,label,age
        tom.jpg,cat,3
        rex.jpg,dog,7
        >>> source = jd.ListSource("pets/labels.csv", fields=["age"])
        >>> source.classes, source.labels.tolist(), int(source[1]["age"])
        (['cat', 'dog'], [0, 1], 7)

    Args:
        file: The list.
        root: What its paths are relative to. By default, the folder that the list is in.
        path_column: The column with paths.
        label_separator: What stands between several labels in one cell.
        encoding: The list's text encoding.
        decimal: The decimal mark, "." or ",", if the numbers in the fields could have either.
        labels_from_folders: Whether each image's class is the name of the folder that it is in.
        **options: Those of every source; see `jd.load`.
    """

    def __init__(
        self,
        file: storage.PathLike | Place,
        *,
        root: storage.PathLike | Place | None = None,
        path_column: ColumnName = None,
        label_separator: str | None = None,
        encoding: str = "utf-8-sig",
        decimal: str | None = None,
        labels_from_folders: bool = False,
        **options: Any,
    ) -> None:
        own = Options.of(ListSource, options)
        checks.one_of("decimal", decimal, DECIMALS)
        if labels_from_folders and (own.label_column is not None or not own.labeled):
            raise ValueError("labels_from_folders goes with neither label_column nor labeled=False")
        table, more = own.place(file), {"label_separator": label_separator, "encoding": encoding}
        labeled = own.labeled and not labels_from_folders
        path_column = own.image_column or None if path_column is None else path_column
        wanted = Wanted.of(path_column, own.label_column, labeled=labeled, **more)
        folder = table.parent if root is None else own.place(root)
        self.take(read_list(table, folder, own, wanted, decimal, labels_from_folders), own)


def read_list(
    file: Place,
    root: Place,
    options: Options,
    wanted: Wanted,
    decimal: str | None,
    by_folders: bool,
) -> Inventory:
    """The examples in a list whose paths start from `root`."""
    header = Records(file, wanted.with_fields(options.taken)).titles
    titles = [title.lower() for title in header or ()]
    kinds = {
        key: kind
        for key, kind in options.kinds.items()
        if str(kind.column).lower() in titles or str(kind.column).partition(".")[0] not in BESIDE
    }
    wanted = wanted.with_fields(column for kind in kinds.values() for column in kind.columns)
    classes = options.known_classes() if options.labeled else None
    table, labels = open_table(file, wanted, set(classes or ())), None
    if (rows := table.rows()).labels is not None:
        labels = parse_labels(
            rows, rows.labels, classes, wanted.label_separator, options.first_label
        )
    files = _files_of(root, rows)
    if b"://" in (names := files.names).buffer:
        names = Names.of(map(without_secrets, names))
    if by_folders:
        labels = labels_of_folders(rows, names, classes)
    sheet = TableSheet(file, wanted, decimal, root)
    sheet.columns = table.other_titles
    pictures = (rows.cells[k.column] for k in kinds.values() if isinstance(k, PictureField))
    # A list often lies in a project's own folder, beside the code and its output.
    places = [file, *_outermost(root, [names, *(normal_paths(Names.of(own)) for own in pictures)])]
    held = sheet.settled(kinds, options, rows)
    store = store_for(files, options, places)
    return Inventory(store, places, names, labels, held=held, sheet=sheet, path=root)


def _files_of(root: Place, rows: Rows) -> Files:
    """The file of each row, with its name spelt as its folder spells it."""
    paths = normal_paths(rows.paths)
    files, stats = listed(root, paths)
    found, numbers = Files.found(root, paths, files, stats)
    for row in np.flatnonzero(numbers < 0)[:1].tolist():
        if numbers[row] == SEVERAL:
            raise rows.error(f"{rows.paths[row]!r} could be any of {alike(paths[row], files)}", row)
        error = MissingFileError(
            f"there is no file {rows.paths[row]!r} in {root}. If the images are elsewhere, "
            "set root=; if this is not a path, set path_column=",
            rows.locate(row),
        )
        error.row = row
        raise error
    return found


def _outermost(root: Place, paths: Iterable[Names]) -> list[Place]:
    """The folders that hold the images: the deepest common one under each folder of `root`."""
    groups = collections.defaultdict(list)
    for folder in {p.rpartition("/")[0] for own in paths for p in own} if root.is_on_disk else ():
        if not storage.is_remote(folder):
            top = posixpath.relpath(path := (root / folder).path, root.path).partition("/")[0]
            groups[path if top == ".." else top].append(path)
    return [Place(posixpath.commonpath(group)) for group in groups.values()]


def list_of_split(
    file: Place, roots: Sequence[Place], train: Place | None, **options: Any
) -> ListSource:
    """A split's list, with the first of `roots` that has its images.

    `train` is training's list, or None if this is that list. The others may lack labels.
    """

    def opened(**changed: Any) -> ListSource:
        errors = []
        for root in roots:
            try:
                return ListSource(file, **{"root": root, **options, **changed})
            except MissingFileError as error:
                errors.append(error)
        raise max(errors, key=lambda error: error.row)

    if not {"labeled", "label_column", "fields"} & {*options}:
        refuse_boxes(file, options.get("encoding", "utf-8-sig"))
    if train is None or not options.get("labeled", True) or options.get("labels_from_folders"):
        return opened()
    how = {"encoding": options.get("encoding", "utf-8-sig")}
    titles = Records(file, Wanted(False, options.get("path_column"), **how)).titles
    wanted = Wanted.of(options.get("path_column"), options.get("label_column"), **how)
    # A column that holds no labels in training's table holds none in this one.
    taken = Options(fields=options.get("fields")).taken
    others = open_table(train, wanted.with_fields(taken)).other_titles
    # Nor does a column that training's table lacks, unless its title says so.
    known = Records(train, wanted).titles
    new = {title for title in titles or () if known and title not in known}
    others += [t for t in new if not (is_label_title(t) or PATH_TITLES.fullmatch(title_key(t)))]
    try:
        if not titles or len({*titles} - {"", *others}) > 1:
            return opened()
    except UnlabelledError:
        if "labeled" in options:
            raise
    return opened(labeled=False, label_column=None)
