"""A tree of class folders."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields import label
from jaxdata.formats.archives import is_archive, store_of
from jaxdata.formats.folder import classes as class_folders
from jaxdata.formats.folder import tree
from jaxdata.formats.tables.cells import DECIMALS
from jaxdata.formats.tables.sheets import TableSheet
from jaxdata.imaging.decode import reads_heic
from jaxdata.sources.file_names import HEIC_SUFFIXES, IMAGE_SUFFIXES, is_video
from jaxdata.sources.opening import FormatSource, Inventory, Options
from jaxdata.sources.store import Store
from jaxdata.sources.stores.files import Files
from jaxdata.sources.stores.videos import Videos
from jaxdata.system import checks, storage
from jaxdata.system.places import Place


class FolderSource(FormatSource):
    """The images at `root/<class>/**/<image>`, labelled by their class folders.

    By default the classes are the folders' names, sorted as text. With `labeled=False`, every
    image under `root` is an example. `fields` may name columns of a `metadata.jsonl` or
    `metadata.csv` in `root`, or "npy", "txt" or "json" for the file of that kind beside each image.
    With `image_column="npy"`, or False and a field of "npy", the `.npy` files are the examples.

    Example:
        >>> import jaxdata as jd
        >>> source = jd.FolderSource("photos/train")
        >>> len(source), source.classes
        (12, ['ant', 'bee', 'cat'])
        >>> source.names[4], int(source[4]["label"]), source[4]["image"].shape
        ('bee/001.jpg', 1, (47, 51, 3))

    Args:
        root: A local folder, or one on object storage.
        numeric_labels: Whether each folder's name is its label. By default it is if the folders
            are named 0 to n - 1.
        decimal: The decimal mark, "." or ",", if the numbers in `metadata.csv` could have either.
        **options: Those of every source, but for `label_column` and `first_label`; see `jd.load`.
    """

    def __init__(
        self,
        root: storage.PathLike | Place,
        *,
        numeric_labels: bool | None = None,
        decimal: str | None = None,
        **options: Any,
    ) -> None:
        own = Options.of(FolderSource, options, ("label_column", "first_label"))
        self.take(read_folder(scanned(own.place(root), own), own, numeric_labels, decimal), own)


def scanned(root: Place, options: Options) -> tree.Tree:
    """The tree of the files that are examples under these options: images, or `.npy` files."""
    checks.one_of("image_column", options.image_column, (None, False, "npy"))
    of_arrays = options.image_column == "npy" or (not options.has_images and "npy" in options.taken)
    return tree.scan(root, (".npy",) if of_arrays else IMAGE_SUFFIXES, options.disk([root]))


def read_folder(
    found: tree.Tree,
    options: Options,
    numeric_labels: bool | None = None,
    decimal: str | None = None,
    above: Sequence[Place] = (),
) -> Inventory:
    """The examples in a scanned tree. Its metadata may be among the tables `above` it."""
    checks.one_of("decimal", decimal, DECIMALS)
    checks.one_of("numeric_labels", numeric_labels, (None, True, False))
    files, root, labels = found.files, found.files.root, None
    borrows = options.labeled and not numeric_labels
    classes = options.known_classes() if borrows else options.classes
    keep, left_out = np.ones(files.count, np.bool_), _broken_links(found)
    refuse_heic(files)
    own = [
        root / name for name in found.others if "/" not in name and name[:9].lower() == "metadata."
    ]
    sheet = TableSheet.among(own, root, decimal) or TableSheet.among(above, root, decimal)
    kinds = {k: v for k, v in options.kinds.items() if not _lies_beside(v.column, files, sheet)}
    if kinds and sheet is None:
        raise DataError("fields= needs a metadata.jsonl or a metadata.csv in it", root)
    if sheet is not None:
        keep[sheet.files_of_fields(kinds, files.names)] = False
    if options.labeled and files.count:
        class_folders.refuse_splits(root, classes or ())
        class_folders.refuse_wrappers(root, found.counts, classes or ())
        class_folders.refuse_images_as_class(root, found.counts, classes or ())
        if classes is None:
            class_folders.refuse_loose_images(root, found.counts, files.names)
        if classes is None and files.names[-1].count("/") > 1:
            class_folders.refuse_variants(root, found.counts)
        numbers, classes = class_folders.label_by_folders(
            root, found.counts, classes, numeric_labels
        )
        keep &= numbers >= 0
        labels = label.Parsed(*label.checked_labels(numbers[keep], int(keep.sum()), classes))
        left_out += class_folders.left_out(
            "images in no class folder", files.names[: found.counts[""]]
        )
    if not keep.any():
        advice = 'For .npy files, pass image_column="npy", or image_column=False and fields=["npy"]'
        for name in [name for name in root.listing().files if is_archive(name)][:1]:
            advice = f"Unpack {name}, or pass it to jd.load if it holds all of the data"
        raise DataError(f"there are no images that can be read in this folder. {advice}", root)
    files = files if keep.all() else files.take(np.flatnonzero(keep))
    held = sheet.for_examples(files.names).settled(kinds, options) if sheet else {}
    store = store_for(files, options, [root])
    result = Inventory(
        store, [root], files.names, labels, classes, held, sheet=sheet, left_out=left_out
    )
    if labels and classes and classes != sorted(classes) and numeric_labels is None:
        result.former = None if options.classes else "numeric_labels=False"
    return result


def store_for(files: Files, options: Options, places: Sequence[Place]) -> Store:
    """The store for some files of the dataset at `places`, which are images or videos."""
    return videos_of(files, options, places) if is_video(files.names[0]) else store_of(files)


def videos_of(files: Files, options: Options, places: Sequence[Place]) -> Videos:
    if options.cache:
        raise ValueError(
            "cache= keeps images in memory, and does not apply to videos. Leave it out, or save "
            "the frames as images and pass those to jd.clips"
        )
    return Videos(files, options.disk(places))


def _lies_beside(column: Any, files: Files, sheet: TableSheet | None) -> bool:
    return files.may_have(column) and not (sheet and column in sheet.columns)


def _broken_links(found: tree.Tree) -> list[str]:
    """A line on the broken links. One without an extension may have been a class, and raises."""
    broken = [name for name, stamp in found.stamps.items() if not stamp]
    if lost := [name for name in broken if "." not in name.rpartition("/")[2]]:
        raise DataError(
            "this link leads nowhere. Mend it, or remove it", found.files.root / lost[0]
        )
    return class_folders.left_out("links that lead nowhere", broken)


def refuse_heic(files: Files) -> None:
    if not reads_heic() and re.search(rb"\.[hH][eE][iI][cCfF]\0", files.names.buffer):
        first = next(name for name in files.names if name.lower().endswith(HEIC_SUFFIXES))
        raise DataError("HEIC images need jaxdata's `heic` extra (pillow-heif)", files.root / first)
