"""RandAugment (Cubuk et al., arXiv:1909.13719), as torchvision and timm each define it, and
TrivialAugment (Müller and Hutter, arXiv:2103.10158)."""

from __future__ import annotations

import abc
import statistics
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY
from typing import NamedTuple

from jaxdata.imaging import adjust
from jaxdata.imaging.pixels import Extent, Pixels
from jaxdata.imaging.warp import Affine, Warp, rotation
from jaxdata.imaging.window import INTERPOLATIONS, Fill
from jaxdata.keys import Draws
from jaxdata.ops.base import ColorOp, check_colors, check_fill, op
from jaxdata.system import checks


class _Warping(NamedTuple):
    """A change that moves pixels, by the matrix for an image's size and a strength."""

    affine: Callable[[Extent, float], Affine]


# A change takes an image, or its size, and a strength from -1 to 1. Draws pick changes by their
# place in the tables below, so their order must stay.
_Change = Callable[[Pixels, float], Pixels] | _Warping


def _shared(enhance: float, degrees: float, shear: float) -> dict[str, _Change]:
    """The changes that all policies have, each reaching the given amount at full strength."""
    return {
        "autocontrast": lambda image, _: adjust.autocontrast(image),
        "equalize": lambda image, _: adjust.equalize(image),
        "brightness": lambda image, s: adjust.brightness(image, 1 + enhance * s),
        "saturation": lambda image, s: adjust.saturation(image, 1 + enhance * s),
        "contrast": lambda image, s: adjust.contrast(image, 1 + enhance * s),
        "sharpness": lambda image, s: adjust.sharpness(image, 1 + enhance * s),
        "rotate": _Warping(lambda size, s: rotation(size, degrees * s)),
        "shear_x": _Warping(lambda _, s: (1, shear * s, 0, 0, 1, 0)),
        "shear_y": _Warping(lambda _, s: (1, 0, 0, shear * s, 1, 0)),
    }


def _shifts(pixels: Callable[[int, float], float]) -> dict[str, _Change]:
    return {
        "translate_x": _Warping(lambda size, s: (1, 0, pixels(size[1], s), 0, 1, 0)),
        "translate_y": _Warping(lambda size, s: (1, 0, 0, 0, 1, pixels(size[0], s))),
    }


def _torchvision_levels(most_bits_lost: int) -> dict[str, _Change]:
    return {
        "posterize": lambda image, s: adjust.posterize(image, 8 - round(most_bits_lost * abs(s))),
        "solarize": lambda image, s: adjust.solarize(image, round(255 * (1 - abs(s)), 6)),
        "identity": lambda image, _: image,
    }


class _Policy(NamedTuple):
    changes: dict[str, _Change]
    max_magnitude: int
    probability: float  # that a change which was picked is made


_POLICIES = {
    "torchvision": _Policy(
        {
            **_shared(0.9, 30, 0.3),
            **_shifts(lambda side, s: int(150 / 331 * side * s)),
            **_torchvision_levels(4),
        },
        max_magnitude=30,
        probability=1.0,
    ),
    "timm": _Policy(
        {
            **_shared(0.9, 30, 0.3),
            **_shifts(lambda side, s: 0.45 * side * s),
            "posterize": lambda image, s: adjust.posterize(image, 4 - int(4 * abs(s))),
            "solarize": lambda image, s: adjust.solarize(image, 256 - int(256 * abs(s))),
            "solarize_add": lambda image, s: adjust.solarize_add(image, int(110 * abs(s))),
            "invert": lambda image, _: adjust.invert(image),
        },
        max_magnitude=10,
        probability=0.5,
    ),
}
_TRIVIAL = {
    **_shared(0.99, 135, 0.99),
    **_shifts(lambda _, s: int(32 * s)),
    **_torchvision_levels(6),
}

_DRAWS_PER_CHANGE = 4
_NORMAL = statistics.NormalDist()


def _picked_change(
    changes: dict[str, _Change], pick: float, sign: float, strength: float
) -> tuple[_Change, float]:
    return list(changes.values())[int(pick * len(changes))], strength if sign < 0.5 else -strength


class _Augment(ColorOp):
    interpolation: str
    fill: Fill

    def _check(self) -> None:
        checks.one_of("interpolation", self.interpolation, INTERPOLATIONS)
        check_fill(self.fill)

    @abc.abstractmethod
    def _changes(self, draws: Draws) -> Iterator[tuple[_Change, float]]:
        """Yields the changes to make, each with its strength."""

    def _warp(self, change: _Warping, size: Extent, strength: float) -> Warp:
        return Warp(change.affine(size, strength), size, self.interpolation, self.fill)

    def moves(self, size: Extent, draws: Draws) -> list[Warp]:
        return [
            self._warp(change, size, strength)
            for change, strength in self._changes(draws)
            if isinstance(change, _Warping)
        ]

    def apply(self, image: Pixels, draws: Draws) -> Pixels:
        check_colors(self, image)
        for change, strength in self._changes(draws):
            if isinstance(change, _Warping):
                image = self._warp(change, image.shape[:2], strength).apply(image)
            else:
                image = self._swapped(change(self._swapped(image), strength))
        return image


@op
class RandAugment(_Augment):
    """Makes a few random changes of colour or geometry, as torchvision's or timm's op does.

    It needs uint8 images, grey or in colour. timm's `rand-m7-mstd0.5-inc1` is the op below, with
    the data's mean as `fill`.

    Example:
        >>> import jaxdata as jd
        >>> from jaxdata import ops
        >>> augment = ops.RandAugment(
        ...     2, 7, magnitude_std=0.5, policy="timm", interpolation="bicubic", fill=128
        ... )
        >>> recipe = [ops.RandomResizedCrop(32), augment]
        >>> images = jd.Loader(jd.load("photos/train"), recipe, batch_size=8)[0]["image"]
        >>> images.shape, images.dtype
        ((8, 32, 32, 3), dtype('uint8'))

    Args:
        num_ops: The number of changes to pick for each image.
        magnitude: Their strength, up to 30 under torchvision's policy and up to 10 under timm's.
        magnitude_std: The standard deviation of normal noise on each change's magnitude.
        policy: "torchvision" or "timm", whose changes differ. timm makes each change that it has
            picked only half of the time.
        interpolation: "nearest", "bilinear" or "bicubic", for turns, shears and shifts.
        fill: The level from 0 to 255 of what those uncover, or one for each channel.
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
        checks.one_of("policy", self.policy, _POLICIES)
        checks.number("magnitude", self.magnitude, 0, _POLICIES[self.policy].max_magnitude)
        checks.number("magnitude_std", self.magnitude_std)
        super()._check()

    @property
    def draws(self) -> int:
        return _DRAWS_PER_CHANGE * self.num_ops

    def _changes(self, draws: Draws) -> Iterator[tuple[_Change, float]]:
        changes, max_magnitude, probability = _POLICIES[self.policy]
        for pick, chance, sign, spread in draws.reshape(-1, _DRAWS_PER_CHANGE).tolist():
            if chance >= probability:
                continue
            magnitude = self.magnitude + self.magnitude_std * _NORMAL.inv_cdf(spread or 0.5)
            strength = min(max(magnitude / max_magnitude, 0), 1)
            yield _picked_change(changes, pick, sign, strength)


@op
class TrivialAugment(_Augment):
    """Makes one random change at a random strength, as torchvision's `TrivialAugmentWide` does.

    It needs uint8 images, grey or in colour.

    Example:
        >>> import jaxdata as jd
        >>> from jaxdata import ops
        >>> recipe = [ops.RandomResizedCrop(32), ops.TrivialAugment(interpolation="bilinear")]
        >>> images = jd.Loader(jd.load("photos/train"), recipe, batch_size=8)[0]["image"]
        >>> images.shape, images.dtype
        ((8, 32, 32, 3), dtype('uint8'))

    Args:
        num_magnitude_bins: The number of evenly spaced strengths to draw from.
        interpolation: "nearest", "bilinear" or "bicubic", for turns, shears and shifts.
        fill: The level from 0 to 255 of what those uncover, or one for each channel.
    """

    num_magnitude_bins: int = 31
    _: KW_ONLY
    interpolation: str = "nearest"
    fill: Fill = 0
    draws = 3

    def _check(self) -> None:
        checks.integer("num_magnitude_bins", self.num_magnitude_bins, 2)
        super()._check()

    def _changes(self, draws: Draws) -> Iterator[tuple[_Change, float]]:
        pick, share, sign = draws.tolist()
        strength = int(share * self.num_magnitude_bins) / (self.num_magnitude_bins - 1)
        yield _picked_change(_TRIVIAL, pick, sign, strength)
