"""Builds batches in other processes, through Grain's multiprocessing."""

from __future__ import annotations

import contextlib
import functools
import importlib.machinery
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, wait
from multiprocessing import resource_tracker
from typing import Any

import grain
import jax
import numpy as np

from jaxdata import machine
from jaxdata.batches import BatchBuilder, Built
from jaxdata.buffer import aligned_empty
from jaxdata.prefetch import Prefetcher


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
        dataset = (
            grain.MapDataset.range(steps.start, steps.stop)
            .map(functools.partial(_build, builder, threads))
            .to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
            .mp_prefetch(options, worker_init_fn=_follow_parent)
        )
        resource_tracker.ensure_running()  # starting it later would unblock the signals again
        receiver = machine.thread_pool(1)
        receiver.submit(signal.pthread_sigmask, signal.SIG_BLOCK, _signals_for_parent())
        batches = self._batches = receiver.submit(iter, dataset).result()

        def make(step: int) -> Built:
            return place(_receive(batches))

        with _main_module_hidden():
            super().__init__(make, steps, max(depth, processes), receiver)
            try:
                wait(list(self._pending)[:processes])  # by then, every worker has started
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        super().close()
        self._batches.close()


def _signals_for_parent() -> set[signal.Signals]:
    """What workers leave to the parent: terminals and schedulers signal a whole process group.

    Workers inherit the mask of the thread that starts them, so this holds from their first moment.
    """
    stops_gently = signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
    if stops_gently or jax.distributed.is_initialized():
        return {signal.SIGINT, signal.SIGTERM}
    return {signal.SIGINT}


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


def _follow_parent(index: int, count: int) -> None:
    def exit_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    sys.unraisablehook = _ignore_at_exit


def _ignore_at_exit(unraisable: Any) -> None:
    if not sys.is_finalizing():  # Grain's finalisers fail once its modules are gone
        sys.__unraisablehook__(unraisable)


@functools.cache
def _worker_pool(threads: int) -> Executor:
    return machine.thread_pool(threads)


def _build(builder: BatchBuilder, threads: int, step: int) -> Built:
    return builder.build(step, _worker_pool(threads), threads)


def _receive(batches: Iterator[Built]) -> Built:
    try:
        shared, skipped = next(batches)
    except RuntimeError as error:
        if "terminated unexpectedly" not in str(error):
            raise
        raise RuntimeError(
            f"a loader worker died; memory or /dev/shm may have run out. {error}"
        ) from None
    # Copied, so that a batch which the user holds keeps no shared-memory file alive.
    batch = {field: aligned_empty(values.shape, values.dtype) for field, values in shared.items()}
    for field, values in shared.items():
        np.copyto(batch[field], values)
    return Built(batch, skipped)
