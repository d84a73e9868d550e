"""Writes a source as shards of each format, for the benchmarks."""

import pathlib
import sys

import datasets
import numpy as np
import webdataset

sys.path.append(str(pathlib.Path(__file__).parent.parent / "tests"))

from shard_files import write_tfrecord

_SHARD, _ROW_GROUP = 1000, 100  # the second is what Hugging Face writes for images


def _shards(source, folder, suffix):
    folder.mkdir(parents=True)
    order = np.random.default_rng(0).permutation(len(source)).tolist()
    for start in range(0, len(order), _SHARD):
        rows = [
            (n, source.picture(n).encoded(), int(source.labels[n]))
            for n in order[start : start + _SHARD]
        ]
        yield folder / f"{start // _SHARD:05d}.{suffix}", rows


def _tar(source, folder):
    for path, rows in _shards(source, folder, "tar"):
        with webdataset.TarWriter(str(path)) as writer:
            for number, image, label in rows:
                writer.write({"__key__": f"{number:09d}", "jpg": image, "cls": label})


def _tfrecord(source, folder):
    for path, rows in _shards(source, folder, "tfrecord"):
        write_tfrecord(path, [{"image/encoded": i, "image/class/label": n} for _, i, n in rows])


def _parquet(source, folder):
    label = datasets.ClassLabel(names=source.classes)
    features = datasets.Features(image=datasets.Image(), label=label)
    for path, rows in _shards(source, folder, "parquet"):
        _, images, labels = zip(*rows, strict=True)
        columns = {"image": [{"bytes": image} for image in images], "label": labels}
        datasets.Dataset.from_dict(columns, features).to_parquet(path, _ROW_GROUP)


WRITERS = {"tar": _tar, "tfrecord": _tfrecord, "parquet": _parquet}
