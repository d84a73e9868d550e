"""The cores and memory that this process may use."""

from __future__ import annotations

import contextlib
import os
import pathlib
import resource

import psutil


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
