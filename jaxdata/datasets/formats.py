"""The formats that `jd.load` recognises. Each gives a way to open each split that it finds."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from etils import epath

from jaxdata.datasets import layouts
from jaxdata.datasets.layouts import Folder, Openers
from jaxdata.errors import DataError
from jaxdata.sources import file_names
from jaxdata.sources.base import Source
from jaxdata.sources.formats import arrays, cifar
from jaxdata.sources.formats.idx import IdxSource
from jaxdata.sources.formats.lists.source import ListSource
from jaxdata.sources.formats.pack.manifest import is_pack
from jaxdata.sources.formats.pack.source import PackedSource
from jaxdata.sources.formats.sequence.source import SequenceFileSource, is_sequence_file
from jaxdata.sources.listing import list_folder

_IDX_NAME = re.compile(r"(.*?)[-_.]?(images|labels)[-_.]idx\d[-_.]?\w*(\.gz)?", re.IGNORECASE)


class Format(NamedTuple):
    """Either finder gives nothing for data that is not in this format."""

    in_file: Callable[[epath.Path], Openers] = lambda _: {}
    in_folder: Callable[[Folder], Openers] = lambda _: {}
    is_one_split: bool = False  # so each of train/ and val/ may hold one


def _train(is_found: bool, source: Callable[..., Source], path: epath.Path) -> Openers:
    return {"train": partial(source, path)} if is_found else {}


def _numpy_file(path: epath.Path) -> Openers:
    if not path.name.lower().endswith(arrays.SUFFIXES):
        return {}
    named = arrays.images_by_split(arrays.array_names(str(path)))
    openers = {
        split: partial(arrays.ArraySource, path, image_column=name) for split, name in named.items()
    }
    return dict(openers) or _train(True, arrays.ArraySource, path)


def _cifar_splits(is_found: bool, path: epath.Path) -> Openers:
    return {s: partial(cifar.CifarSource, path, split=s) for s in ("train", "test") if is_found}


def _cifar_file(path: epath.Path) -> Openers:
    is_archive = bool(re.match(r"cifar-100?-(binary|python)", name := path.name.lower()))
    return _train(cifar.is_batch(name), cifar.CifarSource, path) or _cifar_splits(is_archive, path)


def _cifar_folder(folder: Folder) -> Openers:
    return _cifar_splits(
        any(cifar.is_batch(f.name) for f in cifar.find_files(folder.path)), folder.path
    )


def _idx_file(path: epath.Path) -> Openers:
    if not (match := _IDX_NAME.fullmatch(path.name)):
        return {}
    return {
        "train": _idx_sets(path.parent, [path.name, *list_folder(str(path.parent))[1]])[match[1]]
    }


def _idx_folder(folder: Folder) -> Openers:
    sets = _idx_sets(folder.path, folder.files + folder.folders)
    prefixes = layouts.by_split(folder.path, {prefix: _idx_split(prefix) for prefix in sets})
    return {split: sets[prefix] for split, prefix in prefixes.items()}


def _idx_sets(folder: epath.Path, names: list[str]) -> Openers:
    """Pairs of IDX images and labels, by what their names start with."""
    sets: dict[str, dict[str, epath.Path]] = {}
    for match in filter(None, map(_IDX_NAME.fullmatch, names)):
        sets.setdefault(match[1], {}).setdefault(match[2].lower(), folder / match[0])
    return {prefix: partial(_open_idx, files) for prefix, files in sets.items()}


def _open_idx(files: dict[str, epath.Path], **options: Any) -> Source:
    if "images" not in files:
        raise DataError("there is no images file beside these labels", files["labels"])
    return IdxSource(files["images"], files.get("labels"), **options)


def _idx_split(prefix: str) -> str:
    word = re.split("[-_.]", prefix.lower())[-1]
    return "test" if word == "t10k" else file_names.split_name(word) or "train"


def _split_folders(folder: Folder) -> Openers:
    return {
        split: partial(_open_split, *paths)
        for split, paths in layouts.split_folders(folder).items()
    }


def _open_split(path: epath.Path, train: epath.Path, **options: Any) -> Source:
    folder = Folder.at(path)
    for format in FORMATS.values():
        if format.is_one_split and (found := format.in_folder(folder)):
            return found["train"](**options)
    return layouts.open_images(folder, train, **options)


# The first that finds something wins.
FORMATS = {
    "list": Format(lambda path: _train(layouts.is_list(path.name), ListSource, path)),
    "pack": Format(
        in_folder=lambda folder: _train(
            is_pack(folder.path, folder.files), PackedSource, folder.path
        ),
        is_one_split=True,
    ),
    "SequenceFile": Format(
        lambda path: _train(is_sequence_file(path.name), SequenceFileSource, path),
        lambda folder: _train(
            any(map(is_sequence_file, folder.files)), SequenceFileSource, folder.path
        ),
        is_one_split=True,
    ),
    "NumPy": Format(_numpy_file),
    "IDX": Format(_idx_file, _idx_folder),
    "CIFAR": Format(_cifar_file, _cifar_folder),
    "a list for each split": Format(in_folder=layouts.split_lists),
    "images": Format(in_folder=_split_folders),
}
