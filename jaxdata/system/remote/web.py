"""Web servers, through aiohttp. Addresses and their redirects are sent byte for byte."""

from __future__ import annotations

import atexit
import contextlib
import email.utils
import functools
import os
import re
import time
import urllib.request
from collections.abc import Mapping
from typing import Any, NamedTuple

import aiohttp
import yarl
from fsspec.asyn import get_loop, sync

from jaxdata.errors import BusyError, RefusedError, StoreError
from jaxdata.system import remote
from jaxdata.system.remote import Span, Stat
from jaxdata.system.secrets import without_secrets

_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")
_WITHOUT_HEAD = (400, 405, 501)  # how servers refuse that method


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class Web:
    """The client for a web server. Its options are headers, or hold them under "headers"."""

    advice = "The address may be mistyped, or its signature may have expired"

    def __init__(self, root: str, options: Mapping[str, Any]) -> None:
        self._own_headers = dict(options.get("headers", options))
        for name, value in self._own_headers.items():
            # A bucket's options hold secrets, which a web server must not get.
            if not isinstance(value, str) or not ("headers" in options or remote.is_header(name)):
                raise TypeError(
                    f"for a web server, storage_options are headers with text as values, and "
                    f'{name!r} looks like none. If it is one, pass {{"headers": {{...}}}}. '
                    "Open data in a bucket by itself, and join it with jd.concat"
                )

    def headers(self) -> dict[str, str]:
        return dict(self._own_headers)

    def version(self, headers: Mapping[str, str]) -> str:
        return headers.get("ETag") or headers.get("Last-Modified", "")

    def stat(self, address: str) -> Stat:
        with contextlib.suppress(RefusedError):  # a signature may hold only for GET
            reply = request("HEAD", address, self.headers())
            if (
                reply.status not in _WITHOUT_HEAD
                and (stat := self._stated(self.checked(reply))).size != 0
            ):
                return stat
        reply = request("GET", address, self.headers(), (0, 1))
        return Stat(0) if reply.status == 416 else self._stated(self.checked(reply))

    def list(self, address: str, only_first: bool = False) -> dict[str, Stat]:
        return {}  # a web server lists no folders

    def read(self, address: str, span: Span) -> tuple[bytes, Stat]:
        return self.content(request("GET", address, self.headers(), span), span)

    def content(self, reply: Reply, span: Span) -> tuple[bytes, Stat]:
        """A reply's bytes and its file's `Stat`. It raises unless the reply starts at `span`."""
        stat = self._stated(self.checked(reply))
        match = _CONTENT_RANGE.match(reply.headers.get("Content-Range", ""))
        if span and not match and (stat.size is None or stat.size > span[1] - span[0]):
            raise StoreError("its server sends whole files, not ranges, so download it first")
        if (int(match[1]) if match else 0) != (span[0] if span else 0):
            raise StoreError("its server has sent other bytes than were asked for")
        return reply.body, stat

    def _stated(self, reply: Reply) -> Stat:
        match = _CONTENT_RANGE.match(reply.headers.get("Content-Range", ""))
        size = match[2] if match else reply.status == 200 and reply.headers.get("Content-Length")
        return Stat(int(size) if size else None, self.version(reply.headers))

    def checked(self, reply: Reply) -> Reply:
        """The reply, if its status is a success. Otherwise it raises the matching error."""
        if reply.status in (200, 206):
            return reply
        if reply.status in (404, 410):
            raise FileNotFoundError("there is no such file")
        if reply.status in (401, 403):
            raise RefusedError(f"its server refuses it ({reply.status}). {self.advice}")
        if reply.status not in (408, 429) and reply.status < 500:
            raise StoreError(f"its server answers with status {reply.status}")
        error = BusyError(f"its server is busy or down ({reply.status})")
        with contextlib.suppress(ValueError):
            after = reply.headers.get("Retry-After", "0")
            if after.replace(".", "").isdecimal():
                error.seconds = float(after)
            else:
                error.seconds = email.utils.parsedate_to_datetime(after).timestamp() - time.time()
        raise error


def request(method: str, address: str, headers: Mapping[str, str], span: Span = None) -> Reply:
    try:
        reply: Reply = sync(get_loop(), _send, method, address, headers, span)
    except TimeoutError:
        raise StoreError(f"its server was silent for {remote.SILENT_SECONDS} s") from None
    except (aiohttp.ClientError, ValueError) as error:
        raise StoreError(without_secrets(f"{type(error).__name__}: {error}")) from None
    return reply


async def _send(method: str, address: str, headers: Mapping[str, str], span: Span) -> Reply:
    url = yarl.URL(address.replace(" ", "%20"), encoded=address.isascii())
    ranged = {"Range": f"bytes={span[0]}-{span[1] - 1}"} if span else {}
    async with _session(os.getpid()).request(
        method,
        url,
        headers={"Accept-Encoding": "identity", **headers, **ranged},
        proxy=_proxy(url.scheme, url.host, *map(os.environ.get, _PROXY_SETTINGS)),
        timeout=aiohttp.ClientTimeout(None, None, remote.SILENT_SECONDS, remote.SILENT_SECONDS),
    ) as response:
        size = response.content_length
        is_whole_file = span and response.status == 200 and (not size or size > span[1] - span[0])
        body = b"" if is_whole_file else await response.read()
        return Reply(response.status, response.headers, body)


_PROXY_SETTINGS = [
    spell(f"{name}_proxy") for name in ("http", "https", "no") for spell in (str, str.upper)
]


@functools.lru_cache(1024)
def _proxy(scheme: str, host: str, *settings: str | None) -> str | None:
    """The proxy for a host, if any. `settings` only key the cache.

    aiohttp's `trust_env` would look this up on another thread for each request.
    """
    return None if urllib.request.proxy_bypass(host) else urllib.request.getproxies().get(scheme)


@functools.cache
def _session(process: int) -> aiohttp.ClientSession:
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),  # the callers' threads are the limit
        requote_redirect_url=False,
        auto_decompress=False,
        read_bufsize=1 << 20,
    )
    atexit.register(lambda: process == os.getpid() and sync(get_loop(), session.close))
    return session
