"""A client for each kind of remote store. Clients never try again: `Place` does that."""

from __future__ import annotations

import importlib
import os
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

SILENT_SECONDS = 20  # after which a request has failed

_CLIENTS = {"http": "web.Web", "https": "web.Web", "hf": "others.Hub"}
_CLIENTS |= {"s3": "s3.S3", "s3a": "s3.S3", "gs": "gcs.Gcs", "gcs": "gcs.Gcs"}
# Of the options that stores take, these have no underscore, and so could pass for headers.
_OF_BUCKETS = {"key", "secret", "token", "anon", "profile", "project", "endpoint", "region"}
_OF_BUCKETS |= {"username", "user", "password", "passphrase", "credential", "session", "access"}
_SETTINGS = ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_PROFILE", "STORAGE_EMULATOR_HOST")


class Stat(NamedTuple):
    """What a store knows of a file."""

    size: int | None = None
    version: str = ""  # changes with the content; empty if the store has none
    is_folder: bool = False
    md5: str = ""  # in hex, if the store tells it

    def agrees_with(self, other: Stat) -> bool:
        """Whether both could describe the same file, as far as each is known."""
        sizes, versions = {self.size, other.size} - {None}, {self.version, other.version} - {""}
        return len(sizes) < 2 and len(versions) < 2 and self.is_folder == other.is_folder


FOLDER = Stat(is_folder=True)
Span = tuple[int, int] | None  # of bytes, or None for a whole file


class Client(Protocol):
    """The requests that a remote store answers.

    Each method raises `FileNotFoundError` where there is no file, and `StoreError` for any other
    failure.
    """

    def stat(self, address: str) -> Stat: ...

    def list(self, address: str, only_first: bool = False) -> dict[str, Stat]: ...

    def read(self, address: str, span: Span) -> tuple[bytes, Stat]:
        """The bytes of a span, and what the reply says of the whole file."""


_clients: dict[object, Client] = {}
_opening = threading.Lock()


def is_header(option: str) -> bool:
    """Whether a storage option is for a web server, and not for a bucket."""
    return option not in _OF_BUCKETS and not ("_" in option and option.islower())


def client_for(address: str, options: Mapping[str, Any]) -> Client:
    """The client for an address. All sources in a process share it, and so its connections."""
    scheme, _, rest = address.partition("://")
    root = f"{scheme}://{rest.partition('/')[0]}"
    key = os.getpid(), root, repr(options), *map(os.environ.get, _SETTINGS)
    if key not in _clients:
        with _opening:
            _clients[key] = _clients.get(key) or _open(root, scheme, options)
    return _clients[key]


def _open(root: str, scheme: str, options: Mapping[str, Any]) -> Client:
    module, name = _CLIENTS.get(scheme, "others.Fsspec").split(".")
    try:
        client: Client = getattr(importlib.import_module(f"{__name__}.{module}"), name)(
            root, options
        )
    except ImportError as error:
        extra = {"s3": "jaxdata's `s3` extra", "gcs": "jaxdata's `gcs` extra"}.get(module)
        raise ImportError(f"{scheme}:// needs {extra or 'another package'} ({error})") from error
    return client
