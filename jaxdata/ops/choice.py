"""Ops that run other ops by chance."""

from __future__ import annotations

import abc
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np

from jaxdata.fields.base import Example
from jaxdata.fields.spatial import SpatialFields
from jaxdata.imaging.pixels import Pixels
from jaxdata.keys import Draws
from jaxdata.ops.base import (
    ANYWHERE,
    ON_DEVICE,
    ON_HOST,
    DeviceBatch,
    DeviceOp,
    Inputs,
    Op,
    Random,
    as_tuple,
    check_is_op,
    draws_of,
    for_bgr,
    op,
    stage_of,
)
from jaxdata.ops.convert import Cast, Normalize, batch_labels
from jaxdata.ops.frames import FramesOp, Of
from jaxdata.ops.patches import Patchify
from jaxdata.ops.running import run_op
from jaxdata.ops.views import Views
from jaxdata.system import checks

_Branch = tuple[Any, ...]


class _Branching(Random, DeviceOp):
    """An op that runs one of several lists of ops, its branches, on the host or on the device.

    Its first draw picks the branch, whose ops then take the other draws in turn.
    """

    honours_fields = True
    ops: Sequence[Any]

    @property
    @abc.abstractmethod
    def _branches(self) -> list[_Branch]: ...

    @abc.abstractmethod
    def _pick(self, draw: float) -> _Branch: ...

    def _check(self) -> None:
        for one in self.nested_ops:
            check_is_op(one)
        stages = set(map(stage_of, self.nested_ops))
        if not stages or not (stages <= {ON_HOST, ANYWHERE} or stages == {ON_DEVICE}):
            raise ValueError(f"{self} needs ops that all run on the host, or all on the device")
        if any(
            isinstance(one, Normalize | Cast | Views | Patchify | Of | FramesOp)
            for one in self.nested_ops
        ):
            raise ValueError(f"{self} would change the images' type or axes from batch to batch")

    @property
    def nested_ops(self) -> list[Any]:
        return [one for branch in self._branches for one in branch]

    @functools.cached_property
    def stage(self) -> int:
        return max(map(stage_of, self.nested_ops))

    @property
    def sees_image(self) -> bool:
        return any(not isinstance(one, Op) or one.sees_image for one in self.nested_ops)

    @functools.cached_property
    def draws(self) -> int:
        return 1 + max(sum(map(draws_of, branch)) for branch in self._branches)

    @property
    def needs_labels(self) -> bool:
        return any(one.needs_labels for one in self.nested_ops)

    @property
    def class_count(self) -> int | None:
        return next(filter(None, (one.class_count for one in self.nested_ops)), None)

    def check_inputs(self, inputs: Inputs) -> None:
        for one in self.nested_ops:
            if isinstance(one, Op):
                one.check_inputs(inputs)

    def for_bgr(self) -> Self:
        return dataclasses.replace(self, ops=for_bgr(self.ops))  # type: ignore[call-arg]

    def _picked(self, draws: Draws) -> Iterator[tuple[Any, Draws]]:
        """Yields each op of the branch that `draws` pick, with its own share of them."""
        end = 1
        for one in self._pick(draws.flat[0]):
            yield one, draws[..., end : (end := end + draws_of(one))]

    def apply(self, image: Pixels, draws: Draws) -> Pixels:
        result: Pixels = self.apply_to_example({"image": image}, draws, {})["image"]
        return result

    def apply_to_example(self, example: Example, draws: Draws, fields: SpatialFields) -> Example:
        if self.stage == ON_DEVICE:
            raise TypeError(f"{self} runs on the device, so it works only in a Loader")
        for one, own in self._picked(draws):
            example = run_op(one, example, own, fields)
        return example

    def apply_to_batch(self, batch: DeviceBatch, draws: Draws) -> DeviceBatch:
        if self.needs_labels:  # so that labels have one shape, whichever op is picked
            batch = batch._replace(label=batch_labels(self, batch))
        for one, own in self._picked(draws):
            batch = one.apply_to_batch(batch, own)
        return batch


@op
class RandomChoice(_Branching):
    """Runs one of several ops, chosen at random.

    The choice is made for each example among host ops, and for each batch among device ops. The two
    kinds cannot be mixed, and no op may change the images' type or axes.

    Example:
        >>> import numpy as np
        >>> import jaxdata as jd
        >>> from jaxdata import ops
        >>> source = jd.ArraySource(np.full((64, 4, 4), 100, np.uint8))
        >>> darker, lighter = ops.ColorJitter((0.5, 0.5)), ops.ColorJitter((2, 2))
        >>> choice = ops.RandomChoice([darker, lighter, None], weights=[1, 1, 2])
        >>> np.unique(jd.Loader(source, [choice], batch_size=64)[0]["image"]).tolist()
        [50, 100, 200]

    Args:
        ops: The options. Each is an op, a Grain transform, a list of those, or None to do nothing.
        weights: A number for each option, to which its chance is proportional. By default all
            are equally likely.
    """

    ops: Sequence[Any]
    _: KW_ONLY
    weights: Sequence[float] | None = None

    def _check(self) -> None:
        if not isinstance(self.ops, tuple):
            raise TypeError(f"RandomChoice takes a list of ops, not {self.ops!r}")
        super()._check()
        if self.weights is not None:
            total = sum(checks.number("weights", weight) for weight in self.weights)
            if len(self.weights) != len(self.ops) or not total:
                raise ValueError("weights needs one number for each op, and one above 0")

    @property
    def _branches(self) -> list[_Branch]:
        return [() if one is None else as_tuple(one) for one in self.ops]

    def _pick(self, draw: float) -> _Branch:
        totals = np.cumsum(self.weights or [1] * len(self.ops))
        return self._branches[int(np.searchsorted(totals, draw * totals[-1], side="right"))]

    def __repr__(self) -> str:
        options = [list(one) if isinstance(one, tuple) else one for one in self.ops]
        weights = "" if self.weights is None else f", weights={list(self.weights)}"
        return f"RandomChoice({options}{weights})"


@op
class RandomApply(_Branching):
    """Runs all of some ops with probability `p`, and otherwise none of them.

    That is decided for each example with host ops, and for each batch with device ops. The two
    kinds cannot be mixed, and no op may change the images' type or axes.

    Example:
        >>> import numpy as np
        >>> import jaxdata as jd
        >>> from jaxdata import ops
        >>> source = jd.ArraySource(np.full((64, 4, 4), 100, np.uint8))
        >>> sometimes = ops.RandomApply([ops.ColorJitter(brightness=(2, 2))], p=0.3)
        >>> np.unique(jd.Loader(source, [sometimes], batch_size=64)[0]["image"]).tolist()
        [100, 200]

    Args:
        ops: A list of ops or Grain transforms.
        p: The probability of running them.
    """

    ops: Sequence[Any]
    p: float = 0.5

    def _check(self) -> None:
        checks.number("p", self.p, 0, 1)
        super()._check()

    @property
    def _branches(self) -> list[_Branch]:
        return [as_tuple(self.ops)]

    def _pick(self, draw: float) -> _Branch:
        return self._branches[0] if draw < self.p else ()

    def __repr__(self) -> str:
        return f"RandomApply({self.nested_ops}, {self.p})"
