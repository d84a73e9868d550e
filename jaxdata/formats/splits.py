"""What discovery finds for each split, and how people name and list their splits."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from jaxdata.errors import DataError
from jaxdata.formats.folder.classes import splits_among
from jaxdata.sources.base import Source
from jaxdata.sources.file_names import (
    ANNOTATION_SUFFIXES,
    SPLIT_WORD,
    is_image,
    split_in_path,
    split_name,
)
from jaxdata.system.places import Place

_T = TypeVar("_T")
_NAMES_OF_SPLIT = 3  # at the end of a path, as in val/annotations/instances.json
_LISTS = ("train", "trainval", "default", "val", "test")


class Spec(NamedTuple):
    """How to open one split: `open(*arguments, **options)`, with the user's options too.

    Attributes:
        shares_classes: Whether its labels, if they are names, take the training split's numbers.
        classes: Its classes, where its folders tell them without its being opened.
    """

    open: Callable[..., Source]
    arguments: tuple[Any, ...]
    options: Mapping[str, Any] = {}
    shares_classes: bool = False
    classes: list[str] | None = None


Splits = dict[str, Spec]


class Folder(NamedTuple):
    """A folder on a disk, in a bucket or in an archive, which has been listed."""

    place: Place
    folders: list[str]
    files: list[str]

    @classmethod
    def at(cls, place: Place) -> Folder:
        folders, files, broken, _ = place.listing()
        return cls(place, folders, files + broken)

    def inner(self, name: str) -> Folder:
        return Folder.at(self.place / name)

    def notes(self) -> list[str]:
        """The files in it that may be annotations."""
        return [name for name in self.files if name.lower().endswith(ANNOTATION_SUFFIXES)]

    def split_folders(self) -> dict[str, str]:
        """The name of each split's folder in it."""
        return by_split(self.place, splits_among(self.place, self.folders))

    def split_places(self) -> dict[str, Place]:
        """Each split's folder, or the one of the same name inside it, as in train/train/."""
        if self.place.is_on_disk and (self.place / ".train.partial").exists():
            raise DataError("it is still being prepared; run the same command again", self.place)
        places = {}
        for split, name in self.split_folders().items():
            own = self.inner(name) if (self.place / name / name).is_folder() else None
            is_wrapper = own and len(own.folders) == 1 and not any(map(is_image, own.files))
            places[split] = self.place / name / name if is_wrapper else self.place / name
        return places


def by_split(path: Place, stems: dict[str, str]) -> dict[str, str]:
    """The file or folder of each split. `stems` has the part of each name that may be a split."""
    found: dict[str, str] = {}
    for name, stem in stems.items():
        if (split := split_name(stem)) and found.setdefault(split, name) != name:
            raise DataError(f"both {found[split]} and {name} could be its {split} split", path)
    return found


def checked_split(split: str) -> str:
    if (known := split_name(split)) is None:
        raise ValueError(f'split must be "train", "val" or "test", not {split!r}')
    return known


def of_split(found: dict[str, _T], split: str, path: object) -> _T:
    """What was found for `split`, which the dataset at `path` must have."""
    if split not in found:
        raise DataError(f"it has no {split} split, only {list(found)}", path)
    return found[split]


def training_twins(place: Place) -> Iterator[Place]:
    """The paths that training could have, if the end of `place`'s path names another split."""
    path, above = place.name, place.parent
    for _ in range(0 if place.is_on_web else _NAMES_OF_SPLIT):
        if (split := split_in_path(path)) == "train":
            return
        for word in ("train", "Train", "training") if split else ():
            yield above / SPLIT_WORD.sub(word, path)
        path, above = f"{above.name}/{path}", above.parent


def training_twin(place: Place) -> Place | None:
    """The first of the `training_twins` that exists."""
    return next((twin for twin in training_twins(place) if twin.exists()), None)


def image_sets(root: Place, task: str) -> dict[str, list[str]]:
    """Each split's names in VOC's `root/ImageSets/<task>`. Train has none of the others'."""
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
