"""A random choice between ops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from jaxdata.imaging.pixels import Pixels
from jaxdata.keys import Draws
from jaxdata.ops.base import (
    ON_DEVICE,
    ON_HOST,
    DeviceBatch,
    DeviceOp,
    HostOp,
    Inputs,
    Op,
    Random,
    op,
)
from jaxdata.ops.convert import Cast, Normalize, batch_labels
from jaxdata.system import checks


@op
class RandomChoice(Random, DeviceOp):
    """Runs one of `ops`, with chances in proportion to `weights`. `None` does nothing.

    Device ops are chosen for each batch, and host ops for each example.
    """

    ops: Sequence[Op | None]
    _: KW_ONLY
    weights: Sequence[float] | None = None

    def _check(self) -> None:
        if not isinstance(self.ops, tuple) or not all(isinstance(o, Op | None) for o in self.ops):
            raise TypeError(f"RandomChoice takes a list of jaxdata's ops, not {self.ops!r}")
        if not all(isinstance(option, HostOp | DeviceOp) for option in self._options):
            raise TypeError(f"{self} chooses between ops on images; use a Grain RandomMap instead")
        stages = {option.stage for option in self._options}
        if stages not in ({ON_HOST}, {ON_DEVICE}):
            raise ValueError(f"{self} needs ops that all run on the host, or all on the device")
        if any(isinstance(option, Normalize | Cast) for option in self.ops):
            raise ValueError(f"{self} would change the images' type from batch to batch")
        if self.weights is not None:
            total = sum(checks.number("weights", weight) for weight in self.weights)
            if len(self.weights) != len(self.ops) or not total:
                raise ValueError("weights needs one number for each op, and one above 0")

    @property
    def _options(self) -> list[Any]:
        return [option for option in self.ops if option is not None]

    @property
    def stage(self) -> int:
        return int(self._options[0].stage)

    @property
    def draws(self) -> int:
        return 1 + int(max(option.draws for option in self._options))

    @property
    def needs_labels(self) -> bool:
        return any(option.needs_labels for option in self._options)

    @property
    def class_count(self) -> int | None:
        return next(filter(None, (option.class_count for option in self._options)), None)

    def check_inputs(self, inputs: Inputs) -> None:
        for option in self._options:
            option.check_inputs(inputs)

    def _pick(self, draw: float) -> Any:
        totals = np.cumsum(self.weights or [1] * len(self.ops))
        return self.ops[int(np.searchsorted(totals, draw * totals[-1], side="right"))]

    def apply(self, image: Pixels, draws: Draws) -> Pixels:
        if self.stage != ON_HOST:
            raise TypeError(f"{self} runs on the device, so it works only in a Loader")
        chosen = self._pick(draws[0])
        return image if chosen is None else chosen.apply(image, draws[1 : 1 + chosen.draws])

    def apply_to_batch(self, batch: DeviceBatch, draws: Draws) -> DeviceBatch:
        if self.needs_labels:  # so that labels have one shape, whichever op is picked
            batch = batch._replace(label=batch_labels(self, batch))
        chosen = self._pick(draws[0, 0])
        if chosen is None:
            return batch
        result: DeviceBatch = chosen.apply_to_batch(batch, draws[:, 1 : 1 + chosen.draws])
        return result

    def __repr__(self) -> str:
        weights = "" if self.weights is None else f", weights={list(self.weights)}"
        return f"RandomChoice({list(self.ops)}{weights})"
