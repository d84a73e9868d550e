"""`jd.load`: a dataset by its name, or by how its files are laid out."""

from __future__ import annotations

import difflib
import functools
import os
import re
from collections.abc import Callable
from typing import Any

from etils import epath

from jaxdata import storage
from jaxdata.datasets import named
from jaxdata.errors import DataError
from jaxdata.sources import cifar, pack_format, tree
from jaxdata.sources.base import Source
from jaxdata.sources.folder import FolderSource
from jaxdata.sources.idx import IdxSource
from jaxdata.sources.labels import numbered_classes
from jaxdata.sources.list_file import ListSource
from jaxdata.sources.packed import PackedSource
from jaxdata.sources.sequence import SequenceFileSource, is_sequence_file

Opener = Callable[..., Source]

_LISTS = (".txt", ".csv", ".tsv", ".lst", ".list")
_ARCHIVES = (".tar", ".tgz", ".tar.gz", ".tar.xz", ".tar.bz2", ".zip")
_IDX_NAME = re.compile(r"(.*?)[-_.]?(images|labels)[-_.]idx\d[-_.]?\w*(\.gz)?", re.IGNORECASE)


def load(name_or_path: storage.PathLike, *, split: str = "train", **options: Any) -> Source:
    """Opens one split of a named dataset, or of whatever is at a path.

    Args:
        name_or_path: A name such as "mnist" or "emnist/letters", or a file or folder. A folder
            that has a dataset's name is reached as "./mnist".
        split: "train", "val" (or "validation") or "test". Data without splits is "train".
        **options: For the source, such as `color` or `cache`. Named datasets also take
            `validation_size`, `limit`, `cache_dir`, `mirror`, `retries` and `progress`.
    """
    wanted = tree.split_name(split)
    if wanted is None:
        raise ValueError(f'split must be "train", "val" or "test", not {split!r}')
    if isinstance(name_or_path, str) and name_or_path in named.NAMES:
        return named.load(name_or_path, wanted, **options)
    openers = _find(name_or_path)
    if wanted not in openers:
        hint = " Hold one out with jd.split." if len(openers) == 1 and wanted != "train" else ""
        raise DataError(f"it has no {wanted} split, only {list(openers)}.{hint}", name_or_path)
    return openers[wanted](**options)


def splits(name_or_path: storage.PathLike, **options: Any) -> list[str]:
    """The splits that `load` finds."""
    if isinstance(name_or_path, str) and name_or_path in named.NAMES:
        return named.splits(name_or_path, options.get("validation_size", 0))
    found = _find(name_or_path)
    return [split for split in ("train", "val", "test") if split in found]


def _find(name_or_path: storage.PathLike) -> dict[str, Opener]:
    if not os.fspath(name_or_path):
        raise ValueError("the dataset's name or path is empty")
    path = storage.absolute(name_or_path)
    if storage.is_folder(path):
        return _in_folder(path)
    if path.exists():
        return _in_file(path)
    close = difflib.get_close_matches(os.fspath(name_or_path).lower(), named.NAMES, 6)
    names = ", ".join(close or named.NAMES)
    raise DataError(f"there is no such file, folder or dataset name (try {names})", name_or_path)


def _in_file(path: epath.Path) -> dict[str, Opener]:
    name = path.name.lower()
    if name.endswith(_LISTS):
        return {"train": functools.partial(ListSource, path)}
    if is_sequence_file(name):
        return {"train": functools.partial(SequenceFileSource, path)}
    if cifar.is_batch(name):
        return {"train": functools.partial(cifar.CifarSource, path)}
    if re.match(r"cifar-100?-(binary|python)", name):
        return _cifar(path)
    if match := _IDX_NAME.fullmatch(path.name):
        beside = [path.name, *tree.list_folder(str(path.parent))[1]]
        return {"train": _idx_sets(path.parent, beside)[match[1]]}
    problem = "unpack this archive first" if name.endswith(_ARCHIVES) else "its format is unknown"
    raise DataError(f"{problem}; see docs/sources.md for what can be loaded", path)


def _in_folder(path: epath.Path) -> dict[str, Opener]:
    folders, files = tree.list_folder(str(path))
    if (opener := _container(path, files)) is not None:
        return {"train": opener}
    if sets := _idx_sets(path, files + folders):
        by_split = _by_split(path, {prefix: _idx_split(prefix) for prefix in sets})
        return {split: sets[prefix] for split, prefix in by_split.items()}
    if any(cifar.is_batch(file.name) for file in cifar.find_files(path)):
        return _cifar(path)
    if (path / ".train.partial").exists():
        raise DataError("it is still being prepared; run the same command again", path)

    parts = _paths_by_split(path, {name: name for name in tree.split_folders(folders)})
    stems = {file: file.rpartition(".")[0] for file in files if file.lower().endswith(_LISTS)}
    # Class folders win. Lists give the labels where there are none, as in train.csv and train/.
    has_classes = "train" in parts and tree.list_folder(str(parts["train"]))[0]
    if not has_classes and "train" in (lists := _paths_by_split(path, stems)):
        return {split: functools.partial(_open_list, split, lists, parts) for split in lists}
    if parts:
        return {
            split: functools.partial(_open_part, folder, parts.get("train", folder))
            for split, folder in parts.items()
        }
    labels = [file for file in stems if "label" in file.lower()]
    if labels and len(folders) == 1:  # which would otherwise be read as the only class
        raise DataError(f"its labels seem to be in {labels[0]}; load that file", path)
    return {"train": functools.partial(_open_part, path, path)}


def _container(path: epath.Path, files: list[str]) -> Opener | None:
    if pack_format.is_pack(path, files):
        return functools.partial(PackedSource, path)
    if any(map(is_sequence_file, files)):
        return functools.partial(SequenceFileSource, path)
    return None


def _open_part(folder: epath.Path, train: epath.Path, **options: Any) -> Source:
    folders, files = tree.list_folder(str(folder))
    if (opener := _container(folder, files)) is not None:
        return opener(**options)
    if not folders:
        options.setdefault("labeled", False)
    elif folder != train and not options.get("numeric_labels"):
        options.setdefault("classes", tree.list_folder(str(train))[0] or None)
    return FolderSource(folder, **options)


def _open_list(
    split: str, lists: dict[str, epath.Path], parts: dict[str, epath.Path], **options: Any
) -> Source:
    if split != "train" and "classes" not in options and options.get("labeled", True):
        classes = _open_list("train", lists, parts, **{**options, "cache": None}).classes
        if classes != numbered_classes(len(classes or ())):
            options["classes"] = classes
    if split in parts and "root" not in options:
        # Paths start either with the name of the split's folder, or inside it.
        name = parts[split].name.encode()
        if not re.search(rb"\b" + name + rb"[/\\]", lists[split].read_bytes()):
            options["root"] = parts[split]
    return ListSource(lists[split], **options)


def _by_split(path: epath.Path, stems: dict[str, str]) -> dict[str, str]:
    """The name that stands for each split, given the part of each name that tells."""
    found: dict[str, str] = {}
    for name, stem in stems.items():
        if (split := tree.split_name(stem)) and found.setdefault(split, name) != name:
            raise DataError(f"both {found[split]} and {name} could be its {split} split", path)
    return found


def _paths_by_split(path: epath.Path, stems: dict[str, str]) -> dict[str, epath.Path]:
    return {split: path / name for split, name in _by_split(path, stems).items()}


def _cifar(path: epath.Path) -> dict[str, Opener]:
    return {s: functools.partial(cifar.CifarSource, path, split=s) for s in ("train", "test")}


def _idx_sets(folder: epath.Path, names: list[str]) -> dict[str, Opener]:
    """Pairs of IDX images and labels, by what their names start with."""
    sets: dict[str, dict[str, epath.Path]] = {}
    for match in filter(None, map(_IDX_NAME.fullmatch, names)):
        sets.setdefault(match[1], {}).setdefault(match[2].lower(), folder / match[0])
    return {prefix: functools.partial(_open_idx, files) for prefix, files in sets.items()}


def _open_idx(files: dict[str, epath.Path], **options: Any) -> Source:
    if "images" not in files:
        raise DataError("there is no images file beside these labels", files["labels"])
    return IdxSource(files["images"], files.get("labels"), **options)


def _idx_split(prefix: str) -> str:
    word = re.split("[-_.]", prefix.lower())[-1]
    return "test" if word == "t10k" else tree.split_name(word) or "train"
