"""The order under `shuffle_buffer`, which reads blocks of neighbouring examples.

A *lane* fills the same rows of every batch, from blocks of its own. A host holds whole lanes, so it
fetches only their blocks, and yet the order does not depend on the number of hosts. A *pass* goes
once through a part of a mixture, or through the whole source. A block is *in play* while a lane is
drawing from it.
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
    """An order in lanes. Its blocks are the files' row groups, or else have one size in each part.

    Attributes:
        lane_count: The number of lanes, which divides the batch size.
        buffer: About how many examples are in play at a time.
        examples_a_lane: The fewest examples that one lane keeps in play.
        blocks_in_words: What a saved state must agree on.
    """

    def __init__(
        self,
        batching: Batching,
        repeats: int,
        parts: Mixture | None,
        row_group_edges: Integers | None,
        buffer: int,
    ) -> None:
        super().__init__(batching)
        self._is_mixed, self._has_row_groups = parts is not None, row_group_edges is not None
        self._parts = parts = parts or Mixture([range(batching.count)], [1.0])
        self.buffer, self._repeats = buffer, repeats
        edges = [
            even_edges(len(members), min(math.isqrt(int(buffer * share)) // 2, _LARGEST_BLOCK) or 1)
            if row_group_edges is None
            else edges_among(row_group_edges, members)
            for members, share in zip(parts.members, parts.shares, strict=True)
        ]
        checksum = zlib.crc32(b"".join(own.astype("<i8").tobytes() for own in edges))
        self.blocks_in_words = f"in a buffer of {buffer}, by the blocks {checksum:08x}"
        sizes = [int(own[-1]) / (len(own) - 1) for own in edges]
        self.examples_a_lane = math.ceil(sum(sizes))
        self.lane_count = self._count_up_to(min(buffer // self.examples_a_lane, self._most_lanes()))
        self._width = batching.batch_size // self.lane_count  # a lane's rows in a batch
        self._blocks = [
            Blocks(own, max(1, round(buffer * share / (self.lane_count * size))))
            for own, size, share in zip(edges, sizes, parts.shares, strict=True)
        ]
        self._tapes: list[dict[int, Tape]] = [{} for _ in edges]

    def are_real(self, epoch: int, positions: Integers) -> Flags:
        """Whether each position is a real row. In a mixture all are, to keep its lanes in step."""
        return super().are_real(epoch, positions) | self._is_mixed

    @abc.abstractmethod
    def _passes_in(
        self, steps: range, lanes: Integers
    ) -> Iterator[tuple[int, int, Integers, Integers]]:
        """Yields each part and pass that `steps` read, and where `lanes` start and stop in it."""

    @abc.abstractmethod
    def _lengths(self, part: int, number: int) -> Integers:
        """How many of a part's examples each lane takes in pass `number`."""

    def _most_lanes(self) -> int:
        rows = 1 if self._repeats == 1 else self._repeats * _EXAMPLES_A_REPEATING_LANE
        batch_size = self.batching.batch_size
        if not self._is_mixed:
            return batch_size // rows
        wide = max(batch_size // _ROWS_A_MIXED_LANE, _FEWEST_MIXED_LANES)
        return min(batch_size // rows, wide, _MOST_MIXED_LANES, batch_size // 2)

    def _count_up_to(self, most: int) -> int:
        """The number of lanes to use, if there may be at most `most`."""
        return _divisor(self.batching.batch_size, most)

    def of_rows(self, rows: Integers) -> Integers:
        """The lanes that fill these rows of a batch."""
        return np.unique(rows // self._width)

    def in_play(self, steps: range, lanes: Integers) -> list[Block]:
        """The blocks that these lanes have in play during `steps`."""
        return [
            (part, block)
            for part, number, starts, stops in self._passes_in(steps, lanes)
            for block in self._tape(part, number).blocks(lanes, starts, stops).tolist()
        ]

    def indices(self, block: Block) -> Integers:
        """The indices of a block's examples."""
        part, number = block
        places = np.arange(*self._blocks[part].edges[number : number + 2])
        return members_at(self._parts.members[part], places)

    def _split(self, positions: Integers) -> tuple[Integers, Integers]:
        """Each position's lane, and how many rows that lane has filled before."""
        steps, rows = np.divmod(positions, self.batching.batch_size)
        return rows // self._width, steps * self._width + rows % self._width

    def _split_since_start(self, epoch: int, positions: Integers) -> tuple[Integers, Integers]:
        """`_split` for a mixture, whose lanes count their rows on from epoch to epoch."""
        batching = self.batching
        return self._split(positions + epoch * batching.steps(batching.count) * batching.batch_size)

    def _rounds_around(self, steps: range) -> Integers:
        """The first round of a mixture's draws that `steps` use, and the one after the last."""
        return np.array([steps.start // self._repeats, -(-steps.stop // self._repeats)])

    def _tape(self, part: int, number: int) -> Tape:
        if (tape := self._tapes[part].get(number)) is None:
            key = keys.named("blocks", self.batching.seed, part, number)
            tape = Tape(self._blocks[part], self._lengths(part, number), key)
            # The dict is replaced and never changed, since other threads read it.
            newest = list(self._tapes[part].items())[1 - _TAPES_KEPT :]
            self._tapes[part] = dict([*newest, (number, tape)])
        return tape


class EpochLanes(Lanes):
    """The lanes of a source that is no mixture. Each epoch is one pass."""

    def examples(self, epoch: int, positions: Integers) -> Integers:
        (lanes, places), lengths = self._split(positions), self._lengths(0, epoch)
        # Rows that only fill up take their lane's last example, whose block is at hand.
        lanes = np.where(lengths[lanes], lanes, 0)
        places = np.minimum(places, lengths[lanes] - 1) // self._repeats
        return self._tape(0, epoch).examples(lanes, places)

    def _passes_in(
        self, steps: range, lanes: Integers
    ) -> Iterator[tuple[int, int, Integers, Integers]]:
        length = self.batching.steps(self.batching.count)
        for epoch in range(steps.start // length, (steps.stop - 1) // length + 1):
            start, stop = (min(step - epoch * length, length) for step in (steps.start, steps.stop))
            last = self._lengths(0, epoch)[lanes] - 1
            first, final = (
                np.minimum(place, last) // self._repeats
                for place in (start * self._width, stop * self._width - 1)
            )
            yield 0, epoch, first, final + 1

    def _lengths(self, part: int, number: int) -> Integers:
        steps, rest = divmod(self.batching.count, self.batching.batch_size)
        last = np.clip(rest - self._width * np.arange(self.lane_count), 0, self._width)
        return steps * self._width + last


def _divisor(number: int, most: int) -> int:
    """A divisor of `number` up to `most`, made of small factors, as counts of hosts usually are."""
    divisor, factor = 1, 2
    while divisor * factor <= most:
        if number % (divisor * factor):
            factor += 1
        else:
            divisor *= factor
    return divisor
