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
    """torchvision's: changes brightness, contrast, saturation and hue, in a random order.

    A number `x` draws a factor from 1 - x to 1 + x, or for `hue` a turn of the colour wheel
    from -x to x. A pair gives the range itself.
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
    """With probability `p`, makes an image grey. It keeps its channels."""

    p: float = 0.1
    draws = 1

    def _check(self) -> None:
        checks.number("p", self.p, 0, 1)

    def apply(self, image: Pixels, draws: Draws) -> Pixels:
        check_colors(self, image)
        return adjust.grayscale(self._swapped(image)) if draws[0] < self.p else image


@op
class RandomSolarize(ColorOp):
    """With probability `p`, inverts the levels from `threshold` up to 255."""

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
    """torchvision's: blurs with a `sigma` from that range, in a kernel of odd (width, height)."""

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
