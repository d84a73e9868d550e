"""Runs the ops that work on a whole batch, once it is on the devices."""

from __future__ import annotations

import functools
from typing import Any

import jax
import numpy as np
from jax.sharding import PartitionSpec

from jaxdata.batches.stacking import Batch
from jaxdata.batches.views import View
from jaxdata.fields.label import count_classes
from jaxdata.loader.placement import Placement
from jaxdata.ops.base import DeviceBatch
from jaxdata.ops.patches import POSITIONS
from jaxdata.samplers.steps import Order
from jaxdata.sources.base import Source, class_count


class DeviceOps:
    """The device ops of one bucket's views.

    A batch arrives split by rows alone. Other axes of its images are split after the ops have run.
    """

    def __init__(
        self, source: Source, views: list[View], order: Order, placement: Placement
    ) -> None:
        self._views, self._order, self._placement = views, order, placement
        self.class_count = _class_count(source, views)
        is_split = placement.images is not placement.fields
        self.has_work = is_split or any(view.on_device for view in views)

    def run(self, batch: Batch, step: int) -> Batch:
        """Returns the batch after its device ops. All hosts must call it in the same order."""
        placement = self._placement
        for view in self._views:
            if view.on_device:
                with jax.set_mesh(placement.automatic.mesh):  # and not the caller's mesh
                    inputs = {key: placement.for_ops(batch[key]) for key in _inputs(view, batch)}
                    for key, array in self._apply(view, step, inputs).items():
                        batch = {**batch, key: placement.from_ops(array)}
            if view.has_image and (images := self._sharding_of(view)) is not placement.fields:
                batch = {**batch, view.name: jax.device_put(batch[view.name], images)}
        return batch

    def spec(self, batch: Batch) -> Batch:
        """The spec of `run`'s result for a batch's spec. Nothing runs, so a host may ask alone."""
        for view in self._views:
            inputs = {
                key: jax.ShapeDtypeStruct(batch[key].shape, batch[key].dtype)
                for key in _inputs(view, batch)
            }
            with jax.set_mesh(self._placement.automatic.mesh):
                results = jax.eval_shape(functools.partial(self._apply, view, 0), inputs)
            for key, result in results.items():
                sharding = self._sharding_of(view) if key == view.name else self._placement.fields
                batch = {
                    **batch,
                    key: jax.ShapeDtypeStruct(result.shape, result.dtype, sharding=sharding),
                }
        return batch

    def _sharding_of(self, view: View) -> Any:
        images = self._placement.images
        if images is self._placement.fields:
            return images
        rows, *others = images.spec
        more = [None for axis in (view.stacking, view.time) if axis]
        return images.update(spec=PartitionSpec(rows, *more, *others))

    def _apply(self, view: View, step: int, inputs: Batch) -> Batch:
        """Applies one view's device ops. To them, each copy that `Views` makes is a row."""
        copy_keys = view.keys(self._order.row_keys(step, np.arange(self._order.batch_size)))
        images = {key: inputs[key if view.has_image else "mask"] for key in _image_fields(view)}
        label, mask, rows = inputs.get("label"), inputs["mask"], self._placement.automatic
        if view.patching:
            images[POSITIONS] = inputs[view.key_of(POSITIONS)]
        if view.stacking:
            images, mask = _copies_as_rows(images, mask, view.copies, rows)
        patches = view.patching and (view.patching.patch, images.pop(POSITIONS))
        for op_step in view.on_device:
            key = view.key_of(op_step.op.writes or "image")
            batch = DeviceBatch(images[key], label, mask, rows, self.class_count, patches)
            images[key], label, mask, *_ = op_step.op.apply_to_batch(
                batch, op_step.draws(copy_keys)
            )
        if view.stacking:
            images = _stacked_again(images, view.copies, rows)
        return (images if view.has_image else {}) | ({} if label is None else {"label": label})


def _image_fields(view: View) -> set[str]:
    return {view.name} | {view.key_of(step.op.writes or "image") for step in view.on_device}


def _inputs(view: View, batch: Batch) -> list[str]:
    positions = [view.key_of(POSITIONS)] if view.patching else []
    return [
        key
        for key in (*sorted(_image_fields(view)), "label", "mask", *positions)
        if isinstance(batch.get(key, {}), jax.Array | jax.ShapeDtypeStruct)
    ]


@functools.partial(jax.jit, static_argnums=(2, 3))
def _copies_as_rows(images: Batch, mask: jax.Array, copies: int, rows: Any) -> Any:
    flat = {key: array.reshape(-1, *array.shape[2:]) for key, array in images.items()}
    return jax.lax.with_sharding_constraint((flat, mask.repeat(copies)), rows)


@functools.partial(jax.jit, static_argnums=(1, 2), donate_argnums=0)
def _stacked_again(images: Batch, copies: int, rows: Any) -> Any:
    stacked = {key: array.reshape(-1, copies, *array.shape[1:]) for key, array in images.items()}
    return jax.lax.with_sharding_constraint(stacked, rows)


def _class_count(source: Source, views: list[View]) -> int | None:
    """The number of classes, if an op needs it and it can be known."""
    ops = [step.op for view in views for step in view.on_device if step.op.needs_labels]
    if stating := {op.class_count: op for op in ops if op.class_count}:
        if len(stating) > 1:
            raise ValueError(f"{list(stating.values())} disagree on the number of classes")
        ((count, op),) = stating.items()
        if source.labels is not None and (needed := count_classes(source.labels)) > count:
            raise ValueError(f"{op} cannot hold label {needed - 1}")
        return int(count)
    if not ops or "label" in source.fields:
        return None
    if (count := class_count(source)) is None and not any(view.transforms for view in views):
        raise ValueError(f"{ops[0]} needs labels, and the source has none")
    return count
