"""`column`, `sizes`, `with_fields`, `Json` and `index`."""

import json
import pickle

import ml_dtypes
import numpy as np
import pytest
from helpers import digests, drawn, encoded, tar_bytes, write
from PIL import Image, ImageOps
from programs.jpegs import jpeg, turned
from shard_files import examples, write_shards
from stores import web_store

import jaxdata as jd
from jaxdata import fields, ops
from jaxdata.system import sharing

NOTES = [
    {"captions": ["a", "b"], "score": 1, "more": {"tags": [[1], [2, 3]]}},
    {"captions": ["c"], "more": {}},
    {"captions": [], "score": 2.5, "more": {"tags": None}},
    {"captions": ["d", "e", "f"], "score": 3, "more": {"tags": "x"}},
] * 2


@pytest.fixture
def shard(tmp_path):
    files = {}
    for number, notes in enumerate(NOTES):
        files[f"{number}.jpg"] = encoded(drawn(8 + number, 16, number))
        files[f"{number}.json"] = json.dumps(notes).encode()
    return write(tmp_path / "0.tar", tar_bytes(files))


def test_missing_values_and_filtering(shard):
    source = jd.load(shard)
    for _ in range(2):
        np.testing.assert_array_equal(source.column("json.score"), [1, np.nan, 2.5, 3] * 2)
        assert source.column("json.captions").tolist() == [n["captions"] for n in NOTES]
    good = jd.subset(source, (source.column("json.score") > 2) & (source.sizes().min(axis=1) > 10))
    assert good.names == ["3", "6", "7"]


def test_a_column_is_read_once_until_its_shard_changes(tmp_path):
    with web_store(tmp_path) as web:
        url = f"{web.url}/train-{{00000..00001}}-of-00002.tar"
        write_shards(tmp_path, "tar", rows := examples(8), 4)
        jd.load(url).column("json.score"), jd.load(url).sizes()
        source = jd.load(url)
        with web.watched() as requests:
            assert source.column("json.score").tolist() == [row["score"] for row in rows]
            assert source.sizes().tolist() == [[24, 32]] * 8 and not requests
        write_shards(tmp_path, "tar", [{**row, "score": 9} for row in examples(8, (8, 9))], 4)
        assert jd.load(url).column("json.score").tolist() == [9] * 8
        assert jd.load(url).sizes().tolist() == [[8, 9]] * 8


def test_sizes_are_upright_and_follow_a_changed_file(tmp_path):
    for orientation in range(1, 9):
        write(tmp_path / f"a/{orientation}.jpg", turned(jpeg(20, 30), orientation))
    for kind in "PNG", "WEBP", "TIFF", "GIF":
        write(tmp_path / f"a/x.{kind}", encoded(drawn(7, 9), kind))
    for _ in range(2):
        source = jd.FolderSource(tmp_path)
        upright = [
            ImageOps.exif_transpose(Image.open(tmp_path / name)).size for name in source.names
        ]
        assert source.sizes()[:, ::-1].tolist() == list(map(list, upright))
        write(tmp_path / "a/1.jpg", jpeg(11, 12))
    assert jd.FolderSource(tmp_path, exif=False).sizes()[1:8].tolist() == [[20, 30]] * 7
    assert source.sizes().dtype == np.int32


def test_json_reaches_transforms_and_host_batches_but_no_device(shard, tmp_path):
    def count(captions):
        captions.append("changed in place")
        return len(captions) - 1

    kinds = {"captions": fields.Json("json.captions"), "notes": fields.Json("json")}
    source = jd.load(shard, fields=kinds)
    jd.pack(source, tmp_path / "pack", progress=False)
    for own in source, jd.load(tmp_path / "pack"), pickle.loads(pickle.dumps(source)):
        for transforms in [], [ops.Apply(count, input="captions", output="count")]:
            loader = jd.Loader(own, [ops.Resize((8, 8)), *transforms], batch_size=8, epochs=2)
            assert loader.host_batches[0]["notes"].tolist() == NOTES
            assert not {"notes", "captions"} & loader[0].keys()
        assert loader[1]["count"].tolist() == [2, 1, 0, 3] * 2
        json.dumps(iter(loader).get_state())


def test_with_fields_takes_values_kinds_and_columns(shard):
    plain = jd.subset(jd.load(shard), [3, 0, 2, 4, 7, 6, 3, 0])
    masks = [np.full(size, n, np.uint8) for n, size in enumerate(plain.sizes())]
    source = jd.with_fields(
        plain,
        weight=np.arange(8) / 2,
        score="json.score",
        extra=fields.Json([{"n": n} for n in range(8)]),
        segmentation=fields.Segmentation(masks),
    )
    mixed = jd.concat([source, jd.subset(source, slice(None, None, -1))])
    batch = jd.Loader(mixed, [ops.Resize((4, 4))], batch_size=16).host_batches[0]
    order = [*range(8), *range(8)[::-1]]
    assert batch["segmentation"][:, 0, 0].tolist() == (2 * batch["weight"]).tolist() == order
    assert [extra["n"] for extra in batch["extra"]] == order
    assert batch["score"][:3].tolist() == [3, 1, 2.5] and not plain.fields
    with pytest.raises(jd.DataError, match="8 images but 3 values"):
        jd.with_fields(plain, weight=[1, 2, 3])
    with pytest.raises(ValueError, match="already has 'weight'"):
        jd.with_fields(source, weight=np.arange(8))


def test_the_parts_of_an_index_add_up_and_change_no_batch(tmp_path):
    data = jpeg(300, 400)
    for number in range(130):
        write(tmp_path / f"a/{number}.jpg", data)
    loader = jd.Loader(
        source := jd.FolderSource(tmp_path), [ops.RandomCrop(8)], batch_size=64, epochs=1
    )
    before = digests(loader)
    assert [jd.index(source, part=(n, 2), progress=False).indexed for n in (0, 1)] == [65, 65]
    assert digests(loader) == before


def test_features_that_tfds_has_documented(real_data):
    example = jd.load(real_data / "tfds-documented", fields=["points", "objects/bbox"])[0]
    assert (example["points"].shape, example["objects/bbox"].shape) == ((3, 2), (2, 4))


def tar_of(path, notes):
    files = {}
    for number, own in enumerate(notes):
        files |= {f"{number}.jpg": encoded(drawn(8, 8)), f"{number}.json": json.dumps(own).encode()}
    return write(path, tar_bytes(files))


def test_a_fields_column_is_what_its_examples_hold(tmp_path):
    path = tar_of(
        tmp_path / "a.tar", [{"a": a, "b": b} for a, b in [(None, 5), (1, 5), (2, 6), (3, 6)]]
    )
    kinds = {
        "json.a": "json.b",
        "filled": fields.Array("json.a", fill=-1),
        "both": fields.Array(["json.b"] * 2),
    }
    source = jd.load(path, fields=kinds)
    for key in kinds:
        assert source.column(key).tolist() == [example[key].tolist() for example in source]
    assert sorted(
        part.column("json.a").tolist() for part in jd.split(source, 0.5, groups="json.a")
    ) == [[5, 5], [6, 6]]
    added = jd.with_fields(jd.load(path), filled=kinds["filled"], plain="json.b")
    assert added.fields["filled"].dtype == added.fields["plain"].dtype == np.int32
    assert added[0]["filled"] == -1
    with pytest.raises(jd.DataError, match="missing"):
        jd.with_fields(jd.load(path), a="json.a")


def test_large_ids_beside_a_gap_stay_exact(tmp_path):
    ids = [None, 2**60 + 1, 2**60 + 2]
    source = jd.load(tar_of(tmp_path / "a.tar", [{"id": own} for own in ids]))
    assert source.column("json.id").tolist() == source.column("json.id").tolist() == ids


def test_a_source_that_is_still_open_leaves_the_column_of_a_new_shard_alone(tmp_path):
    old = jd.load(tar_of(tmp_path / "a.tar", [{"n": 0}]))
    tar_of(tmp_path / "a.tar", [{"n": 0}, {"n": 1}])
    assert old.column("json.n").tolist() == [0]
    assert jd.load(tmp_path / "a.tar").column("json.n").tolist() == [0, 1]


def test_a_tables_columns_go_by_any_case_or_by_number(tmp_path):
    write(tmp_path / "a.jpg")
    source = jd.load(write(tmp_path / "t.csv", "file,label,Age,note\na.jpg,0,7,\na.jpg,1,8,x\n"))
    assert source.column("age").tolist() == source.column(2).tolist() == [7, 8]
    assert source.column("note").tolist() == [None, "x"]


def test_workers_share_bfloat16_strided_arrays_and_json():
    values = np.arange(80_000, dtype=np.float32).reshape(-1, 8)
    kinds = {
        "a": values.astype(ml_dtypes.bfloat16),
        "b": values[:, :3],
        "c": fields.Json([["x"]] * 10_000),
    }
    source = jd.ArraySource(image_column=False, fields=kinds)
    with sharing.nameless_file() as file:
        copy = (shared := sharing.share(source, file)).load()
        assert len(shared.pickled) < 10_000 and str(copy[9_999]) == str(source[9_999])
    source[0]["c"].append("y")
    assert source[0]["c"] == ["x"]
