"""Runs the host ops: examples in, rows of a batch out. It knows no file format."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import grain
import numpy as np

from jaxdata import keys
from jaxdata.buffer import Batch, BatchBuffer
from jaxdata.errors import DataError
from jaxdata.imaging import render
from jaxdata.imaging.picture import Patch, Picture, Pixels, with_channels
from jaxdata.imaging.render import Cut
from jaxdata.imaging.stack import Stack
from jaxdata.imaging.window import Window
from jaxdata.keys import Draws, Integers, Keys
from jaxdata.ops.base import HostOp
from jaxdata.sources.base import Example, Source, open_example
from jaxdata.transforms import Geometry, Keyed, View

# Examples are planned together, which is cheaper, until they hold this many pixels.
_PIXELS_HELD = 1 << 24


class _Opened(NamedTuple):
    row: int
    example: int
    picture: Picture
    fields: Example


class StackWindows:
    """Runs geometry on stacks of same-sized images. It plans once for all of `row_keys`."""

    def __init__(self, row_keys: Keys) -> None:
        self._row_keys = row_keys
        self._planned: dict[tuple[int, ...], Window | None] = {}

    def apply(self, view: View, stack: Stack, part: slice) -> Pixels | None:
        """The images for that `part` of the rows; None if they have to be resampled."""
        for stage in (view.first, *view.later):
            assert isinstance(stage, Geometry)
            if (key := (id(stage), *stack.size)) not in self._planned:
                whole = stage.plan(np.full((len(self._row_keys), 2), key[1:]), self._row_keys)
                self._planned[key] = whole if (whole.extent == whole.scaled).all() else None
            if (window := self._planned[key]) is None:
                return None
            stack = stack.cut(window.part(part))
        return stack.pixels()


class Pipeline:
    def __init__(self, source: Source, views: list[View]) -> None:
        self._source, self._views = source, views
        # Planning random resampling for many rows, only to find it out, would be wasted work.
        self._may_only_copy = all(
            isinstance(stage, Geometry)
            and not any(step.op.resamples and step.op.draws for step in stage.steps)
            for view in views
            for stage in (view.first, *view.later)
        )

    def gather(self, indices: Integers, windows: StackWindows, part: slice) -> Batch | None:
        """A whole batch in a few array operations, if the source and the ops allow it."""
        if not self._may_only_copy or (stack := self._source.stack(indices)) is None:
            return None
        batch = {} if self._source.labels is None else {"label": self._source.labels[indices]}
        for view in self._views:
            try:
                images = windows.apply(view, stack, part)
            except DataError as error:
                raise error.at(self._source.locate(int(indices[0]))) from None
            if images is None:
                return None
            batch[view.name] = images
        return batch

    def fill(
        self, out: BatchBuffer, rows: Sequence[int], indices: Sequence[int], row_keys: Keys
    ) -> dict[int, DataError]:
        """Writes the examples at `indices` to `rows`, and returns the rows that are unreadable."""
        unreadable: dict[int, DataError] = {}
        opened: list[_Opened] = []
        pixels = 0
        for row, index in zip(rows, indices, strict=True):
            try:
                picture, fields = open_example(self._source, index)
            except DataError as error:
                unreadable[row] = error.at(self._source.locate(index))
            else:
                opened.append(_Opened(row, index, picture, fields))
                pixels += picture.height * picture.width
            if opened and (pixels > _PIXELS_HELD or row == rows[-1]):
                unreadable |= self._render(out, opened, row_keys[[item.row for item in opened]])
                opened, pixels = [], 0
        return unreadable

    def _render(
        self, out: BatchBuffer, opened: list[_Opened], row_keys: Keys
    ) -> dict[int, DataError]:
        sizes = np.array([(item.picture.height, item.picture.width) for item in opened])
        plans = [self._plan(view.first, sizes, row_keys, opened) for view in self._views]
        draws = [
            {stage.key: stage.draws(row_keys) for stage in view.later if isinstance(stage, Keyed)}
            for view in self._views
        ]
        unreadable = {}
        for number, (item, cuts) in enumerate(zip(opened, zip(*plans, strict=True), strict=True)):
            try:
                patch = render.read_for(item.picture, cuts)
            except DataError as error:
                unreadable[item.row] = error.at(self._source.locate(item.example))
                continue
            made = {"label": item.fields["label"]} if "label" in item.fields else {}
            for view, cut, later_draws in zip(self._views, cuts, draws, strict=True):
                if view.later:
                    own = {op_key: values[number] for op_key, values in later_draws.items()}
                    key = row_keys[number : number + 1]
                    made |= self._finish(view, render.painted(cut, patch), item, key, own)
                else:
                    shape, dtype = (*cut.size, patch.pixels.shape[2]), patch.pixels.dtype
                    render.paint(
                        cut, patch, out.slot(view.name, item.row, shape, dtype, item.example)
                    )
            for field, value in made.items():
                out.put(field, item.row, value, item.example)
        return unreadable

    def _plan(
        self, geometry: Geometry, sizes: Integers, row_keys: Keys, opened: list[_Opened]
    ) -> list[Cut]:
        try:
            return render.cuts(geometry.plan(sizes, row_keys))
        except DataError as error:
            if len(opened) > 1:  # plan them one by one, to name the file
                for number, item in enumerate(opened):
                    one = slice(number, number + 1)
                    self._plan(geometry, sizes[one], row_keys[one], [item])
            raise error.at(self._source.locate(opened[0].example)) from None

    def _finish(
        self, view: View, image: Pixels, item: _Opened, key: Keys, draws: dict[np.uint64, Draws]
    ) -> Example:
        """Runs the stages after the first window, and returns the fields that they made."""
        example = {**item.fields, "image": image}
        for stage in view.later:
            image = example["image"]
            if isinstance(stage, Geometry):
                (cut,) = self._plan(stage, np.array([image.shape[:2]]), key, [item])
                example["image"] = render.painted(cut, Patch(image))
            elif isinstance(stage.op, HostOp):
                example["image"] = stage.op.apply(image, draws[stage.key])
            else:
                example = _run_user_transform(stage.op, example, draws[stage.key])
        image = example.pop("image")
        made = {
            field: _batchable(value)
            for field, value in example.items()
            if value is not item.fields.get(field) and field not in ("index", "mask")
        }
        return {**{k: v for k, v in made.items() if v.dtype.kind not in "OSU"}, view.name: image}


def _run_user_transform(transform: Any, example: Example, draws: Draws) -> Example:
    if isinstance(label := example.get("label"), np.ndarray) and not label.flags.writeable:
        example["label"] = label.copy()
    if isinstance(transform, grain.transforms.RandomMap):
        key = keys.below(draws, 2**53).astype(np.uint64)
        result = transform.random_map(example, np.random.Generator(np.random.Philox(key=key)))
    else:
        result = transform.map(example)
    if not isinstance(result, dict) or "image" not in result:
        raise TypeError(f"{type(transform).__name__} must return a dict that has an 'image'")
    return {**result, "image": with_channels(np.asarray(result["image"]))}


def _batchable(value: Any) -> Pixels:
    """A field as an array. Python's numbers get JAX's default types."""
    if isinstance(value, np.ndarray):
        return value
    array = np.asarray(value)
    return array.astype({"i": np.int32, "f": np.float32}.get(array.dtype.kind, array.dtype))
