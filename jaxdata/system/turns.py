"""Threads that take turns at their Python work, and overlap only in long calls.

NumPy and JAX let go of the GIL for every short call. If another thread takes it each time, waking
the threads costs more than a batch of small images does.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator

_own = threading.local()


@contextlib.contextmanager
def taken(turn: threading.Lock) -> Iterator[None]:
    """Holds `turn` for the block, except while the thread is inside `given_up`."""
    with turn:
        _own.turn = turn
        try:
            yield
        finally:
            _own.turn = None


@contextlib.contextmanager
def given_up() -> Iterator[None]:
    """Lets the next thread have its turn, if this thread holds one."""
    if (turn := getattr(_own, "turn", None)) is None:
        yield
        return
    _own.turn = None
    turn.release()
    try:
        yield
    finally:
        turn.acquire()
        _own.turn = turn
