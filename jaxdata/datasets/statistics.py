"""Per-channel mean and standard deviation."""

from __future__ import annotations

import hashlib
import math
from fractions import Fraction
from typing import Any, NamedTuple

import cv2
import numpy as np

from jaxdata.errors import ChangedError, DataError
from jaxdata.imaging.pixels import Pixels, suits_opencv
from jaxdata.keys import Integers
from jaxdata.ops.convert import full_scale
from jaxdata.samplers import permutation
from jaxdata.samplers.version_2 import Version2Mixture
from jaxdata.sources import frames
from jaxdata.sources.base import Source, require_images
from jaxdata.sources.external import as_source
from jaxdata.sources.holding import map_runs
from jaxdata.system import checks, storage
from jaxdata.system.disk_cache import DiskCache

_Stats = tuple[tuple[float, ...], tuple[float, ...]]

SAMPLE_SIZE = 10_000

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
) -> _Stats:
    """Returns each channel's (mean, std), on the scale that `Normalize(*jd.stats(source))` takes.

    Every pixel counts the same, and 8-bit sums are exact. The result is kept in the cache directory
    until one of the files that it came from changes.

    Example:
        >>> import jaxdata as jd
        >>> import numpy as np
        >>> images = np.zeros((2, 4, 4, 3), np.uint8)
        >>> images[0] = 255, 51, 0  # one image is orange, and the other black
        >>> mean, std = jd.stats(jd.ArraySource(images))
        >>> mean, std
        ((0.5, 0.1, 0.0), (0.5, 0.1, 0.0))

    Args:
        source: Any source. A mixture is sampled in its shares, and a clip by one of its frames.
        sample: How many examples to read, or None for all.
        seed: Picks the sample.
        on_error: "raise", or "skip" to leave unreadable examples out.
        threads: How many threads read. By default, there is one for each core.
        cache_dir: Where the result is kept, in place of the usual cache directory.
    """
    require_images(source := as_source(source), "jd.stats")
    checks.one_of("on_error", on_error, ("raise", "skip"))
    size = None if sample is None else checks.integer("sample", sample)
    if not len(source):
        raise ValueError("the source has no examples")
    indices = np.sort(permutation.sample(len(source), size, checks.integer("seed", seed, 0)))
    if source.drawn_mixture is not None:
        # Saved states hold these statistics in their `Normalize`, so the sample never changes.
        mixture = Version2Mixture.of(source.drawn_mixture)
        indices = np.sort(mixture.examples(np.arange(len(indices)), seed, True))
    disk, stamp = DiskCache(cache_dir, source.places()), source.stamp(indices)
    key = stamp and (stamp, source.digest(), on_error, hashlib.sha256(indices.data).hexdigest())
    if kept := disk.get("statistics", key):
        return tuple(kept[0][0]), tuple(kept[0][1])
    result = _measure(source, indices, on_error == "skip", threads)
    disk.put("statistics", key, result)
    return result


class _Sums(NamedTuple):
    """Each channel's sum of levels and of squares, in Python's numbers, which do not overflow."""

    dtype: np.dtype[Any]
    pixels: int
    levels: list[Fraction]
    squares: list[Fraction]


def _measure(source: Source, indices: Integers, skip: bool, threads: int | None) -> _Stats:
    def measure_run(run: Integers) -> list[_Sums]:
        if source.is_stacked(run):
            return [_sums(np.concatenate([source.picture(i).pixels() for i in run.tolist()]))]
        sums: list[_Sums] = []
        for index in run.tolist():
            try:
                sums.append(_sums(frames.one_image(source, index)[0].pixels()))
            except DataError as error:
                if not skip or isinstance(error, ChangedError):
                    raise error.at(source.locate(index)) from None
        return sums

    runs = np.split(indices, range(_RUN, len(indices), _RUN))
    parts = [sums for run in map_runs(measure_run, source, runs, threads) for sums in run]
    if not parts:
        raise DataError("none of the examples is readable", source.path)
    if len({(part.dtype, len(part.levels)) for part in parts}) > 1:
        raise DataError(
            "the images differ in their type or number of channels; set color=", source.path
        )
    n, scale = sum(part.pixels for part in parts), full_scale(parts[0].dtype)
    levels = [sum(channel) for channel in zip(*(part.levels for part in parts), strict=True)]
    squares = [sum(channel) for channel in zip(*(part.squares for part in parts), strict=True)]
    return (
        tuple(float(total / n) / scale for total in levels),
        tuple(
            math.sqrt(n * s - total**2) / n / scale
            for total, s in zip(levels, squares, strict=True)
        ),
    )


def _sums(pixels: Pixels) -> _Sums:
    height, width, channels = pixels.shape
    levels, squares = np.zeros((2, channels), object)
    for start in range(0, height, _ROWS_AT_ONCE):
        rows = pixels[start : start + _ROWS_AT_ONCE]
        if suits_opencv(rows):
            levels += [int(total) for total in cv2.sumElems(rows)[:channels]]
            squares += [
                int(total) for total in cv2.sumElems(np.square(rows, dtype=np.uint16))[:channels]
            ]
            continue
        if not np.isfinite(values := rows.reshape(-1, channels).astype(np.float64)).all():
            raise DataError("some pixels are NaN or infinite, so there is no mean")
        # Squares are summed about the mean, or a large offset would round a small spread away.
        means, variances = (np.array([*map(Fraction, v)]) for v in (values.mean(0), values.var(0)))
        levels += means * len(values)
        squares += (variances + means**2) * len(values)
    return _Sums(pixels.dtype, height * width, list(levels), list(squares))
