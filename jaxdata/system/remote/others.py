"""Any other store that fsspec knows, and Hugging Face's Hub."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import fsspec

from jaxdata.errors import StoreError
from jaxdata.system.remote import FOLDER, Span, Stat
from jaxdata.system.remote.web import Web
from jaxdata.system.secrets import without_secrets

_VERSIONS = ("ETag", "etag", "blob_id", "xet_hash", "mtime", "last_modified", "created")


class Fsspec:
    def __init__(self, root: str, options: Mapping[str, Any]) -> None:
        self.files = fsspec.url_to_fs(root, **options)[0]

    def stat(self, address: str) -> Stat:
        with _our_errors():
            self.files.invalidate_cache()  # or a change would stay unseen
            return _stat(self.files.info(address))

    def list(self, address: str, only_first: bool = False) -> dict[str, Stat]:
        with _our_errors():
            self.files.invalidate_cache()
            entries = self.files.ls(address, detail=True)
        own = address.partition("://")[2].strip("/")  # a folder's marker, which some stores list
        named = {entry["name"].strip("/"): _stat(entry) for entry in entries}
        return {name.rpartition("/")[2]: stat for name, stat in named.items() if name != own}

    def read(self, address: str, span: Span) -> tuple[bytes, Stat]:
        with _our_errors():
            return bytes(self.files.cat_file(address, *span or ())), Stat()


class Hub(Fsspec):
    """The client for Hugging Face's Hub. It reads over HTTP, since `cat_file` reads far ahead."""

    def __init__(self, root: str, options: Mapping[str, Any]) -> None:
        from huggingface_hub.utils import build_hf_headers

        super().__init__(root, options)
        self._web = Web(root, {"headers": build_hf_headers(token=options.get("token"))})
        self._urls: dict[str, str] = {}

    def read(self, address: str, span: Span) -> tuple[bytes, Stat]:
        with _our_errors():
            url = self._urls.get(address) or self._urls.setdefault(address, self.files.url(address))
        data, stat = self._web.read(url, span)
        return data, Stat(stat.size)  # its ETag is not the version that a listing gives


def _stat(facts: Mapping[str, Any]) -> Stat:
    version = next((facts[key] for key in _VERSIONS if facts.get(key)), "")
    return FOLDER if facts["type"] == "directory" else Stat(facts["size"], str(version))


@contextlib.contextmanager
def _our_errors() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise FileNotFoundError("there is no such file") from None
    except Exception as error:  # each store's library has its own
        raise StoreError(without_secrets(str(error))) from None
