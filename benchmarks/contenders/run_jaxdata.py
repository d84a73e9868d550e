import functools
import os
import tempfile

import harness
import jax
import numpy as np

import jaxdata as jd
from jaxdata import ops
from jaxdata.system.kernels import compile_all


@functools.cache
def source(path, form):
    if form == "arrays":
        return jd.ArraySource(**np.load(path))
    if form == "folder":
        jd.index(folder := jd.FolderSource(path), progress=False)
        return folder
    if form == "frames":
        frames = source(path, "folder")
        return jd.clips(frames, [os.path.dirname(name) for name in frames.names], length=50, hop=5)
    if form == "videos":
        jd.index(videos := jd.VideoSource(path), progress=False)
        return videos
    if form == "masks":
        jd.index(pairs := jd.SegmentationSource(path, f"{path}.masks.png"), progress=False)
        return pairs
    if form in harness.SHARDS:
        jd.index(shards := jd.load(f"{path}.{form}.shards"), progress=False)
        return shards
    options = {
        "original": {},
        "tiled": {"encoding": "tiled"},
        "raw": {"encoding": "raw", "max_side": 256},
    }[form]
    jd.pack(jd.FolderSource(path), f"{path}.{form}.pack", **options)
    return jd.PackedSource(f"{path}.{form}.pack")


@functools.cache
def executor(engine):
    """A cluster on this machine's own cores, with one worker process for each."""
    if engine == "ray":
        harness.start_ray()
        return jd.RayExecutor()
    import distributed

    cluster = distributed.SubprocessCluster(
        "127.0.0.1", n_workers=harness.CORES, threads_per_worker=1, dashboard_address=None
    )
    return distributed.Client(cluster, direct_to_workers=True).get_executor()


def dino_crop(size, scale, blur, *more):
    return [
        ops.RandomResizedCrop(size, scale=scale, interpolation="bicubic"),
        ops.RandomFlip(),
        ops.RandomApply([ops.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
        ops.RandomGrayscale(0.2),
        ops.RandomApply([ops.GaussianBlur(9)], blur),
        *more,
        ops.Normalize(harness.MEAN, harness.STD),
    ]


def transforms(job):
    if "frames" in job:
        frames = ops.RandomFrames(job["frames"], job["stride"])
        return [frames, ops.RandomResizedCrop(job["size"]), ops.RandomFlip()]
    if "buckets" in job:
        return lambda size: [ops.ResizeToCover(size), ops.RandomCrop(size), ops.RandomFlip()]
    if job.get("recipe") == "patches":
        return [ops.ResizeToPatches(16, 256), ops.Patchify(16, 256), ops.Normalize(0.5, 0.5)]
    if job.get("recipe") == "dino":
        return {
            "image": dino_crop(224, (0.4, 1), 1.0),
            "second": dino_crop(224, (0.4, 1), 0.1, ops.RandomSolarize(128, 0.2)),
            "local": [ops.Views(8), *dino_crop(96, (0.05, 0.4), 0.5)],
        }
    if job["form"] == "arrays":
        return [ops.RandomCrop(32, padding=4), ops.RandomFlip()]
    if not (interpolation := job.get("recipe")):
        interpolation = job.get("interpolation", "bilinear")
        return [ops.RandomResizedCrop(job["size"], interpolation=interpolation), ops.RandomFlip()]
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


def iterators(job, setting):
    options = {"batch_size": job["batch"], "shuffle": True, "drop_remainder": True, **setting}
    if job["form"] == "parquet":
        options["shuffle_buffer"] = harness.SHUFFLE_BUFFER
    if "cluster" in job:
        options["executor"] = executor(job["cluster"])
    if "buckets" in job:
        options["sampler"] = jd.samplers.Buckets(job["buckets"])
    if "index" not in job:
        data = source(job["data"], job["form"])
        with jd.Loader(data, transforms(job), epochs=None, **options) as loader:
            yield iter(loader)
    while True:  # first epochs, each with an empty cache folder
        with tempfile.TemporaryDirectory(dir=os.path.dirname(job["data"])) as cache:
            data = jd.FolderSource(job["data"], cache_dir=cache)
            epochs = {"absent": 1, "building": 2}[job["index"]]
            yield jd.Loader(data, transforms(job), epochs=epochs, **options).epoch(0)


def build(job, setting):
    for iterator in iterators(job, setting):
        with iterator as batches:
            for batch in batches:
                yield jax.block_until_ready(batch)["image"]


if __name__ == "__main__":
    compile_all()
    harness.serve(build, [{}])
