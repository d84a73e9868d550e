"""Drawn images with masks and boxes, in memory and as files."""

import json

import numpy as np
from helpers import drawn, encoded, tar_bytes, write
from PIL import Image

import jaxdata as jd
from jaxdata import fields


def blocks(height, width, seed=0, side=5, classes=20):
    """A mask of squares."""
    coarse = np.random.default_rng(seed).integers(classes, size=(height, width), dtype=np.uint8)
    return coarse.repeat(side, 0).repeat(side, 1)[:height, :width].copy()


def with_palette(mask):
    image = Image.fromarray(mask)
    image.putpalette(np.random.default_rng(0).integers(256, size=768, dtype=np.uint8).tobytes())
    return image


def scene(number):
    """An item with every kind of field. Each box's label is 10 more than its place."""
    height, width = 40 + number * 7 % 23, 44 + number * 11 % 29
    corners = np.random.default_rng(number).integers(30, size=(number % 4, 2))
    return {
        "image": encoded(drawn(height, width, number)),
        "classes": encoded(with_palette(blocks(height, width, number)), "PNG"),
        "large": encoded(drawn(2 * height, 2 * width, number), "PNG"),
        "depth": np.linspace(0, number, height * width, dtype=np.float32).reshape(height, width),
        "objects": [
            {"bbox": [x, y, 9.5, 8], "kind": 10 + n} for n, (x, y) in enumerate(corners.tolist())
        ],
        "text": f"scene {number}",
    }


SCENE_FIELDS = {
    "segmentation": fields.Segmentation("classes"),
    "target": fields.Image("large", color="rgb"),
    "depth": fields.Image("depth"),
    "boxes": fields.Boxes("objects.bbox", 4, "xywh"),
    "box_labels": "objects.kind",
    "text": "text",
}


def scenes(count=12, **options):
    return jd.ExternalSource([scene(n) for n in range(count)], fields=SCENE_FIELDS, **options)


def mask_folders(root, count=3, images="images", masks="masks", suffix=""):
    for n in range(count):
        write(root / images / f"{n}.jpg", encoded(drawn(20, 30, n)))
        write(root / masks / f"{n}{suffix}.png", encoded(with_palette(blocks(20, 30, n)), "PNG"))
    return root / images, root / masks


def coco_file(root, **changes):
    """Three images of 30x20. The first has no boxes, and the second also has a crowd."""
    for name in "abc":
        write(root / f"train/{name}.jpg", encoded(drawn(20, 30)))
    objects = [(5, 90, [1, 2, 10, 8], 0), (7, 3, [0, 0, 4, 4], 0), (5, 3, [0, 0, 30, 20], 1)]
    content = {
        "images": [
            {"id": id, "file_name": f"{name}.jpg", "height": 20, "width": 30}
            for id, name in zip((9, 5, 7), "abc", strict=True)
        ],
        "categories": [{"id": 90, "name": "toothbrush"}, {"id": 3, "name": "car"}],
        "annotations": [
            dict(zip(("image_id", "category_id", "bbox", "iscrowd"), one, strict=True), id=n)
            for n, one in enumerate([*objects, (5, 3, [20.5, 10, 5, 5], 0)], 1)
        ],
    }
    return write(root / "annotations/instances_train.json", json.dumps(content | changes))


def make_episodes(folder):
    """A robot's steps in a tar, each with two cameras and an action."""
    files = {}
    for number in range(40):
        notes = {"episode": number // 10, "action": [number / 2] * 7}
        files[f"{number}.base.jpg"] = encoded(drawn(60, 80, number))
        files[f"{number}.wrist.jpg"] = encoded(drawn(30, 24, 99 + number))
        files[f"{number}.json"] = json.dumps(notes).encode()
    return write(folder / "0.tar", tar_bytes(files))
