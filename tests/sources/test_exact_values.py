"""A column's values arrive as they are stored, by `fields=`, `with_fields` and `column` alike."""

import pickle
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from formats_written import WITH_ANY_LABELS
from helpers import drawn, encoded, make_tree, noise, snapshot, tar_bytes, write
from stores import web_store

import jaxdata as jd
from jaxdata import fields

IMAGE = encoded(drawn(8, 8), "PNG")
FORMATS = ["metadata.jsonl", "csv", "webdataset", "parquet"]


def opener(format, folder, values):
    """A function that opens the values in a format, and the name of their column."""
    rows = [{"image": IMAGE, "label": 0, "text": "", "score": value} for value in values]
    path = folder / WITH_ANY_LABELS[format](folder, rows)
    return lambda **more: jd.load(path, **more), "json.score" if format == "webdataset" else "score"


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([1700000000.25, 1700000001.5] * 3, lambda name: fields.Array(name, dtype="float64")),
        ([1700000000.25, 1700000001.5] * 3, fields.Json),
        ([20240001.0, 20240003.0] * 3, lambda name: fields.Array(name, dtype="int32")),
        ([["a"], ["a", "b"]] * 3, fields.Json),
        (["1.10", "2.5"] * 3, fields.Text),
    ],
    ids=["float64", "JSON numbers", "int32", "JSON lists", "text"],
)
def test_with_fields_reads_a_column_as_fields_does(format, values, kind, tmp_path):
    load, name = opener(format, tmp_path, values)
    for source in load(fields={"own": kind(name)}), jd.with_fields(load(), own=kind(name)):
        assert source.column("own").tolist() == values


def test_a_tfrecords_lists_of_one_stay_lists(tmp_path):
    load, name = opener("tfrecord", tmp_path, values := [[1], [1, 2]] * 3)
    assert jd.with_fields(load(), own=fields.Json(name)).column("own").tolist() == values


@pytest.mark.parametrize("format", FORMATS[:3])
def test_hashes_of_64_bits_are_not_rounded(format, tmp_path):
    load, name = opener(format, tmp_path, hashes := [2**63 + 1, 2**63 + 3, 5] * 2)
    assert load().column(name).tolist() == hashes
    declared = load(fields={"hash": name})
    assert jd.Loader(declared, batch_size=8).host_batches[0]["hash"][:6].tolist() == hashes
    assert [len(part) for part in jd.split(load(), 2, groups=hashes)] == [4, 2]


def test_a_value_that_its_field_cannot_hold_is_still_in_the_column(tmp_path):
    load, name = opener("webdataset", tmp_path, scores := [1] * 137 + [2.5] + [1] * 162)
    assert load(fields=[name]).column(name).tolist() == scores


def test_a_key_that_few_examples_have_is_added_as_the_error_says(tmp_path):
    notes = [b'{"a": 1, "nsfw": 1}' if number == 137 else b'{"a": 1}' for number in range(300)]
    files = {
        f"{n}.{e}": d for n, own in enumerate(notes) for e, d in (("png", IMAGE), ("json", own))
    }
    tar, kind = write(tmp_path / "all.tar", tar_bytes(files)), fields.Array("json.nsfw", fill=0)
    with pytest.raises(jd.DataError, match=r"jd\.with_fields"):
        jd.load(tar, fields={"nsfw": kind})
    assert jd.with_fields(jd.load(tar), nsfw=kind).column("nsfw").nonzero()[0].tolist() == [137]


def test_masked_values_are_missing():
    images, ages = jd.ArraySource(noise(2, 4, 4, 3)), np.ma.masked_equal([3, -999], -999)
    with pytest.raises(jd.DataError, match="missing"):
        jd.with_fields(images, age=ages)
    assert jd.with_fields(images, age=fields.Array(ages, fill=0)).column("age").tolist() == [3, 0]


def test_no_examples_give_no_field():
    with pytest.raises(ValueError, match="has no examples"):
        jd.with_fields(jd.subset(jd.ArraySource(noise(2, 4, 4, 3)), []), age=[])


def test_arrows_tensors_keep_their_shape(tmp_path):
    values = np.arange(12, dtype="f4").reshape(2, 2, 3)
    table = pa.table({"latent": pa.FixedShapeTensorArray.from_numpy_ndarray(values)})
    pq.write_table(table, tmp_path / "all.parquet")
    source = jd.load(tmp_path / "all.parquet", image_column=False, fields=["latent"])
    np.testing.assert_array_equal(source[1]["latent"], values[1])


def test_an_old_source_leaves_no_statistics_for_new_files(tmp_path):
    old = jd.load(make_tree(tmp_path, 3), cache="bytes")
    list(old)
    time.sleep(0.05)
    make_tree(tmp_path, 3, seed=1)
    assert jd.stats(old) != jd.stats(jd.load(tmp_path))


def test_a_rewritten_npz_file_is_not_mixed_with_the_old_one(tmp_path):
    np.savez(file := tmp_path / "all.npz", images=noise(2, 4, 4, 3), age=[1, 2])
    pickled = pickle.dumps(source := jd.load(file))
    time.sleep(0.05)
    np.savez(file, images=noise(2, 4, 4, 3, seed=9), age=[3, 4])
    for read in lambda: source.column("age"), lambda: pickle.loads(pickled)[0]:
        with pytest.raises(jd.DataError, match="while it was open"):
            read()


@pytest.mark.parametrize("header", ["", "url,label\n", "Image URL,label\n"])
def test_a_list_of_signed_addresses_has_its_labels(header, tmp_path):
    write(tmp_path / "site/a.png", IMAGE)
    with web_store(tmp_path / "site") as site:
        rows = "".join(f"{site.url}/a.png?x=1&sig=a%2Cb,{n % 2}\n" for n in range(3))
        source = jd.load(write(tmp_path / "list/all.csv", header + rows))
        assert int(source[1]["label"]) == 1 and site.last.query_string == b"x=1&sig=a%2Cb"


def test_a_column_of_signed_addresses_is_not_cached(tmp_path, own_cache):
    load, name = opener("csv", tmp_path / "data", ["https://host/a.png?sig=hidden"] * 2)
    assert load().column(name)[0].endswith("hidden")
    assert not any(b"hidden" in data for data in snapshot(own_cache).values())
