"""The one way in which commands write a file for the user."""

from __future__ import annotations

import contextlib
import fnmatch
import os
import pathlib
import sys
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

from jaxdata.system import storage

# The records in a work directory, which is known by any of the first three.
_RECORDS = (
    *("experiment.json", "measured.json", "holdout.json"),
    *("config.json", "metrics*.jsonl", "checkpoints", "events.out.*", ".lock"),
)
_MARK_WITHIN = 256  # bytes from a file's start
_STANDARD_OUTPUT, _STANDARD_ERROR = 1, 2


class DataPaths(NamedTuple):
    """Where the user's data lies.

    Attributes:
        places: Files and folders that are data, in which nothing is written.
        surroundings: Folders with data among other things, in which only our outputs are replaced.
            A file among them is data, even if it began as our output.
    """

    places: Sequence[str] = ()
    surroundings: Sequence[str] = ()

    def plus(self, other: DataPaths) -> DataPaths:
        return DataPaths(*([*dict.fromkeys([*a, *b])] for a, b in zip(self, other, strict=True)))


class Output:
    """A file that a command will write. It is checked at once, before the work that fills it.

    Args:
        path: A file, a link to one, a pipe or a device such as /dev/stdout.
        mark: Bytes near the start of every output of this kind, which tell it from other files.
        data: What it must keep out of.
        is_named: Whether the user gave this very name, and so agrees to lose what is there.
    """

    def __init__(
        self, path: storage.PathLike, mark: bytes, data: DataPaths, *, is_named: bool = True
    ) -> None:
        self.path, self._mark = pathlib.Path(path).expanduser(), mark
        if storage.is_remote(path):
            raise ValueError(f"outputs are written to a local file; copy that to {path} afterwards")
        if os.fspath(path) == "-" or os.fspath(path).endswith("/") or self.path.is_dir():
            raise ValueError(f"--out must name a file, or /dev/stdout, not {path}")
        self._data, self._is_named = data, is_named
        self._check()

    def _check(self) -> None:
        if self._is_named and self._is_stream():
            return
        files = filter(os.path.isfile, self._data.surroundings)
        storage.refuse_inside(self.path, [*self._data.places, *files])
        if (run := _run_that_keeps(self.path)) is not None:
            raise ValueError(f"{self.path} is a record of the run in {run}; choose another name")
        if not self._is_named and os.path.lexists(self.path) and not self.is_ours():
            raise ValueError(
                f"{self.path} would be replaced, and it is not an earlier output. Move it away, or "
                "give the output another name"
            )
        if not self.path.exists():
            return
        if not self.path.is_file():
            raise ValueError(f"{self.path} is not a file, a pipe or a terminal")
        # The system would let root write to it, and let anyone rename another file over it.
        if not (self.path.stat().st_mode & 0o222 and os.access(self.path, os.W_OK)):
            raise PermissionError(f"{self.path} is read-only; choose another name")
        if (folder := storage.place_of(self.path, self._data.surroundings)) and not self.is_ours():
            raise ValueError(
                f"{self.path} lies with the data in {folder}, and it is not an earlier output. "
                "Choose another name"
            )

    def is_ours(self) -> bool:
        """Whether the file is an earlier output of this kind."""
        if not self.path.is_file() or (self.path.is_symlink() and not self._is_named):
            return False
        with self.path.open("rb") as file:
            return self._mark in file.read(_MARK_WITHIN)

    def _is_stream(self) -> bool:
        return bool(self.path.is_fifo() or self.path.is_char_device() or self._standard_stream())

    def _standard_stream(self) -> int | None:
        """The descriptor of standard output or error, if the path is one of those.

        A file that the shell has opened must be written through that, and not replaced.
        """
        for descriptor in (_STANDARD_OUTPUT, _STANDARD_ERROR):
            with contextlib.suppress(OSError):
                if os.path.samestat(self.path.stat(), os.fstat(descriptor)):
                    return descriptor
        return None

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Opens it for writing. A file appears whole or not at all, and keeps its permissions."""
        self._check()
        if self._is_stream():
            descriptor = self._standard_stream()
            with open(descriptor or self.path, "wb", closefd=not descriptor) as stream:
                yield stream
            return
        file = self.path.resolve()  # so that a link stays one
        storage.remove_partials(file.parent)
        with storage.replacing(file) as partial, partial.open("wb") as stream:
            yield stream

    def announce(self, message: str) -> None:
        """Prints a message, to standard error if the output itself is standard output."""
        is_output = self._standard_stream() == _STANDARD_OUTPUT
        print(message, file=sys.stderr if is_output else sys.stdout)


def _run_that_keeps(path: pathlib.Path) -> pathlib.Path | None:
    """The work directory that has `path` among its records, if there is one."""
    for route in (pathlib.Path(os.path.abspath(path)), pathlib.Path(os.path.realpath(path))):
        for step in (route, *route.parents):
            is_record = any(fnmatch.fnmatch(step.name.lower(), name) for name in _RECORDS)
            if is_record and any((step.parent / name).exists() for name in _RECORDS[:3]):
                return step.parent
    return None
