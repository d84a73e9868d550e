"""A seeded share of the examples that takes whole groups, such as patients or videos."""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt

from jaxdata import keys
from jaxdata.keys import Flags


def share_of_groups(
    groups: npt.NDArray[Any], labels: npt.NDArray[Any], count: int, key: np.uint64
) -> Flags:
    """A mask of about `count` examples in whole groups, with each class in proportion.

    A group counts as of its first example's class.
    """
    _, firsts, members, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    if len(sizes) < 2:
        raise ValueError("all examples are of one group, which cannot be on both sides")
    _, classes = np.unique(labels[firsts], return_inverse=True)
    order = np.lexsort((keys.at(key, np.arange(len(sizes))), classes))
    classes, ordered = classes[order], sizes[order]
    before, totals = ordered.cumsum() - ordered, np.bincount(classes, ordered)
    # How far through its class each group's middle lies. Those that come first are taken.
    shares = (before - before[classes.searchsorted(classes)] + ordered / 2) / totals[classes]
    order = order[np.lexsort((keys.at(~key, order), shares))]
    taken = np.abs(sizes[order].cumsum()[:-1] - count).argmin() + 1
    return np.isin(members, order[:taken])
