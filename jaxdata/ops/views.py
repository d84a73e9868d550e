"""Several views from one list of ops."""

from __future__ import annotations

import numpy as np

from jaxdata import keys
from jaxdata.keys import Keys
from jaxdata.ops.base import Inputs, Op, check_is_first, op
from jaxdata.ops.frames import FramesOp, Of
from jaxdata.system import checks


@op
class Views(Op):
    """Runs the rest of its list several times on each image, and stacks the results.

    It is the first op of its list. Each result has draws of its own, and all come from one decode.
    Images are then (rows, count, height, width, channels). Masks and boxes get that axis too.

    Example:
        >>> import jaxdata as jd
        >>> from jaxdata import ops
        >>> recipe = [ops.Views(2), ops.RandomResizedCrop(32), ops.RandomFlip()]
        >>> batch = jd.Loader(jd.load("photos/train"), recipe, batch_size=8)[0]
        >>> batch["image"].shape, batch["label"].shape
        ((8, 2, 32, 32, 3), (8,))

    Args:
        count: The number of results for each image.
    """

    count: int
    honours_fields = True

    def _check(self) -> None:
        checks.integer("count", self.count)

    def check_inputs(self, inputs: Inputs) -> None:
        check_is_first(self, inputs, but_for=(Of, FramesOp))

    def keys_of_copies(self, row_keys: Keys) -> Keys:
        """Returns `count` keys for each row. A higher count leaves the first ones as they are."""
        return keys.at(row_keys[:, None], np.arange(self.count)).ravel()
