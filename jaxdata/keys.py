"""Counter-based random numbers, a whole batch at a time.

Only integer hashing is used: NumPy's distributions may change between its versions, and these
numbers must never change. Golden tests pin them.
"""

from __future__ import annotations

import hashlib
import json

import numpy as np
import numpy.typing as npt

Keys = npt.NDArray[np.uint64]
Draws = npt.NDArray[np.float64]
Integers = npt.NDArray[np.int64]
Flags = npt.NDArray[np.bool_]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def named(*parts: int | str) -> np.uint64:
    """The key for a tuple such as (purpose, seed, epoch). Other tuples get unrelated keys."""
    digest = hashlib.blake2b(json.dumps(parts).encode(), digest_size=8).digest()
    return np.uint64(int.from_bytes(digest, "little"))


def mix(keys: Keys) -> Keys:
    """SplitMix64's finaliser: a bijection in which every input bit reaches every output bit."""
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def at(key: np.uint64 | Keys, counters: npt.NDArray[np.integer]) -> Keys:
    """The numbers at `counters` in the SplitMix64 stream that starts from `key`."""
    return mix(key + (counters.astype(np.uint64) + np.uint64(1)) * _GOLDEN)


def uniform(keys: Keys, count: int) -> Draws:
    """`count` numbers in [0, 1) for each key, with shape (len(keys), count)."""
    return (at(keys[:, None], np.arange(count)) >> np.uint64(11)) * 2.0**-53


def below(draws: Draws, bound: int | Integers) -> Integers:
    """Uniform draws as integers in [0, bound)."""
    return (draws * bound).astype(np.int64)


def between(draws: Draws, low: float, high: float) -> Draws:
    """Uniform draws moved to [low, high)."""
    return low + draws * (high - low)
