"""Prints how many megabytes a batch of very thin images adds to the process's peak."""

import resource

import numpy as np

import jaxdata as jd
from jaxdata import ops


def peak_after(width):
    images = [np.full((1, width, 3), 77, np.uint8)] * 2
    batch = jd.Loader(images, [ops.Resize(256), ops.RandomCrop(224, padding=4)], batch_size=2)[0]
    assert (batch["image"][:, 4:-4, 4:-4] == 77).all()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


before = peak_after(2)
print(peak_after(5000) - before)
