"""This host's batches as a Grain `MapDataset`."""

from __future__ import annotations

import builtins
import sys
from typing import Any

import grain

from jaxdata.batches.builder import BatchBuilder
from jaxdata.batches.log import Log
from jaxdata.batches.reuse import SingleUse, SingleUseIterator
from jaxdata.batches.stacking import Batch, leaves, nested

_PREFETCHED = 4  # Grain's default is 500 elements, and here an element is a whole batch


class HostBatches(grain.MapDataset[Batch]):
    """This host's NumPy batches, before any device op. Each is built on the calling thread."""

    def __init__(
        self,
        builder: BatchBuilder,
        steps: int | None,
        revisited: bool,
        log: Log,
        is_single_use: bool = False,
    ) -> None:
        super().__init__()
        self._use = SingleUse("give the loader epochs=") if is_single_use else None
        self._builder, self._revisited, self._log = builder, revisited, log
        self._steps = sys.maxsize if steps is None else steps  # how Grain says "endless"
        self._ahead = builder.read_ahead(self._steps, _PREFETCHED + 1)  # and the one being taken

    def __len__(self) -> int:
        return self._steps

    def __getitem__(self, index: int | builtins.slice) -> Any:
        if isinstance(index, slice):
            return self.slice(index)
        # Grain's `repeat` reads past the end, and expects a dataset to start over.
        if self._use and index >= self._steps:
            raise self._use.error()
        held = self._ahead.advance(step := int(index) % self._steps)
        built = self._builder.build(step, self._revisited or index >= self._steps)
        del held
        self._log.record(built)
        return built.batch

    def __iter__(self) -> grain.DatasetIterator[Batch]:
        batches = super().__iter__()
        return SingleUseIterator(batches, self._steps, self._use) if self._use else batches

    @property
    def _element_spec(self) -> Batch:
        """Grain's `get_element_spec` asks for this."""
        arrays = leaves((), self._builder.build(0, False).batch)
        spec = grain.experimental.ShapeDtypeStruct
        return nested({path: spec(array.shape, array.dtype) for path, array in arrays})

    def to_iter_dataset(
        self, read_options: grain.ReadOptions | None = None, *, allow_nones: bool = False
    ) -> grain.IterDataset[Batch]:
        ahead = 0 if self._builder.calls_function else _PREFETCHED
        options = read_options or grain.ReadOptions(num_threads=ahead, prefetch_buffer_size=ahead)
        return super().to_iter_dataset(options, allow_nones=allow_nones)
