"""This host's batches as a Grain `MapDataset`."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Container
from typing import Any

import grain

from jaxdata.batches.builder import BatchBuilder
from jaxdata.batches.log import Log
from jaxdata.batches.reuse import SingleUse, SingleUseIterator
from jaxdata.batches.stacking import Batch, leaves, nested

_PREFETCHED = 4  # Grain's default is 500 elements, and here an element is a whole batch


class HostBatches(grain.MapDataset[Batch]):
    """This host's NumPy batches, before any device op. Each is built on the calling thread.

    If `agreed_epochs` is given, other epochs are refused. Hosts can only compare their indices all
    together, while any host and any thread may ask for a batch alone.
    """

    def __init__(
        self,
        builder: BatchBuilder,
        steps: int | None,
        revisited: bool,
        log: Log,
        is_single_use: bool = False,
        agreed_epochs: Container[int] | None = None,
    ) -> None:
        super().__init__()
        self._use = SingleUse("give the loader epochs=") if is_single_use else None
        self._builder, self._revisited, self._log = builder, revisited, log
        self._agreed_epochs = agreed_epochs
        self._steps = sys.maxsize if steps is None else steps  # how Grain says "endless"
        self._ahead = builder.read_ahead(self._steps, _PREFETCHED + 1)  # 1 is being taken

    def __len__(self) -> int:
        return self._steps

    def __getitem__(self, index: int | builtins.slice) -> Any:
        if isinstance(index, slice):
            return self.slice(index)
        # Grain's `repeat` reads past the end, and expects a dataset to start over.
        if self._use and index >= self._steps:
            raise self._use.error()
        self._check_agreed(step := int(index) % self._steps)
        held = self._ahead.advance(step)
        built = self._builder.build(step, self._revisited or index >= self._steps)
        del held
        self._log.record(built)
        return built.batch

    def _check_agreed(self, step: int) -> None:
        if self._agreed_epochs is None:
            return
        if (epoch := self._builder.epoch_of(step)) not in self._agreed_epochs:
            raise RuntimeError(
                f"the hosts have not compared the sampler's indices for epoch {epoch}. "
                f"Call loader.epoch({epoch}) on every host before host_batches reads that epoch"
            )

    def __iter__(self) -> grain.DatasetIterator[Batch]:
        batches = super().__iter__()
        return SingleUseIterator(batches, self._steps, self._use) if self._use else batches

    @property
    def _element_spec(self) -> Batch:
        """The shapes and types of a batch, for Grain's `get_element_spec`."""
        arrays = leaves((), self._builder.build(0, False).batch)
        spec = grain.experimental.ShapeDtypeStruct
        return nested({path: spec(array.shape, array.dtype) for path, array in arrays})

    def to_iter_dataset(
        self, read_options: grain.ReadOptions | None = None, *, allow_nones: bool = False
    ) -> grain.IterDataset[Batch]:
        ahead = 0 if self._builder.calls_function else _PREFETCHED
        options = read_options or grain.ReadOptions(num_threads=ahead, prefetch_buffer_size=ahead)
        return super().to_iter_dataset(options, allow_nones=allow_nones)
