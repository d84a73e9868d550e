"""Lists the image files under a folder, in the same order on every file system and locale."""

from __future__ import annotations

import dataclasses
import os
import pathlib
import time

import fsspec

from jaxdata import storage
from jaxdata.sources.names import canonical, encode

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

Stamp = list[int] | None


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


def list_folder(path: str) -> tuple[list[str], list[str]]:
    """The folders and the files in `path`, sorted, without clutter."""
    folders, files, _ = _list(path)
    return folders, files


def _list(path: str) -> tuple[list[str], list[str], list[str]]:
    folders: list[str] = []
    files: list[str] = []
    broken: list[str] = []
    if storage.is_remote(path):
        folders, files = storage.retried(_list_remote, path)
    else:
        with os.scandir(path) as entries:
            for entry in entries:
                if entry.is_file(follow_symlinks=False):
                    files.append(entry.name)
                elif os.path.isdir(entry):
                    folders.append(entry.name)
                elif is_image(entry.name) or os.path.exists(entry):
                    files.append(entry.name)  # a broken link to an image fails when it is read
                else:
                    broken.append(entry.name)
    return _tidy(folders), _tidy(files), _tidy(broken)


def _tidy(names: list[str]) -> list[str]:
    return sorted(sorted(name for name in names if name and not is_clutter(name)), key=canonical)


def _list_remote(path: str) -> tuple[list[str], list[str]]:
    # Through fsspec, which epath is built on: epath would ask for each entry's type on its own.
    with storage.remote_errors(path):
        store, folder = fsspec.url_to_fs(path)
        store.invalidate_cache()  # or new objects would stay unseen
        entries = store.ls(folder, detail=True)
    start = len(folder.rstrip("/")) + 1
    kinds = {entry["name"][start:].rstrip("/"): entry["type"] == "directory" for entry in entries}
    return [name for name in kinds if kinds[name]], [name for name in kinds if not kinds[name]]


def stamp(path: str) -> Stamp:
    """Changes whenever an entry of the folder is added, removed or renamed."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return [status.st_ino, status.st_mtime_ns, status.st_ctime_ns]


@dataclasses.dataclass
class Tree:
    """The images under a root. Those directly in it come first, under the folder name ""."""

    counts: dict[str, int]  # images under each top-level folder, in order
    names: bytes  # for `Names`
    stamps: dict[str, Stamp]  # of every folder that was listed, and of every broken link


def scan(root: str) -> Tree:
    tree, parts = Tree({}, b"", {}), []
    remote = storage.is_remote(root)

    def visit(folder: str, ancestors: frozenset[str]) -> None:
        path = os.path.join(root, folder) if folder else root
        real = path if remote else os.path.realpath(path)
        if real in ancestors:
            return
        if not remote:
            tree.stamps[folder] = _settled_stamp(path)
        folders, files, broken = _list(path)
        prefix = f"{folder}/" if folder else ""
        tree.stamps.update({prefix + name: None for name in broken})
        images = [f"{prefix}{name}\0" for name in files if is_image(name)]
        top = folder.partition("/")[0]
        tree.counts[top] = tree.counts.get(top, 0) + len(images)
        parts.append(encode("".join(images)))
        for name in folders:
            visit(prefix + name, ancestors | {real})

    # A link to a folder above the root is a cycle too, and would bring in the other splits.
    visit("", frozenset(() if remote else map(str, pathlib.Path(root).resolve().parents)))
    tree.names = b"".join(parts)
    return tree


def _settled_stamp(path: str) -> Stamp:
    """A stamp that any later change will alter, though file times move in ticks."""
    current = stamp(path)
    if current is not None:
        tick = 2.0 if current[1] % 10**9 == 0 else 0.02
        if abs(age := time.time() - current[2] / 1e9) < tick:
            time.sleep(tick - age)
    return current
