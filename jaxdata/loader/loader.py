"""The loader: its arguments, and the ways to ask it for batches."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Executor
from typing import Any, Self, SupportsIndex

import grain
import numpy as np
import numpy.typing as npt

from jaxdata.batches import trials
from jaxdata.batches.builder import BatchBuilder
from jaxdata.batches.compiling import Transforms, compile_views
from jaxdata.batches.dataset import HostBatches
from jaxdata.batches.log import Log
from jaxdata.batches.reuse import SingleUse
from jaxdata.batches.stacking import Batch
from jaxdata.batches.views import View
from jaxdata.errors import DataError
from jaxdata.executors.workers import check_executor
from jaxdata.loader import agreement, sampling, state
from jaxdata.loader.device_ops import DeviceOps
from jaxdata.loader.iterator import LoaderIterator
from jaxdata.loader.placement import Placement
from jaxdata.loader.stream import Stream
from jaxdata.samplers.base import Batching
from jaxdata.samplers.buckets import BucketSize
from jaxdata.samplers.steps import Order
from jaxdata.sources.base import Source
from jaxdata.sources.external import as_source
from jaxdata.sources.views import with_image_numbers
from jaxdata.system import checks, resources


class _Unstated(int):
    """The default 1 of `epochs`, as opposed to a 1 that the user has written."""


_ONE = _Unstated(1)
_DERIVED = ("steps_per_epoch", "host_batches", "element_spec", "element_specs", "errors")


class Loader(grain.IterDataset[Batch]):
    """Batches of global `jax.Array`s, each a pure function of the data, the seed and the step.

    A batch is a dict of `image`, `label` (if there are labels), the source's fields, `index` and
    `mask`. Each argument is also an attribute, which can be read and not set. `loader[step]`
    builds any one batch, without those before it.

    Example:
        >>> import jaxdata as jd
        >>> from jaxdata import ops
        >>> source = jd.load("photos/train")  # 12 images
        >>> loader = jd.Loader(source, [ops.RandomResizedCrop(32)], batch_size=8, shuffle=True)
        >>> for batch in loader:
        ...     print(batch["image"].shape, batch["mask"].sum())
        (8, 32, 32, 3) 8
        (8, 32, 32, 3) 4
        >>> bool((loader[1]["image"] == batch["image"]).all())
        True

    Args:
        source: A jaxdata source, or any dataset with `len` and indexing.
        transforms: A list of ops, or a dict of such lists for several views of each image.
            With `Buckets`, it may be a function from a bucket's (height, width) to either.
        batch_size: Rows in the global batch, over all devices of all hosts.
        seed: Decides the order and every random op.
        shuffle: Gives each epoch an order of its own.
        shuffle_buffer: Shuffles among about this many examples at a time, over all hosts, so that
            they are read in blocks. It is for Parquet, and for storage where requests are slow.
        epochs: The number of epochs, or None for no end. By default there is one, and a shuffled
            loader refuses to repeat it. `epoch(e)` gives any epoch.
        drop_remainder: Leaves out a short last batch. Otherwise masked rows fill it up.
        weights: "balanced", or one weight for each example, to draw with replacement.
        repeats: Puts each example in this many rows, each with draws of its own. An epoch keeps
            its length, and so sees fewer examples.
        sampler: Another order: `samplers.Buckets`, `samplers.Classes`, or a function from an epoch
            to its indices. That is called once for each epoch, when the epoch is first needed.
        geometry: Adds `original_size`, and for each view `to_original`: the (2, 3) matrix that
            takes a result's (x, y, 1) to the upright stored image's (x, y).
        sharding: A `NamedSharding` or a `Device`. By default, rows are split over all devices,
            or over the data axes of the mesh that `jax.set_mesh` has set.
        threads: Threads that decode, in each process. By default, one for each core in all.
            An executor's workers by default build each batch on one thread.
        processes: Worker processes, for transforms that hold Python's lock. They start with the
            first iterator, and end when the loader is closed or no longer referred to.
        executor: Builds this host's rows on any `concurrent.futures.Executor`, such as
            `RayExecutor` or a Dask client's `get_executor()`. Its workers need the same libraries
            and the same paths. The batches stay the same, and the loader never shuts it down.
        prefetch: Batches to build and transfer ahead. Workers build more if they would be
            idle. For tiny images in memory, it counts groups of up to 16 MB.
        on_error: "raise", or "skip" to put a masked, readable example in an unreadable one's row.
    """

    _settings: Collection[str] = ()  # the attributes that can no longer be set

    def __init__(
        self,
        source: Any,
        transforms: Transforms | Callable[[BucketSize], Transforms] = (),
        *,
        batch_size: int,
        seed: int = 0,
        shuffle: bool = False,
        shuffle_buffer: int | None = None,
        epochs: int | None = _ONE,
        drop_remainder: bool = False,
        weights: str | npt.ArrayLike | None = None,
        repeats: int = 1,
        sampler: sampling.Chosen = None,
        geometry: bool = False,
        sharding: Any = None,
        threads: int | None = None,
        processes: int = 0,
        executor: Executor | None = None,
        prefetch: int = 3,
        on_error: str = "raise",
    ) -> None:
        super().__init__()
        checks.one_of("on_error", on_error, ("raise", "skip"))
        self.source = source = as_source(source)
        self.weights, self.on_error = _read_only(weights), on_error
        self._view_count = len(transforms) if isinstance(transforms, Mapping) else 1  # the user's
        self.sampler, self.geometry = sampler, checks.flag("geometry", geometry)
        source = with_image_numbers(source) if geometry else source
        self._transforms_of_size = transforms if callable(transforms) else None
        self._has_views, is_unstated = isinstance(transforms, Mapping), epochs is _ONE
        self.seed = checks.integer("seed", seed, 0)
        self.prefetch = checks.integer("prefetch", prefetch)
        self.epochs = epochs = None if epochs is None else checks.integer("epochs", epochs)
        self.processes = checks.integer("processes", processes, 0)
        check_executor(executor)
        if executor is not None and processes:
            raise ValueError("an executor has workers of its own, so leave out processes=")
        self.executor = executor
        cores_each = max(1, resources.cores() // max(1, processes))
        self.threads = cores_each if threads is None else checks.integer("threads", threads)
        self.batch_size = checks.integer("batch_size", batch_size)
        self.shuffle = checks.flag("shuffle", shuffle)
        self.shuffle_buffer = (
            None if shuffle_buffer is None else checks.integer("shuffle_buffer", shuffle_buffer)
        )
        self.drop_remainder = checks.flag("drop_remainder", drop_remainder)
        self.repeats = checks.integer("repeats", repeats)
        batching = Batching(
            len(source), self.batch_size, self.seed, self.shuffle, self.drop_remainder
        )
        order = sampling.order_of(
            source, batching, sampler, weights, self.repeats, self.shuffle_buffer
        )
        self._bucket_views = bucket_views = _compile_buckets(transforms, order, source, geometry)
        placement = Placement(sharding, order.batch_size)
        self.sharding = placement.images
        sampling.warn_of_wasted_reads(order, len(placement.rows))
        device_ops = [DeviceOps(source, views, order, placement) for views in bucket_views]
        classes = device_ops[0].class_count
        self._stream = stream = Stream(
            builder=BatchBuilder(
                source, bucket_views, order, placement.rows, on_error == "skip", classes
            ),
            order=order,
            placement=placement,
            device_ops=device_ops,
            identity=state.Identity(self.source, bucket_views, order),
            log=Log(),
            epochs=epochs,
            prefetch=self.prefetch,
            threads=self.threads,
            processes=self.processes,
            executor=executor,
            worker_threads=self.threads if executor is None else threads,
        )
        if placement.spans_hosts:
            settings = {"sampler": None, **stream.identity.settings, "geometry": self.geometry}
            settings |= {"epochs": epochs, "on_error": on_error}
            agreement.check_hosts_agree(
                placement.automatic.mesh.devices.flat, settings | agreement.traits(source)
            )
        for views in bucket_views:
            trials.refuse_unmoved(source, views)
        is_single_use = is_unstated and order.is_random
        self._use = (
            SingleUse("iterate over loader.epoch(e), or set epochs=") if is_single_use else None
        )
        self._settings = {*inspect.signature(Loader.__init__).parameters, *_DERIVED}

    def __setattr__(self, name: str, value: Any) -> None:
        self._refuse_change(name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        self._refuse_change(name)
        super().__delattr__(name)

    def _refuse_change(self, name: str) -> None:
        if name in self._settings:
            raise AttributeError(
                f"a loader's {name} cannot be changed. Build another Loader, and go on with its "
                "epoch(e) or iter(step)"
            )

    @property
    def transforms(self) -> Transforms | Callable[[BucketSize], Transforms]:
        """The transforms as they were given: the function itself, or a copy of the list or dict."""
        copies = {view.name: list(view.ops) for view in self._bucket_views[0][: self._view_count]}
        return self._transforms_of_size or (copies if self._has_views else copies["image"])

    @property
    def steps_per_epoch(self) -> int:
        """The number of batches in one epoch.

        Example:
            >>> import jaxdata as jd
            >>> import numpy as np
            >>> images = jd.ArraySource(np.zeros((20, 4, 4, 3), np.uint8))
            >>> jd.Loader(images, batch_size=8).steps_per_epoch
            3
            >>> jd.Loader(images, batch_size=8, drop_remainder=True).steps_per_epoch
            2
        """
        return self._stream.order.steps_per_epoch

    @property
    def _steps(self) -> int | None:
        return None if self.epochs is None else self._stream.end

    @functools.cached_property
    def host_batches(self) -> grain.MapDataset[Batch]:
        """This host's rows of each batch in NumPy, before device ops, as a Grain `MapDataset`.

        They keep their text, and each is built on the thread that asks for it. With a sampler
        function on several hosts, call `epoch(e)` on every host before reading epoch `e`. That
        checks that the hosts have the same indices.

        Example:
            >>> import jaxdata as jd
            >>> import numpy as np
            >>> images = jd.ArraySource(np.zeros((20, 4, 4, 3), np.uint8))
            >>> batches = jd.Loader(images, batch_size=8).host_batches
            >>> batches[2]["index"]
            array([16, 17, 18, 19, -1, -1, -1, -1], dtype=int32)
            >>> list(batches.map(lambda batch: int(batch["mask"].sum())))
            [8, 8, 4]
        """
        stream = self._stream
        must_agree = stream.builder.calls_function and stream.placement.spans_hosts
        return HostBatches(
            stream.builder,
            self._steps,
            revisited=self.epochs != 1,
            log=stream.log,
            is_single_use=self._use is not None,
            agreed_epochs=stream.agreed_epochs if must_agree else None,
        )

    @property
    def errors(self) -> list[DataError]:
        """A `DataError` for each unreadable example that this host has skipped so far.

        Example:
            >>> import jaxdata as jd
            >>> import pathlib, warnings
            >>> from jaxdata import ops
            >>> _ = pathlib.Path("photos/val/ant/empty.jpg").write_bytes(b"")
            >>> source = jd.load("photos/val")
            >>> loader = jd.Loader(source, [ops.Resize((8, 8))], batch_size=8, on_error="skip")
            >>> with warnings.catch_warnings(action="ignore"):  # each is also a warning
            ...     batches = list(loader)
            >>> [(pathlib.Path(error.path).name, error.cause) for error in loader.errors]
            [('empty.jpg', 'the file is empty')]
        """
        return list(self._stream.log.errors.values())

    @functools.cached_property
    def element_specs(self) -> list[Batch]:
        """A list with an `element_spec` for each shape that a batch may have.

        It builds one batch of each bucket.

        Example:
            >>> import jaxdata as jd
            >>> import numpy as np
            >>> from jaxdata import ops
            >>> sizes = [(8, 16), (16, 8)]
            >>> images = [{"image": np.zeros((*size, 3), np.uint8)} for size in sizes * 8]
            >>> buckets = jd.samplers.Buckets(sizes)
            >>> loader = jd.Loader(images, lambda s: [ops.Resize(s)], batch_size=8, sampler=buckets)
            >>> sorted(spec["image"].shape for spec in loader.element_specs)
            [(8, 8, 16, 3), (8, 16, 8, 3)]
        """
        return self._stream.element_specs()

    @property
    def element_spec(self) -> Batch:
        """A dict like a batch, with a `jax.ShapeDtypeStruct` in place of each array.

        It reads the examples of step 0, and runs no device op.

        Example:
            >>> import jaxdata as jd
            >>> import numpy as np
            >>> images = jd.ArraySource(np.zeros((20, 4, 4, 3), np.uint8))
            >>> spec = jd.Loader(images, batch_size=8).element_spec
            >>> spec["image"].shape, spec["image"].dtype
            ((8, 4, 4, 3), dtype('uint8'))

        Raises:
            ValueError: If buckets give the batches several shapes. Use `element_specs` then.
        """
        if len(specs := self.element_specs) > 1:
            raise ValueError(f"its batches have {len(specs)} shapes; use loader.element_specs")
        return specs[0]

    @property
    def _element_spec(self) -> Batch:
        """The spec under the name that Grain's `get_element_spec` asks for."""
        return self.element_spec

    def __len__(self) -> int:
        if self._steps is None:
            raise TypeError("a loader with epochs=None has no length; see steps_per_epoch")
        return self._steps

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, step: SupportsIndex) -> Batch:
        """The batch of `step`, built without those before it."""
        return self._stream.batch(self._checked(step))

    def indices(self, step: SupportsIndex) -> npt.NDArray[np.signedinteger[Any]]:
        """Returns the `index` of a step's global batch, without reading any example.

        A row that only fills up a short batch has -1.

        Example:
            >>> import jaxdata as jd
            >>> import numpy as np
            >>> images = jd.ArraySource(np.zeros((20, 4, 4, 3), np.uint8))
            >>> jd.Loader(images, batch_size=8).indices(2).tolist()
            [16, 17, 18, 19, -1, -1, -1, -1]

        Args:
            step: The step, counted from 0 over all epochs. A negative one counts from the end.
        """
        order = self._stream.order
        return order.batch_index(order.rows(self._checked(step), np.arange(order.batch_size)))

    def __iter__(self) -> LoaderIterator:
        return LoaderIterator(self._stream, 0, None, self._use)

    def iter(self, start: int, stop: int | None = None) -> LoaderIterator:
        """Returns an iterator over a range of steps, which builds none of those before it.

        Example:
            >>> import jaxdata as jd
            >>> import numpy as np
            >>> images = jd.ArraySource(np.zeros((20, 4, 4, 3), np.uint8))
            >>> loader = jd.Loader(images, batch_size=8, epochs=2)
            >>> [int(batch["index"][0]) for batch in loader.iter(2, 5)]
            [16, 0, 8]

        Args:
            start: The first step, counted from 0 over all epochs.
            stop: The step after the last. By default, and at most, it is the loader's end.
        """
        stop = None if stop is None else min(checks.integer("stop", stop, 0), self._stream.end)
        return LoaderIterator(self._stream, checks.integer("start", start, 0), stop)

    def epoch(self, epoch: int) -> LoaderIterator:
        """Returns an iterator over one epoch.

        A sampler function is called now. On several hosts, all must then make this call.

        Example:
            >>> import jaxdata as jd
            >>> import numpy as np
            >>> images = jd.ArraySource(np.zeros((20, 4, 4, 3), np.uint8))
            >>> loader = jd.Loader(images, batch_size=8, shuffle=True)
            >>> def order(epoch):
            ...     return [batch["index"].tolist() for batch in loader.epoch(epoch)]
            >>> order(7) == order(7), order(7) == order(8)
            (True, False)

        Args:
            epoch: The epoch, counted from 0. It may lie beyond `epochs`.
        """
        epoch = checks.integer("epoch", epoch, 0)
        self._stream.open_epoch(epoch)  # a sampler function sees the program's state as it is now
        start = epoch * self.steps_per_epoch
        return LoaderIterator(self._stream, start, start + self.steps_per_epoch)

    def close(self) -> None:
        """Ends the loader's worker processes now, as leaving a `with` block does.

        The loader stays usable, and another iterator starts them again. An executor that it was
        given is not shut down.

        Example:
            >>> import jaxdata as jd
            >>> import numpy as np
            >>> images = jd.ArraySource(np.zeros((20, 4, 4, 3), np.uint8))
            >>> loader = jd.Loader(images, batch_size=8)
            >>> loader.close()
            >>> len(list(loader))
            3
        """
        self._stream.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Loader({self.source}, batch_size={self.batch_size}, epochs={self.epochs})"

    def _checked(self, step: SupportsIndex) -> int:
        number = operator.index(step)
        if number < 0 and self._steps is not None:
            number += self._steps
        if number not in range(self._stream.end):
            raise IndexError(f"step {step} is out of range for {self._steps or 'endless'} steps")
        return number


def views_by_bucket(loader: Loader) -> list[list[View]]:
    """A loader's compiled views for each bucket, or one list that serves all buckets."""
    return loader._bucket_views


def _compile_buckets(
    transforms: Transforms | Callable[[BucketSize], Transforms],
    order: Order,
    source: Source,
    geometry: bool,
) -> list[list[View]]:
    if not callable(transforms):
        return [compile_views(transforms, source, geometry)]
    if not order.sampler.sizes:
        raise TypeError(
            f"transforms must be a list of ops, not {transforms!r}. A function of a size goes with "
            "sampler=jd.samplers.Buckets(...)"
        )
    return [compile_views(transforms(size), source, geometry) for size in order.sampler.sizes]


def _read_only(weights: str | npt.ArrayLike | None) -> Any:
    """A read-only copy of the weights, so that `loader.weights` shows those that are in use."""
    if isinstance(weights, str | None):
        return weights
    (copy := np.array(weights)).flags.writeable = False
    return copy
