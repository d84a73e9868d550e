"""The orders that `shuffle=`, `weights=` and a mixture give, when examples are read one by one."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt

from jaxdata import keys
from jaxdata.keys import Integers
from jaxdata.samplers.base import Batching, Sampler
from jaxdata.samplers.mixture import Mixture
from jaxdata.samplers.permutation import permute


class InOrder(Sampler):
    """The stored order. Rows that fill up are the last example, which their index, -1, names."""

    is_random = False

    def examples(self, epoch: int, positions: Integers) -> Integers:
        return np.minimum(positions, self.length - 1)


class Shuffled(Sampler):
    """A new permutation for each epoch. Each draw from it fills `repeats` rows."""

    def __init__(self, batching: Batching, repeats: int) -> None:
        super().__init__(batching)
        self._repeats = repeats

    def examples(self, epoch: int, positions: Integers) -> Integers:
        return self._drawn(epoch, positions % self.length // self._repeats)

    def _drawn(self, epoch: int, draws: Integers) -> Integers:
        return permute(draws, self.length, keys.named("shuffle", self.batching.seed, epoch))


class Weighted(Shuffled):
    """Draws with replacement. `totals` are the examples' cumulative weights."""

    def __init__(self, batching: Batching, repeats: int, totals: npt.NDArray[np.float64]) -> None:
        super().__init__(batching, repeats)
        self._totals = totals

    def _drawn(self, epoch: int, draws: Integers) -> Integers:
        own = keys.at(keys.named("weights", self.batching.seed, epoch), draws)
        return self._totals.searchsorted(keys.uniform(own, 1)[:, 0] * self._totals[-1], "right")


class Mixed(Shuffled):
    """A mixture's draws. Each epoch goes on from where the one before stopped."""

    def __init__(self, batching: Batching, repeats: int, mixture: Mixture) -> None:
        super().__init__(batching, repeats)
        self._mixture, self.is_random = mixture, batching.shuffle

    def examples(self, epoch: int, positions: Integers) -> Integers:
        indices = super().examples(epoch, positions)
        return np.where(self.is_random | (positions < self.length), indices, self.length - 1)

    def _drawn(self, epoch: int, draws: Integers) -> Integers:
        batching = self.batching
        rows = min(self.length, batching.steps(self.length) * batching.batch_size)
        before = epoch * -(-rows // self._repeats)
        return self._mixture.examples(before + draws, batching.seed, batching.shuffle)
