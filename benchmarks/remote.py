"""Images/s from a mock bucket that answers 50 ms late, beside the same files on disk, in turns.

python benchmarks/remote.py PHOTOS [--store gs] [--work DIR]
"""

import argparse
import json
import os
import pathlib
import subprocess
import sys
import time

import data
from compare import spread

import jaxdata as jd
from jaxdata import ops

CASES = {
    "tars": ("photos.tar.shards", {}, None),
    "TFRecords": ("photos.tfrecord.shards", {}, None),
    "tars, shuffle_buffer=1000": ("photos.tar.shards", {}, 1000),
    "Parquet, shuffle_buffer=1000": ("photos.parquet.shards", {}, 1000),
    "folder": ("photos", {}, None),
    "tiled pack, in place": ("photos.tiled.pack", {"stage": False}, None),
}
_WARM_UP, _BATCHES, _BATCH = 10, 60, 128


class Mock:
    def __init__(self, folder):
        script = pathlib.Path(__file__).with_name("bucket_mock.py")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([sys.executable, script, folder], **pipes)
        address = f"http://127.0.0.1:{int(self.process.stdout.readline())}"
        os.environ.update(
            STORAGE_EMULATOR_HOST=address,
            AWS_ENDPOINT_URL=address,
            AWS_ACCESS_KEY_ID="mock",
            AWS_SECRET_ACCESS_KEY="mock",
            AWS_DEFAULT_REGION="us-east-1",
            AWS_EC2_METADATA_DISABLED="true",
        )

    def seconds(self):
        print(file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())["seconds"]


def measure(source, buffer, mock):
    """Images/s, and the mock's microseconds for each image."""
    recipe = [ops.RandomResizedCrop(224), ops.RandomFlip()]
    options = {"batch_size": _BATCH, "shuffle": True, "shuffle_buffer": buffer, "epochs": None}
    with iter(jd.Loader(source, recipe, **options)) as batches:
        for _ in range(_WARM_UP):
            next(batches)
        start, spent = time.perf_counter(), mock.seconds()
        for _ in range(_BATCHES):
            next(batches)
        count = _BATCHES * _BATCH
        return count / (time.perf_counter() - start), 1e6 * (mock.seconds() - spent) / count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=pathlib.Path)
    parser.add_argument("--work", type=pathlib.Path, default="build/benchmarks")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--store", choices=["s3", "gs"], default="s3")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    os.environ["JAXDATA_CACHE_DIR"] = str(args.work / "cache")
    folder = data.prepare(args.photos, args.work.resolve())
    jd.pack(jd.load(folder / "photos"), folder / "photos.tiled.pack", encoding="tiled")
    mock = Mock(folder)
    print(
        "| Data | Local images/s | Remote | Ratio | The mock's us an image |\n|---|---|---|---|---|"
    )
    with mock.process:
        for case in args.only:
            name, options, buffer = CASES[case]
            sources = [
                jd.load(f"{root}/{name}", **options) for root in (folder, f"{args.store}://bucket")
            ]
            for source in sources:
                jd.index(source, progress=False)
            turns = [[measure(s, buffer, mock) for s in sources] for _ in range(args.rounds)]
            columns = (
                spread([local[0] for local, _ in turns], ",.0f"),
                spread([remote[0] for _, remote in turns], ",.0f"),
                spread([remote[0] / local[0] for local, remote in turns], ".2f"),
                spread([remote[1] for _, remote in turns], ".0f"),
            )
            print(f"| {case} | {' | '.join(columns)} |", flush=True)


if __name__ == "__main__":
    main()
