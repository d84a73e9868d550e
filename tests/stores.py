"""Stores on loopback: moto's S3, an emulator of GCS and a web server, which can all misbehave."""

import contextlib
import threading
import time

import fsspec
import pytest
import requests
from gcp_storage_emulator.server import create_server
from helpers import free_port, snapshot, write
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.exceptions import NotFound
from werkzeug.serving import make_server
from werkzeug.utils import send_file
from werkzeug.wrappers import Request, Response


class Store:
    """It stands before a WSGI `app`. Each of `faults` changes one reply that holds a file's bytes.

    Attributes:
        url: Where its files are.
        requests: The method and the range of each.
        last: The latest request.
    """

    def __init__(self, app, put):
        self._app, self.put, self.faults, self.delay = app, put, [], 0
        self.requests, self._waiting, self.most_waiting, self.later_pages = [], set(), 0, 0
        self.guard = lambda request: None  # which may answer in the store's place

    def __call__(self, environ, respond):
        self.last = request = Request(environ)
        is_listing = bool({"list-type", "delimiter"} & set(request.args))
        is_about = is_listing or request.path.startswith("/storage/")
        self.requests.append(("LIST" if is_listing else request.method, request.range))
        self.later_pages += bool({"continuation-token", "pageToken"} & set(request.args))
        self._waiting.add(threading.get_ident())
        self.most_waiting = max(self.most_waiting, len(self._waiting))
        time.sleep(self.delay)
        self._waiting.remove(threading.get_ident())
        reply = self.guard(request) or Response.from_app(self._app, environ, buffered=True)
        if request.method == "GET" and not is_about and reply.status_code < 300:
            with contextlib.suppress(IndexError):
                reply = self.faults.pop()(reply)
        return reply(environ, respond)

    @contextlib.contextmanager
    def watched(self, delay=0):
        self.requests, self.most_waiting, self.delay = [], 0, delay
        try:
            yield self.requests
        finally:
            self.delay = 0

    def upload(self, folder, name):
        for path, data in snapshot(folder).items():
            self.put(f"{name}/{path}", data)
        return f"{self.url}/{name}"


@contextlib.contextmanager
def served(app):
    server = make_server("127.0.0.1", 0, app, threaded=True)
    server.socket.listen(512)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()
        server.server_close()


@contextlib.contextmanager
def s3_store():
    moto = DomainDispatcherApplication(create_backend_app)
    store = Store(moto, lambda name, data: files.pipe(f"bucket/{name}", data))
    with served(store) as address, pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "test")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ENDPOINT_URL", address)
        patch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "5")
        requests.post(f"{address}/moto-api/reset")
        (files := fsspec.filesystem("s3", skip_instance_cache=True)).mkdir("bucket")
        store.url, store.address, store.remove = (
            "s3://bucket",
            address,
            lambda n: files.rm(f"bucket/{n}"),
        )
        yield store


@contextlib.contextmanager
def gs_store():
    emulator = create_server("127.0.0.1", port := free_port(), True, "bucket")
    inner, one_at_a_time = f"http://127.0.0.1:{port}", threading.Lock()

    @Request.application
    def forward(request):
        headers = {key: value for key, value in request.headers if key == "Range"}
        with one_at_a_time:
            reply = requests.get(inner + request.environ["RAW_URI"], headers=headers)
        return Response(reply.content, reply.status_code, dict(reply.headers))

    def put(name, data):
        query, kind = {"uploadType": "media", "name": name}, "application/octet-stream"
        address = f"{inner}/upload/storage/v1/b/bucket/o"
        requests.post(
            address, data, params=query, headers={"Content-Type": kind}
        ).raise_for_status()

    store = Store(forward, put)
    store.url = "gs://bucket"
    store.remove = lambda name: requests.delete(f"{inner}/storage/v1/b/bucket/o/{name}")
    emulator.start()
    try:
        with served(store) as store.address, pytest.MonkeyPatch.context() as patch:
            patch.setenv("STORAGE_EMULATOR_HOST", store.address)
            yield store
    finally:
        emulator.stop()


@contextlib.contextmanager
def web_store(folder):
    @Request.application
    def site(request):
        file = folder / request.path[1:]
        return send_file(file, request.environ) if file.is_file() else NotFound()

    store = Store(site, lambda name, data: write(folder / name, data))
    store.remove = lambda name: (folder / name).unlink()
    with served(store) as store.url:
        yield store


def with_body(change):
    def fault(reply):
        reply.set_data(change(reply.get_data()))
        return reply

    return fault


def cut_off(reply):
    """The connection ends before the length that was promised."""
    reply.response = [reply.get_data()[:40]]
    return reply


def stalled(reply):
    time.sleep(4)
    return Response(status=500)


FAULTS = {
    "a stall": stalled,
    "429": lambda reply: Response(status=429),
    "503": lambda reply: Response(status=503),
    "a cut connection": cut_off,
    "a short reply": with_body(lambda data: data[: len(data) // 2]),
    "an empty 200": lambda reply: Response(b""),
    "a web page": lambda reply: Response("<html>Please sign in</html>"),
    "zeros": with_body(lambda data: bytes(len(data))),
}
