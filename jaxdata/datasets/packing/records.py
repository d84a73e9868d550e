"""Turns a source's examples into a pack's records, on threads or on an executor's workers."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np

from jaxdata.datasets.packing.encoding import encode_example, is_shrunk
from jaxdata.datasets.packing.origin import digest_of
from jaxdata.datasets.packing.plan import Plan
from jaxdata.errors import DataError
from jaxdata.executors.flight import Call, map_on
from jaxdata.sources import copies
from jaxdata.sources.base import Source, open_example
from jaxdata.sources.holding import map_examples

_MOST_EXAMPLES, _MOST_PIXELS = 128, 1 << 25  # in one call on a worker


class Encoded(NamedTuple):
    """One example's record, with a digest of what it was made from."""

    data: bytes
    digest: bytes
    is_shrunk: bool


Encodings = Iterator[Encoded | DataError]


def records_of(
    source: Source,
    plan: Plan,
    shards: Sequence[range],
    threads: int | None,
    executor: Executor | None,
) -> Generator[Encoded | DataError]:
    """Yields the record of each example in `shards`, or the error that keeps it from having one."""
    if executor is None or not shards:
        for indices in shards:
            yield from _encoded(source, plan, indices, threads)
        return

    def work(indices: range, call: Call[Any]) -> list[Encoded | DataError]:
        encode = functools.partial(_on_worker, plan, indices, threads or 1)
        return copies.checked_call(call, encode, source.reads(np.asarray(indices)), _has_errors)

    size = _examples_a_call(source)
    runs = [shard[start : start + size] for shard in shards for start in range(0, len(shard), size)]
    for records in map_on(copies.workers_with(executor, source, source), work, runs):
        yield from records


def _examples_a_call(source: Source) -> int:
    """How many examples a worker encodes in one call, judged by the first image's size."""
    with contextlib.suppress(DataError):
        picture, _ = open_example(source, 0)
        return min(-(-_MOST_PIXELS // (picture.height * picture.width)), _MOST_EXAMPLES)
    return _MOST_EXAMPLES


def _on_worker(
    plan: Plan, indices: range, threads: int, source: Source
) -> list[Encoded | DataError]:
    with copies.as_only_reader(source):
        return list(_encoded(source, plan, indices, threads))


def _has_errors(records: list[Encoded | DataError]) -> bool:
    return any(isinstance(one, DataError) for one in records)


def _encoded(source: Source, plan: Plan, indices: range, threads: int | None) -> Encodings:
    def encode(index: int) -> Encoded | DataError:
        try:
            example = open_example(source, index)
            data = encode_example(source, example, plan)
            return Encoded(data, digest_of(source, example, plan), is_shrunk(example, plan))
        except DataError as error:
            return error.at(source.locate(index))

    return map_examples(encode, source, indices, threads)
