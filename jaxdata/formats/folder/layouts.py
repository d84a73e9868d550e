"""How people lay out folders of images: as one tree, or as one for each split."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from jaxdata.errors import DataError
from jaxdata.formats.folder import accounting, tree
from jaxdata.formats.folder.classes import classes_of, way_to_ignore
from jaxdata.formats.folder.labelled import TABLE_OPTIONS, folder_as_it_lies
from jaxdata.formats.pack.manifest import Manifest, is_pack
from jaxdata.formats.pack.source import PackedSource
from jaxdata.formats.sequence_files import SequenceFileSource, is_sequence_file
from jaxdata.formats.splits import Folder, Spec, Splits
from jaxdata.sources.file_names import (
    IMAGE_SUFFIXES,
    named_in,
    says_annotations,
    says_images,
)
from jaxdata.sources.opening import Options
from jaxdata.system.places import Place


def in_one_split(folder: Folder) -> Splits:
    """A pack or a folder of SequenceFiles, as one split. train/ and val/ may each hold one."""
    if is_pack(folder.place, folder.files):
        classes = None
        with contextlib.suppress(DataError):  # it is raised as the pack is opened
            classes = Manifest.read(folder.place).classes
        return {"train": Spec(PackedSource, (folder.place,), classes=classes)}
    is_there = any(map(is_sequence_file, folder.files))
    return {"train": Spec(SequenceFileSource, (folder.place,))} if is_there else {}


def find(root: Folder, given: Mapping[str, Any]) -> Splits:
    """The splits of a tree of images. A tree without splits is the training split."""
    places, found = root.split_places(), {}
    forced = {"format": "folder"} if given.get("format") else {}
    if not places or ("train" in places and {*root.folders} <= {*(given.get("classes") or ())}):
        # It has no splits, or its classes only sound like splits.
        classes = _plain_classes(root, given)
        return {"train": Spec(folder_as_it_lies, (root.place, (), True), forced, classes=classes)}
    account_for(root.folders, root.place, places, given, IMAGE_SUFFIXES)
    for split, place in places.items():
        folder = Folder.at(place)
        above = [root.place / name for name in root.notes() if named_in(name) <= {split}]
        classes = _plain_classes(folder, given) if split == "train" else None
        is_first = split == "train" or "train" not in places
        spec = Spec(folder_as_it_lies, (place, above, is_first), forced, True, classes)
        found[split] = in_one_split(folder).get("train", spec)
    return found


def _plain_classes(folder: Folder, given: Mapping[str, Any]) -> list[str] | None:
    """A folder's classes, if its own folders plainly are those, so that it need not be scanned."""
    names = folder.folders
    has_other_labels = given.get("numeric_labels") or {*TABLE_OPTIONS} & {*given}
    if len(names) < 2 or any(map(says_images, names)) or has_other_labels:
        return None
    is_plain = not any(map(says_annotations, folder.inner(names[0]).folders))
    return classes_of(names, given.get("numeric_labels")) if is_plain else None


def account_for(
    names: list[str],
    root: Place,
    places: Mapping[str, Place],
    given: Mapping[str, Any],
    suffixes: tuple[str, ...],
) -> None:
    """Refuses a tree if one of the `names` at its top annotates its splits, or rivals one."""
    taken = {place.path.removeprefix(f"{root}/").partition("/")[0] for place in places.values()}
    others = [name for name in names if name not in taken]
    if not others or given.get("format") or given.get("fields") or not given.get("labeled", True):
        return
    whole = tree.scan(root, suffixes, Options.among(given).disk([root]))
    accounting.refuse_beside_splits(whole, others)
    for name in others:
        splits = named_in(name) & {*places}
        if splits and whole.counts.get(name) and not says_annotations(name):
            raise DataError(
                f"both {places[min(splits)].name} and {name} could be of one split. Pass the path "
                f"of one, and join several with jd.concat. {way_to_ignore(whole.files.names)}",
                root,
            )
