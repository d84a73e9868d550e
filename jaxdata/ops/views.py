"""Several views from one list of ops."""

from __future__ import annotations

import numpy as np

from jaxdata import keys
from jaxdata.keys import Keys
from jaxdata.ops.base import Inputs, Op, op
from jaxdata.ops.frames import FramesOp, Of
from jaxdata.system import checks


@op
class Views(Op):
    """First in a list, it runs the rest `count` times from one decode, each with draws of its own.

    Images are then (rows, count, height, width, channels). Masks and boxes get that axis too.
    """

    count: int
    honours_fields = True

    def _check(self) -> None:
        checks.integer("count", self.count)

    def check_inputs(self, inputs: Inputs) -> None:
        if not all(isinstance(one, Of | FramesOp) for one in inputs.earlier):
            raise ValueError(f"{self} must be the first of its list")

    def keys_of_copies(self, row_keys: Keys) -> Keys:
        """`count` for each row, so that more views change none of the first."""
        return keys.at(row_keys[:, None], np.arange(self.count)).ravel()
