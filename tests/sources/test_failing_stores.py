"""Whatever a store does wrong, a batch is right or there is an error. Nothing is skipped."""

import contextlib
import gc
import os
import pickle
import threading
import time

import fsspec.implementations.local
import pytest
from helpers import digests, encoded, free_port, make_tree, noise, snapshot, wait_until, write
from shard_files import examples, write_shards
from stores import FAULTS, gs_store, s3_store, served, web_store, with_body
from videos import write_video
from werkzeug.utils import redirect
from werkzeug.wrappers import Request, Response

import jaxdata as jd
from jaxdata import ops

SECRET = "Zm9v%2Fbar%7E%3d"


@pytest.fixture(scope="module", autouse=True)
def little_patience():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("jaxdata.system.remote.SILENT_SECONDS", 1.5)
        yield


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    root = tmp_path_factory.mktemp("local")
    for kind in ("tar", "tfrecord", "parquet"):
        write_shards(root / kind, kind, examples(8), 8)
    names = jd.load(make_tree(root / "files", 8)).names
    write(root / "files/list.txt", "".join(f"{name} {n}\n" for n, name in enumerate(names)))
    jd.pack(jd.load(root / "tar"), root / "pack", progress=False)
    return root


@pytest.fixture(scope="module", params=["s3", "gs", "http"])
def store(request, local, tmp_path_factory):
    stores = {
        "s3": s3_store,
        "gs": gs_store,
        "http": lambda: web_store(tmp_path_factory.mktemp("w")),
    }
    with stores[request.param]() as store:
        store.upload(local, "data")
        yield store


@pytest.fixture
def web(local, tmp_path):
    with web_store(tmp_path / "site") as store:
        store.upload(local, "data")
        yield store


PATHS = {
    **{kind: f"{kind}/train-00000-of-00001.{kind}" for kind in ("tar", "tfrecord", "parquet")},
    "files": "files/list.txt",
    "pack": "pack",
}
TAR = f"data/{PATHS['tar']}"


def batches(source, **options):
    return digests(
        jd.Loader(source, [ops.Resize((8, 8))], batch_size=8, on_error="skip", **options)
    )


@pytest.mark.parametrize("kind", PATHS)
@pytest.mark.parametrize("fault", FAULTS)
def test_one_wrong_reply_changes_nothing_while_opening_or_reading(store, local, kind, fault):
    if fault == "a stall" and kind not in ("tar", "files"):
        pytest.skip("stalls are slow, and all formats wait in one place")
    expected, url = batches(jd.load(local / PATHS[kind])), f"{store.url}/data/{PATHS[kind]}"
    store.faults = [FAULTS[fault]]
    source = jd.load(url, stage=False)
    assert not store.faults
    store.faults = [FAULTS[fault]]
    assert batches(source) == expected and not store.faults
    assert batches(jd.load(url, stage=kind != "files")) == expected  # from what has been cached


@pytest.mark.parametrize("kind", PATHS)
@pytest.mark.parametrize("fault", ["429", "a short reply", "an empty 200"])
def test_a_lasting_fault_is_an_error_and_leaves_nothing_behind(store, local, kind, fault):
    source = jd.load(url := f"{store.url}/data/{PATHS[kind]}", stage=False)
    store.faults = [FAULTS[fault]] * 1000
    try:
        with pytest.raises(OSError):
            batches(source)
    finally:
        store.faults = []
    if url.startswith("http") and kind == "files":  # whose first replies are all that it can go by
        source = jd.load(url)
    assert batches(source) == batches(jd.load(url)) == batches(jd.load(local / PATHS[kind]))


@pytest.mark.parametrize("kind", ["files", "tar", "pack"])
def test_one_changed_bit_is_noticed(store, local, kind):
    if store.url.startswith("http") and kind == "files":
        pytest.skip("a web server sends no checksum")
    source = jd.load(f"{store.url}/data/{PATHS[kind]}", stage=False)
    store.faults = [with_body(lambda data: data[:700] + bytes([data[700] ^ 4]) + data[701:])]
    assert batches(source) == batches(jd.load(local / PATHS[kind])) and not store.faults


def test_a_file_that_goes_missing_is_never_skipped(store, local):
    source = jd.load(store.upload(local / "files", "gone") + "/list.txt")
    batches(source)
    store.remove(f"gone/{source.names[3]}")
    with pytest.raises(jd.DataError, match="changed or removed"):
        batches(source)


@pytest.mark.parametrize("kind", ["files", "tar"])
def test_an_error_that_is_kept_holds_no_fetching_thread(web, kind):
    gc.collect()
    source, before = jd.load(f"{web.url}/data/{PATHS[kind]}", stage=False), threading.enumerate()
    web.faults = [FAULTS["429"]] * 1000
    with pytest.raises(OSError) as caught:
        batches(source)
    wait_until(
        lambda: all(t in before or "jaxdata" not in t.name for t in threading.enumerate()), 5
    )
    assert "429" in str(caught.value)


@pytest.mark.parametrize("change", [os.remove, write], ids=["removed", "replaced"])
@pytest.mark.parametrize("name", ["images/3.jpg", "masks/3.png"])
def test_nor_is_a_local_image_or_mask(tmp_path, name, change):
    for number in range(8):
        write(tmp_path / f"images/{number}.jpg", examples(1, (8, 8), seed=5)[0]["image"])
        write(tmp_path / f"masks/{number}.png", mask_file(number))
    batches(source := jd.load(tmp_path))
    change(tmp_path / name)
    with pytest.raises(jd.DataError, match="changed or removed"):
        batches(source)


def mask_file(number):
    return encoded(noise(8, 8, seed=number) % 3, "PNG")


def test_a_refusal_says_how_to_read_a_public_bucket(store):
    store.guard = lambda request: Response(status=403)
    try:
        with pytest.raises((OSError, jd.DataError), match=r"refuses it \(403\)") as caught:
            jd.load(f"{store.url}/{TAR}")
    finally:
        store.guard = lambda request: None
    assert "storage_options={" in str(caught.value) or store.url.startswith("http")


def test_retry_after_is_honoured(web):
    web.faults, start = [lambda _: Response(status=429, headers={"Retry-After": "1"})], time.time()
    jd.load(f"{web.url}/{TAR}")
    assert time.time() - start > 1 and web.last.headers["Accept-Encoding"] == "identity"


def test_a_proxy_is_used(web, local, monkeypatch):
    monkeypatch.setenv("http_proxy", web.url)
    monkeypatch.setenv("no_proxy", "")
    assert batches(jd.load(f"http://127.0.0.1:{free_port()}/{TAR}")) == batches(
        jd.load(local / "tar")
    )


def test_signatures_and_redirects_are_sent_as_they_are_and_never_kept(
    web, local, tmp_path, own_cache
):
    def signed(request):
        return None if request.query_string.decode().endswith(SECRET) else Response(status=403)

    @Request.application
    def front(request):
        return signed(request) or redirect(f"{web.url}{request.path}?to={SECRET}")

    web.guard = signed
    with served(front) as address:
        url = f"{address}/data/{PATHS['tfrecord']}".replace("//", "//me:Zm9v@")
        source, renewed = (jd.load(f"{url}?until={n}&sig={SECRET}") for n in (1, 2))
        first, second = (iter(jd.Loader(s, batch_size=8)) for s in (source, renewed))
        second.set_state(state := first.get_state())
        assert digests(second) == digests(jd.Loader(jd.load(local / "tfrecord"), batch_size=8))
        jd.pack(source, tmp_path / "pack", progress=False)
    with pytest.raises(OSError) as caught:
        source[0]
    shown = source, source.names, source.path, source.locate(0), state, caught.value
    assert "Zm9v" not in repr((shown, snapshot(tmp_path / "pack"), snapshot(own_cache)))


def test_storage_options_reach_the_store_from_workers_too(local, monkeypatch):
    with s3_store() as s3:
        url = s3.upload(local / "tar", "own")
        monkeypatch.delenv("AWS_ENDPOINT_URL")
        monkeypatch.setenv("https_proxy", s3.address)  # so that no slip reaches Amazon
        options = {"key": "mine", "secret": "Zm9v", "endpoint_url": s3.address}
        s3.guard = lambda r: (
            None if "=mine/" in r.headers["Authorization"] else Response(status=403)
        )
        source, expected = jd.load(url, storage_options=options), batches(jd.load(local / "tar"))
        assert (
            batches(source, processes=1) == batches(pickle.loads(pickle.dumps(source))) == expected
        )
        s3.guard = lambda r: Response(status=403) if "Authorization" in r.headers else public(r)

        def public(request):
            request.environ["HTTP_AUTHORIZATION"] = s3_signature

        s3_signature = s3.last.headers["Authorization"]
        anonymous = {"anon": True, "endpoint_url": s3.address}
        assert batches(jd.load(url, storage_options=anonymous)) == expected


def test_a_role_that_is_limited_to_a_prefix(local):
    def limited(request):
        key = request.args.get("prefix") or request.path.removeprefix("/bucket/")
        return None if key.startswith("team/shards/") else Response(status=403)

    with s3_store() as s3:
        url, s3.guard = s3.upload(local / "tar", "team/shards"), limited
        assert batches(jd.load(url)) == batches(jd.load(local / "tar"))
        assert "obstore" in (agent := s3.last.headers["User-Agent"]) or "object_store" in agent


def test_the_hub_is_asked_for_no_more_than_is_read(web, local, monkeypatch):
    class Hub(fsspec.implementations.local.LocalFileSystem):
        """It lists a folder as `HfFileSystem` lists a repository."""

        cachable = False

        @classmethod
        def _strip_protocol(cls, path):
            return str(path).replace("hf://datasets", str(local))

        def url(self, path):
            return path.replace("hf://datasets", f"{web.url}/data")

    monkeypatch.setattr(fsspec, "url_to_fs", lambda root, **options: (Hub(), root))
    source = jd.load("hf://datasets/tar")
    with web.watched() as requests:
        source[3]
    ((_, span),) = requests
    assert span.ranges[0][1] - span.ranges[0][0] < (local / PATHS["tar"]).stat().st_size / 7


def test_a_released_state_of_a_shard_with_a_query_resumes(web):
    """Its digest is that of names such as `0.tfrecord?a=1:0`."""
    source = jd.TFRecordSource([f"{web.url}/data/{PATHS['tfrecord']}?a=1"])
    state = (batches := iter(jd.Loader(source, batch_size=8))).get_state()
    state["fingerprint"]["data"] = f"8 examples, with names and labels {'0' * 16}"
    batches.set_state({**state, "version": 2, "step": 1})
    assert batches.get_state()["step"] == 1
    with pytest.raises(ValueError, match="different loader"):
        batches.set_state(state)


@pytest.mark.parametrize("kind", ["parquet", "files"])
@pytest.mark.parametrize("count", [1, 1000], ids=["once", "for a while"])
def test_a_wrong_reply_leaves_no_wrong_size_behind(store, local, kind, count):
    source = jd.load(url := f"{store.url}/data/{PATHS[kind]}")
    store.faults, expected = (
        [FAULTS["zeros"]] * count,
        jd.load(local / PATHS[kind]).sizes().tolist(),
    )
    try:
        with contextlib.suppress(OSError):
            assert source.sizes(threads=1).tolist() == expected or count > 1
    finally:
        store.faults = []
    assert jd.load(url).sizes().tolist() == expected


def test_a_token_goes_only_to_its_own_server(web, tmp_path):
    with web_store(tmp_path / "other") as other:
        other.put("a.png", mask_file(0))
        web.put("list.txt", f"{other.url}/a.png 0")
        jd.load(f"{web.url}/list.txt", storage_options={"Authorization": "mine"})[0]
        assert "Authorization" in web.last.headers and "Authorization" not in other.last.headers


@pytest.mark.parametrize("row", [0, 3])
@pytest.mark.filterwarnings("ignore:skipped")
def test_a_link_that_was_dead_from_the_start_can_be_skipped(web, local, row):
    names = jd.load(local / PATHS["files"]).names
    web.remove(f"data/files/{names[row]}")
    source = jd.load(f"{web.url}/data/{PATHS['files']}")
    with pytest.raises(jd.DataError, match=f"{names[row]}: there is no such file"):
        source[row]
    loader = jd.Loader(source, [ops.Resize((8, 8))], batch_size=8, on_error="skip")
    assert loader[0]["mask"].tolist() == [number != row for number in range(8)]
    assert source.sizes()[row].tolist() == [0, 0]
    with web.watched() as requests, pytest.raises(jd.DataError, match="no such file"):
        source[row]
    assert not requests


@pytest.mark.filterwarnings("ignore:skipped")
def test_a_videos_link_is_skipped_only_if_it_was_never_read(web, tmp_path):
    write_video(tmp_path / "video.mp4", 4)
    for number in 0, 1, 2, 4, 5, 6, 7:
        web.put(f"{number}.mp4", (tmp_path / "video.mp4").read_bytes())
    web.put("videos.txt", "".join(f"{number}.mp4 {number}\n" for number in range(8)))
    source = jd.load(f"{web.url}/videos.txt")
    loader = jd.Loader(source, [ops.CenterFrames(2)], batch_size=8, on_error="skip")
    assert loader[0]["mask"].tolist() == [number != 3 for number in range(8)]
    assert "3.mp4: there is no such file" in str(loader.errors[0])
    web.remove("4.mp4")
    with pytest.raises(jd.DataError, match="changed or removed"):
        loader[0]


def test_a_server_that_denies_a_file_once_loses_no_example(web, local):
    source = jd.load(f"{web.url}/data/{PATHS['files']}")
    web.faults = [lambda _: Response(status=404)]
    assert batches(source) == batches(jd.load(local / PATHS["files"])) and not web.faults


@pytest.mark.filterwarnings("ignore:skipped")
def test_another_librarys_link_is_skipped_only_if_it_was_never_read(web, local):
    names = jd.load(local / PATHS["files"]).names
    items = [{"image": {"bytes": None, "path": f"{web.url}/data/files/{name}"}} for name in names]
    web.remove(f"data/files/{names[3]}")
    source = jd.ExternalSource(items)
    loader = jd.Loader(source, [ops.Resize((8, 8))], batch_size=8, on_error="skip")
    assert loader[0]["mask"].tolist() == [number != 3 for number in range(8)]
    web.remove(f"data/files/{names[4]}")
    with pytest.raises(jd.DataError, match="changed or removed"):
        batches(source)
