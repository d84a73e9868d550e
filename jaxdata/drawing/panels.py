"""One image with its mask and boxes, and many of those with captions in a grid."""

from __future__ import annotations

import colorsys
import math
import textwrap
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from jaxdata.imaging.pixels import Pixels
from jaxdata.system.numeric import Values

_MIN_WIDTH, _GAP = 112, 4
_LINE, _LETTER, _MIN_LINES, _MAX_LINES = 12, 6, 2, 6
_GOLDEN = (math.sqrt(5) - 1) / 2  # of a turn, which keeps neighbouring classes' hues apart


def _color_of(number: int) -> tuple[int, ...]:
    return tuple(round(255 * v) for v in colorsys.hsv_to_rgb(number * _GOLDEN % 1, 0.9, 1))


class Panel:
    """One image to draw on, enlarged if it is small."""

    def __init__(self, rgb: Pixels) -> None:
        self._zoom = math.ceil(_MIN_WIDTH / rgb.shape[1])
        self.image = Image.fromarray(self._zoomed(rgb))

    def _zoomed(self, pixels: Pixels) -> Pixels:
        return pixels.repeat(self._zoom, axis=0).repeat(self._zoom, axis=1)

    def tint(self, mask: Values, ignore: int) -> None:
        """Tints each class of a mask in its own colour, except for `ignore`."""
        values, places = np.unique(mask, return_inverse=True)
        tints = [(*_color_of(value), 128 * (value != ignore)) for value in values.tolist()]
        layer = Image.fromarray(self._zoomed(np.array(tints, np.uint8)[places.reshape(mask.shape)]))
        self.image.paste(layer, mask=layer)

    def dots(self, points: Values) -> None:
        """Draws the visible ones of (objects, points, 3), in a colour for each point's number."""
        draw = ImageDraw.Draw(self.image)
        for owner, number in np.argwhere(points[..., 2] > 0).tolist():
            x, y = (points[owner, number, :2] * self._zoom).tolist()
            draw.ellipse((x - 2, y - 2, x + 2, y + 2), _color_of(number), "black")

    def frame(self, box: Values, number: int, text: str) -> None:
        """Draws a box with `text`, in the colour of class `number`."""
        x0, y0, x1, y1 = (box * self._zoom).tolist()
        if x1 > x0 and y1 > y0:
            draw, color = ImageDraw.Draw(self.image), _color_of(number)
            draw.rectangle((x0, y0, max(x1 - 1, x0), max(y1 - 1, y0)), outline=color, width=2)
            draw.text((x0 + 3, y0 + 1), text, color, stroke_width=1, stroke_fill="black")


def grid(rows: Sequence[Sequence[Panel]], captions: Sequence[Sequence[str]]) -> Image.Image:
    """A roughly square grid, with each example's panels side by side above its caption."""
    sizes = [panel.image.size for panel in rows[0]]
    width, height = sum(w + _GAP for w, _ in sizes), max(h for _, h in sizes)
    texts = [
        [part for line in lines for part in textwrap.wrap(line, width // _LETTER)][:_MAX_LINES]
        for lines in captions
    ]
    cell = width, height + _LINE * max(_MIN_LINES, *map(len, texts)) + _GAP
    columns = math.ceil(math.sqrt(len(rows) / len(sizes)))
    whole = Image.new("RGB", (columns * cell[0], math.ceil(len(rows) / columns) * cell[1]), "white")
    for number, (panels, lines) in enumerate(zip(rows, texts, strict=True)):
        tile, left = Image.new("RGB", cell, "white"), 0
        for panel in panels:
            tile.paste(panel.image, (left, 0))
            left += panel.image.width + _GAP
        for place, line in enumerate(lines):
            ImageDraw.Draw(tile).text((0, height + place * _LINE), line, "black")
        whole.paste(tile, (number % columns * cell[0], number // columns * cell[1]))
    return whole
