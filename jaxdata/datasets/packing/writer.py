"""`jd.pack`: writes the shards that are missing, and then the manifest."""

from __future__ import annotations

import contextlib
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

from jaxdata.datasets.packing.encoding import encode_example, plain_color
from jaxdata.datasets.packing.plan import Plan, claim, make_plan
from jaxdata.errors import DataError
from jaxdata.imaging.pixels import NATIVE
from jaxdata.sources.base import Source
from jaxdata.sources.formats.external import as_source
from jaxdata.sources.formats.pack.manifest import LABELS, MANIFEST, NAMES, VERSION, Manifest, Shard
from jaxdata.sources.formats.pack.shards import ShardWriter, read_table
from jaxdata.sources.names import Names
from jaxdata.sources.unreadable import SkipGuard
from jaxdata.system import checks, storage
from jaxdata.system import progress as bars
from jaxdata.system.threads import parallel_map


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
    """Writes `source` and its fields to the folder `out`. Run again, it does what is left.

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
    plan = make_plan(source, encoding, max_side, quality, shard_size)
    checks.one_of("on_error", on_error, ("raise", "skip"))
    first, step = checks.part(part)
    if storage.is_remote(out):
        raise ValueError(f"a pack is written to a local folder; copy that to {out} afterwards")
    folder = pathlib.Path(storage.absolute(out))
    storage.refuse_inside(folder, source.path)
    claim(folder, plan)
    if (folder / MANIFEST).exists() and Manifest.read(storage.absolute(folder)).version < VERSION:
        return True
    _warn_about_columns(source)

    guard = SkipGuard(source) if on_error == "skip" else None
    own = list(plan.shards().items())[first::step]
    missing = {name: indices for name, indices in own if not (folder / name).exists()}
    with bars.bar(show=progress and bool(missing)) as display:
        task = display.add_task(
            f"Packing {folder.name}", total=sum(map(len, missing.values())), note=""
        )
        for name, indices in missing.items():
            for _ in _write_shard(source, plan, folder / name, indices, guard, threads):
                display.advance(task)
    complete = all((folder / name).exists() for name in plan.shards())
    if complete and not (folder / MANIFEST).exists():
        _write_manifest(source, plan, folder)
    return complete


def _warn_about_columns(source: Source) -> None:
    kept = {str(c).strip().casefold() for field in source.fields.values() for c in field.columns}
    with contextlib.suppress(DataError):  # from a file of columns that nobody asked for
        if left := [column for column in source.columns if str(column).casefold() not in kept]:
            message = f"the pack leaves out the columns {left}. To keep them, name them in fields="
            warnings.warn(message, stacklevel=3)


def _skipped_file(shard: pathlib.Path) -> pathlib.Path:
    return shard.with_suffix(".skipped.json")


def _write_shard(
    source: Source,
    plan: Plan,
    file: pathlib.Path,
    indices: range,
    guard: SkipGuard | None,
    threads: int | None,
) -> Iterator[None]:
    """Yields after each example."""

    def encode(index: int) -> bytes | DataError:
        try:
            return encode_example(source, index, plan)
        except DataError as error:
            return error.at(source.locate(index))

    lock = file.with_name(f".{file.name}.lock")
    with filelock.FileLock(lock):
        storage.remove_partials(file.parent, file.name)
        skipped: dict[int, str] = {}
        with storage.replacing(file) as partial, partial.open("wb") as stream:
            writer = ShardWriter(stream)
            for index, record in zip(indices, parallel_map(encode, indices, threads), strict=True):
                if isinstance(record, bytes):
                    writer.add(record)
                elif guard is None:
                    raise record
                else:
                    guard.allow(record)
                    skipped[index] = str(record)
                    warnings.warn(f"skipped {record}", stacklevel=3)
                yield
            writer.finish()
            _skipped_file(file).unlink(missing_ok=True)
            if skipped:
                storage.write_text(_skipped_file(file), json.dumps(skipped, indent=1) + "\n")
        lock.unlink(missing_ok=True)


def _write_manifest(source: Source, plan: Plan, folder: pathlib.Path) -> None:
    kept, shards = np.ones(len(source), np.bool_), []
    for name, indices in plan.shards().items():
        if (skipped := _skipped_file(folder / name)).exists():
            kept[list(map(int, json.loads(skipped.read_text())))] = False
        count = int(kept[indices.start : indices.stop].sum())
        shards.append(Shard(name, count, (folder / name).stat().st_size))

    contents = {}
    if (labels := source.all_labels()) is not None:
        np.save(stream := io.BytesIO(), labels[kept].astype("<i4"))
        contents[LABELS] = stream.getvalue()
    if source.names is not None:
        names = (name for name, keep in zip(source.names, kept, strict=True) if keep)
        contents[NAMES] = Names.of(names).buffer
    for name, data in contents.items():
        with storage.replacing(folder / name) as partial:
            partial.write_bytes(data)
    contents |= {shard.file: read_table(folder, shard) for shard in shards}
    manifest = Manifest(
        version=VERSION,
        id=uuid.uuid4().hex,
        encoding=plan.encoding,
        max_side=plan.max_side,
        quality=plan.quality,
        color=source.color or plain_color(source[int(kept.argmax())]["image"]) or NATIVE,
        exif=source.exif,
        classes=source.classes,
        shards=shards,
        checksums={name: hashlib.sha256(data).hexdigest() for name, data in contents.items()},
        fields=plan.fields,
    )
    storage.write_text(folder / MANIFEST, manifest.to_json())
    for outdated in folder.glob("shard-*.array_record"):  # of this pack, begun in version 1
        outdated.unlink(missing_ok=True)
