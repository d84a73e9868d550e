"""Against moto's S3 server, on loopback."""

import threading

import fsspec
import numpy as np
import pytest
from helpers import digests, encoded, make_tree, noise, snapshot
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

import jaxdata as jd
from jaxdata import ops
from jaxdata.sources.formats.pack.manifest import Manifest
from jaxdata.sources.formats.pack.shards import Shards


class Store:
    def __init__(self):
        self.app = DomainDispatcherApplication(create_backend_app)
        self.failures, self.later_pages = 0, 0

    def __call__(self, environ, respond):
        self.later_pages += "continuation-token" in environ["QUERY_STRING"]
        if self.failures and environ["PATH_INFO"].endswith(".jpg"):
            self.failures -= 1
            respond("403 Forbidden", [])  # which the S3 client does not retry by itself
            return [b""]
        return self.app(environ, respond)

    def upload(self, folder, url):
        self.files.pipe({f"{url}/{name}": data for name, data in snapshot(folder).items()})


@pytest.fixture(scope="module")
def s3():
    store = Store()
    server = make_server("127.0.0.1", 0, store, threaded=True)
    threading.Thread(target=server.serve_forever).start()
    with pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "test")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.port}")
        patch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "5")
        try:
            store.files = fsspec.filesystem("s3")
            store.files.mkdir("bucket")
            yield store
        finally:
            server.shutdown()


def batches(source):
    return digests(jd.Loader(source, [ops.RandomResizedCrop(8)], batch_size=8, on_error="skip"))


def test_a_folder_with_paged_listings_and_a_transient_error(s3, tmp_path):
    s3.upload(make_tree(tmp_path, 24), "s3://bucket/folder/train")
    source, local = jd.load("s3://bucket/folder"), jd.FolderSource(tmp_path)
    assert s3.later_pages and source.digest() == local.digest()
    s3.failures = 2
    assert batches(source) == batches(local) and not s3.failures
    s3.failures = 10_000
    with pytest.raises(OSError):
        batches(source)
    s3.failures = 0


def test_a_list(s3):
    image = noise(4, 4, 3)
    s3.files.pipe({"bucket/list/a.png": encoded(image, "PNG"), "bucket/list/a.txt": b"a.png 1"})
    np.testing.assert_array_equal(jd.load("s3://bucket/list/a.txt")[0]["image"], image)


def test_statistics_follow_a_replaced_object(s3):
    for level in (51, 102):
        s3.files.pipe("bucket/stats/a/1.bmp", encoded(np.full((4, 4, 3), level, np.uint8), "BMP"))
        assert jd.stats(jd.FolderSource("s3://bucket/stats"))[0] == (level / 255,) * 3


@pytest.mark.parametrize("top", ["s3", "gs", "hf", "az"])
def test_a_local_path_that_sounds_like_a_store_stays_local(top):
    with pytest.raises(jd.DataError, match=f"^/{top}/bucket/images: "):
        jd.FolderSource(f"/{top}/bucket/images")


def test_records_are_read_by_range(s3, tree, tmp_path):
    """As they are from gs://, for which there is no server to test against."""
    jd.pack(jd.FolderSource(tree), tmp_path, shard_size=20)
    s3.upload(tmp_path, "s3://bucket/ranges")
    manifest = Manifest.read(str(tmp_path))
    local, remote = (Shards(str(path), manifest) for path in (tmp_path, "s3://bucket/ranges"))
    assert [remote.read(1, n) for n in (0, 16)] == [local.read(1, n) for n in (0, 16)]


def test_a_pack_is_staged_once(s3, tree, tmp_path):
    jd.pack(jd.FolderSource(tree), tmp_path, shard_size=20)
    s3.upload(tmp_path, "s3://bucket/pack")
    expected = batches(jd.PackedSource(tmp_path))
    assert batches(jd.load("s3://bucket/pack")) == expected
    s3.files.rm([f"bucket/pack/{shard.name}" for shard in tmp_path.glob("shard*")])
    assert batches(jd.PackedSource("s3://bucket/pack")) == expected
