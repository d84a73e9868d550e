"""Random changes of colour."""

from __future__ import annotations

from jaxdata.imaging import adjust
from jaxdata.imaging.pixels import Pixels
from jaxdata.keys import Draws
from jaxdata.ops.base import Random, check_colors, op
from jaxdata.system import checks

Amount = float | tuple[float, float]

# Each adjustment, the value at which it does nothing, and its limits.
_ADJUSTMENTS = {
    "brightness": (adjust.brightness, 1.0, 0.0, float("inf")),
    "contrast": (adjust.contrast, 1.0, 0.0, float("inf")),
    "saturation": (adjust.saturation, 1.0, 0.0, float("inf")),
    "hue": (adjust.hue, 0.0, -0.5, 0.5),
}


@op
class ColorJitter(Random):
    """torchvision's: changes brightness, contrast, saturation and hue, in a random order.

    A number `x` draws a factor from 1 - x to 1 + x, or for `hue` a turn of the colour wheel
    from -x to x. A pair gives the range itself.
    """

    brightness: Amount = 0
    contrast: Amount = 0
    saturation: Amount = 0
    hue: Amount = 0
    draws = 2 * len(_ADJUSTMENTS)

    def _check(self) -> None:
        for name, (_, _, low, high) in _ADJUSTMENTS.items():
            if isinstance(amount := getattr(self, name), tuple):
                checks.interval(name, amount, low, high)
            else:
                checks.number(name, amount, 0, high)

    def apply(self, image: Pixels, draws: Draws) -> Pixels:
        check_colors(self, image)
        ranks, shares = draws.reshape(2, -1).tolist()
        for _, name, share in sorted(zip(ranks, _ADJUSTMENTS, shares, strict=True)):
            function, neutral, floor, _ = _ADJUSTMENTS[name]
            amount = getattr(self, name)
            if not isinstance(amount, tuple):
                amount = max(neutral - amount, floor), neutral + amount
            if amount != (neutral, neutral):
                image = function(image, amount[0] + share * (amount[1] - amount[0]))
        return image
