"""The files and records of a pack. docs/packs.md describes them."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import struct

import numpy as np
from etils import epath

from jaxdata import storage
from jaxdata.errors import DataError
from jaxdata.imaging import tiles
from jaxdata.imaging.decode import open_image
from jaxdata.imaging.picture import ArrayPicture, Picture, Pixels, to_color

VERSION = 1
ENCODINGS = ("tiled", "raw", "original")
MANIFEST = "manifest.json"
PLAN = "plan.json"
LABELS = "labels.npy"
NAMES = "names.bin"

_FORMAT = "jaxdata-pack"
_RAW_HEADER = struct.Struct("<III")  # height, width, channels


@dataclasses.dataclass(frozen=True)
class Shard:
    file: str
    examples: int
    bytes: int

    def __post_init__(self) -> None:
        if "/" in self.file:  # staging writes to this name
            raise ValueError(f"shard {self.file!r} lies outside the pack")


@dataclasses.dataclass(frozen=True)
class Manifest:
    id: str
    encoding: str
    max_side: int | None
    quality: int | None
    color: str
    exif: bool
    classes: list[str] | None
    shards: list[Shard]
    checksums: dict[str, str]  # SHA-256 of LABELS and NAMES, where the pack has them

    def to_json(self) -> str:
        fields = {"format": _FORMAT, "version": VERSION, **dataclasses.asdict(self)}
        return json.dumps(fields, indent=1) + "\n"

    @classmethod
    def read(cls, folder: epath.Path) -> Manifest:
        file = folder / MANIFEST
        if not storage.is_folder(folder):
            raise DataError("there is no such folder", folder)
        if not file.exists():
            if (folder / PLAN).exists():
                raise DataError("this pack is incomplete; run the same pack command again", folder)
            raise DataError(f"it has no {MANIFEST}. For a folder of packs, use jd.load", folder)
        try:
            fields = json.loads(storage.retried(storage.read_bytes, str(file)))
            kind, version = fields.pop("format"), fields.pop("version")
            if (kind, version) == (_FORMAT, VERSION) and fields["encoding"] in ENCODINGS:
                return cls(**{**fields, "shards": [Shard(**s) for s in fields["shards"]]})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DataError(f"this is not a whole pack manifest ({error!r})", file) from None
        raise DataError(
            f"it is version {version} of {kind!r}, and this jaxdata reads version {VERSION} of "
            f"{_FORMAT!r}; upgrade jaxdata",
            file,
        )

    def read_checked(self, folder: epath.Path, name: str) -> bytes | None:
        if name not in self.checksums:
            return None
        file = folder / name
        data = storage.retried(storage.read_bytes, str(file)) if file.exists() else b""
        if hashlib.sha256(data).hexdigest() != self.checksums[name]:
            raise DataError("this part of the pack is missing or damaged", file)
        return data


def is_pack(folder: epath.Path, files: list[str]) -> bool:
    if MANIFEST in files:
        return _FORMAT.encode() in (folder / MANIFEST).read_bytes()[:100]
    return PLAN in files and b'"shard_size"' in (folder / PLAN).read_bytes()


def encode_raw(pixels: Pixels) -> bytes:
    return _RAW_HEADER.pack(*pixels.shape) + pixels.tobytes()


def open_record(record: bytes, encoding: str, color: str, exif: bool) -> Picture:
    if encoding == "tiled":
        return tiles.TiledPicture(memoryview(record), color)
    if encoding == "original":
        return open_image(record, color, exif)
    try:
        shape = _RAW_HEADER.unpack_from(record)
        pixels = np.ndarray(shape, np.uint8, record, _RAW_HEADER.size)
    except (struct.error, TypeError, ValueError):
        raise DataError("the record does not hold the pixels that it claims") from None
    return ArrayPicture(to_color(pixels, color), "raw")
