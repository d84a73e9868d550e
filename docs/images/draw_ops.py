"""Draws the picture of each op in docs/ops.md: an input, then four results.

python docs/images/draw_ops.py
"""

import pathlib

import numpy as np
from PIL import Image, ImageDraw

import jaxdata as jd
from jaxdata import ops

SHOWN = [
    ops.Resize(32),
    ops.RandomResize(24, 64),
    ops.ResizeToFit((40, 56)),
    ops.ResizeToCover((24, 48)),
    ops.ResizeToPatches(8, 30),
    ops.PadToSize((68, 68), center=True),
    ops.CenterCrop(40),
    ops.RandomCrop(64, padding=12),
    ops.CenterFractionCrop(0.6),
    ops.RandomFractionCrop(0.6),
    ops.RandomResizedCrop(64),
    ops.RandomDistortedCrop(64),
    ops.RandomFlip(),
    ops.RandomVerticalFlip(),
    ops.RandomQuarterTurn(),
    ops.RandomAffine(30, (0.1, 0.1), (0.7, 1.1), 10, interpolation="bilinear"),
    ops.TrivialAugment(),
    ops.RandomGrayscale(0.5),
    ops.GaussianBlur(9),
    ops.RandomSolarize(128),
    ops.RandomApply([ops.RandomFlip(1), ops.RandomGrayscale(1)]),
    ops.ColorJitter(0.4, 0.4, 0.4, 0.2),
    ops.RandAugment(2, 15),
    ops.Normalize(0.5, 0.25),
    ops.RandomErasing(1.0, value="random"),
    ops.Mixup(4.0),
    ops.CutMix(4.0),
    ops.RandomChoice([ops.Mixup(4.0), ops.CutMix(4.0), None]),
]
CELL = 68


def scenes():
    house, boat = (Image.new("RGB", (256, 256), sky) for sky in ("#8ecae6", "#ffb703"))
    pen = ImageDraw.Draw(house)
    pen.rectangle((0, 190, 256, 256), "#52a447")
    pen.ellipse((180, 20, 236, 76), "#ffe45e")
    pen.rectangle((40, 120, 150, 210), "#f4ead5")
    pen.polygon([(25, 122), (95, 55), (165, 122)], "#c1121f")
    pen.rectangle((58, 155, 88, 210), "#6f4518")
    pen = ImageDraw.Draw(boat)
    pen.rectangle((0, 170, 256, 256), "#023e8a")
    pen.polygon([(60, 170), (220, 170), (190, 205), (85, 205)], "#3d2b1f")
    pen.polygon([(130, 40), (130, 160), (210, 160)], "white")
    return np.array([np.asarray(scene.reduce(4)) for scene in (house, boat)])


def strip(op, source):
    picture = Image.new("RGB", (5 * CELL + 12, CELL), "white")
    picture.paste(Image.fromarray(source[0]["image"]), (0, 2))
    batch_size = 1 if isinstance(op, ops.RandomResize) else 2  # whose sizes differ
    for number in range(4):
        image = np.asarray(
            jd.Loader(source, [op], batch_size=batch_size, seed=number + 4)[0]["image"][0]
        )
        if image.dtype != np.uint8:
            image = (image.clip(0, 1) * 255).astype(np.uint8)
        picture.paste(Image.fromarray(image), ((number + 1) * CELL + 12, 2))
    return picture


if __name__ == "__main__":
    for op in SHOWN:
        picture = strip(op, jd.ArraySource(scenes(), [0, 1]))
        picture.save(pathlib.Path(__file__).with_name(f"{type(op).__name__}.png"), optimize=True)
