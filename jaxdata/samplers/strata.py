"""Examples grouped by class, and a seeded share of each class. Neither sorts all the examples."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from jaxdata import keys
from jaxdata.keys import Flags, Integers

_CHUNK = 1 << 18
_MAX_COUNTED_RANGE = 1 << 22
# How far a count of low keys may stray, in square roots of its class's size. By Hoeffding's bound,
# it strays further once in 10^21.
_MARGIN = 5


class Strata(NamedTuple):
    """Examples grouped by class, without the classes that have none."""

    classes: npt.NDArray[Any]  # each example's class, numbered in the order of the labels
    sizes: Integers  # the examples in each class

    @classmethod
    def of(cls, labels: npt.NDArray[np.int32]) -> Strata:
        lowest, highest = int(labels.min()), int(labels.max())
        if highest - lowest > _MAX_COUNTED_RANGE:
            return cls(*np.unique(labels, return_inverse=True, return_counts=True)[1:])
        counts = np.bincount(shifted := labels - lowest)
        return cls((np.cumsum(counts > 0, dtype=np.int32) - 1)[shifted], counts[counts > 0])

    def share(self, count: int, key: np.uint64) -> Flags:
        """A mask of `count` examples, with each class in proportion: those with its lowest keys."""
        # Each class gets its whole share, and the largest remainders get what is left.
        quotas, remainders = np.divmod(self.sizes * count, len(self.classes))
        ties = keys.at(~key, np.arange(len(self.sizes)))
        quotas[np.lexsort((ties, -remainders))[: count - quotas.sum()]] += 1

        # Keys are uniform, so only those near a class's quantile need to be ranked.
        low, high = (
            (quotas + side * _MARGIN * np.sqrt(self.sizes)) / self.sizes * 2.0**64
            for side in (-1, 1)
        )
        chosen, near = np.zeros(len(self.classes), np.bool_), []
        for start in range(0, len(chosen), _CHUNK):
            classes = self.classes[start : start + _CHUNK]
            draws = keys.at(key, np.arange(start, start + len(classes))).astype(np.float64)
            chosen[start : start + _CHUNK] = is_sure = draws < low[classes]
            quotas -= np.bincount(classes[is_sure], minlength=len(quotas))
            near.append(start + np.flatnonzero(~is_sure & (draws <= high[classes])))
        ranked = np.concatenate(near)
        ranked = ranked[np.lexsort((keys.at(key, ranked), self.classes[ranked]))]
        classes = self.classes[ranked]
        chosen[ranked] = np.arange(len(ranked)) - classes.searchsorted(classes) < quotas[classes]
        return chosen
