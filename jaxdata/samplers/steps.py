"""The order of a loader: each row's example at each step, and the key that its draws come from."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from jaxdata import keys
from jaxdata.keys import Integers
from jaxdata.samplers.base import Batching, Sampler
from jaxdata.samplers.function import FunctionSampler
from jaxdata.samplers.lanes import EpochLanes, Lanes
from jaxdata.samplers.mixed_lanes import MixedLanes
from jaxdata.samplers.mixture import Mixture
from jaxdata.samplers.plain import InOrder, Mixed, Shuffled, Weighted
from jaxdata.samplers.version_2 import Version2Lanes, Version2Mixture

_ATTEMPTS_AMONG_ALIKE = 20


class StepRows(NamedTuple):
    """Some rows of one step's global batch."""

    indices: Integers
    real: keys.Flags  # False where a row only fills up a short last batch
    keys: keys.Keys

    def at(self, part: slice | Integers) -> StepRows:
        return StepRows(self.indices[part], self.real[part], self.keys[part])


@dataclasses.dataclass(frozen=True, eq=False)
class Order:
    """The example in each row of each step, from the sampler that a loader's arguments ask for."""

    count: int
    batch_size: int
    seed: int = 0
    shuffle: bool = False
    drop_remainder: bool = False
    repeats: int = 1
    cumulative_weights: npt.NDArray[np.float64] | None = None
    mixture: Mixture | None = None
    buffer: int | None = None  # the loader's `shuffle_buffer`
    row_group_edges: Integers | None = None  # set where the files decide the blocks
    chosen: Sampler | None = None  # the user's sampler, which decides the whole order

    def __post_init__(self) -> None:
        if not self.count:
            raise ValueError("the source has no examples")
        if not self.chosen:
            self.batching.check_has_batch(self.count, f"there are {self.count} examples")
        if self.repeats > 1 and not self.shuffle and self.cumulative_weights is None:
            raise ValueError("repeats needs shuffle=True, or most examples would never be seen")
        if self.cumulative_weights is not None and self.mixture:
            raise ValueError("a mixture has its own weights; use jd.concat to weigh each example")
        if self.buffer and (self.cumulative_weights is not None or not self.shuffle):
            raise ValueError("shuffle_buffer needs shuffle=True, and no weights")

    @property
    def batching(self) -> Batching:
        return Batching(self.count, self.batch_size, self.seed, self.shuffle, self.drop_remainder)

    @functools.cached_property
    def sampler(self) -> Sampler:
        if self.chosen:
            return self.chosen
        if self.buffer is not None:
            mixed = Version2Lanes if isinstance(self.mixture, Version2Mixture) else MixedLanes
            kind = mixed if self.mixture else EpochLanes
            return kind(
                self.batching, self.repeats, self.mixture, self.row_group_edges, self.buffer
            )
        if self.cumulative_weights is not None:
            return Weighted(self.batching, self.repeats, self.cumulative_weights)
        if self.mixture:
            return Mixed(self.batching, self.repeats, self.mixture)
        return Shuffled(self.batching, self.repeats) if self.shuffle else InOrder(self.batching)

    @property
    def lanes(self) -> Lanes | None:
        return self.sampler if isinstance(self.sampler, Lanes) else None

    @property
    def function(self) -> FunctionSampler | None:
        return self.chosen if isinstance(self.chosen, FunctionSampler) else None

    @property
    def is_random(self) -> bool:
        return self.sampler.is_random

    @functools.cached_property
    def steps_per_epoch(self) -> int:
        return self.batching.steps(self.sampler.length)

    def rows(self, step: int, rows: Integers) -> StepRows:
        """The examples and keys of some rows of a step.

        Rows past the batch's size are those of the next steps in its epoch.
        """
        epoch, positions = self._positions(step, rows)
        sampler, row_keys = self.sampler, self.row_keys(step, rows)
        indices = sampler.examples(epoch, positions)
        return StepRows(indices, sampler.are_real(epoch, positions), row_keys)

    def stretch(self, steps: range) -> range:
        """The leading part of `steps` that may be built ahead.

        Under a user's function it ends with the epoch, so that the function is not called early.
        """
        if not self.function:
            return steps
        return steps[: self.steps_per_epoch - steps.start % self.steps_per_epoch]

    def bucket(self, step: int) -> int:
        """The number of a step's bucket, which is 0 if there are no buckets."""
        if not self.sampler.sizes:
            return 0
        epoch, batch = divmod(step, self.steps_per_epoch)
        return int(self.sampler.buckets(epoch, np.array([batch]))[0])

    def first_steps(self) -> list[int]:
        """The first step of each bucket."""
        count = self.steps_per_epoch if self.sampler.sizes else 1
        _, firsts = np.unique(self.sampler.buckets(0, np.arange(count)), return_index=True)
        return list(firsts.tolist())

    @property
    def index_type(self) -> type[np.signedinteger[Any]]:
        return np.int32 if self.count <= 2**31 else np.int64

    def batch_index(self, rows: StepRows) -> npt.NDArray[np.signedinteger[Any]]:
        """The batch's `index` for these rows, with -1 in those that only fill up."""
        return np.where(rows.real, rows.indices, -1).astype(self.index_type)

    def row_keys(self, step: int, rows: Integers) -> keys.Keys:
        """The keys that all draws for these rows come from."""
        epoch, positions = self._positions(step, rows)
        if not self.is_random:  # fillers are copies of the last row
            positions = np.minimum(positions, self.sampler.length - 1)
        return keys.at(keys.named("rows", self.seed, epoch), positions)

    def substitutes(self, rows: StepRows, attempt: int, bucket: int = 0) -> Integers:
        """Examples to try in place of unreadable ones: first of their bucket or class, then any."""
        draws = keys.uniform(rows.keys ^ keys.named("substitute", attempt), 1)[:, 0]
        if attempt < _ATTEMPTS_AMONG_ALIKE:
            return self.sampler.substitutes(bucket, rows.indices, draws)
        return keys.below(draws, self.count)

    def _positions(self, step: int, rows: Integers) -> tuple[int, Integers]:
        epoch, batch = divmod(step, self.steps_per_epoch)
        return epoch, batch * self.batch_size + rows
