"""The source that reads packs."""

from __future__ import annotations

import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields import Array, Boxes, Field, Inferred, Segmentation, declared, label
from jaxdata.fields.spatial import Spatial
from jaxdata.fields.stored import PictureField
from jaxdata.formats.pack import shards as shard_files
from jaxdata.formats.pack.fields import described_fields
from jaxdata.formats.pack.manifest import LABELS, NAMES, PLAN, Manifest, classes_digest
from jaxdata.formats.pack.stores import PackRecords, Version1Records
from jaxdata.formats.shards import staging
from jaxdata.sources.names import Names
from jaxdata.sources.opening import FormatSource, Inventory, Options, numbers_as_labels
from jaxdata.sources.store import Store
from jaxdata.sources.stores import array_records
from jaxdata.sources.stores.ranges import Shards
from jaxdata.system import storage
from jaxdata.system.places import File, Place
from jaxdata.system.remote import Stat
from jaxdata.system.threads import parallel_map

_TABLES_AT_ONCE = 16


class PackedSource(FormatSource):
    """A pack, as `jd.pack` and `jaxdata pack` write it.

    By default it has all its fields, and the colour of the source that was packed. A pack on object
    storage is first copied to the cache folder, unless it is on `gs://` or `stage` is false.

    Example:
        >>> import jaxdata as jd
        >>> jd.pack(jd.load("photos/train"), "packed", progress=False)
        True
        >>> packed = jd.PackedSource("packed")
        >>> len(packed), packed.classes, packed.names[0]
        (12, ['ant', 'bee', 'cat'], 'ant/000.jpg')

    Args:
        path: The pack's folder.
        **options: The options of every source, except `exif`, `label_column` and `channels_first`;
            see `jd.load`.
    """

    def __init__(self, path: storage.PathLike | Place, **options: Any) -> None:
        own = Options.of(PackedSource, options, ("exif", "label_column", "channels_first"))
        if own.image_column:
            raise ValueError("a pack has one column of images, so image_column can only be False")
        manifest = Manifest.read(folder := own.place(path))
        own.color, own.exif, self.loss = own.color or manifest.color, manifest.exif, manifest.loss
        self.take(_read(folder, manifest, own), own)


def _read(folder: Place, manifest: Manifest, options: Options) -> Inventory:
    try:
        stored = described_fields(manifest.fields)
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(f"the manifest's fields are damaged ({error!r})", folder) from None
    kinds = declared(list(stored)) if options.fields is None else options.kinds
    fields = {key: _stored_field(stored, key, kind, folder) for key, kind in kinds.items()}
    files, names = _files(folder, manifest, options), manifest.read_checked(folder, NAMES)
    shards = Shards(
        files,
        [(folder / shard.file).path for shard in manifest.shards],
        np.cumsum([0, *(shard.examples for shard in manifest.shards)]),
        _entries(files, folder, manifest),
        None if names is None else Names(names),
        list(stored),
        manifest.id,
    )
    store: Store
    if manifest.version > 1:
        store = PackRecords(shards, folder, manifest, stored, options.color or "")
    else:
        store = Version1Records(shards, folder, manifest)
    classes = _stored_classes(folder, manifest, options)
    labels, settled = _labels(folder, manifest, classes, options), _under_own_keys(fields)
    return Inventory(store, [folder], shards.names, labels, classes, settled=settled)


def _files(folder: Place, manifest: Manifest, options: Options) -> list[File]:
    """The shards' files, or their staged copies."""
    files = [File(folder / shard.file, Stat(shard.bytes)) for shard in manifest.shards]
    stages = not folder.path.startswith("gs://") if options.stage is None else options.stage
    if folder.is_remote and stages:

        def is_sound(number: int, copy: File) -> bool:
            manifest.check_unchanged(folder)  # or another pack's shard would be kept as this one's
            return manifest.version == 1 or shard_files.is_sound(copy, manifest.shards[number])

        keys = [(manifest.to_json(), number) for number in range(len(files))]
        files = staging.stage(files, options.disk([]), keys=keys, is_sound=is_sound)
    if manifest.version == 1 and not array_records.can_read(files[0].place):
        raise ValueError("a version 1 pack is read in place only from a disk or from gs://")
    if files[0].place.is_remote:
        return files
    found = [File(file.place, file.place.stat() or Stat()) for file in files]
    for file, shard in zip(found, manifest.shards, strict=True):
        if file.stat.size != shard.bytes:
            raise DataError(f"the shard is missing, or not {shard.bytes:,} bytes", file.place)
    return found


def _entries(files: list[File], folder: Place, manifest: Manifest) -> Any:
    """Where each record lies in its shard."""

    def of_shard(number: int) -> Any:
        file, shard = files[number], manifest.shards[number]
        if manifest.version == 1:
            entries = np.zeros(shard.examples, shard_files.RANGE)
            entries["start"] = range(shard.examples)
            return entries
        table = storage.confirmed(
            lambda: shard_files.read_table(file, shard),
            lambda data: file.place.is_remote and not manifest.matches(shard.file, data),
        )
        return shard_files.entries_in(manifest.checked(folder, shard.file, table))

    return np.concatenate(list(parallel_map(of_shard, range(len(files)), _TABLES_AT_ONCE)))


def _stored_classes(folder: Place, manifest: Manifest, options: Options) -> list[str] | None:
    """The manifest's classes, or None if they were edited and `classes=` stands in for them."""
    # Version 1 manifests have no checksum, but the plan beside them has one of the classes.
    plan, digest = folder / PLAN, classes_digest(manifest.classes).encode()
    if manifest.version > 1 or not plan.exists() or digest in plan.read():
        return manifest.classes
    if options.labeled and not options.classes:
        raise DataError(
            "the classes in its manifest are not those that it was packed with, so its labels may "
            "name the wrong ones. Pass classes=, in the order in which they were packed",
            folder,
        )
    return None


def _labels(
    folder: Place, manifest: Manifest, classes: list[str] | None, options: Options
) -> label.Parsed | None:
    if (stored := manifest.read_checked(folder, LABELS)) is None:
        return None
    values, classes = np.load(io.BytesIO(stored)), options.names_for(classes)
    is_own = classes and classes == manifest.classes and not options.first_label
    is_as_packed = manifest.version > 1 and is_own
    # The stored type tells vectors from class numbers. Negative labels mean "unknown", and stay.
    if is_as_packed or (values.ndim == 1 and values.min(initial=0) < 0):
        values.flags.writeable = False
        return label.Parsed(values, classes)
    return numbers_as_labels(values, len(values), classes, options, folder)


def _stored_field(stored: Mapping[str, Field], key: str, kind: Field, folder: Place) -> Field:
    """The packed field that `kind` asks for. The `fields=` that made a pack also open it."""
    name = kind.column if isinstance(kind.column, str) and kind.column in stored else key
    if (field := stored.get(name)) is None:
        raise DataError(f"it has no field {kind.column!r:.60}, only {list(stored)}", folder)
    if isinstance(kind, PictureField) and isinstance(field, Array) and field.shape[1:]:
        return kind.changed(column=name)  # it was packed without its kind
    fits = isinstance(kind, Inferred | type(field))
    if isinstance(kind, Array):
        fits &= kind.dtype is None or kind.dtype == field.dtype
        fits &= kind.length is None or (kind.length,) == field.shape[:1]
    elif isinstance(kind, Spatial):
        fits &= repr(kind.changed(labels=None)) == repr(field.changed(labels=None))
    if not fits:
        raise ValueError(f"{name!r} was packed as {field}; convert it with ops.Apply")
    if isinstance(kind, Segmentation) and kind.binary is not None:
        return field.changed(binary=kind.binary)
    return field.changed(is_stated=True) if isinstance(kind, Array) and kind.is_stated else field


def _under_own_keys(fields: dict[str, Field]) -> dict[str, Field]:
    """The fields, with the boxes' labels renamed from their packed keys to the wanted ones."""
    for key, boxes in fields.items():
        if isinstance(boxes, Boxes):
            fills = {k: boxes.fills[f.column] for k, f in fields.items() if f.column in boxes.fills}
            fields[key] = boxes.changed(fills=fills)
    return fields
