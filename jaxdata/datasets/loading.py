"""`jd.load`: a dataset by its name, or by how its files are laid out."""

from __future__ import annotations

import difflib
import os
from collections.abc import Mapping
from typing import Any

from jaxdata.datasets import named, numbering
from jaxdata.errors import DataError, UnknownOptionError
from jaxdata.fields.label import checked_classes
from jaxdata.formats.discover import NowhereError, discover, open_spec
from jaxdata.formats.folder.labelled import folder_as_it_lies
from jaxdata.formats.shards.paths import Paths
from jaxdata.formats.splits import Splits, checked_split
from jaxdata.sources.base import Source
from jaxdata.sources.opening import Options
from jaxdata.system import storage
from jaxdata.system.outputs import DataPaths


def load(
    name_or_path: Paths, *, split: str = "train", format: str | None = None, **options: Any
) -> Source:
    """Returns the source for one split of a named dataset, or of whatever is at a path.

    The format is told from how the files are laid out. If that would leave annotations unread, or
    make classes of folders that are none, a `DataError` says why and what to pass. Labels have the
    training split's numbers in every split.

    Example:
        >>> import jaxdata as jd
        >>> train, val = jd.load("photos"), jd.load("photos", split="val")
        >>> train.format, train.classes, len(train), len(val)
        ('folder', ['ant', 'bee', 'cat'], 12, 6)
        >>> jd.load("photos", color="gray")[0]["image"].shape
        (40, 40, 1)

    Args:
        name_or_path: A name such as "mnist" or "emnist/letters", or a file or folder. A folder
            that has a dataset's name is reached as "./mnist". Shards may also be a glob, a
            range such as "{00000..00999}.tar", or a list.
        split: "train", "val" (or "validation") or "test". Data without splits is "train".
        format: One of "folder", "list", "coco", "yolo", "voc", "segmentation", "webdataset",
            "tfrecord", "parquet", "pack", "arrays", "idx", "cifar", "sequence" and "video". By
            default, the one that explains all of the images and annotations there.
        **options: Those of the format's own source, and those below, which every source takes.
            Named datasets also take `validation_size`, `limit`, `mirror`, `retries` and `progress`.
    """
    wanted, classes = checked_split(split), options.get("classes")
    if not isinstance(classes, Mapping | None):  # a dict has masks' colours
        options["classes"] = checked_classes(classes)  # a list, which several openers can read
    if isinstance(name_or_path, str) and name_or_path in named.NAMES:
        (source := named.load(name_or_path, wanted, **options)).format = "named"
        return source
    options |= {"format": format} if format else {}
    found = _find(name_or_path, options)
    if wanted not in found:
        if [spec.open for spec in found.values()] == [folder_as_it_lies]:
            (only,) = found.values()
            open_spec(only, {**options, "cache": None})  # its error may name the splits' folders
        hint = " Hold one out with jd.split." if len(found) == 1 and wanted != "train" else ""
        raise DataError(f"it has no {wanted} split, only {list(found)}.{hint}", name_or_path)
    spec = found[wanted]
    if options.get("classes") or (wanted == "train" and len(found) > 1):
        return open_spec(spec, options)
    if "train" in found and wanted != "train":
        return numbering.open_held_out(spec, found["train"], options)
    return numbering.open_alone(spec, name_or_path, options)


load.__doc__ = (load.__doc__ or "").rstrip() + (Options.__doc__ or "").partition("Args:")[2]


def load_with(wishes: dict[str, Any], name_or_path: Paths, **options: Any) -> Source:
    """The source that `load` gives, with those of the options in `wishes` that it takes."""
    try:
        return load(name_or_path, **{**wishes, **options})
    except UnknownOptionError as error:
        if error.option not in wishes.keys() - options.keys():
            raise
        known = {name: wish for name, wish in wishes.items() if name != error.option}
    return load_with(known, name_or_path, **options)


def splits(name_or_path: Paths, **options: Any) -> list[str]:
    """The splits that `load` finds."""
    if isinstance(name_or_path, str) and name_or_path in named.NAMES:
        return named.splits(name_or_path, options.get("validation_size", 0))
    found = _find(name_or_path, options)
    return [split for split in ("train", "val", "test") if split in found]


def data_paths(dataset: Paths, split: Source) -> DataPaths:
    """Where the `dataset` lies that `split` was loaded from."""
    is_path = isinstance(dataset, str | os.PathLike) and dataset not in named.NAMES
    given = [storage.absolute(dataset)] if is_path else []  # type: ignore[arg-type]
    # The other splits lie beside a folder of images, but a list's folder may hold anything.
    is_whole = split.path is None or split.holds(split.path)
    places = split.places() + (given if is_whole else [])
    return DataPaths(*([p for p in paths if not storage.is_remote(p)] for paths in (places, given)))


def _find(name_or_path: Paths, options: dict[str, Any]) -> Splits:
    if name_or_path == "":
        raise ValueError("the dataset's name or path is empty")
    try:
        return discover(name_or_path, options)
    except NowhereError:
        names = ", ".join(
            difflib.get_close_matches(str(name_or_path).lower(), named.NAMES, 6) or named.NAMES
        )
        raise DataError(
            f"there is no such file, folder or dataset name (try {names})", name_or_path
        ) from None
