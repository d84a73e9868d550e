"""Downloads, from a server on loopback that stands in for the publishers."""

import gzip
import hashlib
import http.server
import io
import os
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import cifar_batch, drawn, encoded, free_port, idx_bytes, noise, tar_bytes

import jaxdata as jd
from jaxdata.datasets import catalog

IMAGES, LABELS, CIFAR = noise(9, 4, 4), np.arange(1, 10, dtype=np.uint8), noise(9, 32, 32, 3)
PHOTO = encoded(drawn(320, 400))  # large enough for the seek index


def published():
    def idx(prefix, test):
        arrays = {"images-idx3": IMAGES, "labels-idx1": LABELS}
        return {
            f"{prefix}{split}-{kind}-ubyte.gz": gzip.compress(idx_bytes(array[:count]))
            for split, count in [("train", 9), (test, 4)]
            for kind, array in arrays.items()
        }

    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, data in idx("gzip/emnist-letters-", "test").items():
            archive.writestr(name, data)
    photos = [f"imagenette2/{name}.JPEG" for name in ("train/n1/a", "train/n2/b", "val/n2/c")]
    return {
        **idx("", "t10k"),
        "gzip.zip": stream.getvalue(),
        "cifar-10-binary.tar.gz": tar_bytes(
            {"c/test_batch.bin": cifar_batch(CIFAR, LABELS)}, "w:gz"
        ),
        "cifar-100-binary.tar.gz": tar_bytes(
            {"c/test.bin": cifar_batch(CIFAR, LABELS, LABELS)}, "w:gz"
        ),
        "imagenette2.tgz": tar_bytes(dict.fromkeys(photos, PHOTO), "w:gz"),
    }


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        data = self.server.files[self.path.rpartition("/")[2]]
        self.send_response(200)
        self.send_header("Content-Length", len(data))
        self.end_headers()
        self.wfile.write(data[:20] if len(self.server.requests) <= self.server.cuts else data)


@pytest.fixture
def server(monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.cuts = published(), [], 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        for name, download in catalog.DOWNLOADS.items():
            sums = {f: hashlib.sha256(server.files[f]).hexdigest() for f in download.checksums}
            sums = {file: f"sha256:{checksum}" for file, checksum in sums.items()}
            monkeypatch.setitem(catalog.DOWNLOADS, name, catalog.Download(server.url, sums))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_the_catalog_holds_the_published_urls_and_checksums(real_data):
    rows = (real_data / "downloads.tsv").read_text().splitlines()
    for base_url, checksums in catalog.DOWNLOADS.values():
        for file, checksum in checksums.items():
            assert any(base_url + file in row and checksum.split(":")[1] in row for row in rows)


@pytest.mark.parametrize("name", ["mnist", "fashion_mnist", "kmnist"])
def test_splits_limits_and_validation(server, name):
    assert len(jd.load(name, split="test")) == 4
    assert jd.load(name, validation_size=2, limit=3).labels.tolist() == [3, 4, 5]
    assert jd.load(name, split="validation", validation_size=2).labels.tolist() == [1, 2]
    assert len(server.requests) == 4
    with pytest.raises(jd.DataError, match="validation_size="):
        jd.load(name, split="val")


def test_emnist_is_upright_and_counts_from_0(server):
    source = jd.load("emnist/letters")
    assert source.classes[source[0]["label"]] == "a"
    np.testing.assert_array_equal(source[0]["image"][..., 0], IMAGES[0].T)


@pytest.mark.parametrize(("name", "classes"), [("cifar10", 10), ("cifar100", 100)])
def test_cifar(server, name, classes):
    source = jd.load(name, split="test")
    assert len(source.classes) == classes and (source[8]["image"] == CIFAR[8]).all()


def test_imagenette(server):
    assert jd.load("imagenette").classes == ["n1", "n2"]
    assert jd.load("imagenette", split="val").names == ["n2/c.JPEG"]


def test_imagenettes_seek_index_goes_to_its_cache_dir(server, own_cache, tmp_path):
    assert jd.index(jd.load("imagenette", cache_dir=tmp_path)).indexed == 2
    assert not list(own_cache.iterdir())


def test_a_download_is_as_readable_as_any_new_file(server, own_cache):
    before = os.umask(0o022)
    try:
        jd.load("imagenette")
    finally:
        os.umask(before)
    kept = [path for path in own_cache.rglob("*") if path.name != ".lock"]
    assert {path.stat().st_mode & 0o777 for path in kept} == {0o644, 0o755}


def test_an_interrupted_download_leaves_nothing_and_is_retried(server, own_cache):
    server.cuts = 2
    with pytest.raises(jd.DataError, match="could not download"):
        jd.load("mnist", retries=0)
    assert not [file for file in (own_cache / "mnist").iterdir() if file.name != ".lock"]
    assert len(jd.load("mnist", retries=1)) == 9


def test_concurrent_loads_download_once_from_a_mirror(server, tmp_path):
    def load(_):
        return len(jd.load("mnist", mirror=f"{server.url}/m", cache_dir=tmp_path, progress=False))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(load, range(4))) == [9] * 4
    assert [path[:3] for path in server.requests] == ["/m/"] * 2 and (tmp_path / "mnist").is_dir()


def test_offline_the_error_says_which_file_to_put_where(server, own_cache):
    options = {"split": "test", "mirror": f"http://127.0.0.1:{free_port()}", "retries": 0}
    file = own_cache / "cifar10/cifar-10-binary.tar.gz"
    with pytest.raises(jd.DataError, match=f"Put that file at {file}"):
        jd.load("cifar10", **options)
    file.write_bytes(server.files[file.name])
    assert len(jd.load("cifar10", **options)) == 9


def test_a_mistyped_name_suggests_one():
    with pytest.raises(jd.DataError, match="try fashion_mnist"):
        jd.load("fashion-mnist")
