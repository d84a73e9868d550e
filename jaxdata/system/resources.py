"""The cores and memory that this process may use."""

from __future__ import annotations

import contextlib
import os
import pathlib
import resource

import psutil


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def descriptors() -> int:
    """The number of files that this process may have open."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return 1 << 20 if limit == resource.RLIM_INFINITY else limit


def requests_at_once() -> int:
    """The number of requests to keep open to a remote store.

    A request waits some 50 ms, so even two cores need a hundred. Each takes a file descriptor.
    """
    return max(1, min(max(256, 8 * cores()), 1024, descriptors() // 4))


def free_memory() -> int:
    """Bytes that can still be allocated, under the limits of a container, a job or `ulimit -v`."""
    used = psutil.Process().memory_info()
    room = [int(psutil.virtual_memory().available)]
    if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        room.append(address_space - used.vms)
    return int(min(room + [limit - used.rss for limit in cgroup_limits(pathlib.Path("/"))]))


def cgroup_limits(root: pathlib.Path) -> list[int]:
    """The memory limits of this process's cgroup, of either version, and of those above it."""
    limits, lines = [], ["0::/"]
    with contextlib.suppress(OSError):
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        own = pathlib.Path(path.lstrip("/"))
        for group in (own, *own.parents):
            file = root / "sys/fs/cgroup" / controllers / group / name
            with contextlib.suppress(OSError, ValueError):  # it is hidden, or its limit is "max"
                limits.append(int(file.read_text()))
    return limits
