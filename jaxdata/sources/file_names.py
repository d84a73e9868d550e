"""What the name of a file or a folder says: an image, clutter, or a split."""

from __future__ import annotations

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


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER


def split_name(name: str) -> str | None:
    """Our name for a split, from any of its usual spellings."""
    return _SPLITS.get(name.lower())


def split_folders(folders: list[str]) -> list[str]:
    """Those of `folders` that are splits, and not classes."""
    splits = list(filter(split_name, folders))
    # One such name among others is a class: CIFAR-100 has pictures of trains.
    return splits if len(splits) > 1 or len(folders) == 1 else []
