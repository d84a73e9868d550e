"""Checks that a video's container is whole. FFmpeg would silently give the frames that are left."""

from __future__ import annotations

import os
from typing import IO

from jaxdata.errors import DataError

_EBML, _SEGMENT, _CLUSTER = 0x1A45DFA3, 0x18538067, 0x1F43B675

_IN_CLUSTER = (0xA0, 0xA3, 0xE7, 0xA7, 0xAB, 0xAF, 0x5854)
_ANYWHERE = (0xBF, 0xEC)  # a checksum, and spare room
_UNSTATED = 0xFFFFFFFF
_FOUR_BYTES = 1 << 24  # the least id of four bytes, as a segment's own elements have


class Bounded:
    """A file as FFmpeg gets it: without a name, and with seeks that fail outside of it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._size = file, file.seek(0, os.SEEK_END)
        self.read, self.tell = file.read, file.tell
        file.seek(0)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        at = offset + (0, self.tell(), self._size)[whence]
        return self._file.seek(at) if 0 <= at <= self._size else -1


def check_whole(file: IO[bytes]) -> None:
    size = file.seek(0, os.SEEK_END)
    start = _read(file, 0, 4)
    check = _matroska if int.from_bytes(start) == _EBML else _avi if start == b"RIFF" else _mp4
    if not check(file, size):
        raise DataError("the video is cut short or damaged")


def _read(file: IO[bytes], at: int, count: int) -> bytes:
    file.seek(at)
    return file.read(count)


def _mp4(file: IO[bytes], size: int) -> bool:
    """Whether an MP4's boxes end within it. A camera's notes may follow an unfragmented one."""
    at, has_fragments = 0, False
    while len(head := _read(file, at, 16)) >= 8:
        kind, length = head[4:8], int.from_bytes(head[:4])
        length = int.from_bytes(head[8:]) if length == 1 else length or size - at
        if length < 8 or at + length > size or not kind.strip().isalnum():
            return not has_fragments and kind not in (b"mdat", b"moov", b"moof")
        at, has_fragments = at + length, has_fragments or kind == b"moof"
    return True


def _avi(file: IO[bytes], size: int) -> bool:
    """Whether each chunk, down to the frames, starts where the last one ends."""
    at, end = 0, size
    while (head := _read(file, at, 12)).startswith(b"RIFF") or at < end:
        kind, length = head[:4], int.from_bytes(head[4:8], "little")
        is_open = kind == b"RIFF" or (kind == b"LIST" and head[8:] in (b"movi", b"rec "))
        if is_open and length in (0, _UNSTATED):  # as when it was written to a pipe
            length = size - at - 8
        if len(head) < 8 or not kind.strip().isalnum() or at + 8 + length > size:
            return False
        end = at + 8 + length if kind == b"RIFF" else end
        at += 12 if is_open else 8 + length + length % 2
    return True


def _matroska(file: IO[bytes], size: int) -> bool:
    """Whether each element, down to the blocks of frames, starts where the last one ends."""
    at, end = 0, size
    while at < end:
        head = _read(file, at, 12).ljust(12, b"\0")
        id_size = 9 - head[0].bit_length()
        width = 9 - head[id_size].bit_length()
        if id_size > 4 or width > 8:
            return False
        element, most = int.from_bytes(head[:id_size]), (1 << 7 * width) - 1
        length = int.from_bytes(head[id_size : id_size + width]) & most
        at += id_size + width
        is_known = element >= _FOUR_BYTES or element in (*_IN_CLUSTER, *_ANYWHERE)
        if not is_known or (length != most and at + length > size):
            return False
        if element == _SEGMENT and length != most:  # a live recording states no lengths
            end = at + length
        at += 0 if element in (_SEGMENT, _CLUSTER) else length
    return at == end
