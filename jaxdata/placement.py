"""Rows -> jax.Array: which rows this host reads, putting them on devices, and the device ops."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jaxdata.buffer import Batch
from jaxdata.keys import Keys
from jaxdata.ops.base import DeviceBatch
from jaxdata.transforms import View


def mesh_over(devices: Iterable[Any]) -> Mesh:
    return Mesh(np.array(list(devices)), ("batch",), axis_types=(AxisType.Auto,))


class Placement:
    """How a global batch lies on devices.

    Attributes:
        rows: The rows of the global batch that this host's devices hold, in order.
    """

    def __init__(self, sharding: Any, batch_size: int) -> None:
        if sharding is None:
            sharding = NamedSharding(mesh_over(jax.devices()), PartitionSpec("batch"))
        elif isinstance(sharding, jax.Device):
            sharding = jax.device_put(np.int32(0), sharding).sharding
        self._batch_size, self._images = batch_size, sharding
        self._fields: Any
        self._auto: Any
        if isinstance(sharding, NamedSharding):
            mesh, spec = sharding.mesh, PartitionSpec(*tuple(sharding.spec)[:1])
            self._fields = sharding.update(spec=spec)
            if not any(tuple(sharding.spec)[1:]):
                self._images = self._fields
            # Device ops move rows between devices, which Explicit axes refuse.
            automatic = (AxisType.Auto,) * len(mesh.axis_names)
            self._auto = NamedSharding(Mesh(mesh.devices, mesh.axis_names, automatic), spec)
        elif isinstance(sharding, jax.sharding.Sharding) and sharding.num_devices == 1:
            self._fields = sharding
            self._auto = NamedSharding(mesh_over(sharding.device_set), PartitionSpec())
        else:
            raise TypeError(f"sharding must be a NamedSharding, a Device or None: {sharding!r}")
        self._check_divisible()

        held = self._fields.addressable_devices_indices_map((batch_size,))
        if not held:
            raise ValueError("none of the sharding's devices is on this host")
        spans = [range(batch_size)[index[0]] for index in held.values()]
        self.rows = np.unique(np.concatenate([np.asarray(span) for span in spans]))
        starts = np.searchsorted(self.rows, [span.start for span in spans]).tolist()
        self._devices = list(held)
        self._pieces = [slice(start, start + len(spans[0])) for start in starts]

    def _check_divisible(self) -> None:
        count = self._auto.mesh.size
        parts = count // self._auto.shard_shape((count,))[0]
        if rest := self._batch_size % parts:
            nearest = [size for size in (-rest, parts - rest) if self._batch_size + size]
            raise ValueError(
                f"batch_size={self._batch_size} cannot be split evenly over {parts} devices; "
                f"use {' or '.join(str(self._batch_size + size) for size in nearest)}"
            )

    def put(self, batch: Batch) -> Batch:
        """Starts the transfers. It talks to no other host, so any thread may call it."""
        if not self.spans_hosts:
            return dict(jax.device_put(batch, self._fields))
        # `device_put` to a sharding that spans hosts would be a collective.
        pieces = [values[piece] for values in batch.values() for piece in self._pieces]
        arrays = iter(jax.device_put(pieces, self._devices * len(batch)))
        return {
            field: jax.make_array_from_single_device_arrays(
                (self._batch_size, *values.shape[1:]),
                self._fields,
                [next(arrays) for _ in self._devices],
            )
            for field, values in batch.items()
        }

    def finish(
        self, batch: Batch, views: list[View], row_keys: Callable[[], Keys], class_count: int | None
    ) -> Batch:
        """Runs the device ops. Every host must call this in the same order, so not in a thread."""
        for view in views:
            if view.on_device:
                batch = {**batch, **self._run_ops(batch, view, row_keys(), class_count)}
            if self._images is not self._fields:
                batch = {**batch, view.name: jax.device_put(batch[view.name], self._images)}
        return batch

    def _run_ops(self, batch: Batch, view: View, row_keys: Keys, class_count: int | None) -> Batch:
        with jax.set_mesh(self._auto.mesh):  # in place of any mesh that the caller has set
            image, label, mask = (
                _relabel(batch[field], self._auto) if field in batch else None
                for field in (view.name, "label", "mask")
            )
            assert image is not None and mask is not None
            state = DeviceBatch(image, label, mask, self._auto, class_count)
            for step in view.on_device:
                state = step.op.apply_to_batch(state, step.draws(row_keys))
            results = {view.name: state.image, "label": state.label}
            return {
                field: _relabel(jax.device_put(values, self._auto), self._fields)
                for field, values in results.items()
                if values is not None
            }

    @property
    def spans_hosts(self) -> bool:
        return not self._fields.is_fully_addressable

    def exchange(self, values: list[int]) -> dict[int, list[int]]:
        """Every host's 32-bit `values`, by process index. All of the sharding's hosts call it."""
        mesh = mesh_over(self._auto.mesh.devices.flat)
        own = np.array([values], np.uint32)
        with jax.set_mesh(mesh):
            spread = jax.make_array_from_callback(
                (mesh.size, len(values)), NamedSharding(mesh, PartitionSpec("batch")), lambda _: own
            )
            shared = jax.jit(lambda x: x, out_shardings=NamedSharding(mesh, PartitionSpec()))(
                spread
            )
            rows = np.asarray(shared.addressable_data(0)).tolist()
        return {device.process_index: row for device, row in zip(mesh.devices, rows, strict=True)}


def _relabel(array: jax.Array, sharding: Any) -> jax.Array:
    """The same buffers under an equivalent sharding."""
    if array.sharding == sharding:
        return array
    pieces = [shard.data for shard in array.addressable_shards]
    return jax.make_array_from_single_device_arrays(array.shape, sharding, pieces)
