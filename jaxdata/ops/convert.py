"""On the device: changes of scale, type and shape."""

from __future__ import annotations

import functools
import math
from dataclasses import KW_ONLY
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields import Image
from jaxdata.keys import Draws
from jaxdata.ops.base import LAST, DeviceBatch, DeviceOp, Inputs, Op, as_tuple, op
from jaxdata.system import checks

_FLOATS = ("float32", "bfloat16", "float16")
_FULL_SCALE = {"uint8": 255, "uint16": 65535}


def _dtype_name(dtype: Any, choices: tuple[str, ...]) -> str:
    name = dtype if isinstance(dtype, str) else jnp.dtype(dtype).name
    checks.one_of("dtype", name, choices)
    return name


@op
class Normalize(DeviceOp):
    """`(pixels / scale - mean) / std`, with one value, or one for each channel.

    `scale` is by default 255 for uint8 pixels, 65,535 for uint16, and 1 for any other type.
    `field` is the key of a `fields.Image` to take in place of the image.
    """

    mean: float | tuple[float, ...]
    std: float | tuple[float, ...]
    _: KW_ONLY
    dtype: Any = "float32"
    scale: float | None = None
    field: str | None = None
    honours_fields = True

    @property
    def writes(self) -> str | None:
        return self.field

    def _check(self) -> None:
        object.__setattr__(self, "dtype", _dtype_name(self.dtype, _FLOATS))
        means, stds = as_tuple(self.mean), as_tuple(self.std)
        if not [checks.number("mean", mean, -math.inf) for mean in means]:
            raise ValueError("mean needs a value")
        if not stds or min(checks.number("std", std) for std in stds) == 0:
            raise ValueError(f"std must be above 0, not {self.std}")
        if len({1, len(means), len(stds)}) > 2:
            raise ValueError(f"mean has {len(means)} values, but std has {len(stds)}")
        if self.scale is not None and checks.number("scale", self.scale) == 0:
            raise ValueError("scale must be above 0")

    def check_inputs(self, inputs: Inputs) -> None:
        if self.field is not None and not isinstance(inputs.fields.get(self.field), Image):
            known = [key for key, field in inputs.fields.items() if isinstance(field, Image)]
            raise ValueError(f"{self} needs a fields.Image, and the source's are {known}")
        for earlier in inputs.earlier:
            converts = isinstance(earlier, Normalize | Cast) and earlier.writes == self.field
            if converts and self.scale is None:
                raise ValueError(
                    f"Normalize takes its scale from the pixels' type, so it cannot follow "
                    f"{earlier}. Leave that out, or give scale="
                )
        if inputs.byte_channels and self.field is None:
            self._check_pixels(inputs.byte_channels, "uint8")

    def _check_pixels(self, channels: int, dtype: str) -> None:
        if (given := max(np.size(self.mean), np.size(self.std))) not in (1, channels):
            raise ValueError(f"{self} is for {given} channels, but the images have {channels}")
        if self.scale is None and dtype in _FULL_SCALE and np.abs(self.mean).max() > 1:
            raise ValueError(
                f"mean and std are on the 0..1 scale; divide {self.mean} by {_FULL_SCALE[dtype]}, "
                "or pass scale=1 to use them as they are"
            )

    def apply_to_batch(self, batch: DeviceBatch, draws: Draws) -> DeviceBatch:
        side, positions = batch.patches or (1, None)
        self._check_pixels(batch.image.shape[-1] // side**2, batch.image.dtype.name)
        return batch._replace(image=_normalize(batch.image, positions, self))


def full_scale(dtype: np.dtype[Any]) -> int:
    """The level of pixels that `Normalize` takes for 1."""
    return _FULL_SCALE.get(dtype.name, 1)


@functools.partial(jax.jit, static_argnums=2)
def _normalize(image: jax.Array, patch_positions: jax.Array | None, op: Normalize) -> jax.Array:
    # A last axis of 3 would not be vectorised.
    lines = image.reshape(*image.shape[:-2], -1) if patch_positions is None else image
    full = op.scale or full_scale(image.dtype)
    shift, factor = (
        np.resize(values, lines.shape[-1]).astype(np.float32)
        for values in (full * np.array(op.mean), 1 / (full * np.array(op.std)))
    )
    # Subtracting first leaves nothing to fuse into a multiply-add, whose bits could vary.
    lines = (lines.astype(jnp.float32) - shift) * factor
    if patch_positions is not None:
        lines = jnp.where(patch_positions[..., :1] < 0, 0, lines)
    return lines.astype(op.dtype).reshape(image.shape)


@op
class Cast(DeviceOp):
    """Changes the images' type, and keeps their values."""

    dtype: Any
    honours_fields = True

    def _check(self) -> None:
        object.__setattr__(self, "dtype", _dtype_name(self.dtype, (*_FLOATS, "int32", "int16")))

    def apply_to_batch(self, batch: DeviceBatch, draws: Draws) -> DeviceBatch:
        return batch._replace(image=batch.image.astype(self.dtype))


@op
class ExpectPixels(DeviceOp):
    """Refuses images of another type than a model was trained on. Any float suits any other."""

    dtype: str
    honours_fields = True

    def apply_to_batch(self, batch: DeviceBatch, draws: Draws) -> DeviceBatch:
        check_same_levels(batch.image.dtype.name, self.dtype)
        return batch


def check_same_levels(own: str, trained: str, path: object = None) -> None:
    """Floats of any width hold the same levels, and no other two types need to."""
    if own != trained and not ("float" in own and "float" in trained):
        raise DataError(f"its pixels are {own}, and the run's were {trained}", path)


@op
class Flatten(DeviceOp):
    """Makes each image one vector."""

    stage = LAST
    honours_fields = True

    def apply_to_batch(self, batch: DeviceBatch, draws: Draws) -> DeviceBatch:
        return batch._replace(image=batch.image.reshape(len(batch.image), -1))


@op
class OneHot(DeviceOp):
    """Makes labels float32 vectors: one-hot, or multi-hot for several labels an image.

    `num_classes` is by default the number of the source's classes.
    """

    num_classes: int | None = None
    needs_labels = honours_fields = True
    needs_image = False

    def _check(self) -> None:
        if self.num_classes is not None:
            checks.integer("num_classes", self.num_classes)

    @property
    def class_count(self) -> int | None:
        return self.num_classes

    def apply_to_batch(self, batch: DeviceBatch, draws: Draws) -> DeviceBatch:
        label = batch_labels(self, batch)
        if label.ndim < 2 or self.num_classes not in (None, label.shape[-1]):
            raise ValueError(f"{self} needs classes, and each 'label' is floats{label.shape[1:]}")
        return batch._replace(label=label)


def batch_labels(op: Op, batch: DeviceBatch) -> jax.Array:
    """`label_vectors` of a batch, if `op` has all that it needs for them."""
    if batch.label is None:
        raise ValueError(f"{op} needs labels, and the batch has none")
    if batch.class_count is None and not jnp.issubdtype(batch.label.dtype, jnp.floating):
        raise ValueError(f"{op} needs the number of classes; add OneHot(num_classes)")
    vectors: jax.Array = label_vectors(batch.label, batch.class_count)
    return vectors


@functools.partial(jax.jit, static_argnums=1)
def label_vectors(label: jax.Array, count: int) -> jax.Array:
    """Classes as vectors. Floats, which are such vectors or targets to regress on, stay as is."""
    if jnp.issubdtype(label.dtype, jnp.floating):
        return label
    return jax.nn.one_hot(label.reshape(len(label), -1), count, dtype=jnp.float32).max(axis=1)
