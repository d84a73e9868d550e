"""Ops that choose what a view is made from, before anything is decoded."""

from __future__ import annotations

import abc
from typing import ClassVar

import numpy as np

from jaxdata import keys
from jaxdata.keys import Draws, Integers
from jaxdata.ops.base import Inputs, Op, check_is_first, op
from jaxdata.system import checks

FRAME_INDEX = "frame_index"


@op
class Of(Op):
    """Makes a view from another image of the example, such as a second camera's.

    It is the first op of its list. Masks and boxes stay with the main image.

    Example:
        >>> import numpy as np
        >>> import jaxdata as jd
        >>> from jaxdata import fields, ops
        >>> main, wrist = np.zeros((8, 48, 48, 3), np.uint8), np.zeros((8, 20, 30, 3), np.uint8)
        >>> source = jd.ArraySource(main, fields={"wrist": fields.Image(wrist, follows=False)})
        >>> views = {"image": [ops.CenterCrop(32)], "wrist": [ops.Of("wrist"), ops.Resize(10)]}
        >>> batch = jd.Loader(source, views, batch_size=8)[0]
        >>> batch["image"].shape, batch["wrist"].shape
        ((8, 32, 32, 3), (8, 10, 15, 3))

    Args:
        key: The key of a `fields.Image(..., follows=False)`.
    """

    key: str
    honours_fields = True

    def check_inputs(self, inputs: Inputs) -> None:
        check_is_first(self, inputs, but_for=(FramesOp,))


@op
class FramesOp(Op, abc.ABC):
    """An op that chooses the frames of a clip, for all of a loader's views and fields."""

    count: int
    honours_fields = True
    needs_image: ClassVar[bool] = False

    def _check(self) -> None:
        checks.integer("count", self.count)

    def check_inputs(self, inputs: Inputs) -> None:
        check_is_first(self, inputs, but_for=(Of,))

    def choose(self, lengths: Integers, draws: Draws) -> Integers:
        """Returns `count` frame numbers for each clip's length. A short clip repeats its last."""
        return np.minimum(self._frames(lengths[:, None], draws), lengths[:, None] - 1)

    @abc.abstractmethod
    def _frames(self, lengths: Integers, draws: Draws) -> Integers:
        """The frames for a column of lengths. They may lie past the end of a short clip."""


@op
class CenterFrames(FramesOp):
    """Takes evenly spaced frames from the middle of a clip.

    It is the first op of its list. A clip that is too short repeats its last frame.

    Example:
        >>> import numpy as np
        >>> import jaxdata as jd
        >>> from jaxdata import ops
        >>> frames = jd.ArraySource(np.zeros((80, 6, 6, 3), np.uint8))
        >>> clips = jd.clips(frames, np.arange(80) // 10)
        >>> batch = jd.Loader(clips, [ops.CenterFrames(3, stride=2)], batch_size=8)[0]
        >>> batch["image"].shape, batch["frame_index"].tolist()[0]
        ((8, 3, 6, 6, 3), [2, 4, 6])

    Args:
        count: The number of frames to take.
        stride: The distance from each to the next, in frames.
    """

    stride: int = 1

    def _check(self) -> None:
        super()._check()
        checks.integer("stride", self.stride)

    def _frames(self, lengths: Integers, draws: Draws) -> Integers:
        steps = np.arange(self.count) * self.stride
        return self._start(np.maximum(lengths - 1 - steps[-1], 0), draws) + steps

    def _start(self, slack: Integers, draws: Draws) -> Integers:
        return slack // 2


class RandomFrames(CenterFrames):
    """Takes evenly spaced frames from a random place in a clip.

    It is the first op of its list. A clip that is too short repeats its last frame.

    Example:
        >>> import numpy as np
        >>> import jaxdata as jd
        >>> from jaxdata import ops
        >>> frames = jd.ArraySource(np.zeros((80, 6, 6, 3), np.uint8))
        >>> clips = jd.clips(frames, np.arange(80) // 10)
        >>> batch = jd.Loader(clips, [ops.RandomFrames(3, stride=2)], batch_size=8)[0]
        >>> batch["frame_index"].tolist()[:3]
        [[4, 6, 8], [5, 7, 9], [3, 5, 7]]

    Args:
        count: The number of frames to take.
        stride: The distance from each to the next, in frames.
    """

    draws = 1

    def _start(self, slack: Integers, draws: Draws) -> Integers:
        return keys.below(draws, slack + 1)


class UniformFrames(FramesOp):
    """Takes frames that are spread evenly from a clip's first to its last.

    It is the first op of its list. A clip that is too short repeats its last frame.

    Example:
        >>> import numpy as np
        >>> import jaxdata as jd
        >>> from jaxdata import ops
        >>> frames = jd.ArraySource(np.zeros((80, 6, 6, 3), np.uint8))
        >>> clips = jd.clips(frames, np.arange(80) // 10)
        >>> jd.Loader(clips, [ops.UniformFrames(4)], batch_size=8)[0]["frame_index"].tolist()[0]
        [0, 3, 6, 9]

    Args:
        count: The number of frames to take.
    """

    def _frames(self, lengths: Integers, draws: Draws) -> Integers:
        last = np.maximum(lengths, self.count) - 1
        return np.arange(self.count) * last // max(self.count - 1, 1)
