"""How people lay out folders of images: as one tree, or as one for each split."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from jaxdata.errors import DataError
from jaxdata.formats.folder import accounting, tree
from jaxdata.formats.folder.classes import in_label_order
from jaxdata.formats.folder.labelled import TABLE_OPTIONS, folder_as_it_lies
from jaxdata.formats.pack.manifest import is_pack
from jaxdata.formats.pack.source import PackedSource
from jaxdata.formats.sequence_files import SequenceFileSource, is_sequence_file
from jaxdata.formats.splits import Folder, Spec, Splits
from jaxdata.sources.file_names import (
    ANNOTATION_SUFFIXES,
    IMAGE_SUFFIXES,
    named_in,
    says_annotations,
    says_images,
)
from jaxdata.sources.opening import Options


def in_one_split(folder: Folder) -> Splits:
    """The formats that have no splits of their own, so that train/ and val/ may each hold one."""
    if is_pack(folder.place, folder.files):
        return {"train": Spec(PackedSource, (folder.place,))}
    is_there = any(map(is_sequence_file, folder.files))
    return {"train": Spec(SequenceFileSource, (folder.place,))} if is_there else {}


def find(root: Folder, given: Mapping[str, Any]) -> Splits:
    places, found = root.split_places(), {}
    forced = {"format": "folder"} if given.get("format") else {}
    if not places or ("train" in places and {*root.folders} <= {*(given.get("classes") or ())}):
        # Any folders only sound like splits.
        return {"train": Spec(folder_as_it_lies, (root.place, (), True), forced)}
    taken = {
        place.path.removeprefix(f"{root.place}/").partition("/")[0] for place in places.values()
    }
    others = [name for name in root.folders if name not in taken]
    if others and not forced and given.get("labeled", True) and not given.get("fields"):
        _account_for(others, root, places, Options.among(given))
    notes = [name for name in root.files if name.lower().endswith(ANNOTATION_SUFFIXES)]
    for split, place in places.items():
        folder = Folder.at(place)
        above = [root.place / name for name in notes if named_in(name) <= {split}]
        is_plain = len(folder.folders) > 1 and not any(map(says_images, folder.folders))
        is_plain = is_plain and not {*TABLE_OPTIONS} & {*given}
        is_plain = is_plain and not any(map(says_annotations, _first_inside(folder, split)))
        classes = in_label_order(folder.folders, given.get("numeric_labels")) if is_plain else None
        is_first = split == "train" or "train" not in places
        spec = Spec(folder_as_it_lies, (place, above, is_first), forced, True, classes)
        found[split] = in_one_split(folder).get("train", spec)
    return found


def _first_inside(folder: Folder, split: str) -> list[str]:
    """The folders in its first one. Only training's classes are lent, so no others are listed."""
    return folder.inner(folder.folders[0]).folders if split == "train" else []


def _account_for(
    others: list[str], root: Folder, places: Mapping[str, Any], options: Options
) -> None:
    """For the folders that lie beside the splits."""
    whole = tree.scan(root.place, IMAGE_SUFFIXES, options.disk([root.place]))
    accounting.refuse_beside_splits(whole, others)
    for name in others:
        if whole.counts.get(name) and not says_annotations(name) and named_in(name) & {*places}:
            place = places[min(named_in(name) & {*places})]
            cause = f"both {place.name} and {name} could be of one split. Pass the path of one"
            raise DataError(
                f"{cause}, and join several with jd.concat. {accounting.IGNORING}", root.place
            )
