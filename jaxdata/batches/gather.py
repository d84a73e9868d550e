"""A whole batch in a few array operations, for small images of one size that are only copied."""

from __future__ import annotations

import numpy as np

from jaxdata.batches.stacking import Batch
from jaxdata.batches.views import Geometry, View
from jaxdata.errors import DataError
from jaxdata.fields.to_original import ORIGINAL_SIZE, TO_ORIGINAL, to_original
from jaxdata.imaging.stack import Cuts, Stack
from jaxdata.imaging.window import Window
from jaxdata.keys import Integers, Keys
from jaxdata.sources.base import Source
from jaxdata.sources.reader import Run


def may_only_copy(views: list[View]) -> bool:
    """Whether the views may do no more than crop and flip. Only the images' size can confirm it."""
    if any(view.fields or view.stacking or view.origin or view.time for view in views):
        return False
    # Random resampling is ruled out here, to save planning it for many rows in vain.
    return all(
        isinstance(geometry, Geometry)
        and not any(step.op.resamples and step.op.draws for step in geometry.steps)
        for view in views
        for geometry in (view.first, *view.later)
    )


class Gatherer:
    """Makes batches by copying pixels. It plans once for `row_keys`, which may span many steps."""

    def __init__(self, source: Source, views: list[View], row_keys: Keys) -> None:
        self._source, self._views, self._row_keys = source, views, row_keys
        self._cuts: dict[tuple[int, ...], Cuts | None] = {}
        self._windows: dict[tuple[int, ...], Window] = {}

    def gather(self, indices: Integers, part: slice) -> Batch | None:
        """The batch for that `part` of the keys, or None if copying cannot make it."""
        if not self._source.is_stacked(indices):
            return None
        (run,) = self._source.read_run(indices)
        assert isinstance(run, Run) and isinstance(run.pictures, Stack)
        batch: Batch = dict(run.columns)
        for view in self._views:
            try:
                made = self._made(view, run.pictures, part)
            except DataError:  # the slower path raises or skips it, row by row
                return None
            if made is None:
                return None
            batch |= made
        return batch

    def _made(self, view: View, stack: Stack, part: slice) -> Batch | None:
        """One view's arrays, or None if it has to resample."""
        size, windows = stack.size, []
        for geometry in (view.first, *view.later):
            assert isinstance(geometry, Geometry)
            if (key := (id(geometry), *stack.size)) not in self._cuts:
                whole = geometry.plan(np.full((len(self._row_keys), 2), stack.size), self._row_keys)
                self._windows[key] = whole
                self._cuts[key] = Cuts.of(whole) if (whole.extent == whole.scaled).all() else None
            if (cuts := self._cuts[key]) is None:
                return None
            stack = Stack(stack.cut(cuts, part), np.arange(len(stack.rows)))
            windows.append(self._windows[key])
        if not view.has_geometry:
            return {view.name: stack.images}
        return {
            view.name: stack.images,
            view.key_of(TO_ORIGINAL): to_original([window.part(part) for window in windows]),
            ORIGINAL_SIZE: np.full((len(stack.rows), 2), size, np.int32),
        }
