"""Thread pools, and a parallel `map`."""

from __future__ import annotations

import collections
import gc
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TypeVar

from jaxdata.system import budget, checks, resources

_PREFIX = "jaxdata"
_collecting = False  # whether the garbage collector is at work

T = TypeVar("T")
R = TypeVar("R")


def thread_pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix=_PREFIX)


def shut_down(*pools: Executor) -> None:
    """Drops the tasks that have not started, and waits for the rest."""
    for pool in pools:
        pool.shutdown(wait=False, cancel_futures=True)
    # A finalizer may get here on one of the pools' own threads, which cannot wait. Nor can the
    # garbage collector, which may have struck while `threading` held one of its locks.
    if not _collecting and not threading.current_thread().name.startswith(_PREFIX):
        for pool in pools:
            pool.shutdown()


def is_exiting() -> bool:
    """Whether the main program has ended, after which pools refuse new tasks."""
    try:
        with thread_pool(1) as pool:
            pool.submit(int)
    except RuntimeError:
        return True
    return False


def _note_collection(phase: str, _: object) -> None:
    global _collecting
    _collecting = phase == "start"


gc.callbacks.append(_note_collection)


def parallel_map(
    function: Callable[[T], R], items: Iterable[T], threads: int | None = None
) -> Generator[R]:
    """`map` on threads, in order, with only a few results held at a time."""
    threads = resources.cores() if threads is None else checks.integer("threads", threads)
    pool = thread_pool(threads)
    pending: collections.deque[Future[R]] = collections.deque()
    try:
        for item in items:
            pending.append(pool.submit(budget.task()(function), item))
            if len(pending) > 4 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        shut_down(pool)
