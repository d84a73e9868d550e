"""Tells which format a dataset is in, and where its splits lie, without opening a source.

A tree is a folder on a disk, in a bucket or in an archive. Each format has a rule, which finds no
splits in data of another format. Class folders are a format too: they are refused unless they
explain all of a tree's images and annotations.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Container, Mapping
from typing import Any

from jaxdata.errors import DataError
from jaxdata.formats import arrays, cifar, idx, segmentation, videos
from jaxdata.formats.archives import Archived, as_tree, is_archive
from jaxdata.formats.detection import coco, voc, yolo
from jaxdata.formats.folder import layouts as folder_layouts
from jaxdata.formats.folder.labelled import TABLE_OPTIONS, tables_among
from jaxdata.formats.folder.source import FolderSource
from jaxdata.formats.lists import ListSource, list_of_split
from jaxdata.formats.pack.manifest import MANIFEST
from jaxdata.formats.pack.source import PackedSource
from jaxdata.formats.parquet.source import ParquetSource
from jaxdata.formats.sequence_files import SequenceFileSource, is_sequence_file
from jaxdata.formats.shards import layouts as shard_layouts
from jaxdata.formats.shards import paths as shard_paths
from jaxdata.formats.splits import Folder, Spec, Splits, by_split
from jaxdata.formats.survey import Survey
from jaxdata.formats.tfrecord.source import TFRecordSource, starts_as_tfrecord
from jaxdata.formats.webdataset import WebDatasetSource, is_tar
from jaxdata.sources.base import Source
from jaxdata.sources.file_names import (
    is_example,
    is_image,
    is_list,
    is_video,
    says_annotations,
    split_name,
)
from jaxdata.sources.names import decode
from jaxdata.sources.opening import Options
from jaxdata.sources.stores.arrays import read_numpy
from jaxdata.system import checks
from jaxdata.system.places import Place

Given = Mapping[str, Any]  # the options of `jd.load`

FORMATS: dict[str, Callable[..., Source]] = {
    "folder": FolderSource,
    "list": ListSource,
    "coco": coco.CocoSource,
    "yolo": yolo.YoloSource,
    "voc": voc.VocSource,
    "segmentation": segmentation.SegmentationSource,
    "webdataset": WebDatasetSource,
    "tfrecord": TFRecordSource,
    "parquet": ParquetSource,
    "pack": PackedSource,
    "arrays": arrays.ArraySource,
    "idx": idx.IdxSource,
    "cifar": cifar.CifarSource,
    "sequence": SequenceFileSource,
    "video": videos.VideoSource,
}
SHARD_FORMATS = ("webdataset", "tfrecord", "parquet", "sequence")


class NowhereError(DataError):
    """Nothing is at a path."""


def discover(paths: shard_paths.Paths, given: Given) -> Splits:
    """How to open each split of the dataset at `paths`."""
    shared, format = Options.among(given), given.get("format")
    checks.one_of("format", format, (None, *FORMATS))
    if not isinstance(paths, str | os.PathLike | Place):
        if isinstance(paths, list | tuple) and paths and is_video(shared.place(paths[0]).name):
            return _only(True, videos.VideoSource, paths)
        return _in_shards(paths, shared, given)
    if (place := shared.place(paths)).is_on_web:  # where the only folder can be a pack
        is_there = "." not in place.name and (place / MANIFEST).exists()
        found = _only(is_there, PackedSource, place) or _in_file(place, format)
        return found or _in_shards(place, shared, given)
    if (stat := place.stat()) is None and not shard_paths.is_pattern(place):
        raise NowhereError("there is no such file or folder", place)
    if stat is None or not stat.is_folder:
        return (stat and _in_file(place, format)) or _in_shards(place, shared, given)
    folder = Folder.at(place)
    return _in_zips_alone(folder) or _with_zips(_in_folder(folder, shared, given), folder)


def _in_zips(folder: Folder, known: Container[str | None] = ()) -> Splits:
    """The splits that are zips named after them, such as val.zip, but for the `known` ones."""
    stems = {name: name[:-4] for name in folder.files if name.lower().endswith(".zip")}
    stems = {name: stem for name, stem in stems.items() if split_name(stem) not in known}
    return {
        split: Spec(_open_archives, (folder.place / name,), shares_classes=True)
        for split, name in by_split(folder.place, stems).items()
    }


def _in_zips_alone(folder: Folder) -> Splits:
    """The splits of a folder that holds their zips, and no other data."""
    stems = (name.lower().removesuffix(".zip") for name in folder.files)
    are_known = (split_name(stem) or stem.startswith(("readme", "licen")) for stem in stems)
    is_alone = not folder.folders and all(are_known)
    return found if is_alone and "train" in (found := _in_zips(folder)) else {}


def _with_zips(found: Splits, folder: Folder) -> Splits:
    """The splits of class folders in train/, with those that are still zipped beside it."""
    has_classes = "train" in found and found["train"].classes and "train" in folder.split_folders()
    zipped = _in_zips(folder, found) if has_classes else {}
    # A table beside a zip may have its labels, and would go unread.
    return found if not zipped or tables_among(folder.place, folder.files) else found | zipped


def _in_folder(folder: Folder, shared: Options, given: Given) -> Splits:
    """The splits in a folder, in the format that is given or else in the first one that fits."""
    if given.get("format") is not None:
        return _in_given_format(folder, shared, given)
    if found := folder_layouts.in_one_split(folder) or _in_named_files(folder):
        return found
    if glob := shard_layouts.partitions(folder):
        return _in_shards(glob, shared, given)
    survey, asks_for_masks = Survey(folder), bool({*segmentation.OPTIONS} & {*given})
    is_plain = not asks_for_masks and _asks_for_plain_images(folder, shared, given)
    fitting = {} if is_plain else _annotated(survey, shared, asks_for_masks)
    if fitting and "segmentation" not in fitting:
        return fitting.popitem()[1]
    # A list of labels wins over a folder of masks, unless it lists those masks.
    lists = _in_lists(folder) if is_plain or not _lists_pairs(folder) else {}
    return (
        lists
        or fitting.get("segmentation")
        or _in_folder_of_shards(folder)
        or videos.find(survey, given)
        or folder_layouts.find(folder, given)
    )


def _in_given_format(folder: Folder, shared: Options, given: Given) -> Splits:
    survey, format = Survey(folder), given["format"]
    if format in SHARD_FORMATS:
        source = FORMATS[format]
        return shard_layouts.in_folder(folder, source) or _only(True, source, folder.place)
    rules: dict[str, Callable[[], Splits]] = {
        "folder": lambda: folder_layouts.find(folder, given),
        "list": lambda: _in_lists(folder, is_forced=True),
        "coco": lambda: coco.find(survey, shared.kinds),
        "yolo": lambda: yolo.splits_of(folder.place, survey),
        "voc": lambda: voc.splits_of(folder.place, shared),
        "segmentation": lambda: segmentation.find(survey, is_forced=True),
        "pack": lambda: _only(True, PackedSource, folder.place),
        "idx": lambda: _in_named_files(folder),
        "cifar": lambda: _cifar_splits(True, folder.place),
        "video": lambda: videos.find(survey, given),
    }
    if not (found := rules.get(format, dict)()):
        raise DataError(f"it is not laid out as format={format!r} is", folder.place)
    return found


def _annotated(survey: Survey, shared: Options, only_masks: bool) -> dict[str, Splits]:
    """The one format of boxes or masks that fits a tree, if any does, with its splits."""
    found = {}
    if not only_masks:
        found["coco"] = coco.find(survey, shared.kinds)
        found["yolo"] = yolo.find(survey)
        found["voc"] = voc.find(survey, shared)
    found["segmentation"] = segmentation.find(survey)
    if len(fitting := {format: splits for format, splits in found.items() if splits}) > 1:
        ways = " or ".join(f'format="{format}"' for format in fitting)
        raise DataError(f"it has annotations in several formats. Choose with {ways}", survey.root)
    return fitting


def _in_folder_of_shards(folder: Folder) -> Splits:
    found = {} if isinstance(folder.place, Archived) else shard_layouts.in_folder(folder)
    return {split: _perhaps_archive(spec) for split, spec in found.items()}


def _asks_for_plain_images(folder: Folder, shared: Options, given: Given) -> bool:
    """Whether the options only suit class folders or a table, and no format of boxes or masks."""
    names_folders = len(folder.folders) > 1 and {*folder.folders} <= {*(shared.classes or ())}
    has_columns = shared.kinds.keys() - {*coco.FIELDS}
    return bool(names_folders or has_columns or {"labeled", *TABLE_OPTIONS} & {*given})


def _only(is_found: object, source: Callable[..., Source], *arguments: Any) -> Splits:
    """A training split alone, or no splits unless `is_found`."""
    return {"train": Spec(source, arguments)} if is_found else {}


def _cifar_splits(is_found: object, place: Place) -> Splits:
    splits = ("train", "test") if is_found else ()
    return {split: Spec(cifar.CifarSource, (place,), {"split": split}) for split in splits}


def _in_file(place: Place, format: str | None) -> Splits:
    """The splits in one file. There are none for shards and archives, which `_in_shards` takes."""
    name = place.name.lower()
    if format not in (None, "cifar") and is_archive(name):
        return {}  # the format is that of the tree in it
    if format == "yolo" or (format is None and name.endswith((".yaml", ".yml"))):
        return yolo.splits_of(place)
    if format == "cifar":
        return _cifar_splits(True, place)
    if format == "coco":
        return coco.in_file(place)
    if format in ("list", "pack", "video"):
        return _only(True, FORMATS[format], place)
    if format not in (None, "arrays", "idx") or (format and "." not in name):
        return _only(format in ("arrays", "idx"), FORMATS[format], place)
    if name.endswith(arrays.SUFFIXES):
        names = read_numpy(place.path)
        named = arrays.images_by_split(names) if isinstance(names, list) else {}
        spec = functools.partial(Spec, arrays.ArraySource, (place,), shares_classes=True)
        found = {split: spec({"image_column": name}) for split, name in named.items()}
        return found or _only(True, arrays.ArraySource, place)
    if match := idx.NAME.fullmatch(place.name):
        pairs = idx.pairs_among(place.parent, [place.name, *place.parent.listing().files])
        return _only(True, idx.open_pair, pairs[match[1]])
    return (
        _only(is_list(name), ListSource, place)
        or _only(is_video(name), videos.VideoSource, place)
        or _only(is_sequence_file(name), SequenceFileSource, place)
        or (coco.in_file(place) if name.endswith(".json") else {})
        or _only(cifar.is_batch(name), cifar.CifarSource, place)
        or _cifar_splits(re.match(r"cifar-100?-(binary|python)", name), place)
    )


def _in_named_files(folder: Folder) -> Splits:
    """The splits in a folder of IDX files or of CIFAR's batches, which their names tell."""
    pairs = idx.pairs_among(folder.place, folder.files + folder.folders)
    last_words = (re.split("[-_.]", prefix.lower())[-1].replace("t10k", "test") for prefix in pairs)
    splits = (split_name(word) or "train" for word in last_words)
    prefixes = by_split(folder.place, dict(zip(pairs, splits, strict=True)))
    found = {split: Spec(idx.open_pair, (pairs[prefix],)) for split, prefix in prefixes.items()}
    has_batches = not found and any(map(cifar.is_batch, cifar.find_files(folder.place)))
    return found or _cifar_splits(has_batches, folder.place)


def _lists_pairs(folder: Folder) -> bool:
    """Whether a folder's train.txt has an image and its mask on each row, and so no labels."""
    files = [folder.place / name for name in folder.files if name.lower() == "train.txt"]
    rows = (row for file in files for row in file.file().read((0, 1 << 12)).splitlines()[:1])
    return any(sum(map(is_image, decode(row).split())) > 1 for row in rows)


def _in_lists(folder: Folder, is_forced: bool = False) -> Splits:
    """The splits that lists such as train.csv give, unless train/ has class folders."""
    stems = {file: file.rpartition(".")[0] for file in filter(is_list, folder.files)}
    if "train" not in map(split_name, stems.values()):
        return {}
    train = (parts := folder.split_places()).get("train")
    if not is_forced and train and split_name(train.name) and len(train.listing().folders) > 1:
        return {}
    lists, found = {s: folder.place / name for s, name in by_split(folder.place, stems).items()}, {}
    for split, file in lists.items():
        # Paths start either inside the split's folder, or with its name.
        roots = [parts[split], folder.place] if split in parts else [folder.place]
        arguments = file, roots, None if split == "train" else lists["train"]
        found[split] = Spec(list_of_split, arguments, shares_classes=True)
    return found


def _in_shards(paths: shard_paths.Paths, shared: Options, given: Given) -> Splits:
    """The splits in shards or an archive, given as one file, a glob, a range or a list."""
    formats = {**shard_layouts.FORMATS, is_sequence_file: SequenceFileSource}
    found = shard_paths.find(
        paths, shared, lambda n: any(is_its(n) for is_its in formats), has_splits=False
    )
    first, format = found.files[0], given.get("format")
    sources = (
        own for is_its, own in formats.items() if any(is_its(f.place.name) for f in found.files)
    )
    source = FORMATS[format] if format in SHARD_FORMATS else next(sources, None)
    is_one_path = isinstance(paths, str | os.PathLike | Place)
    is_glob = is_one_path and shard_paths.is_glob(shared.place(paths))  # type: ignore[arg-type]
    for is_its in (is_its for is_its in formats if is_glob and formats[is_its] is source):
        found = shard_paths.gathered(
            [f for f in found.files if is_its(f.place.name)] or found.files
        )
    names = shard_paths.splits_among(found) if is_glob else []
    may_be_archive = len(names) < 2 and format not in SHARD_FORMATS
    if may_be_archive and (splits := _in_archive(found, shared, given)):
        return splits
    if source is None and not starts_as_tfrecord(first.read((0, 12))):
        cause = "its format is unknown; see docs/sources.md for what can be loaded"
        if is_image(first.place.name):
            cause = "this is an image. Pass its folder, or a list of images in a file"
        elif is_video(first.place.name):
            cause = "these are videos. Pass their folder, or a list of them"
        raise DataError(cause, first.place)
    if len(names) < 2:
        return _only(True, source or TFRecordSource, found)
    spec = functools.partial(Spec, source or TFRecordSource, (found,), shares_classes=True)
    return {name: _perhaps_archive(spec({"split": name})) for name in names}


def _perhaps_archive(spec: Spec) -> Spec:
    """The same spec, but for tars that may turn out to hold folders when they are opened."""
    return spec._replace(open=_open_archives) if spec.open is WebDatasetSource else spec


def _open_archives(paths: shard_paths.Paths, /, split: str | None = None, **given: Any) -> Source:
    """One split that is a zip, or tars that hold either folders or WebDataset's examples."""
    shared = Options.among(given)
    found = shard_paths.find(paths, shared, is_tar, split)
    if not (splits := _in_archive(found, shared, given)):
        return WebDatasetSource(found, **given)
    if len(splits) > 1:
        raise DataError(
            f"it holds the splits {list(splits)}; pass it to jd.load", found.files[0].place
        )
    return open_spec(splits.popitem()[1], given)


def open_spec(spec: Spec, given: Given) -> Source:
    """The source of one split, opened with the user's options."""
    is_archived = any(isinstance(one, Archived) for one in spec.arguments)
    own = {name: v for name, v in given.items() if name not in ("format", "folder" * is_archived)}
    source = spec.open(*spec.arguments, **{**spec.options, **own})
    source.format = next(name for name, kind in FORMATS.items() if type(source) is kind)
    return source


def _in_archive(found: shard_paths.Found, shared: Options, given: Given) -> Splits:
    """The splits in the folders of a zip or of tars. There are none if the tars are shards."""
    if (archive := as_tree(found, shared, given)) is None:
        return {}
    inner = given.get("folder")
    folder = Folder.at(Archived(archive) / (inner or "").strip("/"))
    filled = {
        n[: at.start()] for n in archive.records if is_example(n) for at in re.finditer("/", n)
    }
    while inner is None and not any(map(is_example, folder.files)):  # past any wrappers
        names = [name for name in folder.folders if (folder.place / name).inner in filled]  # type: ignore[attr-defined]
        if len(names) != 1 or split_name(names[0]) or names[0] in (shared.classes or ()):
            break
        deeper = folder.inner(names[0])
        has_notes = any(name.lower().endswith((".json", ".yaml", ".xml")) for name in folder.files)
        if (
            has_notes
            or any(map(says_annotations, folder.folders))
            or (not deeper.folders and tables_among(folder.place, folder.files))
        ):
            break
        folder = deeper
    return _in_folder(folder, shared, given)
