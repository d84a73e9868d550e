"""XXH64 of many byte ranges in one call. A library would take the GIL again for each range."""

from __future__ import annotations

import numpy as np
from numba import int64, uint8, uint64

from jaxdata.keys import Integers, Keys
from jaxdata.system.blobs import Blobs, Bytes
from jaxdata.system.kernels import helper, inlined, kernel, reads
from jaxdata.system.words import load_32, load_64

_P1, _P2, _P3 = np.array([0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], np.uint64)
_P4, _P5 = np.array([0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5], np.uint64)
_ZERO = np.uint64(0)


def checksums(blobs: Blobs, seeds: Keys | None = None) -> Keys:
    """The XXH64 of each blob, with its own seed or with 0."""
    seeds = np.zeros(len(blobs.spans), np.uint64) if seeds is None else seeds
    return _checksums(blobs.memory, blobs.spans, seeds)


@inlined
def _rotate(word: np.uint64, bits: int) -> np.uint64:
    return word << np.uint64(bits) | word >> np.uint64(64 - bits)


@inlined
def _round(accumulator: np.uint64, word: np.uint64) -> np.uint64:
    return _rotate(accumulator + word * _P2, 31) * _P1


@helper
def _xxh64(data: Bytes, start: int, end: int, seed: np.uint64) -> np.uint64:
    at, total = start, seed + _P5
    if end - at >= 32:
        a, b, c, d = seed + _P1 + _P2, seed + _P2, seed, seed - _P1
        while end - at >= 32:
            a, b = _round(a, load_64(data, at)), _round(b, load_64(data, at + 8))
            c, d = _round(c, load_64(data, at + 16)), _round(d, load_64(data, at + 24))
            at += 32
        total = _rotate(a, 1) + _rotate(b, 7) + _rotate(c, 12) + _rotate(d, 18)
        for accumulator in (a, b, c, d):
            total = (total ^ _round(_ZERO, accumulator)) * _P1 + _P4
    total += np.uint64(end - start)
    while end - at >= 8:
        total = _rotate(total ^ _round(_ZERO, load_64(data, at)), 27) * _P1 + _P4
        at += 8
    if end - at >= 4:
        total = _rotate(total ^ load_32(data, at) * _P1, 23) * _P2 + _P3
        at += 4
    for last in range(at, end):
        total = _rotate(total ^ np.uint64(data[last]) * _P5, 11) * _P1
    total = (total ^ total >> np.uint64(33)) * _P2
    total = (total ^ total >> np.uint64(29)) * _P3
    return total ^ total >> np.uint64(32)


@kernel(reads(uint8), reads(int64, 2), reads(uint64))
def _checksums(memory: Bytes, spans: Integers, seeds: Keys) -> Keys:
    sums = np.empty(len(spans), np.uint64)
    for i in range(len(spans)):
        start = min(max(spans[i, 0], 0), len(memory))
        sums[i] = _xxh64(memory, start, min(max(spans[i, 1], start), len(memory)), seeds[i])
    return sums
