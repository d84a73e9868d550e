"""The render loop: reads a run of examples, plans its windows, decodes those, and fills rows."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from jaxdata.batches.buffer import BatchBuffer
from jaxdata.batches.examples import ExampleWriter
from jaxdata.batches.views import Geometry, Step, View
from jaxdata.errors import DataError
from jaxdata.imaging.pictures import Patches, Pictures, Unreadable
from jaxdata.imaging.pixels import Pixels
from jaxdata.imaging.render import Renderer
from jaxdata.imaging.window import Window
from jaxdata.keys import Integers, Keys
from jaxdata.sources.base import Source
from jaxdata.sources.runs import Run


class RowWriter:
    """Fills one batch. `revisited` says that its examples will be read again."""

    def __init__(
        self, source: Source, views: list[View], out: BatchBuffer, revisited: bool
    ) -> None:
        self._source, self._views, self._out, self._revisited = source, views, out, revisited

    def write(self, rows: Integers, indices: Integers, row_keys: Keys) -> dict[int, DataError]:
        """Writes the examples at `indices` to `rows`, and returns the rows that are unreadable."""
        unreadable = []
        for run in self._source.read_run(indices):
            if isinstance(run, Unreadable):
                unreadable.append(run)
            else:
                unreadable += self._write_run(
                    run, rows[run.places], indices[run.places], row_keys[run.places]
                )
        return {
            int(rows[place]): error.at(self._source.locate(int(indices[place])))
            for place, error in unreadable
        }

    def _write_run(
        self, run: Run, rows: Integers, indices: Integers, row_keys: Keys
    ) -> Iterator[Unreadable]:
        sizes = run.pictures.sizes
        renderers = [
            Renderer(self._plan(view.first, sizes, row_keys, indices)) for view in self._views
        ]
        steps = [step for view in self._views for step in view.later if isinstance(step, Step)]
        draws = {step.key: step.draws(row_keys) for step in steps}
        # Another library's dataset may only tell its labels item by item.
        goes_one_by_one = any(view.later for view in self._views) or (
            run.examples and "label" not in self._out.columns
        )
        for key, column in self._out.columns.items():
            column[rows] = [example[key] for example in run.examples] or run.columns[key]

        for patches in run.pictures.decode(*_needed(run.pictures, renderers), self._revisited):
            if isinstance(patches, Unreadable):
                yield Unreadable(run.places[patches.number], patches.error)
                continue
            images = [
                self._render(view, renderer, patches, rows, indices)
                for view, renderer in zip(self._views, renderers, strict=True)
            ]
            for place, number in enumerate(patches.numbers.tolist() if goes_one_by_one else ()):
                row, index = int(rows[number]), int(indices[number])
                writer = ExampleWriter(
                    self._source, self._views, self._out, row, index, run.example(number)
                )
                for view, own in zip(self._views, images, strict=True):
                    writer.run_view(
                        view,
                        own[place] if own else None,
                        row_keys[number : number + 1],
                        draws,
                        number,
                    )
                writer.finish()

    def _plan(
        self, geometry: Geometry, sizes: Integers, row_keys: Keys, indices: Integers
    ) -> Window:
        try:
            return geometry.plan(sizes, row_keys)
        except DataError as error:
            for number in range(len(indices) if len(indices) > 1 else 0):  # to name the file
                one = slice(number, number + 1)
                self._plan(geometry, sizes[one], row_keys[one], indices[one])
            raise error.at(self._source.locate(int(indices[0]))) from None

    def _render(
        self, view: View, renderer: Renderer, patches: Patches, rows: Integers, indices: Integers
    ) -> list[Pixels]:
        """Paints straight into the batch, or else returns the images for the view's later steps."""
        if not view.is_one_window:
            return renderer.images(patches)
        sizes = renderer.window.size[patches.numbers]
        for place in sorted({0, int((sizes != sizes[0]).argmax()) // 2}):  # and one that differs
            shape, index = (
                (*sizes[place].tolist(), patches.channels),
                indices[patches.numbers[place]],
            )
            out = self._out.images(view.name, shape, patches.memory.dtype, int(index))
        renderer.paint(patches, out, rows[patches.numbers])
        return []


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
