"""Runs an op, or a user's Grain transform, on one example."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import grain
import numpy as np

from jaxdata import keys
from jaxdata.fields.base import Example
from jaxdata.fields.spatial import SpatialFields, check_fit, moving_keys
from jaxdata.fields.to_original import TO_ORIGINAL, check_moved
from jaxdata.imaging.pixels import with_channels
from jaxdata.keys import Draws
from jaxdata.ops.base import HostOp


def run_op(op: Any, example: Example, draws: Draws, fields: SpatialFields) -> Example:
    """Returns the example after `op`. What a user's transform returns is checked first."""
    if isinstance(op, HostOp):
        return op.apply_to_example(example, draws, fields)
    before = dict(example)
    try:
        if isinstance(op, grain.transforms.RandomMap):
            bits = np.random.Philox(key=keys.below(draws, 2**53).astype(np.uint64))
            result = op.random_map(example, np.random.Generator(bits))
        else:
            result = op.map(example)
    except StopIteration as error:  # left as it is, this would end the epoch
        raise RuntimeError(f"{type(op).__name__} raised StopIteration") from error
    if "image" in before and not (isinstance(result, dict) and "image" in result):
        raise TypeError(f"{type(op).__name__} must return a dict that has an 'image'")
    if not isinstance(result, Mapping):
        raise TypeError(f"{type(op).__name__} must return a dict, not {result!r:.80}")
    # New arrays are copied, since a transform may overwrite its result when it is called again.
    example = {
        key: value.copy()
        if isinstance(value, np.ndarray) and value is not before.get(key)
        else value
        for key, value in result.items()
    }
    if "image" in example:
        example["image"] = with_channels(np.asarray(example["image"]))
    for key in moving_keys(fields):
        if key in before:  # a Grain pipeline may have dropped the labels of boxes
            example[key] = np.asanyarray(example.get(key, before[key]))
    if "image" in example:
        check_fit(fields, example, f"after {type(op).__name__}")
        if TO_ORIGINAL in fields:
            check_moved(before, example, type(op).__name__)
    return example
