"""Mixup (Zhang et al., arXiv:1710.09412) and CutMix (Yun et al., arXiv:1905.04899), on the device.

The rows of a pair lie far apart, so that the copies which repeated augmentation makes do not meet.
"""

from __future__ import annotations

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding

from jaxdata.keys import Draws
from jaxdata.ops.base import DeviceBatch, DeviceOp, op
from jaxdata.ops.convert import batch_labels
from jaxdata.ops.erasing import inside_boxes
from jaxdata.system import checks


@op
class _Mix(DeviceOp):
    alpha: float = 1.0
    needs_labels = mixes = needs_grid = True

    def _check(self) -> None:
        if checks.number("alpha", self.alpha) == 0:
            raise ValueError("alpha must be above 0; leave the op out to turn it off")

    def _share(self, draw: float) -> float:
        """The partner's share, from Beta(alpha, alpha)."""
        from scipy import special  # slow to import, and most programs never mix

        return round(special.betaincinv(self.alpha, self.alpha, draw) * 2**16) / 2**16

    def _mix(self, batch: DeviceBatch, share: float, box: np.ndarray | None) -> DeviceBatch:
        """Mixes labels by `share`. Images are blended likewise, or exchange `box` if given."""
        own = batch.image, batch_labels(self, batch)
        # In one program, exchanging and mixing give bits that depend on the device count.
        partners = _partners(own, batch.rows)
        drawn = batch.put(np.array(share, np.float32)), None if box is None else batch.put(box)
        image, label = _combine(*own, *partners, batch.mask, *drawn)
        return batch._replace(image=image, label=label)


class Mixup(_Mix):
    """Blends pairs of images, and their labels, on the device.

    Row i of a global batch of n is paired with row n - 1 - i, unless either is masked. Labels
    become float32 vectors. It cannot go with several views, which share their labels.

    Example:
        >>> import numpy as np
        >>> import jaxdata as jd
        >>> from jaxdata import ops
        >>> labels = np.repeat([0, 1], 4)
        >>> images = np.repeat([0, 100], 4 * 36).reshape(8, 6, 6).astype(np.uint8)
        >>> batch = jd.Loader(jd.ArraySource(images, labels), [ops.Mixup()], batch_size=8)[0]
        >>> image, label = np.asarray(batch["image"])[0], np.asarray(batch["label"])[0]
        >>> int(image.mean()), label.round(2)
        (62, array([0.38, 0.62], dtype=float32))

    Args:
        alpha: The partner's weight is drawn from Beta(alpha, alpha), once for each batch.
    """

    draws = 1

    def apply_to_batch(self, batch: DeviceBatch, draws: Draws) -> DeviceBatch:
        return self._mix(batch, self._share(draws[0, 0]), None)


class CutMix(_Mix):
    """Pastes a box of another image into each image, on the device, and mixes their labels.

    Row i of a global batch of n is paired with row n - 1 - i, unless either is masked. Labels
    become float32 vectors, weighted by the pixels that each image gave. It cannot go with several
    views, which share their labels.

    Example:
        >>> import numpy as np
        >>> import jaxdata as jd
        >>> from jaxdata import ops
        >>> labels = np.repeat([0, 1], 4)
        >>> images = np.repeat([0, 255], 4 * 100).reshape(8, 10, 10).astype(np.uint8)
        >>> batch = jd.Loader(jd.ArraySource(images, labels), [ops.CutMix()], batch_size=8)[0]
        >>> image, label = np.asarray(batch["image"])[0], np.asarray(batch["label"])[0]
        >>> float((image == 255).mean()), label.round(2)
        (0.16, array([0.84, 0.16], dtype=float32))

    Args:
        alpha: The box's share of the area is drawn from Beta(alpha, alpha), once for each batch.
            The image's edges may then cut the box.
    """

    draws = 3

    def apply_to_batch(self, batch: DeviceBatch, draws: Draws) -> DeviceBatch:
        size = np.array(batch.image.shape[-3:-1])
        half = (size * math.sqrt(self._share(draws[0, 0])) / 2).astype(int)
        center = (draws[0, 1:] * size).astype(int)
        low, high = np.maximum(center - half, 0), np.minimum(center + half, size)
        box = np.array([[*low, *high]], np.int32)
        return self._mix(batch, (high - low).prod() / size.prod(), box)


@functools.partial(jax.jit, static_argnums=1)
def _partners(own: tuple[jax.Array, ...], rows: NamedSharding) -> list[jax.Array]:
    return [jax.lax.with_sharding_constraint(array[::-1], rows) for array in own]


@functools.partial(jax.jit, donate_argnames="other_image")
def _combine(
    image: jax.Array,
    label: jax.Array,
    other_image: jax.Array,
    other_label: jax.Array,
    mask: jax.Array,
    share: jax.Array,
    box: jax.Array | None,
) -> tuple[jax.Array, jax.Array]:
    both = mask & mask[::-1]
    rows = both.reshape(-1, *[1] * (image.ndim - 1))
    if box is None:
        image = jnp.where(rows, _blend(image, other_image, share), image)
    else:
        is_pasted = rows & inside_boxes(box, image.shape)
        image = jnp.where(is_pasted, other_image, image)
    both = both.reshape(-1, *[1] * (label.ndim - 1))
    return image, jnp.where(both, _blend(label, other_label, share), label)


def _blend(own: jax.Array, other: jax.Array, share: jax.Array) -> jax.Array:
    start = own.astype(jnp.float32)
    blend = start + share * (other.astype(jnp.float32) - start)
    return (blend if jnp.issubdtype(own.dtype, jnp.floating) else blend.round()).astype(own.dtype)
