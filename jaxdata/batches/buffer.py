"""The arrays of one batch, which several threads fill in place."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxdata.batches.stacking import Batch, stack_examples
from jaxdata.batches.views import View, painted_keys
from jaxdata.errors import DataError
from jaxdata.fields.to_original import TO_ORIGINAL, ToOriginal
from jaxdata.keys import Integers
from jaxdata.ops.frames import FRAME_INDEX
from jaxdata.ops.patches import POSITIONS
from jaxdata.sources.base import Source
from jaxdata.system import memory
from jaxdata.system.numeric import Values

# What to do about another size, and about another type.
_FOR_IMAGES = (
    "Add an op that gives one size, such as Resize((224, 224)), or CenterCrop(224) after "
    "Resize(256). With buckets, crop to each one's size",
    "Set color= on the source, or give all images one type and number of channels",
)
_FOR_FIELDS = (
    "All need the same scale to their image",
    "Save all with one depth and number of channels, or give a fields.Image a color=",
)


class BatchBuffer:
    """The arrays of one batch, allocated from what the source and the ops declare.

    Where those leave the shape of a view's images open, the first row decides it, and so that row
    must be written before any other.

    Attributes:
        up_front: The views' arrays whose shapes were known before any example was read.
        painted: The keys of an example that reach the batch through a view.
        notes: The stored images' sizes and the frames' numbers, where the batch gives them.
        columns: The label and the declared fields, unless transforms may change them.
        examples: For each row, its example's index and all its values that no other array holds.
        undeclared: Keys that the source gives without declaring them, and that go in the batch.
        changed: The keys that the source does not declare, and that a transform has changed.
        left_out: Keys that transforms made, and that no array can hold.
    """

    def __init__(
        self,
        source: Source,
        views: Sequence[View],
        rows: int,
        undeclared: frozenset[str] = frozenset(),
    ) -> None:
        self._time = views[0].time
        rows *= self._time.op.count if self._time else 1
        self._source, self._rows = source, rows
        self._views = {key: view for view in views for key in view.own_keys.values()}
        self._arrays: dict[str, Values] = {}
        self._first_index = 0
        self._claims: dict[str, str] = {}
        self.painted = painted_keys(views)
        self.columns: dict[str, Values] = {}
        self.examples: dict[int, tuple[int, dict[Any, Values]]] = {}
        self.undeclared, self.changed = undeclared, set[str]()
        self.left_out: set[str] = set()
        for view in views:
            self._allocate(view, rows * view.copies)
        self.up_front = dict(self._arrays)
        self.notes = {
            v.size_key: memory.empty((rows, 2), np.int32) for v in views if v.has_geometry
        }
        if self._time:
            self.notes[FRAME_INDEX] = memory.empty((rows,), np.int32)
        if not any(view.transforms for view in views):
            for key, field in source.fields.items():
                if key not in self.painted:
                    self.columns[key] = memory.empty((rows, *field.shape), field.dtype)
            if (labels := source.labels) is not None:
                self.columns["label"] = memory.empty((rows, *labels.shape[1:]), labels.dtype)

    def _allocate(self, view: View, count: int) -> None:
        """Allocates those of a view's arrays whose shapes are known before any image is read."""
        if view.patching and view.is_window_then_patches and view.byte_channels:
            patches, positions = view.patching.shapes(view.byte_channels)
            self._arrays[view.name] = memory.empty((count, *patches))
            self._arrays[view.key_of(POSITIONS)] = memory.empty((count, *positions), np.int32)
        if view.is_one_window and view.byte_channels and (size := view.first.fixed_size):
            self._arrays[view.name] = memory.empty((count, *size, view.byte_channels))
        if view.adds_to_original:
            matrices = memory.empty((count, *ToOriginal.shape), ToOriginal.dtype)
            self._arrays[view.key_of(TO_ORIGINAL)] = matrices

    @property
    def is_allocated(self) -> bool:
        """Whether every view has its arrays, so that rows may be written in any order."""
        return len(self._arrays) == len(self._views)

    def array(self, key: str, shape: Sequence[int], dtype: np.dtype[Any], index: int) -> Values:
        """The array for a view's images, or for a field that moves with them.

        It raises if example `index`, with this `shape` and `dtype`, does not fit. The copies that
        `Views` makes of a row follow one another.
        """
        if (array := self._arrays.get(key)) is None:
            self._first_index, count = index, self._rows * self._views[key].copies
            array = self._arrays[key] = memory.empty((count, *shape), dtype)
        if (expected := array.shape[1:]) == tuple(shape) and array.dtype == dtype:
            return array
        advice = _FOR_IMAGES if key == self._views[key].name else _FOR_FIELDS
        first, other = self._source.locate(self._first_index), self._source.locate(index)
        raise DataError(
            f"{key!r} has shape {expected} of {array.dtype} for {first}, but {tuple(shape)} of "
            f"{dtype} for {other}. {advice[expected[:2] == tuple(shape[:2])]}"
        )

    def put_labels(self, rows: Integers, indices: Integers, labels: Iterable[Any]) -> None:
        """Stores labels that came with the items, for a source that does not know them ahead."""
        for row, index, label in zip(rows.tolist(), indices.tolist(), labels, strict=True):
            if label is not None:
                self.examples[row] = index, {("label",): np.asarray(label)}

    def claim(self, key: str, view: str) -> None:
        """Notes that a view has changed a declared field, and raises if another has too."""
        if (first := self._claims.setdefault(key, view)) != view:
            raise shared_key_error(key, *sorted([first, view]))

    def batch(self) -> Batch:
        """The finished batch, once every row is written."""
        if key := min(self.changed - self.undeclared, default=None):
            raise ValueError(
                f"a transform changes {key!r} in only a few examples, so some batches would lack "
                f"it. Declare it, as in jd.ExternalSource(dataset, fields=[{key!r}])"
            )
        examples = [self.examples[row] for row in sorted(self.examples)]
        with_copies = {key for key, view in self._views.items() if view.stacking}
        batch: Batch = {
            key: array.reshape(self._rows, -1, *array.shape[1:]) if key in with_copies else array
            for key, array in self._arrays.items()
        }
        batch |= self.columns | self.notes
        batch |= stack_examples(examples, self._rows, self._source.locate)
        return self._time.folded(batch, with_copies) if self._time else batch


def shared_key_error(key: str, first: str, second: str) -> ValueError:
    if first == second:
        return ValueError(f"the Views of {first!r} each write another {key!r}, and a row has one")
    return ValueError(
        f"the views {first!r} and {second!r} both write {key!r}; give each its own key"
    )
