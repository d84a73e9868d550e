"""Several hosts: joining them, sharing what only the first one knows, and stopping together."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import json
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import NamedSharding, PartitionSpec

from jaxdata.loader.agreement import check_hosts_agree
from jaxdata.loader.placement import default_mesh

T = TypeVar("T")

# JAX's defaults would leave the other hosts waiting for minutes after one has failed.
_TIMEOUT_SECONDS = 30
# JAX stops the hosts at one past the highest count that any has given, even in an earlier run.
_POLLS = itertools.count()
_SIGACTION_BYTES = 256  # more than C's `struct sigaction` takes on any system


def join(address: str | None, count: int | None, index: int | None, detect: bool) -> None:
    jax.distributed.initialize(
        address,
        count,
        index,
        cluster_detection_method=None if detect else "deactivate",
        heartbeat_timeout_seconds=_TIMEOUT_SECONDS,
        shutdown_timeout_seconds=_TIMEOUT_SECONDS,
    )


def is_first() -> bool:
    return jax.process_index() == 0


def say(message: str) -> None:
    if is_first():
        print(message, flush=True)


def check_agreement(settings: dict[str, Any]) -> None:
    if jax.process_count() > 1:
        check_hosts_agree(jax.devices(), settings)


def wait_for_all() -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices("jaxdata")


def everywhere() -> NamedSharding:
    """The sharding that gives every device a whole copy."""
    return NamedSharding(default_mesh(), PartitionSpec())


def from_first(tree: T) -> T:
    """Puts the first host's `tree` on every device. Other hosts pass one of the same shapes."""
    if jax.process_count() > 1:
        tree = multihost_utils.broadcast_one_to_all(tree)
    sharding = everywhere()

    def replicate(leaf: Any) -> jax.Array:
        return jax.make_array_from_process_local_data(sharding, np.asarray(leaf))

    shared: T = jax.tree.map(replicate, tree)
    return shared


def json_from_first(value: Any) -> Any:
    if jax.process_count() == 1:
        return value
    text = np.frombuffer(json.dumps(value).encode(), np.uint8).astype(np.int32)
    length = int(multihost_utils.broadcast_one_to_all(np.int32(len(text))))
    shared = multihost_utils.broadcast_one_to_all(np.resize(text, length))
    return json.loads(np.asarray(shared, np.uint8).tobytes())


@contextlib.contextmanager
def keeping_sigterm_handler() -> Iterator[None]:
    """Restores the handler of SIGTERM after the block.

    Connecting to Ray replaces JAX's handler, without which several hosts cannot save and stop
    together. JAX installs it from C++, so Python's `signal` module cannot restore it.
    """
    sigaction, handler = ctypes.CDLL(None).sigaction, ctypes.create_string_buffer(_SIGACTION_BYTES)
    sigaction(signal.SIGTERM, None, handler)
    try:
        yield
    finally:
        sigaction(signal.SIGTERM, handler, None)


@contextlib.contextmanager
def stop_requests() -> Iterator[Callable[[], bool]]:
    """Yields a function that says whether any host has had SIGTERM or Ctrl-C.

    It turns true at the same call on all hosts. A second Ctrl-C interrupts at once.
    """
    shared, signalled = jax.distributed.is_initialized(), []
    interrupt = signal.getsignal(signal.SIGINT)

    def handle(number: int, _: Any) -> None:
        signal.signal(
            signal.SIGINT, interrupt if callable(interrupt) else signal.default_int_handler
        )
        signalled.append(number)
        if shared:  # JAX has taken over SIGTERM, and tells the other hosts about it
            os.kill(os.getpid(), signal.SIGTERM)

    def poll() -> bool:
        if shared:
            return multihost_utils.reached_preemption_sync_point(next(_POLLS))
        return bool(signalled)

    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT,) if shared else (signal.SIGINT, signal.SIGTERM):
                restore.callback(signal.signal, number, signal.signal(number, handle))
        yield poll
