"""Against moto's S3 and an emulator of GCS, on loopback."""

import shutil

import numpy as np
import pytest
from helpers import FIXTURES, digests, encoded, make_tree, noise, write
from shard_files import FIELDS, WRITERS, assert_same, examples, write_shards
from stores import gs_store, s3_store

import jaxdata as jd
from jaxdata import ops


@pytest.fixture(scope="module", params=[s3_store, gs_store], ids=["s3", "gs"])
def bucket(request):
    with request.param() as store:
        yield store


def batches(source):
    return digests(jd.Loader(source, [ops.RandomResizedCrop(8)], batch_size=8, on_error="skip"))


def test_a_folder_with_paged_listings(bucket, tmp_path):
    bucket.upload(make_tree(tmp_path, 24), "folder/train")
    source, local = jd.load(f"{bucket.url}/folder"), jd.FolderSource(tmp_path)
    assert source.digest() == local.digest() and batches(source) == batches(local)
    assert bucket.later_pages or bucket.url.startswith("gs")  # whose emulator has one page


def test_a_list(bucket):
    bucket.put("list/a.png", encoded(image := noise(4, 4, 3), "PNG"))
    bucket.put("list/a.txt", b"a.png 1")
    np.testing.assert_array_equal(jd.load(f"{bucket.url}/list/a.txt")[0]["image"], image)


def test_statistics_follow_a_replaced_object(bucket):
    for level in (51, 102):
        bucket.put("stats/a/1.bmp", encoded(np.full((4, 4, 3), level, np.uint8), "BMP"))
        assert jd.stats(jd.FolderSource(f"{bucket.url}/stats"))[0] == (level / 255,) * 3


@pytest.mark.parametrize("top", ["s3", "gs", "hf", "az"])
def test_a_local_path_that_sounds_like_a_store_stays_local(top):
    with pytest.raises(jd.DataError, match=f"^/{top}/bucket/images: "):
        jd.FolderSource(f"/{top}/bucket/images")


def test_odd_keys(bucket, tmp_path):
    for number, name in enumerate(["a%20b", "a b", "c+#?&=", "写真"]):
        write(tmp_path / f"x/{name}.png", encoded(noise(4, 4, 3, seed=number), "PNG"))
    bucket.upload(tmp_path, "odd")
    assert batches(jd.FolderSource(f"{bucket.url}/odd")) == batches(jd.FolderSource(tmp_path))


def test_many_images_are_asked_for_at_once_on_one_thread(bucket, tmp_path):
    bucket.upload(make_tree(tmp_path, 128, (8, 8), classes="abcdefghijkl"), "many")
    with bucket.watched(delay=0.2):
        source = jd.FolderSource(f"{bucket.url}/many")
    assert bucket.most_waiting > 6
    with bucket.watched(delay=3) as requests:
        list(jd.Loader(source, batch_size=8, shuffle=True, threads=1))
    assert bucket.most_waiting > 100 and requests == [("GET", None)] * 128


@pytest.mark.parametrize("kind", WRITERS)
def test_shards_take_one_ranged_request_a_block_and_no_other(bucket, tmp_path, kind):
    rows = examples(64)
    url = bucket.upload(write_shards(tmp_path, kind, rows, 16), kind)
    for paths in f"{url}/train-*", f"{url}/train-{{00000..00003}}-of-00004.{kind}", url:
        source = jd.load(paths, fields=FIELDS[kind])
        assert_same(jd.subset(source, [0, 63]), rows[::63])
    options = {"batch_size": 8, "shuffle": True, "shuffle_buffer": 256}
    with bucket.watched() as requests:
        found = digests(jd.Loader(source, **options))
    assert found == digests(jd.Loader(jd.load(tmp_path, fields=FIELDS[kind]), **options))
    assert len(requests) == 8 and all(method == "GET" and span for method, span in requests)
    with bucket.watched() as requests:
        jd.load(url)
    assert not any(span for _, span in requests)


def test_a_replaced_object_is_noticed(bucket, tmp_path):
    bucket.upload(write_shards(tmp_path, "tar", examples(4), 2), "replaced")
    source = jd.load(f"{bucket.url}/replaced")
    bucket.upload(write_shards(tmp_path, "tar", rows := examples(4, seed=1), 2), "replaced")
    with pytest.raises(jd.DataError, match="changed"):
        source[0]
    assert_same(jd.load(f"{bucket.url}/replaced"), rows)
    assert_same(jd.load(f"{bucket.url}/replaced", stage=True), rows)


def test_a_tfds_folder(bucket):
    bucket.upload(FIXTURES / "shards/tfds", "tfds")
    assert jd.load(f"{bucket.url}/tfds").classes == ["wren", "ant", "moth"]


def test_a_zip(bucket, tree, tmp_path):
    shutil.make_archive(tmp_path / "a", "zip", tree)
    bucket.upload(tmp_path, "zip")
    assert batches(jd.load(f"{bucket.url}/zip/a.zip")) == batches(jd.load(tree))


def test_a_pack_is_read_in_place(bucket, tree, tmp_path, own_cache):
    jd.pack(jd.FolderSource(tree), tmp_path, shard_size=20)
    bucket.upload(tmp_path, "ranges")
    source = jd.load(f"{bucket.url}/ranges", stage=False)
    with bucket.watched() as requests:
        assert batches(source) == batches(jd.load(tmp_path))
    assert all(span for _, span in requests) and not list(own_cache.rglob("*.jdrecord"))


def test_a_pack_is_staged_once(bucket, tree, tmp_path):
    jd.pack(jd.FolderSource(tree), tmp_path, shard_size=20)
    bucket.upload(tmp_path, "pack")
    expected = batches(jd.PackedSource(tmp_path))
    assert batches(jd.load(f"{bucket.url}/pack", stage=True)) == expected
    for shard in tmp_path.glob("shard*"):
        bucket.remove(f"pack/{shard.name}")
    assert batches(jd.PackedSource(f"{bucket.url}/pack", stage=True)) == expected
