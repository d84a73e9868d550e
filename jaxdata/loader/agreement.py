"""Checks that all hosts would build the same batches."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jaxdata.errors import DataError
from jaxdata.loader.placement import mesh_over
from jaxdata.sources.base import Source


def traits(source: Source) -> dict[str, Any]:
    """The properties of a source that hosts must share, and that a state's fingerprint lacks."""
    return {
        "classes": zlib.crc32(ascii(source.classes).encode()),
        "fields": repr(sorted(source.fields.items())),
    }


def check_hosts_agree(devices: Iterable[Any], settings: dict[str, Any]) -> None:
    """Raises on every host if their `settings` differ. All hosts of `devices` must call it."""
    own = [zlib.crc32(json.dumps(value).encode()) for value in settings.values()]
    others = {host: row for host, row in _exchange(devices, own).items() if row != own}
    if others:
        differing = [
            f"{name} (here: {value!s:.500})"
            for number, (name, value) in enumerate(settings.items())
            if any(row[number] != own[number] for row in others.values())
        ]
        raise DataError(
            f"hosts see different data or settings. This host differs from hosts {sorted(others)} "
            f"in {', '.join(differing)}"
        )


def _exchange(devices: Iterable[Any], values: list[int]) -> dict[int, list[int]]:
    """Every host's 32-bit `values`, by process index."""
    mesh, own = mesh_over(devices), np.array([values], np.uint32)
    apart, together = (
        NamedSharding(mesh, spec) for spec in (PartitionSpec("batch"), PartitionSpec())
    )
    with jax.set_mesh(mesh), jax.transfer_guard("allow"):
        spread = jax.make_array_from_callback((mesh.size, len(values)), apart, lambda _: own)
        shared = jax.jit(lambda x: x, out_shardings=together)(spread)
        rows = np.asarray(shared.addressable_data(0)).tolist()
    return {device.process_index: row for device, row in zip(mesh.devices, rows, strict=True)}
