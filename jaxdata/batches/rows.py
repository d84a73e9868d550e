"""The render loop: reads a run of examples, plans its windows, decodes those, and fills rows."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxdata.batches.buffer import BatchBuffer
from jaxdata.batches.examples import ExampleWriter, run_step
from jaxdata.batches.views import Geometry, View, plan_all
from jaxdata.errors import DataError
from jaxdata.imaging.pictures import Patches, Pictures, Unreadable
from jaxdata.imaging.pixels import Pixels
from jaxdata.imaging.render import Renderer, rendered_each
from jaxdata.imaging.window import Window
from jaxdata.keys import Integers, Keys
from jaxdata.sources.base import Source
from jaxdata.sources.runs import Example, Run
from jaxdata.system import budget


class Targets(NamedTuple):
    """Some rows of a batch, with the example and the key of each."""

    rows: Integers
    indices: Integers
    keys: Keys

    def at(self, places: Integers | slice) -> Targets:
        return Targets(self.rows[places], self.indices[places], self.keys[places])


class _UnfitError(Exception):
    """Some images suit no window, as when they are smaller than a crop."""

    def __init__(self, errors: dict[int, DataError]) -> None:
        self.errors = errors  # by row


class RowWriter:
    """Fills one batch. `revisited` says that its examples will be read again."""

    def __init__(
        self, source: Source, views: list[View], out: BatchBuffer, revisited: bool
    ) -> None:
        self._source, self._views, self._out, self._revisited = source, views, out, revisited

    def write(self, targets: Targets) -> dict[int, DataError]:
        """Returns the rows that are unreadable."""
        with budget.task():
            errors = dict(self._write(targets))
        return {
            row: error.at(self._source.locate(int(targets.indices[targets.rows == row][0])))
            for row, error in errors.items()
        }

    def _write(self, targets: Targets) -> Iterator[tuple[int, DataError]]:
        for run in self._source.read_run(targets.indices):
            if isinstance(run, Unreadable):
                yield int(targets.rows[run.number]), run.error
                continue
            own = targets.at(run.places)
            try:
                yield from self._write_run(run, own)
            except _UnfitError as unfit:
                if len(rest := np.flatnonzero(~np.isin(own.rows, list(unfit.errors)))):
                    yield from self._write(own.at(rest))
                yield from unfit.errors.items()

    def _write_run(self, run: Run, targets: Targets) -> Iterator[tuple[int, DataError]]:
        for key, column in self._out.columns.items():
            column[targets.rows] = [example[key] for example in run.examples] or run.columns[key]
        has_transforms = any(view.transforms for view in self._views)
        if run.examples and not has_transforms and "label" not in self._out.columns:
            self._out.put_labels(targets.rows, targets.indices, run.examples)
        plans = [_plan(view.stages[0], run.pictures.sizes, targets) for view in self._views]
        renderers = [Renderer(windows[0]) for windows in plans]
        for patches in run.pictures.decode(*_needed(run.pictures, renderers), self._revisited):
            if isinstance(patches, Unreadable):
                yield int(targets.rows[patches.number]), patches.error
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
            for view, renderer, windows in zip(self._views, renderers, plans, strict=True):
                if view.is_one_window:
                    self._paint(view, renderer, patches, targets)
                if view.later:
                    images = [] if view.is_one_window else renderer.images(patches)
                    for window in windows[1:]:
                        images = rendered_each(window.part(patches.numbers), images)
                    self._run_later(view, images, targets.at(patches.numbers), writers)
            for writer in writers:
                writer.finish()

    def _paint(self, view: View, renderer: Renderer, patches: Patches, targets: Targets) -> None:
        """Straight into the batch."""
        for number in patches.numbers[: 1 if renderer.has_one_size else None].tolist():
            shape = (*renderer.sizes[number], patches.channels)
            out = self._out.images(
                view.name, shape, patches.memory.dtype, int(targets.indices[number])
            )
        renderer.paint(patches, out, targets.rows[patches.numbers])

    def _run_later(
        self, view: View, images: list[Pixels], targets: Targets, writers: list[ExampleWriter]
    ) -> None:
        """The stages after the first, each for all of these examples."""
        examples: list[Example] = [{} for _ in range(len(targets.rows))]
        if view.transforms:
            examples = [writer.hand_out() for writer in writers]
        for example, image in zip(examples, images, strict=False):
            example["image"] = image
        for steps in view.stages[1:]:
            if isinstance(steps[0], Geometry):
                images = [example["image"] for example in examples]
                for window in _plan(steps, np.array([i.shape[:2] for i in images]), targets):
                    images = rendered_each(window, images)
                for example, image in zip(examples, images, strict=True):
                    example["image"] = image
                continue
            for step in steps:
                pairs = zip(examples, step.draws(targets.keys), strict=True)
                examples = [run_step(step.op, example, draws) for example, draws in pairs]
        for example, row, index in zip(
            examples, targets.rows.tolist(), targets.indices.tolist(), strict=True
        ):
            if (image := example.pop("image", None)) is not None:
                self._out.images(view.name, image.shape, image.dtype, index)[row] = image
        for writer, example in zip(writers if view.transforms else (), examples, strict=False):
            writer.take_back(view, example)


def _plan(geometries: list[Geometry], sizes: Integers, targets: Targets) -> list[Window]:
    with contextlib.suppress(DataError):
        return plan_all(geometries, sizes, targets.keys)
    errors = {}
    for number, row in enumerate(targets.rows.tolist()):
        try:
            plan_all(geometries, sizes[[number]], targets.keys[[number]])
        except DataError as error:
            errors[row] = error
    if not errors:
        return plan_all(geometries, sizes, targets.keys)  # an op that fails only for several
    raise _UnfitError(errors) from None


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
