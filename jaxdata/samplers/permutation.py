"""A keyed permutation of any length, of which any part can be computed on its own."""

from __future__ import annotations

import numpy as np

from jaxdata import keys
from jaxdata.keys import Integers

_ROUNDS = 12


def permute(positions: Integers, count: int | Integers, key: np.uint64 | keys.Keys) -> Integers:
    """Where a keyed permutation of range(count) sends `positions`, without building all of it.

    This is a Feistel network on a square just larger than `count`. A value that lands outside
    the range goes through again. Each position may have a count and a key of its own.
    """
    counts = np.atleast_1d(count).astype(np.uint64)
    sides = np.maximum(4, _isqrt(counts - np.uint64(1)) + np.uint64(1))
    round_keys = keys.at(np.atleast_1d(key), np.arange(_ROUNDS)[:, None])
    if len(sides) == round_keys.shape[1] == 1 and len(positions) > sides[0]:
        return _by_table(positions, int(counts[0]), int(sides[0]), round_keys)
    values = positions.astype(np.uint64)
    outside = np.arange(len(values))
    while len(outside):
        side = _at(sides, outside)
        left, right = np.divmod(values[outside], side)
        for round_key in _at(round_keys, outside):
            left, right = right, (left + _round(right, round_key)) % side
        values[outside] = left * side + right
        outside = outside[values[outside] >= _at(counts, outside)]
    return values.astype(np.int64)


def _round(halves: keys.Keys, round_keys: keys.Keys) -> keys.Keys:
    return keys.mix(halves ^ round_keys) >> np.uint64(1)


def _by_table(positions: Integers, count: int, side: int, round_keys: keys.Keys) -> Integers:
    """`permute` for many positions with one key. Tables let each half be hashed only once."""
    added = (_round(np.arange(side, dtype=np.uint64), round_keys) % np.uint64(side)).astype(int)
    wrapped = np.tile(np.arange(side), 2)

    def encrypted(values: Integers) -> Integers:
        right = values - side * (left := values // side)
        for table in added:
            left, right = right, wrapped.take(left + table.take(right))
        return left * side + right

    values = encrypted(positions.astype(np.int64))
    outside = np.flatnonzero(values >= count)
    while len(outside):
        values[outside] = encrypted(values[outside])
        outside = outside[values[outside] >= count]
    return values


def _at(values: keys.Keys, positions: Integers) -> keys.Keys:
    """The values for some positions, unless one value serves them all."""
    return values if values.shape[-1] == 1 else values[..., positions]


def _isqrt(values: keys.Keys) -> keys.Keys:
    """`math.isqrt` of each value. Past 2^52, a float's root may be off by one."""
    roots = np.sqrt(values).astype(np.uint64)
    roots -= roots * roots > values
    return roots + ((roots + np.uint64(1)) ** 2 <= values)


def sample(count: int, size: int | None, seed: int = 0) -> Integers:
    """Returns `size` different indices below `count`, or all for None, in a seeded order."""
    size = count if size is None else min(size, count)
    return permute(np.arange(size), count, keys.named("sample", seed))
