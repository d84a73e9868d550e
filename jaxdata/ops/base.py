"""The kinds of op. Each is a pure function of its input and of `draws` uniform numbers."""

from __future__ import annotations

import abc
import copy
import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, dataclass_transform

import grain
import jax
import numpy as np

from jaxdata.fields.base import Example, has_bgr_image
from jaxdata.fields.spatial import SpatialFields, check_fit, marked_in, move_fields, with_marks
from jaxdata.imaging.moves import Move, size_after
from jaxdata.imaging.pixels import Extent, Pixels, to_color, with_channels
from jaxdata.imaging.render import rendered
from jaxdata.imaging.window import Window
from jaxdata.keys import Draws
from jaxdata.ops import description
from jaxdata.system import checks

_T = TypeVar("_T")

Size = int | tuple[int, int]
Range = tuple[float, float]

ON_HOST, ON_DEVICE, LAST = range(3)
ANYWHERE = -1  # on the host, on a field that no device op touches


class Inputs(NamedTuple):
    """What a loader knows, before it reads anything, of what will reach an op."""

    earlier: Sequence[Any]  # the ops before it
    views: int
    byte_channels: int | None  # set if the images are sure to be 8-bit, with so many channels
    fields: SpatialFields = {}  # noqa: RUF012
    copies: int | None = None  # set by `Views`


@dataclass_transform(frozen_default=True)
def op(cls: type[_T]) -> type[_T]:
    return dataclasses.dataclass(frozen=True, repr=False)(cls)


def _plain(value: Any) -> Any:
    """Lists and arrays as tuples of Python numbers, so that an op can be hashed and printed."""
    if hasattr(value, "tolist") and not isinstance(value, type):
        value = value.tolist()
    return tuple(map(_plain, value)) if isinstance(value, list | tuple) else value


@op
class Op:
    # Whether masks, boxes and other images still fit the image after it.
    honours_fields: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _plain(getattr(self, field.name)))
        self._check()

    def _check(self) -> None:
        """Raises for wrong arguments."""

    @property
    def draws(self) -> int:
        """How many uniform numbers the op uses for each example."""
        return 0

    @property
    def stage(self) -> int:
        """Ops run in the order of their stages."""
        return ON_HOST

    @property
    def sees_image(self) -> bool:
        return True

    @property
    def needs_image(self) -> bool:
        """Whether a source without images must refuse it. Its nested ops answer for themselves."""
        return self.sees_image and not self.nested_ops

    @property
    def writes(self) -> str | None:
        """A key that it puts in the batch."""
        return None

    @property
    def nested_ops(self) -> Sequence[Any]:
        """The ops and transforms that it may run."""
        return ()

    def touches(self, keys: Collection[str]) -> bool:
        """Whether it reads or sets one of these fields on the host."""
        return False

    def check_inputs(self, inputs: Inputs) -> None:
        """Raises, as a loader is built, if the op cannot work where it stands."""

    def for_bgr(self) -> Self:
        """The op that does to BGR images what this one does to RGB images."""
        return self

    def __repr__(self) -> str:
        return description.as_code(self)


class HostOp(Op, abc.ABC):
    @abc.abstractmethod
    def apply(self, image: Pixels, draws: Draws) -> Pixels:
        """One image, transformed. `draws` has shape (self.draws,). `image` is left as it is."""

    def moves(self, size: Extent, draws: Draws) -> Iterable[Move]:
        """Where `apply` takes the pixels of an image of that height and width."""
        return ()

    def apply_to_example(self, example: Example, draws: Draws, fields: SpatialFields) -> Example:
        """It may change `example`, but none of its arrays."""
        size = example["image"].shape[:2]
        example["image"] = self.apply(example["image"], draws)
        for move in self.moves(size, draws) if fields else ():
            move_fields(fields, [example], [size], move)
            size = size_after(move)
        return example

    def _apply_to_element(self, element: Any, draws: Draws) -> Any:
        if not isinstance(element, Mapping):
            return self._apply_to_element({"image": element}, draws)["image"]
        image, fields = np.asarray(element["image"]), marked_in(element)
        if image.ndim > 3:
            raise ValueError(f"{self} takes one image, not {image.shape}. For clips, use a Loader")
        check_honoured(self, fields)
        example = {**element, "image": with_channels(image)}
        check_fit(fields, example, f"before {type(self).__name__}")
        own = self.for_bgr() if has_bgr_image(element) else self
        result = own.apply_to_example(example, draws, fields)
        if image.ndim == 2 and result["image"].shape[2:] == (1,):
            result["image"] = result["image"][..., 0]
        return with_marks(result, fields)


class Deterministic(HostOp, grain.transforms.Map):
    def map(self, element: Any) -> Any:
        return self._apply_to_element(element, np.empty(0))


class Random(HostOp, grain.transforms.RandomMap):
    def random_map(self, element: Any, rng: np.random.Generator) -> Any:
        return self._apply_to_element(element, rng.random(self.draws))


class ColorOp(Random):
    """Treats red and blue differently, and so must know which is which."""

    honours_fields = True
    _is_for_bgr = False

    def for_bgr(self) -> Self:
        swapping = copy.copy(self)
        object.__setattr__(swapping, "_is_for_bgr", True)
        return swapping

    def _swapped(self, image: Pixels) -> Pixels:
        """From the images' own order to RGB, or back."""
        return to_color(image, "bgr") if self._is_for_bgr and image.shape[2] == 3 else image


class GeometryOp(HostOp):
    """Changes only the plan of what to decode, for many images at once.

    It declares what its plan does, which decides the ops that can share one window with it.
    """

    honours_fields = True
    resamples: ClassVar[bool] = False
    only_flips: ClassVar[bool] = False

    @property
    def pads(self) -> bool:
        return False

    @property
    def fixed_size(self) -> tuple[int, int] | None:
        """The height and width that it gives every image, if it does."""
        return None

    @abc.abstractmethod
    def plan(self, window: Window, draws: Draws) -> Window:
        """`draws` has shape (images, self.draws)."""

    def moves(self, size: Extent, draws: Draws) -> list[Window]:
        return [self.plan(Window.whole(np.array([size])), draws[None])]

    def apply(self, image: Pixels, draws: Draws) -> Pixels:
        return rendered(self.moves(image.shape[:2], draws)[0], image)


class SizedOp(GeometryOp):
    """Gives every image its `size`."""

    size: Size

    @property
    def fixed_size(self) -> tuple[int, int] | None:
        return pair(self.size)


class DeviceBatch(NamedTuple):
    """A global batch on a mesh whose axes are all automatic. Clips keep their time axis."""

    image: jax.Array
    label: jax.Array | None
    mask: jax.Array
    rows: jax.sharding.NamedSharding
    class_count: int | None
    patches: tuple[int, jax.Array] | None = None  # after `Patchify`: their side, and positions

    def put(self, values: np.ndarray) -> jax.Array:
        """`values` on every device, by a transfer that involves no other host."""
        if isinstance(self.image, jax.core.Tracer):  # only the shapes are asked for
            return jax.numpy.asarray(values)
        everywhere = self.rows.update(spec=jax.sharding.PartitionSpec())
        with jax.transfer_guard_host_to_device("allow"):  # JAX counts this call as implicit
            return jax.make_array_from_callback(values.shape, everywhere, lambda _: values)


class DeviceOp(Op, abc.ABC):
    mixes: ClassVar[bool] = False  # whether it moves labels between rows
    needs_grid: ClassVar[bool] = False  # of rows and columns, which patches lack

    def check_inputs(self, inputs: Inputs) -> None:
        if self.mixes and (inputs.views > 1 or inputs.copies):
            raise ValueError(f"{self} changes the labels, which several views would have to share")

    @property
    def stage(self) -> int:
        return ON_DEVICE

    @property
    def needs_labels(self) -> bool:
        return False

    @property
    def class_count(self) -> int | None:
        """The number of classes, if the op states it. That holds for all of a loader's ops."""
        return None

    @abc.abstractmethod
    def apply_to_batch(self, batch: DeviceBatch, draws: Draws) -> DeviceBatch:
        """`draws` has a row for each row of the global batch; the first decides for the batch."""


def each_op(ops: Iterable[Any]) -> Iterator[Any]:
    """With those inside them."""
    for one in ops:
        yield one
        yield from each_op(one.nested_ops) if isinstance(one, Op) else ()


def for_bgr(ops: Any) -> Any:
    """An op, a user's transform, or nested tuples of those, for BGR images."""
    if isinstance(ops, tuple):
        return tuple(map(for_bgr, ops))
    return ops.for_bgr() if isinstance(ops, Op) else ops


def stage_of(op: Any) -> int:
    return op.stage if isinstance(op, Op) else ON_HOST


def draws_of(op: Any) -> int:
    """A user's transform takes two, for the key of its generator."""
    return op.draws if isinstance(op, Op) else 2


def check_is_op(op: Any) -> None:
    if not isinstance(op, Op | grain.transforms.Map | grain.transforms.RandomMap):
        hint = f"; write {op.__name__}(...)" if isinstance(op, type) else ""
        raise TypeError(f"{op!r} is not an op, a Grain Map or a Grain RandomMap{hint}")


def check_honoured(op: Any, fields: SpatialFields) -> None:
    for one in each_op([op]) if fields else ():
        if isinstance(one, Op) and not one.honours_fields:
            raise ValueError(
                f"{one} would part the image from its fields {list(fields)}. Leave out the op, or "
                "those fields. An op of your own that moves no pixels sets `honours_fields = True`"
            )


def pair(size: _T | tuple[_T, _T]) -> tuple[_T, _T]:
    return size if isinstance(size, tuple) else (size, size)


def as_tuple(value: _T | tuple[_T, ...]) -> tuple[_T, ...]:
    return value if isinstance(value, tuple) else (value,)


def check_size(name: str, size: Any, minimum: int = 1) -> None:
    if len(pair(size)) != 2:
        raise ValueError(f"{name} must be one number or (height, width), not {size!r}")
    for side in pair(size):
        checks.integer(name, side, minimum)


def check_fill(fill: Any) -> None:
    for level in as_tuple(fill):
        if checks.integer("fill", level, 0) > 255:
            raise ValueError(f"fill must be a level from 0 to 255, not {level}")


def check_colors(op: Op, image: Pixels) -> None:
    if image.dtype != np.uint8 or image.shape[2] not in (1, 3):
        raise ValueError(f"{op} needs uint8 grey or RGB images, not {image.dtype}{image.shape}")
