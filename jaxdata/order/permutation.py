"""A keyed permutation of any length, of which any part can be computed on its own."""

from __future__ import annotations

import math

import numpy as np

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
