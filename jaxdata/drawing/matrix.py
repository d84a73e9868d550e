"""A confusion matrix as a picture."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from jaxdata.keys import Integers

_SIDE, _LARGEST_CELL, _MARGIN = 1200, 36, 150
_ROOM_FOR_NAMES, _ROOM_FOR_COUNTS, _LONGEST_NAME = 12, 30, 22
_DARKEST = np.array([8, 48, 107])


def draw_confusion(counts: Integers, classes: Sequence[str]) -> Image.Image:
    """Draws a row for each true class, shaded by the share of it that each column predicted."""
    cell = min(max(_SIDE // len(classes), 1), _LARGEST_CELL)
    shares, side = counts / counts.sum(axis=1, keepdims=True).clip(1), cell * len(classes)
    darkness = np.sqrt(shares)[..., None]  # the root lets small shares show
    shades = (255 + darkness * (_DARKEST - 255)).astype(np.uint8)
    picture = Image.new("RGB", (_MARGIN + side + 1,) * 2, "white")
    picture.paste(Image.fromarray(shades.repeat(cell, 0).repeat(cell, 1)), (_MARGIN, _MARGIN))
    if cell >= _ROOM_FOR_NAMES:
        picture.paste(_names(classes, cell, _MARGIN - 4, "rm"), (0, _MARGIN))
        picture.paste(_names(classes, cell, 4, "lm").rotate(90, expand=True), (_MARGIN, 0))
    draw = ImageDraw.Draw(picture)
    draw.text((4, 4), "rows: true\ncolumns: predicted", "black")
    for row, column in np.argwhere(counts).tolist() if cell >= _ROOM_FOR_COUNTS else ():
        centre = _MARGIN + (column + 0.5) * cell, _MARGIN + (row + 0.5) * cell
        ink = "white" if shares[row, column] > 0.3 else "black"
        draw.text(centre, str(counts[row, column]), ink, anchor="mm")
    return picture


def _names(classes: Sequence[str], cell: int, x: int, anchor: str) -> Image.Image:
    """A strip with the class names, one for each row of cells."""
    strip = Image.new("RGB", (_MARGIN, cell * len(classes)), "white")
    for place, name in enumerate(classes):
        short = " ".join(name.split())[:_LONGEST_NAME]
        ImageDraw.Draw(strip).text((x, (place + 0.5) * cell), short, "black", anchor=anchor)
    return strip
