import functools

import harness
import jax
import numpy as np

import jaxdata as jd
from jaxdata import ops


@functools.cache
def source(path, form):
    if form == "arrays":
        return jd.ArraySource(**np.load(path))
    if form == "folder":
        return jd.FolderSource(path)
    options = {"tiled": {}, "raw": {"encoding": "raw", "max_side": 256}}[form]
    jd.pack(jd.FolderSource(path), f"{path}.{form}.pack", **options)
    return jd.PackedSource(f"{path}.{form}.pack")


def transforms(job):
    if job["form"] == "arrays":
        return [ops.RandomCrop(32, padding=4), ops.RandomFlip()]
    if not (interpolation := job.get("recipe")):
        return [ops.RandomResizedCrop(job["size"]), ops.RandomFlip()]
    return [
        ops.RandomResizedCrop(job["size"], interpolation=interpolation),
        ops.RandomFlip(),
        ops.RandAugment(
            2,
            6,
            magnitude_std=0.5,
            policy="timm",
            interpolation=interpolation,
            fill=(124, 116, 104),
        ),
        ops.RandomChoice([ops.Mixup(0.1), ops.CutMix(1.0)]),  # in uint8, as timm does
        ops.Normalize(harness.MEAN, harness.STD),
        ops.RandomErasing(0.25, value="random"),
    ]


def build(job, setting):
    data = source(job["data"], job["form"])
    options = {"shuffle": True, "epochs": None, "drop_remainder": True, **setting}
    with iter(jd.Loader(data, transforms(job), batch_size=job["batch"], **options)) as batches:
        for batch in batches:
            yield jax.block_until_ready(batch)["image"]


if __name__ == "__main__":
    harness.serve(build, [{}])
