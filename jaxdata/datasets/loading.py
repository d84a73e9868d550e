"""`jd.load`: a dataset by its name, or by how its files are laid out."""

from __future__ import annotations

import difflib
import os
from typing import Any

from jaxdata.datasets import named
from jaxdata.datasets.formats import FORMATS
from jaxdata.datasets.layouts import Folder, Openers
from jaxdata.errors import DataError
from jaxdata.sources import file_names
from jaxdata.sources.base import Source
from jaxdata.system import storage

_ARCHIVES = (".tar", ".tgz", ".tar.gz", ".tar.xz", ".tar.bz2", ".zip")


def load(name_or_path: storage.PathLike, *, split: str = "train", **options: Any) -> Source:
    """Opens one split of a named dataset, or of whatever is at a path.

    Args:
        name_or_path: A name such as "mnist" or "emnist/letters", or a file or folder. A folder
            that has a dataset's name is reached as "./mnist".
        split: "train", "val" (or "validation") or "test". Data without splits is "train".
        **options: For the source, such as `fields` or `color`. Named datasets also take
            `validation_size`, `limit`, `cache_dir`, `mirror`, `retries` and `progress`.
    """
    wanted = file_names.split_name(split)
    if wanted is None:
        raise ValueError(f'split must be "train", "val" or "test", not {split!r}')
    if isinstance(name_or_path, str) and name_or_path in named.NAMES:
        return named.load(name_or_path, wanted, **options)
    openers = _find(name_or_path)
    if wanted not in openers:
        hint = " Hold one out with jd.split." if len(openers) == 1 and wanted != "train" else ""
        raise DataError(f"it has no {wanted} split, only {list(openers)}.{hint}", name_or_path)
    return openers[wanted](**options)


def splits(name_or_path: storage.PathLike, **options: Any) -> list[str]:
    """The splits that `load` finds."""
    if isinstance(name_or_path, str) and name_or_path in named.NAMES:
        return named.splits(name_or_path, options.get("validation_size", 0))
    found = _find(name_or_path)
    return [split for split in ("train", "val", "test") if split in found]


def refuse_inside(target: storage.PathLike, dataset: storage.PathLike, split: Source) -> None:
    """Keeps output out of the `dataset` that `split` was loaded from."""
    # The other splits lie beside a folder of images, but a list's folder may hold anything.
    if split.path is None or split.holds(split.path):
        storage.refuse_inside(target, dataset)
    if split.holds(target):
        raise storage.inside_error(target, dataset)


def _find(name_or_path: storage.PathLike) -> Openers:
    if not os.fspath(name_or_path):
        raise ValueError("the dataset's name or path is empty")
    path = storage.absolute(name_or_path)
    folder = Folder.at(path) if storage.is_folder(path) else None
    if folder is None and not storage.exists(path):
        close = difflib.get_close_matches(os.fspath(name_or_path).lower(), named.NAMES, 6)
        names = ", ".join(close or named.NAMES)
        raise DataError(
            f"there is no such file, folder or dataset name (try {names})", name_or_path
        )
    for format in FORMATS.values():
        if found := format.in_file(path) if folder is None else format.in_folder(folder):
            return found
    is_archive = path.lower().endswith(_ARCHIVES)
    problem = "unpack this archive first" if is_archive else "its format is unknown"
    raise DataError(f"{problem}; see docs/sources.md for what can be loaded", path)
