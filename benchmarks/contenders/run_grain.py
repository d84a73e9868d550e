"""Grain as its guides use it: one element at a time. The resize is not antialiased."""

import math

import cv2
import grain
import harness
import jax
import numpy as np


def pad_crop_flip(example, rng):
    image, label = example
    top, left = rng.integers(9, size=2)
    padded = cv2.copyMakeBorder(image, 4, 4, 4, 4, cv2.BORDER_CONSTANT)
    crop = padded[top : top + 32, left : left + 32]
    return {"image": cv2.flip(crop, 1) if rng.random() < 0.5 else crop, "label": label}


def read_crop_flip(example, rng):
    file, label = example
    image = cv2.imread(file, cv2.IMREAD_COLOR_RGB)
    rows, columns = image.shape[:2]
    for _ in range(10):
        area = rows * columns * rng.uniform(0.08, 1)
        ratio = math.exp(rng.uniform(math.log(3 / 4), math.log(4 / 3)))
        height, width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if height <= rows and width <= columns:
            top, left = rng.integers(rows - height + 1), rng.integers(columns - width + 1)
            image = image[top : top + height, left : left + width]
            break
    image = cv2.resize(image, (224, 224), interpolation=cv2.INTER_LINEAR)
    return {"image": cv2.flip(image, 1) if rng.random() < 0.5 else image, "label": label}


def build(job, threads):
    cv2.setNumThreads(0)
    if job["form"] == "arrays":
        columns, transform = np.load(job["data"]).values(), pad_crop_flip
    else:
        columns, transform = harness.photo_files(job["data"]), read_crop_flip
    examples = grain.MapDataset.source(list(zip(*columns, strict=True))).seed(0).shuffle().repeat()
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads and 2 * threads)
    dataset = examples.random_map(transform).batch(job["batch"]).to_iter_dataset(options)
    for batch in dataset:
        yield jax.block_until_ready(jax.device_put(batch))["image"]


if __name__ == "__main__":
    harness.serve(build, [0, harness.CORES])
