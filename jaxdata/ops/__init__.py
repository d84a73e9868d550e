"""Ops, which transform a `Loader`'s images: crops, resizes, colour changes, mixing and more.

In a list, host ops come first. They work on one example at a time, and neighbouring crops, resizes
and flips are joined, so that only the pixels that are needed are decoded. Device ops, such as
`Normalize` and `Mixup`, follow and work on the global batch. A size is one number, or
(height, width). To write an op, see `jaxdata.ops.base`.

Host ops are also Grain transforms. Their `map`, or `random_map` if they are random, takes an image
or a dict that has an "image".

Example:
    >>> import jaxdata as jd
    >>> from jaxdata import ops
    >>> recipe = [ops.RandomResizedCrop(32), ops.RandomFlip(), ops.Normalize(0.5, 0.5)]
    >>> batch = jd.Loader(jd.load("photos/train"), recipe, batch_size=8, shuffle=True)[0]
    >>> batch["image"].shape, batch["image"].dtype
    ((8, 32, 32, 3), dtype('float32'))
"""

from jaxdata.ops.apply import Apply
from jaxdata.ops.choice import RandomApply, RandomChoice
from jaxdata.ops.color import ColorJitter, GaussianBlur, RandomGrayscale, RandomSolarize
from jaxdata.ops.convert import Cast, Flatten, Normalize, OneHot
from jaxdata.ops.erasing import RandomErasing
from jaxdata.ops.frames import CenterFrames, Of, RandomFrames, UniformFrames
from jaxdata.ops.geometry import (
    CenterCrop,
    CenterFractionCrop,
    PadToSize,
    RandomCrop,
    RandomFlip,
    RandomFractionCrop,
    RandomResize,
    RandomVerticalFlip,
    Resize,
    ResizeToCover,
    ResizeToFit,
)
from jaxdata.ops.mixing import CutMix, Mixup
from jaxdata.ops.patches import Patchify, ResizeToPatches
from jaxdata.ops.randaugment import RandAugment, TrivialAugment
from jaxdata.ops.resized_crop import RandomDistortedCrop, RandomResizedCrop
from jaxdata.ops.views import Views
from jaxdata.ops.warps import RandomAffine, RandomQuarterTurn

__all__ = [
    "Apply",
    "Cast",
    "CenterCrop",
    "CenterFractionCrop",
    "CenterFrames",
    "ColorJitter",
    "CutMix",
    "Flatten",
    "GaussianBlur",
    "Mixup",
    "Normalize",
    "Of",
    "OneHot",
    "PadToSize",
    "Patchify",
    "RandAugment",
    "RandomAffine",
    "RandomApply",
    "RandomChoice",
    "RandomCrop",
    "RandomDistortedCrop",
    "RandomErasing",
    "RandomFlip",
    "RandomFractionCrop",
    "RandomFrames",
    "RandomGrayscale",
    "RandomQuarterTurn",
    "RandomResize",
    "RandomResizedCrop",
    "RandomSolarize",
    "RandomVerticalFlip",
    "Resize",
    "ResizeToCover",
    "ResizeToFit",
    "ResizeToPatches",
    "TrivialAugment",
    "UniformFrames",
    "Views",
]
