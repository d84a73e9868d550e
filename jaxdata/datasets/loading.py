"""`jd.load`: a dataset by its name, or by how its files are laid out."""

from __future__ import annotations

import contextlib
import difflib
import functools
import os
import warnings
from collections.abc import Mapping
from typing import Any

from jaxdata.datasets import named
from jaxdata.errors import DataError, RefusedError, UnknownOptionError
from jaxdata.fields.label import checked_classes, numbered_classes
from jaxdata.formats.discover import NowhereError, discover, open_spec
from jaxdata.formats.folder.labelled import folder_as_it_lies
from jaxdata.formats.lists import list_of_split
from jaxdata.formats.shards.paths import Paths
from jaxdata.formats.splits import Spec, Splits, checked_split, training_twins
from jaxdata.sources.base import Source
from jaxdata.sources.opening import Borrowed, Options
from jaxdata.system import storage
from jaxdata.system.outputs import DataPaths
from jaxdata.system.places import Place
from jaxdata.system.texts import canonical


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
    is_numbered = options.get("classes") or "classes" in found[wanted].options
    if len(found) == 1 and not is_numbered and isinstance(name_or_path, str | os.PathLike):
        return _opened_alone(Options.among(options).place(name_or_path), found[wanted], options)
    is_held_out = wanted != "train" and "train" in found
    if is_held_out and found[wanted].shares_classes and not is_numbered:
        find = functools.partial(_classes_of, found["train"], dict(options))
        options["classes"] = Borrowed(functools.cache(find))
    return open_spec(found[wanted], options)


load.__doc__ = (load.__doc__ or "").rstrip() + (Options.__doc__ or "").partition("Args:")[2]


def _opened_alone(place: Place, spec: Spec, options: dict[str, Any]) -> Source:
    """The only split at a path. One such as data/val takes the label numbers of data/train."""
    if next(training_twins(place), None) is None:
        return open_spec(spec, options)
    asked: list[bool] = []  # only a format that numbers names by itself asks for classes
    source = open_spec(spec, {**options, "classes": Borrowed(lambda: asked.append(True))})
    if not (asked and source.labels is not None and (own := source.classes)):
        return source
    twin, classes = _training_beside(place, options)
    # With no class in common, it is another task, as in few-shot learning.
    if classes[: len(own)] == own[: len(classes)] or {*own}.isdisjoint(classes):
        return source
    if extra := [name for name in own if name not in classes]:
        raise DataError(
            f"it has classes that {twin} lacks, such as {extra[0]!r}, so the two would number "
            "the others differently. Give both the same classes=, with all of the names",
            place,
        )
    source = open_spec(spec, {**options, "classes": Borrowed(lambda: classes)})
    source.former = "classes= set to the sorted names of its own classes"
    return source


def _training_beside(place: Place, options: dict[str, Any]) -> tuple[Place, list[str]]:
    """The training split that lies beside `place`, and its classes, which are empty if unknown."""
    for twin in training_twins(place):
        with contextlib.suppress(DataError, RefusedError, UnknownOptionError):
            if list(found := discover(twin, options)) == ["train"]:
                return twin, _classes_of(found["train"], options) or []
    return place, []


def _classes_of(train: Spec, options: dict[str, Any]) -> list[str] | None:
    """Training's classes, or None for a list's plain numbers, of which others may have more."""
    if train.classes:
        return list(map(canonical, train.classes))
    with warnings.catch_warnings(action="ignore"):  # they belong to whoever opens that split
        source = open_spec(train, {**options, "cache": None})
    is_plain = source.labels is not None and source.labels.ndim == 1
    is_numbered = source.classes == numbered_classes(len(source.classes or ()))
    return None if is_plain and is_numbered and train.open is list_of_split else source.classes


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
