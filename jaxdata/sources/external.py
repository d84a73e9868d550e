"""Datasets of other libraries: Hugging Face, TFDS, ArrayRecord, torchvision, or a plain list."""

from __future__ import annotations

import functools
import sys
from collections.abc import Mapping
from typing import Any

import grain

from jaxdata.fields import label
from jaxdata.fields.renumbering import only_renames
from jaxdata.sources.base import Source
from jaxdata.sources.opening import FormatSource, Inventory, Options
from jaxdata.sources.stores.items import Items


def as_source(source: Any) -> Source:
    """The source itself, or an `ExternalSource` around another library's dataset."""
    return source if isinstance(source, Source) else ExternalSource(source)


class ExternalSource(FormatSource):
    """A source that reads any dataset with `len` and indexing, such as a list or Hugging Face's.

    jaxdata wraps such a dataset by itself wherever it takes a source, so this is only needed to set
    options. An item is a dict, an (image, label) pair, or an image alone. An image is an array, a
    Pillow image or a file's bytes. A column is a key, a dotted path into dicts such as
    `"meta.score"`, or a position in a tuple.

    Several threads read the dataset at once. Batches repeat exactly only if it gives the same item
    for an index every time.

    Example:
        >>> import jaxdata as jd
        >>> import numpy as np
        >>> photo = np.zeros((8, 8, 3), np.uint8)
        >>> items = [{"photo": photo, "kind": n % 2, "age": n} for n in range(4)]
        >>> source = jd.ExternalSource(
        ...     items, image_column="photo", label_column="kind", fields=["age"]
        ... )
        >>> example = source[3]
        >>> example["image"].shape, int(example["label"]), int(example["age"])
        ((8, 8, 3), 1, 3)

    Args:
        dataset: The dataset. One of Grain's must be finite, with a fixed example for each index.
        **options: The options that all sources share, such as `image_column`, `label_column` and
            `fields`, except for `first_label`, `cache` and `stage`.
    """

    def __init__(self, dataset: Any, **options: Any) -> None:
        if isinstance(dataset, str | bytes | Mapping) or hasattr(dataset, "__fspath__"):
            raise TypeError(
                f"expected a source, not a {type(dataset).__name__}. Open a path with jd.load, "
                "or pick one split of a dict"
            )
        if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
            raise TypeError(f"a source needs len() and indexing, which {type(dataset)} lacks")
        _refuse_unfixed(dataset)
        own = Options.of(ExternalSource, options, ("first_label", "cache", "stage"))
        store = Items(dataset, own)
        # A dataset's own classes may predate a remapping, so labels are not held to them. Only
        # those of a table with all its labels are sure enough to renumber by.
        stated = store.classes and list(map(str, store.classes))
        is_remapped = getattr(dataset, "target_transform", None) is not None
        if store.labels is None and not (is_remapped or only_renames(own.classes, stated)):
            raise ValueError(
                "classes= has this dataset's own classes in other places, and its labels would "
                "keep their numbers. Leave it out, or if you have renumbered them, set its classes"
            )
        classes = (own.classes or stated) if store.labels is None else stated
        labels = None if store.labels is None else label.Parsed(store.labels, own.names_for(stated))
        if "label" in own.kinds and store.tells_labels():
            raise ValueError("this dataset has labels, so give the field 'label' another key")
        self.take(Inventory(store, [], None, labels, classes, holds_arrays=True), own)
        store.labels = self.labels


def _refuse_unfixed(dataset: Any) -> None:
    """Refuses a Grain dataset that is endless, or lacks one fixed example for each index."""
    if not isinstance(dataset, grain.MapDataset):
        return
    _refuse_steps(dataset)
    if len(dataset) >= sys.maxsize:
        raise ValueError(
            "this Grain dataset has no end. Leave out its repeat(), and give the loader epochs=None"
        )


def _refuse_steps(dataset: grain.MapDataset[Any]) -> None:
    for parent in dataset.parents:
        _refuse_steps(parent)
    fixed, advice = _kinds()
    kind = type(dataset)
    if kind.__module__.startswith("grain.") and kind not in fixed:
        way = advice.get(kind, "Pass the dataset as it is before that step")
        raise ValueError(
            f"a loader needs one fixed example for each index, which Grain's {kind.__name__} does "
            f"not give. {way}"
        )


@functools.cache
def _kinds() -> tuple[set[type], dict[type, str]]:
    """Grain's dataset classes that keep examples fixed, and advice for some that do not.

    Grain does not export these classes, so they are taken from the methods that make them.
    """
    base = grain.MapDataset.range(1)
    fixed = [
        *(base, grain.MapDataset.source([0]), base.seed(0), base.shuffle(0), base.repeat(1)),
        *(base[:], base.map(abs), base.map_with_index(max), grain.MapDataset.concatenate([base])),
        grain.experimental.ZipMapDataset([base]),
        grain.experimental.WindowShuffleMapDataset(base, window_size=1, seed=0),
    ]
    advice = [
        (base.random_map(max, seed=0), "Put that transform in the loader's list of ops"),
        (grain.MapDataset.mix([base]), "Pass its parts to jd.mix"),
        (base.filter(bool), "Choose the examples with jd.subset"),
        (base.batch(1), "Give the loader batch_size="),
    ]
    return set(map(type, fixed)), {type(dataset): way for dataset, way in advice}
