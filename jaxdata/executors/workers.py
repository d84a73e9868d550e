"""The host's side: calls on an object that each of an executor's workers gets only once."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import pickle
import time
import uuid
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Self, TypeVar

from jaxdata.errors import WorkerError
from jaxdata.executors import serving
from jaxdata.executors.builds import with_pillows_settings
from jaxdata.executors.messages import Packed, packed, unpacked
from jaxdata.executors.parcels import Deliveries, parcel_of
from jaxdata.executors.processes import Processes
from jaxdata.executors.serving import Failure, Parcel, Reply, Request
from jaxdata.executors.watch import Watch
from jaxdata.system import resources, sharing

_R = TypeVar("_R")

MOST_IN_FLIGHT = 1024

_ATTEMPTS = 5
_SHARE_OF_MEMORY = 0.25  # for the replies in flight

_ended = collections.deque[str](maxlen=16)  # the keys of objects that workers may forget


def check_executor(executor: object) -> None:
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            "executor must be a concurrent.futures.Executor, such as jd.RayExecutor() or a Dask "
            f"client's get_executor(), not {executor!r:.80}"
        )


class Workers:
    """An executor's workers, which all hold one object. Any thread may call functions on it.

    Attributes:
        most_in_flight: The limit to `useful_in_flight`.
        in_flight: The number of calls that has so far been needed to keep the host from waiting.
    """

    def __init__(self, executor: Executor, key: str, parcel: Parcel | None, most: int) -> None:
        self._executor, self._key = executor, key
        self.most_in_flight, self.in_flight = most, 1
        self._deliveries = Deliveries(parcel)
        self._watch = Watch(self._deliveries)
        self._room = _SHARE_OF_MEMORY * resources.free_memory()
        self._threads = collections.deque[tuple[str, int]](maxlen=2 * MOST_IN_FLIGHT)
        self._largest_reply = 1
        self._end = weakref.finalize(self, _end, key, executor)

    @classmethod
    def on(cls, executor: Executor, value: Any, check: Callable[[], object] | None = None) -> Self:
        """The workers of a user's executor. Each compares its builds, and runs `check`."""
        with _pickling():
            parcel = with_pillows_settings(parcel_of(value, check))
        return cls(executor, uuid.uuid4().hex, parcel, MOST_IN_FLIGHT)

    @classmethod
    def started(cls, count: int, value: Any) -> Self:
        """New processes on this machine, which share one copy of the value's arrays."""
        key = uuid.uuid4().hex
        with sharing.nameless_file() as file:
            with _pickling():
                parcel = with_pillows_settings(sharing.share(value, file).load)
            keep = functools.partial(serving.keep, key, parcel)
            return cls(Processes(count, keep, file.fileno()), key, None, count + 1)

    @property
    def are_ours(self) -> bool:
        """Whether these are the processes that `started` made."""
        return isinstance(self._executor, Processes)

    def are_alive(self) -> bool:
        has_died = isinstance(self._executor, Processes) and not self._executor.are_alive()
        return self._end.alive and not has_died

    def close(self) -> None:
        """Ends the processes that `started` made. A user's executor goes on."""
        self._end()

    def useful_in_flight(self) -> int:
        """How many calls are worth having in flight: two for each thread that has replied.

        The spare calls reach any threads that have not replied yet.
        """
        threads = len(set(self._threads.copy()))
        return max(1, min(2 * threads, int(self._room // self._largest_reply), self.most_in_flight))

    def call(self, function: Callable[[Any], _R], abandoned: Future[None]) -> _R:
        """Returns `function(value)` from some worker. It gives up once `abandoned` is done."""
        call = packed(function)
        for refusals in itertools.count():
            reply = self._ask(call, self._deliveries.take(refusals, abandoned), abandoned)
            if reply.outcome is not None:
                break
        assert reply.outcome is not None
        self._largest_reply = max(self._largest_reply, sum(map(len, reply.outcome)))
        result: _R = unpacked(reply.outcome)
        if not isinstance(result, Failure):
            return result
        if not self.are_ours:
            result.error.add_note(f"This happened on the worker {reply.worker}.")
        try:
            raise result.error from RuntimeError(f"in a worker:\n{result.trace}")
        finally:
            del result  # a cycle through the traceback would keep the workers alive

    def _ask(self, call: Packed, parcel: Parcel | None, abandoned: Future[None]) -> Reply:
        """Gets one reply, and notes what it tells about the workers."""
        reply = None
        try:
            reply = self._submit(call, parcel, abandoned)
            self._threads.append((reply.worker, reply.thread))
            self._watch.note(reply, parcel is not None)
            return reply
        finally:
            self._deliveries.settle(parcel is not None, reply)

    def _submit(self, call: Packed, parcel: Parcel | None, abandoned: Future[None]) -> Reply:
        """Submits a request, and again if the executor loses it, which is safe for a pure call."""
        failures: list[BaseException] = []
        asked = time.monotonic()
        while self._end.alive and not abandoned.done():
            if len(failures) == _ATTEMPTS:
                raise WorkerError(_explained(failures[0], bool(self._threads))) from failures[0]
            request = Request(self._key, call, parcel, tuple(_ended.copy()))
            try:
                future = self._executor.submit(serving.serve, request)
                return self._watch.wait(future, asked, abandoned)
            except Exception as error:
                if isinstance(error, WorkerError) and self._end.alive:
                    raise
                failures.append(error)
        raise CancelledError if abandoned.done() else ValueError("the loader was closed")


@contextlib.contextmanager
def _pickling() -> Iterator[None]:
    try:
        yield
    except (TypeError, pickle.PicklingError) as error:
        error.add_note(
            "Workers get the source and the transforms as a pickle. Let the one that holds this "
            "object make it at its first use, or use threads in place of workers."
        )
        raise


def _explained(failure: BaseException, has_replied: bool) -> str:
    text = f"the executor has failed {_ATTEMPTS} times ({type(failure).__name__}: {failure!s:.500})"
    if isinstance(failure, ImportError | AttributeError):
        return f"{text}. Install this version of jaxdata on every machine of the cluster"
    if not isinstance(failure, BrokenProcessPool):
        return f"{text}. Its workers may have died, or the cluster may be lost"
    if has_replied:
        return f"{text}. A pool cannot replace a dead worker, so resume on a new pool"
    return f'{text}. A script that spawns a pool needs `if __name__ == "__main__":`'


def _end(key: str, executor: Executor) -> None:
    if isinstance(executor, Processes):
        executor.shutdown()
    else:
        _ended.append(key)
        serving.forget([key])  # the workers may be this process's threads
