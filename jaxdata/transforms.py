"""Checks a loader's transforms, keys their draws, and groups geometry into windows."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import grain
import numpy as np

from jaxdata import keys
from jaxdata.imaging.window import Window
from jaxdata.keys import Draws, Integers, Keys
from jaxdata.ops.base import ON_HOST, GeometryOp, Op
from jaxdata.ops.convert import Cast, Normalize

Transforms = Sequence[Any] | Mapping[str, Sequence[Any]]

RESERVED_FIELDS = ("label", "index", "mask")


class Keyed(NamedTuple):
    """An op, or a user's Grain transform, with the key that sets its draws apart."""

    op: Any
    key: np.uint64

    def draws(self, row_keys: Keys) -> Draws:
        count = self.op.draws if isinstance(self.op, Op) else 2
        return keys.uniform(row_keys ^ self.key, count) if count else np.empty((len(row_keys), 0))


@dataclasses.dataclass
class Geometry:
    """Geometry ops that one decode and one resample can carry out together."""

    steps: list[Keyed] = dataclasses.field(default_factory=list)

    @property
    def resamples(self) -> bool:
        return any(step.op.resamples for step in self.steps)

    def accepts(self, op: GeometryOp) -> bool:
        if op.only_flips:
            return True
        if op.pads:  # what earlier ops cut away must show as fill
            return all(step.op.only_flips for step in self.steps)
        return not (any(step.op.pads for step in self.steps) or (op.resamples and self.resamples))

    def plan(self, sizes: Integers, row_keys: Keys) -> Window:
        window = Window.whole(sizes)
        for step in self.steps:
            window = step.op.plan(window, step.draws(row_keys))
        return window


@dataclasses.dataclass
class View:
    """How one image field of the batch is made."""

    name: str
    ops: list[Any]
    first: Geometry  # planned before decoding; it may be empty
    later: list[Geometry | Keyed]
    on_device: list[Keyed]


def compile_views(transforms: Transforms) -> list[View]:
    named = transforms if isinstance(transforms, Mapping) else {"image": transforms}
    if not named or not all(isinstance(n, str) and n not in RESERVED_FIELDS for n in named):
        raise ValueError(f"views need names other than {RESERVED_FIELDS}, not {list(named)}")
    views = [_compile(name, ops) for name, ops in named.items()]
    mixing = [step.op for view in views for step in view.on_device if step.op.mixes]
    if mixing and len(views) > 1:
        raise ValueError(f"{mixing[0]} changes the labels, which several views would have to share")
    return views


def _compile(name: str, transforms: Iterable[Any]) -> View:
    if not isinstance(transforms, Iterable) or isinstance(transforms, str | set):
        raise TypeError(f"transforms must be a list of ops, not {transforms!r}")
    ops = list(transforms)
    _check(ops)
    view = View(name, ops, Geometry(), [], [])
    ranks: collections.Counter[str] = collections.Counter()
    last: Geometry | Keyed = view.first
    for op in ops:
        # Keyed by name and rank, so that adding an op changes no other op's draws.
        kind = type(op).__name__
        step = Keyed(op, keys.named("op", name, kind, ranks[kind]))
        ranks[kind] += 1
        if _stage(op) != ON_HOST:
            view.on_device.append(step)
        elif isinstance(op, GeometryOp) and isinstance(last, Geometry) and last.accepts(op):
            last.steps.append(step)
        else:
            last = Geometry([step]) if isinstance(op, GeometryOp) else step
            view.later.append(last)
    return view


def _stage(op: Any) -> int:
    return op.stage if isinstance(op, Op) else ON_HOST


def _check(ops: list[Any]) -> None:
    for op in ops:
        if not isinstance(op, Op | grain.transforms.Map | grain.transforms.RandomMap):
            hint = f"; write {op.__name__}(...)" if isinstance(op, type) else ""
            raise TypeError(f"{op!r} is not an op, a Grain Map or a Grain RandomMap{hint}")
    ordered = sorted(ops, key=_stage)
    if list(map(id, ordered)) != list(map(id, ops)):
        raise ValueError(
            "these ops cannot run in this order: host ops come first, then device ops, then "
            f"Flatten. Use {ordered}"
        )
    conversions = [op for op in ops if isinstance(op, Normalize | Cast)]
    if any(isinstance(op, Normalize) for op in conversions[1:]):
        raise ValueError(f"Normalize needs uint8 images, so it cannot follow {conversions[0]}")
