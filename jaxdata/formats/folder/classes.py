"""Tells class folders from splits, wrappers and annotations, and turns their names into labels."""

from __future__ import annotations

import collections
import warnings
from collections.abc import Collection, Sequence

import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields.label import MAX_CLASSES, Labels, in_label_order, numbered_classes
from jaxdata.sources.file_names import (
    SPLIT_WORD,
    is_image,
    is_video,
    named_in,
    says_annotations,
    says_images,
    split_name,
    split_of,
)
from jaxdata.system.places import Place
from jaxdata.system.texts import canonical

_MOST_SPLITS = 6  # a root with more folders holds classes
_DEEPEST_WRAPPER = 8
_FEW_LOOSE = 8  # images beside the class folders, such as the pictures of a README
_WAYS_OUT = "If its folders are classes, list them in classes=; for none, pass labeled=False"


def way_to_ignore(examples: Sequence[str]) -> str:
    """The sentence that tells how to open a tree of these files in spite of a refusal."""
    format = "video" if examples and is_video(examples[0]) else "folder"
    return f'To take it as it is and ignore that, pass format="{format}"'


def splits_among(root: Place, folders: list[str]) -> dict[str, str]:
    """The folders of `root` that are splits and not classes, each with our name for its split."""
    plain = {folder: split for folder in folders if (split := split_name(folder))}
    # One such name among others is a class: CIFAR-100 has pictures of trains.
    if len(plain) > 1 or len(folders) == 1:
        return plain
    # Splits may also differ only in that word, as training_set and test_set do.
    alike: dict[tuple[str, str], dict[str, str]] = collections.defaultdict(dict)
    for folder in folders if len(folders) <= _MOST_SPLITS else ():
        for word in SPLIT_WORD.finditer(folder):
            before, after = folder[: word.start()], folder[word.end() :]
            alike[before.lower(), after.lower()][folder] = split_of(word)
    groups = [(rest, group) for rest, group in alike.items() if {*group.values()} > {"train"}]
    is_sure = len(groups) == 1 and (any(groups[0][0]) or _likely_splits(root, folders))
    return groups[0][1] if is_sure else {}


def _likely_splits(root: Place, folders: list[str]) -> list[str]:
    """The folders that look like splits, whatever else their names hold, with training's first."""
    named = {folder: splits for folder in folders if (splits := named_in(folder))}
    ordered = sorted(named, key=lambda folder: "train" not in named[folder])
    if len(folders) > _MOST_SPLITS or not named or "train" not in named[ordered[0]]:
        return []
    has_other_split = set().union(*named.values()) != {"train"}
    if not has_other_split and (len(folders) == 1 or not split_name(ordered[0])):
        return []
    inner, files, *_ = (root / ordered[0]).listing()
    if len(inner) > 1 and not any(map(is_image, files)):
        return ordered
    # A plain folder of images beside them is a class, as bus is beside bullet_train and test_tube.
    others = (folder for folder in folders if folder not in named and not _ends_in_year(folder))
    has_classes = any(any(map(is_image, (root / other).listing().files)) for other in others)
    return ordered if has_other_split and not has_classes else []


def _ends_in_year(folder: str) -> bool:
    return folder[-4:].isdecimal()  # as COCO's unlabeled2017 does


def refuse_splits(root: Place, classes: Collection[str]) -> None:
    folders = root.listing().folders
    if (splits := list(splits_among(root, folders))) and not set(splits) <= set(classes):
        raise DataError(
            f"this folder holds splits ({', '.join(splits)}), not classes. "
            f"Use jd.load(path, split=...), or pass its {splits[0]}/ folder",
            root,
        )
    if (splits := _likely_splits(root, folders)) and not set(splits) <= set(classes):
        raise DataError(
            f"its folders look like splits ({', '.join(splits)}), not classes. Pass one of them, "
            f"such as {(root / splits[0]).as_argument}. {_WAYS_OUT}",
            root,
        )


def refuse_wrappers(root: Place, counts: dict[str, int], classes: Collection[str]) -> None:
    """Refuses a root whose one folder of images holds the classes or the splits.

    `counts` has the number of images under each of the root's folders.
    """
    filled = [folder for folder, count in counts.items() if folder and count]
    if set(filled) <= set(classes):
        return
    images = filled if len(filled) == 1 else [name for name in filled if not says_annotations(name)]
    if len(images) != 1 or (len(filled) > 1 and not says_images(images[0])):
        return
    if inner := _wrapped(root / images[0], counts[images[0]]):
        raise DataError(
            f"its examples are all in {images[0]}/, which is no class. "
            f"Pass {inner.as_argument} to jd.load. {_WAYS_OUT}",
            root,
        )


def refuse_images_as_class(root: Place, counts: dict[str, int], classes: Collection[str]) -> None:
    """Refuses images/ as a class if the other folders hold annotations, or no images."""
    rest = [name for name, count in counts.items() if name and count and not says_annotations(name)]
    if len(counts) > 2 and len(rest) == 1 and says_images(rest[0]) and rest[0] not in classes:
        cause = f"its examples are all in {rest[0]}/, which is no class"
        raise DataError(
            f"{cause}. Pass {(root / rest[0]).as_argument} to jd.load. {_WAYS_OUT}", root
        )


def _wrapped(path: Place, count: int) -> Place | None:
    """The folder at or under `path` that has most of its `count` images in classes or splits."""
    for _ in range(_DEEPEST_WRAPPER):
        folders, files, *_ = path.listing()
        if not folders or 2 * sum(map(is_image, files)) >= count:
            break
        if len(folders) > 1 or splits_among(path, folders):
            return path
        path = path / folders[0]
    return None


def refuse_variants(root: Place, counts: dict[str, int]) -> None:
    """Refuses folders such as color/ and grey/, which may each hold the same class folders."""
    filled = [folder for folder, count in counts.items() if folder and count]
    if not 1 < len(filled) <= _MOST_SPLITS:
        return
    first = (root / filled[0]).listing().folders
    if len(first) > 1 and all((root / name).listing().folders == first for name in filled[1:]):
        raise DataError(
            f"{', '.join(filled)} each hold the same folders, such as {first[0]}. Pass "
            f"{(root / filled[0]).as_argument} if those are the classes. {_WAYS_OUT}",
            root,
        )


def refuse_loose_images(root: Place, counts: dict[str, int], names: Sequence[str]) -> None:
    if 0 < counts[""] < len(names) and counts[""] > min(_FEW_LOOSE, len(names) / 3):
        cause = f"{counts['']:,} of its images, such as {names[0]}, are in no class folder"
        raise DataError(f"{cause}. To leave them out, list the classes in classes=", root)


def classes_of(folders: Sequence[str], numeric: bool | None) -> list[str]:
    """Class folders in label order. With `numeric_labels=False`, numbers sort as text too."""
    return in_label_order(folders) if numeric is None else list(folders)


def label_by_folders(
    root: Place,
    counts: dict[str, int],
    classes: list[str] | None,
    numeric: bool | None,
) -> tuple[Labels, list[str]]:
    """Each file's label, which is -1 outside any class folder, and the classes.

    `counts` has how many files lie under each folder, in order, after those under "".
    """
    folders = {canonical(folder): count for folder, count in counts.items() if folder}
    if len(folders) < len(counts) - 1:
        raise DataError("two class folders differ only in how accents are stored", root)
    if counts[""] and not any(folders.values()):
        raise DataError(
            "its images are not in class folders. Pass labeled=False to read them unlabelled, "
            "or pass the table that has their labels to jd.load",
            root,
        )
    if numeric:
        numbers = {folder: _number(root, folder) for folder in folders}
        classes = classes or numbered_classes(max(numbers.values(), default=0) + 1)
    else:
        classes = classes or classes_of(list(folders), numeric)
        numbers = {name: label for label, name in enumerate(classes)}
    if extra := [folder for folder in folders if folders[folder] and folder not in numbers]:
        raise DataError(f"it has classes that are not among those given: {_some(extra)}", root)
    if empty := [folder for folder in folders if not folders[folder] and folder in numbers]:
        message = f"{root}: empty class folders keep their label numbers: {_some(empty)}"
        warnings.warn(message, stacklevel=3)
    labels = [-1, *(numbers.get(folder, -1) for folder in folders)]
    return np.repeat(np.array(labels, np.int32), list(counts.values())), classes


def left_out(what: str, names: Sequence[str]) -> list[str]:
    """A line for `Source.left_out` about these files, if there are any."""
    return [f"{len(names):,} {what}: {_some(names)}"] if names else []


def _number(root: Place, folder: str) -> int:
    if not (folder.isdecimal() and int(folder) < MAX_CLASSES):
        raise DataError(f"numeric_labels=True, but a folder is named {folder!r}", root)
    return int(folder)


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (", ..." if len(names) > 5 else "")
