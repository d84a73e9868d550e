"""Waits for replies, and notices a lost cluster, for which Ray and Dask would wait for ever."""

from __future__ import annotations

import collections
import concurrent.futures
import threading
import time
from concurrent.futures import Future
from typing import Any

from jaxdata.errors import WorkerError
from jaxdata.executors.parcels import Deliveries
from jaxdata.executors.serving import Reply
from jaxdata.system import checks
from jaxdata.system.threads import is_exiting

_PATIENCE_VARIABLE, _PATIENCE_SECONDS = "JAXDATA_WORKER_TIMEOUT", 40
_FIRST_PATIENCE_SECONDS = 600  # while the first workers load the object and compile
_CHECK_SECONDS, _GRACE_SECONDS = 1, 2
_STALL_SECONDS = 10  # a check that is this late shows that this process itself stood still


class Watch:
    """Times the replies of one set of workers, and raises once all have been silent too long."""

    def __init__(self, deliveries: Deliveries) -> None:
        self._deliveries = deliveries
        self._patience = checks.setting(_PATIENCE_VARIABLE, _PATIENCE_SECONDS)
        self._awaited: set[Future[Reply]] = set()
        self._lock = threading.Lock()
        self._seconds = collections.deque[float](maxlen=8)  # of the last calls without a parcel
        self._slowest_start = 0.0  # of the calls with a parcel
        self._last_heard: float | None = None

    def note(self, reply: Reply, had_parcel: bool) -> None:
        with self._lock:
            self._last_heard = time.monotonic()
            if had_parcel:
                self._slowest_start = max(self._slowest_start, reply.seconds)
            elif reply.outcome is not None:
                self._seconds.append(reply.seconds)

    def wait(self, future: Future[Reply], asked: float, abandoned: Future[None]) -> Reply:
        """The reply to a call that was first made at the time `asked`.

        Once `abandoned` is done, it cancels the request and raises.
        """
        both: list[Future[Any]] = [future, abandoned]
        checked = time.monotonic()
        self._awaited.add(future)
        try:
            while not (future.done() or abandoned.done()):
                if (now := time.monotonic()) - checked > _STALL_SECONDS:
                    asked = now  # as after Ctrl-Z, when replies may be waiting to be read
                checked = now
                self._check_silence(now - max(asked, self._last_heard or asked))
                concurrent.futures.wait(both, _CHECK_SECONDS, concurrent.futures.FIRST_COMPLETED)
        finally:
            self._awaited.discard(future)
            if not future.done():
                _cancel(future, is_likely_running=abandoned.done() and bool(self._last_heard))
        return future.result(0)

    def _check_silence(self, seconds: float) -> None:
        if seconds >= _CHECK_SECONDS and is_exiting():
            raise WorkerError("the program is ending")  # Python would wait for this thread
        if seconds < max(self._patience, self._expected_seconds()):
            return
        # An executor that tells which calls are running also notices when their workers die.
        if not any(future.running() for future in self._awaited.copy()):
            raise WorkerError(
                f"no worker has replied for {seconds:.0f} s, so the cluster is lost or has none "
                f"free. To wait longer, set {_PATIENCE_VARIABLE} to a number of seconds"
            )

    def _expected_seconds(self) -> float:
        """The longest silence that the replies so far would explain."""
        with self._lock:
            if self._last_heard is None:
                return 0
            recent = list(self._seconds)
        if self._deliveries.under_way or not recent:
            recent.append(self._slowest_start)
        return 2 * max(recent) or _FIRST_PATIENCE_SECONDS


def _cancel(future: Future[Reply], is_likely_running: bool) -> None:
    """Cancels on another thread, since Dask would wait there for a scheduler that may be gone.

    A call that `is_likely_running` may finish first, as Dask logs an error if it is cancelled then.
    """

    def cancel() -> None:
        concurrent.futures.wait([future], _GRACE_SECONDS * is_likely_running)
        future.cancel()

    (thread := threading.Thread(target=cancel, daemon=True)).start()
    thread.join(0 if is_likely_running else 1)
