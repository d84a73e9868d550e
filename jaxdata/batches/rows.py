"""The render loop: reads a run of examples, plans its windows, decodes those, and fills rows."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxdata.batches.buffer import BatchBuffer
from jaxdata.batches.examples import ExampleWriter, run_step
from jaxdata.batches.views import Geometry, View
from jaxdata.errors import DataError
from jaxdata.imaging.pictures import Patches, Pictures, Unreadable
from jaxdata.imaging.render import Renderer, rendered_each
from jaxdata.imaging.window import Window
from jaxdata.keys import Integers, Keys
from jaxdata.sources.base import Source
from jaxdata.sources.runs import Example, Run


class Targets(NamedTuple):
    """Some rows of a batch, with the example and the key of each."""

    rows: Integers
    indices: Integers
    keys: Keys

    def at(self, places: Integers | slice) -> Targets:
        return Targets(self.rows[places], self.indices[places], self.keys[places])


class RowWriter:
    """Fills one batch. `revisited` says that its examples will be read again."""

    def __init__(
        self, source: Source, views: list[View], out: BatchBuffer, revisited: bool
    ) -> None:
        self._source, self._views, self._out, self._revisited = source, views, out, revisited

    def write(self, targets: Targets) -> dict[int, DataError]:
        """Returns the rows that are unreadable."""
        unreadable = []
        for run in self._source.read_run(targets.indices):
            if isinstance(run, Unreadable):
                unreadable.append(run)
            else:
                unreadable += self._write_run(run, targets.at(run.places))
        return {
            int(targets.rows[place]): error.at(self._source.locate(int(targets.indices[place])))
            for place, error in unreadable
        }

    def _write_run(self, run: Run, targets: Targets) -> Iterator[Unreadable]:
        for key, column in self._out.columns.items():
            column[targets.rows] = [example[key] for example in run.examples] or run.columns[key]
        has_transforms = any(view.transforms for view in self._views)
        if run.examples and not has_transforms and "label" not in self._out.columns:
            self._out.put_labels(targets.rows, targets.indices, run.examples)
        renderers = [
            Renderer(self._plan(view.first, run.pictures.sizes, targets)) for view in self._views
        ]
        for patches in run.pictures.decode(*_needed(run.pictures, renderers), self._revisited):
            if isinstance(patches, Unreadable):
                yield Unreadable(run.places[patches.number], patches.error)
                continue
            writers = [
                ExampleWriter(
                    self._source,
                    self._views,
                    self._out,
                    int(targets.rows[n]),
                    int(targets.indices[n]),
                    run.example(n),
                )
                for n in (patches.numbers.tolist() if has_transforms else ())
            ]
            for view, renderer in zip(self._views, renderers, strict=True):
                if view.is_one_window:
                    self._paint(view, renderer, patches, targets)
                if view.later:
                    self._run_later(view, renderer, patches, targets.at(patches.numbers), writers)
            for writer in writers:
                writer.finish()

    def _plan(self, geometry: Geometry, sizes: Integers, targets: Targets) -> Window:
        try:
            return geometry.plan(sizes, targets.keys)
        except DataError as error:
            for number in range(len(sizes) if len(sizes) > 1 else 0):  # to name the file
                one = slice(number, number + 1)
                self._plan(geometry, sizes[one], targets.at(one))
            raise error.at(self._source.locate(int(targets.indices[0]))) from None

    def _paint(self, view: View, renderer: Renderer, patches: Patches, targets: Targets) -> None:
        """Straight into the batch."""
        for number in patches.numbers[: 1 if renderer.has_one_size else None].tolist():
            shape = (*renderer.sizes[number], patches.channels)
            out = self._out.images(
                view.name, shape, patches.memory.dtype, int(targets.indices[number])
            )
        renderer.paint(patches, out, targets.rows[patches.numbers])

    def _run_later(
        self,
        view: View,
        renderer: Renderer,
        patches: Patches,
        targets: Targets,
        writers: list[ExampleWriter],
    ) -> None:
        """The steps after the first window, each for all of these examples."""
        examples: list[Example] = [{} for _ in range(len(targets.rows))]
        if view.transforms:
            examples = [writer.hand_out() for writer in writers]
        if not view.is_one_window:
            for example, image in zip(examples, renderer.images(patches), strict=True):
                example["image"] = image
        for step in view.later:
            if isinstance(step, Geometry):
                images = [example["image"] for example in examples]
                window = self._plan(step, np.array([image.shape[:2] for image in images]), targets)
                for example, image in zip(examples, rendered_each(window, images), strict=True):
                    example["image"] = image
            else:
                examples = list(
                    map(functools.partial(run_step, step.op), examples, step.draws(targets.keys))
                )
        for example, row, index in zip(
            examples, targets.rows.tolist(), targets.indices.tolist(), strict=True
        ):
            if (image := example.pop("image", None)) is not None:
                self._out.images(view.name, image.shape, image.dtype, index)[row] = image
        for writer, example in zip(writers if view.transforms else (), examples, strict=False):
            writer.take_back(view, example)


def _needed(pictures: Pictures, renderers: list[Renderer]) -> tuple[Integers, Integers]:
    """For each picture, the box and the reduction that serve every view from one decode."""
    boxes = renderers[0].boxes
    for other in renderers[1:]:
        boxes = np.hstack(
            [np.minimum(boxes, other.boxes)[:, :2], np.maximum(boxes, other.boxes)[:, 2:]]
        )
    if pictures.reducible is None:
        return boxes, np.ones(len(boxes), np.int64)
    allowed = functools.reduce(np.minimum, [renderer.reductions() for renderer in renderers])
    return boxes, np.where(pictures.reducible, allowed, 1)
