"""RandAugment (Cubuk et al., arXiv:1909.13719), as torchvision and timm each define it."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import NamedTuple

from jaxdata.imaging import adjust
from jaxdata.imaging.pixels import Pixels
from jaxdata.imaging.window import Fill
from jaxdata.keys import Draws
from jaxdata.ops.base import Random, check_colors, check_fill, op
from jaxdata.system import checks

# From an image and a strength in -1..1 to new pixels, or to the warp that makes them.
Change = Callable[[Pixels, float], Pixels | adjust.Affine]

_SHARED: dict[str, Change] = {
    "autocontrast": lambda image, _: adjust.autocontrast(image),
    "equalize": lambda image, _: adjust.equalize(image),
    "brightness": lambda image, s: adjust.brightness(image, 1 + 0.9 * s),
    "saturation": lambda image, s: adjust.saturation(image, 1 + 0.9 * s),
    "contrast": lambda image, s: adjust.contrast(image, 1 + 0.9 * s),
    "sharpness": lambda image, s: adjust.sharpness(image, 1 + 0.9 * s),
    "rotate": lambda image, s: adjust.rotation(image, 30 * s),
    "shear_x": lambda _, s: (1, 0.3 * s, 0, 0, 1, 0),
    "shear_y": lambda _, s: (1, 0, 0, 0.3 * s, 1, 0),
}


class Policy(NamedTuple):
    changes: dict[str, Change]
    max_magnitude: int
    probability: float  # that a change which was picked is made


POLICIES = {
    "torchvision": Policy(
        {
            **_SHARED,
            "translate_x": lambda image, s: (1, 0, int(150 / 331 * image.shape[1] * s), 0, 1, 0),
            "translate_y": lambda image, s: (1, 0, 0, 0, 1, int(150 / 331 * image.shape[0] * s)),
            "posterize": lambda image, s: adjust.posterize(image, 8 - round(4 * abs(s))),
            "solarize": lambda image, s: adjust.solarize(image, round(255 * (1 - abs(s)), 6)),
            "identity": lambda image, _: image,
        },
        max_magnitude=30,
        probability=1.0,
    ),
    "timm": Policy(
        {
            **_SHARED,
            "translate_x": lambda image, s: (1, 0, 0.45 * image.shape[1] * s, 0, 1, 0),
            "translate_y": lambda image, s: (1, 0, 0, 0, 1, 0.45 * image.shape[0] * s),
            "posterize": lambda image, s: adjust.posterize(image, 4 - int(4 * abs(s))),
            "solarize": lambda image, s: adjust.solarize(image, 256 - int(256 * abs(s))),
            "solarize_add": lambda image, s: adjust.solarize_add(image, int(110 * abs(s))),
            "invert": lambda image, _: adjust.invert(image),
        },
        max_magnitude=10,
        probability=0.5,
    ),
}

_DRAWS_FOR_EACH = 4
_NORMAL = statistics.NormalDist()


@op
class RandAugment(Random):
    """Makes `num_ops` changes, each picked at random, at a strength set by `magnitude`.

    With `policy="torchvision"`, magnitudes go up to 30. With `policy="timm"` they go up to 10,
    and each change is made half of the time: timm's `rand-m7-mstd0.5-inc1` is
    `RandAugment(2, 7, magnitude_std=0.5, policy="timm")`.
    """

    num_ops: int = 2
    magnitude: float = 9
    _: KW_ONLY
    magnitude_std: float = 0
    policy: str = "torchvision"
    interpolation: str = "nearest"
    fill: Fill = 0

    def _check(self) -> None:
        checks.integer("num_ops", self.num_ops, 0)
        checks.one_of("policy", self.policy, POLICIES)
        checks.number("magnitude", self.magnitude, 0, POLICIES[self.policy].max_magnitude)
        checks.number("magnitude_std", self.magnitude_std)
        checks.one_of("interpolation", self.interpolation, adjust.WARP_INTERPOLATIONS)
        check_fill(self.fill)

    @property
    def draws(self) -> int:
        return _DRAWS_FOR_EACH * self.num_ops

    def apply(self, image: Pixels, draws: Draws) -> Pixels:
        check_colors(self, image)
        changes, max_magnitude, probability = POLICIES[self.policy]
        for pick, chance, sign, spread in draws.reshape(-1, _DRAWS_FOR_EACH).tolist():
            if chance >= probability:
                continue
            magnitude = self.magnitude + self.magnitude_std * _NORMAL.inv_cdf(spread or 0.5)
            strength = min(max(magnitude / max_magnitude, 0), 1)
            change = list(changes.values())[int(pick * len(changes))]
            result = change(image, strength if sign < 0.5 else -strength)
            if isinstance(result, tuple):
                result = adjust.warp(image, result, self.interpolation, self.fill)
            image = result
        return image
