"""Decides which rows this host reads, and puts them on its devices."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec, SingleDeviceSharding

from jaxdata.batches.stacking import Batch, Path, dotted, leaves, nested
from jaxdata.errors import DataError
from jaxdata.system.numeric import Values, fitted

_DATA_AXES = ("batch", "data", "dp", "fsdp", "replica")


def mesh_over(devices: Iterable[Any]) -> Mesh:
    return Mesh(np.array(list(devices)), ("batch",), axis_types=(AxisType.Auto,))


def default_mesh() -> Mesh:
    """The mesh of `jax.set_mesh`, or else one over all devices in `jax.make_mesh`'s order."""
    if not (mesh := jax.sharding.get_mesh()).empty:
        return mesh
    try:
        return mesh_over(jax.make_mesh((jax.device_count(),), ("batch",)).devices.flat)
    except (ValueError, NotImplementedError, AssertionError):  # raised for several TPU slices
        return mesh_over(jax.devices())


def _default_sharding() -> NamedSharding:
    """The sharding that splits rows over the default mesh's data axes, or else its first axis."""
    mesh = default_mesh()
    axes = tuple(name for name in mesh.axis_names if str(name).lower() in _DATA_AXES)
    return NamedSharding(
        mesh, PartitionSpec(axes if len(axes) > 1 else (axes or mesh.axis_names)[0])
    )


class Placement:
    """How a global batch lies on devices.

    Attributes:
        rows: The rows of the global batch that this host's devices hold, in order.
        images: The sharding of images.
        fields: The sharding of all other arrays, which splits only the rows.
        automatic: `fields` in the devices' own memory, on a mesh whose axes are all automatic.
    """

    def __init__(self, sharding: Any, batch_size: int) -> None:
        if sharding is None:
            sharding = _default_sharding()
        elif isinstance(sharding, jax.Device):
            sharding = jax.device_put(np.int32(0), sharding).sharding
        self._batch_size, self.images = batch_size, sharding
        self.fields: Any
        self.automatic: Any
        if isinstance(sharding, NamedSharding):
            mesh, spec = sharding.mesh, PartitionSpec(*tuple(sharding.spec)[:1])
            self.fields = sharding.update(spec=spec)
            if not any(tuple(sharding.spec)[1:]):
                self.images = self.fields
            # Device ops move rows between devices, which Explicit axes refuse.
            automatic = (AxisType.Auto,) * len(mesh.axis_names)
            self.automatic = NamedSharding(Mesh(mesh.devices, mesh.axis_names, automatic), spec)
        elif isinstance(sharding, jax.sharding.Sharding) and sharding.num_devices == 1:
            self.fields = sharding
            self.automatic = NamedSharding(mesh_over(sharding.device_set), PartitionSpec())
        else:
            raise TypeError(f"sharding must be a NamedSharding, a Device or None: {sharding!r}")
        self._check_divisible()

        held = self.fields.addressable_devices_indices_map((batch_size,))
        if not held:
            raise ValueError("none of the sharding's devices is on this host")
        spans = [range(batch_size)[index[0]] for index in held.values()]
        self.rows = np.unique(np.concatenate([np.asarray(span) for span in spans]))
        starts = np.searchsorted(self.rows, [span.start for span in spans]).tolist()
        kind = self.fields.memory_kind
        self._devices = [SingleDeviceSharding(device, memory_kind=kind) for device in held]
        self._pieces = [slice(start, start + len(spans[0])) for start in starts]

    def _check_divisible(self) -> None:
        count = self.automatic.mesh.size
        parts = count // self.automatic.shard_shape((count,))[0]
        if rest := self._batch_size % parts:
            nearest = [size for size in (-rest, parts - rest) if self._batch_size + size]
            raise ValueError(
                f"batch_size={self._batch_size} cannot be split evenly over {parts} devices; "
                f"use {' or '.join(str(self._batch_size + size) for size in nearest)}"
            )

    @property
    def spans_hosts(self) -> bool:
        return not self.fields.is_fully_addressable

    def put(self, batch: Batch) -> Batch:
        """Starts a batch's transfers. It talks to no other host, so any thread may call it."""
        numbers = _for_devices(batch)
        if not self.spans_hosts:
            return nested(
                dict(zip(numbers, jax.device_put([*numbers.values()], self.fields), strict=True))
            )
        # `device_put` to a sharding that spans hosts would be a collective.
        pieces = [values[piece] for values in numbers.values() for piece in self._pieces]
        arrays = iter(jax.device_put(pieces, self._devices * len(numbers)))
        return nested(
            {
                path: jax.make_array_from_single_device_arrays(
                    (self._batch_size, *values.shape[1:]),
                    self.fields,
                    [next(arrays) for _ in self._devices],
                )
                for path, values in numbers.items()
            }
        )

    def for_ops(self, array: jax.Array) -> jax.Array:
        """Moves an array from the sharding `fields` to `automatic`. `from_ops` moves it back."""
        if self.automatic.memory_kind == self.fields.memory_kind:
            return _relabel(array, self.automatic)
        kept: jax.Array = jax.device_put(_relabel(array, self._automatic_as_kept), self.automatic)
        return kept

    def from_ops(self, array: jax.Array) -> jax.Array:
        return _relabel(jax.device_put(array, self._automatic_as_kept), self.fields)

    @functools.cached_property
    def _automatic_as_kept(self) -> Any:
        return self.automatic.with_memory_kind(self.fields.memory_kind)

    def spec(self, batch: Batch) -> Batch:
        """The shapes, types and shardings that `put` would give."""
        return nested(
            {
                path: jax.ShapeDtypeStruct(
                    (self._batch_size, *values.shape[1:]), values.dtype, sharding=self.fields
                )
                for path, values in _for_devices(batch).items()
            }
        )


def _for_devices(batch: Batch) -> dict[Path, Values]:
    """A batch's numeric arrays in JAX's types. A value that JAX would wrap around is an error."""
    numbers = {}
    for path, values in leaves((), batch):
        if values.dtype.hasobject:
            continue
        try:
            is_wide = values.dtype.itemsize >= 8
            numbers[path] = (
                fitted(values, jax.dtypes.canonicalize_dtype(values.dtype)) if is_wide else values
            )
        except DataError as error:
            raise DataError(
                f"field {dotted(path)!r}: {error.cause}, which is as wide as JAX goes without "
                "jax_enable_x64. Turn that on, or read the field from loader.host_batches"
            ) from None
    return numbers


def _relabel(array: jax.Array, sharding: Any) -> jax.Array:
    """The same buffers under an equivalent sharding."""
    if array.sharding == sharding:
        return array
    pieces = [shard.data for shard in array.addressable_shards]
    return jax.make_array_from_single_device_arrays(array.shape, sharding, pieces)
