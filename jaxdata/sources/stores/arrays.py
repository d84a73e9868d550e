"""Images of one size that are one array, in memory or mapped from a file."""

from __future__ import annotations

import functools
import math
import os
import time
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import xxhash

from jaxdata.errors import ChangedError, DataError
from jaxdata.fields import Field
from jaxdata.fields.stored import PictureField
from jaxdata.imaging.arrays import as_images, converted, with_bfloat16
from jaxdata.imaging.picture import ArrayPicture, Picture
from jaxdata.imaging.pixels import Pixels
from jaxdata.imaging.stack import MAX_GATHERED_PIXELS, Stack
from jaxdata.keys import Integers
from jaxdata.sources.columns import Locate, Settled, reads_of, settle
from jaxdata.sources.store import IMAGE, Decoding, Item, Reads, Store, WholeFiles
from jaxdata.system import storage
from jaxdata.system.places import Place
from jaxdata.system.sharing import SharedWhole, file_map, glimpse


class Arrays(Store, SharedWhole):
    """The store of one array of images.

    Args:
        load: Gives the array.
        files: The files that `load` reads. If there are any, a pickle holds the call and no pixels.
        decoding: How the array is converted.
        loaded: The result of `load`, if the caller has it already.
    """

    is_local = True

    def __init__(
        self,
        load: functools.partial[Pixels],
        files: Sequence[Place],
        decoding: Decoding,
        loaded: Pixels | None = None,
    ) -> None:
        self._loaded, self._opened_at = loaded, time.time()
        self._checksum: int | None = None  # of the images, once a pickle has left them behind
        self._load, self._files, self._decoding = load, files, decoding
        self.count, *size, _ = self._stored[0].shape
        self.is_stacked = math.prod(size) <= MAX_GATHERED_PIXELS
        if not files:
            del self._load  # it holds the array, of which `_stored` may be a converted copy

    @functools.cached_property
    def _stored(self) -> tuple[Pixels, bool]:
        """The images, and whether they are converted. A map is converted as it is read."""
        (color, _, channels_first), loaded, self._loaded = self._decoding, self._loaded, None
        try:
            images = as_images(self._load() if loaded is None else loaded, channels_first)
            if is_converted := file_map(images) is None:
                images = converted(images, color)
            else:
                is_converted = (
                    converted(some := images[:2], color) is some and images.flags.c_contiguous
                )
        except DataError as error:
            raise error.at(self._files[0] if self._files else None) from None
        if self._checksum is not None and self._checksum != _checksum(images):
            raise ChangedError.of(self._files[0])
        return images, is_converted

    def __getstate__(self) -> dict[str, Any]:
        if self._files and self._checksum is None:
            self._checksum = _checksum(self._stored[0])
        return {k: v for k, v in vars(self).items() if k != "_stored" or not self._files}

    def read(self, records: Integers, columns: Sequence[Any], as_block: bool = False) -> list[Item]:
        return [{IMAGE: self._stored[0][record]} for record in records.tolist()]

    def open(self, image: Any, decoding: Decoding) -> Picture:
        return ArrayPicture(image if self._stored[1] else converted(image, decoding.color))

    def stack(self, records: Integers) -> Stack:
        images, is_converted = self._stored
        if is_converted or not len(records):
            return Stack(images, records)
        return Stack(converted(images[records], self._decoding.color), np.arange(len(records)))

    def locate(self, record: int) -> str:
        return f"{self._files[0] if self._files else 'ArraySource'}, example {record}"

    @functools.cached_property
    def _local_paths(self) -> list[str]:
        return [file.path for file in self._files if file.is_on_disk and not file.is_folder()]

    def reads(self, records: Integers, columns: Sequence[Any]) -> Reads:
        if self._local_paths:
            return [(WholeFiles(self._local_paths), records)]
        return reads_of(self._stored[0], records)

    def stamp(self, records: Integers, column: Any = IMAGE) -> str | None:
        if not (self._files and all(file.is_on_disk for file in self._files)):
            return None
        how = self._load.func.__name__, self._load.args
        stamp = storage.stamp((file.path for file in self._files), self._opened_at)
        return stamp and stamp + ascii(how)


def _checksum(images: Pixels) -> int:
    """A checksum of images. A mapped file may be vast, so only some pages of it are read."""
    if (mapped := file_map(images)) is not None:
        return glimpse(mapped)
    return xxhash.xxh3_64_intdigest(np.ascontiguousarray(images).view(np.uint8).data)


def read_numpy(path: storage.PathLike, name: str | None = None) -> Any:
    """The mapped array of a `.npy` file, or the array `name` of a `.npz` file.

    Without a `name`, a `.npz` file gives the names of its arrays.
    """
    if (place := Place(path)).is_remote:
        raise ValueError(f"NumPy's files are read from a local disk; copy {place} there")
    try:
        if isinstance(loaded := np.load(place.path, "r", allow_pickle=False), np.ndarray):
            return with_bfloat16(np.asarray(loaded))
        with loaded:
            return list(loaded.files) if name is None else with_bfloat16(loaded[name])
    except (FileNotFoundError, IsADirectoryError):
        raise DataError("there is no such file", place) from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"it is damaged, or holds no plain arrays ({error})", place) from None


def resolved(values: Any, named: Callable[[str], Any]) -> Any:
    """The array that a column's name or a `.npy` path stands for. Other values pass as they are.

    `named` gives a column's array, or None if there is no such column.
    """
    if not isinstance(values, str | os.PathLike):
        return values.tolist() if np.ma.is_masked(values) else values  # with None where masked
    if (found := named(os.fspath(values))) is not None:
        return found
    if os.fspath(values).lower().endswith(".npy"):
        return read_numpy(values)
    raise ValueError(
        f"there is no array named {values!r}. Name one of the source's columns, or pass the "
        "values, as in {'age': ages}"
    )


def given_fields(
    kinds: Mapping[str, Field],
    count: int,
    column: Callable[[str, Field], Any],
    locate: Locate,
    channels_first: bool | None = None,
) -> Settled:
    """Settles fields whose `column` is their values, a column's name or a `.npy` path.

    `column` gives a column's values for a kind, or None if there is no such column.
    """

    def values_of(key: str, kind: Field) -> Any:
        named = functools.cache(lambda name: column(name, kind))
        is_several = isinstance(kind.column, list | tuple) and isinstance(
            (*kind.column[:1], 0)[0], str
        )
        if is_several and named(kind.columns[0]) is not None:
            parts = [np.asarray(resolved(name, named)) for name in kind.columns]
            if len(shapes := {part.shape for part in parts}) > 1:
                raise DataError(f"the arrays of {key!r} differ in shape: {sorted(shapes)}")
            values: Any = np.stack(parts, axis=1) if len(parts) > 1 else parts[0]
        else:
            values = resolved(kind.column, named)
        values = np.asarray(values) if hasattr(values, "__array__") else values
        if not isinstance(values, list | tuple | np.ndarray) or getattr(values, "ndim", 1) == 0:
            raise TypeError(f"field {key!r} needs a value for each image, not {values!r:.60}")
        if len(values) != count:
            raise DataError(f"there are {count} images but {len(values)} values of {key!r}")
        if channels_first and isinstance(kind, PictureField) and getattr(values, "ndim", 0) == 4:
            return np.moveaxis(np.asarray(values), 1, -1)
        return values

    given = {key: values_of(key, kind) for key, kind in kinds.items()}
    own = {key: kind.changed(column=key) for key, kind in kinds.items()}
    return settle(own, given, locate, Place("."))
