"""An order from a user's function, which gives the indices of each epoch."""

from __future__ import annotations

import os
import tempfile
import threading
import weakref
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxdata.keys import Integers
from jaxdata.samplers.base import Batching, Sampler

EpochFunction = Callable[[int], Any]

_INDEX = np.dtype("<i8")


class FunctionSampler(Sampler):
    """The order that a user's function gives. It is called once for an epoch, when first needed.

    A second call might give other indices, so all are kept, in a temporary file.
    """

    description = "a function"

    def __init__(self, batching: Batching, function: EpochFunction) -> None:
        super().__init__(batching)
        self._function, self._lock = function, threading.RLock()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._length = 0
        self._epochs: dict[int, tuple[int, int]] = {}  # epoch: (start in the file, checksum)

    def __reduce__(self) -> tuple[Any, ...]:
        known = {epoch: self.examples(epoch, np.arange(self._length)) for epoch in [*self._epochs]}
        return FunctionSampler, (self.batching, self._function), known

    def __setstate__(self, known: dict[int, Integers]) -> None:
        for epoch, indices in known.items():
            self._keep(epoch, indices)

    def expect(self, length: int) -> None:
        """Takes the length from a saved state, so that a resume need not ask for epoch 0."""
        self._length = self._length or length

    @property
    def length(self) -> int:
        if not self._length:
            self.checksum(0)
        return self._length

    def checksum(self, epoch: int) -> int:
        """The checksum of an epoch's indices. It calls the function if they are not yet known."""
        with self._lock:
            if epoch not in self._epochs:
                try:
                    result = self._function(epoch)
                except StopIteration as error:  # left as it is, this would end training
                    raise RuntimeError(f"sampler({epoch}) raised StopIteration") from error
                self._keep(epoch, self._checked(result, f"sampler({epoch})"))
            return self._epochs[epoch][1]

    def _keep(self, epoch: int, indices: Integers) -> None:
        start = self._file.seek(0, os.SEEK_END)
        self._file.write(indices.data)
        self._file.flush()
        self._length, self._epochs[epoch] = len(indices), (start, zlib.crc32(indices.data))

    def _checked(self, result: Any, call: str) -> Integers:
        indices = np.asarray([*result] if isinstance(result, Iterator) else result)
        count = self.batching.count
        if indices.ndim != 1 or not indices.size or indices.dtype.kind not in "iu":
            raise TypeError(f"{call} must give a list of indices, not {result!r:.80}")
        if len(outside := indices[(indices < 0) | (indices >= count)]):
            raise ValueError(f"{call} gave index {outside[0]}, among {count} examples")
        if self._length not in (0, len(indices)):
            raise ValueError(
                f"{call} gave {len(indices)} indices, and an earlier epoch has {self._length}. All "
                "epochs need one length; np.resize(indices, length) repeats or cuts them"
            )
        self.batching.check_has_batch(len(indices), f"{call} gave {len(indices)} indices")
        return np.ascontiguousarray(indices, _INDEX)

    def examples(self, epoch: int, positions: Integers) -> Integers:
        self.checksum(epoch)
        fills_up, positions = positions >= self._length, np.minimum(positions, self._length - 1)
        first, count = int(positions.min()), int(np.ptp(positions)) + 1
        start = self._epochs[epoch][0] + first * _INDEX.itemsize
        data = os.pread(self._file.fileno(), count * _INDEX.itemsize, start)
        # Rows that fill up a batch have the index -1, so they must hold the last example.
        indices = np.frombuffer(data, _INDEX)[positions - first]
        return np.where(fills_up, self.batching.count - 1, indices)
