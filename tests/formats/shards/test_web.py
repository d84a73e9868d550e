"""Shards on a plain web server, on loopback."""

import threading

import pytest
from helpers import digests
from shard_files import FIELDS, WRITERS, assert_same, examples, write_shards
from werkzeug.exceptions import Forbidden, TooManyRequests
from werkzeug.serving import make_server
from werkzeug.utils import send_file
from werkzeug.wrappers import Request

import jaxdata as jd


class Site:
    """It lists no folders."""

    def __init__(self, folder):
        self.folder, self.serves_ranges, self.tells_sizes = folder, True, True
        self.failures = 0

    @Request.application
    def __call__(self, request):
        if self.failures:
            self.failures -= 1
            return TooManyRequests()
        if not (file := self.folder / request.path[1:]).is_file():
            return Forbidden()
        response = send_file(file, request.environ, conditional=self.serves_ranges)
        if not self.tells_sizes:
            del response.headers["Content-Length"]
        return response


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    server = make_server("127.0.0.1", 0, site, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    site.url = f"http://127.0.0.1:{server.port}"
    yield site
    server.shutdown()


@pytest.mark.parametrize("kind", WRITERS)
def test_a_range_gives_the_examples_that_were_written(site, kind):
    write_shards(site.folder, kind, rows := examples(8), 4)
    url = f"{site.url}/train-{{00000..00001}}-of-00002.{kind}"
    assert_same(jd.load(url, fields=FIELDS[kind]), rows)


@pytest.mark.parametrize("stage", [False, True], ids=["in place", "staged"])
def test_a_list_gives_the_batches_of_the_local_files(site, stage):
    write_shards(site.folder, "tar", examples(16), 4)
    urls = [f"{site.url}/{file.name}" for file in sorted(site.folder.iterdir())]
    remote, local = (
        digests(jd.Loader(source, batch_size=8, shuffle=True))
        for source in (jd.load(urls, stage=stage), jd.load(site.folder))
    )
    assert remote == local


def test_the_shard_that_is_not_served_is_named(site):
    write_shards(site.folder, "tar", examples(8), 4)
    with pytest.raises(jd.DataError, match=r"00002-of-00002\.tar: .* refuses it"):
        jd.load(f"{site.url}/train-{{00000..00002}}-of-00002.tar")


def test_a_mistyped_address_is_named(site):
    with pytest.raises(jd.DataError, match=r"typo\.tar: its server refuses it \(403\).*mistyped"):
        jd.load(f"{site.url}/typo.tar")


def test_addresses_with_a_query_open_in_the_formats_own_source(site):
    write_shards(site.folder, "tar", rows := examples(8), 4)
    urls = [f"{site.url}/{file.name}?signature=a" for file in sorted(site.folder.iterdir())]
    assert_same(jd.WebDatasetSource(urls, fields=FIELDS["tar"]), rows)


def test_a_busy_server_is_asked_again(site):
    write_shards(site.folder, "tar", examples(8), 8)
    site.failures = 4
    source = jd.load([f"{site.url}/train-00000-of-00001.tar"])
    site.failures = 4
    remote, local = (digests(jd.Loader(s, batch_size=8)) for s in (source, jd.load(site.folder)))
    assert remote == local and not site.failures


def test_an_outage_is_not_taken_for_a_missing_shard(site):
    site.failures = 1000
    with pytest.raises(OSError, match="429"):
        jd.load(f"{site.url}/a.tar")


def test_a_replaced_shard_is_noticed(site):
    write_shards(site.folder, "tar", examples(4), 4)
    source = jd.load(url := f"{site.url}/train-00000-of-00001.tar")
    write_shards(site.folder, "tar", rows := examples(4, seed=1), 4)
    with pytest.raises(jd.DataError, match="changed"):
        source[0]
    assert_same(jd.load(url, fields=FIELDS["tar"]), rows)


def test_a_server_without_ranges_is_an_error_that_is_never_skipped(site):
    write_shards(site.folder, "tar", examples(8), 4)
    site.serves_ranges = False
    with pytest.raises(OSError, match="whole files, not ranges"):
        source = jd.load(f"{site.url}/train-{{00000..00001}}-of-00002.tar")
        list(jd.Loader(source, batch_size=8, on_error="skip"))


def test_a_server_without_sizes_is_refused(site):
    write_shards(site.folder, "tar", examples(4), 4)
    site.tells_sizes = False
    with pytest.raises(jd.DataError, match="does not tell its size"):
        jd.load(f"{site.url}/train-00000-of-00001.tar")
