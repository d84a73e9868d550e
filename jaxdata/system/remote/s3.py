"""S3, through obstore, with the endpoint and the credentials that s3fs finds.

s3fs itself holds the GIL for over a millisecond a request, which is longer than an image takes.
"""

from __future__ import annotations

import collections
import contextlib
import datetime
import hashlib
import math
import os
import pathlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

import fsspec
from fsspec.asyn import sync
from obstore import exceptions
from obstore.store import S3Store

from jaxdata.errors import BusyError, RefusedError, StoreError
from jaxdata.system import remote
from jaxdata.system.remote import FOLDER, Span, Stat, web

_AMAZON = re.compile(r"https://s3\.([a-z0-9-]+\.)?amazonaws\.com")
_CREDENTIALS_LAST = datetime.timedelta(minutes=7)  # obstore asks again five before their end
_MD5 = re.compile("[0-9a-f]{32}")
_ENOUGH_TO_TELL = 16  # unmatched objects, which show that a bucket's ETags are no MD5s
_KEYS = ("access_key_id", "secret_access_key", "session_token")
_ADVICE = 'Check your credentials. For a public bucket, pass storage_options={"anon": True}'


class S3:
    def __init__(self, root: str, options: Mapping[str, Any]) -> None:
        self._root, bucket = f"{root}/", root.partition("://")[2]
        self._unmatched, self._doubted = 0.0, collections.deque[tuple[str, str]](maxlen=4096)
        self._files = files = fsspec.filesystem("s3", **options, skip_instance_cache=True)
        found = files.connect().meta
        endpoint, region = found.endpoint_url, found.region_name or "us-east-1"
        if _AMAZON.fullmatch(endpoint):
            region = region_of(endpoint, bucket) or region
            endpoint = f"https://s3.{region}.amazonaws.com"
        if is_virtual := (found.config.s3 or {}).get("addressing_style") == "virtual":
            endpoint = endpoint.replace("://", f"://{bucket}.")
        silence = f"{remote.SILENT_SECONDS * 1000:.0f}ms"
        client: Any = {"allow_http": True, "timeout": "1h"}
        client |= {"connect_timeout": silence, "read_timeout": silence}
        if (verify := files.client_kwargs.get("verify", os.environ.get("AWS_CA_BUNDLE"))) is False:
            client["allow_invalid_certificates"] = True
        elif isinstance(verify, str):
            client["root_certificate"] = pathlib.Path(verify).read_bytes()
        if not files.anon:
            self._credentials()  # fails here, since obstore would wrap the error
        self._store = S3Store(
            bucket,
            endpoint=endpoint,
            region=region,
            request_payer=bool(files.storage_options.get("requester_pays")),
            skip_signature=bool(files.anon),
            virtual_hosted_style_request=is_virtual,
            client_options=client,
            retry_config={"max_retries": 0},
            credential_provider=self._credentials,
        )

    def _credentials(self) -> Any:
        files = self._files
        given = [files.client_kwargs.get(f"aws_{key}") for key in _KEYS]
        values = (files.key, files.secret, files.token) if files.key else given
        if not values[0]:
            if (found := sync(files.loop, files.session.get_credentials)) is None:
                raise RefusedError(f"there are no credentials for S3. {_ADVICE}")
            values = sync(files.loop, found.get_frozen_credentials)[:3]
        expiry = datetime.datetime.now(datetime.UTC) + _CREDENTIALS_LAST
        return dict(zip((*_KEYS[:2], "token", "expires_at"), (*values, expiry), strict=True))

    def stat(self, address: str) -> Stat:
        if not (key := address[len(self._root) :]):
            raise FileNotFoundError("it is a bucket")
        with _our_errors():
            return _stat(self._store.head(key))

    def list(self, address: str, only_first: bool = False) -> dict[str, Stat]:
        key = address[len(self._root) :]
        with _our_errors():
            if only_first:
                return dict.fromkeys(
                    (item["path"] for item in next(iter(self._store.list(key, chunk_size=1)), ())),
                    FOLDER,
                )
            listed = self._store.list_with_delimiter(key)
            self._check_end(key, listed)
        # A folder's marker is listed under the folder's own key.
        files = {item["path"]: _stat(item) for item in listed["objects"] if item["path"] != key}
        every = files | dict.fromkeys(listed["common_prefixes"], FOLDER)
        return {path.rpartition("/")[2]: stat for path, stat in every.items()}

    def _check_end(self, folder: str, listed: Any) -> None:
        """Raises if keys follow a listing's last. obstore takes any wrong reply for its end."""
        ends = [item["path"] for item in listed["objects"]]
        ends += [f"{prefix}0" for prefix in listed["common_prefixes"]]  # "0" follows "/"
        if last := max(ends, default=None):
            later = next(iter(self._store.list(folder, offset=last, chunk_size=1)), ())
            if any(item["path"] > last for item in later):
                raise StoreError("its listing has come only in part")

    def read(self, address: str, span: Span) -> tuple[bytes, Stat]:
        with _our_errors():
            reply = self._store.get(address[len(self._root) :], options=span and {"range": span})
            stat, data = _stat(reply.meta), reply.bytes().to_bytes()
        if not span and self._unmatched < _ENOUGH_TO_TELL and stat.md5:
            self._check(hashlib.md5(data, usedforsecurity=False).hexdigest(), stat.version)
        return data, stat

    def _check(self, digest: str, etag: str) -> None:
        """Raises if an object's MD5 differs from its ETag, unless the same bytes came before.

        Under KMS encryption an ETag only looks like an MD5, and two equal reads show that.
        """
        if digest == etag:
            self._unmatched = -math.inf
        elif (digest, etag) in self._doubted:
            self._unmatched += 1
        else:
            self._doubted.append((digest, etag))
            raise StoreError("the bytes that have come do not match their checksum")


def region_of(endpoint: str, bucket: str) -> str | None:
    """A bucket's region, which S3 tells even to those it refuses. Only that region serves it."""
    return web.request("HEAD", f"{endpoint}/{bucket}", {}).headers.get("x-amz-bucket-region")


def _stat(meta: Mapping[str, Any]) -> Stat:
    etag = (meta["e_tag"] or "").strip('"')
    return Stat(meta["size"], etag, md5=etag if _MD5.fullmatch(etag) else "")


@contextlib.contextmanager
def _our_errors() -> Iterator[None]:
    try:
        yield
    except (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError):
        raise RefusedError(f"its store refuses it (403). {_ADVICE}") from None
    except (FileNotFoundError, exceptions.NotFoundError):
        raise FileNotFoundError("there is no such file") from None
    except (ValueError, exceptions.InvalidPathError) as error:  # as for a key with "//" in it
        cause = str(error).partition("\n")[0]
        raise StoreError(f"{cause}. Rename that object, or name the others in a list") from None
    except exceptions.BaseError as error:  # obstore tells neither a status nor a Retry-After
        cause = str(error).partition("\n")[0]
        raise BusyError(f"{cause}. Check the bucket's name, the endpoint and your keys") from None
