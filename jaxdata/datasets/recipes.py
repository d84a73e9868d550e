"""The size and the ops that suit a dataset, where nobody has chosen any."""

from __future__ import annotations

from typing import Any

from jaxdata import ops
from jaxdata.datasets.inspection import summarize
from jaxdata.errors import DataError
from jaxdata.ops.base import Size, pair
from jaxdata.sources.base import Source, require_images

_SMALL_SIDE = 64
_PHOTO_SIDE = 224
_SIZES_SAMPLED = 64
_BUFFER = 10_000


def is_small(size: Size) -> bool:
    return max(pair(size)) <= _SMALL_SIDE


def natural_size(source: Source) -> Size:
    """The size to train at: about the median size of a source's images, and at most 224."""
    require_images(source, "a standard recipe")
    summary = summarize(source, _SIZES_SAMPLED)
    if summary["height"] is None:
        raise DataError("its images cannot be read; run `jaxdata check` on it", source.path)
    size = summary["height"]["median"], summary["width"]["median"]
    return size if is_small(size) and size[0] != size[1] else int(min(max(size), _PHOTO_SIDE))


def natural_buffer(source: Source) -> int | None:
    """The `shuffle_buffer` that a source needs. Only row groups, as in Parquet, need one."""
    return None if source.row_group_edges is None else _BUFFER


def standard_geometry(size: Size) -> tuple[list[Any], list[Any]]:
    """Training and evaluation ops: pad, crop and flip for small images, ImageNet's for others."""
    if is_small(size):
        resize, crop = ops.Resize(pair(size)), ops.RandomCrop(size, padding=min(pair(size)) // 12)
        return [resize, crop, ops.RandomFlip()], [resize]
    return (
        [ops.RandomResizedCrop(size), ops.RandomFlip()],
        [ops.Resize(round(max(pair(size)) * 256 / 224)), ops.CenterCrop(size)],
    )
