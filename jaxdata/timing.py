"""How fast a source loads, and which stage takes the time."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from jaxdata.imaging import render
from jaxdata.imaging.picture import ArrayPicture
from jaxdata.imaging.stack import Stack
from jaxdata.loader import Loader
from jaxdata.order import Order
from jaxdata.pipeline import StackWindows
from jaxdata.placement import Placement
from jaxdata.sources.base import Source, open_example
from jaxdata.transforms import Geometry, compile_views

T = TypeVar("T")

_WARM_UP_BATCHES = 4


def images_per_second(source: Source, ops: list[Any], seconds: float, **options: Any) -> float:
    with iter(Loader(source, ops, shuffle=True, epochs=None, **options)) as batches:
        for _ in range(_WARM_UP_BATCHES):
            next(batches)
        start, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < seconds or not count:
            count += len(jax.block_until_ready(next(batches))["mask"])
    return count / elapsed


def stage_microseconds(source: Source, ops: list[Any], batch_size: int) -> dict[str, float]:
    """Each stage's time for one image on one thread. `ops` must all be geometry ops."""
    (view,), placement = compile_views(ops), Placement(None, batch_size)
    stages = [stage for stage in (view.first, *view.later) if isinstance(stage, Geometry)]
    # Another seed than above, for files that the system may not have cached yet.
    rows = Order(len(source), batch_size, seed=1, shuffle=True).rows(0, np.arange(batch_size))
    seconds: dict[str, float] = dict.fromkeys(["read", "decode", "resample", "transfer"], 0.0)

    def timed(stage: str, function: Callable[..., T], *args: Any) -> T:
        start = time.perf_counter()
        result = function(*args)
        seconds[stage] += time.perf_counter() - start
        return result

    batch = None
    if (stack := timed("read", source.stack, rows.indices)) is not None:
        batch = timed("resample", StackWindows(rows.keys).apply, view, stack, slice(None))
    if batch is None:
        for index, key in zip(rows.indices.tolist(), rows.keys[:, None], strict=True):
            picture, _ = timed("read", open_example, source, index)
            for stage in stages:
                cuts = render.cuts(stage.plan(np.array([[picture.height, picture.width]]), key))
                patch = timed("decode", render.read_for, picture, cuts)
                picture = ArrayPicture(timed("resample", render.painted, cuts[0], patch))
        batch = Stack(picture.pixels()[None], np.zeros(batch_size, np.int64)).pixels()
    jax.block_until_ready(placement.put({"image": batch}))  # the first transfer sets things up
    timed("transfer", lambda: jax.block_until_ready(placement.put({"image": batch})))
    return {stage: 1e6 * total / batch_size for stage, total in seconds.items()}
