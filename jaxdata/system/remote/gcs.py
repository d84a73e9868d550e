"""Google Cloud Storage's JSON API, with the endpoint and the credentials that gcsfs finds."""

from __future__ import annotations

import base64
import json
import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

import fsspec
import google_crc32c
from gcsfs.core import GCSFileSystem

from jaxdata.errors import RefusedError, StoreError
from jaxdata.system.remote import FOLDER, Span, Stat
from jaxdata.system.remote.web import Web, request

_DOWNLOAD = "/download/storage/v1/"
_FIELDS = "nextPageToken,prefixes,items(name,size,generation,contentEncoding,md5Hash)"


class Gcs(Web):
    advice = 'Check your credentials. For a public bucket, pass storage_options={"token": "anon"}'

    def __init__(self, root: str, options: Mapping[str, Any]) -> None:
        options = {**fsspec.config.conf.get("gs", {}), **options}
        if options.pop("anon", False) or os.environ.get("STORAGE_EMULATOR_HOST"):
            options.setdefault("token", "anon")
        self._files = files = GCSFileSystem(**options, skip_instance_cache=True)
        self._root, self._objects = f"{root}/", f"{files.base}b/{root.partition('://')[2]}/o"
        payer = files.project if files.requester_pays is True else files.requester_pays
        self._query = {"userProject": payer} if payer else {}

    def headers(self) -> dict[str, str]:
        headers: dict[str, str] = {}
        try:
            self._files.credentials.apply(headers)
        except Exception as error:  # several libraries raise their own types here
            raise RefusedError(f"its credentials do not work ({error}). {self.advice}") from None
        return headers

    def version(self, headers: Mapping[str, str]) -> str:
        return headers.get("x-goog-generation", "")

    def _key(self, address: str) -> str:
        return f"{address}/"[len(self._root) : -1]

    def _url(self, key: str, **query: Any) -> str:
        path = f"{self._objects}/{quote(key, '', errors='surrogateescape')}".removesuffix("/")
        return f"{path}?{urlencode(self._query | query, quote_via=quote)}".removesuffix("?")

    def _json(self, url: str, needed: str) -> Any:
        """The JSON object at `url`, which must have the key `needed`, if one is named."""
        body = self.checked(request("GET", url, self.headers())).body
        try:
            content = json.loads(body)
            return content if not needed or content[needed] else None
        except (ValueError, LookupError, TypeError):
            raise StoreError(f"its store has sent {body[:40]!r} in place of JSON") from None

    def stat(self, address: str) -> Stat:
        if not (key := self._key(address)):
            raise FileNotFoundError("it is a bucket")
        return _stat(self._json(self._url(key), "name"))

    def list(self, address: str, only_first: bool = False) -> dict[str, Stat]:
        prefix, found = f"{self._key(address)}/".removeprefix("/"), dict[str, Stat]()
        query: dict[str, Any] = {"prefix": prefix, "delimiter": "/", "fields": _FIELDS}
        query |= {"maxResults": 2} if only_first else {}
        while True:
            url = self._url("", **query)
            page = self._json(url, "") or self._json(url, "")  # an empty one may be a wrong reply
            found |= {name[len(prefix) : -1]: FOLDER for name in page.get("prefixes", ())}
            found |= {item["name"][len(prefix) :]: _stat(item) for item in page.get("items", ())}
            if not page.get("nextPageToken") or (only_first and found):
                return found
            query["pageToken"] = page["nextPageToken"]

    def read(self, address: str, span: Span) -> tuple[bytes, Stat]:
        url = self._url(self._key(address), alt="media").replace("/storage/v1/", _DOWNLOAD, 1)
        reply = request("GET", url, self.headers(), span)
        data, stat = self.content(reply, span)
        is_as_stored = reply.headers.get("x-goog-stored-content-encoding", "identity") == "identity"
        stated = re.search(r"crc32c=([^,\s]+)", ",".join(reply.headers.getall("x-goog-hash", ())))  # type: ignore[attr-defined]
        if stated and is_as_stored and not span:
            own = base64.b64encode(google_crc32c.value(data).to_bytes(4)).decode()
            if own != stated[1]:
                raise StoreError("the bytes that have come do not match their checksum")
        return data, stat


def _stat(item: Mapping[str, Any]) -> Stat:
    """An object's `Stat`. One that was gzipped on upload is served unpacked, so has no size."""
    size = None if item.get("contentEncoding") == "gzip" else int(item["size"])
    md5 = base64.b64decode(item.get("md5Hash", "")).hex()
    return Stat(size, str(item.get("generation", "")), md5=md5)
