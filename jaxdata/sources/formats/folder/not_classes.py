"""Refuses a root whose folders are not classes, and names the folder to pass."""

from __future__ import annotations

import re
from collections.abc import Collection

from jaxdata.errors import DataError
from jaxdata.sources import file_names
from jaxdata.sources.listing import list_folder

_IMAGES = re.compile(r"(jpeg|jpg)?(images?|imgs?)", re.IGNORECASE)
_ABOUT_IMAGES = re.compile(r"annot|mask|label|segment|trimap|^gt|ground.?truth", re.IGNORECASE)
_WAYS_OUT = "If its folders are classes, list them in classes=; for none, pass labeled=False"


def refuse_splits(root: str, classes: Collection[str]) -> None:
    folders = list_folder(root)[0]
    if (splits := list(file_names.split_folders(folders))) and not set(splits) <= set(classes):
        raise DataError(
            f"this folder holds splits ({', '.join(splits)}), not classes. "
            f"Use jd.load(path, split=...), or pass its {splits[0]}/ folder",
            root,
        )
    if (splits := file_names.like_splits(folders)) and not set(splits) <= set(classes):
        raise DataError(
            f"its folders {', '.join(splits)} look like splits, not classes. Pass one of them, "
            f"such as {root}/{splits[0]}. {_WAYS_OUT}",
            root,
        )


def refuse_wrappers(root: str, counts: dict[str, int], classes: Collection[str]) -> None:
    """`counts` has the number of images under each of its folders."""
    filled = [folder for folder, count in counts.items() if folder and count]
    images = [folder for folder in filled if not _ABOUT_IMAGES.search(folder)]
    if len(filled) == 1:
        images = filled
    if len(images) != 1 or set(filled) <= set(classes):
        return
    is_named = bool(_IMAGES.fullmatch(images[0]))
    if len(filled) > 1 and not is_named:
        return
    folders, files = list_folder(inner := f"{root}/{images[0]}")
    is_wrapper = len(folders) > 1 and not any(map(file_names.is_image, files))
    is_wrapper = is_wrapper or bool(file_names.split_folders(folders))
    if is_wrapper or (is_named and len(counts) > 2):
        raise DataError(
            f"its examples are all in {images[0]}/, which is no class. Pass {inner} to jd.load. "
            + _WAYS_OUT,
            root,
        )
