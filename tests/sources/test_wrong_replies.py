"""Listings, captions and staged copies survive a wrong reply, and options reach their store."""

import io

import numpy as np
import pytest
from helpers import drawn, encoded, make_tree, tar_bytes, write
from stores import gs_store, s3_store, web_store, with_body
from werkzeug import Response

import jaxdata as jd
from jaxdata import fields

IMAGE = encoded(drawn(8, 8), "PNG")


@pytest.fixture(scope="module", params=[s3_store, gs_store])
def shared_bucket(request):
    with request.param() as store:
        yield store


@pytest.fixture
def bucket(shared_bucket):
    yield shared_bucket
    shared_bucket.guard = lambda request: None
    shared_bucket.faults.clear()


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site").mkdir()
    with web_store(tmp_path / "site") as store:
        yield store


def once(is_meant, reply, skipped=0):
    """A guard that gives `reply` to one request, after letting `skipped` such requests pass."""
    replies = [reply, *[None] * skipped]
    return lambda request: replies.pop() if replies and is_meant(request) else None


@pytest.mark.parametrize("skipped", range(8))
def test_a_wrong_page_of_a_listing_loses_no_image(skipped, bucket, tmp_path):
    url = bucket.upload(make_tree(tmp_path, 14, (8, 8), ("ant", "bee")), "listed")
    wrong = "<html>Please sign in</html>" if url.startswith("s3") else "{}"
    is_listing = lambda request: request.args.get("prefix") == "listed/bee/"  # noqa: E731
    bucket.guard = once(is_listing, Response(wrong), skipped)
    assert np.bincount(jd.load(url).labels).tolist() == [7, 7]


def test_a_refused_object_is_not_taken_for_a_changed_one(bucket, tmp_path):
    source = jd.FolderSource(bucket.upload(make_tree(tmp_path, 3, (8, 8)), "refused"))
    bucket.guard = lambda request: Response(status=403) if "001.jpg" in request.path else None
    with pytest.raises(OSError, match="refuses"):
        source[1]


def test_a_wrong_range_is_not_kept_in_a_staged_copy(bucket):
    np.save(stream := io.BytesIO(), values := np.arange(4_500_000, dtype="f4"))
    bucket.put("large/0.tar", tar_bytes({"0.npy": stream.getvalue()}))
    bucket.faults.append(with_body(lambda body: body[:9000] + bytes(400) + body[9400:]))
    options = {"image_column": False, "fields": ["npy"], "stage": True}
    source = jd.WebDatasetSource(f"{bucket.url}/large/0.tar", **options)
    assert not bucket.faults and (source[0]["npy"] == values).all()


def test_a_buckets_keys_never_reach_a_web_server(site, tmp_path):
    write(tmp_path / "site/a.png", IMAGE)
    write(tmp_path / "site/0.tar", tar_bytes({"a.png": IMAGE}))
    table = write(tmp_path / "list/all.csv", f"file,label\n{site.url}/a.png,0\n")
    jd.load(table, storage_options={"key": "k", "secret": "hidden", "apikey": "t"})[0]
    assert site.last.headers["apikey"] == "t" and "hidden" not in str(site.last.headers)
    with pytest.raises(TypeError, match="are headers"):
        jd.load(f"{site.url}/0.tar", storage_options={"key": "k", "secret": "hidden"})


@pytest.mark.parametrize("name", ["39.txt", "m39.png"])
def test_an_empty_reply_is_not_taken_for_a_caption_or_a_mask(name, site, tmp_path):
    for number in range(40):
        write(tmp_path / f"site/{number}.png", IMAGE)
        write(tmp_path / f"site/m{number}.png", encoded(np.eye(8, dtype=np.uint8), "PNG"))
        write(tmp_path / f"site/{number}.txt", f"caption {number}")
    rows = "".join(f"{number}.png,0,m{number}.png\n" for number in range(40))
    write(tmp_path / "site/all.csv", f"file,label,mask\n{rows}")
    site.guard = once(lambda request: request.path == f"/{name}", Response(b""))
    wanted = {"txt": "txt", "own": fields.Segmentation("mask")}
    example = jd.load(f"{site.url}/all.csv", fields=wanted)[39]
    assert example["txt"] == "caption 39" and example["own"].trace() == 8


def test_captions_beside_signed_addresses_may_be_missing(site, tmp_path):
    for name, data in {"0.png": IMAGE, "1.png": IMAGE, "0.txt": "a cat"}.items():
        write(tmp_path / "site" / name, data)
    rows = "".join(f"{site.url}/{number}.png?sig=a.b,0\n" for number in range(2))
    table = write(tmp_path / "list/all.csv", f"file,label\n{rows}")
    source = jd.load(table, fields={"txt": fields.Text("txt", fill="none")})
    assert [example["txt"] for example in source] == ["a cat", "none"]


def test_shards_that_a_query_picks_have_their_own_copies(site):
    def picked(request):
        data = tar_bytes({"a.png": IMAGE, "a.cls": request.args["id"].encode()})
        reply = Response(data, headers={"ETag": '"same-time-and-size"'})
        return reply.make_conditional(request, accept_ranges=True, complete_length=len(data))

    site.guard = picked
    labels = [jd.load(f"{site.url}/get.tar?id={n}", stage=True).labels[0] for n in (1, 2)]
    assert labels == [1, 2]


def test_a_server_without_head_is_read_and_a_glob_is_explained(site, tmp_path):
    write(tmp_path / "site/0.tar", tar_bytes({"a.png": IMAGE}))
    site.guard = lambda request: Response(status=501) if request.method == "HEAD" else None
    assert len(jd.load(f"{site.url}/0.tar")) == 1
    with pytest.raises(jd.DataError, match="lists no files"):
        jd.load(f"{site.url}/*.tar")


def test_a_token_is_not_sent_to_every_server_in_a_list(site, tmp_path):
    write(tmp_path / "site/a.png", IMAGE)
    with web_store(tmp_path / "site") as other:
        rows = f"file,label\n{site.url}/a.png,0\n{other.url}/a.png,1\n"
        table = write(tmp_path / "list/all.csv", rows)
        for options in {"Authorization": "t"}, {"headers": {"X-Api-Key": "t"}}:
            with pytest.raises(jd.DataError, match=r"several servers.*jd\.concat"):
                jd.load(table, storage_options=options)
        assert not (site.requests or other.requests)
        assert int(jd.load(table, storage_options={"User-Agent": "me"})[1]["label"]) == 1
