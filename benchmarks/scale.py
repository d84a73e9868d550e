"""What the offsets of many examples cost: time to find them, disk, memory, and time to a batch.

    python benchmarks/scale.py [--shards 1000] [--examples 10000] [--labels tags] [--work DIR]

Every shard is a link to one tar of 8x8 images, each with a label and a key of nine digits.
"""

import argparse
import io
import json
import pathlib
import resource
import subprocess
import sys
import tempfile
import time
import tracemalloc

import psutil
import webdataset
from PIL import Image

import jaxdata as jd

LABELS = {
    "numbers": lambda n: str(n % 1000),
    "names": lambda n: f"n{n % 1000:08d}",
    "tags": lambda n: json.dumps([f"tag {n % 1000}", "another", "a third"][: n % 3 + 1]),
}


def write(folder, shards, examples, label):
    Image.new("RGB", (8, 8)).save(image := io.BytesIO(), "JPEG")
    with webdataset.TarWriter(str(folder / "original")) as writer:
        for number in range(examples):
            files = {"jpg": image.getvalue(), "cls": label(number).encode()}
            writer.write({"__key__": f"{number:09d}", **files, "json": {"score": number % 7}})
    (folder / "shards").mkdir()
    for number in range(shards):
        (folder / f"shards/{number:06d}.tar").symlink_to(folder / "original")


def measure(folder, what, buffer):
    next(iter(jd.Loader(jd.load("fashion_mnist_sample"), batch_size=8)))  # JAX starts here
    before, start = psutil.Process().memory_info().rss, time.perf_counter()
    source = jd.load(folder / "shards", cache_dir=folder / "cache")
    opened, held = time.perf_counter(), psutil.Process().memory_info().rss - before
    next(iter(jd.Loader(source, batch_size=256, shuffle=True, shuffle_buffer=buffer)))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    print(
        f"{what}: {opened - start:.2f} s to open {len(source):,} examples, "
        f"{time.perf_counter() - opened:.2f} s more to a batch; {held / 1e6:,.0f} MB held, "
        f"{peak / 1e6:,.0f} MB at the peak"
    )


def measure_buckets(folder):
    """The second time, the sizes are in the cache."""
    source = jd.load(folder / "shards", cache_dir=folder / "cache")

    def plan():
        buckets, start = jd.samplers.Buckets.of_area(512 * 512), time.perf_counter()
        loader = jd.Loader(source, batch_size=256, shuffle=True, sampler=buckets)
        loader.indices(loader.steps_per_epoch - 1)
        return time.perf_counter() - start

    print(f"buckets: {plan():.2f} s with the sizes to read, and then {plan():.2f} s")
    tracemalloc.start()
    plan()
    print(
        f"buckets: {tracemalloc.get_traced_memory()[1] / len(source):.1f} bytes an example at most"
    )


def measure_filtering(folder):
    shards = sorted((folder / "shards").iterdir())[:100]
    for what in "first", "again":
        source, start = jd.load(shards, cache_dir=folder / "cache"), time.perf_counter()
        kept = jd.subset(source, source.column("json.score") > 2)
        seconds = time.perf_counter() - start
        print(f"{what}: {seconds:.2f} s to filter {len(source):,} examples to {len(kept):,}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shards", type=int, default=1000)
    parser.add_argument("--examples", type=int, default=10_000, help="in each shard")
    parser.add_argument("--labels", choices=LABELS, default="names")
    parser.add_argument("--work", type=pathlib.Path)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        return measure(args.work, args.measure[0], int(args.measure[1]) or None)
    with tempfile.TemporaryDirectory(dir=args.work) as name:
        write(
            folder := pathlib.Path(name).resolve(), args.shards, args.examples, LABELS[args.labels]
        )
        for case in ("first", "0"), ("again", "0"), ("again, with a buffer", "10000"):
            subprocess.run(
                [sys.executable, __file__, "--work", folder, "--measure", *case], check=True
            )
        size = sum(file.stat().st_size for file in folder.glob("cache/offsets/*/*"))
        print(f"the offsets take {size / 1e6:,.1f} MB on disk")
        measure_filtering(folder)
        measure_buckets(folder)


if __name__ == "__main__":
    main()
