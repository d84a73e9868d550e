"""Reads records in the background, and keeps them for as long as something refers to them."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from jaxdata.errors import DataError
from jaxdata.keys import Integers
from jaxdata.system.threads import thread_pool

_Read = Callable[[Integers], Sequence[Any]]  # a record or a `DataError` for each example

_pools: weakref.WeakValueDictionary[int, ThreadPoolExecutor] = weakref.WeakValueDictionary()


class Fetch:
    """One background request and its records. Dropping it cancels a request that has not begun."""

    def __init__(self, indices: Integers, future: Future[Sequence[Any]], pool: object) -> None:
        self.places = {index: place for place, index in enumerate(indices.tolist())}
        self.future, self._pool = future, pool  # a pool's threads end once no fetch refers to it

    @property
    def has_failed(self) -> bool:
        return self.future.done() and self.future.exception() is not None

    def __del__(self) -> None:
        self.future.cancel()


class Fetches:
    """The fetches of one store, by record. It keeps none of them alive."""

    def __init__(self) -> None:
        self._by_index: weakref.WeakValueDictionary[int, Fetch] = weakref.WeakValueDictionary()
        self._process = os.getpid()

    def __reduce__(self) -> tuple[object, ...]:
        return Fetches, ()

    def __bool__(self) -> bool:
        if self._process != os.getpid():  # a fork has none of the threads that would finish them
            self._by_index, self._process = weakref.WeakValueDictionary(), os.getpid()
        return len(self._by_index) > 0

    def among(self, indices: Integers) -> tuple[list[Fetch], Integers]:
        """The fetches that have some of these records, and the records that none has."""
        if not self:
            return [], indices
        found = list(map(self._by_index.get, indices.tolist()))
        sound = {fetch for fetch in set(found) if fetch and not fetch.has_failed}
        return list(sound), indices[np.array([fetch not in sound for fetch in found], np.bool_)]

    def start(self, indices: Integers, read: _Read, threads: int) -> Fetch:
        pool = _pools.get(threads) or _pools.setdefault(threads, thread_pool(threads))
        return self._add(Fetch(indices, pool.submit(read, indices), pool))

    def adopt(self, indices: Integers, records: Sequence[Any]) -> Fetch:
        """A finished fetch, of records that another process has read."""
        future: Future[Sequence[Any]] = Future()
        future.set_result(records)
        return self._add(Fetch(indices, future, None))

    def _add(self, fetch: Fetch) -> Fetch:
        for index in fetch.places:
            self._by_index[index] = fetch
        return fetch

    def record(self, index: int) -> Any:
        """A fetched record, once its request has ended. None if there is none, or it failed."""
        fetch = self._by_index.get(index) if self else None
        if fetch is None or fetch.future.exception() is not None:
            return None
        return fetch.future.result()[fetch.places[index]]


def checked(record: Any) -> Any:
    """The record itself. If it is a `DataError`, that is raised."""
    if isinstance(record, DataError):
        raise record.at(None)  # a copy, since its traceback would keep the fetch alive
    return record


os.register_at_fork(after_in_child=_pools.clear)
