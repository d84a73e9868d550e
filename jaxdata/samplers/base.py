"""The interface of every order: which example stands at each position of each epoch."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import NamedTuple

from jaxdata import keys
from jaxdata.keys import Draws, Flags, Integers


class Batching(NamedTuple):
    """The loader's settings that a sampler depends on. `count` is the number of examples."""

    count: int  # type: ignore[assignment]
    batch_size: int
    seed: int
    shuffle: bool
    drop_remainder: bool

    def steps(self, rows: int) -> int:
        """The number of batches that `rows` rows make."""
        whole, rest = divmod(rows, self.batch_size)
        return whole + (rest > 0 and not self.drop_remainder)

    def check_has_batch(self, rows: int, rows_in_words: str) -> None:
        """Raises if `drop_remainder` leaves no batch of that many rows."""
        if not self.steps(rows):
            raise ValueError(
                f"drop_remainder=True leaves no batch: batch_size is {self.batch_size}, "
                f"and {rows_in_words}"
            )


class Sampler(abc.ABC):
    """An order in which the example at any position can be computed on its own.

    An epoch's batch `b` has the positions from `b * batch_size` on.

    Attributes:
        is_random: Whether epochs differ in their order.
        description: What a saved state must agree on, for a sampler that the user has passed.
        sizes: The height and width of each bucket, if there are buckets.
    """

    is_random = True
    description: str | None = None
    sizes: Sequence[tuple[int, int]] = ()

    def __init__(self, batching: Batching) -> None:
        self.batching = batching

    @property
    def length(self) -> int:
        """The number of positions in an epoch, up to its last real row."""
        return self.batching.count

    @abc.abstractmethod
    def examples(self, epoch: int, positions: Integers) -> Integers:
        """The example at each position, even at those that only fill up or lie past the end."""

    def are_real(self, epoch: int, positions: Integers) -> Flags:
        """Whether each position is a real row, and not one that only fills up a batch."""
        return positions < self.length

    def buckets(self, epoch: int, batches: Integers) -> Integers:
        """The number of each batch's bucket."""
        return 0 * batches

    def substitutes(self, bucket: int, indices: Integers, draws: Draws) -> Integers:
        """Examples that can stand in for these unreadable ones, in a batch of that bucket."""
        return keys.below(draws, self.batching.count)
