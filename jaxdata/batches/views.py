"""How each image of a batch is made: the steps of a view, and the windows that they plan."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxdata import keys
from jaxdata.batches import unmoved
from jaxdata.batches.time_axis import TimeAxis
from jaxdata.errors import DataError
from jaxdata.fields.base import Example
from jaxdata.fields.spatial import SpatialFields, moving_keys
from jaxdata.fields.to_original import ORIGINAL_SIZE, TO_ORIGINAL, ToOriginal
from jaxdata.imaging.pixels import MAX_PIXELS
from jaxdata.imaging.render import narrowed
from jaxdata.imaging.window import Window
from jaxdata.keys import Draws, Integers, Keys
from jaxdata.ops.apply import Apply
from jaxdata.ops.base import GeometryOp, HostOp, Op, draws_of, each_op
from jaxdata.ops.patches import POSITIONS, Patchify
from jaxdata.ops.running import run_op
from jaxdata.ops.views import Views


class Step(NamedTuple):
    """An op, or a user's Grain transform, with the key that sets its draws apart."""

    op: Any
    key: np.uint64
    before_geometry: Sequence[Any] = ()  # the transforms in it whose results could be left behind

    def draws(self, row_keys: Keys) -> Draws:
        count = draws_of(self.op)
        return keys.uniform(row_keys ^ self.key, count) if count else np.empty((len(row_keys), 0))


@dataclasses.dataclass
class Geometry:
    """Geometry ops that one decode and one resample can carry out together."""

    steps: list[Step] = dataclasses.field(default_factory=list)

    @property
    def resamples(self) -> bool:
        return any(step.op.resamples for step in self.steps)

    def accepts(self, op: GeometryOp) -> bool:
        """Whether `op` can follow these ops within the same window."""
        if op.only_flips:
            return True
        if op.pads:  # what earlier ops cut away must show as fill
            return all(step.op.only_flips for step in self.steps)
        return not (any(step.op.pads for step in self.steps) or (op.resamples and self.resamples))

    @functools.cached_property
    def fixed_size(self) -> tuple[int, int] | None:
        """The height and width that it gives every image, if there is one."""
        sizes = [step.op.fixed_size for step in self.steps if not step.op.only_flips]
        return sizes[-1] if sizes else None

    def plan(self, sizes: Integers, row_keys: Keys) -> Window:
        window = Window.whole(sizes)
        for step in self.steps:
            window = step.op.checked_plan(window, step.draws(row_keys))
        overhang = np.maximum(-window.offset, window.offset + window.size - window.scaled).max()
        if overhang > window.padding:
            raise ValueError(
                f"one of {[step.op for step in self.steps]} crops outside the image, so it must "
                "declare `pads` and set the window's padding"
            )
        if self.fixed_size and (window.size != self.fixed_size).any():
            raise ValueError(
                f"one of {[step.op for step in self.steps]} does not give its fixed_size, "
                f"{self.fixed_size}. An op that changes another's plan sets `fixed_size = None`"
            )
        return window


def plan_all(
    geometries: list[Geometry], sizes: Integers, row_keys: Keys, may_narrow: bool = True
) -> list[Window]:
    """The window of each geometry, which takes the result of the one before."""
    windows = []
    for geometry in geometries:
        windows.append(geometry.plan(sizes, row_keys))
        sizes = windows[-1].size
    windows = narrowed(windows) if may_narrow else windows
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
    """One list of ops, sorted into steps, and the image that it makes for the batch."""

    name: str
    ops: list[Any]
    fields: SpatialFields  # those that move with its image
    has_image: bool  # if false, one pixel stands in for it, which no transform or batch gets
    has_geometry: bool  # whether the batch says where its pixels came from
    color: str | None  # that of the stored images
    byte_channels: int | None  # their channels, if they are sure to be 8-bit
    origin: str | None = None  # the field that it is made from, if not the main image
    first: Geometry = dataclasses.field(default_factory=Geometry)  # planned before decoding
    later: list[Geometry | Step] = dataclasses.field(default_factory=list)  # the other host steps
    on_device: list[Step] = dataclasses.field(default_factory=list)
    stacking: Views | None = None
    patching: Patchify | None = None
    time: TimeAxis | None = None
    run_op: Callable[[Any, Example, Draws, SpatialFields], Example] = run_op  # a trial may wrap it

    @property
    def size_key(self) -> str:
        """The batch's key for the stored images' sizes. Views of the main image share one."""
        return self.key_of(ORIGINAL_SIZE) if self.origin else ORIGINAL_SIZE

    @functools.cached_property
    def adds_to_original(self) -> bool:
        """Whether it makes `to_original` itself. A COCO source may have that as a field."""
        return self.has_geometry and not isinstance(self.fields.get(TO_ORIGINAL), ToOriginal)

    @functools.cached_property
    def moving(self) -> SpatialFields:
        """The fields that later steps move: its `fields`, and the `to_original` that it adds."""
        return (
            {**self.fields, TO_ORIGINAL: ToOriginal(None)} if self.adds_to_original else self.fields
        )

    @property
    def copies(self) -> int:
        """How many images it makes of each example."""
        return self.stacking.count if self.stacking else 1

    def keys(self, row_keys: Keys) -> Keys:
        """The random key of each copy of these rows."""
        return self.stacking.keys_of_copies(row_keys) if self.stacking else row_keys

    def key_of(self, key: str) -> str:
        """The key in the batch for the "image" of this view, or for a field that moves with it."""
        if key == "image":
            return self.name
        return key if self.name == "image" else f"{self.name}_{key}"

    @functools.cached_property
    def own_keys(self) -> dict[str, str]:
        """The batch's key for each of its arrays, by the key that transforms know."""
        keys = ["image", *moving_keys(self.moving), *([POSITIONS] if self.patching else [])]
        return {key: self.key_of(key) for key in keys}

    @functools.cached_property
    def transforms(self) -> list[Any]:
        """The `Apply`s and user's transforms among its steps, which take the whole example."""
        ops = each_op(step.op for step in self.later if isinstance(step, Step))
        return [op for op in ops if not isinstance(op, HostOp)]

    @functools.cached_property
    def moves_pixels(self) -> bool:
        return any(map(unmoved.moves_pixels, each_op(self.ops)))

    @functools.cached_property
    def made_apart(self) -> list[Apply]:
        return unmoved.made_apart(self.ops, self.fields)

    @functools.cached_property
    def stages(self) -> list[list[Any]]:
        """`first` and `later`, grouped into alternating lists of `Geometry` and of `Step`."""
        groups = itertools.groupby([self.first, *self.later], type)
        return [list(steps) for _, steps in groups]

    @functools.cached_property
    def is_one_window(self) -> bool:
        """Whether `first` gives the final image."""
        return all(isinstance(step, Step) and not self.has_place(step.op) for step in self.later)

    @functools.cached_property
    def is_window_then_patches(self) -> bool:
        """Whether `Patchify` is the only step after `first`."""
        return self.patching is not None and len(self.later) == 1

    def has_place(self, op: Any) -> bool:
        """Whether `op` must keep its place among the geometry, as it sees what that moves."""
        moving = moving_keys(self.moving)
        return any(
            not isinstance(o, Op) or o.sees_image or o.touches(moving) for o in each_op([op])
        )


def painted_keys(views: Sequence[View]) -> set[str]:
    """The keys of an example that go into the batch through a view, and not as plain values."""
    return {key for view in views for key in (*view.own_keys, view.origin) if key}
