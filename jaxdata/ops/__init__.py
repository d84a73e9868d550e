"""Transforms for a `Loader`. Those that run on the host also work in any Grain pipeline."""

from jaxdata.ops.apply import Apply
from jaxdata.ops.choice import RandomChoice
from jaxdata.ops.color import ColorJitter
from jaxdata.ops.convert import Cast, Flatten, Normalize, OneHot
from jaxdata.ops.erasing import RandomErasing
from jaxdata.ops.geometry import (
    CenterCrop,
    CenterFractionCrop,
    RandomCrop,
    RandomFlip,
    RandomFractionCrop,
    RandomResize,
    RandomVerticalFlip,
    Resize,
)
from jaxdata.ops.mixing import CutMix, Mixup
from jaxdata.ops.randaugment import RandAugment
from jaxdata.ops.resized_crop import RandomDistortedCrop, RandomResizedCrop

__all__ = [
    "Apply",
    "Cast",
    "CenterCrop",
    "CenterFractionCrop",
    "ColorJitter",
    "CutMix",
    "Flatten",
    "Mixup",
    "Normalize",
    "OneHot",
    "RandAugment",
    "RandomChoice",
    "RandomCrop",
    "RandomDistortedCrop",
    "RandomErasing",
    "RandomFlip",
    "RandomFractionCrop",
    "RandomResize",
    "RandomResizedCrop",
    "RandomVerticalFlip",
    "Resize",
]
