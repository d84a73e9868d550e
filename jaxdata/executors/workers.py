"""The host's side: calls on an object that each of an executor's workers gets only once."""

from __future__ import annotations

import collections
import concurrent.futures
import functools
import os
import threading
import time
import uuid
import weakref
from collections.abc import Callable
from concurrent.futures import CancelledError, Executor, Future
from typing import Any, Self, TypeVar

import numpy as np

from jaxdata.errors import WorkerError
from jaxdata.executors import builds, serving
from jaxdata.executors.messages import Packed, packed, unpacked
from jaxdata.executors.processes import Processes
from jaxdata.executors.serving import Failure, Parcel, Reply, Request
from jaxdata.system import resources, sharing
from jaxdata.system.threads import is_exiting

_R = TypeVar("_R")

MOST_IN_FLIGHT = 1024

_PATIENCE_VARIABLE, _PATIENCE_SECONDS = "JAXDATA_WORKER_TIMEOUT", 40
_FIRST_PATIENCE_SECONDS = 600  # while the first workers import, load and compile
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
        self._executor, self._key, self._parcel = executor, key, parcel
        self.most_in_flight, self.in_flight = most, 1
        self._patience = float(os.environ.get(_PATIENCE_VARIABLE, _PATIENCE_SECONDS))
        self._room = _SHARE_OF_MEMORY * resources.free_memory()
        self._changed = threading.Condition()
        self._submitted: set[Future[Reply]] = set()
        self._lacking: set[str] = set()  # the workers that have asked for the parcel
        self._parcels_out = 0
        self._threads = collections.deque[tuple[str, int]](maxlen=2 * MOST_IN_FLIGHT)
        self._seconds = collections.deque[float](maxlen=8)  # of the last calls without a parcel
        self._slowest_start = self._last_heard = 0.0
        self._largest_reply = 1
        self._end = weakref.finalize(self, _end, key, executor)

    @classmethod
    def on(cls, executor: Executor, value: Any, check: Callable[[], None] | None = None) -> Self:
        """The workers of a user's executor. Each compares its builds, and runs `check`."""
        parcel = functools.partial(_open, builds.of_host(), sharing.packed((value, check)))
        return cls(executor, uuid.uuid4().hex, parcel, MOST_IN_FLIGHT)

    @classmethod
    def started(cls, count: int, value: Any) -> Self:
        """New processes on this machine, which share one copy of the value's arrays."""
        key = uuid.uuid4().hex
        with sharing.nameless_file() as file:
            keep = functools.partial(serving.keep, key, sharing.share(value, file).load)
            return cls(Processes(count, keep, file.fileno()), key, None, count + 1)

    @property
    def are_ours(self) -> bool:
        return isinstance(self._executor, Processes)

    def are_alive(self) -> bool:
        has_died = isinstance(self._executor, Processes) and not self._executor.are_alive()
        return self._end.alive and not has_died

    def close(self) -> None:
        """Ends the processes that `started` made. A user's executor goes on."""
        self._end()

    def useful_in_flight(self) -> int:
        """Two calls for each thread that has replied, so that calls reach any others too."""
        with self._changed:
            threads = len(set(self._threads))
        return max(1, min(2 * threads, int(self._room // self._largest_reply), self.most_in_flight))

    def call(self, function: Callable[[Any], _R], abandoned: Future[None]) -> _R:
        """Returns `function(value)` from some worker. It gives up once `abandoned` is done."""
        call, parcel = packed(function), None
        while True:
            try:
                reply = self._ask(call, parcel, abandoned)
                self._note(reply, had_parcel=parcel is not None)
            finally:
                with self._changed:
                    self._parcels_out -= parcel is not None
                    self._changed.notify_all()
            if reply.outcome is not None:
                break
            parcel = self._parcel_in_turn()
        result: _R = unpacked(reply.outcome)
        if isinstance(result, Failure):
            if not self.are_ours:
                result.error.add_note(f"This happened on the worker {reply.worker}.")
            raise result.error from RuntimeError(f"in a worker:\n{result.trace}")
        return result

    def _parcel_in_turn(self) -> Parcel | None:
        """The parcel, unless enough are on their way. Then it waits, and gives none."""
        with self._changed:
            if self._parcels_out < max(len(self._lacking), 1):
                self._parcels_out += 1
                return self._parcel
            self._changed.wait()
        return None

    def _note(self, reply: Reply, had_parcel: bool) -> None:
        with self._changed:
            self._last_heard = time.monotonic()
            self._threads.append((reply.worker, reply.thread))
            if reply.outcome is None:
                self._lacking.add(reply.worker)
                return
            self._lacking.discard(reply.worker)
            self._largest_reply = max(self._largest_reply, sum(map(len, reply.outcome)))
            if had_parcel:
                self._slowest_start = max(self._slowest_start, reply.seconds)
            else:
                self._seconds.append(reply.seconds)

    def _ask(self, call: Packed, parcel: Parcel | None, abandoned: Future[None]) -> Reply:
        """Calls are pure, so one that the executor has lost is only made again."""
        failures: list[BaseException] = []
        asked = time.monotonic()
        while self._end.alive and not abandoned.done():
            if len(failures) == _ATTEMPTS:
                raise WorkerError(_explained(failures[0])) from failures[0]
            request = Request(self._key, call, parcel, tuple(_ended))
            try:
                return self._wait(self._executor.submit(serving.serve, request), asked, abandoned)
            except Exception as error:
                if isinstance(error, WorkerError) and self._end.alive:
                    raise
                failures.append(error)
        raise CancelledError if abandoned.done() else ValueError("the loader was closed")

    def _wait(self, future: Future[Reply], asked: float, abandoned: Future[None]) -> Reply:
        self._submitted.add(future)
        try:
            while not (future.done() or abandoned.done()):
                self._check_silence(asked)
                both: list[Future[Any]] = [future, abandoned]
                concurrent.futures.wait(both, 1, concurrent.futures.FIRST_COMPLETED)
        finally:
            self._submitted.discard(future)
            if not future.done():
                _cancel(future)
        return future.result(0)

    def _check_silence(self, asked: float) -> None:
        """Ray and Dask would wait for ever for workers that are all gone."""
        with self._changed:
            slowest = max([*self._seconds, 0])
            if self._parcels_out or not self._seconds:
                slowest = max(slowest, self._slowest_start)
            is_starting = self._parcels_out and not slowest
        patience = max(self._patience, _FIRST_PATIENCE_SECONDS if is_starting else 2 * slowest)
        if (silent := time.monotonic() - max(asked, self._last_heard)) >= 1 and is_exiting():
            raise WorkerError("the program is ending")  # which would wait for this thread
        if silent < patience:
            return
        # An executor that tells which calls are running also notices when their workers die.
        if not any(future.running() for future in self._submitted.copy()):
            raise WorkerError(
                f"no worker has replied for {silent:.0f} s, so the cluster is lost or has none "
                f"free. To wait longer, set {_PATIENCE_VARIABLE} to a number of seconds"
            )


def _cancel(future: Future[Reply]) -> None:
    """Cancels on another thread, since Dask would wait there for a scheduler that may be gone."""
    thread = threading.Thread(target=future.cancel, daemon=True)
    thread.start()
    thread.join(1)


def _explained(failure: BaseException) -> str:
    text = f"the executor has failed {_ATTEMPTS} times ({type(failure).__name__}: {failure!s:.500})"
    if isinstance(failure, ImportError | AttributeError):
        return f"{text}. Install this version of jaxdata on every machine of the cluster"
    return f"{text}. Its workers may have died, or the cluster may be lost"


def _open(host: builds.Builds, parts: Packed) -> Any:
    """Takes the value out of its parcel, on a worker."""
    if changes := builds.differences(host):
        raise WorkerError(
            f"a worker has other builds or settings, which could change a batch: "
            f"{'; '.join(changes)}. Give all workers the same as this host."
        )
    try:
        # Ray lends its arrays as read-only, and the value's own may be written.
        value, check = unpacked([np.require(part, requirements="W") for part in parts])
    except FileNotFoundError as error:
        raise WorkerError.unseen(error.filename) from error
    except ImportError as error:
        error.add_note("Workers must be able to import the modules of your source and transforms.")
        raise
    if check is not None:
        check()
    return value


def _end(key: str, executor: Executor) -> None:
    if isinstance(executor, Processes):
        executor.shutdown()
    else:
        _ended.append(key)
        serving.forget([key])  # the workers may be this process's threads
