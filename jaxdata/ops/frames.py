"""Ops that choose what a view is made from, before anything is decoded."""

from __future__ import annotations

import abc
from typing import ClassVar

import numpy as np

from jaxdata import keys
from jaxdata.keys import Draws, Integers
from jaxdata.ops.base import Inputs, Op, op
from jaxdata.system import checks

FRAME_INDEX = "frame_index"


@op
class Of(Op):
    """First in a list, it makes the view from an independent image, such as another camera's.

    `key` is that of a `fields.Image(..., follows=False)`. Masks and boxes stay with the main image.
    """

    key: str
    honours_fields = True

    def check_inputs(self, inputs: Inputs) -> None:
        if not all(isinstance(one, FramesOp) for one in inputs.earlier):
            raise ValueError(f"{self} must be the first of its list")


@op
class FramesOp(Op, abc.ABC):
    """Chooses the frames of a clip, for all of a loader's views and fields."""

    count: int
    honours_fields = True
    needs_image: ClassVar[bool] = False

    def _check(self) -> None:
        checks.integer("count", self.count)

    def check_inputs(self, inputs: Inputs) -> None:
        if not all(isinstance(one, Of) for one in inputs.earlier):
            raise ValueError(f"{self} must be the first of its list")

    def choose(self, lengths: Integers, draws: Draws) -> Integers:
        """A row of frames for clips of each of these lengths. A short one repeats its last."""
        return np.minimum(self._numbers(lengths[:, None], draws), lengths[:, None] - 1)

    @abc.abstractmethod
    def _numbers(self, lengths: Integers, draws: Draws) -> Integers: ...


@op
class CenterFrames(FramesOp):
    """Takes `count` frames, `stride` apart, from the middle of a clip."""

    stride: int = 1

    def _check(self) -> None:
        super()._check()
        checks.integer("stride", self.stride)

    def _numbers(self, lengths: Integers, draws: Draws) -> Integers:
        steps = np.arange(self.count) * self.stride
        return self._start(np.maximum(lengths - 1 - steps[-1], 0), draws) + steps

    def _start(self, slack: Integers, draws: Draws) -> Integers:
        return slack // 2


class RandomFrames(CenterFrames):
    """Takes `count` frames, `stride` apart, from anywhere in a clip."""

    draws = 1

    def _start(self, slack: Integers, draws: Draws) -> Integers:
        return keys.below(draws, slack + 1)


class UniformFrames(FramesOp):
    """Takes `count` frames, spread evenly from a clip's first to its last."""

    def _numbers(self, lengths: Integers, draws: Draws) -> Integers:
        last = np.maximum(lengths, self.count) - 1
        return np.arange(self.count) * last // max(self.count - 1, 1)
