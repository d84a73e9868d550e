"""Hands out a range of steps in order, and saves its place among them."""

from __future__ import annotations

import os
import threading
import warnings
import weakref
from typing import Any, Self

import grain

from jaxdata.batches.reuse import SingleUse
from jaxdata.batches.stacking import Batch, dotted, leaves
from jaxdata.errors import DataError
from jaxdata.loader.prefetch import Prefetcher
from jaxdata.loader.stream import Stream
from jaxdata.system import checks


class LoaderIterator(grain.DatasetIterator[Batch]):
    """An iterator over a loader's batches, whose place can be saved and restored.

    Its threads start at the first batch, and end with the last, or when it is closed. Several
    threads may share it, and each batch goes to one of them.
    """

    def __init__(
        self, stream: Stream, start: int, stop: int | None, use: SingleUse | None = None
    ) -> None:
        """A `stop` of None is the loader's end, which a user's sampler may not have told yet."""
        super().__init__()
        self._stream = self._loaders_stream = stream  # a state may bring an earlier order
        self._first = self._step = start
        self._given_stop, self._use = stop, use
        self._is_fresh, self._is_closed = True, False
        self._running: tuple[Prefetcher, weakref.finalize[[], Self]] | None = None
        self._stretch = range(0)  # the steps that the running prefetcher builds
        self._shapes: dict[int, dict[Any, Any]] = {}  # of each bucket's last batch
        self._has_warned = False
        self._lock = threading.Lock()  # `close` does without it, so that it waits for no batch
        self._process: int | None = None

    @property
    def _end(self) -> int:
        return self._stream.end if self._given_stop is None else self._given_stop

    def start_prefetch(self) -> None:
        """Starts building batches now, and not at the first `next`.

        Example:
            >>> import jaxdata as jd
            >>> import numpy as np
            >>> images = jd.ArraySource(np.zeros((20, 4, 4, 3), np.uint8))
            >>> batches = iter(jd.Loader(images, batch_size=8))
            >>> batches.start_prefetch()  # they are built while the model compiles, say
            >>> next(batches)["index"].tolist()
            [0, 1, 2, 3, 4, 5, 6, 7]
            >>> batches.close()
        """
        self._check_usable()
        with self._lock:
            self._start()

    def _start(self) -> Prefetcher | None:
        self._check_usable()
        if (running := self._running) is None and self._step < self._end:
            if self._use and self._is_fresh:
                self._use.start()
            self._process, self._is_fresh = os.getpid(), False
            self._stretch = self._stream.order.stretch(range(self._step, self._end))
            prefetcher = self._stream.start(self._stretch)
            running = self._running = prefetcher, weakref.finalize(self, prefetcher.close)
            if self._is_closed:
                self._stop()
        return running[0] if running else None

    def _check_usable(self) -> None:
        if self._is_closed:
            raise ValueError("the iterator is closed") from None
        if self._process not in (None, os.getpid()):
            raise RuntimeError(
                "this iterator was started before a fork, which its threads and JAX's do not "
                'survive. Start processes with "spawn", or use the loader\'s processes='
            )

    def __next__(self) -> Batch:
        self._check_usable()
        with self._lock:
            if (prefetcher := self._start()) is None:
                raise StopIteration
            try:
                built = prefetcher.take()
                self._compare_shapes(built.batch)
                batch = self._stream.finish(self._step, built)
            except BaseException as error:
                self._stop()  # another `next` tries the same step again
                if isinstance(error, Exception):
                    self._check_usable()
                raise
            self._step += 1
            if self._step == self._stretch.stop:
                self._stop()
            if self._step == self._end:
                self._stream.has_ended = True
                if self._use:
                    self._use.finish()
            return batch

    def _compare_shapes(self, batch: Batch) -> None:
        """Warns if a batch's shapes differ from the last one's. On several hosts, it raises."""
        shapes = {path: (array.shape, array.dtype) for path, array in leaves((), batch)}
        bucket = self._stream.order.bucket(self._step)
        if (last := self._shapes.get(bucket, shapes)) != shapes and not self._has_warned:
            changed = min(dotted(path) for path, _ in shapes.items() ^ last.items())
            message = f"{changed!r} changes its shape or type at step {self._step}"
            advice = "Add an op that gives one size, such as Resize((224, 224))"
            if self._stream.placement.spans_hosts:
                raise DataError(f"{message}, so hosts would disagree on it. {advice}")
            self._has_warned = True
            warnings.warn(f"{message}, so jitted functions compile again. {advice}", stacklevel=3)
        self._shapes[bucket] = shapes

    def get_state(self) -> dict[str, Any]:
        """Returns the iterator's place: its next step, and a fingerprint of the data and settings.

        The state is plain JSON, and is the same on every host.

        Example:
            >>> import jaxdata as jd
            >>> import numpy as np
            >>> images = jd.ArraySource(np.zeros((20, 4, 4, 3), np.uint8))
            >>> with iter(jd.Loader(images, batch_size=8)) as batches:
            ...     first = next(batches)
            ...     state = batches.get_state()
            >>> state["step"], state["fingerprint"]["batch_size"]
            (1, 8)
        """
        self._pause_for_fingerprint()
        return self._stream.identity.state(self._step)

    def set_state(self, state: dict[str, Any]) -> None:
        """Continues from a saved state, which may come from any number of hosts and devices.

        Example:
            >>> import jaxdata as jd
            >>> import numpy as np
            >>> images = jd.ArraySource(np.zeros((20, 4, 4, 3), np.uint8))
            >>> state = jd.Loader(images, batch_size=8).iter(2).get_state()
            >>> batches = iter(jd.Loader(images, batch_size=8))
            >>> batches.set_state(state)
            >>> [batch["index"].tolist() for batch in batches]
            [[16, 17, 18, 19, -1, -1, -1, -1]]

        Args:
            state: A result of `get_state`.

        Raises:
            ValueError: If the state is from a loader with other data or settings.
        """
        self._pause_for_fingerprint()
        step = self._stream.identity.restored_step(state)
        self._go_to(step, self._loaders_stream.for_state(state))

    def _get_next_index(self) -> int:
        """The next step, counted from this iterator's first, for Grain's `get_next_index`."""
        return self._step - self._first

    def _set_next_index(self, index: int) -> None:
        self._go_to(self._first + checks.integer("index", index, 0), self._stream)

    def _go_to(self, step: int, stream: Stream) -> None:
        if step < self._first:
            raise ValueError(f"step {step} comes before this iterator's first, {self._first}")
        with self._lock:
            self._stop()
            self._stream, self._step, self._is_fresh, self._shapes = stream, step, False, {}

    def _pause_for_fingerprint(self) -> None:
        """Stops prefetching if the fingerprint reads a dataset that may allow only one reader."""
        if self._stream.identity.reads_examples and self._lock.acquire(blocking=False):
            try:
                self._stop()
            finally:
                self._lock.release()

    def _stop(self) -> None:
        running, self._running = self._running, None
        if running is not None:
            running[1]()

    def close(self) -> None:
        """Ends the iterator and its threads, as leaving a `with` block does.

        Example:
            >>> import jaxdata as jd
            >>> import numpy as np
            >>> images = jd.ArraySource(np.zeros((20, 4, 4, 3), np.uint8))
            >>> batches = iter(jd.Loader(images, batch_size=8, epochs=None))
            >>> first = next(batches)
            >>> batches.close()
            >>> try:
            ...     next(batches)
            ... except ValueError as error:
            ...     print(error)
            the iterator is closed
        """
        self._is_closed = True
        self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
