"""The worker's side: it keeps the objects that hosts have sent, and calls functions on them.

An executor may give a request to any worker. One that lacks the object says so, and the host then
asks again with a *parcel*, which holds the object.
"""

from __future__ import annotations

import dataclasses
import os
import pickle
import socket
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import cloudpickle

from jaxdata.executors.messages import Packed, packed, unpacked

Parcel = Callable[[], Any]  # a function that gives the object

_KEPT_SECONDS = 600  # for an unused object, whose host may have died
_NOT_FOUND = (
    "Workers must be able to import the modules of your source and transforms. A function under "
    "functools.cache must be in such a module, and not in the main script."
)


@dataclasses.dataclass
class Request:
    key: str  # which object
    call: Packed  # a function of that object
    parcel: Parcel | None
    ended: tuple[str, ...]  # the keys of objects that are no longer needed
    # Dask takes equal requests for one task, and would give the earlier reply again.
    serial: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)

    def __dask_tokenize__(self) -> str:
        return self.serial


class Failure(NamedTuple):
    error: BaseException
    trace: str


@dataclasses.dataclass
class Reply:
    worker: str
    thread: int
    outcome: Packed | None  # the result or a `Failure`; None if the worker lacks the object
    seconds: float


class _Kept:
    """An object that the first call takes out of its parcel, while other threads wait."""

    def __init__(self, parcel: Parcel) -> None:
        self._parcel: Parcel | None = parcel
        self._lock = threading.Lock()
        self.last_used = time.monotonic()
        self.forgotten = threading.Event()

    def value(self) -> Any:
        with self._lock:
            if self._parcel is not None:
                try:
                    self._value, self._parcel = self._parcel(), None
                except (ImportError, AttributeError) as error:
                    error.add_note(_NOT_FOUND)
                    raise
        self.last_used = time.monotonic()
        return self._value


_kept: dict[str, _Kept] = {}


def serve(request: Request) -> Reply:
    """Answers one request. An error of the call goes into the reply, and is not raised."""
    started, outcome = time.monotonic(), None
    forget(request.ended)
    if request.parcel is not None:
        keep(request.key, request.parcel, expires=True)
    if (kept := _kept.get(request.key)) is not None:
        try:
            value = kept.value()
            outcome = packed(unpacked(request.call)(value))
        except (Exception, SystemExit) as error:
            outcome = packed(Failure(_portable(error), traceback.format_exc()))
    return Reply(worker_name(), threading.get_ident(), outcome, time.monotonic() - started)


def worker_name() -> str:
    return f"{socket.gethostname()} (process {os.getpid()})"


def keep(key: str, parcel: Parcel, expires: bool = False) -> None:
    """Keeps a parcel's object under `key`, unless one is there already."""
    if _kept.setdefault(key, kept := _Kept(parcel)) is kept and expires:
        threading.Thread(target=_forget_once_unused, args=(key, kept), daemon=True).start()


def forget(keys: Iterable[str]) -> None:
    for key in keys:
        if (kept := _kept.pop(key, None)) is not None:
            kept.forgotten.set()


def _forget_once_unused(key: str, kept: _Kept) -> None:
    while (left := kept.last_used + _KEPT_SECONDS - time.monotonic()) > 0:
        if kept.forgotten.wait(left):
            return
    forget([key])


def _portable(error: BaseException) -> BaseException:
    """The error itself if it can be pickled, or else one with its text."""
    try:
        pickle.loads(cloudpickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
    return error
