"""The executor behind `processes=`: workers on this machine that outlive any iterator.

Each worker has two sockets, so that it builds one batch while another is being read. They are plain
subprocesses: `multiprocessing` would run the user's script again, and fork is unsafe beside JAX.
"""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import queue
import socket
import subprocess
import sys
import weakref
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

from jaxdata.errors import WorkerError
from jaxdata.executors import messages
from jaxdata.executors.builds import JAX_SETTINGS

_R = TypeVar("_R")

_SOCKETS_EACH = 2

# Schedulers signal every process of a job, and the parent decides what follows.
_CHILD = """
import signal, sys
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, signal.SIG_IGN)
sys.path[:] = sys.argv[1:]
from jaxdata.executors.child import main
main()
"""


class Processes(Executor):
    """Child processes, each of which inherits `descriptor` and first calls `initializer`.

    `submit` waits for the result, since each call already has a thread of its own. The functions
    that it gets must not raise.
    """

    def __init__(self, count: int, initializer: Callable[[], None], descriptor: int) -> None:
        self._processes: list[subprocess.Popen[bytes]] = []
        self._idle = queue.SimpleQueue[tuple[subprocess.Popen[bytes], socket.socket]]()
        self._end = weakref.finalize(self, _end, self._processes, os.getpid())
        pairs = [[socket.socketpair() for _ in range(_SOCKETS_EACH)] for _ in range(count)]
        weakref.finalize(self, _close_all, [ours for own in pairs for ours, _ in own])
        descriptors = [[theirs.fileno() for _, theirs in own] for own in pairs]
        self._processes += (_spawn([descriptor, *own]) for own in descriptors)
        _close_all([theirs for own in pairs for _, theirs in own])
        for process, own in zip(self._processes, descriptors, strict=True):
            assert process.stdin is not None
            with contextlib.suppress(BrokenPipeError):  # `submit` reports its death
                pickle.dump((initializer, own), process.stdin)
                process.stdin.flush()
        for number in range(_SOCKETS_EACH):
            for process, own_pairs in zip(self._processes, pairs, strict=True):
                self._idle.put((process, own_pairs[number][0]))

    def are_alive(self) -> bool:
        return all(process.poll() is None for process in self._processes)

    def submit(self, function: Callable[..., _R], /, *args: Any, **kwargs: Any) -> Future[_R]:
        future = Future[_R]()
        process, connection = self._idle.get()
        try:
            messages.send(connection, functools.partial(function, *args, **kwargs))
            future.set_result(messages.receive(connection))
        except BaseException as error:
            process.kill()  # which is dead, or has a batch half sent
            if not isinstance(error, OSError | EOFError):
                raise
            raise WorkerError(
                f"a loader worker died, with status {process.wait()}; memory may have run out"
            ) from None
        finally:
            self._idle.put((process, connection))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._end()


def _spawn(descriptors: list[int]) -> subprocess.Popen[bytes]:
    import jax

    settings = {name.upper(): str(getattr(jax.config, name)) for name in JAX_SETTINGS}
    return subprocess.Popen(
        [sys.executable, "-c", _CHILD, *map(str, sys.path)],
        stdin=subprocess.PIPE,
        pass_fds=descriptors,
        process_group=0,  # out of reach of Ctrl-C, even while it starts
        env={**os.environ, **settings, "JAX_PLATFORMS": "cpu"},  # the parent holds the accelerators
    )


def _end(processes: list[subprocess.Popen[bytes]], parent: int) -> None:
    for process in processes if os.getpid() == parent else ():
        with contextlib.suppress(BrokenPipeError), process:
            process.kill()


def _close_all(sockets: list[socket.socket]) -> None:
    for connection in sockets:
        connection.close()
