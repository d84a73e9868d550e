"""Checks a loader's transforms, keys their draws, and groups geometry into windows."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import grain
import numpy as np

from jaxdata import keys
from jaxdata.errors import DataError
from jaxdata.imaging.pixels import MAX_PIXELS
from jaxdata.imaging.render import narrowed
from jaxdata.imaging.window import Window
from jaxdata.keys import Draws, Integers, Keys
from jaxdata.ops.base import ANYWHERE, ON_HOST, GeometryOp, HostOp, Inputs, Op
from jaxdata.sources.base import Source

Transforms = Sequence[Any] | Mapping[str, Sequence[Any]]


class Step(NamedTuple):
    """An op, or a user's Grain transform, with the key that sets its draws apart."""

    op: Any
    key: np.uint64

    def draws(self, row_keys: Keys) -> Draws:
        count = self.op.draws if isinstance(self.op, Op) else 2
        return keys.uniform(row_keys ^ self.key, count) if count else np.empty((len(row_keys), 0))


@dataclasses.dataclass
class Geometry:
    """Geometry ops that one decode and one resample can carry out together."""

    steps: list[Step] = dataclasses.field(default_factory=list)

    @property
    def resamples(self) -> bool:
        return any(step.op.resamples for step in self.steps)

    def accepts(self, op: GeometryOp) -> bool:
        if op.only_flips:
            return True
        if op.pads:  # what earlier ops cut away must show as fill
            return all(step.op.only_flips for step in self.steps)
        return not (any(step.op.pads for step in self.steps) or (op.resamples and self.resamples))

    @property
    def fixed_size(self) -> tuple[int, int] | None:
        sizes = [step.op.fixed_size for step in self.steps if not step.op.only_flips]
        return sizes[-1] if sizes else None

    def plan(self, sizes: Integers, row_keys: Keys) -> Window:
        window = Window.whole(sizes)
        for step in self.steps:
            window = step.op.plan(window, step.draws(row_keys))
        overhang = np.maximum(-window.offset, window.offset + window.size - window.scaled).max()
        if overhang > window.padding:
            raise ValueError(
                f"one of {[step.op for step in self.steps]} crops outside the image, so it must "
                "declare `pads` and set the window's padding"
            )
        return window


def plan_all(geometries: list[Geometry], sizes: Integers, row_keys: Keys) -> list[Window]:
    """Windows that each take the result of the one before."""
    windows = []
    for geometry in geometries:
        windows.append(geometry.plan(sizes, row_keys))
        sizes = windows[-1].size
    windows = narrowed(windows)
    for size in (window.size for window in windows):
        if (areas := size[:, 0] * size[:, 1]).max() > MAX_PIXELS:
            height, width = size[areas.argmax()]
            raise DataError(
                f"its ops make it {width}x{height}, more than the limit of {MAX_PIXELS:,} "
                "pixels. Put a crop right after the resize"
            )
    return windows


@dataclasses.dataclass
class View:
    """How one image field of the batch is made."""

    name: str
    ops: list[Any]
    first: Geometry  # planned before decoding; it may be empty
    later: list[Geometry | Step]
    on_device: list[Step]

    @functools.cached_property
    def transforms(self) -> list[Any]:
        """Those of its steps that take the whole example."""
        ops = [step.op for step in self.later if isinstance(step, Step)]
        return [op for op in ops if not isinstance(op, HostOp)]

    @functools.cached_property
    def stages(self) -> list[list[Any]]:
        """`first` and `later` as lists of `Geometry` and lists of `Step`, in turns."""
        groups = itertools.groupby([self.first, *self.later], type)
        return [list(steps) for _, steps in groups]

    @functools.cached_property
    def is_one_window(self) -> bool:
        """Whether `first` gives the final image."""
        return all(isinstance(step, Step) and not _sees_image(step.op) for step in self.later)


def compile_views(transforms: Transforms, source: Source) -> list[View]:
    named = transforms if isinstance(transforms, Mapping) else {"image": transforms}
    taken = ("label", "index", "mask", *source.fields)
    if not named or not all(isinstance(name, str) and name not in taken for name in named):
        raise ValueError(f"views need names other than {taken}, not {list(named)}")
    views = [_compile(name, ops) for name, ops in named.items()]
    for view in views:
        channels = source.byte_channels if view.is_one_window else None
        for place, op in enumerate(view.ops):
            if isinstance(op, Op):
                op.check_inputs(Inputs(view.ops[:place], len(views), channels))
    return views


def _compile(name: str, transforms: Iterable[Any]) -> View:
    if not isinstance(transforms, Iterable) or isinstance(transforms, str | set):
        raise TypeError(f"transforms must be a list of ops, not {transforms!r}")
    ops = list(transforms)
    _check_kinds_and_order(ops)
    view = View(name, ops, Geometry(), [], [])
    ranks: collections.Counter[str] = collections.Counter()
    last: Geometry | Step = view.first
    for op in ops:
        # Keyed by name and rank, so that adding an op changes no other op's draws.
        kind = type(op).__name__
        step = Step(op, keys.named("op", name, kind, ranks[kind]))
        ranks[kind] += 1
        if _stage(op) > ON_HOST:
            view.on_device.append(step)
        elif not _sees_image(op):
            view.later.append(step)
        elif isinstance(op, GeometryOp) and isinstance(last, Geometry) and last.accepts(op):
            last.steps.append(step)
        else:
            last = Geometry([step]) if isinstance(op, GeometryOp) else step
            view.later.append(last)
    return view


def _stage(op: Any) -> int:
    return op.stage if isinstance(op, Op) else ON_HOST


def _sees_image(op: Any) -> bool:
    return not isinstance(op, Op) or op.sees_image


def _check_kinds_and_order(ops: list[Any]) -> None:
    for op in ops:
        if not isinstance(op, Op | grain.transforms.Map | grain.transforms.RandomMap):
            hint = f"; write {op.__name__}(...)" if isinstance(op, type) else ""
            raise TypeError(f"{op!r} is not an op, a Grain Map or a Grain RandomMap{hint}")
    stages = [_stage(op) for op in ops if _stage(op) != ANYWHERE]
    if stages != sorted(stages):
        raise ValueError(
            "these ops cannot run in this order: host ops come first, then device ops, then "
            f"those that change the images' axes. Use {sorted(ops, key=_stage)}"
        )
