"""On the device: changes of scale, type and shape."""

from __future__ import annotations

import functools
from dataclasses import KW_ONLY
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdata import checks
from jaxdata.keys import Draws
from jaxdata.ops.base import LAST, DeviceBatch, DeviceOp, op

_FLOATS = ("float32", "bfloat16", "float16")


def _dtype_name(dtype: Any, choices: tuple[str, ...]) -> str:
    name = dtype if isinstance(dtype, str) else jnp.dtype(dtype).name
    checks.one_of("dtype", name, choices)
    return name


@op
class Normalize(DeviceOp):
    """`(pixels / 255 - mean) / std`, with one value, or one for each channel."""

    mean: float | tuple[float, ...]
    std: float | tuple[float, ...]
    _: KW_ONLY
    dtype: Any = "float32"

    def _check(self) -> None:
        object.__setattr__(self, "dtype", _dtype_name(self.dtype, _FLOATS))
        means, stds = (v if isinstance(v, tuple) else (v,) for v in (self.mean, self.std))
        if not means or max(checks.number("mean", mean, -1) for mean in means) > 1:
            raise ValueError(f"mean and std are on the 0..1 scale; divide {self.mean} by 255")
        if not stds or min(checks.number("std", std) for std in stds) == 0:
            raise ValueError(f"std must be above 0, not {self.std}")
        if len({1, len(means), len(stds)}) > 2:
            raise ValueError(f"mean has {len(means)} values, but std has {len(stds)}")

    def check_channels(self, channels: int) -> None:
        if (given := max(np.size(self.mean), np.size(self.std))) not in (1, channels):
            raise ValueError(f"{self} is for {given} channels, but the images have {channels}")

    def apply_to_batch(self, batch: DeviceBatch, draws: Draws) -> DeviceBatch:
        self.check_channels(batch.image.shape[-1])
        if batch.image.dtype != jnp.uint8:
            raise TypeError(f"{self} needs uint8 images, not {batch.image.dtype}")
        return batch._replace(image=_normalize(batch.image, self))


@functools.partial(jax.jit, static_argnums=1)
def _normalize(image: jax.Array, op: Normalize) -> jax.Array:
    # Subtracting first leaves nothing to fuse into a multiply-add, whose bits could vary.
    width, channels = image.shape[2:]
    shift, scale = (
        np.broadcast_to(values, (width, channels)).ravel().astype(np.float32)
        for values in (255 * np.array(op.mean), 1 / (255 * np.array(op.std)))
    )
    lines = image.reshape(*image.shape[:2], -1)  # a last axis of 3 would not be vectorised
    return ((lines.astype(jnp.float32) - shift) * scale).astype(op.dtype).reshape(image.shape)


@op
class Cast(DeviceOp):
    """Changes the images' type, and keeps their values."""

    dtype: Any

    def _check(self) -> None:
        object.__setattr__(self, "dtype", _dtype_name(self.dtype, (*_FLOATS, "int32", "int16")))

    def apply_to_batch(self, batch: DeviceBatch, draws: Draws) -> DeviceBatch:
        return batch._replace(image=batch.image.astype(self.dtype))


@op
class Flatten(DeviceOp):
    """Makes each image one vector."""

    stage = LAST

    def apply_to_batch(self, batch: DeviceBatch, draws: Draws) -> DeviceBatch:
        return batch._replace(image=batch.image.reshape(len(batch.image), -1))


@op
class OneHot(DeviceOp):
    """Makes labels float32 vectors: one-hot, or multi-hot for several labels an image.

    `num_classes` is by default the number of the source's classes.
    """

    num_classes: int | None = None
    needs_labels = True

    def _check(self) -> None:
        if self.num_classes is not None:
            checks.integer("num_classes", self.num_classes)

    def apply_to_batch(self, batch: DeviceBatch, draws: Draws) -> DeviceBatch:
        return batch._replace(
            label=label_vectors(batch.label, self.num_classes or batch.class_count)
        )


@functools.partial(jax.jit, static_argnums=1)
def label_vectors(label: jax.Array, count: int) -> jax.Array:
    """Labels as vectors, unless they are already."""
    if jnp.issubdtype(label.dtype, jnp.floating):
        return label
    return jax.nn.one_hot(label.reshape(len(label), -1), count, dtype=jnp.float32).max(axis=1)
