"""A batch as a picture."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from jaxdata.batches.stacking import Batch
from jaxdata.imaging.pixels import to_color
from jaxdata.ops.convert import Normalize
from jaxdata.system import checks

_MIN_CELL, _CAPTION, _GAP = 112, 28, 4


def draw_batch(
    batch: Batch, ops: list[Any], classes: list[str], color: str, rows: int
) -> Image.Image:
    """The first `rows` images with `Normalize` undone, each above its labels."""
    images = np.asarray(batch["image"])[: checks.integer("rows", rows)].astype(np.float32)
    for op in ops:
        if isinstance(op, Normalize):
            images = (images * np.array(op.std) + np.array(op.mean)) * 255
    # Swapping red and blue is its own inverse.
    pixels = to_color(images.round().clip(0, 255).astype(np.uint8), color.replace("gray", "rgb"))
    zoom = math.ceil(_MIN_CELL / pixels.shape[2])
    pixels = pixels.repeat(zoom, axis=1).repeat(zoom, axis=2)

    count, height, width, _ = pixels.shape
    columns, cell = math.ceil(math.sqrt(count)), (width + _GAP, height + _CAPTION)
    grid = Image.new("RGB", (columns * cell[0], math.ceil(count / columns) * cell[1]), "white")
    labels, mask = np.asarray(batch["label"]), np.asarray(batch["mask"])
    for number, image in enumerate(pixels):
        tile = Image.new("RGB", cell, "white")
        tile.paste(Image.fromarray(image))
        text = caption(labels[number], classes) if mask[number] else "(masked)"
        ImageDraw.Draw(tile).text((0, height), text, "black", spacing=1)
        grid.paste(tile, (number % columns * cell[0], number // columns * cell[1]))
    return grid


def caption(label: np.ndarray, classes: list[str]) -> str:
    if label.dtype.kind == "i":
        return ", ".join(classes[number] for number in label.ravel() if number >= 0)
    largest = [number for number in np.argsort(-label)[:2] if label[number] > 0]
    return "\n".join(f"{label[number]:.0%} {classes[number]}" for number in largest)
