"""The cores and memory that this process may use, and threads to spread work over them."""

from __future__ import annotations

import collections
import contextlib
import itertools
import os
import pathlib
import resource
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TypeVar

import cv2
import numpy as np
import psutil

from jaxdata import checks

THREAD_PREFIX = "jaxdata"

T = TypeVar("T")
R = TypeVar("R")
Plan = tuple[Sequence[Callable[[], T]], Callable[[list[T]], R]]  # tasks, and what joins them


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
    # Once it has freed a block this large, glibc keeps smaller ones. Until then, it returns
    # each batch's memory to the system and faults it in again.
    np.empty(30 << 20, np.uint8)
    return ThreadPoolExecutor(threads, thread_name_prefix=THREAD_PREFIX)


def fan_out(pool: Executor, plan: Callable[[], Plan[T, R]]) -> Future[R]:
    """Runs `plan`, its tasks, and then its join on `pool`. The first task's error wins.

    Whichever thread ends last joins. One that only waited would contend with the rest for the GIL.
    """
    outcome: Future[R] = Future()

    def start() -> None:
        def count_down(_: object = None) -> None:
            if next(ended) == len(tasks):
                try:
                    outcome.set_result(join([future.result() for future in futures]))
                except BaseException as error:
                    outcome.set_exception(error)
                futures.clear()  # they refer back to this function

        try:
            tasks, join = plan()
            futures, ended = [pool.submit(task) for task in tasks], itertools.count()
        except BaseException as error:
            outcome.set_exception(error)
            return
        for future in futures:
            future.add_done_callback(count_down)
        count_down()

    pool.submit(start)
    return outcome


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
