"""Weights for drawing examples with replacement."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt


def cumulative_weights(weights: npt.ArrayLike, count: int) -> npt.NDArray[np.float64]:
    values = np.asarray(weights, np.float64)
    if values.shape != (count,):
        raise ValueError(f"weights needs one number for each of {count} examples: {values.shape}")
    if not (np.isfinite(values).all() and values.min() >= 0 and values.max() > 0):
        raise ValueError("weights must be finite and not negative, and one must be above 0")
    return np.cumsum(values / values.max())


def balanced_weights(labels: npt.NDArray[np.int32] | None) -> npt.NDArray[np.float64]:
    """Weights under which each class that has examples is equally likely."""
    if labels is None or labels.ndim != 1:
        raise ValueError(
            'weights="balanced" needs exactly one label for each example; '
            "pass one weight for each example instead"
        )
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return 1.0 / counts[classes]
