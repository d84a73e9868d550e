"""Step -> example indices: shuffling, weighting, repeating and padding."""

from __future__ import annotations

import dataclasses
import math
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from jaxdata import keys
from jaxdata.keys import Integers

_ROUNDS = 12


def permute(positions: Integers, count: int, key: np.uint64) -> Integers:
    """Where a keyed permutation of range(count) sends `positions`, without building all of it.

    This is a Feistel network on a square just larger than `count`. A value that lands outside
    the range goes through again.
    """
    side = np.uint64(max(4, math.isqrt(count - 1) + 1))
    round_keys = keys.at(key, np.arange(_ROUNDS))
    values = positions.astype(np.uint64)
    outside = np.arange(len(values))
    while len(outside):
        left, right = np.divmod(values[outside], side)
        for round_key in round_keys:
            left, right = right, (left + (keys.mix(right ^ round_key) >> np.uint64(1))) % side
        values[outside] = left * side + right
        outside = outside[values[outside] >= count]
    return values.astype(np.int64)


def sample(count: int, size: int | None, seed: int = 0) -> Integers:
    """`size` different indices below `count` (all of them for None), in a seeded order."""
    size = count if size is None else min(size, count)
    return permute(np.arange(size), count, keys.named("sample", seed))


class Rows(NamedTuple):
    """Some rows of one step's global batch."""

    indices: Integers
    real: npt.NDArray[np.bool_]  # False where a row only fills up a short last batch
    keys: keys.Keys


@dataclasses.dataclass(frozen=True, eq=False)
class Order:
    """Which example stands in each row of each step."""

    count: int
    batch_size: int
    seed: int = 0
    shuffle: bool = False
    drop_remainder: bool = False
    repeats: int = 1
    cumulative_weights: npt.NDArray[np.float64] | None = None

    def __post_init__(self) -> None:
        if not self.count:
            raise ValueError("the source has no examples")
        if not self.steps_per_epoch:
            raise ValueError(
                f"drop_remainder=True leaves no batch: batch_size is {self.batch_size}, "
                f"and there are {self.count} examples"
            )
        if self.repeats > 1 and not self.shuffle and self.cumulative_weights is None:
            raise ValueError("repeats needs shuffle=True, or most examples would never be seen")

    @property
    def steps_per_epoch(self) -> int:
        whole, rest = divmod(self.count, self.batch_size)
        return whole + (rest > 0 and not self.drop_remainder)

    def rows(self, step: int, rows: Integers) -> Rows:
        """Rows past the batch's size are those of the next steps in its epoch."""
        epoch, positions = self._positions(step, rows)
        indices = self._examples(epoch, positions % self.count // self.repeats)
        return Rows(indices, positions < self.count, self.row_keys(step, rows))

    def row_keys(self, step: int, rows: Integers) -> keys.Keys:
        """The keys that all draws for these rows come from."""
        epoch, positions = self._positions(step, rows)
        return keys.at(keys.named("rows", self.seed, epoch), positions)

    def substitutes(self, row_keys: keys.Keys, attempt: int) -> Integers:
        """Examples to try in place of unreadable ones."""
        draws = keys.uniform(row_keys ^ keys.named("substitute", attempt), 1)
        return keys.below(draws[:, 0], self.count)

    def _positions(self, step: int, rows: Integers) -> tuple[int, Integers]:
        epoch, batch = divmod(step, self.steps_per_epoch)
        return epoch, batch * self.batch_size + rows

    def _examples(self, epoch: int, slots: Integers) -> Integers:
        if self.cumulative_weights is not None:
            draws = keys.uniform(keys.at(keys.named("weights", self.seed, epoch), slots), 1)[:, 0]
            targets = draws * self.cumulative_weights[-1]
            return np.searchsorted(self.cumulative_weights, targets, side="right")
        if not self.shuffle:
            return slots
        return permute(slots, self.count, keys.named("shuffle", self.seed, epoch))


def cumulative_weights(weights: npt.ArrayLike, count: int) -> npt.NDArray[np.float64]:
    values = np.asarray(weights, np.float64)
    if values.shape != (count,):
        raise ValueError(f"weights needs one number for each of {count} examples: {values.shape}")
    if not (np.isfinite(values).all() and values.min() >= 0 and values.max() > 0):
        raise ValueError("weights must be finite and not negative, and one must be above 0")
    return np.cumsum(values / values.max())


def balanced_weights(labels: npt.NDArray[np.int32] | None) -> npt.NDArray[np.float64]:
    """Weights under which each class that has examples is equally likely."""
    if labels is None or labels.ndim != 1:
        raise ValueError(
            'weights="balanced" needs exactly one label for each example; '
            "pass one weight for each example instead"
        )
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return 1.0 / counts[classes]
