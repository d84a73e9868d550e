"""Files and folders to read, wherever they lie. Every read is checked and retried here."""

from __future__ import annotations

import contextlib
import hashlib
import io
import os
import posixpath
import stat as modes
from collections.abc import Callable, Iterable, Mapping
from typing import IO, Any, NamedTuple

import xxhash

from jaxdata.errors import ChangedError, DataError, RefusedError, StoreError
from jaxdata.system import remote, storage
from jaxdata.system.remote import FOLDER, Span, Stat
from jaxdata.system.secrets import without_secrets, without_signature
from jaxdata.system.texts import canonical, decode_text

_CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "lost+found"}
_WEB = ("http://", "https://")
_READ_TWICE_BYTES = 1 << 20
_REMOTE_BUFFER, _LOCAL_BUFFER = 16 << 20, 1 << 20


class Listing(NamedTuple):
    """A folder's names, without clutter, in the same order on every file system and locale."""

    folders: list[str]
    files: list[str]
    broken: list[str]  # links that lead nowhere
    stats: Mapping[str, Stat]  # of the files, where a listing tells them


class Place:
    """A local path or a remote address, with the `storage_options` that reach it.

    Attributes:
        address: The whole address, which is what requests use.
        path: The address without a password or a signature, which is what is shown and stored.
    """

    def __init__(self, address: storage.PathLike, options: Mapping[str, Any] | None = None) -> None:
        self.address, self.options = storage.absolute(address), options or {}
        self.path: str = without_secrets(self.address)
        self.is_remote, self.is_on_web = "://" in self.path, self.path.startswith(_WEB)
        self.is_on_disk = not self.is_remote
        if self.is_on_web:  # a query may hold any secret
            self.path = without_secrets(self.address.partition("?")[0])

    def __repr__(self) -> str:
        return self.path

    def __truediv__(self, name: str) -> Place:
        """A file in this folder, unless `name` is a whole path or an address itself."""
        if "://" in name or name.startswith("/"):
            # A web server's token is not for the others that a list may name.
            is_on_web = name.startswith(_WEB)
            size = 3 if self.is_on_web or is_on_web else 1
            is_same = without_secrets(name).split("/")[:size] == self.path.split("/")[:size]
            options = self.options if is_same or not self.is_remote else {}
            # A local list may name both a bucket and a web server, and each gets its own options.
            if "://" in name and not is_same:
                options = {k: v for k, v in options.items() if remote.is_header(k) == is_on_web}
            return Place(name, options)
        name = name.replace("#", "%23") if self.is_on_web else name
        return self._changed(lambda path: f"{path.removesuffix('/')}/{name}")

    @property
    def parent(self) -> Place:
        return self._changed(posixpath.dirname)

    def _changed(self, change: Callable[[str], str]) -> Place:
        path, mark, query = self.address.partition("?" if self.is_on_web else "\0")
        return Place(change(path) + mark + query, self.options)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def outermost(self) -> Place:
        """The archive that this place lies in, or else the place itself."""
        return self

    @property
    def as_argument(self) -> str:
        """The argument that opens this place, for a message to the user."""
        return self.path

    def _ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls `function` with retries, and names this place in an error."""
        try:
            return storage.retried(function, *arguments)
        except OSError as error:
            if error.filename is None and not isinstance(error, DataError):
                error.args = (f"{self}: {error}",)
            raise

    @property
    def _client(self) -> remote.Client:
        return remote.client_for(self.address, self.options)

    def stat(self) -> Stat | None:
        """The size and version of what is here, or None if nothing is. A failed request raises."""
        if self.is_remote:
            found: Stat | None = self._ask(self._remote_stat)
            return found
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if modes.S_ISDIR((status := os.stat(self.path)).st_mode):
                return FOLDER
            return Stat(status.st_size, f"{status.st_mtime_ns} {status.st_ctime_ns}")
        return None

    def _remote_stat(self) -> Stat | None:
        try:
            return self._client.stat(self.address)
        except (FileNotFoundError, RefusedError) as error:
            # Credentials that are limited to a folder are refused a file of the folder's name.
            is_refused = isinstance(error, RefusedError)
            ignored = (FileNotFoundError, StoreError) if is_refused else (FileNotFoundError,)
            with contextlib.suppress(*ignored):
                if self._client.list(self.address, only_first=True):
                    return FOLDER
                if not self.is_on_web:
                    return None
            if is_refused:
                raise
            return None

    def exists(self) -> bool:
        """Whether a file or a folder is here. A web server's refusal counts as no."""
        try:
            return self.stat() is not None
        except RefusedError:
            if self.is_on_web:  # an address that is signed for one file is refused for others
                return False
            raise

    def is_folder(self) -> bool:
        return not self.is_on_web and self.stat() == FOLDER

    def listing(self) -> Listing:
        """The names in this folder. They are empty if there is no such folder."""
        found = Listing([], [], [], self._ask(self._remote_listing) if self.is_remote else {})
        for name, stat in found.stats.items():
            (found.folders if stat.is_folder else found.files).append(name)
        if not self.is_remote and os.path.isdir(self.path):
            with os.scandir(self.path) as entries:
                for entry in entries:
                    if entry.is_file(follow_symlinks=False):
                        found.files.append(entry.name)
                    elif os.path.isdir(entry):
                        found.folders.append(entry.name)
                    else:
                        (found.files if os.path.exists(entry) else found.broken).append(entry.name)
        return Listing(tidy(found.folders), tidy(found.files), tidy(found.broken), found.stats)

    def file_stats(self) -> dict[str, Stat]:
        """The folder's files, hidden ones too, in any order. Local ones get an empty `Stat`."""
        if self.is_remote:
            return {n: s for n, s in self._ask(self._remote_listing).items() if not s.is_folder}
        with (
            contextlib.suppress(FileNotFoundError, NotADirectoryError),
            os.scandir(self.path) as found,
        ):
            names = (e.name for e in found if e.is_file(follow_symlinks=False) or os.path.isfile(e))
            return dict.fromkeys(names, Stat())
        return {}

    def _remote_listing(self) -> dict[str, Stat]:
        for _ in range(2):  # a wrong reply can look like an empty folder
            with contextlib.suppress(FileNotFoundError):
                if found := self._client.list(self.address):
                    return found
        return {}

    def file(self, stat: Stat | None = None) -> File:
        """The file as it is now, or as a listing has just shown it."""
        if (stat := stat or self.stat()) is None or stat.is_folder:
            raise DataError("there is no such file", self)
        return File(self, stat)

    def read(self) -> bytes:
        return self.file().read()

    def text(self) -> str:
        return decode_text(self.read(), self)

    def _read(self, span: Span, expected: Stat, is_sound: Callable[[bytes], bool] | None) -> bytes:
        if not self.is_remote:
            with open(self.path, "rb", -1 if span else 0) as file:
                file.seek(span[0] if span else 0)
                return file.read(span[1] - span[0] if span else -1)
        data, stated = self._client.read(self.address, span)
        due = span[1] - span[0] if span else expected.size
        if due not in (None, len(data)):
            raise StoreError(f"{len(data):,} bytes have come, where {due:,} were due")
        if is_sound is None and not stated.agrees_with(expected):
            raise StoreError("the reply is from another file than was opened")
        if is_sound is not None and not is_sound(data):
            raise StoreError("it is damaged there or on the way: its checksum does not match")
        return data


class File(NamedTuple):
    """A file as it was when it was found. A remote read fails if the file has changed since.

    A local file's times also change when it is only touched, so its readers compare checksums.
    """

    place: Place
    stat: Stat

    @property
    def size(self) -> int:
        if self.stat.size is None:
            raise DataError("its server does not tell its size, so download it first", self.place)
        return self.stat.size

    @property
    def key(self) -> str | None:
        """A cache key that changes with the file's content, or None if a change would not show."""
        # A query may pick the file, and many servers' versions are only a time and a size.
        query = self.place.address.partition("?")[2] if self.place.is_on_web else ""
        query = query if self.stat.version.endswith("GMT") else without_signature(query)
        key = ascii((self.place.path, self.stat, query))
        return hashlib.sha256(key.encode()).hexdigest() if self.stat.version else None

    def read(self, span: Span = None, is_sound: Callable[[bytes], bool] | None = None) -> bytes:
        """Reads the whole file or a span of it, and tries again after a wrong reply.

        A remote reply is checked by `is_sound` if that is given, and else by the file's version.
        """
        if span and self.place.is_remote:
            span = span[0], min(span[1], self.size)
        if span and span[0] >= span[1]:
            return b""
        if is_sound is None and span == (0, self.stat.size):
            span = None  # a store sends a checksum only with a whole file
        try:
            data: bytes = self.place._ask(self.place._read, span, self.stat, is_sound)
        except RefusedError:
            raise
        except OSError:
            with contextlib.suppress(StoreError):
                # A link that has never been followed may always have led nowhere.
                if not os.path.islink(self.place.path) or self.stat.version:
                    self.check_unchanged()
            raise
        return data

    def read_twice(self) -> bytes:
        """Reads the file twice, and again if the replies differ. A web server sends no checksum."""
        return first if (first := self.read()) == self.read() else self.read()

    def check_unchanged(self) -> None:
        if (now := self.place.stat()) is None or not now.agrees_with(self.stat):
            raise ChangedError.of(self.place)

    def open(self) -> IO[bytes]:
        """Opens the file as a buffered stream, for reading much of it in order."""
        if self.place.is_on_disk:
            return open(self.place.path, "rb", min(max(self.size, 2), _LOCAL_BUFFER))
        if self.place.is_on_web and self.stat.size is not None and self.size < _READ_TWICE_BYTES:
            return io.BytesIO(self.read_twice())
        if self.stat.size is None or not self.place.is_remote:  # or it lies in an archive
            return io.BytesIO(self.read())
        return io.BufferedReader(RangedStream(self), min(max(self.size, 1), _REMOTE_BUFFER))


class RangedStream(io.RawIOBase):
    """A file as a stream, of which each read is one request."""

    def __init__(self, file: File) -> None:
        self.file, self._at = file, 0

    def bytes_at(self, start: int, end: int) -> Any:
        return self.file.read((start, end))

    def read(self, size: int = -1) -> Any:
        end = self.file.size if size < 0 else min(self._at + size, self.file.size)
        self._at += len(data := self.bytes_at(self._at, end))
        return data

    def readall(self) -> bytes:
        return bytes(self.read())

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (at := offset + (0, self._at, self.file.size)[whence]) < 0:
            raise OSError("a position before the file's start")
        self._at = at
        return at

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


def stream_checksum(stream: IO[bytes]) -> int:
    """A 64-bit checksum of the rest of a stream."""
    return int.from_bytes(hashlib.file_digest(stream, xxhash.xxh3_64).digest())  # type: ignore[call-overload]


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER


def tidy(names: Iterable[str]) -> list[str]:
    """The names without clutter, sorted the same way on every system."""
    return sorted(sorted(name for name in names if name and not is_clutter(name)), key=canonical)
