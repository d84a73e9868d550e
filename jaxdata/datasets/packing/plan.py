"""What decides a pack's bytes, and the file that ties a folder to it."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import pathlib
from typing import Any

import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields.spatial import spatial_among
from jaxdata.formats.pack import shards
from jaxdata.formats.pack.fields import describe_fields
from jaxdata.formats.pack.manifest import ENCODINGS, PLAN, classes_digest
from jaxdata.samplers import permutation
from jaxdata.sources.base import Source, require_images
from jaxdata.sources.contents import Sample
from jaxdata.system import checks, storage

_TILED_MAX_SIDE, _TILED_QUALITY = 500, 90
_MIN_SHARD_SIZE, _MAX_SHARDS = 4096, 256
_TRIES = 32
_SETTINGS = ("encoding", "max_side", "quality", "shard_size")


@dataclasses.dataclass(frozen=True)
class Plan:
    """The settings that decide each shard's bytes. All machines and retries must agree on them."""

    data: str
    examples: int
    encoding: str
    max_side: int | None
    quality: int | None
    color: str | None
    exif: bool
    shard_size: int
    fields: list[dict[str, Any]]
    sample: list[list[str | None]]

    def shards(self) -> dict[str, range]:
        starts = range(0, self.examples, self.shard_size)
        return {
            f"shard-{number:05d}-of-{len(starts):05d}{shards.SUFFIX}": range(
                start, min(start + self.shard_size, self.examples)
            )
            for number, start in enumerate(starts)
        }


def chosen_encoding(encoding: str | None, max_side: int | None, quality: int | None) -> str:
    if encoding is None:
        return "original" if max_side is None and quality is None else "tiled"
    checks.one_of("encoding", encoding, ENCODINGS)
    return encoding


def make_plan(
    source: Source,
    encoding: str | None,
    max_side: int | None,
    quality: int | None,
    shard_size: int | None,
) -> Plan:
    encoding = chosen_encoding(encoding, max_side, quality)
    require_images(source, "a pack")
    if source.has_frames:
        raise ValueError(
            "a pack holds single images. Videos are read as they are; for other clips, pack the "
            "frames with their groups as a field, and pass that pack to jd.clips"
        )
    if source.drawn_mixture is not None:
        raise ValueError(
            "a pack cannot keep a mixture's shares. Pack each part, and pass those packs to jd.mix"
        )
    if not len(source):
        raise ValueError("the source has no examples")
    if max_side is not None and encoding == "original":
        raise ValueError('max_side does not apply to encoding="original"')
    if quality is not None and encoding != "tiled":
        raise ValueError('quality applies only to encoding="tiled"')
    if encoding == "original" and not _has_files(source):
        encoding = "raw"
    if encoding == "tiled":
        if max_side is None and not spatial_among(
            source.fields
        ):  # masks and boxes would shrink too
            max_side = _TILED_MAX_SIDE
        quality = _TILED_QUALITY if quality is None else checks.integer("quality", quality)
        checks.number("quality", quality, 1, 100)
    if shard_size is None:
        shard_size = max(_MIN_SHARD_SIZE, -(-len(source) // _MAX_SHARDS))
    return Plan(
        data=f"{source.digest()} {classes_digest(source.classes)}",
        examples=len(source),
        encoding=encoding,
        max_side=None if max_side is None else checks.integer("max_side", max_side),
        quality=quality,
        color=color_of_pack(source),
        exif=source.exif,
        shard_size=checks.integer("shard_size", shard_size),
        fields=describe_fields(source.fields),
        sample=list(Sample.of(source)),
    )


def color_of_pack(source: Source) -> str | None:
    return "bgr" if source.gives_bgr else source.color


def _has_files(source: Source) -> bool:
    """Whether any of the source's stores keeps its examples as image files."""
    for reader, _, own in source.table.by_reader(np.arange(len(source))):
        for record in own[permutation.sample(len(own), _TRIES)].tolist():
            with contextlib.suppress(DataError):
                if reader.example(record)[0].encoded() is not None:
                    return True
                if not reader.store.is_foreign:
                    break  # a format stores all of its examples in one way
    return False


def claim(folder: pathlib.Path, plan: Plan) -> None:
    """Writes the plan in `folder`. Raises if the folder holds another pack, or other files."""
    file, wanted = folder / PLAN, dataclasses.asdict(plan)
    # Listed first, since another machine may write the plan and a shard between the two looks.
    occupied = any(not entry.name.startswith(".") for entry in folder.glob("*"))
    if not file.exists():
        if occupied:
            raise ValueError(f"{folder} is not empty; choose a new folder")
        storage.write_text(file, json.dumps(wanted, indent=1) + "\n")
    lacked_by_version_1 = {"fields": [], "sample": plan.sample}
    saved = lacked_by_version_1 | json.loads(file.read_text())
    if differing := [key for key, value in wanted.items() if saved.get(key) != value]:
        settings = ", ".join(f"{key}={saved.get(key)!r}" for key in _SETTINGS if key in differing)
        way = (
            f"Pass {settings} to go on with it, or choose"
            if {*differing} <= {*_SETTINGS}
            else "Choose"
        )
        raise ValueError(
            f"{folder} holds a pack with other {', '.join(differing)}. {way} a new folder"
        )
