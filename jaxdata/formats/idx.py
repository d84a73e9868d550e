"""IDX files, the format of MNIST and its relatives."""

from __future__ import annotations

import functools
import gzip
import math
import re
import struct
import zlib
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
import numpy.typing as npt

from jaxdata.errors import DataError
from jaxdata.imaging.pixels import Pixels
from jaxdata.sources.opening import (
    WITHOUT_COLUMNS,
    FormatSource,
    Inventory,
    Options,
    numbers_as_labels,
)
from jaxdata.sources.store import Decoding
from jaxdata.sources.stores.arrays import Arrays
from jaxdata.system import checks, resources, storage
from jaxdata.system.places import Place

NAME = re.compile(r"(.*?)[-_.]?(images|labels)[-_.]idx\d[-_.]?\w*(\.gz)?", re.IGNORECASE)

_MAX_BYTES = 8 << 30
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MAX_DEFLATE_RATIO = 1032
_QMNIST_COLUMNS = 8
_CHUNK = 1 << 24


def read_idx(path: storage.PathLike | Place) -> npt.NDArray[Any]:
    """Returns the array in an IDX file, with the type and shape that the file states.

    Example:
        >>> import jaxdata as jd
        >>> images = jd.read_idx("mnist/train-images-idx3-ubyte")
        >>> images.shape, images.dtype
        ((8, 28, 28), dtype('uint8'))

    Args:
        path: The file, gzipped or not.

    Raises:
        DataError: If it is no IDX file, or is not as long as its header says.
    """
    found = _resolve(Options().place(path)).file()
    file, size = found.place, found.stat.size or _MAX_BYTES
    with found.open() as raw:
        gzipped = raw.read(2) == b"\x1f\x8b"
        raw.seek(0)
        try:
            if gzipped:
                return _parse(gzip.GzipFile(fileobj=raw), size * _MAX_DEFLATE_RATIO)
            return _parse(raw, size)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise DataError(f"the gzip data is truncated or damaged ({error})", file) from None
        except DataError as error:
            raise error.at(file) from None


def _resolve(place: Place) -> Place:
    if not place.is_folder():
        return place
    folders, files, *_ = place.listing()  # Kaggle wraps each file in a folder of its own
    if folders or len(files) != 1:
        raise DataError("this is a folder, not an IDX file; pass it to jd.load", place)
    return place / files[0]


def _parse(stream: IO[Any] | gzip.GzipFile, most_bytes: int) -> npt.NDArray[Any]:
    magic = stream.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _TYPES or not 1 <= magic[3] <= 8:
        what = "an HTML page" if magic.lstrip()[:1] == b"<" else "not an IDX file"
        raise DataError(f"this is {what} (it starts with {magic!r})" if magic else "it is empty")
    if len(sizes := stream.read(4 * magic[3])) < 4 * magic[3]:
        raise DataError("the file is truncated: it ends inside its header")
    shape, dtype = struct.unpack(f">{magic[3]}I", sizes), np.dtype(_TYPES[magic[2]])
    size = math.prod(shape) * dtype.itemsize
    claim = f"its header promises shape {shape}, or {size:,} bytes"
    if not size:
        raise DataError(f"it holds nothing: {claim}")
    if size > most_bytes:
        raise DataError(f"the file is truncated or its header is wrong: {claim}")
    if size > (limit := min(_MAX_BYTES, resources.free_memory())):
        raise DataError(f"{claim}, more than the limit of {limit:,} (8 GiB, or the free memory)")
    data = np.empty(size, np.uint8)
    for start in range(0, size, _CHUNK):
        part = data[start : start + _CHUNK]
        if len(chunk := stream.read(len(part))) < len(part):
            raise DataError(f"the file is truncated: {claim}, and it has {start + len(chunk):,}")
        part[:] = np.frombuffer(chunk, np.uint8)
    if stream.read(1):
        raise DataError(f"the file is longer than it should be: {claim}")
    return data.view(dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


class IdxSource(FormatSource):
    """An IDX file of uint8 images, such as MNIST's, and perhaps one of labels.

    Example:
        >>> import jaxdata as jd
        >>> source = jd.IdxSource("mnist/train-images-idx3-ubyte", "mnist/train-labels-idx1-ubyte")
        >>> len(source), source[3]["image"].shape, int(source[3]["label"])
        (8, (28, 28, 1), 3)

    Args:
        images: The file of images, gzipped or not.
        labels: The file of labels. Of QMNIST's eight columns, the first is the label.
        emnist: Whether the files are EMNIST's, whose images are stored transposed and whose
            letters count from 1. By default, they are if the name of `images` says so.
        **options: The options of every source, except those for columns; see `jd.load`.
    """

    def __init__(
        self,
        images: storage.PathLike | Place,
        labels: storage.PathLike | Place | None = None,
        *,
        emnist: bool | None = None,
        **options: Any,
    ) -> None:
        own = Options.of(IdxSource, options, WITHOUT_COLUMNS)
        places = [own.place(path) for path in (images, labels) if path is not None]
        name = places[0].name.lower()
        is_emnist = name.startswith("emnist") if emnist is None else checks.flag("emnist", emnist)
        if is_emnist and "letters" in name and "first_label" not in options:
            own.first_label = 1
        self.take(_read(places, own, is_emnist), own)
        self.former = "emnist=False" if is_emnist else None


def _read(places: Sequence[Place], options: Options, is_transposed: bool) -> Inventory:
    files, parsed = list(map(_resolve, places)), None
    load = functools.partial(_images, files[0], is_transposed)
    store = Arrays(load, files, Decoding(options.color, True, False))
    for file in files[1:]:
        if (labels := read_idx(file)).shape[1:] not in ((), (1,), (_QMNIST_COLUMNS,)):
            raise DataError(f"shape {labels.shape} is not that of a labels file", file)
        labels = labels if labels.ndim == 1 else labels[:, 0]
        parsed = numbers_as_labels(labels, store.count, options.classes, options, file)
    return Inventory(store, files, None, parsed, holds_arrays=True)


def _images(file: Place, is_transposed: bool) -> Pixels:
    images = read_idx(file)
    if images.ndim < 3:
        raise DataError(
            f"shape {images.shape} looks like labels, not images; are the arguments swapped?",
            file,
        )
    if images.dtype != np.uint8:
        raise DataError(
            f"the pixels are {images.dtype}, not uint8. Read them with jd.read_idx, "
            "and pass that array to jd.ArraySource",
            file,
        )
    return images.swapaxes(1, 2) if is_transposed else images


def pairs_among(folder: Place, names: Sequence[str]) -> dict[str, dict[str, Place]]:
    """The "images" and "labels" files of each set, by what their names start with."""
    sets: dict[str, dict[str, Place]] = {}
    for match in filter(None, map(NAME.fullmatch, names)):
        sets.setdefault(match[1], {}).setdefault(match[2].lower(), folder / match[0])
    return sets


def open_pair(files: dict[str, Place], /, **options: Any) -> IdxSource:
    if "images" not in files:
        raise DataError("there is no images file beside these labels", files["labels"])
    return IdxSource(files["images"], files.get("labels"), **options)
