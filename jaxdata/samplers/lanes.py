"""The order under `shuffle_buffer`. Each lane fills the same rows of every batch from its blocks.

A host holds whole lanes, so it fetches only their blocks, and yet the order knows of no host.
"""

from __future__ import annotations

import abc
import math
import zlib
from collections.abc import Iterator

import numpy as np

from jaxdata import keys
from jaxdata.keys import Flags, Integers
from jaxdata.samplers.base import Batching, Sampler
from jaxdata.samplers.blocks import Blocks, Tape, edges_among, even_edges
from jaxdata.samplers.mixture import Mixture, members_at

Block = tuple[int, int]  # a part of the mixture, and one of its blocks

_LARGEST_BLOCK = 256
_TAPES_KEPT = 3  # for each part
# A mixture's lane needs several rows, to hold something of each large part in every batch.
_MOST_MIXED_LANES, _FEWEST_MIXED_LANES, _ROWS_A_MIXED_LANE = 32, 4, 8
_EXAMPLES_A_REPEATING_LANE = 4  # in one batch, so that most repeats stay together


class Lanes(Sampler):
    """The blocks are the files' row groups if there are any, and else have one size."""

    def __init__(
        self,
        batching: Batching,
        repeats: int,
        parts: Mixture | None,
        row_group_edges: Integers | None,
        buffer: int,
    ) -> None:
        super().__init__(batching)
        count, batch_size, seed, *_ = batching
        self._is_mixed, self._has_row_groups = parts is not None, row_group_edges is not None
        self._parts = parts = parts or Mixture([range(count)], [1.0])
        self._seed, self._repeats = seed, repeats
        self.buffer, self._batch_size, self._steps_per_epoch = (
            buffer,
            batch_size,
            batching.steps(count),
        )
        edges = [
            even_edges(len(members), min(math.isqrt(int(buffer * share)) // 2, _LARGEST_BLOCK) or 1)
            if row_group_edges is None
            else edges_among(row_group_edges, members)
            for members, share in zip(parts.members, parts.shares, strict=True)
        ]
        checksum = zlib.crc32(b"".join(own.astype("<i8").tobytes() for own in edges))
        self.blocks_in_words = f"in a buffer of {buffer}, by the blocks {checksum:08x}"
        sizes = [int(own[-1]) / (len(own) - 1) for own in edges]
        self.examples_a_lane = math.ceil(sum(sizes))  # in play, at the least
        self.count = self._count_up_to(min(buffer // self.examples_a_lane, self._most_lanes()))
        self._width = batch_size // self.count
        self._blocks = [
            Blocks(own, max(1, round(buffer * share / (self.count * size))))
            for own, size, share in zip(edges, sizes, parts.shares, strict=True)
        ]
        self._tapes: list[dict[int, Tape]] = [{} for _ in edges]

    def are_real(self, epoch: int, positions: Integers) -> Flags:
        """A mixture's lanes must keep in step, so none of them stops short."""
        return super().are_real(epoch, positions) | self._is_mixed

    @abc.abstractmethod
    def _stretches(
        self, steps: range, lanes: Integers
    ) -> Iterator[tuple[int, int, Integers, Integers]]:
        """Each part and pass that `steps` read, with where each of `lanes` starts and stops."""

    @abc.abstractmethod
    def _lengths(self, part: int, number: int) -> Integers:
        """How many of a part's examples each lane takes in that pass."""

    def _most_lanes(self) -> int:
        rows = 1 if self._repeats == 1 else self._repeats * _EXAMPLES_A_REPEATING_LANE
        if not self._is_mixed:
            return self._batch_size // rows
        wide = max(self._batch_size // _ROWS_A_MIXED_LANE, _FEWEST_MIXED_LANES)
        return min(self._batch_size // rows, wide, _MOST_MIXED_LANES, self._batch_size // 2)

    def _count_up_to(self, most: int) -> int:
        return _divisor(self._batch_size, most)

    def of_rows(self, rows: Integers) -> Integers:
        return np.unique(rows // self._width)

    def in_play(self, steps: range, lanes: Integers) -> list[Block]:
        return [
            (part, block)
            for part, number, starts, stops in self._stretches(steps, lanes)
            for block in self._tape(part, number).blocks(lanes, starts, stops).tolist()
        ]

    def indices(self, block: Block) -> Integers:
        part, number = block
        places = np.arange(*self._blocks[part].edges[number : number + 2])
        return members_at(self._parts.members[part], places)

    def _split(self, positions: Integers) -> tuple[Integers, Integers]:
        """Each position's lane, and how many rows that lane has filled before."""
        steps, rows = np.divmod(positions, self._batch_size)
        return rows // self._width, steps * self._width + rows % self._width

    def _tape(self, part: int, number: int) -> Tape:
        if (tape := self._tapes[part].get(number)) is None:
            key = keys.named("blocks", self._seed, part, number)
            tape = Tape(self._blocks[part], self._lengths(part, number), key)
            self._tapes[part] = dict(
                [*list(self._tapes[part].items())[1 - _TAPES_KEPT :], (number, tape)]
            )
        return tape


class EpochLanes(Lanes):
    """One part, of which an epoch is one pass."""

    def examples(self, epoch: int, positions: Integers) -> Integers:
        (lanes, places), lengths = self._split(positions), self._lengths(0, epoch)
        # Rows that only fill up take their lane's last example, whose block is at hand.
        lanes = np.where(lengths[lanes], lanes, 0)
        places = np.minimum(places, lengths[lanes] - 1) // self._repeats
        return self._tape(0, epoch).examples(lanes, places)

    def _stretches(
        self, steps: range, lanes: Integers
    ) -> Iterator[tuple[int, int, Integers, Integers]]:
        length = self._steps_per_epoch
        for epoch in range(steps.start // length, (steps.stop - 1) // length + 1):
            start, stop = (min(step - epoch * length, length) for step in (steps.start, steps.stop))
            last = self._lengths(0, epoch)[lanes] - 1
            first, final = (
                np.minimum(place, last) // self._repeats
                for place in (start * self._width, stop * self._width - 1)
            )
            yield 0, epoch, first, final + 1

    def _lengths(self, part: int, number: int) -> Integers:
        steps, rest = divmod(len(self._parts.members[0]), self._batch_size)
        last = np.clip(rest - self._width * np.arange(self.count), 0, self._width)
        return steps * self._width + last


def _divisor(number: int, most: int) -> int:
    """One up to `most` that has as many small factors as can be, as counts of hosts have."""
    divisor, factor = 1, 2
    while divisor * factor <= most:
        if number % (divisor * factor):
            factor += 1
        else:
            divisor *= factor
    return divisor
