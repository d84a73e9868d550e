"""Builds batches in other processes, which share the source's arrays and outlive any iterator.

Each worker has two sockets, so that it builds one batch while another is being read. They are plain
subprocesses: `multiprocessing` would run the user's script again, and fork is unsafe beside JAX.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import socket
import subprocess
import sys
import weakref

import jax

from jaxdata.batches.builder import BatchBuilder, Built
from jaxdata.system import messages, sharing

_SOCKETS_EACH = 2
# Which change what a transform that uses JAX gives.
_JAX_SETTINGS = ("jax_enable_x64", "jax_default_prng_impl", "jax_threefry_partitionable")

# Schedulers signal every process of a job, and the parent decides what follows.
_WORKER = """
import signal, sys
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, signal.SIG_IGN)
sys.path[:] = sys.argv[1:]
from jaxdata.loader.worker import serve
serve()
"""


class Workers:
    """With `sends_records`, each request carries what this process has fetched for its step."""

    def __init__(
        self, builder: BatchBuilder, processes: int, threads: int, sends_records: bool
    ) -> None:
        self._builder, self._sends_records = builder, sends_records
        self._processes: list[subprocess.Popen[bytes]] = []
        self._idle: queue.SimpleQueue[tuple[subprocess.Popen[bytes], socket.socket]] = (
            queue.SimpleQueue()
        )
        self.close = weakref.finalize(self, _end, self._processes, os.getpid())
        pairs = [[socket.socketpair() for _ in range(_SOCKETS_EACH)] for _ in range(processes)]
        weakref.finalize(self, _close_all, [ours for own in pairs for ours, _ in own])
        with sharing.nameless_file() as file:
            shared = sharing.share(builder.for_workers(), file)
            descriptors = [[theirs.fileno() for _, theirs in own] for own in pairs]
            self._processes += (_spawn([file.fileno(), *own]) for own in descriptors)
        _close_all([theirs for own in pairs for _, theirs in own])
        for process, own in zip(self._processes, descriptors, strict=True):
            assert process.stdin is not None
            with contextlib.suppress(BrokenPipeError):  # `build` reports its death
                pickle.dump((shared, own, threads), process.stdin)
                process.stdin.flush()
        for number in range(_SOCKETS_EACH):
            for process, own_pairs in zip(self._processes, pairs, strict=True):
                self._idle.put((process, own_pairs[number][0]))

    def are_alive(self) -> bool:
        return all(process.poll() is None for process in self._processes)

    def build(self, step: int, revisited: bool) -> Built:
        task = self._builder.task(step, revisited, self._sends_records)
        process, connection = self._idle.get()
        try:
            messages.send(connection, task)
            result = messages.receive(connection)
        except BaseException as error:
            process.kill()  # which is dead, or has a batch half sent
            if not isinstance(error, OSError | EOFError):
                raise
            if not self.close.alive:
                raise ValueError("the loader was closed") from None
            raise RuntimeError(
                f"a loader worker died, with status {process.wait()}; memory may have run out"
            ) from None
        finally:
            self._idle.put((process, connection))
        if isinstance(result, Built):
            return result
        failure, trace = result
        raise failure from RuntimeError(f"in a loader worker:\n{trace}")


def _spawn(descriptors: list[int]) -> subprocess.Popen[bytes]:
    settings = {name.upper(): str(getattr(jax.config, name)) for name in _JAX_SETTINGS}
    return subprocess.Popen(
        [sys.executable, "-c", _WORKER, *map(str, sys.path)],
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
