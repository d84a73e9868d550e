"""SPDL, which decodes with FFmpeg on threads, and crops, scales and flips in its filters."""

import math
import random

import harness
import spdl.io
from spdl.pipeline import PipelineBuilder


def filters(size):
    area, ratio = random.uniform(0.08, 1), math.exp(random.uniform(-0.2877, 0.2877))
    width, height = f"min(iw,sqrt(iw*ih*{area * ratio}))", f"min(ih,sqrt(iw*ih*{area / ratio}))"
    crop = f"crop='{width}':'{height}':(iw-ow)*{random.random()}:(ih-oh)*{random.random()}"
    flip = "hflip," * (random.random() < 0.5)
    return f"{crop},scale={size}:{size}:flags=bilinear,{flip}format=rgb24"


def build(job, threads):
    def load(batch):
        frames = [
            spdl.io.decode_packets(spdl.io.demux_image(file), filter_desc=filters(job["size"]))
            for file in batch
        ]
        return spdl.io.to_numpy(spdl.io.convert_frames(frames))

    files, _ = harness.photo_files(job["data"])
    batches = iter(lambda: random.sample(files, job["batch"]), None)
    builder = PipelineBuilder().add_source(batches).pipe(load, concurrency=threads).add_sink(2)
    pipeline = builder.build(num_threads=threads, max_failures=0)
    with pipeline.auto_stop():
        yield from pipeline


if __name__ == "__main__":
    harness.serve(build, [harness.CORES, 2 * harness.CORES])
