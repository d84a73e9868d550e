"""One pass over examples that are read in blocks: a permutation that keeps few blocks in play.

The blocks are shuffled and laid end to end, as a tape. Each lane takes one stretch of that tape,
and goes through it section by section. A section is a few blocks, whose examples are shuffled.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from jaxdata import keys
from jaxdata.keys import Integers
from jaxdata.samplers.mixture import Members
from jaxdata.samplers.permutation import permute


class Blocks(NamedTuple):
    """A division of examples into blocks, which are runs of neighbours that are read together."""

    edges: Integers  # where each block starts, and where the last one ends
    section: int  # how many blocks are shuffled together


def even_edges(count: int, size: int) -> Integers:
    """The edges of blocks of `size` examples. The last block may be shorter."""
    return np.append(np.arange(0, count, size), count)


def edges_among(edges: Integers, members: Members) -> Integers:
    """The edges of the same blocks, as positions among `members`. Empty blocks are left out."""
    if isinstance(members, range):
        return np.unique(edges.clip(members.start, members.stop)) - members.start
    changes = np.diff(edges.searchsorted(members, "right"), prepend=-1, append=-1)
    return np.flatnonzero(changes) if len(members) else np.zeros(1, np.int64)


class Tape:
    """The order of one pass. A *place* counts along a lane, and a *spot* along the whole tape."""

    def __init__(self, blocks: Blocks, lane_lengths: Integers, key: np.uint64) -> None:
        count, self._key = len(blocks.edges) - 1, ~key
        self._blocks = permute(np.arange(count), count, key)
        self._firsts = blocks.edges[self._blocks]
        self._edges = np.append(0, np.diff(blocks.edges)[self._blocks].cumsum())
        self._lanes = np.append(0, lane_lengths.cumsum())
        self._sections = np.union1d(self._edges[:: blocks.section], self._lanes)

    def examples(self, lanes: Integers, places: Integers) -> Integers:
        """The example at each place of each lane."""
        spots = self._spots(lanes, places)
        starts, ends = self._section_around(spots)
        spots = starts + permute(spots - starts, ends - starts, keys.at(self._key, starts))
        blocks = self._edges.searchsorted(spots, "right") - 1
        # Where lanes share a block, each takes other examples of it in each pass.
        first, sizes = self._edges[blocks], self._edges[blocks + 1] - self._edges[blocks]
        return self._firsts[blocks] + permute(spots - first, sizes, keys.at(self._key, ~blocks))

    def blocks(self, lanes: Integers, starts: Integers, stops: Integers) -> Integers:
        """The blocks of every section that these lanes pass from place `starts` up to `stops`."""
        starts, stops = np.maximum(starts, 0), np.minimum(stops, np.diff(self._lanes)[lanes])
        lanes, starts, stops = (values[starts < stops] for values in (lanes, starts, stops))
        low, high = np.sort([self._spots(lanes, starts), self._spots(lanes, stops - 1)], axis=0)
        first = self._edges.searchsorted(self._section_around(low)[0], "right") - 1
        counts = self._edges.searchsorted(self._section_around(high)[1]) - first
        places = np.repeat(first + counts - counts.cumsum(), counts) + np.arange(counts.sum())
        return self._blocks[places]

    def _spots(self, lanes: Integers, places: Integers) -> Integers:
        # Every other lane runs backwards, so neighbours need the block between them at one time.
        return np.where(lanes % 2, self._lanes[lanes + 1] - 1 - places, self._lanes[lanes] + places)

    def _section_around(self, spots: Integers) -> tuple[Integers, Integers]:
        after = self._sections.searchsorted(spots, "right")
        return self._sections[after - 1], self._sections[after]
