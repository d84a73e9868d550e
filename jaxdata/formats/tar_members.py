"""Reads the members of an uncompressed tar archive, with their offsets: ustar, GNU or pax.

`tarfile` holds the GIL ten times as long for each member, which would keep shards from being
scanned side by side, and it takes a damaged header for the end of the archive.
"""

from __future__ import annotations

import io
import posixpath
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

from jaxdata.errors import ChangedError, DataError
from jaxdata.formats.shards.offsets import check_record_bytes
from jaxdata.formats.shards.staging import refuse_compressed
from jaxdata.sources.names import decode
from jaxdata.system.places import is_clutter
from jaxdata.system.texts import check_name

FILE, FOLDER, LINK, OTHER = range(4)

_BLOCK = 512
_END = bytes(_BLOCK)
_KINDS = {**dict.fromkeys(b"0\x007", FILE), ord("5"): FOLDER, **dict.fromkeys(b"12", LINK)}
_WITHOUT_DATA, _SYMBOLIC = b"123456", ord("2")
_PAX, _PASSED_OVER = b"xX", b"gV"
_LONG_NAMES = {ord("L"): b"path", ord("K"): b"linkpath"}
_ADLER_MODULUS = 65521
_MAX_HEADER_BYTES = 1 << 20


class Member(NamedTuple):
    name: str
    kind: int
    start: int  # the offset of its first header
    headers: bytes
    padded: Any  # its content, in whole blocks
    size: int
    target: str = ""  # what a link names, as a path in the archive

    @property
    def data(self) -> Any:
        return memoryview(self.padded)[: self.size]

    @property
    def end(self) -> int:
        return self.start + len(self.headers) + len(self.padded)

    @property
    def is_clutter(self) -> bool:
        return is_hidden(self.name)


def is_hidden(path: str) -> bool:
    """Whether any part of a path is clutter, such as a name that starts with a dot."""
    return any(is_clutter(part) for part in path.split("/") if part not in (".", ".."))


def starts_as_tar(head: bytes) -> bool:
    return len(head) == _BLOCK and (head == _END or _has_its_checksum(head))


def of_archive(stream: IO[bytes]) -> Iterator[Member]:
    """The members of a whole archive. It refuses one that is cut short or goes on past its end."""
    if not starts_as_tar(head := stream.read(_BLOCK)):
        refuse_compressed(head)
        raise DataError(
            "this is not a tar archive, or its start is damaged" if head else "the file is empty"
        )
    stream.seek(0)
    end = 0
    for member in _members(stream.read):
        end = member.end
        yield member
    if stream.tell() <= end:
        raise DataError(f"it is cut short: at byte {end:,} there is no end marker")
    if any(chunk.strip(b"\0") for chunk in iter(lambda: stream.read(1 << 20), b"")):
        raise DataError(
            f"it is damaged, or two archives in one: more follows its end at byte {end:,}"
        )


def of_record(record: memoryview) -> Iterator[Member]:
    """The members in one example's bytes, which are not copied."""
    position = io.BytesIO()
    return _members(lambda size: record[position.tell() : position.seek(size, io.SEEK_CUR)])


def _members(read: Callable[[int], Any]) -> Iterator[Member]:
    start, headers, extended = 0, b"", dict[bytes, bytes]()
    while (header := bytes(read(_BLOCK))) not in (_END, b""):
        try:
            if len(header) < _BLOCK:
                raise EOFError
            if not _has_its_checksum(header):
                raise ValueError("a header's checksum does not match")
            headers, flag = headers + header, header[156]
            is_about_next = flag in _PAX or flag in _LONG_NAMES or flag in _PASSED_OVER
            size = _number(header[124:136])
            if not is_about_next:
                size = 0 if flag in _WITHOUT_DATA else int(extended.get(b"size", size))
            check_record_bytes(size, start)
            if is_about_next and len(headers) + size > _MAX_HEADER_BYTES:
                raise ValueError(f"its headers are over the limit of {_MAX_HEADER_BYTES:,} bytes")
            if len(padded := read(size + -size % _BLOCK)) < size + -size % _BLOCK:
                raise EOFError
            if is_about_next:
                headers += padded
                extended |= _extension(flag, bytes(padded[:size]))
                continue
        except ChangedError:
            raise
        except EOFError:
            raise DataError(f"it is cut short, in the member at byte {start:,}") from None
        except ValueError as error:
            cause = getattr(error, "cause", error)
            raise DataError(f"it is damaged at byte {start:,} ({cause})") from None
        name = check_name(decode(extended.get(b"path") or _name(header)))
        kind = OTHER if b"GNU.sparse" in headers else _KINDS.get(flag, OTHER)
        member = Member(name, FOLDER if name.endswith("/") else kind, start, headers, padded, size)
        if kind == LINK:
            target = decode(extended.get(b"linkpath") or header[157:257].partition(b"\0")[0])
            folder = posixpath.dirname(name) if flag == _SYMBOLIC else ""
            member = member._replace(target=posixpath.normpath(posixpath.join(folder, target)))
        yield member
        start, headers, extended = member.end, b"", {}
    if headers and (extended or not header):
        raise DataError(f"it is cut short or damaged, in the member at byte {start:,}")


def _has_its_checksum(header: bytes) -> bool:
    """Whether a header matches its checksum. Adler-32 sums it faster where it cannot wrap."""
    try:
        stated = _number(header[148:156]) + sum(header[148:156]) - 8 * ord(" ")
    except ValueError:
        return False
    is_text = header.isascii() and stated < _ADLER_MODULUS
    return stated == (zlib.adler32(header, 0) & 0xFFFF if is_text else sum(header))


def _number(field: bytes) -> int:
    if field[0] == 0x80:
        return int.from_bytes(field[1:], "big")
    return int(field.partition(b"\0")[0].strip() or b"0", 8)


def _name(header: bytes) -> bytes:
    name = header[:100].partition(b"\0")[0]
    if header[345] and header[257:263] == b"ustar\0":
        return header[345:500].partition(b"\0")[0] + b"/" + name
    return name


def _extension(flag: int, data: bytes) -> dict[bytes, bytes]:
    """What a header says of the next member. Pax's records are `<length> <key>=<value>\\n`."""
    if flag in _LONG_NAMES:
        return {_LONG_NAMES[flag]: data.partition(b"\0")[0]}
    values, at = {}, 0
    while flag in _PAX and at < len(data) and data[at]:
        space = data.index(b" ", at)
        key, equals, value = data[space + 1 : (at := at + int(data[at:space]))].partition(b"=")
        if at <= space or not (equals and value.endswith(b"\n")):
            raise ValueError("a pax header cannot be read")
        values[key] = value[:-1]
    return values


def unfollowed(member: Member) -> DataError:
    """The error for a link or a sparse file that stands where an example's file should."""
    what = "a link to no earlier file in the archive" if member.kind == LINK else "a sparse file"
    return DataError(
        f"{member.name} is {what}. Write it again with `tar --dereference`, without --sparse"
    )
