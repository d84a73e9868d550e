"""The render loop: reads a run of examples, plans its windows, decodes those, and fills rows."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from jaxdata.batches.buffer import BatchBuffer
from jaxdata.batches.examples import ExampleWriter
from jaxdata.batches.painter import Painter, Targets, UnfitError
from jaxdata.batches.time_axis import TimeAxis
from jaxdata.batches.views import View
from jaxdata.errors import DataError
from jaxdata.fields import field_error
from jaxdata.fields.base import Example
from jaxdata.fields.spatial import SpatialFields, open_fields
from jaxdata.imaging.pictures import Patches, PictureList, Pictures, Unreadable
from jaxdata.keys import Integers
from jaxdata.ops.frames import FRAME_INDEX
from jaxdata.sources.base import Source
from jaxdata.sources.frames import read_frames
from jaxdata.sources.independent import read_field
from jaxdata.sources.reader import Reading, Run
from jaxdata.system import budget

_PIXELS_OPEN_AT_ONCE = 1 << 22

_Errors = Iterator[tuple[int, DataError]]
_Decoded = Iterator[Patches | Unreadable]


class RowWriter:
    """Fills rows of one batch. `revisited` says that their examples will be read again."""

    def __init__(
        self, source: Source, views: list[View], out: BatchBuffer, revisited: bool
    ) -> None:
        self._source, self._views, self._out, self._revisited = source, views, out, revisited
        self._has_transforms = any(view.transforms for view in views)
        self._by_origin: dict[str | None, list[View]] = {}
        for view in views:
            self._by_origin.setdefault(view.origin, []).append(view)

    def write(self, targets: Targets) -> dict[int, DataError]:
        """Fills the rows of `targets`, and returns the error of each that is unreadable."""
        time = self._views[0].time
        with budget.task():
            errors = dict(self._write_clips(time, targets) if time else self._write(targets))
        return {
            row: error.at(self._source.locate(int(targets.indices[targets.rows == row][0])))
            for row, error in errors.items()
        }

    def _write(self, targets: Targets) -> _Errors:
        return self._write_runs(self._source.read_run(targets.indices), targets)

    def _write_clips(self, time: TimeAxis, targets: Targets) -> _Errors:
        """Chooses each clip's frames, and writes each frame as a row of its own."""
        numbers, errors = time.choose(self._source, targets.indices, targets.keys)
        yield from ((int(targets.rows[place]), error) for place, error in errors.items())
        sound, count = np.delete(np.arange(len(numbers)), list(errors)), time.op.count
        (rows, indices, keys), numbers = targets.at(sound), numbers[sound]
        rows = (rows[:, None] * count + np.arange(count)).ravel()
        self._out.notes[FRAME_INDEX][rows] = numbers.ravel()
        frames = Targets(rows, indices.repeat(count), keys.repeat(count))
        for row, error in self._write_runs(read_frames(self._source, indices, numbers), frames):
            yield row // count, error

    def _write_runs(self, runs: Reading, targets: Targets) -> _Errors:
        for run in runs:
            if isinstance(run, Unreadable):
                yield int(targets.rows[run.number]), run.error
            else:
                yield from self._write_run(run, targets.at(run.places))

    def _write_run(self, run: Run, targets: Targets) -> _Errors:
        for key, column in self._out.columns.items():
            column[targets.rows] = run.columns[key]
        if run.undeclared and not self._has_transforms and "label" not in self._out.columns:
            labels = (values.get("label") for values in run.undeclared)
            self._out.put_labels(targets.rows, targets.indices, labels)
        writers = self._example_writers(run, targets) if self._has_transforms else []
        errors: dict[int, DataError] = {}  # by their places in the run
        for origin, views in self._by_origin.items():
            for own in self._pictures_of(origin, run, targets.indices):
                found = (
                    [own]
                    if isinstance(own, Unreadable)
                    else self._paint(views, run, own, targets, writers)
                )
                errors |= {n: _of_field(origin, run, n, error) for n, error in found}
        for number, writer in enumerate(writers):
            if number not in errors:
                writer.finish()
        return ((int(targets.rows[number]), error) for number, error in errors.items())

    def _example_writers(self, run: Run, targets: Targets) -> list[ExampleWriter]:
        rows, indices = targets.rows.tolist(), targets.indices.tolist()
        sizes = run.pictures.sizes.tolist()
        return [
            ExampleWriter(self._source, self._views, self._out, row, index, run.example(n), size)
            for n, (row, index, size) in enumerate(zip(rows, indices, sizes, strict=True))
        ]

    def _pictures_of(self, origin: str | None, run: Run, indices: Integers) -> Reading:
        """The run's main images, or else the images of its field `origin`."""
        if origin is None:
            return iter([Run(np.arange(len(indices)), run.pictures, {})])
        return read_field(self._source, origin, list(run.columns[origin]), indices)

    def _paint(
        self, views: list[View], run: Run, own: Run, targets: Targets, writers: list[ExampleWriter]
    ) -> _Errors:
        """Paints `views`, and yields the errors by their places in `run`.

        `own` has the pictures that these views are made from, for some places in `run`.
        """
        places, pictures, chosen = own.places, own.pictures, targets.at(own.places)
        try:
            painters = [Painter(view, pictures.sizes, chosen, self._out) for view in views]
        except UnfitError as unfit:
            is_unfit = np.isin(chosen.rows, list(unfit.errors))
            yield from ((n, unfit.errors[targets.rows[n]]) for n in places[is_unfit].tolist())
            if len(rest := np.flatnonzero(~is_unfit)):
                others = Run(places[rest], PictureList([pictures[n] for n in rest.tolist()]), {})
                yield from self._paint(views, run, others, targets, writers)
            return
        if views[0].has_geometry:
            self._out.notes[views[0].size_key][chosen.rows] = pictures.sizes
        decoded = self._decode(pictures, painters)
        for item in self._with_fields(views[0].fields, decoded, run, own):
            if isinstance(item, Unreadable):
                yield int(places[item.number]), item.error
                continue
            patches, opened = item
            own_writers = [writers[n] for n in places[patches.numbers]] if writers else []
            for painter in painters:
                painter.paint(patches, opened, own_writers)

    def _decode(self, pictures: Pictures, painters: list[Painter]) -> _Decoded:
        """Decodes what the painters need, straight into the batch where that is possible."""
        wanted = *_needed(pictures, painters), self._revisited
        canvas = painters[0].canvas() if len(painters) == 1 else None
        return pictures.decode_onto(canvas, *wanted) if canvas else pictures.decode(*wanted)

    def _with_fields(
        self, fields: SpatialFields, decoded: _Decoded, run: Run, own: Run
    ) -> Iterator[tuple[Patches, list[Example]] | Unreadable]:
        """Pairs decoded patches with the opened `fields` of their examples."""
        sizes = own.pictures.sizes
        for patches in decoded:
            if isinstance(patches, Unreadable):
                yield patches
            elif fields:
                for part in _few_at_a_time(patches, sizes):
                    opened = {}
                    for n in part.numbers.tolist():
                        size, values = tuple(sizes[n].tolist()), run.example(own.places[n])
                        try:
                            opened[n] = open_fields(fields, values, size, self._source.exif)
                        except DataError as error:
                            yield Unreadable(n, error)
                    if opened:
                        yield part.part(np.isin(part.numbers, list(opened))), list(opened.values())
            elif len(patches.numbers):
                yield patches, []


def _of_field(key: str | None, run: Run, number: int, error: DataError) -> DataError:
    """`error` with the field's key and file, if it is about a field and not the main image."""
    if key is None:
        return error
    (value := run.columns[key][number]).check_unchanged()
    return field_error(key, error, value.path)


def _few_at_a_time(patches: Patches, sizes: Integers) -> Iterator[Patches]:
    """Splits patches into groups, to bound the memory of masks, which are decoded whole."""
    groups = sizes[patches.numbers].prod(axis=1).cumsum() // _PIXELS_OPEN_AT_ONCE
    return (patches.part(groups == group) for group in np.unique(groups))


def _needed(pictures: Pictures, painters: list[Painter]) -> tuple[Integers, Integers]:
    """For each picture, the box and the reduction that serve every view from one decode."""
    count, boxes = len(pictures.sizes), painters[0].renderer.boxes
    if len(painters) > 1 or len(boxes) > count:
        every = np.hstack([painter.renderer.boxes.reshape(count, -1, 4) for painter in painters])
        boxes = np.hstack([every[..., :2].min(axis=1), every[..., 2:].max(axis=1)])
    if pictures.reducible is None:
        return boxes, np.ones(count, np.int64)
    allowed = np.hstack([painter.renderer.reductions().reshape(count, -1) for painter in painters])
    return boxes, np.where(pictures.reducible, allowed.min(axis=1), 1)
