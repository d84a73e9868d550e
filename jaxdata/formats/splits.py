"""What discovery finds for each split, and how people name the folders of splits."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from jaxdata.errors import DataError
from jaxdata.formats.folder.classes import splits_among
from jaxdata.sources.base import Source
from jaxdata.sources.file_names import ANNOTATION_SUFFIXES, is_image, split_name
from jaxdata.system.places import Place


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
