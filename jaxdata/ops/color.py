"""Random changes of colour."""

from __future__ import annotations

from jaxdata import keys
from jaxdata.imaging import adjust
from jaxdata.imaging.pixels import Pixels
from jaxdata.keys import Draws
from jaxdata.ops.base import ColorOp, Range, Size, check_colors, check_size, op, pair
from jaxdata.system import checks

_Amount = float | Range

# Each adjustment, the value at which it does nothing, and its limits.
_ADJUSTMENTS = {
    "brightness": (adjust.brightness, 1.0, 0.0, float("inf")),
    "contrast": (adjust.contrast, 1.0, 0.0, float("inf")),
    "saturation": (adjust.saturation, 1.0, 0.0, float("inf")),
    "hue": (adjust.hue, 0.0, -0.5, 0.5),
}


@op
class ColorJitter(ColorOp):
    """Changes brightness, contrast, saturation and hue at random, as torchvision's op does.

    The four changes come in a random order. It needs uint8 images, grey or in colour.

    Example:
        >>> import numpy as np
        >>> import jaxdata as jd
        >>> from jaxdata import ops
        >>> source = jd.ArraySource(np.full((256, 4, 4, 3), 100, np.uint8))
        >>> images = jd.Loader(source, [ops.ColorJitter(0.2)], batch_size=256)[0]["image"]
        >>> round(int(images.min()), -1), round(int(images.max()), -1)
        (80, 120)

    Args:
        brightness: A range of factors, or x for the range from 1 - x to 1 + x.
        contrast: The same for contrast.
        saturation: The same for saturation.
        hue: A range of turns of the colour wheel within (-0.5, 0.5), or x for (-x, x).
    """

    brightness: _Amount = 0
    contrast: _Amount = 0
    saturation: _Amount = 0
    hue: _Amount = 0
    draws = 2 * len(_ADJUSTMENTS)

    def _check(self) -> None:
        for name, (_, _, low, high) in _ADJUSTMENTS.items():
            if isinstance(amount := getattr(self, name), tuple):
                checks.interval(name, amount, low, high)
            else:
                checks.number(name, amount, 0, high)

    def apply(self, image: Pixels, draws: Draws) -> Pixels:
        check_colors(self, image)
        image = self._swapped(image)
        ranks, shares = draws.reshape(2, -1).tolist()
        for _, name, share in sorted(zip(ranks, _ADJUSTMENTS, shares, strict=True)):
            function, neutral, floor, _ = _ADJUSTMENTS[name]
            amount = getattr(self, name)
            if not isinstance(amount, tuple):
                amount = max(neutral - amount, floor), neutral + amount
            if amount != (neutral, neutral):
                image = function(image, amount[0] + share * (amount[1] - amount[0]))
        return self._swapped(image)


@op
class RandomGrayscale(ColorOp):
    """Makes an image grey with probability `p`, and keeps its number of channels.

    It needs uint8 images.

    Example:
        >>> import numpy as np
        >>> from jaxdata import ops
        >>> red = np.array([[[255, 0, 0]]], np.uint8)
        >>> ops.RandomGrayscale(p=1).random_map(red, np.random.default_rng(0)).tolist()
        [[[76, 76, 76]]]

    Args:
        p: The probability of the change.
    """

    p: float = 0.1
    draws = 1

    def _check(self) -> None:
        checks.number("p", self.p, 0, 1)

    def apply(self, image: Pixels, draws: Draws) -> Pixels:
        check_colors(self, image)
        # Grey is the same in RGB and BGR, so the result is not swapped back.
        return adjust.grayscale(self._swapped(image)) if draws[0] < self.p else image


@op
class RandomSolarize(ColorOp):
    """Inverts an image's bright levels with probability `p`.

    It needs uint8 images, grey or in colour.

    Example:
        >>> import numpy as np
        >>> from jaxdata import ops
        >>> image = np.array([[0, 100, 200, 255]], np.uint8)
        >>> ops.RandomSolarize(128, p=1).random_map(image, np.random.default_rng(0)).tolist()
        [[0, 100, 55, 0]]

    Args:
        threshold: The lowest level to invert, on the scale from 0 to 255.
        p: The probability of the change.
    """

    threshold: float
    p: float = 0.5
    draws = 1

    def _check(self) -> None:
        checks.number("p", self.p, 0, 1)
        if 0 < checks.number("threshold", self.threshold, 0, 256) < 1:
            raise ValueError(f"threshold is a level up to 255; multiply {self.threshold} by that")

    def apply(self, image: Pixels, draws: Draws) -> Pixels:
        check_colors(self, image)
        return adjust.solarize(image, self.threshold) if draws[0] < self.p else image


@op
class GaussianBlur(ColorOp):
    """Blurs with a Gaussian of random width, as torchvision's op does.

    It needs uint8 images, grey or in colour. To blur only some of them, put it in `RandomApply`.

    Example:
        >>> import numpy as np
        >>> from jaxdata import ops
        >>> line = np.zeros((5, 5), np.uint8)
        >>> line[:, 2] = 255
        >>> ops.GaussianBlur(3, sigma=1).random_map(line, np.random.default_rng(0))[2].tolist()
        [0, 70, 115, 70, 0]

    Args:
        kernel_size: An odd number of pixels, or two for (width, height), in torchvision's order.
        sigma: The standard deviation in pixels, or a range to draw it from.
    """

    kernel_size: Size
    sigma: _Amount = (0.1, 2.0)
    draws = 1

    def _check(self) -> None:
        check_size("kernel_size", self.kernel_size)
        if not all(side % 2 for side in pair(self.kernel_size)):
            raise ValueError(f"kernel_size must be odd, not {self.kernel_size}")
        checks.interval("sigma", pair(self.sigma), 1e-6)

    def apply(self, image: Pixels, draws: Draws) -> Pixels:
        check_colors(self, image)
        sigma = float(keys.between(draws, *pair(self.sigma))[0])
        return adjust.blur(image, pair(self.kernel_size), sigma)
