"""Ties a shard to the examples that it was made from, so that a rerun notices other data."""

from __future__ import annotations

import contextlib
import functools
import hashlib
from collections.abc import Container

import numpy as np

from jaxdata.datasets.packing.encoding import encode_example
from jaxdata.datasets.packing.plan import Plan
from jaxdata.errors import DataError
from jaxdata.fields.spatial import independent_among, spatial_among
from jaxdata.sources.base import Source, open_example, with_fields_open
from jaxdata.sources.contents import Sample
from jaxdata.sources.holding import map_examples
from jaxdata.sources.reader import Opened
from jaxdata.system.disk_cache import DiskCache
from jaxdata.system.numeric import as_bytes


def digest_of(source: Source, example: Opened, plan: Plan) -> bytes:
    """A digest of one example's label, fields and image."""
    picture, values = with_fields_open(source, example)
    keys = [key for key in ("label", *source.fields) if key in values]
    digest = hashlib.sha256(b"".join(as_bytes(values[key]) for key in keys))
    if Sample(*plan.sample).repeats_pixels:
        digest.update(picture.encoded() or as_bytes(picture.pixels()))
    return digest.digest()


class OriginDigest:
    """A digest of the examples that one shard is made from.

    Make it before they are read, and call `add` with each one's `digest_of`, in order.
    """

    def __init__(self, source: Source, plan: Plan, indices: range) -> None:
        self._source, self._plan, self._indices = source, plan, indices
        self._digest = hashlib.sha256(ascii((plan, indices)).encode())
        self.add = self._digest.update
        self._disk = DiskCache(None, source.places())
        self._stamp = self._stamp_now()

    def finish(self) -> bytes:
        """Returns the digest, and caches it so that a rerun need not read unchanged files."""
        self._disk.put("packed", self._note(digest := self._digest.digest()), None)
        return digest

    def matches(self, stored: bytes, skipped: Container[int], threads: int | None) -> bool:
        """Whether the examples still have the digest `stored`. It may have to read them all."""
        if self._disk.get("packed", self._note(stored)):
            return True
        for digest in map_examples(
            functools.partial(self._read, skipped), self._source, self._indices, threads
        ):
            self.add(digest)
        return self.finish() == stored

    def _read(self, skipped: Container[int], index: int) -> bytes:
        with contextlib.suppress(DataError):
            example = open_example(self._source, index)
            if index in skipped:
                encode_example(self._source, example, self._plan)
            return digest_of(self._source, example, self._plan)
        return b""

    def _stamp_now(self) -> str | None:
        """A stamp that changes when the examples do, or None if it cannot cover their fields."""
        indices, fields = np.asarray(self._indices), self._source.fields
        values = self._source.held_values(indices)
        if spatial_among(fields) or independent_among(fields) or fields.keys() - values.keys():
            return None
        held = hashlib.sha256(self._digest.digest() + b"".join(map(as_bytes, values.values())))
        return (stamp := self._source.stamp(indices)) and stamp + held.hexdigest()

    def _note(self, digest: bytes) -> object:
        return self._stamp and (self._stamp, digest)
