"""Opens a tree of 1.3 million files, beside torchvision's ImageFolder.

python benchmarks/index.py [--work DIR]
"""

import argparse
import os
import pathlib
import pickle
import statistics
import subprocess
import tempfile
import time
import tracemalloc

import environments
from PIL import Image

import jaxdata as jd

ROUNDS = 3
TORCHVISION = """import sys, time
from torchvision.datasets import ImageFolder
start = time.perf_counter()
ImageFolder(sys.argv[1])
print(time.perf_counter() - start)"""


def make_tree(root, classes, files):
    """Hard links with names like ImageNet's."""
    for number in range(classes):
        folder = root / f"n{number:08d}"
        names = [f"{folder}/{folder.name}_{n}.JPEG" for n in range(files)]
        if not os.path.exists(names[-1]):
            folder.mkdir(parents=True, exist_ok=True)
            Image.effect_noise((500, 375), 20).save(names[0], "JPEG")
            for name in names[1:]:
                if not os.path.exists(name):
                    os.link(names[0], name)
    return root


def seconds(function, *args, **options):
    start = time.perf_counter()
    function(*args, **options)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=pathlib.Path, default="build/benchmarks")
    work = parser.parse_args().work.resolve()
    large, small = (
        make_tree(work / "large tree", 1000, 1300),
        make_tree(work / "small tree", 1000, 1),
    )
    peer = [environments.python_for("torchvision", work), "-c", TORCHVISION, large]

    times = {"first open": [], "reopen": [], "ImageFolder": []}
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as cache:
            for name in ("first open", "reopen"):
                times[name].append(seconds(jd.FolderSource, large, cache_dir=cache))
        times["ImageFolder"].append(float(subprocess.check_output(peer)))
    for name, values in times.items():
        print(f"{name}: {statistics.median(values):.2f} s ({min(values):.2f} to {max(values):.2f})")

    jd.FolderSource(large, cache_dir=work)
    tracemalloc.start()
    source = jd.FolderSource(large, cache_dir=work)
    held, pickled = tracemalloc.get_traced_memory()[0], len(pickle.dumps(source))
    tracemalloc.stop()
    print(f"bytes a file: {held / len(source):.0f} in memory, {pickled / len(source):.0f} pickled")

    os.environ["JAXDATA_INDEX_GB"] = "0"  # or only the small tree would be indexed in so few steps
    options = {"transforms": [jd.ops.RandomResizedCrop(224)], "batch_size": 128, "shuffle": True}
    trees = source, jd.FolderSource(small, cache_dir=work)
    batches = [jd.Loader(tree, **options, epochs=None).host_batches for tree in trees]
    pairs = [[seconds(each.__getitem__, step) for each in batches] for step in range(30)]
    ratio = statistics.median(many / few for many, few in pairs)
    print(f"time for a batch, against that from 1,000 files: {ratio:.2f}")


if __name__ == "__main__":
    main()
