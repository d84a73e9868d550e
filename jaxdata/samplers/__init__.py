"""Samplers, which give a `Loader`'s batches another order: by aspect ratio, or by class.

`Loader(sampler=)` takes one of these, or a function from an epoch to that epoch's indices. A
sampler decides the whole order, so it cannot go with `shuffle_buffer`, `weights`, `repeats` or a
mixture.

Example:
    >>> import numpy as np
    >>> import jaxdata as jd
    >>> source = jd.ArraySource(np.zeros((16, 4, 4), np.uint8))
    >>> loader = jd.Loader(source, batch_size=8, sampler=lambda epoch: range(epoch, 16, 2))
    >>> [batch["index"].tolist() for batch in loader.epoch(1)]
    [[1, 3, 5, 7, 9, 11, 13, 15]]
"""

from jaxdata.samplers.buckets import Buckets
from jaxdata.samplers.classes import Classes

__all__ = ["Buckets", "Classes"]
