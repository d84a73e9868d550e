"""Times what lies beside the JPEG path, each against its own yardstick, in turns.

python benchmarks/paths.py PHOTOS [--only start tiff deep]
"""

import argparse
import os
import pathlib
import subprocess
import sys
import tempfile
import time

import numpy as np
import tifffile
from compare import spread

import jaxdata as jd
from jaxdata import ops

FIRST_BATCH = """
import sys, jaxdata as jd
crop = [jd.ops.RandomResizedCrop(224), jd.ops.RandomFlip()]
loader = jd.Loader(jd.FolderSource(sys.argv[1]), crop, batch_size=32, shuffle=True, epochs=2)
print(next(iter(loader))["image"].shape, flush=True)"""


def seconds(work, times=1):
    start = time.perf_counter()
    for number in range(times):
        work(number)
    return (time.perf_counter() - start) / times


def start(photos, _):
    def first_batch(env):
        command, began = [sys.executable, "-c", FIRST_BATCH, photos], time.perf_counter()
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as process:
            assert process.stdout.readline()
            return time.perf_counter() - began

    def cold_and_warm():
        with tempfile.TemporaryDirectory() as cache:
            env = {**os.environ, "NUMBA_CACHE_DIR": f"{cache}/kernels", "JAXDATA_CACHE_DIR": cache}
            cold = first_batch(env)
            while not list(pathlib.Path(cache).rglob("decode_streams/done")):
                time.sleep(0.5)
            return cold, first_batch(env)

    yield "the first batch, cold / warm", cold_and_warm


def tiff(photos, work):
    (work / "a").mkdir()
    photo = jd.FolderSource(photos)[0]["image"]
    image = np.tile(photo, (8192 // photo.shape[0] + 1, 8192 // photo.shape[1] + 1, 1))
    tifffile.imwrite(work / "a/0.tif", image[:8192, :8192], tile=(512, 512), compression="zlib")
    crops = jd.Loader(jd.FolderSource(work), [ops.RandomCrop(512)], batch_size=1, epochs=None)

    def four_tiles(number):
        with tifffile.TiffFile(work / "a/0.tif") as file:
            page = file.pages.first
            for tile in (number + place for place in (0, 1, 16, 17)):
                file.filehandle.seek(page.dataoffsets[tile])
                page.decode(file.filehandle.read(page.databytecounts[tile]), tile)

    crop = crops.host_batches.__getitem__
    yield "a TIFF's crop / its tiles", lambda: (seconds(crop, 15), seconds(four_tiles, 15))


def deep(*_):
    def timer(dtype):
        images = np.random.default_rng(0).integers(256, size=(64, 375, 500, 3)).astype(dtype)
        crop = [ops.RandomResizedCrop(224)]
        loader = jd.Loader(jd.ArraySource(images), crop, batch_size=64, epochs=None, threads=1)
        loader.host_batches[0]
        return lambda: seconds(loader.host_batches.__getitem__, 5)

    of_bytes = timer("uint8")
    for dtype in ("uint16", "float32"):
        own = timer(dtype)
        yield f"resizing {dtype} / uint8", lambda own=own: (own(), of_bytes())


if __name__ == "__main__":
    cases = {case.__name__: case for case in (start, tiff, deep)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos")
    parser.add_argument("--only", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    print("| Work | Milliseconds | Its yardstick's | Ratio |\n|---|---|---|---|")
    for name in args.only:
        with tempfile.TemporaryDirectory() as folder:
            for label, measure in cases[name](args.photos, pathlib.Path(folder)):
                own, other = 1000 * np.array([measure() for _ in range(args.rounds)]).T
                cells = (
                    label,
                    spread(own, ",.0f"),
                    spread(other, ",.0f"),
                    spread(own / other, ".2f"),
                )
                print("|", " | ".join(cells), "|", flush=True)
