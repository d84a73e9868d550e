"""Against files that TensorFlow and TFDS wrote; see fixtures/make_shards.py."""

import shutil

import numpy as np
import pytest
from array_record.python.array_record_module import ArrayRecordWriter
from helpers import FIXTURES
from shard_files import assert_same, examples, tf_example

import jaxdata as jd
from jaxdata import fields
from jaxdata.cli import main

SHARDS = FIXTURES / "shards"
PIXELS = np.arange(6 * 4 * 5 * 3).reshape(6, 4, 5, 3).astype(np.uint8)


def test_imagenets_layout():
    boxes = {"left": fields.Array("image/object/bbox/xmin", length=2, fill=-1)}
    source = jd.load(SHARDS / "plain", fields=boxes)
    np.testing.assert_array_equal([example["image"] for example in source], PIXELS)
    assert source.labels.tolist() == [1, 2, 3] * 2 and source.names[4] == "n4.png"
    assert [source[n]["left"].tolist() for n in range(3)] == [[-1, -1], [0.25, -1], [0.25, 0.25]]


def test_labels_that_count_from_1():
    with pytest.raises(jd.DataError, match=r"label 3.*first_label=1"):
        jd.load(SHARDS / "plain", classes=["a", "b", "c"])
    source = jd.load(SHARDS / "plain", classes=["a", "b", "c"], first_label=1)
    assert source.labels.tolist() == [0, 1, 2] * 2
    with pytest.raises(jd.DataError, match="label 1, which is out of range: not from 2"):
        jd.load(SHARDS / "plain", first_label=2)


def test_a_file_of_any_name(tmp_path):
    assert len(jd.load(shutil.copy(next((SHARDS / "plain").iterdir()), tmp_path / "data.bin"))) == 6


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_a_compressed_file_names_the_way_out(tmp_path, compression):
    with pytest.raises(jd.DataError, match=r"compressed.*`jaxdata pack`"):
        jd.load(SHARDS / compression)
    assert main(["pack", str(SHARDS / compression), str(tmp_path), "--encoding=raw"]) == 0
    np.testing.assert_array_equal([example["image"] for example in jd.load(tmp_path)], PIXELS)


def test_a_tfds_folder():
    kinds = {key: key for key in ("number", "grid", "packed")}
    source = jd.load(SHARDS / "tfds", fields=kinds | {"box": fields.Array("objects/box", length=2)})
    assert source.classes == ["wren", "ant", "moth"] and len(source) == 6
    for example in source:
        n = int(example["number"])
        np.testing.assert_array_equal(example["image"], PIXELS[n])
        assert example["label"] == n % 3 and example["grid"].tolist() == [[n, n]] * 2
        assert example["packed"].tolist() == [n, -n, 7]
        assert example["box"].tolist() == [[0, 0.25, 0.5, 1]] * (n % 3) + [[0] * 4] * (2 - n % 3)


def test_a_split_whose_labels_are_all_unknown_has_none():
    assert jd.load(SHARDS / "tfds", split="test").labels is None


def test_tfds_counts_tell_a_shard_that_was_cut_between_records(tmp_path):
    shutil.copytree(SHARDS / "tfds", tmp_path, dirs_exist_ok=True)
    data = (shard := next(tmp_path.rglob("*train*"))).read_bytes()
    shard.write_bytes(data[: 16 + int.from_bytes(data[:8], "little")])
    with pytest.raises(jd.DataError, match=r"1 records.*says 6"):
        jd.load(tmp_path)


def test_array_records(tmp_path):
    rows = examples(20)
    writer = ArrayRecordWriter(
        str(tmp_path / "a-train.array_record-00000-of-00001"), "group_size:1"
    )
    for row in rows:
        writer.write(tf_example(row))
    writer.close()
    assert_same(source := jd.load(tmp_path, fields=["text"]), rows)
    batch = jd.Loader(source, batch_size=8, shuffle=True, shuffle_buffer=16).host_batches[1]
    assert batch["text"].tolist() == [rows[index]["text"] for index in batch["index"]]
