"""Gives a held-out split the label numbers of its training split."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import warnings
from collections.abc import Iterator
from typing import Any

from jaxdata.errors import DataError, RefusedError
from jaxdata.fields import label, renumbering
from jaxdata.formats.archives import is_archive
from jaxdata.formats.discover import SHARD_FORMATS, NowhereError, discover, open_spec
from jaxdata.formats.lists import list_of_split
from jaxdata.formats.parquet.source import ParquetSource, is_parquet
from jaxdata.formats.shards import paths as shard_paths
from jaxdata.formats.splits import Spec, training_twins
from jaxdata.sources.base import Source
from jaxdata.sources.opening import Borrowed, Options
from jaxdata.system.places import Place
from jaxdata.system.texts import canonical

_OF_ANY_SPLIT = ("storage_options", "cache_dir", "stage")  # options
# What counts shards in a name, unlike the numbers in val2017.tar, val_100.tar or fold0-val.tar.
_COUNTER = re.compile(r"\{[^{}]*\}|\d+(?=-of-\d)|(?<=\d-of-)\d+|(?<!\d)(0\d*|(?<=-)\d)(?=\D*$)")


def open_held_out(spec: Spec, train: Spec, options: dict[str, Any]) -> Source:
    """A split that was found beside `train`."""
    find = functools.cache(lambda: _training_classes(train, options))
    # A format that knows the classes beforehand can also tell names from lists of them.
    source = open_spec(spec, options | ({"classes": Borrowed(find)} if spec.shares_classes else {}))
    if _has_own_numbers(source):
        classes = None
        with contextlib.suppress(DataError):  # a split opens even if training's files are absent
            classes = _stored_in_first_shard(source, train, options) or find()
        _take_numbers(source, classes)
    return source


def open_alone(spec: Spec, paths: shard_paths.Paths, options: dict[str, Any]) -> Source:
    """The only split at `paths`. One such as data/val takes the numbers of data/train."""
    source = open_spec(spec, options)
    is_one = isinstance(paths, str | os.PathLike | Place)
    place = Options.among(options).place(paths if is_one else source.places()[0])  # type: ignore[arg-type]
    if _has_own_numbers(source):
        _take_numbers(source, _classes_beside(place, source, options))
    elif names := _names_without_labels(place, source, options):
        classes = _classes_beside(place, source, options)
        if classes and classes != source.classes and not names.isdisjoint(classes):
            return open_spec(spec, options | {"classes": Borrowed(lambda: classes)})
    return source


def _training_classes(train: Spec, options: dict[str, Any]) -> list[str] | None:
    """Training's classes, or None for a list's plain numbers, of which others may have more."""
    if train.classes:
        return list(map(canonical, train.classes))
    with warnings.catch_warnings(action="ignore"):  # they belong to whoever opens that split
        source = open_spec(train, {**options, "cache": None})
    is_plain = source.labels is not None and source.labels.ndim == 1
    is_numbered = label.are_numbered(source.classes)
    return None if is_plain and is_numbered and train.open is list_of_split else source.classes


def _stored_in_first_shard(
    source: Source, train: Spec, options: dict[str, Any]
) -> list[str] | None:
    """Training's classes, if both splits are Parquet that stores them. It spares a whole scan."""
    if not (source.has_stored_classes and train.open is ParquetSource):
        return None
    split, shared = train.options.get("split"), Options.among(options)
    first = shard_paths.find(train.arguments[0], shared, is_parquet, split).files[:1]
    spec = Spec(ParquetSource, (shard_paths.gathered(first),))
    opened = open_spec(spec, options | {"stage": None, "cache": None})
    return opened.classes if opened.has_stored_classes else None


def _has_own_numbers(source: Source) -> bool:
    """Whether a split has numbered its class names without regard to the other splits."""
    has_names = source.format == "folder" or not label.are_numbered(source.classes)
    # TFDS and CIFAR keep one list of classes for all splits.
    is_common = source.has_stored_classes and source.format in ("tfrecord", "cifar")
    return source.labels is not None and has_names and not is_common


def _names_without_labels(place: Place, source: Source, options: dict[str, Any]) -> set[str]:
    """The names that may be classes of a source without labels: of its boxes, or its one folder."""
    if source.format in ("coco", "voc"):  # outside an archive, they find training's by themselves
        return set(source.classes or ()) if is_archive(place.name) else set()
    if source.format != "folder" or source.labels is not None or "labeled" in options:
        return set()
    names = source.names or [""]
    folders = {canonical(name.partition("/")[0]) for name in (names[0], names[-1])}
    return folders if len(folders) == 1 else set()


def _classes_beside(place: Place, source: Source, options: dict[str, Any]) -> list[str] | None:
    """The classes of the training split that lies beside the one at `place`, if there is one."""
    for twin in _twins_in_any_form(place, source.format in SHARD_FORMATS):
        for own in _options_for_training(options):
            try:
                if list(found := discover(twin, own)) != ["train"]:
                    break
                stored = _stored_in_first_shard(source, found["train"], own)
                if classes := stored or _training_classes(found["train"], own):
                    return classes
            except (NowhereError, RefusedError):
                break
            except (ValueError, TypeError):  # these options do not suit it, or it is no dataset
                continue
    return None


def _twins_in_any_form(place: Place, is_shard: bool) -> Iterator[Place]:
    """The paths that training could have. Splits may differ, as train/ and val.zip do."""
    for twin in training_twins(place):
        if is_shard:  # training has more shards, with other numbers
            yield twin.parent / _COUNTER.sub("[0-9]*", twin.name)
        else:
            stem = twin.name.partition(".")[0]
            yield from (twin.parent / n for n in dict.fromkeys([twin.name, stem, f"{stem}.zip"]))


def _options_for_training(options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The options that training may need, the likeliest first, going by another split's."""
    paths = {n: p for n in ("root", "labels") if isinstance(p := options.get(n), str | os.PathLike)}
    twins = {name: next(training_twins(Place(path)), None) for name, path in paths.items()}
    yield options | {name: twin.address for name, twin in twins.items() if twin}
    yield {name: options[name] for name in _OF_ANY_SPLIT if name in options}


def _take_numbers(source: Source, classes: list[str] | None) -> None:
    """Renumbers a source that has just been opened, to agree with training's `classes`."""
    own, labels = source.classes or [], source.labels
    if not classes or labels is None or own[: len(classes)] == classes:
        return
    if {*own}.isdisjoint(classes):  # it is another task, as in few-shot learning
        return
    if extra := renumbering.used_without(labels, own, classes):
        if label.are_numbered(own):  # they only count the classes
            return
        raise DataError(
            f"it has classes that the training split lacks, such as {extra[0]!r}, so the two would "
            "number the others differently. Give both the same classes=, with all of the names",
            source.path,
        )
    source.labels, source.classes = renumbering.in_order_of(classes, labels, own), classes
    source.former = "classes= set to its own classes, in their earlier order"
