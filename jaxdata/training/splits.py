"""The sources that a run trains and evaluates on, as a config describes them."""

from __future__ import annotations

import contextlib
import os
import pathlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from ml_collections import ConfigDict

from jaxdata.datasets import loading
from jaxdata.errors import DataError
from jaxdata.fields.label import class_sizes, in_label_order
from jaxdata.sources.base import Source
from jaxdata.sources.concat import concat, joined, mix
from jaxdata.sources.views import group_values, split, taken
from jaxdata.system import sealed, storage
from jaxdata.system.outputs import DataPaths
from jaxdata.training import holdout
from jaxdata.training.workdirs import EXPERIMENT_FILE


class Splits(NamedTuple):
    train: Source
    evaluation: Source
    evaluation_name: str
    paths: DataPaths
    halves: list[tuple[Source, Source] | None]  # of each source: its train split, and its holdout

    @property
    def is_held_out(self) -> bool:
        """Whether any source is evaluated on a holdout of its train split."""
        return any(self.halves)


class _Part(NamedTuple):
    """The splits of one source. `evaluation` is None if it has to be held out of `train`."""

    train: Source
    evaluation: Source | None
    evaluation_name: str
    paths: DataPaths


def _given(data: ConfigDict) -> list[tuple[Any, dict[str, Any]]]:
    """Each source, with its options."""
    found = []
    for entry in data.sources or [data.source]:
        has_options = isinstance(entry, tuple | list) and isinstance(entry[-1], Mapping)
        path, options = entry if has_options else (entry, {})
        found.append((path, {**data.options, **options}))
    return found


def named_paths(data: ConfigDict) -> list[str]:
    """The values in a config that may be local paths to data, as they are written there."""
    texts = [data.weights]
    for path, options in _given(data):
        texts += path if isinstance(path, list | tuple) else [path]
        texts += [options.get("root"), options.get("labels")]
    paths = (os.fspath(text) for text in texts if isinstance(text, str | os.PathLike) and text)
    return [path for path in paths if not storage.is_remote(path)]


def saved_classes(workdir: storage.PathLike) -> list[str]:
    file = pathlib.Path(workdir, EXPERIMENT_FILE).expanduser()
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError):  # resuming reports these
        return list(sealed.loads(file.read_text())[0]["classes"])
    return []


def keep_order_of_classes(data: ConfigDict, saved: list[str]) -> None:
    """Sets the `classes` option for a run that began with numbered classes sorted as text."""
    is_as_text = saved == sorted(saved) != in_label_order(saved)
    if is_as_text and not data.sources and not {"classes", "numeric_labels"} & {*data.options}:
        data.options = {**data.options, "classes": saved}


def open_splits(data: ConfigDict, held_out: Sequence[holdout.Record] | None = None) -> Splits:
    """Opens the splits. With `held_out`, a run's record, a holdout may have no other examples."""
    parts = [_open_one(path, options, data) for path, options in _given(data)]
    lacking = [n for n, part in enumerate(parts) if part.evaluation is None]
    drawn: dict[int, Sequence[Source]] = {}
    if data.holdout is not None:
        # One group may be in several sources, which must then be split as one.
        for numbers in [lacking] if data.groups and lacking else [[n] for n in lacking]:
            drawn.update(zip(numbers, _drawn([parts[n].train for n in numbers], data), strict=True))
    if held_out is not None:
        records = dict(enumerate(held_out))
        drawn = {n: _recorded(parts[n].train, records.get(n), drawn.get(n)) for n in lacking}
    if len(drawn) < len(lacking):
        raise ValueError(
            "set data.holdout to a share, which for an existing run is the one in its config.json. "
            f"None is only for evaluating a run whose {holdout.FILE} is there and undamaged"
        )
    trains = [drawn[n][0] if n in drawn else part.train for n, part in enumerate(parts)]
    others = [
        drawn[n][1] if n in drawn else cast(Source, p.evaluation) for n, p in enumerate(parts)
    ]
    train, evaluation, name = trains[0], others[0], parts[0].evaluation_name
    if data.sources:
        train = mix(trains, data.shares) if data.shares else concat(trains)
        evaluation = joined(others, train.classes)
        name = " and ".join(dict.fromkeys(part.evaluation_name for part in parts)) + " of each"
        _check_classes(train, data.sources)
    if data.groups and len(lacking) < len(parts):
        _check_groups_apart(train, evaluation, data.groups)
    paths = DataPaths(surroundings=list(map(storage.absolute, named_paths(data))))
    for part in parts:
        paths = paths.plus(part.paths)
    halves = [(p.train, drawn[n][1]) if n in drawn else None for n, p in enumerate(parts)]
    return Splits(train, evaluation, name, paths, halves)


def _drawn(sources: list[Source], data: ConfigDict) -> Iterator[list[Source]]:
    """Draws a holdout, and yields each source's training part and held-out part."""
    whole = concat(sources) if len(sources) > 1 else sources[0]
    halves, first = split(whole, data.holdout, groups=data.groups), 0
    for source in sources:
        own = (half.indices - first for half in halves)
        yield [taken(source, indices[(indices >= 0) & (indices < len(source))]) for indices in own]
        first += len(source)


def _recorded(
    whole: Source, record: holdout.Record, drawn: Sequence[Source] | None
) -> Sequence[Source]:
    """The training and held-out parts of `whole`: `drawn` if it is given, or else the run's own."""
    own = holdout.found_in(whole, record)
    if drawn is None:
        return taken(whole, np.setdiff1d(np.arange(len(whole)), own.indices)), own
    if others := len(np.setdiff1d(drawn[1].indices, own.indices)):
        raise DataError(
            f"the examples or data.holdout have changed, so that holdout now has {others:,} "
            "examples that the run did not hold out. Set data.holdout=None to score those that "
            "it did",
            whole.path,
        )
    return drawn


def _open_one(path: Any, options: dict[str, Any], data: ConfigDict) -> _Part:
    if "split" in options:
        raise ValueError(f"training picks the splits of {path}. For one alone, pass its own path")
    train = loading.load(path, split="train", **options)
    if train.labels is None:
        raise DataError("training needs labels, such as one folder for each class", path)
    classes, unlabelled, paths = train.classes or [], "", loading.data_paths(path, train)
    if not data.sources:
        _check_classes(train, path)
    for name in loading.splits(path, **options)[1:]:
        other = loading.load(path, split=name, **options)
        paths = paths.plus(loading.data_paths(path, other))
        if other.labels is None:
            unlabelled += f"; its {name} split has no labels"
            continue
        # Numbered classes end at the largest label, which may differ between splits.
        if other.classes != classes[: len(other.classes or ())]:
            raise DataError(f"its {name} split has other classes than its train split", path)
        return _Part(train, other, f"the {name} split{unlabelled}", paths)
    return _Part(train, None, f"a holdout of the train split{unlabelled}", paths)


def _check_classes(train: Source, path: object) -> None:
    classes = train.classes or []
    assert train.labels is not None
    if len(used := np.flatnonzero(class_sizes(train.labels, len(classes)))) < 2:
        raise DataError(
            f"training needs two classes or more, and it has only {[classes[n] for n in used]}. "
            "Pass the folder that holds the class folders, or the list that has the labels",
            path,
        )


def _check_groups_apart(train: Source, evaluation: Source, groups: str) -> None:
    """Raises if a group is in both of the splits that came with the data."""
    if len(shared := np.intersect1d(group_values(train, groups), group_values(evaluation, groups))):
        raise DataError(
            f"{len(shared):,} values of {groups!r}, such as {shared[0]}, are in both the train "
            "split and the one to evaluate on. Pass the train split's own path to hold out whole "
            "groups, or set data.groups=None to use the splits as they are",
            evaluation.path,
        )
