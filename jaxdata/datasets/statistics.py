"""Per-channel mean and standard deviation."""

from __future__ import annotations

import contextlib
import hashlib
import json
import math
import os
import pathlib
from typing import Any

import cv2
import numpy as np

from jaxdata import checks, machine, order, storage
from jaxdata.errors import DataError
from jaxdata.imaging.picture import Pixels
from jaxdata.keys import Integers
from jaxdata.sources.base import Source, open_example
from jaxdata.sources.external import as_source

Stats = tuple[tuple[float, ...], tuple[float, ...]]

SAMPLE_SIZE = 10_000

_VERSION = 1
_RUN = 64
_ROWS_AT_ONCE = 256


def stats(
    source: Any,
    *,
    sample: int | None = SAMPLE_SIZE,
    seed: int = 0,
    on_error: str = "raise",
    threads: int | None = None,
    cache_dir: storage.PathLike | None = None,
) -> Stats:
    """Each channel's (mean, std) on the 0..1 scale, as in `Normalize(*jd.stats(source))`.

    Every pixel counts the same, and the sums are exact. The result is kept in the cache
    directory until one of the files that it came from changes.

    Args:
        source: Any source.
        sample: How many examples to read; None for all.
        seed: Picks the sample.
        on_error: "raise", or "skip" to leave unreadable examples out.
        threads: By default, one for each core.
        cache_dir: Where the result is kept.
    """
    source = as_source(source)
    checks.one_of("on_error", on_error, ("raise", "skip"))
    size = None if sample is None else checks.integer("sample", sample)
    if not len(source):
        raise ValueError("the source has no examples")
    indices = np.sort(order.sample(len(source), size, checks.integer("seed", seed, 0)))
    file = _cache_file(source, indices, on_error, cache_dir)
    if file is not None:
        with contextlib.suppress(OSError, ValueError, TypeError):
            mean, std = json.loads(file.read_text())
            return tuple(mean), tuple(std)
    result = _measure(source, indices, on_error == "skip", threads)
    if file is not None:
        with contextlib.suppress(OSError):
            storage.write_text(file, json.dumps(result))
    return result


def _cache_file(
    source: Source, indices: Integers, on_error: str, cache_dir: storage.PathLike | None
) -> pathlib.Path | None:
    if (files := source.files(indices)) is None:
        return None
    settings = _VERSION, source.digest(), source.color, source.exif, on_error
    key = hashlib.sha256(repr(settings).encode() + indices.tobytes())
    for name in files:
        status = None if storage.is_remote(name) or not os.path.exists(name) else os.stat(name)
        key.update(ascii((name, status and (status.st_size, status.st_mtime_ns))).encode())
    file = storage.cache_root(cache_dir) / "stats" / f"{key.hexdigest()[:32]}.json"
    return None if source.path and storage.is_inside(file, source.path) else file


def _measure(source: Source, indices: Integers, skip: bool, threads: int | None) -> Stats:
    def measure_run(run: Integers) -> list[Integers]:
        if (stack := source.stack(run)) is not None:
            return [_sums(stack.pixels().reshape(-1, *stack.images.shape[2:]))]
        sums = []
        for index in run.tolist():
            try:
                sums.append(_sums(open_example(source, index)[0].pixels()))
            except DataError as error:
                if not skip:
                    raise error.at(source.locate(index)) from None
        return sums

    runs = np.split(indices, range(_RUN, len(indices), _RUN))
    parts = [sums for run in machine.parallel_map(measure_run, runs, threads) for sums in run]
    if not parts:
        raise DataError("none of the examples is readable", source.path)
    if len({part.shape for part in parts}) > 1:
        raise DataError("the images differ in their number of channels; set color=", source.path)
    channels = np.sum(parts, axis=0).T.tolist()  # Python's integers do not overflow below
    return (
        tuple(total / count / 255 for count, total, _ in channels),
        tuple(math.sqrt(n * squares - total**2) / n / 255 for n, total, squares in channels),
    )


def _sums(pixels: Pixels) -> Integers:
    """Each channel's count, sum and sum of squares."""
    height, width, channels = pixels.shape
    sums = np.zeros((3, channels), np.int64)
    sums[0] = height * width
    for start in range(0, height, _ROWS_AT_ONCE):
        rows = pixels[start : start + _ROWS_AT_ONCE]
        powers = rows, np.square(rows, dtype=np.uint16)
        sums[1:] += np.array([cv2.sumElems(power)[:channels] for power in powers], np.int64)
    return sums
