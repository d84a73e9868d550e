"""Times jaxdata beside other loaders, in turns, and prints medians with their spread.

    python benchmarks/compare.py PHOTOS [--work DIR] [--only WORKLOAD ...]

PHOTOS is a class-folder tree of JPEG photos, such as part of ImageNet.
"""

import argparse
import json
import os
import pathlib
import signal
import statistics
import subprocess
import sys
import time

import data
import environments

PHOTOS = {"data": "photos", "form": "folder", "batch": 128, "size": 224}
RECIPE = {**PHOTOS, "size": 160}
TINY = {"data": "tiny.npz", "form": "arrays", "batch": 512, "size": 32}
LARGE = {**PHOTOS, "data": "large", "batch": 16}
MASKS = {**PHOTOS, "form": "masks"}
DINO = {**PHOTOS, "batch": 32, "recipe": "dino"}
NEAR_512 = [(640, 384), (576, 448), (512, 512), (448, 576), (384, 640)]
BUCKETS = {**PHOTOS, "batch": 32, "buckets": NEAR_512, "shapes": [[3, *size] for size in NEAR_512]}
PATCHES = {**PHOTOS, "batch": 32, "recipe": "patches", "shapes": [[256, 768]]}
CLIPS = {"batch": 16, "size": 224, "frames": 8, "stride": 4, "length": data.VIDEO_FRAMES}
CLIPS["shapes"] = [[8, 3, 224, 224]]
FRAMES, VIDEOS = ({**CLIPS, "data": form, "form": form} for form in ("frames", "videos"))
SINGLE_FRAMES = {**PHOTOS, "data": "frames", "counted_together": 8}

# For each workload: a name, the contender that runs, and its job. The first is what the others
# are compared with.
WORKLOADS = {
    "folder": [
        *((name, name, PHOTOS) for name in ("jaxdata", "tfdata", "grain", "mlx", "dali")),
        *((name, name, PHOTOS) for name in ("turboloader", "spdl", "torchvision")),
        ("torchvision, Pillow", "torchvision", {**PHOTOS, "setting": "pillow"}),
        ("jaxdata, 1 thread", "jaxdata", {**PHOTOS, "setting": {"threads": 1}}),
        ("jaxdata, 2 processes", "jaxdata", {**PHOTOS, "setting": {"processes": 2}}),
        ("jaxdata, geometry", "jaxdata", {**PHOTOS, "setting": {"geometry": True}}),
    ],
    **{
        f"folder, {name}": [("jaxdata", "jaxdata", {**PHOTOS, **job}), ("tfdata", "tfdata", PHOTOS)]
        for name, job in {
            "bicubic": {"interpolation": "bicubic"},
            "single pass": {"index": "absent"},
            "building the index": {"index": "building"},
        }.items()
    },
    "pack": [
        ("jaxdata", "jaxdata", {**PHOTOS, "form": "original"}),
        ("ffcv", "ffcv", {**PHOTOS, "form": "tiled"}),
    ],
    "tiled pack": [
        *((name, name, {**PHOTOS, "form": "tiled"}) for name in ("jaxdata", "ffcv")),
        ("tfdata, folder", "tfdata", PHOTOS),
    ],
    "raw pack": [(name, name, {**PHOTOS, "form": "raw"}) for name in ("jaxdata", "ffcv")],
    "TFRecords": [(name, name, {**PHOTOS, "form": "tfrecord"}) for name in ("jaxdata", "tfdata")],
    "tars": [(name, name, {**PHOTOS, "form": "tar"}) for name in ("jaxdata", "webdataset")],
    "Parquet": [(name, name, {**PHOTOS, "form": "parquet"}) for name in ("jaxdata", "datasets")],
    "32x32": [
        *((name, name, TINY) for name in ("jaxdata", "ffcv", "grain")),
        ("jaxdata, 1 thread", "jaxdata", {**TINY, "setting": {"threads": 1}}),
    ],
    "12 megapixels": [
        *((name, name, LARGE) for name in ("jaxdata", "torchvision")),
        ("torchvision, Pillow", "torchvision", {**LARGE, "setting": "pillow"}),
    ],
    **{
        f"recipe, {kind}": [
            (name, name, {**RECIPE, "recipe": kind}) for name in ("jaxdata", "timm")
        ]
        for kind in ("bilinear", "bicubic")
    },
    "masks": [("jaxdata", "jaxdata", MASKS), ("torchvision", "torchvision", MASKS)],
    "DINO": [("jaxdata", "jaxdata", DINO), ("torchvision", "dino", DINO)],
    "buckets": [("jaxdata", "jaxdata", BUCKETS), ("torchvision", "buckets", BUCKETS)],
    "patches": [("jaxdata", "jaxdata", PATCHES), ("Siglip2", "siglip2", PATCHES)],
    "clips of JPEGs": [
        ("jaxdata", "jaxdata", FRAMES),
        ("torchvision", "clips", {**FRAMES, "setting": "decode_image"}),
        ("jaxdata, 8 single frames", "jaxdata", SINGLE_FRAMES),
    ],
    "cluster": [
        ("jaxdata", "jaxdata", {**PHOTOS, "cluster": "ray"}),
        ("jaxdata, Dask", "jaxdata", {**PHOTOS, "cluster": "dask"}),
        ("jaxdata, 2 processes", "jaxdata", {**PHOTOS, "setting": {"processes": 2}}),
        ("jaxdata, threads", "jaxdata", PHOTOS),
        ("Ray Data", "raydata", PHOTOS),
    ],
    "clips of H.264": [("jaxdata", "jaxdata", VIDEOS), ("torchcodec", "clips", VIDEOS)],
}


class Contender:
    """A process that stays alive between its turns, and keeps to the best of its settings."""

    def __init__(self, name, job, work):
        script = pathlib.Path(__file__).parent / "contenders" / f"run_{name}.py"
        with (work / f"{name}.log").open("a") as log:
            self._process = subprocess.Popen(
                [environments.python_for(name, work), script, json.dumps(job)],
                env={**os.environ, "JAXDATA_CACHE_DIR": str(work / "cache")},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,  # so that its workers end with it
            )
        self.rates, self.cpu_times = [], []

    def tune(self, seconds):
        settings = json.loads(self._process.stdout.readline())
        if len(settings) > 1:
            settings.sort(key=lambda setting: -self._run(setting, seconds)[0])
        self.setting = settings[0]

    def take_turn(self, seconds):
        rate, cpu_time = self._run(self.setting, seconds)
        self.rates.append(rate)
        self.cpu_times.append(cpu_time)

    def _run(self, setting, seconds):
        print(json.dumps([setting, seconds]), file=self._process.stdin, flush=True)
        measured = json.loads(self._process.stdout.readline())
        time.sleep(0.5)  # for its prefetching to die down
        return measured

    def close(self):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


def measure(entries, datasets, args):
    contenders = {}
    try:
        for label, name, job in entries:
            contender = Contender(name, {**job, "data": str(datasets / job["data"])}, args.work)
            try:
                contender.tune(args.seconds)
                contenders[label] = contender
            except (ValueError, BrokenPipeError):
                contender.close()
                if not contenders:
                    raise
                print(f"{label} is left out; see {args.work / name}.log", file=sys.stderr)
        for turn in range(args.rounds):
            for contender in list(contenders.values())[:: -1 if turn % 2 else 1]:
                contender.take_turn(args.seconds)
    finally:
        for contender in contenders.values():
            contender.close()
    return {
        label: {"setting": c.setting, "rates": c.rates, "cpu_times": c.cpu_times}
        for label, c in contenders.items()
    }


def spread(values, form):
    low, median, high = min(values), statistics.median(values), max(values)
    return f"{median:{form}} ({low:{form}} to {high:{form}})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=pathlib.Path)
    parser.add_argument("--work", type=pathlib.Path, default="build/benchmarks")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3)
    args = parser.parse_args()
    args.work = args.work.resolve()
    datasets = data.prepare(args.photos, args.work)

    print("| Work | Loader | Setting | Images/s | jaxdata's ratio | Main process, µs an image |")
    print("|---" * 6 + "|")
    results = {}
    for workload in args.only:
        results[workload] = measure(WORKLOADS[workload], datasets, args)
        ours = results[workload]["jaxdata"]["rates"]
        for label, result in results[workload].items():
            ratios = [own / rate for own, rate in zip(ours, result["rates"], strict=True)]
            setting = "" if isinstance(result["setting"], dict) else result["setting"]
            ratio = "" if label == "jaxdata" else spread(ratios, ".2f")
            rates, cpu = (spread(result[key], ",.0f") for key in ("rates", "cpu_times"))
            print(f"| {workload} | {label} | {setting} | {rates} | {ratio} | {cpu} |", flush=True)
        (args.work / "results.json").write_text(json.dumps(results, indent=1))
    for file in sorted(datasets.glob("photos.*")):
        size = sum(part.stat().st_size for part in (file.rglob("*") if file.is_dir() else [file]))
        print(f"{file.name}: {size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
