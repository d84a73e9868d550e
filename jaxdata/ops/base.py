"""The base classes of ops, for those who write their own.

An op is a frozen dataclass, and a pure function of its input and of `draws` uniform numbers. The
loader hashes those from the seed and the row, so an op must use no other randomness. Decorate a
class with `op`, and derive it from:

    Deterministic or Random    to change one image on the host, in `apply`
    those and GeometryOp       to crop, resize or flip before decoding, in `plan`
    DeviceOp                   to change the global batch on the devices, in `apply_to_batch`

A loader with masks or boxes refuses an op unless it sets `honours_fields = True`. Any op that
moves no pixels may do so, and a `GeometryOp` does already.
"""

from __future__ import annotations

import abc
import copy
import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, dataclass_transform

import grain
import jax
import numpy as np

from jaxdata.errors import DataError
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

# The stages, in the order that ops must keep in a list.
ON_HOST, ON_DEVICE, LAST = range(3)
ANYWHERE = -1  # a host op that may stand anywhere, since no device op touches its fields


class Inputs(NamedTuple):
    """What a loader knows about an op's input before it has read any example."""

    earlier: Sequence[Any]  # the ops before it
    views: int  # how many lists of ops the loader has
    byte_channels: int | None  # set if the images are sure to be 8-bit, with so many channels
    fields: SpatialFields = {}  # noqa: RUF012
    copies: int | None = None  # the count of `Views`, if the list has that op


@dataclass_transform(frozen_default=True)
def op(cls: type[_T]) -> type[_T]:
    """Returns the class as a frozen dataclass, which prints as the call that makes it.

    Annotated attributes become its arguments, and are recorded in saved states. Set `draws` and the
    other declarations without an annotation. Lists and arrays among the arguments become tuples.
    """
    return dataclasses.dataclass(frozen=True, repr=False)(cls)


def _plain(value: Any) -> Any:
    """The value with lists and arrays as tuples, so that an op can be hashed and printed."""
    if hasattr(value, "tolist") and not isinstance(value, type):
        value = value.tolist()
    return tuple(map(_plain, value)) if isinstance(value, list | tuple) else value


@op
class Op:
    """The base of all ops. It has the declarations that a loader asks every op for."""

    # Whether masks, boxes and other images still fit the image after this op.
    honours_fields: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _plain(getattr(self, field.name)))
        self._check()

    def _check(self) -> None:
        """Raises if an argument is wrong. It runs when the op is made."""

    @property
    def draws(self) -> int:
        """How many uniform numbers the op uses for each example."""
        return 0

    @property
    def stage(self) -> int:
        """The op's stage, which decides where in a list it may stand."""
        return ON_HOST

    @property
    def sees_image(self) -> bool:
        """Whether the op, or one nested in it, may read or change the image."""
        return True

    @property
    def needs_image(self) -> bool:
        """Whether a source without images must refuse the op. Nested ops answer for themselves."""
        return self.sees_image and not self.nested_ops

    @property
    def writes(self) -> str | None:
        """The key of the batch that the op sets, if it names one."""
        return None

    @property
    def nested_ops(self) -> Sequence[Any]:
        """The ops and transforms that this op may run."""
        return ()

    def touches(self, keys: Collection[str]) -> bool:
        """Whether the op reads or sets one of these fields on the host."""
        return False

    def check_inputs(self, inputs: Inputs) -> None:
        """Raises if the op cannot work at its place in a list. It runs when a loader is built."""

    def for_bgr(self) -> Self:
        """The op that does to BGR images what this one does to RGB images."""
        return self

    def __repr__(self) -> str:
        return description.as_code(self)


class HostOp(Op, abc.ABC):
    """An op that transforms one example at a time, in NumPy."""

    @abc.abstractmethod
    def apply(self, image: Pixels, draws: Draws) -> Pixels:
        """Returns the transformed image, and leaves `image` as it is.

        `image` is (height, width, channels). `draws` has `self.draws` numbers in [0, 1).
        """

    def moves(self, size: Extent, draws: Draws) -> Iterable[Move]:
        """The moves that `apply` makes in an image of `size`, which masks and boxes then follow."""
        return ()

    def apply_to_example(self, example: Example, draws: Draws, fields: SpatialFields) -> Example:
        """Returns the example with its image and `fields` transformed.

        It may change the dict, but none of its arrays.
        """
        size = example["image"].shape[:2]
        example["image"] = self.apply(example["image"], draws)
        for move in self.moves(size, draws) if fields else ():
            move_fields(fields, [example], [size], move)
            size = size_after(move)
        return example

    def _apply_to_element(self, element: Any, draws: Draws) -> Any:
        """Transforms an element of a Grain pipeline: an image, or a dict that has one."""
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
    """A host op that uses no random numbers. A subclass writes `apply`. It is also a Grain `Map`.

    Example:
        >>> import numpy as np
        >>> from jaxdata.ops.base import Deterministic, op
        >>> @op
        ... class Threshold(Deterministic):
        ...     level: int = 128
        ...     honours_fields = True
        ...     def apply(self, image, draws):
        ...         return np.where(image < self.level, 0, 255).astype(np.uint8)
        >>> Threshold(100).map(np.array([[99, 100]], np.uint8)).tolist()
        [[0, 255]]
    """

    def map(self, element: Any) -> Any:
        return self._apply_to_element(element, np.empty(0))


class Random(HostOp, grain.transforms.RandomMap):
    """A host op that uses random numbers. A subclass sets `draws` and writes `apply`.

    It is also a Grain `RandomMap`.

    Example:
        >>> import numpy as np
        >>> import jaxdata as jd
        >>> from jaxdata.ops.base import Random, op
        >>> @op
        ... class RandomInvert(Random):
        ...     p: float = 0.5
        ...     draws = 1
        ...     def apply(self, image, draws):
        ...         return 255 - image if draws[0] < self.p else image
        >>> black = jd.ArraySource(np.zeros((64, 4, 4), np.uint8))
        >>> np.unique(jd.Loader(black, [RandomInvert()], batch_size=64)[0]["image"]).tolist()
        [0, 255]
    """

    def random_map(self, element: Any, rng: np.random.Generator) -> Any:
        return self._apply_to_element(element, rng.random(self.draws))


class ColorOp(Random):
    """A random op that may treat red and blue differently, and so must know which is which."""

    honours_fields = True
    _is_for_bgr = False

    def for_bgr(self) -> Self:
        swapping = copy.copy(self)
        object.__setattr__(swapping, "_is_for_bgr", True)
        return swapping

    def _swapped(self, image: Pixels) -> Pixels:
        """The image converted from its own channel order to RGB, or back."""
        return to_color(image, "bgr") if self._is_for_bgr and image.shape[2] == 3 else image


class GeometryOp(HostOp):
    """A host op that crops, resizes or flips by changing a `Window`, the plan of what to decode.

    A subclass also derives from `Deterministic` or `Random`, and writes `plan`. Masks, boxes and
    points follow the window. Neighbouring ops share one window as far as the attributes below
    allow.

    Example:
        >>> import numpy as np
        >>> from jaxdata.ops.base import Deterministic, GeometryOp, op
        >>> @op
        ... class LeftHalf(GeometryOp, Deterministic):
        ...     def plan(self, window, draws):
        ...         return window.crop(window.each((0, 0)), window.size // (1, 2))
        >>> LeftHalf().map(np.array([[1, 2, 3, 4]], np.uint8)).tolist()
        [[1, 2]]

    Attributes:
        resamples: Must be true if `plan` calls `window.resize`. A window is resampled only once.
        only_flips: May be true if `plan` only calls `window.mirror`. It then joins any window.
    """

    honours_fields = True
    resamples: ClassVar[bool] = False
    only_flips: ClassVar[bool] = False

    @property
    def pads(self) -> bool:
        """Whether `plan` may crop outside the image. It then sets the window's padding and fill."""
        return False

    @property
    def fixed_size(self) -> tuple[int, int] | None:
        """The height and width of every result, or None if they depend on the image."""
        return None

    @abc.abstractmethod
    def plan(self, window: Window, draws: Draws) -> Window:
        """Returns the window of many images after this op. `draws` is (images, self.draws)."""

    def checked_plan(self, window: Window, draws: Draws) -> Window:
        """Calls `plan`, and names this op if that fails or returns no usable window."""
        try:
            result = self.plan(window, draws)
            if not isinstance(result, Window):
                raise TypeError(f"plan must return a Window, not {result!r:.60}")
            for pairs in (result.origin, result.extent, result.offset, result.size):
                if (
                    getattr(pairs, "shape", None) != window.size.shape
                    or pairs.dtype.kind not in "iu"
                ):
                    raise TypeError(
                        "corners and sizes must be integer arrays of shape (images, 2), such as "
                        "window.each((height, width))"
                    )
        except DataError:  # the fault is an image's, which the caller names
            raise
        except (TypeError, ValueError, IndexError, AttributeError) as error:
            error.add_note(f"This arose in {type(self).__name__}.plan, with draws = {self.draws}.")
            raise
        return result

    def moves(self, size: Extent, draws: Draws) -> list[Window]:
        return [self.checked_plan(Window.whole(np.array([size])), draws[None])]

    def apply(self, image: Pixels, draws: Draws) -> Pixels:
        return rendered(self.moves(image.shape[:2], draws)[0], image)


class SizedOp(GeometryOp):
    """A geometry op whose results all have its `size`."""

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
        """Returns `values` on every device, by a transfer that involves no other host."""
        if isinstance(self.image, jax.core.Tracer):  # only the shapes are asked for
            return jax.numpy.asarray(values)
        everywhere = self.rows.update(spec=jax.sharding.PartitionSpec())
        with jax.transfer_guard_host_to_device("allow"):  # JAX counts this call as implicit
            return jax.make_array_from_callback(values.shape, everywhere, lambda _: values)


class DeviceOp(Op, abc.ABC):
    """An op on the global batch, which runs on the devices. A subclass writes `apply_to_batch`.

    Example:
        >>> import numpy as np
        >>> import jaxdata as jd
        >>> from jaxdata.ops.base import DeviceOp, op
        >>> @op
        ... class Invert(DeviceOp):
        ...     def apply_to_batch(self, batch, draws):
        ...         return batch._replace(image=255 - batch.image)
        >>> black = jd.ArraySource(np.zeros((8, 4, 4), np.uint8))
        >>> np.unique(jd.Loader(black, [Invert()], batch_size=8)[0]["image"]).tolist()
        [255]

    Attributes:
        mixes: Whether it moves labels between rows, which several views cannot allow.
        needs_grid: Whether it needs images with rows and columns, and so cannot follow `Patchify`.
    """

    mixes: ClassVar[bool] = False
    needs_grid: ClassVar[bool] = False

    def check_inputs(self, inputs: Inputs) -> None:
        if self.mixes and (inputs.views > 1 or inputs.copies):
            raise ValueError(f"{self} changes the labels, which several views would have to share")

    @property
    def stage(self) -> int:
        return ON_DEVICE

    @property
    def needs_labels(self) -> bool:
        """Whether the op needs labels, and so the batch's `class_count`."""
        return False

    @property
    def class_count(self) -> int | None:
        """The number of classes, if the op states it. It then holds for all of a loader's ops."""
        return None

    @abc.abstractmethod
    def apply_to_batch(self, batch: DeviceBatch, draws: Draws) -> DeviceBatch:
        """Returns the transformed batch.

        `draws` is a NumPy array of (rows, self.draws), which is the same on every host. A choice
        for the whole batch uses its first row. `batch.put` sends what was drawn to the devices.
        """


def each_op(ops: Iterable[Any]) -> Iterator[Any]:
    """Yields the ops, and those nested in them."""
    for one in ops:
        yield one
        yield from each_op(one.nested_ops) if isinstance(one, Op) else ()


def for_bgr(ops: Any) -> Any:
    """Returns an op, a user's transform, or nested tuples of those, adapted to BGR images."""
    if isinstance(ops, tuple):
        return tuple(map(for_bgr, ops))
    return ops.for_bgr() if isinstance(ops, Op) else ops


def stage_of(op: Any) -> int:
    return op.stage if isinstance(op, Op) else ON_HOST


def draws_of(op: Any) -> int:
    """The uniform numbers that an op takes. A user's transform takes two, to seed its generator."""
    return op.draws if isinstance(op, Op) else 2


def check_is_op(op: Any) -> None:
    if not isinstance(op, Op | grain.transforms.Map | grain.transforms.RandomMap):
        hint = f"; write {op.__name__}(...)" if isinstance(op, type) else ""
        raise TypeError(f"{op!r} is not an op, a Grain Map or a Grain RandomMap{hint}")


def check_is_first(op: Op, inputs: Inputs, *, but_for: tuple[type[Op], ...]) -> None:
    if not all(isinstance(earlier, but_for) for earlier in inputs.earlier):
        raise ValueError(f"{op} must be the first of its list")


def check_honoured(op: Any, fields: SpatialFields) -> None:
    """Raises if the op would move the image's pixels and leave `fields` behind."""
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
