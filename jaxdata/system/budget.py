"""Limits the memory that all threads together spend on decoding very large images."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Iterator

from jaxdata.system import resources

_SMALL_BYTES = 64 << 20
_MIN_LIMIT, _SHARE_OF_FREE = 1 << 30, 16

_claims: dict[int, int] = {}  # by thread, for those that are in a task
_changed = threading.Condition()


@functools.cache
def limit() -> int:
    """The bytes that all tasks may claim together."""
    return max(_MIN_LIMIT, resources.free_memory() // _SHARE_OF_FREE)


@contextlib.contextmanager
def task() -> Iterator[None]:
    """Marks work that holds one large image at a time. Its claim ends with the block."""
    _claims[thread := threading.get_ident()] = 0
    try:
        yield
    finally:
        if _claims.pop(thread, 0):
            with _changed:
                _changed.notify_all()


def claim(size: int) -> None:
    """In a task, waits until there is room for `size` bytes, or no other task holds any."""
    if size < _SMALL_BYTES or size <= _claims.get(thread := threading.get_ident(), size):
        return
    with _changed:
        _claims[thread] = 0  # so that no task waits while it holds some
        _changed.notify_all()
        _changed.wait_for(lambda: sum(_claims.copy().values()) <= max(limit() - size, 0))
        _claims[thread] = size


os.register_at_fork(after_in_child=_claims.clear)
