"""What the name of a file or a folder says: an image, a list or a split."""

from __future__ import annotations

import re

HEIC_SUFFIXES = (".heic", ".heif")
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".avif", *HEIC_SUFFIXES),
)
VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi")
ANNOTATION_SUFFIXES = (
    *(".json", ".jsonl", ".geojson", ".odgt", ".xml", ".txt", ".csv", ".tsv", ".lst", ".list"),
    *(".mat", ".npy", ".npz", ".pkl", ".h5", ".parquet", ".xls", ".xlsx", ".pts", ".pfm", ".flo"),
)
_SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}

# A whole word, as in train_images, TrainImages and train2017; or the start of one like trainset.
SPLIT_WORD = re.compile(
    r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
    r"(?i:(train(?:ing)?)|(test(?:ing)?)|val(?:id(?:ation)?)?|dev|eval(?:uation)?)"
    r"(?=set|data|list|im|[A-Z](?![A-Z])|[^A-Za-z]|$)"
)
_IMAGES = re.compile(r"(jpeg|jpg)?(images?|imgs?)", re.IGNORECASE)
_ABOUT_IMAGES = re.compile(
    r"annot|(?<![a-z])annos(?![a-z])|mask|label|segment|trimap|^gt|ground.?truth", re.IGNORECASE
)


def says_images(folder: str) -> bool:
    return bool(_IMAGES.fullmatch(folder))


def says_annotations(name: str) -> bool:
    return bool(_ABOUT_IMAGES.search(name))


def is_list(name: str) -> bool:
    return name.lower().endswith((".txt", ".csv", ".tsv", ".lst", ".list"))


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_video(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def is_example(name: str) -> bool:
    """Whether a file could be an example: an image, a video or an array."""
    return name.lower().endswith((*IMAGE_SUFFIXES, *VIDEO_SUFFIXES, ".npy"))


def split_name(name: str) -> str | None:
    """Our name for a split, from any of its usual spellings."""
    return _SPLITS.get(name.lower())


def split_of(word: re.Match[str]) -> str:
    """The split that a match of `SPLIT_WORD` stands for."""
    return "train" if word[1] else "test" if word[2] else "val"


def named_in(name: str) -> set[str]:
    """All the splits that a name mentions."""
    return set(map(split_of, SPLIT_WORD.finditer(name)))


def last_named_in(name: str) -> str | None:
    """The split that a name mentions last. A shard's name may start with its dataset's."""
    return ([None, *map(split_of, SPLIT_WORD.finditer(name))])[-1]


def split_in_path(path: str) -> str | None:
    """The split that a relative path names last. "trainval" counts as training."""
    return last_named_in(re.sub("(?i)train[-_]?val", "train_", path))
