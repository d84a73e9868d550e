"""A mixture under `shuffle_buffer`.

A round is one batch's worth of draws. A part with a row in every lane of every round is *laned*:
each lane reads its own blocks of it. The other parts are *pooled*: all lanes read them as one.
Lanes round their shares up in turn, so that a whole batch is off by no more than one lane is.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxdata import keys
from jaxdata.keys import Flags, Integers
from jaxdata.samplers.blocks import Blocks, even_edges
from jaxdata.samplers.even_blocks import EvenBlocks
from jaxdata.samplers.lanes import Block, Lanes
from jaxdata.samplers.shares import WHOLE, Shares, scaled

# Each laned part costs its own Python calls, so they are few and each fills some rows of a batch.
_MOST_LANED, _FEWEST_LANED_ROWS = 128, 4
# The share of rows that more lanes may move to the pool, whose blocks every host fetches.
_MOST_POOLED_FOR_LANES = 1 / 16
_GOLDEN, _TURN = 40_503, 65_536  # multiples of this ratio spread evenly around a circle


class MixedLanes(Lanes):
    """The lanes of a mixture, in which each part runs through passes of its own.

    Draws go to *groups*. Group 0 is the pool, and each laned part is one more.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        is_laned = self._are_laned(self.lane_count)
        self._laned, self._pooled = np.flatnonzero(is_laned), np.flatnonzero(~is_laned)
        self._ends = np.cumsum([self._weights[self._pooled].sum(), *self._weights[self._laned]])
        self._phases = (np.arange(self.lane_count) * _GOLDEN % _TURN).argsort().argsort()
        if len(self._pooled):
            self._open_pool()

    def _open_pool(self) -> None:
        shares, sizes = np.array(self._parts.shares)[self._pooled], self._parts.sizes[self._pooled]
        block = np.array([np.diff(self._blocks[part].edges).max() for part in self._pooled])
        section = np.maximum(1, np.round(self.buffer * shares / block).astype(np.int64))
        self._pool_shares = Shares(shares.tolist(), keys.named("mix", self.batching.seed))
        self._pool = EvenBlocks(sizes, block, section, keys.named("pool", self.batching.seed))
        # A block of one example gains nothing from being held, unless it comes again and again.
        self._is_worth_holding = (block > 1) | (sizes <= section) | self._has_row_groups
        for part, size, examples, blocks in zip(self._pooled, sizes, block, section, strict=True):
            self._blocks[part] = Blocks(even_edges(size, examples), blocks)

    @functools.cached_property
    def _weights(self) -> Integers:
        return np.maximum(1, np.round(np.array(self._parts.shares) * WHOLE).astype(np.int64))

    def _are_laned(self, lanes: int) -> Flags:
        """Whether each part is laned, given so many lanes.

        A part that fits in its share of the buffer is held whole, and needs no lanes.
        """
        batch_size = self.batching.batch_size
        rows = min(batch_size // lanes, batch_size // _FEWEST_LANED_ROWS, _MOST_LANED)
        room = np.array(self._parts.shares) * max(self.buffer, batch_size + 1)
        is_laned: Flags = (self._weights * rows >= self._weights.sum()) & (self._parts.sizes > room)
        return is_laned

    def _count_up_to(self, most: int) -> int:
        def laned_share(lanes: int) -> float:
            return float(self._weights[self._are_laned(lanes)].sum() / self._weights.sum())

        count = super()._count_up_to(most)
        while laned_share(count) < laned_share(1) - _MOST_POOLED_FOR_LANES:
            count = super()._count_up_to(count - 1)
        return count

    def _drawn(self, rounds: Integers) -> Integers:
        """How often each lane has drawn each group before each round: (rounds, lanes, groups)."""
        draws = rounds[:, None, None] * self.batching.batch_size
        ends = scaled(draws, self._ends, int(self._ends[-1]))
        return np.diff((ends + self._phases[:, None]) // self.lane_count, axis=2, prepend=0)

    def examples(self, epoch: int, positions: Integers) -> Integers:
        lanes, places = self._split_since_start(epoch, positions)
        rounds, places = np.divmod(places // self._repeats, self._width)
        rounds, which = np.unique(rounds, return_inverse=True)
        before = self._drawn(rounds)
        counts = self._drawn(rounds + 1) - before
        _, first, pair = np.unique(
            which * self.lane_count + lanes, return_index=True, return_inverse=True
        )
        lane_keys = keys.at(keys.named("lanes", self.batching.seed), lanes[first])
        spread = _spread(
            counts[which[first], lanes[first]], keys.at(lane_keys, rounds[which[first]])
        )
        groups, ranks = (values[pair, places] for values in spread)

        parts, found = np.empty((2, len(positions)), np.int64)
        for group in np.unique(groups).tolist():
            rows = np.flatnonzero(groups == group)
            at, totals = (which[rows], lanes[rows]), before[:, :, group].sum(axis=1)
            if group:
                parts[rows] = part = int(self._laned[group - 1])
                own = before[:, :, group][at] + ranks[rows]
                found[rows] = self._laned_places(part, lanes[rows], own, totals[which[rows]])
            else:
                firsts = totals[:, None] + counts[:, :, 0].cumsum(axis=1) - counts[:, :, 0]
                pooled, own = self._pool_shares.draw(firsts[at] + ranks[rows])
                parts[rows], found[rows] = self._pooled[pooled], self._pool.places(pooled, own)
        return self._parts.indices(parts, found)

    def _laned_places(
        self, part: int, lanes: Integers, ranks: Integers, totals: Integers
    ) -> Integers:
        """The place in a laned part of each draw from it.

        `ranks` counts the part's earlier draws in the same lane. `totals` counts those of all
        lanes, before the draw's round.
        """
        passes, places = totals // self._parts.sizes[part], np.empty_like(ranks)
        for number in range(passes.min(), passes.max() + 2):
            if len(rows := np.flatnonzero(passes == number)):
                # A round may end one pass and start the next.
                is_later = ranks[rows] >= self._dealt(part, number + 1)[lanes[rows]]
                passes[rows[is_later]] += 1
                rows = rows[~is_later]
            if len(rows):
                own = ranks[rows] - self._dealt(part, number)[lanes[rows]]
                places[rows] = self._tape(part, number).examples(lanes[rows], own)
        return places

    def _dealt(self, part: int, passes: int) -> Integers:
        """How many of a part's examples each lane has taken when so many passes have ended."""
        group, total = self._laned.searchsorted(part) + 1, passes * int(self._parts.sizes[part])
        near = total * int(self._ends[-1]) // (self.batching.batch_size * int(self._weights[part]))
        drawn = self._drawn(np.arange(max(near - 1, 0), near + 3))[:, :, group]
        before, after = drawn[drawn.sum(axis=1).searchsorted(total, "right") - 1 :][:2]
        ranks = np.arange(before.min(), after.max())[:, None]
        is_drawn = (before <= ranks) & (ranks < after)
        is_drawn &= is_drawn.cumsum().reshape(is_drawn.shape) <= total - before.sum()
        dealt: Integers = before + is_drawn.sum(axis=0)
        return dealt

    def _lengths(self, part: int, number: int) -> Integers:
        return self._dealt(part, number + 1) - self._dealt(part, number)

    def _passes_in(
        self, steps: range, lanes: Integers
    ) -> Iterator[tuple[int, int, Integers, Integers]]:
        drawn = self._drawn(self._rounds_around(steps))
        for group, part in enumerate(self._laned.tolist(), 1):
            (starts, stops), size = drawn[:, :, group], self._parts.sizes[part]
            first, last = int(starts.sum() // size), int((stops.sum() - 1) // size)
            # Three passes are enough, since by then all of a part's blocks are in play.
            for number in range(first, min(last, first + 2) + 1):
                before = self._dealt(part, number)
                yield part, number, (starts - before)[lanes], (stops - before)[lanes]

    def in_play(self, steps: range, lanes: Integers) -> list[Block]:
        blocks = super().in_play(steps, lanes)
        if len(self._pooled):
            draws = self._drawn(self._rounds_around(steps))[:, :, 0].sum(axis=1).tolist()
            parts, numbers = self._pool.in_play(*map(self._pool_shares.counts, draws))
            held = self._is_worth_holding[parts]
            blocks += zip(self._pooled[parts[held]].tolist(), numbers[held].tolist(), strict=True)
        return blocks


def _spread(counts: Integers, lane_keys: keys.Keys) -> tuple[Integers, Integers]:
    """Each row's group and its rank within that group, for each round of a lane in `counts`.

    A group's rows lie at even distances, from a random start.
    """
    lanes, group_count = counts.shape
    groups = np.tile(np.arange(group_count), lanes).repeat(counts.ravel()).reshape(lanes, -1)
    at = np.arange(lanes)[:, None], groups
    ranks = np.arange(groups.shape[1]) - (counts.cumsum(axis=1) - counts)[at]
    times = (ranks + keys.uniform(lane_keys, group_count)[at]) / counts[at]
    in_time = at[0], times.argsort(axis=1, kind="stable")
    return groups[in_time], ranks[in_time]
