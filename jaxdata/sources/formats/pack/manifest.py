"""The file that says what a pack holds."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from typing import Any

from etils import epath

from jaxdata.errors import DataError
from jaxdata.system import storage

VERSION = 2
ENCODINGS = ("tiled", "raw", "original")
MANIFEST = "manifest.json"
PLAN = "plan.json"
LABELS = "labels.npy"
NAMES = "names.bin"

_FORMAT = "jaxdata-pack"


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
    version: int
    id: str
    encoding: str
    max_side: int | None
    quality: int | None
    color: str
    exif: bool
    classes: list[str] | None
    shards: list[Shard]
    checksums: dict[str, str]  # SHA-256 of LABELS, NAMES and each shard's table
    fields: list[dict[str, Any]] = dataclasses.field(default_factory=list)

    def to_json(self) -> str:
        content = {"format": _FORMAT, **dataclasses.asdict(self)}
        if self.version == 1:  # whose staged copies are named after this text
            del content["fields"]
        return json.dumps(content, indent=1) + "\n"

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
            content = json.loads(storage.retried(storage.read_bytes, str(file)))
            kind, version = content.pop("format"), content["version"]
            if (
                kind == _FORMAT
                and version in range(1, VERSION + 1)
                and content["encoding"] in ENCODINGS
            ):
                return cls(**{**content, "shards": [Shard(**s) for s in content["shards"]]})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DataError(f"this is not a whole pack manifest ({error!r})", file) from None
        raise DataError(
            f"it is version {version} of {kind!r}, and this jaxdata reads {_FORMAT!r} up to "
            f"version {VERSION}; upgrade jaxdata",
            file,
        )

    def checked(self, folder: epath.Path, name: str, data: bytes) -> bytes:
        if hashlib.sha256(data).hexdigest() != self.checksums.get(name):
            raise DataError("this part of the pack is missing or damaged", folder / name)
        return data

    def read_checked(self, folder: epath.Path, name: str) -> bytes | None:
        if name not in self.checksums:
            return None
        file = folder / name
        return self.checked(
            folder, name, storage.retried(storage.read_bytes, str(file)) if file.exists() else b""
        )


def is_pack(folder: epath.Path, files: list[str]) -> bool:
    if MANIFEST in files:
        return _FORMAT.encode() in (folder / MANIFEST).read_bytes()[:100]
    return PLAN in files and b'"shard_size"' in (folder / PLAN).read_bytes()
