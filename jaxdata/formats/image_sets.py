"""VOC's lists of the examples in each split."""

from __future__ import annotations

from typing import TypeVar

from jaxdata.errors import DataError
from jaxdata.system.places import Place

_T = TypeVar("_T")
_LISTS = ("train", "trainval", "default", "val", "test")


def image_sets(root: Place, task: str) -> dict[str, list[str]]:
    """Each split's names in `root/ImageSets/<task>`. Those of val and test are not in train."""
    folders = [root / name for name in root.listing().folders if name.lower() == "imagesets"]
    if not folders:
        return {}
    inner = [folders[0] / n for n in folders[0].listing().folders if n.lower() == task.lower()]
    folder, lists = (inner or folders)[0], {}
    for name in folder.listing().files:
        if (key := name.lower().removesuffix(".txt")) in _LISTS:
            lines = (folder / name).text().splitlines()
            lists[key] = list(dict.fromkeys(filter(None, map(str.strip, lines))))
    others = {name for split in ("val", "test") for name in lists.get(split, ())}
    train = lists.get("train") or lists.get("trainval") or lists.get("default") or []
    lists["train"] = [name for name in train if name not in others]
    if train and not lists["train"]:
        raise DataError("its lists for validation or testing hold every training image", folder)
    return {split: lists[split] for split in ("train", "val", "test") if lists.get(split)}


def of_split(found: dict[str, _T], split: str, path: Place) -> _T:
    """What was found for `split`, which the dataset at `path` must have."""
    if split not in found:
        raise DataError(f"it has no {split} split, only {list(found)}", path)
    return found[split]
