"""The same rows in every format. Each writer returns what `jd.load` takes, inside its folder."""

import csv
import io
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from helpers import by_pillow, cifar_batch, encoded, idx_bytes, sequence_file, tar_bytes, write
from shard_files import write_tfrecord

import jaxdata as jd


def _named(rows):
    return [(f"{number:03d}.png", row) for number, row in enumerate(rows)]


def _others(row):
    return {key: value for key, value in row.items() if key != "image"}


def _images(folder, rows):
    for name, row in _named(rows):
        write(folder / name, row["image"])


def _pixels(rows):
    return np.array([by_pillow(row["image"]) for row in rows])


def class_folders(folder, rows):
    """The rows must be sorted by their labels."""
    lines = []
    for name, row in _named(rows):
        write(folder / (path := f"{row['label']}/{name}"), row["image"])
        lines.append(json.dumps({"file_name": path, "text": row["text"], "score": row["score"]}))
    write(folder / "metadata.jsonl", "\n".join(lines))
    return ""


def json_lines(folder, rows):
    _images(folder, rows)
    lines = (json.dumps({"file_name": name, **_others(row)}) for name, row in _named(rows))
    write(folder / "metadata.jsonl", "\n".join(lines))
    return ""


def table(folder, rows):
    _images(folder, rows)
    writer = csv.DictWriter(text := io.StringIO(), ["path", *_others(rows[0])])
    writer.writeheader()
    writer.writerows({"path": name, **_others(row)} for name, row in _named(rows))
    write(folder / "table.csv", text.getvalue())
    return "table.csv"


def _archive(kind):
    def archive(folder, rows):
        json_lines(folder / "unpacked", rows)
        shutil.make_archive(folder / "all", kind, folder / "unpacked")
        shutil.rmtree(folder / "unpacked")
        return f"all.{kind}"

    return archive


def _shards(suffix, write_one):
    def shards(folder, rows):
        folder.mkdir(exist_ok=True)
        for number, part in enumerate([rows[:5], rows[5:]]):
            write_one(folder / f"{number:05d}.{suffix}", part)
        return ""

    return shards


def _tar(path, rows):
    files = {}
    for number, row in enumerate(rows):
        key, label = f"{path.stem}{number:03d}", row["label"]
        files[f"{key}.png"], files[f"{key}.txt"] = row["image"], row["text"].encode()
        files[f"{key}.cls"] = (label if isinstance(label, str) else json.dumps(label)).encode()
        files[f"{key}.json"] = json.dumps({"score": row["score"]}).encode()
    write(path, tar_bytes(files))


def pack(folder, rows):
    json_lines(original := folder.with_name("original"), rows)
    source = jd.load(original, fields=["text", "score"])
    jd.pack(source, folder, shard_size=5, progress=False)
    return ""


def arrays(folder, rows):
    folder.mkdir()
    columns = {key: [row[key] for row in rows] for key in _others(rows[0])}
    np.savez(folder / "all.npz", images=_pixels(rows), **columns)
    return "all.npz"


def idx(folder, rows):
    write(folder / "train-images-idx3-ubyte", idx_bytes(_pixels(rows)))
    write(folder / "train-labels-idx1-ubyte", idx_bytes(np.uint8([row["label"] for row in rows])))
    return ""


def cifar(folder, rows):
    write(folder / "data_batch_1.bin", cifar_batch(_pixels(rows), [row["label"] for row in rows]))
    write(folder / "batches.meta.txt", "0\n1\n2\n")
    return ""


def sequence_files(folder, rows):
    images = {f"{name}\n{row['label'] + 1}": by_pillow(row["image"]) for name, row in _named(rows)}
    write(folder / "all.seq", sequence_file(images, "record"))
    return ""


def coco(folder, rows):
    _images(folder, rows)
    images = [{"id": n, "file_name": name} for n, (name, _) in enumerate(_named(rows))]
    boxes = [{"image_id": 0, "category_id": 1, "bbox": [1, 1, 2, 2]}]
    content = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "a"}]}
    write(folder / "boxes.json", json.dumps(content))
    return "boxes.json"


def segmentation(folder, rows):
    _images(folder / "images", rows)
    for name, _ in _named(rows):
        write(folder / "masks" / name, encoded(np.eye(32, dtype=np.uint8), "PNG"))
    return ""


WITH_ANY_LABELS = {
    "metadata.jsonl": json_lines,
    "csv": table,
    "zip": _archive("zip"),
    "tar of a folder": _archive("tar"),
    "webdataset": _shards("tar", _tar),
    "tfrecord": _shards("tfrecord", write_tfrecord),
    "parquet": _shards(
        "parquet", lambda path, rows: pq.write_table(pa.Table.from_pylist(rows), path)
    ),
    "pack": pack,
}
WITH_COLUMNS = {**WITH_ANY_LABELS, "class folders": class_folders, "npz": arrays}
WITH_LABELS = {**WITH_COLUMNS, "idx": idx, "cifar": cifar, "sequence files": sequence_files}
EVERY = {**WITH_LABELS, "coco": coco, "segmentation": segmentation}
