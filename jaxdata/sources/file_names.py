"""What the name of a file or a folder says: an image, a list, clutter, or a split."""

from __future__ import annotations

import collections
import re

HEIC_SUFFIXES = (".heic", ".heif")
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".avif", *HEIC_SUFFIXES),
)
_CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "lost+found"}
_SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_AMONG_SPLITS = {**_SPLITS, **dict.fromkeys(["dev", "eval", "evaluation"], "val")}
_SPLIT_WORD = re.compile("|".join(sorted(_AMONG_SPLITS, key=len, reverse=True)))
_MOST_SPLITS = 6  # folders, in a root that is not one of classes


def is_list(name: str) -> bool:
    return name.lower().endswith((".txt", ".csv", ".tsv", ".lst", ".list"))


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER


def split_name(name: str) -> str | None:
    """Our name for a split, from any of its usual spellings."""
    return _SPLITS.get(name.lower())


def split_folders(folders: list[str]) -> dict[str, str]:
    """Those of `folders` that are splits and not classes, each with our name for it."""
    plain = {folder: split for folder in folders if (split := split_name(folder))}
    # One such name among others is a class: CIFAR-100 has pictures of trains.
    if len(plain) > 1 or len(folders) == 1:
        return plain
    # Names that differ only in that word, as training_set and test_set do.
    alike: dict[tuple[str, str], dict[str, str]] = collections.defaultdict(dict)
    for folder in folders if len(folders) <= _MOST_SPLITS else ():
        for word in _SPLIT_WORD.finditer(name := folder.lower()):
            alike[name[: word.start()], name[word.end() :]][folder] = _AMONG_SPLITS[word[0]]
    groups = [group for group in alike.values() if {*group.values()} > {"train"}]
    return groups[0] if len(groups) == 1 else {}


def like_splits(folders: list[str]) -> list[str]:
    """Those with a split's name among their words, if training's and another are there."""
    named = {
        folder: _SPLITS[word]
        for folder in folders
        for word in re.findall("[a-z]+", folder.lower())
        if word in _SPLITS
    }
    is_likely = len(folders) <= _MOST_SPLITS and {*named.values()} > {"train"}
    return sorted(named, key=lambda folder: named[folder] != "train") if is_likely else []
