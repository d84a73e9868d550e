"""`jd.pack`: writes the shards that are missing, and then the manifest."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import io
import json
import pathlib
import uuid
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from typing import Any

import filelock
import numpy as np

from jaxdata.datasets.packing.encoding import encode_example
from jaxdata.datasets.packing.origin import OriginDigest
from jaxdata.datasets.packing.plan import Plan, claim, color_of_pack, make_plan
from jaxdata.datasets.packing.records import Encoded, Encodings, records_of
from jaxdata.errors import DataError
from jaxdata.executors.workers import check_executor
from jaxdata.formats.pack.fields import with_stated_kinds
from jaxdata.formats.pack.manifest import LABELS, MANIFEST, NAMES, VERSION, Manifest, Shard
from jaxdata.formats.pack.records import plain_color
from jaxdata.formats.pack.shards import ShardWriter, read_origin, read_table
from jaxdata.imaging.pixels import NATIVE
from jaxdata.keys import Flags
from jaxdata.sources.base import Source, open_example
from jaxdata.sources.external import as_source
from jaxdata.sources.unreadable import SkipGuard
from jaxdata.system import checks, storage
from jaxdata.system import progress as bars
from jaxdata.system.places import File, Place


def pack(
    source: Any,
    out: storage.PathLike,
    *,
    encoding: str | None = None,
    max_side: int | None = None,
    quality: int | None = None,
    shard_size: int | None = None,
    part: tuple[int, int] = (0, 1),
    on_error: str = "raise",
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool = True,
) -> bool:
    """Writes `source` and its fields as a pack, in the folder `out`.

    By default the pack gives the same batches as `source`. After an interruption, the same call
    writes the shards that are missing.

    Example:
        >>> import jaxdata as jd
        >>> photos = jd.load("photos/train")
        >>> jd.pack(photos, "packed", progress=False)
        True
        >>> bool((jd.load("packed")[0]["image"] == photos[0]["image"]).all())
        True

    Args:
        source: Any source of single images, except a mixture.
        out: A local folder that is new, empty, or holds this same pack.
        encoding: The "original" files, "raw" pixels, or lossy "tiled" JPEG. By default it is
            "original", or "tiled" if `max_side` or `quality` is given. For a source without image
            files, "original" means "raw".
        max_side: Shrinks images to this longer side. By default 500 for "tiled", and none for "raw"
            or with masks, boxes or other images, which shrink along.
        quality: The JPEG quality for "tiled"; by default 90.
        shard_size: The number of examples in a shard. By default 4,096, or more where that would
            make over 256 shards.
        part: (i, n) writes only every n-th shard from shard i, to share the work out.
        on_error: "raise", or "skip" to leave unreadable examples out, with a warning.
        threads: The number of threads. By default, one for each core, or one in each worker.
        executor: Reads and encodes the examples on a cluster, as in `Loader`. This process writes
            them, so the workers need not see `out`.
        progress: Shows a progress bar.

    Returns:
        Whether the pack is complete, which it is not while other parts are missing.
    """
    source = as_source(source)
    plan = make_plan(source, encoding, max_side, quality, shard_size)
    checks.one_of("on_error", on_error, ("raise", "skip"))
    check_executor(executor)
    first, step = checks.part(part)
    if storage.is_remote(out):
        raise ValueError(f"a pack is written to a local folder; copy that to {out} afterwards")
    folder = pathlib.Path(storage.absolute(out))
    storage.refuse_inside(folder, source.places())
    claim(folder, plan)
    finished = Manifest.read(Place(folder)) if (folder / MANIFEST).exists() else None
    if finished and finished.version < VERSION:
        raise ValueError(
            f"{folder} is a version 1 pack, which cannot tell whether it holds these images. "
            "Open it as it is with jd.load, or pack into a new folder"
        )
    _warn_about_columns(source)

    def try_out(index: int) -> None:
        encode_example(source, open_example(source, index), plan)

    guard = SkipGuard(len(source), try_out) if on_error == "skip" else None
    own = dict(list(plan.shards().items())[first::step])
    missing = {name: indices for name, indices in own.items() if not (folder / name).exists()}
    check = functools.partial(_check_origins, source, plan, folder, threads, progress)
    if finished:
        _check_tables(finished, folder)
    check([name for name in own if name not in missing])
    if finished and (missing or not _has_labels_and_names(finished, folder)):
        (folder / MANIFEST).unlink(missing_ok=True)
    elif finished and finished.fields != (stated := with_stated_kinds(plan.fields, source.fields)):
        # Stating a kind changes no shard.
        storage.write_text(
            folder / MANIFEST, dataclasses.replace(finished, fields=stated).to_json()
        )
    origins: Iterable[OriginDigest] = (OriginDigest(source, plan, i) for i in missing.values())
    if executor is not None:  # workers read ahead, and files must be stamped before they are read
        origins = list(origins)
    records = records_of(source, plan, list(missing.values()), threads, executor)
    with contextlib.closing(records), bars.bar(show=progress and bool(missing)) as display:
        total = sum(map(len, missing.values()))
        task = display.add_task(f"Packing {folder.name}", total=total, note="")
        shrunk = 0
        for (name, indices), origin in zip(missing.items(), origins, strict=True):
            for was_shrunk in _write_shard(folder / name, indices, origin, guard, records):
                shrunk += was_shrunk
                display.advance(task)
    if shrunk:
        message = f"shrank {shrunk:,} of {total:,} images to a longer side of {plan.max_side}"
        warnings.warn(f"{folder}: {message}", stacklevel=2)
    complete = all((folder / name).exists() for name in plan.shards())
    if complete and not (folder / MANIFEST).exists():
        check([name for name in plan.shards() if name not in own])
        _write_manifest(source, plan, folder)
    if complete:
        _remove_leftovers(folder)
    return complete


def _remove_leftovers(folder: pathlib.Path) -> None:
    """Removes the partial files and locks that killed commands have left."""
    storage.remove_partials(folder)
    for lock in folder.glob(".shard-*.lock"):
        with contextlib.suppress(OSError):
            lock.unlink()


def _file(folder: pathlib.Path, shard: Shard) -> File:
    return Place(folder / shard.file).file()


def _check_tables(manifest: Manifest, folder: pathlib.Path) -> None:
    for shard in manifest.shards:
        if (folder / shard.file).exists():
            manifest.checked(Place(folder), shard.file, read_table(_file(folder, shard), shard))


def _has_labels_and_names(manifest: Manifest, folder: pathlib.Path) -> bool:
    with contextlib.suppress(DataError):
        for name in (LABELS, NAMES):
            manifest.read_checked(Place(folder), name)
        return True
    return False


def _check_origins(
    source: Source,
    plan: Plan,
    folder: pathlib.Path,
    threads: int | None,
    progress: bool,
    names: list[str],
) -> None:
    """Raises unless these shards, which were written earlier, were made from the same examples."""
    ranges = plan.shards()
    for name in bars.track(names, "Comparing", len(names), show=progress and bool(names)):
        shard, skipped = _written(folder / name, ranges[name])
        stored = read_origin(_file(folder, shard), shard)
        if not OriginDigest(source, plan, ranges[name]).matches(stored, skipped, threads):
            raise ValueError(
                f"{folder / name} was packed from other data than examples {ranges[name].start:,} "
                f"to {ranges[name][-1]:,} hold now. Pack into a new folder, or remove that shard"
            )


def _warn_about_columns(source: Source) -> None:
    named = [*source.fields, *(c for field in source.fields.values() for c in field.columns)]
    kept = {str(name).strip().casefold() for name in named}
    kept |= {name.rpartition(".")[0] for name in kept}  # of a list of objects
    with contextlib.suppress(DataError):  # from a file of columns that nobody asked for
        if left := [column for column in source.columns if str(column).casefold() not in kept]:
            message = f"the pack leaves out the columns {left}. To keep them, name them in fields="
            warnings.warn(message, stacklevel=3)


def _skipped_file(shard: pathlib.Path) -> pathlib.Path:
    return shard.with_suffix(".skipped.json")


def _written(file: pathlib.Path, indices: range) -> tuple[Shard, set[int]]:
    """Returns the shard in `file`, and those of `indices` that it leaves out."""
    note = _skipped_file(file)
    try:
        skipped = set(map(int, json.loads(note.read_text()))) if note.exists() else set()
    except (ValueError, TypeError):
        raise DataError(f"it is damaged. Remove {file.name} and pack again", note) from None
    return Shard(file.name, len(indices) - len(skipped), file.stat().st_size), skipped


def _write_shard(
    file: pathlib.Path,
    indices: range,
    origin: OriginDigest,
    guard: SkipGuard | None,
    records: Encodings,
) -> Iterator[bool]:
    """Writes the next of `records` as a shard, and yields after each whether it was shrunk."""
    lock = file.with_name(f".{file.name}.lock")
    with filelock.FileLock(lock):
        storage.remove_partials(file.parent, file.name)
        skipped: dict[int, str] = {}
        with storage.replacing(file) as partial, partial.open("wb") as stream:
            writer = ShardWriter(stream)
            for index, result in zip(indices, records, strict=False):
                if isinstance(result, Encoded):
                    writer.add(result.data)
                    origin.add(result.digest)
                elif guard is None:
                    raise result
                else:
                    guard.allow(result)
                    skipped[index] = str(result)
                    warnings.warn(f"skipped {result}", stacklevel=3)
                yield isinstance(result, Encoded) and result.is_shrunk
            writer.finish(origin.finish())
            _skipped_file(file).unlink(missing_ok=True)
            if skipped:
                storage.write_text(_skipped_file(file), json.dumps(skipped, indent=1) + "\n")
        lock.unlink(missing_ok=True)


def _color(source: Source, kept: Flags) -> str:
    """The `color` in which the pack is read. It is grey only if every image is."""
    if color := color_of_pack(source):
        return color
    indices = np.flatnonzero(kept)[: 1 if source.byte_channels else None].tolist()
    images = (open_example(source, index)[0].pixels() for index in indices)
    colors = (plain_color(image.dtype, image.shape[2]) for image in images)
    return next((color or NATIVE for color in colors if color != "gray"), "gray")


def _write_manifest(source: Source, plan: Plan, folder: pathlib.Path) -> None:
    kept, shards = np.ones(len(source), np.bool_), []
    for name, indices in plan.shards().items():
        shard, skipped = _written(folder / name, indices)
        kept[list(skipped)] = False
        shards.append(shard)
    contents = {}
    if (labels := source.all_labels()) is not None:
        np.save(stream := io.BytesIO(), labels[kept])
        contents[LABELS] = stream.getvalue()
    if source.names is not None:
        contents[NAMES] = source.names.take(np.flatnonzero(kept)).buffer
    for name, data in contents.items():
        with storage.replacing(folder / name) as partial:
            partial.write_bytes(data)
    contents |= {shard.file: read_table(_file(folder, shard), shard) for shard in shards}
    manifest = Manifest(
        version=VERSION,
        id=uuid.uuid4().hex,
        encoding=plan.encoding,
        max_side=plan.max_side,
        quality=plan.quality,
        color=_color(source, kept),
        exif=source.exif,
        classes=source.classes,
        shards=shards,
        checksums={name: hashlib.sha256(data).hexdigest() for name, data in contents.items()},
        fields=with_stated_kinds(plan.fields, source.fields),
    )
    storage.write_text(folder / MANIFEST, manifest.to_json())
    for outdated in folder.glob("shard-*.array_record"):  # if version 1 began this pack
        outdated.unlink(missing_ok=True)
