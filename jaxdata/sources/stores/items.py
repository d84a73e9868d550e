"""The store that reads another library's dataset."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import pathlib
import pickle
import sys
import threading
import time
import traceback
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import grain
import numpy as np

from jaxdata.errors import ChangedError, DataError
from jaxdata.fields.base import Example, has_bgr_image
from jaxdata.fields.declaration import flat_keys, look_up
from jaxdata.fields.label import (
    UNREADABLE,
    USUAL_COLUMNS,
    Labels,
    foreign_labels,
    look_like_vectors,
)
from jaxdata.imaging.pixels import COLORS
from jaxdata.samplers import permutation
from jaxdata.sources.store import IMAGE, SAMPLE, UNDECLARED, USUAL_IMAGES, Item
from jaxdata.sources.stores.own import OwnPictures
from jaxdata.system import storage
from jaxdata.system.places import File, Place
from jaxdata.system.remote import Stat
from jaxdata.system.texts import canonical
from jaxdata.system.threads import parallel_map

if TYPE_CHECKING:
    from jaxdata.sources.opening import Options

_OPEN_ARCHIVES = 32
_opening = threading.Lock()


class Items(OwnPictures):
    """The items of a dataset with `len` and indexing.

    Attributes:
        labels: Every label, if the dataset tells them without its items being read.
        classes: The class names that the dataset gives, if any.
    """

    def __init__(self, dataset: Any, options: Options) -> None:
        super().__init__(dataset)
        self._taken, self._opened_at = options.taken, time.time()
        self._live_links: set[int] = set()  # records whose web addresses have answered
        self._options = dataclasses.replace(options, fields=None)
        self._numbers = {name: number for number, name in enumerate(options.classes or ())}
        self.labels: Labels | None = None
        self.classes = own if isinstance(own := getattr(dataset, "classes", None), list) else None
        if isinstance(dataset, getattr(hugging_face := sys.modules.get("datasets"), "Dataset", ())):
            self._use_columns(hugging_face)

    def _use_columns(self, datasets: Any) -> None:
        """Takes labels and encoded bytes straight from a Hugging Face table."""
        if self._source.format["type"] == "custom":  # the user's transform decides what items are
            return
        dataset = self._source.with_format(None)
        image, label = self._keys(dataset.features)
        if isinstance(dataset.features.get(image), datasets.Image):
            self._source = dataset.cast_column(image, datasets.Image(decode=False))
        if label is not None and self._options.labeled:
            labels = list(map(self._numbered, dataset.select_columns([label])[:][label]))
            feature = dataset.features[label]
            self.labels = foreign_labels(labels, look_like_vectors(labels, None))
            self.classes = getattr(getattr(feature, "feature", feature), "names", None)

    def _keys(self, item: Mapping[str, Any]) -> tuple[Any, str | None]:
        """The keys of an item's image and label."""
        image = self._options.image_column
        image = next((key for key in USUAL_IMAGES if key in item), None) if image is None else image
        usual = (key for key in USUAL_COLUMNS if key in item and key not in self._taken)
        label = self._options.label_column or next(usual, None)
        if (image is not False and image not in item) or (label is not None and label not in item):
            raise ValueError(
                f"the items have the keys {list(item)}. Say which to use with "
                "jd.ExternalSource(dataset, image_column=..., label_column=...)"
            )
        return image, label

    def locate(self, record: int) -> str:
        return f"{type(self._source).__name__}, example {record}"

    def _stored(self, record: int) -> Any:
        try:
            return self._source[record]
        except StopIteration as error:  # it would silently end the epoch
            raise RuntimeError(f"{self.locate(record)} raised StopIteration") from error
        except Exception as error:
            if _is_pillows_refusal(error):
                raise DataError(str(error)) from None
            raise

    def _split(self, item: Any) -> tuple[Any, Example]:
        """An item's image, and its label with all else that it holds."""
        rest: Example = {}
        if isinstance(item, Mapping):
            image_key, label_key = self._keys(item)
            rest = {key: item[key] for key in item if key not in (image_key, label_key, "label")}
            image, label = item.get(image_key), item[label_key] if label_key else None
        elif isinstance(item, tuple | list) and (len(item) in (1, 2) or self._taken):
            is_field = any(str(column).partition(".")[0] == "1" for column in self._taken)
            image, label = item[0], None if is_field else (*item, None)[1]
        else:
            image, label = item, None
        if label is not None and self._options.labeled:
            rest["label"] = self._numbered(label)
        return image, rest

    def _numbered(self, label: Any) -> Any:
        """A label with the numbers that `classes=` gives to any names in it."""
        if isinstance(label, list | tuple):
            return list(map(self._numbered, label))
        if not (isinstance(label, str) and self._numbers):
            return label
        if (name := canonical(label)) not in self._numbers:
            raise DataError(f"its class {name!r} is not among the classes given")
        return self._numbers[name]

    def item(self, record: int, columns: Sequence[Any]) -> Item:
        image, rest = self._split(stored := self._stored(record))
        if self.labels is not None:
            rest["label"] = self.labels[record]
        elif isinstance(label := rest.get("label"), int | np.integer) and abs(int(label)) < 2**31:
            rest["label"] = np.int32(label)
        elif label is not None:
            rest["label"] = foreign_labels([label], np.ndim(label) > 0 and self._has_vectors)[0]
        classes = self._options.classes
        if classes and np.max(rest.get("label", 0), initial=0) >= len(classes):
            raise DataError(f"{len(classes)} classes cannot hold label {rest['label']}")
        if IMAGE in columns and isinstance(image, Mapping) and "bytes" in image:  # Hugging Face's
            image = image["bytes"] or self._read_file(record, image["path"])
        elif isinstance(image, list) and self._options.image_column:
            image = np.asarray(image, np.float32)
        return {**{c: look_up(stored, c) for c in columns}, IMAGE: image, UNDECLARED: rest}

    def _read_file(self, record: int, url: str) -> bytes:
        """Reads a file that Hugging Face names, which may be `zip://a.jpg::/data.zip`."""
        if url.startswith("zip://") and "::" in url:
            return _read_from_zip(url, self._options.storage_options)
        place = Place(url, self._options.storage_options)
        try:
            data = File(place, Stat()).read()
        except ChangedError:
            is_dead_link = place.is_on_web and record not in self._live_links
            if is_dead_link or (place.is_on_disk and _was_missing(place.path, self._opened_at)):
                raise DataError("there is no such file", place) from None
            raise
        if place.is_on_web:
            self._live_links.add(record)
        return data

    def _some_items(self) -> list[Any]:
        items = []
        for record in permutation.sample(self.count, SAMPLE).tolist():
            with contextlib.suppress(DataError):
                items.append(storage.retried(self._stored, record))
        return items

    def tells_labels(self) -> bool:
        return any("label" in self._split(item)[1] for item in self._some_items())

    @functools.cached_property
    def _has_vectors(self) -> bool:
        labels = [self._split(item)[1].get("label") for item in self._some_items()]
        known = [label for label in labels if label is not None]
        return look_like_vectors(known, self._options.classes or self.classes)

    def may_have(self, column: Any) -> bool:
        return True

    @functools.cached_property
    def columns(self) -> list[str]:  # type: ignore[override]
        with contextlib.suppress(DataError, IndexError):
            if isinstance(item := storage.retried(self._stored, 0), Mapping):
                own = self._keys(item)
                return flat_keys({key: item[key] for key in item if key not in own})
        return []

    @functools.cached_property
    def gives_bgr(self) -> bool:  # type: ignore[override]
        """Whether the items come from a BGR source of ours, as through a Grain dataset."""
        is_ours = isinstance(self._source, grain.MapDataset) or hasattr(self._source, "gives_bgr")
        items = self._some_items() if is_ours and self._options.color not in COLORS else ()
        return any(isinstance(item, Mapping) and has_bgr_image(item) for item in items)

    def all_labels(self) -> Labels | None:
        return self._read_labels

    @functools.cached_property
    def _read_labels(self) -> Labels | None:
        def label(index: int) -> Any:
            try:
                return self._split(storage.retried(self._stored, index))[1].get("label")
            except DataError:  # it is raised again, or skipped, where the example is used
                return UNREADABLE

        def is_read(label: Any) -> bool:
            return label is not UNREADABLE

        if next(filter(is_read, map(label, range(self.count))), None) is None:
            return None
        labels = list(parallel_map(label, range(self.count)))
        read = list(filter(is_read, labels))
        known = foreign_labels(read, np.ndim(read[0]) > 0 and self._has_vectors)
        filler = 0 if known.dtype.kind == "f" else UNREADABLE
        every = np.full((len(labels), *known.shape[1:]), filler, known.dtype)
        every[list(map(is_read, labels))] = known
        return every


def _is_pillows_refusal(error: Exception) -> bool:
    """Whether Pillow raised an error because of a file's content.

    The error's type cannot tell: Pillow reports a cut file as a plain `OSError`, which is also what
    a user's failed read may raise.
    """
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    is_pillows = frame.f_globals.get("__package__") == "PIL"
    is_systems = isinstance(error, MemoryError) or getattr(error, "errno", None) is not None
    return is_pillows and not is_systems


def _was_missing(path: str, since: float) -> bool:
    """Whether a missing file has been so all along: nothing has left the folder above it."""
    folder = next(above for above in pathlib.Path(path).parents if above.exists())
    return (status := folder.stat()).st_ctime < since - storage.tick_of(status)


def _read_from_zip(url: str, options: Mapping[str, Any] | None) -> bytes:
    inner, _, outer = url.partition("::")
    try:
        with _opening:
            archive = _archive(outer, pickle.dumps(options), os.getpid())
        return archive.read(inner.removeprefix("zip://"))
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError) as error:
        raise DataError(f"it cannot be read from its archive ({error})", url) from None


@functools.lru_cache(_OPEN_ARCHIVES)
def _archive(path: str, options: bytes, process: int) -> zipfile.ZipFile:
    """An open zip file. It is kept, since opening reads its whole directory.

    Each `process` has its own, since processes cannot share a position in a file. The storage
    `options` come pickled, since a dict cannot be a cache's key.
    """
    place = Place(path, pickle.loads(options))
    return zipfile.ZipFile(place.file().open() if place.is_remote else path)
