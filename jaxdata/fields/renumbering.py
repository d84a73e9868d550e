"""Moves labels from one list of class names to another."""

from __future__ import annotations

import numpy as np

from jaxdata.fields.label import Labels, are_numbered, class_sizes
from jaxdata.keys import Integers


def only_renames(classes: list[str] | None, stored: list[str] | None) -> bool:
    """Whether `classes` can stand for the `stored` ones place by place, with the same numbers."""
    if not (stored and classes) or are_numbered(stored):
        return True
    pairs = zip(stored, classes, strict=False)
    renamed = {*stored} - {name for name, other in pairs if name == other}
    return not renamed or (len(classes) == len(stored) and renamed.isdisjoint(classes))


def used_without(labels: Labels, own: list[str], classes: list[str]) -> list[str]:
    """The classes among `own` that some example has, and that `classes` lacks."""
    known, sizes = set(classes), class_sizes(labels, len(own))
    return [name for name, size in zip(own, sizes, strict=False) if size and name not in known]


def in_order_of(classes: list[str], labels: Labels, own: list[str]) -> Labels:
    """Labels that count the classes `own`, with the numbers that those names have in `classes`."""
    known = {name: number for number, name in enumerate(classes)}
    numbers = np.array([known.get(name, -1) for name in own], np.int64)
    if labels.dtype.kind == "f":
        labels = renumbered(len(classes), (), numbers[numbers >= 0], labels[:, numbers >= 0])
    else:
        labels = renumbered(None, labels.shape[1:], numbers, labels)
    labels.flags.writeable = False
    return labels


def renumbered(
    vector_width: int | None, shape: tuple[int, ...], numbers: Integers, labels: Labels
) -> Labels:
    """Labels as vectors, or in rows of `shape`. `numbers` has each class's new number."""
    vectors = np.zeros((len(labels), vector_width or 0), np.float32)
    if labels.dtype.kind == "f":
        vectors[:, numbers] = labels
        return vectors
    if labels.max(initial=-1) >= len(numbers):
        raise ValueError(f"a source has label {labels.max()}, but {len(numbers)} classes")
    # A negative label means "no label", and stays as it is.
    merged = np.where(labels < 0, labels, np.append(numbers, 0)[labels.clip(0)]).astype(np.int32)
    rows = merged[:, None] if merged.ndim == 1 else merged
    if vector_width:
        vectors[(rows >= 0).nonzero()[0], rows[rows >= 0]] = 1
        return vectors
    if not shape:
        return merged
    return np.pad(rows, [(0, 0), (0, shape[0] - rows.shape[1])], constant_values=-1)
