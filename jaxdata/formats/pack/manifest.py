"""The file that says what a pack holds."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
from collections.abc import Callable
from typing import Any

from jaxdata.errors import ChangedError, DataError
from jaxdata.system import sealed, storage
from jaxdata.system.places import Place

VERSION = 2
ENCODINGS = ("tiled", "raw", "original")
MANIFEST = "manifest.json"
PLAN = "plan.json"
LABELS = "labels.npy"
NAMES = "names.bin"

MEND = "Remove the file and pack again, which writes only what is missing"
_FORMAT = "jaxdata-pack"


@dataclasses.dataclass(frozen=True)
class Shard:
    """A manifest's entry for one shard."""

    file: str
    examples: int
    bytes: int

    def __post_init__(self) -> None:
        if "/" in self.file:  # staging writes to this name
            raise ValueError(f"shard {self.file!r} lies outside the pack")


@dataclasses.dataclass(frozen=True)
class Manifest:
    """The content of a pack's manifest.json."""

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

    @property
    def loss(self) -> str | None:
        """How the images were shrunk or re-encoded, if they were."""
        quality = f", at JPEG quality {self.quality}" if self.quality else ""
        if self.max_side is None and not quality:
            return None
        return f"packed with max_side={self.max_side}{quality}"

    def to_json(self) -> str:
        content = {"format": _FORMAT, **dataclasses.asdict(self)}
        if self.version > 1:
            return sealed.dumps(content)
        del content["fields"]  # a version 1 pack's staged copies are named after this text
        return json.dumps(content, indent=1) + "\n"

    @classmethod
    def read(cls, folder: Place) -> Manifest:
        file = folder / MANIFEST
        if not (folder.is_on_web or folder.is_folder()):
            raise DataError("there is no such folder", folder)
        if not file.exists():
            if (folder / PLAN).exists():
                raise DataError("this pack is incomplete; run the same pack command again", folder)
            raise DataError(f"it has no {MANIFEST}. For a folder of packs, use jd.load", folder)
        try:
            content, is_sound = sealed.loads(_confirmed(file, lambda data: not _is_sealed(data)))
            kind, version = content.pop("format"), content["version"]
            if kind == _FORMAT and version in range(1, VERSION + 1):
                if (version > 1 and not is_sound) or content["encoding"] not in ENCODINGS:
                    raise ValueError("it is damaged, or was edited")
                return cls(**{**content, "shards": [Shard(**s) for s in content["shards"]]})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DataError(f"this is not a whole pack manifest ({error})", file) from None
        raise DataError(
            f"it is version {version} of {kind!r}, and this jaxdata reads {_FORMAT!r} up to "
            f"version {VERSION}; upgrade jaxdata",
            file,
        )

    def matches(self, name: str, data: bytes) -> bool:
        return hashlib.sha256(data).hexdigest() == self.checksums.get(name)

    def checked(self, folder: Place, name: str, data: bytes) -> bytes:
        if not self.matches(name, data):
            raise DataError(f"this part of the pack is missing or damaged. {MEND}", folder / name)
        return data

    def read_checked(self, folder: Place, name: str) -> bytes | None:
        """The checked bytes of `LABELS` or `NAMES`, or None if the pack has no such file."""
        if name not in self.checksums:
            return None
        file = folder / name
        data = _confirmed(file, lambda own: not self.matches(name, own)) if file.exists() else b""
        return self.checked(folder, name, data)

    def check_unchanged(self, folder: Place) -> None:
        """Raises `ChangedError`, which no loader skips, if `folder` no longer holds this pack."""
        with contextlib.suppress(DataError):
            if self.id.encode() in (folder / MANIFEST).read():
                return
        raise ChangedError("this pack was removed or replaced while it was open", folder)


def _confirmed(file: Place, shows_damage: Callable[[bytes], bool]) -> bytes:
    """A file's bytes. A remote file that shows damage is read again, to rule out the network."""
    return storage.confirmed(file.read, lambda data: file.is_remote and shows_damage(data))


def _is_sealed(data: bytes) -> bool:
    with contextlib.suppress(ValueError, TypeError):
        return sealed.loads(data)[1]
    return False


def classes_digest(classes: list[str] | None) -> str:
    """The checksum of the classes that a pack's plan holds."""
    return hashlib.sha256(ascii(classes).encode()).hexdigest()[:8]


def is_pack(folder: Place, files: list[str]) -> bool:
    """Whether a folder with these files is a pack, complete or not."""
    if MANIFEST in files:
        return _FORMAT.encode() in (folder / MANIFEST).file().read((0, 1 << 24))[:100]
    return PLAN in files and b'"shard_size"' in (folder / PLAN).read()
