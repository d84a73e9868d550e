"""Transforms for a `Loader`. Those that run on the host also work in any Grain pipeline."""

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
