"""Gets an object to each of an executor's workers, though the executor chooses where calls go.

A *parcel* is a function that gives the object on a worker. It is large, so a request carries it
only after some worker has replied that it lacks the object.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numpy as np

from jaxdata.errors import WorkerError
from jaxdata.executors import builds
from jaxdata.executors.messages import Packed, packed, unpacked
from jaxdata.executors.serving import Parcel, Reply
from jaxdata.system import sharing


def parcel_of(value: Any, check: Callable[[], object] | None) -> Parcel:
    """A parcel that gives `value` once the worker has compared its builds and run `check`."""
    return functools.partial(_open, builds.of_host(), packed((value, check), sharing.Pickler))


def _open(host: builds.Builds, parts: Packed) -> Any:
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
    if check is not None:
        check()
    return value


class Deliveries:
    """Decides which requests carry the parcel. Each `take` is followed by one `settle`.

    One parcel may be under way for each worker that has asked. A parcel *misses* if it reaches a
    worker that had not asked. It then goes with the next new call too, since an executor that takes
    its workers in turn never gives a repeated request to the same one. After as many misses as
    there are workers, parcels are sent more and more rarely, until one arrives.

    Attributes:
        under_way: How many requests with the parcel have had no reply yet.
    """

    def __init__(self, parcel: Parcel | None) -> None:
        self._parcel = parcel
        self._changed = threading.Condition()
        self._workers: set[str] = set()
        self._asking: set[str] = set()
        self._misses = 0  # since a parcel last reached a worker that had asked
        self._has_just_missed = False
        self._finished = 0  # requests that had a result or a parcel
        self.under_way = 0

    def take(self, refusals: int, abandoned: Future[None]) -> Parcel | None:
        """The parcel for a call's next request, or None if that goes without.

        `refusals` is how often the call has reached a worker that lacks the object. Such a call
        waits while enough parcels are under way, so that it does not flood that worker.
        """
        with self._changed:
            if self.under_way >= max(len(self._asking), 1):
                finished = self._finished
                while refusals and self._finished == finished and not abandoned.done():
                    self._changed.wait(1)
                return None
            is_wanted = refusals or (self._has_just_missed and self._asking)
            if not is_wanted or refusals <= self._misses - len(self._workers):
                return None
            self._has_just_missed = False
            self.under_way += 1
            return self._parcel

    def settle(self, had_parcel: bool, reply: Reply | None) -> None:
        """Notes how a request has ended. `reply` is None if it got none."""
        with self._changed:
            self.under_way -= had_parcel
            if reply is not None:
                self._workers.add(reply.worker)
                if reply.outcome is None:
                    self._asking.add(reply.worker)
                    return
                if had_parcel:
                    self._has_just_missed = reply.worker not in self._asking
                    self._misses = self._misses + 1 if self._has_just_missed else 0
                self._asking.discard(reply.worker)
            self._finished += 1
            self._changed.notify_all()
