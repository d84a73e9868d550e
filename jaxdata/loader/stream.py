"""What a loader's iterators share: the way from a step to its batch on the devices."""

from __future__ import annotations

import dataclasses
import functools
import sys
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import jax

from jaxdata.batches.builder import BatchBuilder, Built
from jaxdata.batches.log import Log
from jaxdata.batches.stacking import Batch
from jaxdata.executors.workers import Workers
from jaxdata.loader import agreement
from jaxdata.loader.device_ops import DeviceOps
from jaxdata.loader.placement import Placement
from jaxdata.loader.prefetch import Prefetcher
from jaxdata.loader.remote import RemoteSteps, start_workers
from jaxdata.loader.state import Identity, has_version_2_order
from jaxdata.samplers.steps import Order
from jaxdata.samplers.version_2 import Version2Mixture


@dataclasses.dataclass(eq=False)
class Stream:
    """The parts and settings that turn steps into batches, and any workers that are running."""

    builder: BatchBuilder
    order: Order
    placement: Placement
    device_ops: Sequence[DeviceOps]  # for each bucket, or one for all
    identity: Identity
    log: Log
    epochs: int | None
    prefetch: int
    threads: int
    processes: int
    executor: Executor | None
    worker_threads: int | None  # None leaves the work to the executor's own threads

    def __post_init__(self) -> None:
        self._workers: Workers | None = None
        self._lock = threading.Lock()
        self._thread, self.has_ended = threading.current_thread(), False
        self.agreed_epochs: set[int] = set()  # those whose indices the hosts have compared

    def for_state(self, state: Mapping[str, Any]) -> Stream:
        """The stream whose order `state` was saved under, which may be that of version 2."""
        return self._version_2 if self.order.mixture and has_version_2_order(state) else self

    @functools.cached_property
    def _version_2(self) -> Stream:
        assert self.order.mixture is not None
        order = dataclasses.replace(self.order, mixture=Version2Mixture.of(self.order.mixture))
        builder, identity = self.builder.with_order(order), self.identity.with_version_2_order()
        stream = dataclasses.replace(self, order=order, builder=builder, identity=identity)
        stream._thread = self._thread
        return stream

    @property
    def end(self) -> int:
        """The step after the last."""
        return sys.maxsize if self.epochs is None else self.epochs * self.order.steps_per_epoch

    def open_epoch(self, epoch: int) -> None:
        """Calls a sampler function on the caller's thread, and compares the hosts' results."""
        if function := self.order.function:
            checksum = function.checksum(epoch)
            if self.placement.spans_hosts and epoch not in self.agreed_epochs:
                self._refuse_other_threads()
                settings = {"the indices that the sampler gives": f"{checksum:08x}, epoch {epoch}"}
                agreement.check_hosts_agree(self.placement.automatic.mesh.devices.flat, settings)
                self.agreed_epochs.add(epoch)

    def start(self, steps: range) -> Prefetcher:
        """Starts building `steps`. Workers, once started, serve every later call too."""
        self._check_index_type()
        self.open_epoch(steps.start // self.order.steps_per_epoch)
        revisited = self.epochs != 1 or self.has_ended or steps.start >= self.order.steps_per_epoch
        builder: BatchBuilder | RemoteSteps = self.builder
        ahead = None
        if self.processes or self.executor is not None:
            builder = self._on_workers(steps, revisited)
        else:
            ahead = self.builder.read_ahead(steps.stop, self.prefetch)
        return Prefetcher(
            builder, self.placement, steps, revisited, self.prefetch, self.threads, ahead
        )

    def _on_workers(self, steps: range, revisited: bool) -> RemoteSteps:
        with self._lock:
            if (workers := self._workers) is None or not workers.are_alive():
                where = self.executor, self.processes, self.worker_threads
                workers = self._workers = start_workers(self.builder, *where)
        ahead = None
        if self.order.lanes is not None:  # each worker would otherwise fetch every block
            ahead = self.builder.read_ahead(steps.stop, max(self.prefetch, workers.in_flight))
        return RemoteSteps(workers, self.builder, steps, revisited, self.prefetch, ahead)

    def batch(self, step: int) -> Batch:
        """One batch, built in this process."""
        self._check_index_type()
        self.open_epoch(step // self.order.steps_per_epoch)
        threads = self.threads * max(self.processes, 1)
        one = Prefetcher(
            self.builder, self.placement, range(step, step + 1), self.epochs != 1, 1, threads, None
        )
        try:
            return self.finish(step, one.take())
        finally:
            one.close()

    def _check_index_type(self) -> None:
        if jax.dtypes.canonicalize_dtype(self.order.index_type) != self.order.index_type:
            raise ValueError(
                f"the index of {self.order.count:,} examples takes 64 bits. Turn on "
                "jax_enable_x64, or read loader.host_batches"
            )

    def finish(self, step: int, built: Built) -> Batch:
        """Reports what a built batch has skipped, and runs its device ops."""
        device_ops = self._device_ops_at(step)
        if self.placement.spans_hosts and device_ops.has_work:
            self._refuse_other_threads()
        self.log.record(built)
        return device_ops.run(built.batch, step)

    def _device_ops_at(self, step: int) -> DeviceOps:
        return self.device_ops[self.order.bucket(step) % len(self.device_ops)]

    def _refuse_other_threads(self) -> None:
        if threading.current_thread() not in (self._thread, threading.main_thread()):
            raise RuntimeError(
                "on several hosts, device ops must start in the same order as the training steps, "
                "so take batches on the thread that built the loader. The loader prefetches by "
                "itself: leave out ThreadPrefetchIterDataset and the like, and set prefetch="
            )

    def element_specs(self) -> list[Batch]:
        specs = []
        for step in self.order.first_steps():
            on_host = self.placement.spec(self.builder.build(step, False).batch)
            if (spec := self._device_ops_at(step).spec(on_host)) not in specs:
                specs.append(spec)
        return specs

    def close(self) -> None:
        with self._lock:
            if self._workers is not None:
                self._workers.close()
        if "_version_2" in vars(self):
            self._version_2.close()
