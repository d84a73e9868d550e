"""A pack is of one dataset, and stays what it was when it was opened."""

import json
import os
import resource
import shutil

import numpy as np
import pytest
from helpers import FIXTURES, drawn, encoded, make_tree, noise, run_python, snapshot, write
from shard_files import examples, write_shards

import jaxdata as jd


def items(seed):
    return [(noise(4, 4, 3, seed=100 * seed + n), (n + seed) % 3) for n in range(40)]


def test_packing_again_notices_one_changed_image(tmp_path):
    root, out = make_tree(tmp_path / "images", 60, size=(8, 8)), tmp_path / "out"
    jd.pack(jd.FolderSource(root), out, shard_size=25)
    before = snapshot(out)
    assert jd.pack(jd.FolderSource(shutil.copytree(root, tmp_path / "copy")), out, shard_size=25)
    write(root / "bee/031.jpg", encoded(drawn(8, 8, 999)))
    with pytest.raises(ValueError, match=r"other|changed"):
        jd.pack(jd.FolderSource(root), out, shard_size=25)
    assert snapshot(out) == before


@pytest.mark.parametrize(
    "other",
    [items(1), [*items(0)[:3], items(1)[3], *items(0)[4:]]],
    ids=["all examples differ", "one differs"],
)
def test_parts_of_two_datasets_do_not_join(tmp_path, other):
    assert not jd.pack(items(0), tmp_path, shard_size=20, part=(0, 2))
    with pytest.raises(ValueError, match=r"other|changed"):
        jd.pack(other, tmp_path, shard_size=20, part=(1, 2))
    with pytest.raises(jd.DataError, match="incomplete"):
        jd.load(tmp_path)


def test_swapped_shards_are_noticed(tmp_path):
    jd.pack(items(0), tmp_path, encoding="raw", shard_size=20)
    first, second = sorted(tmp_path.glob("shard*record"))
    data = first.read_bytes()
    assert len(data) == second.stat().st_size
    os.replace(second, first), second.write_bytes(data)
    with pytest.raises(jd.DataError, match="shard-0"):
        jd.load(tmp_path)[0]


def test_a_pack_that_is_rebuilt_under_a_reader_is_never_mixed_in(tmp_path):
    jd.pack(items(0), out := tmp_path / "out", encoding="raw", shard_size=20)
    loader = jd.Loader(jd.load(out), batch_size=8, on_error="skip")
    loader[0]
    shutil.rmtree(out)
    jd.pack(items(1), out, encoding="raw", shard_size=20)
    with pytest.raises((OSError, RuntimeError), match=r"since|rebuilt|changed"):
        loader[4]


def test_no_flipped_bit_in_a_manifest_changes_a_pack(tmp_path):
    jd.pack(jd.ArraySource(noise(2, 4, 4, 3), [0, 1], classes=["cat", "dog"]), tmp_path)
    data = (file := tmp_path / "manifest.json").read_bytes()
    for place in range(len(data)):
        file.write_bytes(flipped := data[:place] + bytes([data[place] ^ 2]) + data[place + 1 :])
        try:
            jd.PackedSource(tmp_path)
        except jd.DataError:
            continue
        assert json.loads(flipped) == json.loads(data)


def test_damage_to_a_version_1_pack_is_noticed(tmp_path):
    out = shutil.copytree(FIXTURES / "pack-v1/raw", tmp_path / "out")
    data = (shard := min(out.glob("shard*record"))).read_bytes()
    shard.write_bytes(data[:600] + bytes([data[600] ^ 1]) + data[601:])
    with pytest.raises(jd.DataError, match="damaged"):
        jd.load(out)[0]


def test_a_version_1_reader_that_is_refused_is_no_damaged_record(monkeypatch):
    def refuse(*_, **__):
        raise RuntimeError("HTTP response code 401: Invalid Credentials; signature mismatch")

    monkeypatch.setattr("jaxdata.sources.stores.array_records.ArrayRecordReader", refuse)
    with pytest.raises(OSError, match="401"):
        jd.Loader(jd.load(FIXTURES / "pack-v1/raw"), batch_size=8, on_error="skip")[0]


def test_many_shards_need_few_descriptors(tmp_path):
    jd.pack(jd.ArraySource(noise(300, 2, 2, 3)), tmp_path, encoding="raw", shard_size=1)
    program = (
        f"import resource; resource.setrlimit({resource.RLIMIT_NOFILE}, (128, 128))\n"
        f"import jaxdata as jd; source = jd.load({str(tmp_path)!r})\n"
        "batches = jd.Loader(source, batch_size=100, shuffle=True)\n"
        "print(sum(int(batch['mask'].sum()) for batch in batches), len(list(source)))"
    )
    assert run_python("-c", program) == "300 300\n"


@pytest.mark.parametrize("pattern", ["shard-00001*", "labels.npy"])
def test_packing_again_replaces_what_was_removed(tmp_path, pattern):
    source, out = jd.ArraySource(noise(8, 4, 4), range(8)), tmp_path / "out"
    jd.pack(source, out, encoding="raw", shard_size=4)
    next(out.glob(pattern)).unlink()
    assert jd.pack(source, out, encoding="raw", shard_size=4)
    assert [int(example["label"]) for example in jd.load(out)] == list(range(8))


def test_a_shard_that_is_removed_as_advised_is_packed_from_the_new_images(tmp_path):
    folder, out = make_tree(tmp_path / "images", 9), tmp_path / "out"
    jd.pack(jd.load(folder), out, encoding="original")
    write(folder / "ant/000.jpg", encoded(noise(30, 30, 3)))
    with pytest.raises(ValueError, match="remove that shard"):
        jd.pack(jd.load(folder), out, encoding="original")
    next(out.glob("shard-*")).unlink()
    jd.pack(jd.load(folder), out, encoding="original")
    np.testing.assert_array_equal(jd.load(out)[0]["image"], jd.load(folder)[0]["image"])


def test_a_pack_keeps_class_numbers_that_look_like_vectors(tmp_path):
    source = jd.subset(jd.ArraySource(noise(2, 4, 4), [[0, 1, 1], [0, 1, 2]]), [0])
    jd.pack(source, tmp_path, encoding="raw")
    assert jd.load(tmp_path).labels.dtype == np.int32


def test_a_pack_with_a_damaged_table_is_not_called_complete(tmp_path):
    source = jd.ArraySource(noise(8, 4, 4))
    jd.pack(source, tmp_path, encoding="raw")
    (shard,) = tmp_path.glob("shard-*")
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(jd.DataError, match="Remove the file and pack again"):
        jd.pack(source, tmp_path, encoding="raw")


@pytest.mark.filterwarnings("ignore:the pack leaves out")
@pytest.mark.parametrize(
    ("kind", "columns"), [("tar", ("json.score", "cls")), ("parquet", ("score", "label"))]
)
def test_packing_again_notices_a_field_from_another_column(tmp_path, kind, columns):
    shards = write_shards(tmp_path / "shards", kind, examples(8), 8)
    first, second = (
        jd.load(shards, labeled=False, fields={"target": jd.fields.Array(column, dtype="float32")})
        for column in columns
    )
    assert jd.pack(first, tmp_path / "out") and jd.pack(first, tmp_path / "out")
    with pytest.raises(ValueError, match="other data"):
        jd.pack(second, tmp_path / "out")


def test_packing_again_notices_another_array_that_differs_in_one_image(tmp_path):
    images = noise(999, 2, 2)
    np.savez(
        file := tmp_path / "a.npz", left=images, right=np.concatenate([~images[:1], images[1:]])
    )
    with pytest.warns(UserWarning, match="leaves out"):
        jd.pack(jd.ArraySource(file, image_column="left"), tmp_path / "out")
        with pytest.raises(ValueError, match="other data"):
            jd.pack(jd.ArraySource(file, image_column="right"), tmp_path / "out")


def test_a_version_1_pack_whose_classes_were_edited_needs_them_stated(tmp_path):
    original = jd.load(out := shutil.copytree(FIXTURES / "pack-v1/raw", tmp_path / "out"))
    content = json.loads((out / "manifest.json").read_text())
    (out / "manifest.json").write_text(json.dumps(content | {"classes": original.classes[::-1]}))
    with pytest.raises(jd.DataError, match=r"not those that it was packed with.*Pass classes="):
        jd.load(out)
    assert jd.load(out, classes=original.classes).labels.tolist() == original.labels.tolist()
