"""The kinds of op. Each is a pure function of its input and of `draws` uniform numbers."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar, dataclass_transform

import grain
import numpy as np

from jaxdata.imaging.pixels import Pixels, with_channels
from jaxdata.imaging.render import rendered
from jaxdata.imaging.window import Window
from jaxdata.keys import Draws
from jaxdata.ops import description
from jaxdata.system import checks

if TYPE_CHECKING:
    import jax

T = TypeVar("T")

Size = int | tuple[int, int]

ON_HOST, ON_DEVICE, LAST = range(3)
ANYWHERE = -1  # on the host, on a field that no device op touches


class Inputs(NamedTuple):
    """What a loader knows, before it reads anything, of what will reach an op."""

    earlier: Sequence[Any]  # the ops before it
    views: int
    byte_channels: int | None  # set if the images are sure to be 8-bit, with so many channels


@dataclass_transform(frozen_default=True)
def op(cls: type[T]) -> type[T]:
    return dataclasses.dataclass(frozen=True, repr=False)(cls)


def _plain(value: Any) -> Any:
    """Lists and arrays as tuples of Python numbers, so that an op can be hashed and printed."""
    if hasattr(value, "tolist") and not isinstance(value, type):
        value = value.tolist()
    return tuple(map(_plain, value)) if isinstance(value, list | tuple) else value


@op
class Op:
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
    def writes(self) -> str | None:
        """A key that it puts in the batch."""
        return None

    def check_inputs(self, inputs: Inputs) -> None:
        """Raises, as a loader is built, if the op cannot work where it stands."""

    def __repr__(self) -> str:
        return description.as_code(self)


class HostOp(Op, abc.ABC):
    @abc.abstractmethod
    def apply(self, image: Pixels, draws: Draws) -> Pixels:
        """One image, transformed. `draws` has shape (self.draws,). `image` is left as it is."""

    def _apply_to_element(self, element: Any, draws: Draws) -> Any:
        if isinstance(element, Mapping):
            return {**element, "image": self._apply_to_element(element["image"], draws)}
        image = np.asarray(element)
        result = self.apply(with_channels(image), draws)
        return result[..., 0] if image.ndim == 2 else result


class Deterministic(HostOp, grain.transforms.Map):
    def map(self, element: Any) -> Any:
        return self._apply_to_element(element, np.empty(0))


class Random(HostOp, grain.transforms.RandomMap):
    def random_map(self, element: Any, rng: np.random.Generator) -> Any:
        return self._apply_to_element(element, rng.random(self.draws))


class GeometryOp(HostOp):
    """Changes only the plan of what to decode, for many images at once.

    It declares what its plan does, which decides the ops that can share one window with it.
    """

    resamples: ClassVar[bool] = False
    only_flips: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        # The size that another plan gives says nothing of this one.
        plans = {base.plan for base in cls.__mro__ if issubclass(base, GeometryOp)}
        if len(plans - {GeometryOp.plan}) > 1 and "fixed_size" not in vars(cls):
            cls.fixed_size = GeometryOp.fixed_size  # type: ignore[method-assign]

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

    def apply(self, image: Pixels, draws: Draws) -> Pixels:
        whole = Window.whole(np.array([image.shape[:2]]))
        return rendered(self.plan(whole, draws[None]), image)


class SizedOp(GeometryOp):
    """Gives every image its `size`."""

    size: Size

    @property
    def fixed_size(self) -> tuple[int, int] | None:
        return pair(self.size)


class DeviceBatch(NamedTuple):
    """A global batch on a mesh whose axes are all automatic."""

    image: jax.Array
    label: jax.Array | None
    mask: jax.Array
    rows: jax.sharding.NamedSharding
    class_count: int | None


class DeviceOp(Op, abc.ABC):
    mixes: ClassVar[bool] = False  # whether it moves labels between rows

    def check_inputs(self, inputs: Inputs) -> None:
        if self.mixes and inputs.views > 1:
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


def pair(size: T | tuple[T, T]) -> tuple[T, T]:
    return size if isinstance(size, tuple) else (size, size)


def check_size(name: str, size: Any, minimum: int = 1) -> None:
    if len(pair(size)) != 2:
        raise ValueError(f"{name} must be one number or (height, width), not {size!r}")
    for side in pair(size):
        checks.integer(name, side, minimum)


def check_fill(fill: Any) -> None:
    for level in fill if isinstance(fill, tuple) else (fill,):
        if checks.integer("fill", level, 0) > 255:
            raise ValueError(f"fill must be a level from 0 to 255, not {level}")


def check_colors(op: Op, image: Pixels) -> None:
    if image.dtype != np.uint8 or image.shape[2] not in (1, 3):
        raise ValueError(f"{op} needs uint8 grey or RGB images, not {image.dtype}{image.shape}")
