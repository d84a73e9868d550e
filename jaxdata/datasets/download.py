"""Fetches a named dataset's files into the cache, checked against their published checksums."""

from __future__ import annotations

import contextlib
import os
import pathlib
from collections.abc import Iterator
from typing import Any

import filelock
import pooch
import requests

from jaxdata.datasets import catalog
from jaxdata.errors import DataError
from jaxdata.system import checks, progress, storage

_TIMEOUT_SECONDS = 30


class Downloader:
    """Downloads the files of one dataset in the catalog into `folder`."""

    def __init__(
        self,
        dataset: str,
        cache_dir: storage.PathLike | None,
        mirror: str | None,
        retries: int,
        show_progress: bool,
    ) -> None:
        base_url, self._checksums = catalog.DOWNLOADS[dataset]
        self._base_url = (mirror or base_url).rstrip("/") + "/"
        self._retries = checks.integer("retries", retries, 0)
        self._show_progress = show_progress
        self.folder = storage.cache_root(cache_dir) / dataset

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Lets one process download or unpack while the others wait for its result."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self.folder / ".lock"):
            storage.remove_partials(self.folder)
            yield

    def fetch(self, name: str) -> pathlib.Path:
        """The path of a file in the cache, downloaded unless it is there with its checksum."""
        file = self.folder / name
        algorithm, _, checksum = self._checksums[name].partition(":")
        if file.is_file() and pooch.file_hash(str(file), algorithm) == checksum:
            return file  # without the lock, so that a read-only cache works
        files = pooch.create(
            self.folder, self._base_url, registry=self._checksums, retry_if_failed=self._retries
        )
        try:
            with self.locked():
                files.fetch(name, downloader=self._download)
        except (requests.RequestException, ValueError) as error:
            stale = " The file that is there now has another checksum." if file.exists() else ""
            raise DataError(
                f"could not download {self._base_url}{name} ({error}). Put that file at {file}, "
                f"or pass mirror=.{stale}"
            ) from None
        return file

    def _download(self, url: str, output_file: str, _: Any) -> None:
        os.unlink(output_file)  # pooch's own file is private, and a kill would leave it behind
        with (
            requests.get(url, stream=True, timeout=_TIMEOUT_SECONDS) as response,
            storage.replacing(pathlib.Path(output_file)) as partial,
            partial.open("wb") as output,
            progress.bar(show=self._show_progress and response.ok) as display,
        ):
            response.raise_for_status()
            size = int(response.headers.get("content-length", 0)) or None
            task = display.add_task(url.rpartition("/")[2], total=size, note="")
            for chunk in response.iter_content(1 << 18):
                display.advance(task, output.write(chunk))
