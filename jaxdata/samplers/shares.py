"""Deals an endless row of draws out in fixed shares. Any draw can be computed on its own.

The parts are the leaves of a Huffman tree. Each node cuts the draws that reach it into stretches,
and gives one random draw of each stretch to its lighter side. So a node is never off by a whole
draw, and a part's share is off by only a few, however many parts there are.
"""

from __future__ import annotations

import heapq
from collections.abc import Sequence

import numpy as np

from jaxdata import keys
from jaxdata.keys import Flags, Integers

WHOLE = 1 << 31  # shares are whole numbers, so that no rounding differs between machines


def scaled(numbers: Integers, weights: Integers, total: int) -> Integers:
    """Returns `numbers * weights // total`, without overflowing in that product."""
    rounds, rest = np.divmod(numbers, total)
    result: Integers = rounds * weights + rest * weights // total
    return result


class Shares:
    """The tree that deals draws to parts. Nodes below the number of parts are its leaves."""

    def __init__(self, shares: Sequence[float], key: np.uint64) -> None:
        self._parts, self._key = len(shares), key
        heap = sorted((share, part) for part, share in enumerate(shares))
        nodes = [(0, 0, 0)] * self._parts  # the lighter side's weight, and the two sides
        while len(heap) > 1:
            (light, lighter), (heavy, heavier) = heapq.heappop(heap), heapq.heappop(heap)
            heapq.heappush(heap, (light + heavy, len(nodes)))
            nodes.append((max(1, round(light / (light + heavy) * WHOLE)), lighter, heavier))
        self._weights, self._lighter, self._heavier = np.array(nodes, np.int64).T
        self._root = len(nodes) - 1

    def draw(self, numbers: Integers) -> tuple[Integers, Integers]:
        """The part of each of these draws, and how often that part was drawn before."""
        parts, ranks = np.full(len(numbers), self._root), numbers.copy()
        while len(open_ := np.flatnonzero(parts >= self._parts)):
            nodes = parts[open_]
            before, is_lighter = self._split(nodes, ranks[open_])
            parts[open_] = np.where(is_lighter, self._lighter[nodes], self._heavier[nodes])
            ranks[open_] = np.where(is_lighter, before, ranks[open_] - before)
        return parts, ranks

    def counts(self, draws: int) -> Integers:
        """How many of the first `draws` go to each part."""
        counts, nodes = np.full(self._root + 1, draws), np.array([self._root])
        while len(nodes := nodes[nodes >= self._parts]):
            lighter, heavier = self._lighter[nodes], self._heavier[nodes]
            counts[lighter] = self._split(nodes, counts[nodes])[0]
            counts[heavier] = counts[nodes] - counts[lighter]
            nodes = np.concatenate([lighter, heavier])
        return counts[: self._parts]

    def _split(self, nodes: Integers, numbers: Integers) -> tuple[Integers, Flags]:
        """How many of a node's earlier draws went to its lighter side, and if this one does."""
        weights = self._weights[nodes]
        stretches, phases = scaled(numbers, weights, WHOLE), numbers % WHOLE * weights % WHOLE
        places = phases // weights
        lengths = places - (phases - WHOLE) // weights
        chosen = (keys.at(keys.at(self._key, nodes), stretches) >> 1).astype(np.int64) % lengths
        return stretches + (places > chosen), places == chosen
