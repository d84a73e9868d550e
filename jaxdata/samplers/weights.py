"""Weights for drawing examples with replacement."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt

from jaxdata.samplers.strata import Strata


def cumulative_weights(weights: npt.ArrayLike, count: int) -> npt.NDArray[np.float64]:
    """The running totals of a user's weights, which it checks."""
    values = np.asarray(weights, np.float64)
    if values.shape != (count,):
        raise ValueError(f"weights needs one number for each of {count} examples: {values.shape}")
    if not (np.isfinite(values).all() and values.min() >= 0 and values.max() > 0):
        raise ValueError("weights must be finite and not negative, and one must be above 0")
    values = values / values.max()
    return np.cumsum(values, out=values)


def balanced_weights(labels: npt.NDArray[np.int32] | None, unknown: int) -> npt.NDArray[np.float64]:
    """Weights under which each class that has examples is equally likely.

    Examples with the label `unknown` are drawn as often as the average one.
    """
    if labels is None:
        raise ValueError(
            'weights="balanced" needs exactly one label for each example; '
            "pass one weight for each example instead"
        )
    classes, sizes = Strata.of(labels)
    weights = 1.0 / sizes
    if labels.min() == unknown and len(sizes) > 1:
        weights[0] = (len(sizes) - 1) / sizes[1:].sum()
    return weights[classes]
