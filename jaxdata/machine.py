"""The cores and memory that this process may use, and threads to spread work over them."""

from __future__ import annotations

import collections
import contextlib
import os
import pathlib
import resource
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import cv2
import psutil

from jaxdata import checks

THREAD_PREFIX = "jaxdata"

T = TypeVar("T")
R = TypeVar("R")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def free_memory() -> int:
    """Bytes that can still be allocated, under the limits of a container or of `ulimit -v`."""
    used = psutil.Process().memory_info()
    room = [int(psutil.virtual_memory().available)]
    if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        room.append(address_space - used.vms)
    with contextlib.suppress(OSError, ValueError):  # no cgroup, or its limit is "max"
        room.append(int(pathlib.Path("/sys/fs/cgroup/memory.max").read_text()) - used.rss)
    return min(room)


def thread_count(threads: int | None) -> int:
    return cores() if threads is None else checks.integer("threads", threads)


def thread_pool(threads: int) -> ThreadPoolExecutor:
    # We spread whole images over threads. OpenCV's own pool would only compete with them.
    cv2.setNumThreads(0)
    return ThreadPoolExecutor(threads, thread_name_prefix=THREAD_PREFIX)


def parallel_map(
    function: Callable[[T], R], items: Iterable[T], threads: int | None = None
) -> Iterator[R]:
    """`map` on threads, in order, with only a few results held at a time."""
    threads = thread_count(threads)
    pool = thread_pool(threads)
    pending: collections.deque[Future[R]] = collections.deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 4 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
