"""NumPy arrays, and the files that NumPy saves them in."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from jaxdata.errors import DataError
from jaxdata.fields import Field
from jaxdata.sources.columns import Sheet
from jaxdata.sources.file_names import named_in, split_name
from jaxdata.sources.opening import FormatSource, Inventory, Options, numbers_as_labels
from jaxdata.sources.store import Decoding
from jaxdata.sources.stores.arrays import Arrays, given_fields, read_numpy, resolved
from jaxdata.system import storage
from jaxdata.system.places import Place

SUFFIXES = (".npy", ".npz")

_IMAGE_NAMES = ("images", "image", "imgs", "x", "data", "latents")
_LABEL_NAMES = ("labels", "label", "y", "targets", "target")


class ArraySource(FormatSource):
    """Images in a NumPy array or file, of any numeric type and any number of channels.

    The arrays must not change afterwards. A field may be an array of its values, a `.npy` file of
    them, or the name of a column. The columns are the other arrays of a `.npz` file. With
    `image_column=False`, `images` may be left out, and a lone array is the column "npy".

    Example:
        >>> import jaxdata as jd
        >>> import numpy as np
        >>> source = jd.ArraySource(np.zeros((3, 28, 28), np.uint8), ["dog", "cat", "dog"])
        >>> source.classes, source.labels.tolist(), source[0]["image"].shape
        (['cat', 'dog'], [1, 0, 1], (28, 28, 1))

    Args:
        images: An array of shape (n, height, width) or (n, height, width, channels), a `.npy` file,
            which is memory-mapped, or a `.npz` file.
        labels: Class names or numbers from 0, of shape (n,), or (n, k) for several labels an image.
            They may also be a `.npy` file, or the name of a column.
        **options: The options of every source; see `jd.load`.
    """

    def __init__(
        self,
        images: npt.ArrayLike | storage.PathLike | Place | None = None,
        labels: npt.ArrayLike | storage.PathLike | None = None,
        **options: Any,
    ) -> None:
        own = Options.of(ArraySource, options)
        self.take(_read(images, own.label_column if labels is None else labels, own), own)


class _Saved(Sheet):
    """The arrays of a `.npz` file, or the one of a `.npy` file."""

    columns: Sequence[str] = ()

    def __init__(self, file: Place) -> None:
        found, self._file = read_numpy(file.path), file.file()
        self.names: list[str] = found if isinstance(found, list) else []

    def values(self, column: str, kind: Field | None = None) -> Any:
        if column not in (self.names or ["npy"]):
            return None
        values = read_numpy(self._file.place.path, column)
        self._file.check_unchanged()
        return values


def _read(images: Any, labels: Any, options: Options) -> Inventory:
    if images is None and options.has_images:
        raise TypeError("ArraySource needs images, or image_column=False")
    file = options.place(images) if isinstance(images, str | os.PathLike | Place) else None
    sheet = _Saved(file) if file else None
    files = [file] if file else []
    image = options.image_column
    names = sheet.names if sheet else []
    named = sheet.values if sheet else {"npy": images}.get
    image = _image_name(names, file) if image is None else image
    named_kinds = (k for k in options.kinds.values() if not isinstance(k.column, np.ndarray))
    columns = (column for kind in named_kinds for column in kind.columns)
    taken = [column for column in columns if isinstance(column, str) and column in names]
    if labels is None and options.labeled and names:
        labels = _label_name(image or min(taken, default=""), [n for n in names if n not in taken])
    for name in (labels, *taken):
        splits = named_in(name) if image and isinstance(name, str) and name in names else None
        if splits and named_in(image or "") not in (splits, set()):
            raise DataError(f"{name} is of another split than {image}", file)
    if not options.has_images:
        first = next((kind.column for kind in options.kinds.values()), [0])
        is_stacked = isinstance(first, list) and isinstance(first[0], str) and first[0] in taken
        count = len(resolved(first[0] if is_stacked else first, named))
        load = functools.partial(np.zeros, (count, 1, 1), np.uint8)
    elif file:
        if image and image not in (names or ["npy"]):
            raise ValueError(f"there is no array named {image!r}, only {names}")
        load = functools.partial(read_numpy, file.path, image)
    else:
        load = functools.partial(np.asarray, images)
    color = options.color if options.has_images else None
    store = Arrays(load, files, Decoding(color, True, options.channels_first))
    if sheet:
        own = [image or (options.has_images and "npy"), labels if isinstance(labels, str) else None]
        sheet.columns = [name for name in names or ["npy"] if name not in own]
    if not (sheet and sheet.columns):
        store.columns = list(options.kinds)
    if labels is not None:
        labels = resolved(labels, named)
        labels = numbers_as_labels(labels, store.count, options.classes, options, file)
    held = given_fields(
        options.kinds,
        store.count,
        lambda name, _: named(name),
        store.locate,
        options.channels_first,
    )
    return Inventory(store, files, None, labels, held=held, sheet=sheet, holds_arrays=True)


def images_by_split(names: list[str]) -> dict[str, str]:
    """Each split's array of images, among names such as `x_train` and `train_images`."""
    found = {}
    for name in names:
        words = name.lower().split("_")
        for split, rest in (words, words[::-1]) if len(words) == 2 else ():
            if rest in _IMAGE_NAMES and (known := split_name(split)):
                found[known] = name
    return found


def _image_name(names: list[str], path: Place | None) -> str | None:
    usual = [name for name in names if name.lower() in _IMAGE_NAMES]
    found = usual or [name for split, name in images_by_split(names).items() if split == "train"]
    if len(found := found or names) > 1:
        raise DataError(
            f"it is not clear which are the images. Set image_column= to one of {found}", path
        )
    return found[0] if found else None


def _label_name(images: str, names: list[str]) -> str | None:
    """The array of labels in the split of `images`, such as `y_train` for `x_train`."""
    rest = {word for word in images.lower().split("_") if word not in _IMAGE_NAMES}

    def is_label(name: str) -> bool:
        words = set(name.lower().split("_"))
        is_alike = words - set(_LABEL_NAMES) in (rest, set()) and not words.isdisjoint(_LABEL_NAMES)
        return is_alike and _split_of(name) == _split_of(images)

    if len(found := [name for name in names if name != images and is_label(name)]) > 1:
        raise DataError(f"it is not clear which are the labels. Set labels= to one of {found}")
    return found[0] if found else None


def _split_of(name: str) -> str:
    return min(named_in(name), default="train")
