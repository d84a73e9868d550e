"""What an iterator saves, and the fingerprint that ties it to one stream of batches."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any

from jaxdata.batches.views import View
from jaxdata.ops.description import as_state
from jaxdata.order.steps import Order
from jaxdata.sources.base import Source

VERSION = 1

Fingerprint = dict[str, Any]


def fingerprint(source: Source, views: list[View], order: Order) -> Fingerprint:
    """Its keys are those of version 1, and one more would refuse every saved state."""
    weights = order.cumulative_weights
    return {
        "data": f"{len(source)} examples, with names and labels {source.digest()}",
        "seed": order.seed,
        "batch_size": order.batch_size,
        "shuffle": order.shuffle and weights is None,
        "drop_remainder": order.drop_remainder,
        "repeats": order.repeats,
        "weights": "none" if weights is None else as_state(weights),
        "transforms": as_state({view.name: view.ops for view in views}),
    }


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
