"""Builds single rows apart from any batch, to learn what a source and its transforms do."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from jaxdata import keys
from jaxdata.batches import probing, unmoved
from jaxdata.batches.buffer import BatchBuffer
from jaxdata.batches.painter import Targets
from jaxdata.batches.rows import RowWriter
from jaxdata.batches.views import View
from jaxdata.errors import DataError
from jaxdata.samplers import permutation
from jaxdata.sources.base import Source, open_example

_TRIALS = 32


def try_out(source: Source, views: list[View], index: int, draw: int = 0) -> BatchBuffer:
    """Builds one example as a batch of one row, and raises if it is unreadable."""
    out, key = BatchBuffer(source, views, 1), keys.named("try", index + draw * len(source))
    one = Targets(np.zeros(1, np.int64), np.array([index]), np.array([key]))
    for error in RowWriter(source, views, out, False).write(one).values():
        raise error
    return out


def try_in_any(source: Source, bucket_views: Sequence[list[View]], index: int) -> None:
    """Raises unless the views of some bucket can build that example."""
    for views in bucket_views[1:]:
        with contextlib.suppress(DataError):
            try_out(source, views, index)
            return
    try_out(source, bucket_views[0], index)


def refuse_unmoved(source: Source, views: list[View]) -> None:
    """Raises, as a loader is built, if trial rows show an array that parts from its image.

    That happens when an `Apply` makes something of a picture before geometry moves it, and when a
    user's transform moves the image without the fields that follow it.
    """
    suspects = (
        unmoved.is_made_of_picture(op, view.fields)
        for view in views
        for op in unmoved.all_before_geometry(view.ops)
    )
    if any(suspects):
        with contextlib.suppress(DataError, OSError):
            try_out(source, views, 0)
    for view in filter(probing.needs_probing, views):
        probe = probing.Probe()
        watched = dataclasses.replace(view, run_op=probe.run_op)
        with contextlib.suppress(Exception):  # any other fault is raised by the batch that has it
            list(_try_sample(source, [watched]))
        probe.refuse_left_behind()


def changed_keys(source: Source, views: list[View]) -> frozenset[str]:
    """The keys that the source does not declare, and that transforms change in a fixed sample.

    Every batch has these, so that its keys do not depend on the values in its rows.
    """
    if not _has_undeclared(source):
        return frozenset()
    return frozenset(key for out in _try_sample(source, views) for key in out.changed)


def _sample(source: Source) -> list[int]:
    indices: list[int] = permutation.sample(len(source), _TRIALS).tolist()
    return indices


def _try_sample(source: Source, views: list[View]) -> Iterator[BatchBuffer]:
    """Builds the readable rows of a fixed sample. A small source is repeated with other draws."""
    indices = _sample(source)
    for number in range(_TRIALS):
        draw, place = divmod(number, len(indices))
        with contextlib.suppress(DataError):
            yield try_out(source, views, indices[place], draw)


def _has_undeclared(source: Source) -> bool:
    for index in _sample(source) if any(store.is_foreign for store in source.stores) else ():
        with contextlib.suppress(DataError):
            return bool(open_example(source, index)[1].keys() - {"label", *source.fields})
    return False
