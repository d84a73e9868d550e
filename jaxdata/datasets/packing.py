"""Writes a source as a pack."""

from __future__ import annotations

import dataclasses
import hashlib
import io
import json
import pathlib
import uuid
import warnings
from collections.abc import Iterator
from typing import Any

import filelock
import numpy as np
from array_record.python.array_record_module import ArrayRecordWriter

from jaxdata import checks, machine, storage
from jaxdata import progress as bars
from jaxdata.errors import DataError
from jaxdata.imaging import tiles
from jaxdata.imaging.picture import Pixels, to_color
from jaxdata.imaging.resample import resample
from jaxdata.sources import pack_format
from jaxdata.sources.base import Source, open_example
from jaxdata.sources.external import as_source
from jaxdata.sources.names import Names
from jaxdata.sources.pack_format import Manifest, Shard

_TILED_MAX_SIDE, _TILED_QUALITY = 500, 90
_MIN_SHARD_SIZE, _MAX_SHARDS = 4096, 256  # a reader keeps every shard open


@dataclasses.dataclass(frozen=True)
class _Plan:
    """All that decides the bytes of each shard. Every machine and every retry must agree on it."""

    data: str
    examples: int
    encoding: str
    max_side: int | None
    quality: int | None
    color: str | None
    exif: bool
    shard_size: int

    def shards(self) -> dict[str, range]:
        starts = range(0, self.examples, self.shard_size)
        return {
            f"shard-{number:05d}-of-{len(starts):05d}.array_record": range(
                start, min(start + self.shard_size, self.examples)
            )
            for number, start in enumerate(starts)
        }


def pack(
    source: Any,
    out: storage.PathLike,
    *,
    encoding: str = "tiled",
    max_side: int | None = None,
    quality: int | None = None,
    shard_size: int | None = None,
    part: tuple[int, int] = (0, 1),
    on_error: str = "raise",
    threads: int | None = None,
    progress: bool = True,
) -> bool:
    """Writes `source` to the folder `out`, for `PackedSource`. Run again, it does what is left.

    The default encoding is lossy: it shrinks and re-encodes the images.

    Args:
        source: Any source.
        out: A local folder that is new, empty, or holds this same pack.
        encoding: "tiled" JPEG, "raw" pixels, or the "original" bytes.
        max_side: Shrinks images to this longer side. By default 500 for "tiled", none for "raw".
        quality: The JPEG quality for "tiled"; by default 90.
        shard_size: Examples in each shard.
        part: (i, n) writes only every n-th shard from shard i, to share the work out.
        on_error: "raise", or "skip" to leave unreadable examples out, with a warning.
        threads: By default, one for each core.
        progress: Shows a progress bar.

    Returns:
        Whether the pack is complete, which it is not while other parts are missing.
    """
    source = as_source(source)
    plan = _make_plan(source, encoding, max_side, quality, shard_size)
    checks.one_of("on_error", on_error, ("raise", "skip"))
    if checks.integer("part", part[0], 0) >= checks.integer("part", part[1]):
        raise ValueError(f"part must be (i, n) with i below n, not {part}")
    if storage.is_remote(out):
        raise ValueError(f"a pack is written to a local folder; copy that to {out} afterwards")
    folder = pathlib.Path(storage.absolute(out))
    storage.refuse_inside(folder, source.path)
    _claim(folder, plan)

    own = list(plan.shards().items())[part[0] :: part[1]]
    missing = {name: indices for name, indices in own if not (folder / name).exists()}
    with bars.bar(show=progress and bool(missing)) as display:
        task = display.add_task(
            f"Packing {folder.name}", total=sum(map(len, missing.values())), note=""
        )
        for name, indices in missing.items():
            for _ in _write_shard(source, plan, folder / name, indices, on_error, threads):
                display.advance(task)
    complete = all((folder / name).exists() for name in plan.shards())
    if complete and not (folder / pack_format.MANIFEST).exists():
        _write_manifest(source, plan, folder)
    return complete


def _make_plan(
    source: Source, encoding: str, max_side: int | None, quality: int | None, shard_size: int | None
) -> _Plan:
    checks.one_of("encoding", encoding, pack_format.ENCODINGS)
    if not len(source):
        raise ValueError("the source has no examples")
    if max_side is not None and encoding == "original":
        raise ValueError('max_side does not apply to encoding="original"')
    if quality is not None and encoding != "tiled":
        raise ValueError('quality applies only to encoding="tiled"')
    if encoding == "tiled":
        max_side = _TILED_MAX_SIDE if max_side is None else max_side
        quality = _TILED_QUALITY if quality is None else checks.integer("quality", quality)
        checks.number("quality", quality, 1, 100)
    if shard_size is None:
        shard_size = max(_MIN_SHARD_SIZE, -(-len(source) // _MAX_SHARDS))
    return _Plan(
        data=f"{source.digest()} {hashlib.sha256(ascii(source.classes).encode()).hexdigest()[:8]}",
        examples=len(source),
        encoding=encoding,
        max_side=None if max_side is None else checks.integer("max_side", max_side),
        quality=quality,
        color=source.color,
        exif=source.exif,
        shard_size=checks.integer("shard_size", shard_size),
    )


def _claim(folder: pathlib.Path, plan: _Plan) -> None:
    file, wanted = folder / pack_format.PLAN, dataclasses.asdict(plan)
    # Listed first, since another machine may write the plan and a shard between the two looks.
    occupied = any(not entry.name.startswith(".") for entry in folder.glob("*"))
    if not file.exists():
        if occupied:
            raise ValueError(f"{folder} is not empty; choose a new folder")
        storage.write_text(file, json.dumps(wanted, indent=1) + "\n")
    saved = json.loads(file.read_text())
    if differing := [key for key, value in wanted.items() if saved.get(key) != value]:
        raise ValueError(f"{folder} holds a pack with other {', '.join(differing)}; choose another")


def _skipped_file(shard: pathlib.Path) -> pathlib.Path:
    return shard.with_suffix(".skipped.json")


def _write_shard(
    source: Source,
    plan: _Plan,
    file: pathlib.Path,
    indices: range,
    on_error: str,
    threads: int | None,
) -> Iterator[None]:
    """Yields after each example."""

    def encode(index: int) -> bytes | DataError:
        try:
            return _encode(source, index, plan)
        except DataError as error:
            return error.at(source.locate(index))

    lock = file.with_name(f".{file.name}.lock")
    with filelock.FileLock(lock):
        storage.remove_partials(file.parent, file.name)
        skipped: dict[int, str] = {}
        with storage.replacing(file) as partial:
            writer = ArrayRecordWriter(str(partial), "group_size:1,uncompressed")
            try:
                for index, record in zip(
                    indices, machine.parallel_map(encode, indices, threads), strict=True
                ):
                    if isinstance(record, bytes):
                        writer.write(record)
                    elif on_error == "raise":
                        raise record
                    else:
                        skipped[index] = str(record)
                        warnings.warn(f"skipped {record}", stacklevel=3)
                    yield
            finally:
                writer.close()
            _skipped_file(file).unlink(missing_ok=True)
            if skipped:
                storage.write_text(_skipped_file(file), json.dumps(skipped, indent=1) + "\n")
        lock.unlink(missing_ok=True)


def _encode(source: Source, index: int, plan: _Plan) -> bytes:
    pixels = open_example(source, index)[0].pixels()  # for "original" too, to catch bad files
    if plan.encoding == "original":
        if (data := storage.retried(source.encoded, index)) is None:
            raise ValueError(f'{source} has no image files to keep; use encoding="raw"')
        return data
    if pixels.shape[2] not in (1, 3):
        raise ValueError("a pack holds grey or RGB images; set color= on the source")
    if source.color == "bgr":
        pixels = to_color(pixels, "bgr")  # packs hold RGB, and swapping is its own inverse
    pixels = _shrunk(pixels, plan.max_side)
    return (
        pack_format.encode_raw(pixels)
        if plan.quality is None
        else tiles.encode(pixels, plan.quality)
    )


def _shrunk(pixels: Pixels, max_side: int | None) -> Pixels:
    height, width, channels = pixels.shape
    if max_side is None or max(height, width) <= max_side:
        return pixels
    size = [max(1, round(side * max_side / max(height, width))) for side in (height, width)]
    out = np.empty((*size, channels), np.uint8)
    resample(pixels, (0, 0, height, width), out, "bilinear")
    return out


def _write_manifest(source: Source, plan: _Plan, folder: pathlib.Path) -> None:
    kept, shards = np.ones(len(source), np.bool_), []
    for name, indices in plan.shards().items():
        if (skipped := _skipped_file(folder / name)).exists():
            kept[list(map(int, json.loads(skipped.read_text())))] = False
        count = int(kept[indices.start : indices.stop].sum())
        shards.append(Shard(name, count, (folder / name).stat().st_size))
    if kept.mean() < 0.5:
        raise DataError("most examples are unreadable, too many to skip", source.path)

    contents = {}
    if (labels := source.all_labels()) is not None:
        np.save(stream := io.BytesIO(), labels[kept].astype("<i4"))
        contents[pack_format.LABELS] = stream.getvalue()
    if source.names is not None:
        names = (name for name, keep in zip(source.names, kept, strict=True) if keep)
        contents[pack_format.NAMES] = Names.of(names).buffer
    for name, data in contents.items():
        with storage.replacing(folder / name) as partial:
            partial.write_bytes(data)
    is_gray = not source.color and source[int(kept.argmax())]["image"].shape[2] == 1
    manifest = Manifest(
        id=uuid.uuid4().hex,
        encoding=plan.encoding,
        max_side=plan.max_side,
        quality=plan.quality,
        color=source.color or ("gray" if is_gray else "rgb"),
        exif=source.exif,
        classes=source.classes,
        shards=shards,
        checksums={name: hashlib.sha256(data).hexdigest() for name, data in contents.items()},
    )
    storage.write_text(folder / pack_format.MANIFEST, manifest.to_json())
