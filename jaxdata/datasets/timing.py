"""How fast a source loads, and which stage takes the time."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any, TypeVar

import jax
import numpy as np

from jaxdata.batches.builder import BatchBuilder
from jaxdata.batches.compiling import compile_views
from jaxdata.imaging.picture import Picture
from jaxdata.imaging.pictures import Patches, Pictures, Unreadable
from jaxdata.imaging.stack import Stack
from jaxdata.keys import Integers
from jaxdata.loader import Loader
from jaxdata.loader.placement import Placement
from jaxdata.samplers.steps import Order
from jaxdata.sources.base import Source
from jaxdata.sources.reader import Reading, Run
from jaxdata.sources.views import taken

_T = TypeVar("_T")

_WARM_UP_BATCHES = 4


def images_per_second(source: Source, ops: list[Any], seconds: float, **options: Any) -> float:
    """The rate of a shuffled loader with these `options`, over `seconds` after a warm-up."""
    with (
        Loader(source, ops, shuffle=True, epochs=None, **options) as loader,
        iter(loader) as batches,
    ):
        for _ in range(_WARM_UP_BATCHES):
            next(batches)
        start, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < seconds or not count:
            count += len(jax.block_until_ready(next(batches))["mask"])
    return count / elapsed


def stage_microseconds(
    source: Source, ops: list[Any], indices: Integers, batch_size: int
) -> dict[str, float]:
    """Each stage's time for one image, when the loader's builder runs on one thread."""
    timed, placement = _TimedSource(source, indices), Placement(None, batch_size)
    order, rows = Order(len(indices), batch_size), np.arange(batch_size)
    builder = BatchBuilder(timed, [compile_views(ops, source)], order, rows, False)
    start = time.perf_counter()
    batch = builder.build(0, False).batch
    elapsed = time.perf_counter() - start
    seconds = {**timed.seconds, "resample": elapsed - sum(timed.seconds.values())}
    jax.block_until_ready(placement.put(batch))  # the first transfer sets things up
    start = time.perf_counter()
    jax.block_until_ready(placement.put(batch))
    seconds["transfer"] = time.perf_counter() - start
    return {stage: 1e6 * total / batch_size for stage, total in seconds.items()}


def _timed(items: Iterator[_T], seconds: dict[str, float], stage: str) -> Iterator[_T]:
    """Yields `items`, and adds the time that making them takes to `seconds[stage]`."""
    start = time.perf_counter()
    for item in items:
        seconds[stage] += time.perf_counter() - start
        yield item
        start = time.perf_counter()


class _TimedSource(Source):
    """Some examples of a source, with the time spent on reading and on decoding them."""

    def __init__(self, source: Source, indices: Integers) -> None:
        vars(self).update(vars(taken(source, indices)))
        self.seconds = {"read": 0.0, "decode": 0.0}

    def read_run(self, indices: Integers) -> Reading:
        for run in _timed(super().read_run(indices), self.seconds, "read"):
            if isinstance(run, Run) and not isinstance(run.pictures, Stack):
                run = run._replace(pictures=_TimedPictures(run.pictures, self.seconds))
            yield run


class _TimedPictures(Pictures):
    def __init__(self, pictures: Pictures, seconds: dict[str, float]) -> None:
        self._pictures, self._seconds = pictures, seconds
        self.sizes, self.reducible = pictures.sizes, pictures.reducible

    def __getitem__(self, number: int) -> Picture:
        return self._pictures[number]

    def decode(
        self, boxes: Integers, reductions: Integers, revisited: bool = False
    ) -> Iterator[Patches | Unreadable]:
        return _timed(self._pictures.decode(boxes, reductions, revisited), self._seconds, "decode")
