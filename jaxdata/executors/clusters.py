"""Executors for Ray and Dask."""

from __future__ import annotations

import contextlib
import functools
import importlib
from collections.abc import Callable, Iterator
from concurrent import futures
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

_R = TypeVar("_R")
_sharing_our_connection: set[RayExecutor] = set()  # empty if the program itself has connected


class RayExecutor(Executor):
    """A `concurrent.futures.Executor` that runs each call as a task on a Ray cluster.

    It needs the `ray` extra. If this program has called `ray.init`, it uses that connection.
    Otherwise it connects by itself, and disconnects when the last such executor is shut down.

    Example:
        >>> import jaxdata as jd
        >>> source, crop = jd.load("photos/train"), [jd.ops.RandomResizedCrop(32)]
        >>> with jd.RayExecutor("auto") as cluster:
        ...     loader = jd.Loader(source, crop, batch_size=8, executor=cluster)
        ...     [batch["image"].shape for batch in loader]
        [(8, 32, 32, 3), (8, 32, 32, 3)]

    Args:
        address: The cluster's "HOST:PORT", or "auto" for the one that this machine belongs to.
            By default Ray looks for a cluster, or starts one on this machine.
        **options: Options of `ray.remote` for each task, such as `num_cpus=4`,
            `resources=` or `runtime_env=`. By default a task takes one CPU.
    """

    def __init__(self, address: str | None = None, **options: Any) -> None:
        self._ray = ray = _imported("ray", "ray")
        # Callers try lost calls again. Ray's own retry ends this process if its node is gone.
        self._task = ray.remote(**{"num_cpus": 1, "max_retries": 0, **options})(_call)
        if not (was_connected := ray.is_initialized()):
            ray.init(address)
            _sharing_our_connection.clear()
        if _sharing_our_connection or not was_connected:
            _sharing_our_connection.add(self)
        self._futures: set[Future[Any]] = set()
        self._is_shut_down = False

    def submit(self, function: Callable[..., _R], /, *args: Any, **kwargs: Any) -> Future[_R]:
        # A task would otherwise start another Ray, on this machine.
        if self._is_shut_down or not self._ray.is_initialized():
            raise RuntimeError("the executor, or Ray itself, has been shut down")
        reference = self._task.remote(function, args, kwargs)
        future: Future[_R] = reference.future()
        self._futures.add(future)
        future.add_done_callback(functools.partial(self._finish, reference))
        return future

    def _finish(self, reference: Any, future: Future[Any]) -> None:
        self._futures.discard(future)
        if future.cancelled():
            future.set_running_or_notify_cancel()  # which wakes those that wait for it
            if self._ray.is_initialized():
                self._ray.cancel(reference)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._is_shut_down = True
        for future in self._futures.copy():
            if cancel_futures or not wait:
                future.cancel()
            elif self._ray.is_initialized():
                futures.wait([future])
        if self in _sharing_our_connection:
            _sharing_our_connection.remove(self)
            if not _sharing_our_connection:
                self._ray.shutdown()


def _call(function: Callable[..., _R], args: Any, kwargs: Any) -> _R:
    return function(*args, **kwargs)


@contextlib.contextmanager
def connected(ray_address: str | None, dask_address: str | None) -> Iterator[Executor | None]:
    """An executor on the cluster that a flag or a config names, or None if there is none."""
    if ray_address and dask_address:
        raise ValueError("give the address of Ray or of Dask, not both")
    with contextlib.ExitStack() as stack:
        executor: Executor | None = None
        if ray_address:
            executor = RayExecutor(ray_address)
            stack.callback(executor.shutdown, cancel_futures=True)
        elif dask_address:
            client = _imported("distributed", "dask").Client(
                dask_address, set_as_default=False, direct_to_workers=True
            )
            executor = stack.enter_context(client).get_executor()
        yield executor


def _imported(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(f"this needs {module}: install jaxdata's `{extra}` extra") from error
