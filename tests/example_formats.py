"""Small datasets in each format, which the examples in docstrings open."""

import functools

import numpy as np
from helpers import cifar_batch, drawn, encoded, idx_bytes, noise, sequence_file, write
from scenes import coco_file
from shard_files import examples, write_shards


def shards(kind, root):
    write_shards(root, kind, examples(16), 8)


def mnist(root):
    write(root / "train-images-idx3-ubyte", idx_bytes(noise(8, 28, 28)))
    write(root / "train-labels-idx1-ubyte", idx_bytes(np.arange(8, dtype=np.uint8)))


def cifar(root):
    write(root / "test_batch.bin", cifar_batch(noise(3, 32, 32, 3), range(3)))
    write(root / "batches.meta.txt", "airplane\nautomobile\nbird\n")


def imagenet_sequence(path):
    write(path, sequence_file({"ant.jpg\n1": noise(4, 4, 3), "cat.jpg\n3": noise(4, 4, 3)}, "none"))


def yolo(root):
    write(root / "images/train/a.jpg", encoded(drawn(48, 64)))
    write(root / "labels/train/a.txt", "1 0.5 0.5 0.5 0.5\n")
    write(root / "data.yaml", "train: images/train\nnames: [cat, dog]\n")


def voc(root):
    box = "<bndbox><xmin>16</xmin><ymin>12</ymin><xmax>48</xmax><ymax>36</ymax></bndbox>"
    for stem, name in {"train/a": "cat", "train/b": "dog", "val/c": "dog"}.items():
        write(root / f"{stem}.jpg", encoded(drawn(48, 64)))
        text = f"<annotation><object><name>{name}</name>{box}</object></annotation>"
        write(root / f"{stem}.xml", text)


MAKERS = {
    "tars": functools.partial(shards, "tar"),
    "tfrecords": functools.partial(shards, "tfrecord"),
    "parquet": functools.partial(shards, "parquet"),
    "mnist": mnist,
    "cifar-10-batches-bin": cifar,
    "imagenet.seq": imagenet_sequence,
    "coco": coco_file,
    "yolo": yolo,
    "voc": voc,
}
