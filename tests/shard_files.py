"""The same examples as shards of each format, written by that format's own library."""

import struct

import datasets
import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import webdataset
from helpers import by_pillow, drawn, encoded

CLASSES = ["wren", "ant", "moth"]
FIELDS = {
    "tar": {"text": "txt", "score": "json.score"},
    "tfrecord": ["text", "score"],
    "parquet": ["text", "score"],
}


def examples(count, size=(24, 32), seed=0):
    return [
        {
            "image": encoded(drawn(*size, 1000 * seed + n), "PNG" if n % 7 == 3 else "JPEG"),
            "label": n % 3,
            "text": f"photo {n}, «naïve»",
            "score": n / 8,
        }
        for n in range(count)
    ]


def write_tar(path, rows, first=0):
    with webdataset.TarWriter(str(path)) as writer:
        for n, row in enumerate(rows, first):
            image = {"png" if row["image"].startswith(b"\x89") else "jpg": row["image"]}
            others = {"cls": row["label"], "txt": row["text"], "json": {"score": row["score"]}}
            writer.write({"__key__": f"{n:06d}", **image, **others})


def tf_example(row):
    """By protobuf's wire format. TensorFlow's own files are among the fixtures."""

    def varint(number):
        return (
            bytes([number & 127 | 128]) + varint(number >> 7) if number > 127 else bytes([number])
        )

    def field(tag, data):
        return bytes([tag << 3 | 2]) + varint(len(data)) + data

    def feature(value):
        values = value if isinstance(value, list) else [value]
        if isinstance(values[0], float):
            return field(2, field(1, np.array(values, "<f4").tobytes()))
        if isinstance(values[0], int):
            return field(3, field(1, b"".join(varint(one % 2**64) for one in values)))
        return field(1, b"".join(field(1, v.encode() if isinstance(v, str) else v) for v in values))

    pairs = (field(1, field(1, key.encode()) + field(2, feature(v))) for key, v in row.items())
    return field(1, b"".join(pairs))


def write_tfrecord(path, rows, first=0):
    def with_checksum(data):
        crc = google_crc32c.value(data)
        return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    records = map(tf_example, rows)
    framed = (with_checksum(struct.pack("<Q", len(r))) + with_checksum(r) for r in records)
    path.write_bytes(b"".join(framed))


def write_parquet(path, rows, first=0, group=8):
    features = datasets.Features(
        image=datasets.Image(),
        label=datasets.ClassLabel(names=CLASSES),
        text=datasets.Value("string"),
        score=datasets.Value("float32"),
    )
    rows = [
        {**r, "image": {"bytes": r["image"], "path": f"{n}.jpg"}} for n, r in enumerate(rows, first)
    ]
    table = pa.Table.from_pylist(rows, features.arrow_schema)
    pq.write_table(table, path, row_group_size=group, write_page_checksum=True)


WRITERS = {"tar": write_tar, "tfrecord": write_tfrecord, "parquet": write_parquet}


def write_shards(folder, kind, rows, size, split="train"):
    folder.mkdir(parents=True, exist_ok=True)
    starts = range(0, len(rows), size)
    for number, start in enumerate(starts):
        name = f"{split}-{number:05d}-of-{len(starts):05d}.{kind}"
        WRITERS[kind](folder / name, rows[start : start + size], start)
    return folder


def assert_same(source, rows):
    assert len(source) == len(rows)
    for example, row in zip(source, rows, strict=True):
        np.testing.assert_array_equal(example.pop("image"), by_pillow(row["image"]))
        assert example == {key: row[key] for key in ("label", *source.fields)}
