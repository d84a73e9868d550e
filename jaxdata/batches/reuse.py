"""Refuses to repeat the one epoch of a shuffled loader, unless the user has asked for that."""

from __future__ import annotations

from typing import Any

import grain

from jaxdata.batches.stacking import Batch


class SingleUse:
    """Remembers that a loader's epoch has been finished, and then refuses to start it again."""

    def __init__(self, way_out: str) -> None:
        self._way_out, self._is_used = way_out, False

    def start(self) -> None:
        if self._is_used:
            raise self.error()

    def error(self) -> ValueError:
        return ValueError(
            "this shuffled loader has given its one epoch, and would now repeat the same order "
            f"and draws. For a new epoch each time, {self._way_out}. To repeat it, pass epochs=1"
        )

    def finish(self) -> None:
        self._is_used = True


class SingleUseIterator(grain.DatasetIterator[Batch]):
    """Applies a `SingleUse` to a Grain iterator over `steps` batches, whose state it shares."""

    def __init__(self, parent: grain.DatasetIterator[Batch], steps: int, use: SingleUse) -> None:
        super().__init__(parent)
        self._batches, self._steps, self._use, self._is_fresh = parent, steps, use, True

    def __next__(self) -> Batch:
        if self._is_fresh:
            self._use.start()
        self._is_fresh = False
        batch: Batch = next(self._batches)
        if grain.experimental.get_next_index(self._batches) == self._steps:
            self._use.finish()
        return batch

    def get_state(self) -> Any:
        return self._batches.get_state()

    def set_state(self, state: Any) -> None:
        self._batches.set_state(state)
        self._is_fresh = False

    def _get_next_index(self) -> int:
        return int(grain.experimental.get_next_index(self._batches))

    def _set_next_index(self, index: int) -> None:
        grain.experimental.set_next_index(self._batches, index)
        self._is_fresh = False
