"""What an iterator saves, and the fingerprint that ties it to one stream of batches."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import numbers
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxdata.errors import DataError
from jaxdata.ops.base import changed_fields
from jaxdata.order import Order
from jaxdata.placement import Placement
from jaxdata.sources.base import Source
from jaxdata.transforms import View

VERSION = 1

Fingerprint = dict[str, Any]


def fingerprint(source: Source, views: list[View], order: Order) -> Fingerprint:
    weights = order.cumulative_weights
    return {
        "data": f"{len(source)} examples, with names and labels {source.digest()}",
        "seed": order.seed,
        "batch_size": order.batch_size,
        "shuffle": order.shuffle and weights is None,
        "drop_remainder": order.drop_remainder,
        "repeats": order.repeats,
        "weights": "none" if weights is None else _describe(weights),
        "transforms": _describe({view.name: view.ops for view in views}),
    }


def _describe(value: Any) -> str:
    """Text that is the same in every process: no addresses, and no order that hashing decides."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None or isinstance(value, numbers.Number | str | bytes):
        return repr(value)
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_describe, value))}]"
    if isinstance(value, set | frozenset):
        return f"{{{', '.join(sorted(map(_describe, value)))}}}"
    if isinstance(value, Mapping):
        return f"{{{', '.join(sorted(f'{k}: {_describe(v)}' for k, v in value.items()))}}}"
    if isinstance(value, np.ndarray):
        return f"array {hashlib.sha256(value.tobytes()).hexdigest()[:16]}"
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = sorted(f"{name}={_describe(v)}" for name, v in changed_fields(value).items())
        return f"{type(value).__name__}({', '.join(fields)})"
    return str(getattr(value, "__name__", type(value).__name__))


def differences(saved: Mapping[str, Any], current: Mapping[str, Any]) -> str:
    return "; ".join(
        f"{key} was {saved.get(key)!r:.500} and is now {value!r:.500}"
        for key, value in current.items()
        if saved.get(key) != value
    )


def make_state(step: int, current: Fingerprint) -> dict[str, Any]:
    return {"version": VERSION, "step": step, "fingerprint": dict(current)}


def restored_step(state: Any, current: Fingerprint) -> int:
    if not isinstance(state, Mapping) or "version" not in state:
        raise ValueError(f"this is not the state of a jaxdata iterator: {state!r:.200}")
    if state["version"] != VERSION:
        raise ValueError(f"the state has version {state['version']}; upgrade jaxdata to read it")
    step, saved = state.get("step"), state.get("fingerprint")
    if not isinstance(step, numbers.Integral) or int(step) < 0 or not isinstance(saved, Mapping):
        raise ValueError(f"the state is damaged: {state!r:.200}")
    if changes := differences(saved, current):
        raise ValueError(f"the state is from a different loader: {changes}")
    return int(step)


def check_hosts_agree(placement: Placement, settings: dict[str, Any]) -> None:
    """Fails on every host, at the start, where they would otherwise build different batches."""
    own = [zlib.crc32(json.dumps(value).encode()) for value in settings.values()]
    others = {host: row for host, row in placement.exchange(own).items() if row != own}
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
