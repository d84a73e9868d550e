"""Device ops that change the scale, type or shape of images and labels."""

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
    """Converts pixels to the floats `(pixels / scale - mean) / std`, on the device.

    The padding that `Patchify` adds stays zero.

    Example:
        >>> import numpy as np
        >>> import jaxdata as jd
        >>> from jaxdata import ops
        >>> source = jd.ArraySource(np.full((8, 4, 4, 3), [0, 51, 255], np.uint8))
        >>> batch = jd.Loader(source, [ops.Normalize(0.5, 0.5)], batch_size=8)[0]
        >>> np.asarray(batch["image"])[0, 0, 0].round(2)
        array([-1. , -0.6,  1. ], dtype=float32)

    Args:
        mean: One value, or one for each channel, on the scale of `pixels / scale`.
        std: The standard deviation, in the same form.
        dtype: The result's type: float32, bfloat16 or float16.
        scale: By default 255 for uint8 pixels, 65,535 for uint16, and 1 for any other type.
        field: The key of a `fields.Image` to normalise in place of the image.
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
    """The pixel level that `Normalize` maps to 1 by default."""
    return _FULL_SCALE.get(dtype.name, 1)


@functools.partial(jax.jit, static_argnums=2)
def _normalize(image: jax.Array, patch_positions: jax.Array | None, op: Normalize) -> jax.Array:
    # Columns and channels are merged, since XLA would not vectorise a last axis of 3.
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
    """Changes the images' type as `astype` does, with no scaling, on the device.

    Example:
        >>> import numpy as np
        >>> import jaxdata as jd
        >>> from jaxdata import ops
        >>> source = jd.ArraySource(np.full((8, 4, 4, 3), [0, 51, 255], np.uint8))
        >>> batch = jd.Loader(source, [ops.Cast("float32")], batch_size=8)[0]
        >>> np.asarray(batch["image"])[0, 0, 0]
        array([  0.,  51., 255.], dtype=float32)

    Args:
        dtype: float32, bfloat16, float16, int32 or int16.
    """

    dtype: Any
    honours_fields = True

    def _check(self) -> None:
        object.__setattr__(self, "dtype", _dtype_name(self.dtype, (*_FLOATS, "int32", "int16")))

    def apply_to_batch(self, batch: DeviceBatch, draws: Draws) -> DeviceBatch:
        return batch._replace(image=batch.image.astype(self.dtype))


@op
class ExpectPixels(DeviceOp):
    """An op that refuses images of another type than a model was trained on."""

    dtype: str
    honours_fields = True

    def apply_to_batch(self, batch: DeviceBatch, draws: Draws) -> DeviceBatch:
        check_same_levels(batch.image.dtype.name, self.dtype)
        return batch


def check_same_levels(own: str, trained: str, path: object = None) -> None:
    """Raises unless the two pixel types are the same, or are both floats."""
    if own != trained and not ("float" in own and "float" in trained):
        raise DataError(f"its pixels are {own}, and the run's were {trained}", path)


@op
class Flatten(DeviceOp):
    """Makes each image one vector, on the device. It is the last op of its list.

    Example:
        >>> import numpy as np
        >>> import jaxdata as jd
        >>> from jaxdata import ops
        >>> source = jd.ArraySource(np.zeros((8, 28, 28), np.uint8))
        >>> jd.Loader(source, [ops.Flatten()], batch_size=8)[0]["image"].shape
        (8, 784)
    """

    stage = LAST
    honours_fields = True

    def apply_to_batch(self, batch: DeviceBatch, draws: Draws) -> DeviceBatch:
        return batch._replace(image=batch.image.reshape(len(batch.image), -1))


@op
class OneHot(DeviceOp):
    """Makes labels float32 vectors, on the device: one-hot, or multi-hot if an image has several.

    Labels that are vectors already stay as they are.

    Example:
        >>> import numpy as np
        >>> import jaxdata as jd
        >>> from jaxdata import ops
        >>> source = jd.ArraySource(np.zeros((8, 4, 4), np.uint8), np.arange(8) % 3)
        >>> batch = jd.Loader(source, [ops.OneHot()], batch_size=8)[0]
        >>> batch["label"].tolist()[:2]
        [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]

    Args:
        num_classes: The vectors' length, which then holds for `Mixup` and `CutMix` too. By default
            it is the number of the source's classes.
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
    """Returns the batch's labels as vectors, or raises and says what `op` lacks for that."""
    if batch.label is None:
        raise ValueError(f"{op} needs labels, and the batch has none")
    if batch.class_count is None and not jnp.issubdtype(batch.label.dtype, jnp.floating):
        raise ValueError(f"{op} needs the number of classes; add OneHot(num_classes)")
    vectors: jax.Array = label_vectors(batch.label, batch.class_count)
    return vectors


@functools.partial(jax.jit, static_argnums=1)
def label_vectors(label: jax.Array, count: int) -> jax.Array:
    """Returns class labels as one-hot or multi-hot vectors, and float labels as they are."""
    if jnp.issubdtype(label.dtype, jnp.floating):
        return label
    return jax.nn.one_hot(label.reshape(len(label), -1), count, dtype=jnp.float32).max(axis=1)
