"""Refuses a root whose folders are not classes, and names the folder to pass."""

from __future__ import annotations

import re
import warnings
from collections.abc import Collection

from jaxdata.errors import DataError
from jaxdata.sources import file_names, split_names
from jaxdata.sources.listing import list_folder

_IMAGES = re.compile(r"(jpeg|jpg)?(images?|imgs?)", re.IGNORECASE)
_ABOUT_IMAGES = re.compile(r"annot|mask|label|segment|trimap|^gt|ground.?truth", re.IGNORECASE)
_DEEPEST_WRAPPER = 8
_WAYS_OUT = "If its folders are classes, list them in classes=; for none, pass labeled=False"


def says_images(folder: str) -> bool:
    return bool(_IMAGES.fullmatch(folder))


def says_annotations(folder: str) -> bool:
    return bool(_ABOUT_IMAGES.search(folder))


def refuse_splits(root: str, classes: Collection[str]) -> None:
    folders = list_folder(root)[0]
    if (splits := list(split_names.among(root, folders))) and not set(splits) <= set(classes):
        raise DataError(
            f"this folder holds splits ({', '.join(splits)}), not classes. "
            f"Use jd.load(path, split=...), or pass its {splits[0]}/ folder",
            root,
        )
    if (splits := split_names.likely(root, folders)) and not set(splits) <= set(classes):
        raise DataError(
            f"its folders look like splits ({', '.join(splits)}), not classes. Pass one of them, "
            f"such as {root}/{splits[0]}. {_WAYS_OUT}",
            root,
        )


def refuse_wrappers(root: str, counts: dict[str, int], classes: Collection[str]) -> None:
    """`counts` has the number of images under each of its folders."""
    filled = [folder for folder, count in counts.items() if folder and count]
    if set(filled) <= set(classes):
        return
    images = filled if len(filled) == 1 else [name for name in filled if not says_annotations(name)]
    if len(images) != 1 or (len(filled) > 1 and not says_images(images[0])):
        return
    inner = _wrapped(f"{root}/{images[0]}", counts[images[0]])
    if inner or (says_images(images[0]) and len(counts) > 2):
        raise DataError(
            f"its examples are all in {images[0]}/, which is no class. "
            f"Pass {inner or f'{root}/{images[0]}'} to jd.load. {_WAYS_OUT}",
            root,
        )


def _wrapped(path: str, count: int) -> str | None:
    """The folder at or under `path` that has most of its `count` images in classes or splits."""
    for _ in range(_DEEPEST_WRAPPER):
        folders, files = list_folder(path)
        if not folders or 2 * sum(map(file_names.is_image, files)) >= count:
            break
        if len(folders) > 1 or split_names.among(path, folders):
            return path
        path = f"{path}/{folders[0]}"
    return None


def warn_of_variants(root: str, counts: dict[str, int]) -> None:
    """color/ and grey/, each with the same class folders, look just like classes with variants."""
    filled = [folder for folder, count in counts.items() if folder and count]
    if not 1 < len(filled) <= split_names.MOST_SPLITS:
        return
    first = list_folder(f"{root}/{filled[0]}")[0]
    if len(first) > 1 and all(list_folder(f"{root}/{name}")[0] == first for name in filled[1:]):
        warnings.warn(
            f"{root}: {', '.join(filled)} are taken as the classes, but each holds the same "
            f"folders, such as {first[0]}. Pass {root}/{filled[0]} if those are the classes, or "
            "list these in classes=",
            stacklevel=3,
        )
