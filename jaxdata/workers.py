"""Builds batches in other processes, through Grain's multiprocessing."""

from __future__ import annotations

import contextlib
import functools
import importlib.machinery
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, wait
from multiprocessing import resource_tracker
from typing import Any, NamedTuple

import grain
import numpy as np

from jaxdata import machine
from jaxdata.batches import BatchBuilder, Built
from jaxdata.errors import DataError
from jaxdata.imaging.picture import aligned_empty
from jaxdata.prefetch import Prefetcher

_SHARED_MEMORY = "/dev/shm" if os.path.isdir("/dev/shm") else None

# Terminals and schedulers signal a whole process group, and the parent decides what follows.
_LEFT_TO_PARENT = {signal.SIGINT, signal.SIGTERM}


class ProcessPrefetcher(Prefetcher):
    def __init__(
        self,
        builder: BatchBuilder,
        place: Callable[[Built], Built],
        steps: range,
        depth: int,
        threads: int,
        processes: int,
    ) -> None:
        processes = min(processes, len(steps))
        options = grain.MultiprocessingOptions(num_workers=processes, per_worker_buffer_size=1)
        self._folder = tempfile.TemporaryDirectory(prefix="jaxdata-", dir=_SHARED_MEMORY)
        dataset = (
            grain.MapDataset.range(steps.start, steps.stop)
            .map(functools.partial(_build, builder, threads, self._folder.name))
            .to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
            .mp_prefetch(
                options, worker_init_fn=functools.partial(_follow_parent, self._folder.name)
            )
        )
        resource_tracker.ensure_running()  # starting it later would unblock the signals again
        receiver = machine.thread_pool(1)
        # Workers inherit the mask of the thread that starts them.
        receiver.submit(signal.pthread_sigmask, signal.SIG_BLOCK, _LEFT_TO_PARENT)
        self._parcels = receiver.submit(iter, dataset).result()

        def submit(step: int) -> Future[Built]:
            return receiver.submit(lambda: place(_receive(self._parcels)))

        with _main_module_hidden():
            super().__init__(submit, steps, max(depth, processes), receiver)
            try:
                wait(list(self._pending)[:processes])  # by then, every worker has started
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        super().close()
        _remove(self._folder.name)  # first: a run that is failing may be killed while it waits
        self._parcels.close()
        del self._parcels  # Grain's finalisers fail if they run as the interpreter ends
        self._folder.cleanup()


@contextlib.contextmanager
def _main_module_hidden() -> Iterator[None]:
    """Keeps new workers from running the user's script again, which could start a JAX backend.

    They do not need it, since Grain pickles what the script defines by value.
    """
    main = sys.modules["__main__"]
    spec = main.__spec__
    main.__spec__ = importlib.machinery.ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec


def _remove(folder: str) -> None:
    while os.path.exists(folder):  # a worker may add a file meanwhile
        shutil.rmtree(folder, ignore_errors=True)


def _follow_parent(folder: str, index: int, count: int) -> None:
    def exit_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        _remove(folder)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    sys.unraisablehook = _ignore_at_exit


def _ignore_at_exit(unraisable: Any) -> None:
    if not sys.is_finalizing():  # Grain's finalisers fail once its modules are gone
        sys.__unraisablehook__(unraisable)


@functools.cache
def _worker_pool(threads: int) -> Executor:
    return machine.thread_pool(threads)


class _Parcel(NamedTuple):
    """A batch in a file. Grain's own shared memory would outlive a worker that is killed."""

    file: str
    fields: list[tuple[str, tuple[int, ...], Any]]  # name, shape and dtype, in the order stored
    skipped: list[DataError]


def _build(builder: BatchBuilder, threads: int, folder: str, step: int) -> _Parcel:
    batch, skipped = builder.submit(step, _worker_pool(threads), threads, lambda b: b).result()
    fields = [(name, values.shape, values.dtype) for name, values in batch.items()]
    parcel = _Parcel(f"{folder}/{step}", fields, skipped)
    try:
        with open(parcel.file, "wb") as file:
            file.writelines(values.reshape(-1).view(np.uint8) for values in batch.values())
    except OSError as error:
        error.add_note(f"processes= needs room for a few batches of each worker in {folder}")
        raise
    return parcel


def _receive(parcels: Iterator[_Parcel]) -> Built:
    try:
        parcel = next(parcels)
    except RuntimeError as error:
        if "terminated unexpectedly" not in str(error):
            raise
        raise RuntimeError(f"a loader worker died; memory may have run out. {error}") from None
    batch = {name: aligned_empty(shape, dtype) for name, shape, dtype in parcel.fields}
    with open(parcel.file, "rb") as file:
        for values in batch.values():
            file.readinto(values.reshape(-1).view(np.uint8).data)
    os.unlink(parcel.file)
    return Built(batch, parcel.skipped)
